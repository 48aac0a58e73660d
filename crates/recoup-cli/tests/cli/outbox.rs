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
use recoup::{
    outbox::{self, Backend, Message},
    sqlx::{self, PgPool, Pool, sqlite::SqlitePoolOptions},
};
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

/// Sends all events to a destination with these settings.
pub(crate) fn route_to(world: &World, destination: &str) {
    let config =
        format!("store: ${{STORE}}\ndestinations:\n  to: {{ {destination} }}\noutbox: {{ routes: {{ '*': to }} }}");
    world.write("recoup.yaml", config);
    world.exits(0, "migrate");
}

/// Writes until `stop`. A key is locked first, so its payloads are noted in the order of their commits.
async fn write<DB: Backend>(
    pool: Pool<DB>,
    seed: u64,
    keys: Arc<Vec<tokio::sync::Mutex<Vec<String>>>>,
    stop: Arc<AtomicBool>,
) {
    let mut random = fastrand::Rng::with_seed(seed);
    for n in (0..).take_while(|_| !stop.load(Relaxed)) {
        let key = random.u64(..KEYS);
        let (mut committed, mut tx) = (keys[key as usize].lock().await, pool.begin().await.unwrap());
        let payloads: Vec<_> = (0..random.u8(1..4)).map(|part| format!("{seed}-{n}-{part}")).collect();
        for payload in &payloads {
            outbox::append(&mut tx, &Message::new("orders", &**payload).key(key)).await.unwrap();
        }
        // On PostgreSQL, later ids commit and are sent meanwhile.
        if random.u8(..20) == 0 {
            sleep(Duration::from_millis(if DB::NAME == "SQLite" { 5 } else { 150 })).await;
        }
        if random.u8(..5) == 0 {
            tx.rollback().await.unwrap();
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
pub(crate) fn ten_stops(world: &World, signal: Signal, mut arrived: impl FnMut() -> usize) -> ByKey {
    let (runtime, stop) = (Runtime::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let keys = Arc::new((0..KEYS).map(|_| tokio::sync::Mutex::default()).collect::<Vec<_>>());
    let (_entered, mut writers) = (runtime.enter(), JoinSet::new());
    if world.store.starts_with("sqlite:") {
        let patience = Duration::from_secs(120);
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(world.path("store.db")).busy_timeout(patience);
        let pool = SqlitePoolOptions::new().max_connections(16).connect_lazy_with(options);
        (0..WRITERS).for_each(|seed| drop(writers.spawn(write(pool.clone(), seed, keys.clone(), stop.clone()))));
    } else {
        let pool: PgPool = sqlx::postgres::PgPoolOptions::new().max_connections(16).connect_lazy(&world.store).unwrap();
        (0..WRITERS).for_each(|seed| drop(writers.spawn(write(pool.clone(), seed, keys.clone(), stop.clone()))));
    }
    for round in 0..10 {
        let (goal, mut relay) = (arrived() + 5 + 3 * round, world.spawn("relay"));
        relay.until_it_says("Relaying");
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
fn receive(world: &World, nth: usize) -> (Runtime, Arc<Mutex<Arrivals>>) {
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
    let (_server, arrivals) = receive(&world, 13);
    let committed = ten_stops(&world, Signal::KILL, || arrivals.lock().unwrap().len());
    assert_eq!(first_arrivals(&arrivals.lock().unwrap()), committed);
}

fn a_deploy_repeats_nothing(world: World) {
    let (_server, arrivals) = receive(&world, usize::MAX);
    let committed = ten_stops(&world, Signal::TERM, || arrivals.lock().unwrap().len());
    let arrivals = arrivals.lock().unwrap();
    assert_eq!((arrivals.len(), first_arrivals(&arrivals)), (committed.values().flatten().count(), committed));
}
