//! Turns the settings into librdkafka's.

use std::{path::Path, time::Duration};

use rdkafka::{ClientConfig, error::KafkaError};

use super::Kafka;
use crate::{Error, Result, define::Under};

/// What the guarantees rest on, or has a setting of its own, under each of librdkafka's names for it.
const OURS: [&str; 16] = [
    "acks",
    "request.required.acks",
    "enable.idempotence",
    "max.in.flight",
    "max.in.flight.requests.per.connection",
    "transactional.id",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "message.timeout.ms",
    "bootstrap.servers",
    "metadata.broker.list",
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "compression.type",
    "compression.codec",
];

impl Kafka {
    /// Checks the settings, and connects to nothing.
    pub(super) fn config(&self, base: &Path, deliver_within: Duration) -> Result<ClientConfig> {
        if self.brokers.is_empty() || self.brokers.iter().any(|broker| broker.trim().is_empty()) {
            return Err(Error::usage("expected one or more of HOST:PORT").under("brokers"));
        }
        let protocol = match (&self.sasl, &self.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.brokers.join(","))
            .set("security.protocol", protocol)
            .set("client.id", "recoup")
            .set("acks", "all")
            .set("enable.idempotence", "true")
            // With more, librdkafka takes a later request's success as proof of a failed one. That is false where the
            // broker cannot check the sequence, as for a producer that it has no record of.
            .set("max.in.flight", "1")
            // Java's partitioner, so that a key keeps its partition when a service moves to Recoup.
            .set("partitioner", "murmur2_random")
            .set("compression.type", self.compression.as_str())
            .set("delivery.timeout.ms", deliver_within.as_millis().clamp(100, i32::MAX as u128).to_string())
            // A batch waits for its slowest event, so a topic that does not exist must fail soon.
            .set("topic.metadata.propagation.max.ms", "1000");
        // The relay makes the batches, and each key waits for one acknowledgement at a time.
        if !self.settings.contains_key("queue.buffering.max.ms") {
            config.set("linger.ms", "0");
        }
        if let Some(sasl) = &self.sasl {
            config.set("sasl.mechanism", sasl.mechanism.as_str());
            config.set("sasl.username", sasl.username.expose()).set("sasl.password", sasl.password.expose());
        }
        if let Some(tls) = &self.tls {
            config.set("ssl.ca.location", "probe");
            for (name, setting, path) in
                [("ca", "ca", &tls.ca), ("cert", "certificate", &tls.cert), ("key", "key", &tls.key)]
            {
                let Some(path) = path.as_ref().map(|path| base.join(path)) else { continue };
                let unreadable = |error| Error::usage(format!("cannot read {}: {error}", path.display()));
                crate::handler::pem::read(&path).map_err(unreadable).under(name).under("tls")?;
                config.set(format!("ssl.{setting}.location"), path.to_string_lossy());
            }
        }
        for (name, value) in &self.settings {
            check_setting(name, value.expose()).under(name).under("settings")?;
            config.set(name, value.expose());
        }
        Ok(config)
    }
}

fn check_setting(name: &str, value: &str) -> Result<()> {
    if OURS.contains(&name.strip_prefix("topic.").unwrap_or(name)) {
        return Err(Error::usage("Recoup sets this itself"));
    }
    ClientConfig::new()
        .set(name, value)
        .create_native_config()
        .map(drop)
        .map_err(|error| Error::usage(describe(&error)))
}

/// Without the value of a setting, which may be a password.
pub(super) fn describe(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, description, _, value) => description.replace(&format!("\"{value}\""), "[hidden]"),
        _ => error.to_string(),
    }
}
