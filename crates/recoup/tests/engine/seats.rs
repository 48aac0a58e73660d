//! Several nodes that send to one destination, under one set of limits.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use recoup::{
    Clock, Destination, Engine, ItemFilter, ItemState, LookupRules, Project, Result, RetryPolicy,
    duration::between,
    handler::{Finding, Handler, Outcome, Outgoing, Reply},
};
use tokio::sync::{Semaphore, mpsc};

use crate::{provider::Provider, world::*};

testbed::on_both_stores!(crate::world::World:
    nodes_share_concurrency_and_pay_once,
    nodes_share_a_rate,
    a_rate_outlives_a_restart,
    nodes_share_a_breaker_and_page_once,
    the_requests_of_a_dead_node_are_looked_up_by_one_that_has_a_seat_already,
);

const SECOND: Duration = Duration::from_secs(1);

/// Tells which node sends, and then waits to be let through to the provider.
struct Turnstile {
    node: usize,
    arrivals: mpsc::UnboundedSender<usize>,
    passes: Arc<Semaphore>,
    bank: Provider,
}

#[recoup::async_trait]
impl Handler for Turnstile {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        let _ = self.arrivals.send(self.node);
        self.passes.acquire().await.unwrap().forget();
        self.bank.send(item).await
    }

    fn lookup_rules(&self) -> Option<LookupRules> {
        self.bank.lookup_rules()
    }

    async fn lookup(&self, item: Outgoing<'_>) -> Reply<Finding> {
        self.bank.lookup(item).await
    }
}

fn start() -> Timestamp {
    "2026-03-01T12:00:00Z".parse().unwrap()
}

fn in_virtual_time() -> (Provider, Clock) {
    let (mut bank, clock) = (Provider::with_lookup(), Clock::starting_at(start()));
    bank.clock = Some(clock.clone());
    (bank, clock)
}

/// Up to `seats` nodes send two at once each.
fn project(world: &World, bank: &Provider, handler: impl Handler, seats: usize) -> Project {
    let destination = Destination::handler(handler).concurrency(2 * seats).concurrency_per_node(2);
    let mut project = world.project(Default::default());
    project.pipelines.clear();
    project.clock.clone_from(&bank.clock);
    project.destination("bank", destination.timeout(100 * SECOND).retry(RetryPolicy::for_destinations()))
}

async fn node(project: Project) -> Result<Engine> {
    let engine = Engine::connect(project).await?;
    engine.start_dispatcher();
    Ok(engine)
}

async fn nodes(project: Project) -> Result<Vec<Engine>> {
    Ok(vec![node(project.clone()).await?, node(project.clone()).await?, node(project).await?])
}

async fn close(nodes: Vec<Engine>) {
    for node in nodes {
        node.close().await;
    }
}

async fn submit(world: &World, count: usize) {
    let rows: Vec<_> = (0..count).map(|n| format!("('bank', 'k{n}', '{n}')")).collect();
    world.sql(&format!("insert into recoup_submit (destination, item_key, body) values {}", rows.join(", "))).await;
}

async fn count(engine: &Engine, state: ItemState) -> usize {
    engine.items(&ItemFilter { states: vec![state], ..ItemFilter::default() }).await.unwrap().len()
}

async fn paid_once(engine: &Engine, bank: &Provider, items: usize) {
    eventually(async || count(engine, ItemState::Delivered).await == items).await;
    assert_eq!(bank.books().paid.len(), items);
}

async fn nodes_share_concurrency_and_pay_once(world: World) -> Result<()> {
    let (bank, passes, (arrivals, mut arrived)) =
        (Provider::default(), Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let mut nodes = Vec::new();
    for at in 0..3 {
        let handler = Turnstile { node: at, arrivals: arrivals.clone(), passes: passes.clone(), bank: bank.clone() };
        nodes.push(node(project(&world, &bank, handler, 2)).await?);
    }
    submit(&world, 300).await;
    eventually(async || arrived.len() >= 4).await;
    // Time for the third node to send, if it could.
    tokio::time::sleep(SECOND).await;
    let mut by_node = [0; 3];
    while let Ok(at) = arrived.try_recv() {
        by_node[at] += 1;
    }
    by_node.sort();
    assert_eq!((by_node, count(&nodes[0], ItemState::InFlight).await), ([0, 2, 2], 4));
    passes.add_permits(1000);
    paid_once(&nodes[0], &bank, 300).await;
    close(nodes).await;
    Ok(())
}

fn times(bank: &Provider) -> Vec<u64> {
    bank.books().requests.iter().map(|(_, at)| between(start(), *at).as_secs()).collect()
}

/// Waits for so many requests to be made and recorded, and a little for any that should not be.
async fn settle(engine: &Engine, bank: &Provider, requests: usize) {
    eventually(async || bank.books().requests.len() >= requests && count(engine, ItemState::InFlight).await == 0).await;
    tokio::time::sleep(SECOND / 4).await;
}

async fn nodes_share_a_rate(world: World) -> Result<()> {
    let (bank, clock) = in_virtual_time();
    let mut project = project(&world, &bank, bank.clone(), 3);
    project.destinations["bank"].limits.rate = Some("2/m".parse()?);
    let nodes = nodes(project).await?;
    submit(&world, 6).await;
    for sent in 1..=6 {
        settle(&nodes[0], &bank, sent).await;
        clock.advance(31 * SECOND);
    }
    assert_eq!(times(&bank), [0, 31, 62, 93, 124, 155]);
    close(nodes).await;
    Ok(())
}

async fn a_rate_outlives_a_restart(world: World) -> Result<()> {
    let (bank, clock) = in_virtual_time();
    let mut project = project(&world, &bank, bank.clone(), 1);
    let limits = &mut project.destinations["bank"].limits;
    (limits.concurrency_per_node, limits.rate) = (None, Some("1/h".parse()?));
    let first = node(project.clone()).await?;
    submit(&world, 2).await;
    settle(&first, &bank, 1).await;
    first.close().await;
    let second = node(project).await?;
    tokio::time::sleep(SECOND).await;
    clock.advance(3601 * SECOND);
    paid_once(&second, &bank, 2).await;
    assert_eq!(times(&bank), [0, 3601]);
    second.close().await;
    Ok(())
}

async fn nodes_share_a_breaker_and_page_once(world: World) -> Result<()> {
    let (bank, clock) = in_virtual_time();
    bank.books().down = true;
    let mut project = project(&world, &bank, bank.clone(), 3);
    project.destinations["bank"].limits.breaker.page_after = 90 * SECOND;
    let nodes = nodes(project).await?;
    submit(&world, 100).await;
    settle(&nodes[0], &bank, 10).await;
    settle(&nodes[0], &bank, 10).await;
    let before = bank.books().requests.len();
    assert!(before < 10 + 6, "{before} requests went out before the breaker held them back");
    for probes in 1..=5 {
        clock.advance(30 * SECOND);
        settle(&nodes[0], &bank, before + probes).await;
        assert_eq!(bank.books().requests.len(), before + probes);
    }
    eventually(async || !world.pages().is_empty()).await;
    bank.books().down = false;
    clock.advance(30 * SECOND);
    paid_once(&nodes[0], &bank, 100).await;
    eventually(async || world.pages().len() > 1).await;
    close(nodes).await;
    assert_eq!(world.pages(), ["open", "resolve"]);
    Ok(())
}

async fn the_requests_of_a_dead_node_are_looked_up_by_one_that_has_a_seat_already(world: World) -> Result<()> {
    let ((bank, clock), (arrivals, arrived)) = (in_virtual_time(), mpsc::unbounded_channel());
    let passes = [0, 1].map(|_| Arc::new(Semaphore::new(0)));
    let [mut doomed, survivor] = [0, 1].map(|at| {
        let (arrivals, passes) = (arrivals.clone(), passes[at].clone());
        project(&world, &bank, Turnstile { node: at, arrivals, passes, bank: bank.clone() }, 2)
    });
    doomed.lease = 3 * SECOND;
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let doomed = runtime.spawn(node(doomed)).await.unwrap()?;
    let survivor = node(survivor).await?;
    submit(&world, 20).await;
    eventually(async || arrived.len() >= 4).await;
    runtime.shutdown_background();
    std::mem::forget(doomed);
    passes[1].add_permits(1000);
    eventually(async || count(&survivor, ItemState::InDoubt).await == 2 && bank.books().paid.len() == 18).await;
    clock.advance(200 * SECOND);
    paid_once(&survivor, &bank, 20).await;
    assert!(bank.books().lookups >= 2);
    survivor.close().await;
    Ok(())
}
