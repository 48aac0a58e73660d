//! Writes the nodes' configuration.

use std::{fs, path::Path};

use super::Broker;
use crate::{Options, Result, options::Feature};

pub(super) const TRUE_CLOCK: &str = "recoup.yaml";
pub(super) const SKEWED_CLOCK: &str = "skewed.yaml";

const OUTBOX: &str = "outbox: { routes: { shop: shop, orders: stream, payouts: stream } }";

pub(super) fn write(options: &Options, folder: &Path, broker: Option<&Broker>) -> Result {
    let stream = match broker {
        Some(broker) => format!("kafka: {{ brokers: '{}' }}", broker.address),
        None => "http: { url: '${CONSUMER}/events' }\n    concurrency: 64".to_owned(),
    };
    let concurrency = match (options.uses(Feature::PerNode), options.concurrency.div_ceil(3)) {
        (true, each) => format!("concurrency: {}\n    concurrency_per_node: {each}", 3 * each),
        (false, _) => format!("concurrency: {}", options.concurrency),
    };
    let text = include_str!("recoup.yaml")
        .replace("<lease>", &format!("{}ms", options.lease_ms))
        .replace("<concurrency>", &concurrency)
        .replace("<retention>", if options.uses(Feature::Retention) { "3s" } else { "forever" })
        .replace("<partitions>", if options.uses(Feature::Partitions) { "3" } else { "1" })
        .replace("<stream>", &stream);
    fs::write(folder.join(TRUE_CLOCK), text.replace("<outbox>", OUTBOX))?;
    // librdkafka sleeps by a call that libfaketime does not shift, so there a skewed node leaves the outbox to others.
    Ok(fs::write(folder.join(SKEWED_CLOCK), text.replace("<outbox>", if broker.is_some() { "" } else { OUTBOX }))?)
}
