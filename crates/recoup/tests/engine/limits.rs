//! What holds deliveries back: retry tables, the breaker, rate, concurrency, closed windows and a pause.

use std::time::Duration;

use jiff::Timestamp;
use recoup::{
    Clock, Ending, Engine, ItemFilter, ItemState, Project, Result, RetryPolicy, Window, duration::between,
    handler::Outcome,
};

use crate::{
    operators::order,
    provider::{BUSY, Move, Provider, paying},
    world::*,
};

testbed::on_both_stores!(crate::world::World:
    retries_follow_the_table_and_retry_after,
    a_three_hour_outage_is_one_page_and_no_critical_item,
    rate_and_concurrency_hold,
    a_closed_window_and_a_pause_spend_no_retries,
);

const SECOND: Duration = Duration::from_secs(1);

fn start() -> Timestamp {
    "2026-03-01T23:45:00+09:00".parse().unwrap()
}

fn in_virtual_time() -> (Provider, Clock) {
    let (mut bank, clock) = (Provider::default(), Clock::starting_at(start()));
    bank.clock = Some(clock.clone());
    (bank, clock)
}

fn rows(count: usize) -> String {
    (0..count).map(|n| format!("p{n},1\n")).collect()
}

/// Runs the first of March while `script` moves the clock.
async fn run_beside(project: &Project, script: impl AsyncFnOnce(&Engine)) -> Result<recoup::RunReport> {
    let request = day(1);
    with_engine(project, async |engine| tokio::join!(engine.run(&request), script(engine)).0).await
}

async fn retries_follow_the_table_and_retry_after(world: World) -> Result<()> {
    let (bank, clock) = in_virtual_time();
    let throttled = Move::Answer(Outcome::NotApplied { retry_after: Some(25 * SECOND) });
    let bank = bank.script("a", [throttled].into_iter().chain([Move::Answer(BUSY); 30]));
    let mut project = bank.project(&world, "a,1\nb,2").await;
    project.destinations["bank"].retry = RetryPolicy::for_destinations();
    let report = run_beside(&project, async |engine| {
        let open = ItemFilter { key: Some("a".into()), ..ItemFilter::default() };
        eventually(async || {
            let item = engine.items(&open).await.unwrap().pop();
            clock.advance(
                item.as_ref()
                    .and_then(|item| item.next_attempt)
                    .map_or(Duration::ZERO, |due| between(clock.now(), due)),
            );
            item.is_some_and(|item| item.state == ItemState::Critical)
        })
        .await;
    })
    .await?;
    let times: Vec<_> = bank
        .books()
        .requests
        .iter()
        .filter(|(key, _)| key == "a")
        .map(|(_, at)| between(start(), *at).as_secs())
        .collect();
    assert_eq!((times.len(), times[1], times[6], times[21]), (22, 25, 15 + 60, 15 + 5 * 3600 + 19 * 60));
    assert_eq!((report.items[&ItemState::Delivered], world.pages()), (1, vec!["open".into()]));
    Ok(())
}

async fn a_three_hour_outage_is_one_page_and_no_critical_item(world: World) -> Result<()> {
    const ITEMS: usize = 50_000;
    let (bank, clock) = in_virtual_time();
    bank.books().down = true;
    bank.project(&world, &rows(ITEMS)).await;
    let mut project = bank.paying(&world, paying(|send| send.on_delivered = None));
    let destination = &mut project.destinations["bank"];
    (destination.retry, destination.limits.concurrency, destination.timeout) =
        (RetryPolicy::for_destinations(), 500, 60 * SECOND);
    let report = run_beside(&project, async |engine| {
        let flying = ItemFilter { states: vec![ItemState::InFlight], limit: Some(1), ..ItemFilter::default() };
        let probe = async |wait| {
            let before = bank.books().requests.len();
            clock.advance(wait);
            eventually(async || bank.books().requests.len() > before).await;
        };
        let recorded = async || {
            let attempts =
                || async { world.sql("select count(*) from recoup_item_attempt").await[0].parse::<usize>().unwrap() };
            eventually(async || attempts().await == bank.books().requests.len()).await;
        };
        eventually(async || bank.books().requests.len() >= 500 && engine.items(&flying).await.unwrap().is_empty())
            .await;
        while between(start(), clock.now()) < 3 * 3600 * SECOND {
            probe(30 * SECOND).await;
            recorded().await;
        }
        assert_eq!(world.pages(), ["open"]);
        bank.books().down = false;
        // The clock moves no further, so all is sent within 30 s of the recovery.
        probe(30 * SECOND).await;
    })
    .await?;
    assert_eq!((report.ending(), bank.books().paid.len()), (Ending::Success, ITEMS));
    assert_eq!(world.pages(), ["open", "resolve"]);
    Ok(())
}

async fn rate_and_concurrency_hold(world: World) -> Result<()> {
    let bank = Provider::default();
    bank.books().latency = Duration::from_millis(20);
    let mut project = bank.project(&world, &rows(40)).await;
    project.destinations["bank"].limits.concurrency = 5;
    project.destinations["bank"].timeout = 60 * SECOND;
    assert_succeeded(&run(&project).await?);
    assert_eq!(bank.books().at_once.1, 5);

    let (world, (bank, clock)) = (world.another().await, in_virtual_time());
    let mut project = bank.project(&world, &rows(6)).await;
    project.destinations["bank"].limits.rate = Some("2/m".parse()?);
    let script = async |_: &Engine| {
        for sent in 1..=6 {
            eventually(async || bank.books().requests.len() >= sent).await;
            clock.advance(31 * SECOND);
        }
    };
    assert_succeeded(&run_beside(&project, script).await?);
    let times: Vec<_> = bank.books().requests.iter().map(|(_, at)| between(start(), *at).as_secs()).collect();
    assert_eq!(times, [0, 31, 62, 93, 124, 155]);
    Ok(())
}

async fn a_closed_window_and_a_pause_spend_no_retries(world: World) -> Result<()> {
    let (bank, clock) = in_virtual_time();
    let mut project = bank.project(&world, "a,1").await;
    project.destinations["bank"].retry = RetryPolicy::none();
    with_engine(&project, async |engine| engine.set_paused("bank", true, &order()).await).await?;
    let report = run(&project).await?;
    assert_eq!((report.ending(), report.items[&ItemState::Pending]), (Ending::NotFinished, 1));
    assert!(report.notes[0].contains("paused"));

    project.destinations["bank"].limits.closed.push(Window::new("23:30", "00:30", "Asia/Seoul")?);
    let script = async |engine: &Engine| {
        engine.set_paused("bank", false, &order()).await.unwrap();
        while bank.books().requests.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
            clock.advance(between(clock.now(), start() + 45 * 60 * SECOND).min(15 * 60 * SECOND));
        }
    };
    assert_succeeded(&run_beside(&project, script).await?);
    assert_eq!(between(start(), bank.books().requests[0].1), 45 * 60 * SECOND);
    Ok(())
}
