//! Publishes a batch: all keys at once, and each key's events one acknowledgement at a time.
//!
//! Idempotence keeps retries in order. It does not keep an event from arriving after its predecessor was rejected.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::future::join_all;
use indexmap::IndexMap;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer as _},
};

use super::{Kafka, config::describe};
use crate::{
    Result,
    handler::{Event, Handler, Outcome, Queue, Reply},
};

// Parts of the destination's timeout. A batch has two rounds, in each of which sends begin and then must end.
const TO_BEGIN: f64 = 0.03;
const TO_DELIVER: f64 = 0.35;
const LONGEST_TOPIC: usize = 249;

type Connected = FutureProducer<LastError>;

pub(crate) struct Producer {
    config: ClientConfig,
    cloudevents_source: Option<String>,
    begin_within: Duration,
    /// Made on first use, so that checking a configuration connects to nothing.
    connected: Mutex<Option<Connected>>,
    last_error: LastError,
}

/// Why the cluster is out of reach. An event's own error says only that it timed out.
#[derive(Clone, Default)]
struct LastError(Arc<Mutex<String>>);

enum Sent {
    Ended(Reply<Outcome>),
    /// The broker refused the request that held it, perhaps for a neighbour's fault.
    Suspect(Reply<Outcome>),
}

impl Kafka {
    pub(crate) fn open(&self, base: &Path, timeout: Duration) -> Result<Producer> {
        Ok(Producer {
            config: self.config(base, timeout.mul_f64(TO_DELIVER))?,
            cloudevents_source: self.cloudevents_source.clone(),
            begin_within: timeout.mul_f64(TO_BEGIN),
            connected: Mutex::default(),
            last_error: LastError::default(),
        })
    }
}

#[async_trait]
impl Handler for Producer {
    fn batch_size(&self) -> usize {
        8192
    }

    fn batch_size_per_key(&self) -> usize {
        100
    }

    async fn publish_each(&self, _queue: Queue, events: &[Event]) -> Vec<Option<Reply<Outcome>>> {
        let producer = &match self.connect() {
            Ok(producer) => producer,
            Err(error) => return vec![Some(Reply::new(Outcome::Unknown, describe(&error))); events.len()],
        };
        let mut keys: IndexMap<_, Vec<_>> = IndexMap::new();
        for (at, event) in events.iter().enumerate() {
            keys.entry(event.key.as_deref().ok_or(at)).or_default().push(at);
        }
        let began = Instant::now();
        let of_keys =
            join_all(keys.into_values().map(|places| self.send_in_turn(producer, events, places, began))).await;
        let (mut replies, mut alone_since) = (vec![None; events.len()], None);
        for (at, sent) in of_keys.into_iter().flatten() {
            replies[at] = match sent {
                Sent::Ended(reply) => Some(reply),
                Sent::Suspect(_) if alone_since.is_some_and(|since: Instant| since.elapsed() > self.begin_within) => {
                    None
                }
                Sent::Suspect(_) => {
                    alone_since.get_or_insert_with(Instant::now);
                    let (Sent::Ended(reply) | Sent::Suspect(reply)) = self.send(producer, &events[at]).await;
                    Some(reply)
                }
            };
        }
        replies
    }

    async fn close(&self) {
        let producer = lock(&self.connected).take();
        let _ = tokio::task::spawn_blocking(|| drop(producer)).await;
    }
}

impl Producer {
    fn connect(&self) -> Result<Connected, KafkaError> {
        let mut connected = lock(&self.connected);
        match connected.as_ref().filter(|producer| producer.client().fatal_error().is_none()) {
            Some(producer) => Ok(producer.clone()),
            None => Ok(connected.insert(self.config.create_with_context(self.last_error.clone())?).clone()),
        }
    }

    /// Sends one key's events until one fails, or the batch has had its time.
    async fn send_in_turn(
        &self,
        producer: &Connected,
        events: &[Event],
        places: Vec<usize>,
        began: Instant,
    ) -> Vec<(usize, Sent)> {
        let mut all = Vec::with_capacity(places.len());
        for at in places {
            let sent = self.send(producer, &events[at]).await;
            let delivered = matches!(&sent, Sent::Ended(reply) if reply.verdict == Outcome::Delivered);
            all.push((at, sent));
            if !delivered || began.elapsed() > self.begin_within {
                break;
            }
        }
        all
    }

    async fn send(&self, producer: &Connected, event: &Event) -> Sent {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=LONGEST_TOPIC).contains(&event.topic.len()) || !event.topic.bytes().all(legal) {
            let rule = format!("a Kafka topic is up to {LONGEST_TOPIC} ASCII letters, digits, `.`, `_` and `-`");
            return Sent::Ended(Reply::new(Outcome::Refused, rule));
        }
        let mut record =
            FutureRecord::<str, [u8]>::to(&event.topic).payload(&event.payload).headers(self.headers(event));
        record.key = event.key.as_deref();
        let delivery = match producer.send_result(record) {
            Ok(delivery) => delivery,
            Err((error, _)) => return Sent::Ended(self.failed(&error, event)),
        };
        match delivery.await {
            Ok(Ok(_)) => Sent::Ended(Reply::new(Outcome::Delivered, "")),
            Ok(Err((error, _))) => match self.failed(&error, event) {
                reply if reply.verdict == Outcome::Refused => Sent::Suspect(reply),
                reply => Sent::Ended(reply),
            },
            Err(_) => Sent::Ended(Reply::new(Outcome::Unknown, "the producer was closed")),
        }
    }

    fn headers(&self, event: &Event) -> OwnedHeaders {
        let mut ours = vec![("id", &*event.id)];
        if let Some(source) = &self.cloudevents_source {
            ours.extend([
                ("ce_specversion", "1.0"),
                ("ce_id", &event.id),
                ("ce_source", source),
                ("ce_type", &event.topic),
            ]);
            ours.extend(event.key.as_deref().map(|key| ("ce_partitionkey", key)));
        }
        let own = event.own_headers().unwrap_or_default();
        let own = own.iter().map(|(name, value)| (&**name, &**value));
        let all = own.filter(|(name, _)| ours.iter().all(|(ours, _)| ours != name)).chain(ours.iter().copied());
        all.fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(value) }))
    }

    fn failed(&self, error: &KafkaError, event: &Event) -> Reply<Outcome> {
        let Some(code) = error.rdkafka_error_code() else { return Reply::new(Outcome::Unknown, describe(error)) };
        let (outcome, detail) = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                (Outcome::Refused, format!("its payload has {} bytes", event.payload.len()))
            }
            Code::InvalidRecord | Code::InvalidTopic | Code::PolicyViolation => (Outcome::Refused, String::new()),
            Code::MessageTimedOut => (Outcome::Unknown, lock(&self.last_error.0).clone()),
            _ => (Outcome::Unknown, String::new()),
        };
        Reply::new(outcome, format!("Kafka: {code}{}{detail}", if detail.is_empty() { "" } else { "; " }))
    }
}

impl ClientContext for LastError {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("kafka: {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *lock(&self.0) = format!("the last trouble with a broker was: {reason}");
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
