//! A destination that is a Kafka cluster: its settings are here, and `producer` acts on them.

#[cfg(feature = "kafka")]
mod config;
#[cfg(feature = "kafka")]
mod producer;

use indexmap::IndexMap;
use recoup_core::named_enum;

use super::Tls;
use crate::Secret;

/// A Kafka cluster. An event goes to the topic of its own name, with its key, its headers and an `id` header.
///
/// It needs the cargo feature `kafka`.
#[derive(Debug, Clone, Default)]
pub struct Kafka {
    /// Where to ask for the cluster's brokers, each as `HOST:PORT`.
    pub brokers: Vec<String>,
    /// Whether to use TLS, and with which certificates.
    pub tls: Option<Tls>,
    /// Who the producer is.
    pub sasl: Option<Sasl>,
    /// How batches are compressed.
    pub compression: Compression,
    /// If set, events carry CloudEvents headers, with this as `ce_source`.
    pub cloudevents_source: Option<String>,
    /// Further settings of librdkafka. Those that the guarantees rest on are refused.
    pub settings: IndexMap<String, Secret>,
}

/// A name and a password for Kafka.
#[derive(Debug, Clone)]
pub struct Sasl {
    /// How they are presented.
    pub mechanism: SaslMechanism,
    /// The name.
    pub username: Secret,
    /// The password.
    pub password: Secret,
}

named_enum! {
    /// How a password is presented to Kafka.
    pub enum SaslMechanism as "mechanism" {
        /// As it is.
        Plain = "PLAIN",
        /// SCRAM with SHA-256.
        ScramSha256 = "SCRAM-SHA-256",
        /// SCRAM with SHA-512.
        ScramSha512 = "SCRAM-SHA-512",
    }
}

named_enum! {
    /// How Kafka's batches are compressed.
    #[derive(Default)]
    pub enum Compression as "compression" {
        /// Not at all.
        #[default]
        None = "none",
        /// With gzip.
        Gzip = "gzip",
        /// With Snappy.
        Snappy = "snappy",
        /// With LZ4.
        Lz4 = "lz4",
        /// With Zstandard.
        Zstd = "zstd",
    }
}

impl Kafka {
    /// A cluster without TLS or a password. `brokers` is `HOST:PORT`, or several with commas between them.
    pub fn new(brokers: &str) -> Self {
        Self { brokers: vec![brokers.to_owned()], ..Self::default() }
    }
}
