//! Committed events arrive, in order within a key, whatever befalls the relay and the receiver.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::{HeaderMap, StatusCode};
use recoup::Value;
use recoup_store::{Database, Statement};
use rustix::process::Signal;
use tokio::{runtime::Runtime, task::JoinSet, time::sleep};

use crate::support::{World, on_both, until};

on_both!(ten_kills_lose_and_reorder_nothing_over_http, a_deploy_repeats_nothing);

const WRITERS: u64 = 16;
const KEYS: u64 = 24;

/// Each key's payloads.
pub(crate) type ByKey = BTreeMap<String, Vec<String>>;
/// The key and payload of each arrival.
pub(crate) type Arrivals = Vec<(String, String)>;

/// Where the writers write.
pub(crate) struct Service {
    pub url: String,
    /// Its entry under `outbox.databases`, unless it is the store.
    pub feed: Option<String>,
    /// Adds an event of the topic `orders`, with the parameters `:key` and `:payload` in that order.
    pub insert: &'static str,
}

impl Service {
    /// Recoup's own layout, in the database at `url`.
    pub(crate) fn ours(url: &str, feed: Option<&str>) -> Self {
        let insert = "insert into recoup_outbox (topic, partition_key, payload) values ('orders', :key, :payload)";
        Self { url: url.to_owned(), feed: feed.map(str::to_owned), insert }
    }

    /// Adds it as `shop` to the configuration of [`route_to`].
    pub(crate) fn attach(&self, world: &World) {
        if let Some(feed) = &self.feed {
            let outbox = format!("databases: {{ shop: '{}' }}\noutbox: {{ databases: {{ shop: {feed} }},", self.url);
            world.configure("outbox: {", &outbox);
            world.exits(0, "migrate");
        }
    }
}

/// Sends all events to a destination with these settings.
pub(crate) fn route_to(world: &World, destination: &str) {
    let config =
        format!("store: ${{STORE}}\ndestinations:\n  to: {{ {destination} }}\noutbox: {{ routes: {{ '*': to }} }}");
    world.write("recoup.yaml", config);
    world.exits(0, "migrate");
}

/// Writes until `stop`. A key is locked first, so its payloads are noted in the order of their commits.
async fn write(
    (database, insert): (Database, &str),
    seed: u64,
    keys: Arc<Vec<tokio::sync::Mutex<Vec<String>>>>,
    stop: Arc<AtomicBool>,
) {
    let (mut random, insert) = (fastrand::Rng::with_seed(seed), &Statement::parse(insert).unwrap()[0]);
    for n in (0..).take_while(|_| !stop.load(Relaxed)) {
        let key = random.u64(..KEYS);
        let (mut committed, mut tx) = (keys[key as usize].lock().await, database.repeatable().begin().await.unwrap());
        let payloads: Vec<_> = (0..random.u8(1..4)).map(|part| format!("{seed}-{n}-{part}")).collect();
        for payload in &payloads {
            tx.run_statement(insert, &[vec![Value::from(key.to_string()), Value::from(&**payload)]]).await.unwrap();
        }
        // On a server, later ids commit and are sent meanwhile.
        if random.u8(..20) == 0 {
            sleep(Duration::from_millis(if database.name().starts_with("SQLite") { 5 } else { 150 })).await;
        }
        if random.u8(..5) == 0 {
            tx.rollback().await;
        } else {
            tx.commit().await.unwrap();
            committed.extend(payloads);
        }
        drop(committed);
        sleep(Duration::from_millis(random.u64(..200))).await;
    }
}

/// Stops the relay with `signal` ten times while 16 writers work, each time once `arrived` has grown. Then drains.
///
/// Gives what was committed.
pub(crate) fn ten_stops(world: &World, service: &Service, signal: Signal, arrived: impl FnMut() -> usize) -> ByKey {
    ten_stops_and(world, service, signal, arrived, || ())
}

/// The same, with `mishap` in every third round. The relay is at work then, and no commit is under way.
pub(crate) fn ten_stops_and(
    world: &World,
    service: &Service,
    signal: Signal,
    mut arrived: impl FnMut() -> usize,
    mishap: impl Fn(),
) -> ByKey {
    let (runtime, stop) = (Runtime::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let keys = Arc::new((0..KEYS).map(|_| tokio::sync::Mutex::default()).collect::<Vec<_>>());
    let (_entered, mut writers) = (runtime.enter(), JoinSet::new());
    let (folder, patience) = (world.path(""), Duration::from_secs(120));
    let database = runtime.block_on(Database::connect(&service.url, &folder, WRITERS as u32, patience)).unwrap();
    for seed in 0..WRITERS {
        writers.spawn(write((database.clone(), service.insert), seed, keys.clone(), stop.clone()));
    }
    for round in 0..10 {
        let (goal, mut relay) = (arrived() + 5 + 3 * round, world.spawn("relay"));
        relay.until_it_says("Relaying");
        if round % 3 == 2 {
            until("an event has arrived", || arrived() + 3 * round > goal);
            let _writers_wait: Vec<_> = keys.iter().map(|key| runtime.block_on(key.lock())).collect();
            mishap();
        }
        until("more events have arrived", || arrived() >= goal);
        relay.signal(signal);
        assert_eq!(relay.wait().code, (signal != Signal::KILL).then_some(0));
    }
    stop.store(true, Relaxed);
    runtime.block_on(writers.join_all());
    world.exits(0, "relay --drain");
    let committed =
        keys.iter().enumerate().map(|(key, payloads)| (key.to_string(), payloads.try_lock().unwrap().clone()));
    committed.filter(|(_, payloads)| !payloads.is_empty()).collect()
}

pub(crate) fn first_arrivals(arrivals: &Arrivals) -> ByKey {
    let (mut seen, mut by_key) = (HashSet::new(), ByKey::new());
    for (key, payload) in arrivals.iter().filter(|arrival| seen.insert(*arrival)) {
        by_key.entry(key.clone()).or_default().push(payload.clone());
    }
    by_key
}

/// Routes all events to a server that lives as long as the runtime, and fails every `nth` request.
pub(crate) fn receive(world: &World, nth: usize) -> (Runtime, Arc<Mutex<Arrivals>>) {
    let (runtime, arrivals, requests) =
        (Runtime::new().unwrap(), Arc::<Mutex<Arrivals>>::default(), Arc::new(AtomicUsize::new(1)));
    let taken = Arc::clone(&arrivals);
    let take = async move |headers: HeaderMap, payload: String| {
        sleep(Duration::from_millis(fastrand::u64(..4))).await;
        if requests.fetch_add(1, Relaxed) % nth == 0 {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        taken.lock().unwrap().push((headers["recoup-key"].to_str().unwrap().to_owned(), payload));
        sleep(Duration::from_millis(3)).await;
        StatusCode::NO_CONTENT
    };
    let take = move |headers, payload| {
        let take = take.clone();
        async move { take(headers, payload).await }
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    route_to(
        world,
        &format!("http: {{ url: 'http://{}' }}, retry: {{ max: 50, delay: 20ms }}", listener.local_addr().unwrap()),
    );
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
    (runtime, arrivals)
}

fn ten_kills_lose_and_reorder_nothing_over_http(world: World) {
    ten_kills(&world, &Service::ours(&world.store, None));
}

fn a_deploy_repeats_nothing(world: World) {
    ten_deploys(&world, &Service::ours(&world.store, None));
}

pub(crate) fn ten_kills(world: &World, service: &Service) {
    let (_server, arrivals) = receive(world, 13);
    service.attach(world);
    let committed = ten_stops(world, service, Signal::KILL, || arrivals.lock().unwrap().len());
    assert_eq!(first_arrivals(&arrivals.lock().unwrap()), committed);
}

pub(crate) fn ten_deploys(world: &World, service: &Service) {
    let (_server, arrivals) = receive(world, usize::MAX);
    service.attach(world);
    let committed = ten_stops(world, service, Signal::TERM, || arrivals.lock().unwrap().len());
    let arrivals = arrivals.lock().unwrap();
    assert_eq!((arrivals.len(), first_arrivals(&arrivals)), (committed.values().flatten().count(), committed));
}
