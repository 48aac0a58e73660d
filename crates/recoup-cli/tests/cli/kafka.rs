//! The relay to Kafka, against librdkafka's mock cluster.

use std::time::Duration;

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{Headers, OwnedMessage},
    mocking::MockCluster,
    producer::DefaultProducerContext,
    types::{RDKafkaApiKey::Produce, RDKafkaRespErr as Fault},
};
use rustix::process::Signal;

use crate::{
    cdc::Shop,
    kafka_front::{self, PASSWORD, USER},
    outbox::{Arrivals, Service, first_arrivals, route_to, ten_stops},
    support::{World, on_both, until},
};

on_both!(
    ten_kills_lose_and_reorder_nothing,
    nothing_is_marked_sent_while_the_broker_is_down,
    a_rejected_event_holds_back_its_key_alone,
);

const PARTITIONS: i32 = 4;
const TOO_LARGE: Fault = Fault::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;

/// Brokers with the topic `orders`, and a consumer of it.
struct Cluster {
    consumer: BaseConsumer,
    read: Vec<OwnedMessage>,
    mock: MockCluster<'static, DefaultProducerContext>,
}

impl Cluster {
    fn start(world: &World, kafka: &str) -> Self {
        let cluster = Self::of(2);
        route_to_kafka(world, &cluster.mock.bootstrap_servers(), kafka);
        cluster
    }

    fn of(size: i32) -> Self {
        let (mock, mut all) = (MockCluster::new(size).unwrap(), TopicPartitionList::new());
        mock.create_topic("orders", PARTITIONS, size).unwrap();
        let brokers = mock.bootstrap_servers();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers).set("group.id", "test").set("enable.auto.commit", "false");
        let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "10").create().unwrap();
        (0..PARTITIONS).for_each(|partition| all.add_partition_offset("orders", partition, Offset::Beginning).unwrap());
        consumer.assign(&all).unwrap();
        Self { consumer, read: Vec::new(), mock }
    }

    /// Reads what has come, and gives how much has in all.
    fn poll(&mut self) -> usize {
        while let Some(next) = self.consumer.poll(Duration::ZERO) {
            self.read.extend(next.ok().map(|message| message.detach()));
        }
        self.read.len()
    }

    /// Reads to the end of every partition.
    fn arrivals(&mut self) -> Arrivals {
        // For a moment after a broker's return, the consumer knows no leader.
        until("all is read", || {
            let end =
                |partition| Some(self.consumer.fetch_watermarks("orders", partition, Duration::from_secs(5)).ok()?.1);
            let total: Option<i64> = (0..PARTITIONS).map(end).sum();
            let read = self.poll() as i64;
            total.is_some_and(|total| read >= total)
        });
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap()).into_owned();
        self.read.iter().map(|message| (text(message.key()), text(message.payload()))).collect()
    }

    fn payloads(&mut self) -> Vec<String> {
        first_arrivals(&self.arrivals()).into_values().flatten().collect()
    }
}

fn route_to_kafka(world: &World, brokers: &str, kafka: &str) {
    route_to(
        world,
        &format!("kafka: {{ brokers: '{brokers}', {kafka} }}, timeout: 6s, retry: {{ max: 50, delay: 20ms }}"),
    );
}

fn insert(world: &World, rows: &str) {
    world.execute(&format!("insert into recoup_outbox (topic, partition_key, payload) values {rows}"));
}

fn statuses(world: &World) -> Vec<String> {
    world.rows("select id, status from recoup_outbox", "id").into_iter().map(|mut row| row.remove(1)).collect()
}

fn ten_kills_lose_and_reorder_nothing(world: World) {
    ten_kills(&world, &Service::ours(&world.store, None));
}

#[test]
fn ten_kills_lose_and_reorder_nothing_that_is_captured() {
    let shop = Shop::new();
    let committed =
        ten_kills(&shop.world, &Service::ours(&shop.url, Some(&format!("{{ cdc: {{ slot: {} }} }}", shop.slot))));
    assert!((1..committed).contains(&shop.stored().len()), "some went directly, and some had to be stored");
}

/// Gives how many events were committed.
fn ten_kills(world: &World, service: &Service) -> usize {
    let (mut cluster, mut next_fault) = (Cluster::start(world, "compression: lz4"), 0);
    service.attach(world);
    let mut faults = [
        Fault::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        Fault::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        Fault::RD_KAFKA_RESP_ERR__TRANSPORT,
        Fault::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        Fault::RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
    ]
    .into_iter();
    let committed = ten_stops(world, service, Signal::KILL, || {
        if cluster.poll() >= next_fault {
            next_fault = cluster.poll() + 40;
            cluster.mock.request_errors(Produce, faults.next().as_slice());
        }
        cluster.poll()
    });
    assert_eq!(first_arrivals(&cluster.arrivals()), committed);
    committed.values().flatten().count()
}

fn nothing_is_marked_sent_while_the_broker_is_down(world: World) {
    let mut cluster = Cluster::start(&world, "compression: gzip");
    (1..=2).for_each(|broker| cluster.mock.broker_down(broker).unwrap());
    insert(&world, "('orders', 'a', '1'), ('orders', 'a', '2')");
    let relay = world.spawn("relay --drain");
    until("an attempt is recorded", || statuses(&world) != ["init", "init"]);
    assert_eq!(statuses(&world), ["send_fail", "init"]);
    world.exits(0, "events show 1").prints("Kafka: MessageTimedOut");
    (1..=2).for_each(|broker| cluster.mock.broker_up(broker).unwrap());
    relay.exits(0);
    assert_eq!(cluster.payloads(), ["1", "2"]);
}

#[test]
fn a_later_request_does_not_vouch_for_one_that_failed() {
    let (world, mut cluster) = (World::sqlite(), Cluster::of(1));
    route_to_kafka(&world, &cluster.mock.bootstrap_servers(), "settings: { batch.num.messages: 1 }");
    // These keys share a partition.
    let keys = ["0", "2", "11", "17", "18", "21", "23"];
    insert(&world, &keys.map(|key| format!("('orders', '{key}', '{key}')")).join(", "));
    cluster.mock.broker_round_trip_time(1, Duration::from_millis(20)).unwrap();
    let (accepted, timed_out) = (Fault::RD_KAFKA_RESP_ERR_NO_ERROR, Fault::RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT);
    cluster.mock.request_errors(Produce, &[accepted, timed_out]);
    world.exits(0, "relay --drain");
    assert_eq!(cluster.payloads().len(), keys.len());
}

fn a_rejected_event_holds_back_its_key_alone(world: World) {
    let mut cluster = Cluster::start(&world, "settings: { message.max.bytes: 2000 }");
    insert(&world, "('orders', 'a', 'a1'), ('orders', 'a', 'a2'), ('orders', 'a', 'a3')");
    cluster.mock.request_errors(Produce, &[TOO_LARGE; 2]);
    world.exits(3, "relay --drain").prints("MessageSizeTooLarge");

    // This one is refused once, as for a neighbour's fault. The producer itself refuses the next two keys.
    cluster.mock.request_errors(Produce, &[TOO_LARGE]);
    insert(&world, "('orders', 'b', 'b1'), ('orders', 'b', 'b2'), ('no topic', 'c', 'c1')");
    insert(&world, &format!("('orders', 'd', '{}'), ('orders', 'd', 'd2')", "x".repeat(3000)));
    world.exits(3, "relay --drain");
    assert_eq!(cluster.payloads(), ["b1", "b2"]);
    assert_eq!(statuses(&world).join(" "), "critical init init send_success send_success critical critical init");

    world.exits(0, "events retry --key a --why mended");
    world.exits(3, "relay --drain");
    assert_eq!(cluster.payloads(), ["a1", "a2", "a3", "b1", "b2"]);
}

#[test]
fn a_record_has_its_bytes_its_headers_and_the_partition_that_java_gives() {
    let world = World::sqlite();
    let mut cluster = Cluster::start(&world, "compression: zstd, cloudevents: { source: /shop }");
    // The hashes are those in Kafka's own test of murmur2.
    let keys = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    for (key, _) in keys {
        world.execute(&format!(
            r#"insert into recoup_outbox (event_id, topic, partition_key, payload_bytes, headers)
            values ('e', 'orders', '{key}', x'00ff0a', '{{"trace": "é", "id": "forged"}}')"#
        ));
    }
    world.exits(0, "relay --drain");
    assert_eq!(cluster.arrivals().len(), keys.len());
    for (key, hash) in keys {
        let record = cluster.read.iter().find(|record| record.key() == Some(key.as_bytes())).unwrap();
        assert_eq!((record.partition(), record.payload()), ((hash & i32::MAX) % PARTITIONS, Some(&[0, 255, 10][..])));
        let headers = record.headers().unwrap().iter();
        let headers: Vec<_> =
            headers.map(|it| format!("{}={}", it.key, str::from_utf8(it.value.unwrap()).unwrap())).collect();
        let expected =
            format!("trace=é id=e ce_specversion=1.0 ce_id=e ce_source=/shop ce_type=orders ce_partitionkey={key}");
        assert_eq!(headers.join(" "), expected);
    }
}

#[test]
fn a_mistake_in_the_settings_is_named_without_its_secret() {
    let world = World::sqlite();
    for (settings, words) in [
        ("settings: { acks: 0 }", "Recoup sets this itself"),
        ("settings: { topic.request.required.acks: 0 }", "Recoup sets this itself"),
        ("settings: { lingr.ms: 1 }", "No such configuration property"),
        ("tls: { ca: missing.pem }", "cannot read"),
        ("sasl: { mechanism: scram-sha-265, username: a, password: HUSH }", "did you mean `SCRAM-SHA-256`"),
    ] {
        world.write(
            "recoup.yaml",
            format!("destinations: {{ k: {{ kafka: {{ brokers: '127.0.0.1:1', {settings} }} }} }}"),
        );
        assert!(!world.exits(2, "check").says(words).stderr.contains("HUSH"), "{settings}");
    }
}

#[test]
fn only_a_trusted_broker_and_the_right_password_let_an_event_out() {
    let mut cluster = Cluster::of(1);
    let broker = cluster.mock.bootstrap_servers().parse().unwrap();
    let [trusted, stranger, misnamed] =
        ["127.0.0.1", "127.0.0.1", "elsewhere"].map(|host| kafka_front::start(broker, host));
    let relay = |(front, _): &(std::net::SocketAddr, String), ca: &str, mechanism: &str, password: &str| {
        let world = World::sqlite();
        world.write("ca.pem", ca);
        let sasl = format!("sasl: {{ mechanism: {mechanism}, username: {USER}, password: {password} }}");
        route_to_kafka(&world, &front.to_string(), &format!("tls: {{ ca: ca.pem }}, {sasl}"));
        insert(&world, &format!("('orders', 'a', '{mechanism} {password}')"));
        (world.spawn("relay --drain"), world)
    };
    for (front, ca, mechanism, password, cause) in [
        (&trusted, &trusted.1, "PLAIN", "HUSH-wrong", "wrong password"),
        (&trusted, &trusted.1, "SCRAM-SHA-512", "HUSH-wrong", "wrong password"),
        (&stranger, &trusted.1, "PLAIN", PASSWORD, "certificate verify failed"),
        (&misnamed, &misnamed.1, "PLAIN", PASSWORD, "certificate verify failed"),
    ] {
        let (_relay, world) = relay(front, ca, mechanism, password);
        let error = || world.json(0, "events")[0]["last_error"].to_string();
        until(cause, || error().contains(cause));
        assert!(!error().contains("HUSH"));
    }
    let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
    for mechanism in mechanisms {
        let (relay, _world) = relay(&trusted, &trusted.1, mechanism, PASSWORD);
        relay.exits(0);
    }
    assert_eq!(cluster.payloads(), mechanisms.map(|mechanism| format!("{mechanism} {PASSWORD}")));
}

#[test]
fn tls_never_falls_back_to_plain_text() {
    let world = World::sqlite();
    let mut cluster =
        Cluster::start(&world, "tls: true, sasl: { mechanism: SCRAM-SHA-512, username: a, password: HUSH }");
    insert(&world, "('orders', 'a', '1')");
    let _relay = world.spawn("relay");
    until("an attempt is recorded", || statuses(&world) == ["send_fail"]);
    assert!(!world.exits(0, "events show 1").prints("sasl_ssl://127.0.0.1").stdout.contains("HUSH"));
    assert_eq!(cluster.arrivals(), []);
}
