//! The relay to Kafka. The broker is librdkafka's mock, which writes to no disk, so this times Recoup's side alone.

use std::time::Duration;

use rdkafka::{
    ClientConfig,
    consumer::{BaseConsumer, Consumer},
    mocking::MockCluster,
};

use crate::{
    Result, ensure_equal,
    outbox::{Shape, through_binary},
    report::Figures,
    site::Site,
};

const TOPIC: &str = "order.created";
const BROKERS: i32 = 3;
const PARTITIONS: i32 = 12;

pub(crate) fn relay(site: &Site, rows: u64, shape: Shape) -> Result<Figures> {
    let cluster = MockCluster::new(BROKERS)?;
    cluster.create_topic(TOPIC, PARTITIONS, BROKERS)?;
    let brokers = cluster.bootstrap_servers();
    let figures =
        through_binary(site, rows, shape, &format!("kafka: {{ brokers: [{}] }}", brokers.replace(',', ", ")))?;

    // The mock drops old records, but its offsets still count them.
    let consumer: BaseConsumer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    let end = |partition| Ok(consumer.fetch_watermarks(TOPIC, partition, Duration::from_secs(30))?.1);
    ensure_equal("records", (0..PARTITIONS).map(end).sum::<Result<i64>>()?, rows as i64)?;
    Ok(figures)
}
