//! librdkafka's mock cluster, and a consumer that reads as events come, since the mock keeps 5 MiB a partition.

use std::{
    collections::HashMap,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{BorrowedMessage, Headers},
    mocking::MockCluster,
    producer::DefaultProducerContext,
};

use super::event_id;
use crate::{PATIENCE, POLL, Result, history::Arrival};

const TOPICS: [&str; 2] = ["orders", "payouts"];
const PARTITIONS: i32 = 8;
const BROKER: i32 = 1;

/// It stops when this is dropped.
pub(crate) struct Broker {
    pub address: String,
    orders: mpsc::Sender<Order>,
}

enum Order {
    SetDown(bool, mpsc::Sender<Result>),
    ReadToEnd(mpsc::Sender<Result<Vec<Arrival>>>),
}

/// The mock cannot leave the thread that made it.
struct Cluster {
    consumer: BaseConsumer,
    mock: MockCluster<'static, DefaultProducerContext>,
    arrivals: Vec<Arrival>,
    /// How many records have been read of each partition.
    read: HashMap<(String, i32), i64>,
}

impl Broker {
    pub(super) fn start() -> Result<Self> {
        let ((orders, received), (report, started)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || match Cluster::start() {
            Ok(cluster) => {
                let _ = report.send(Ok(cluster.mock.bootstrap_servers()));
                cluster.serve(&received);
            }
            Err(error) => drop(report.send(Err(error))),
        });
        Ok(Self { address: started.recv()??, orders })
    }

    pub(crate) fn set_down(&self, down: bool) -> Result {
        self.ask(|answer| Order::SetDown(down, answer))
    }

    /// All that it was sent, in the order of each partition.
    pub(crate) fn arrivals(&self) -> Result<Vec<Arrival>> {
        self.ask(Order::ReadToEnd)
    }

    fn ask<T>(&self, order: impl FnOnce(mpsc::Sender<Result<T>>) -> Order) -> Result<T> {
        let (answer, answered) = mpsc::channel();
        self.orders.send(order(answer)).map_err(|_| "the broker has stopped")?;
        tokio::task::block_in_place(|| answered.recv())?
    }
}

impl Cluster {
    fn start() -> Result<Self> {
        let (mock, mut all) = (MockCluster::new(1)?, TopicPartitionList::new());
        for topic in TOPICS {
            mock.create_topic(topic, PARTITIONS, 1)?;
            (0..PARTITIONS).try_for_each(|partition| all.add_partition_offset(topic, partition, Offset::Beginning))?;
        }
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", mock.bootstrap_servers()).set("group.id", "chaos");
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        let consumer: BaseConsumer =
            config.set("fetch.wait.max.ms", "20").set("reconnect.backoff.max.ms", "200").create()?;
        consumer.assign(&all)?;
        Ok(Self { consumer, mock, arrivals: Vec::new(), read: HashMap::new() })
    }

    fn serve(mut self, orders: &mpsc::Receiver<Order>) {
        loop {
            self.read_what_has_come();
            match orders.recv_timeout(POLL) {
                Ok(Order::SetDown(down, answer)) => {
                    let done = if down { self.mock.broker_down(BROKER) } else { self.mock.broker_up(BROKER) };
                    let _ = answer.send(done.map_err(Into::into));
                }
                Ok(Order::ReadToEnd(answer)) => drop(answer.send(self.read_to_end())),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn read_what_has_come(&mut self) {
        while let Some(next) = self.consumer.poll(Duration::ZERO) {
            // The errors tell of the outages.
            let Ok(record) = next else { continue };
            *self.read.entry((record.topic().to_owned(), record.partition())).or_default() += 1;
            self.arrivals.push(arrival(&record));
        }
    }

    /// Fails if the mock dropped a record before it was read, since that would pass for a lost event.
    fn read_to_end(&mut self) -> Result<Vec<Arrival>> {
        let began = Instant::now();
        for (topic, partition) in TOPICS.into_iter().flat_map(|topic| (0..PARTITIONS).map(move |it| (topic, it))) {
            loop {
                let end = self.consumer.fetch_watermarks(topic, partition, Duration::from_secs(5));
                self.read_what_has_come();
                let read = self.read.get(&(topic.to_owned(), partition)).copied().unwrap_or_default();
                match end {
                    Ok((_, end)) if read >= end => break,
                    _ if began.elapsed() < PATIENCE => thread::sleep(POLL),
                    end => return Err(format!("read {read} records of {topic}/{partition}, which has {end:?}").into()),
                }
            }
        }
        Ok(std::mem::take(&mut self.arrivals))
    }
}

fn arrival(record: &BorrowedMessage) -> Arrival {
    let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    let id = record.headers().and_then(|headers| headers.iter().find(|header| header.key == "id")?.value);
    let (topic, key, payload) = (record.topic().to_owned(), text(record.key()), text(record.payload()));
    Arrival { topic, key, payload, id: event_id(&text(id)) }
}
