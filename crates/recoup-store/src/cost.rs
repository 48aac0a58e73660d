//! The statements that run all day must cost the same however much the store holds.
//!
//! Cost is what the database counts, not time: rows and index entries read on a server, steps on SQLite.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use recoup_core::{Result, Value, delivery::State, graph::RunState};

use crate::{
    Database, EventFailure, EventFilter, EventStatus, History, Hold, ItemFilter, Kept, NewItem, Place, Queue,
    RunFilter, SkipFilter, Statement, TaskId, Topics, Tx, Wanted, Window, driver::Connection, transact,
};

const ROWS: i64 = 200_000;
/// Far above any lookup, and far below one pass over a table.
const LIMIT: i64 = ROWS / 40;
const OLD: TaskId<'static> = TaskId { run: "old", task: "pay" };
const NEW: TaskId<'static> = TaskId { run: "new", task: "pay" };
const EVERY_TOPIC: Topics = Topics { routes: Vec::new(), rest: true };
const TEN: Wanted = Wanted { from: Place::FRONT, limit: 10, untried: false, locked: false };
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Half of the items are history and half are open. Events are sent; for another destination, ready or
/// overdue; and held, ready or failing.
const FILL: &str = "
    create table n as with recursive c(n) as (select 1 union all select n + 1 from c where n < 200000) select n from c;
    insert into recoup_item (id, destination, item_key, digest, idempotency_key, body, row_values, created_at)
        select n, 'bank', 'k' || n, 'd', '', '1', '{}', 0 from n;
    insert into recoup_open_item (id, destination, state, due_at) select n, 'bank', 'pending', n from n where n > 100000;
    update recoup_item_counter set last_id = 200000;
    insert into recoup_item_range values ('old', 'pay', 1, 100000, 0), ('open', 'pay', 100001, 200000, 0);
    insert into recoup_item_range select 'links', 'pay', n, n, 1 from n where n <= 20000;
    insert into recoup_outbox_event (topic, partition_key, payload)
        select case when n <= 100000 then 'other' else 't' end, case when n <= 120000 then 'hot' else 'k' || n end, '1'
        from n order by n;
    delete from recoup_outbox_open where id <= 80000;
    insert into recoup_outbox_sent select n, n, {current_instant} from n where n <= 80000;
    update recoup_outbox_open set status = 'send_fail', due_at = id where id between 90001 and 100000;
    update recoup_outbox_open set held = 1 where id between 100001 and 120000;
    update recoup_outbox_open set status = 'send_fail', due_at = id where id > 180000;
    insert into recoup_run (id, pipeline, state, logical_time, date, interval_start, interval_end, params, started_at,
            began_at, ended_at)
        select 'r' || n, 'pay', case when n <= 150000 then 'success' when n <= 170000 then 'failed' else 'queued' end,
            n, '2027-01-01', 0, n, '{}', n, n, n from n;
    update recoup_run set waiting_for = 'the run before' where logical_time between 170001 and 185000;
    update recoup_run set began_at = null where logical_time between 185001 and 199990;
    insert into recoup_lease (name, node, epoch) select 'run:r' || n, n, 1 from n where n <= 20000;
    insert into recoup_run_alarm select 'r' || n, 'pipeline:pay' from n where n <= 20000;
    insert into recoup_incident (uid, cause, state, summary, occurrences, opened_at, last_at, resolved_at)
        select '', 'events', 'closed', '', 1, n, n, n from n where n <= 20000;
    insert into recoup_audit (at, operator, command, target, why) select n, '', '', '', '' from n;
    insert into recoup_skip select 'old', 'pay', n, '', n, 'invalid', '', '', null from n;
    insert into recoup_checkpoint select 'r' || n, 'pay', 0, 0, null from n where n <= 20000;
    insert into recoup_sample select n, 0, 0, 0, 0, 0, 0, 0 from n where n between 90000 and 110000;
    insert into recoup_feed_link select 'shop', 'r' || n, '', n, 0, case when n > 199900 then 0 else 1 end, null from n;
    insert into recoup_task_log select 'r7', 'pay', 1, n, n + 1, '' from n where n <= 20000;
    insert into recoup_item_attempt select n, n, 'send', 'delivered', '' from n where n <= 100000;
    insert into recoup_spared_item select n, n from n where n between 50000 and 70000;
    insert into recoup_inbox (consumer, event_id) select 'billing', 'e' || n from n where n <= 20000;
    insert into ledger select n, n from n";

type Operation = for<'a> fn(&'a mut Tx) -> LocalBoxFuture<'a, Result<()>>;

macro_rules! operations {
    ($tx:ident: $($body:expr),* $(,)?) => {
        &[$((stringify!($body), |$tx| Box::pin(async move { $body.await.map(drop) }))),*]
    };
}

const READS: &[(&str, Operation)] = operations![tx:
    tx.due_items("bank", TEN, NOW),
    tx.first_in_line("bank", Place { due: NOW, id: 7 }, Some(0)),
    tx.has_moving_items("bank"),
    tx.busy_seats("bank", Place::FRONT, 10),
    tx.has_critical_items("bank"),
    tx.busy_destinations(),
    tx.active_runs(),
    tx.queued_pipelines(crate::Queued::Ready),
    tx.queued_pipelines(crate::Queued::Waiting),
    tx.queued_runs("pay", crate::Queued::Ready, None, 16),
    tx.queued_runs("pay", crate::Queued::Waiting, None, 16),
    tx.queued_runs("pay", crate::Queued::Begun, None, 16),
    tx.holdings(&["run:r7", "run:none"]),
    tx.sights(&["r7".into(), "old".into()]),
    tx.has_news(),
    tx.runs_of_same_day(&a_run(), 10),
    tx.running_beside(&a_run()),
    tx.run_before(&a_run()),
    tx.next_deadline(),
    tx.late_runs(NOW, 100),
    tx.alarms("r7"),
    tx.incidents(&crate::IncidentFilter::unresolved()),
    tx.item_groups(crate::Concerned::Critical("bank")),
    tx.critical_events(),
    tx.links_of("shop", &["r7", "r150000", "none"]),
    tx.link_news("shop", crate::Stage::InWindow, 0, 10),
    tx.link_news("shop", crate::Stage::Aside, 150_000, 10),
    tx.given_up_links("shop", 0, 10),
    tx.newest_open_event(),
    tx.ahead_of_feed("shop", 150_000, "bank", &topics()),
    tx.ahead_of_feed("shop", 150_000, "bank", &EVERY_TOPIC),
    tx.pending_digests(Some("r7")),
    tx.open_items(OLD),
    tx.open_items(TaskId { run: "open", ..OLD }),
    tx.open_item_counts(OLD),
    tx.known_keys(NEW, "bank", &new_items().each_ref()),
    tx.items_by_key("bank", &["k7", "k150000"]),
    tx.items(&page(None, 50_000)),
    tx.items(&page(Some("old"), 50_000)),
    tx.items(&page(Some("links"), 10_000)),
    tx.items(&ItemFilter { task: Some("pay".into()), ..page(Some("links"), 10_000) }),
    tx.items(&ItemFilter { open: true, destination: Some("bank".into()), ..page(None, 0) }),
    tx.items(&ItemFilter { open: true, ..page(Some("open"), 150_000) }),
    tx.items(&ItemFilter { key: Some("k150000".into()), ..ItemFilter::default() }),
    tx.items(&ItemFilter { ids: vec![7, 150_000], ..ItemFilter::default() }),
    tx.items(&newest(&[])),
    tx.items(&newest(&[State::Critical])),
    tx.items(&newest(&[State::Discarded])),
    tx.items(&ItemFilter { run: Some("old".into()), ..newest(&[]) }),
    tx.items(&ItemFilter { run: Some("links".into()), ..newest(&[]) }),
    tx.items(&ItemFilter { search: Some("none".into()), after: Some(149_900), ..newest(&[]) }),
    tx.item_horizon(&newest(&[State::Delivered]), 100),
    tx.item_horizon(&newest(&[State::InDoubt]), 100),
    tx.item_horizon(&newest(&[State::Critical]), 100),
    tx.item_horizon(&ItemFilter { run: Some("old".into()), ..newest(&[]) }, 100),
    tx.item_horizon(&ItemFilter { run: Some("links".into()), ..newest(&[]) }, 100),
    tx.item_census(&ItemFilter { open: true, after: Some(149_950), ..newest(&[]) }),
    tx.item_census(&newest(&[State::Critical])),
    tx.runs(&runs(None, &[])),
    tx.runs(&runs(Some("pay"), &[RunState::Failed])),
    tx.runs(&runs(Some("rare"), &[])),
    tx.runs(&runs(None, &[RunState::Cancelled])),
    tx.runs(&RunFilter { before: Some("r100000".into()), ..runs(Some("pay"), &[]) }),
    tx.latest_runs(&["pay", "rare"], 10),
    tx.checkpoints_of(&["r7", "r8"]),
    tx.checkpoint(TaskId { run: "r7", task: "pay" }),
    tx.audit_before(Some(100_000), 10),
    tx.skips(&SkipFilter { run: "old".into(), after: Some(("pay".into(), 100_000)), limit: Some(10), ..SkipFilter::default() }),
    tx.open_events_up_to(100),
    tx.last_order(),
    tx.samples(100_000..100_060),
    tx.next_event_due(Queue::Outbox, &topics()),
    tx.next_event_due(Queue::Alerts, &topics()),
    tx.has_moving_events(Queue::Outbox, &topics(), None),
    tx.has_moving_events(Queue::Outbox, &topics(), Some("run")),
    tx.has_critical_events(),
    tx.backlog(Queue::Outbox, &topics(), Some("run")),
    tx.events(Queue::Outbox, &EventFilter { ids: vec![7, 150_000], ..EventFilter::default() }),
    tx.events(Queue::Outbox, &EventFilter { statuses: vec![EventStatus::Failed], limit: Some(10), after: Some(180_000), ..EventFilter::default() }),
    tx.backlog(Queue::Alerts, &topics(), None),
    tx.backlog(Queue::Outbox, &EVERY_TOPIC, None),
    tx.next_event_due(Queue::Outbox, &EVERY_TOPIC),
    tx.next_event_due(Queue::Outbox, &Topics { routes: vec![("none".into(), true)], rest: false }),
    tx.due_events(Queue::Outbox, &EVERY_TOPIC, "bank", window(None), NOW),
    tx.due_events(Queue::Outbox, &topics(), "bank", window(Some(150_000)), NOW),
    tx.due_events(Queue::Outbox, &topics(), "bank", window(None), Timestamp::UNIX_EPOCH),
    tx.few_new_events(Queue::Outbox, &topics()),
    tx.few_new_events(Queue::Outbox, &EVERY_TOPIC),
    tx.events(Queue::Outbox, &EventFilter { limit: Some(10), ..in_state(EventStatus::Failed) }),
    tx.event_page(Queue::Outbox, &EventFilter { limit: Some(10), before: Some(50_000), ..EventFilter::default() }),
    tx.event_page(Queue::Outbox, &EventFilter { key: Some("none".into()), ..EventFilter::default() }),
    tx.event_page(Queue::Outbox, &EventFilter { until: Some(Timestamp::UNIX_EPOCH), ..EventFilter::default() }),
    tx.event_page(Queue::Outbox, &in_state(EventStatus::Sent)),
    tx.event_page(Queue::Outbox, &in_state(EventStatus::Init)),
    tx.event_page(Queue::Outbox, &EventFilter { before: Some(180_000), ..in_state(EventStatus::Critical) }),
];
const WRITES: &[(&str, Operation)] = operations![tx:
    prune_items(tx), prune_run(tx), tx.prune_inbox(NOW),
    tx.prune_history(History::Events(Queue::Outbox), 0, NOW),
    tx.prune_history(History::Events(Queue::Outbox), 79_990, NOW),
    prune_unlinked(tx),
    tx.lock_running(TaskId { run: "r7", task: "pay" }),
    tx.prune_history(History::Acknowledgements(Queue::Outbox), 40_000, NOW),
    tx.prune_history(History::Incidents, 10_000, NOW),
    tx.prune_history(History::Audit, 10_000, NOW),
    release(tx), tx.revive_items(OLD, NOW), tx.save_sample(&Default::default(), 90_010), settle_items(tx), settle_events(tx), find_rows(tx), tx.remove_links("shop", &["r7", "r150000"])];

fn page(run: Option<&str>, after: i64) -> ItemFilter {
    ItemFilter { run: run.map(Into::into), after: Some(after), limit: Some(10), ..ItemFilter::default() }
}

fn newest(states: &[State]) -> ItemFilter {
    let states = states.to_vec();
    ItemFilter { states, newest_first: true, before: Some(150_000), limit: Some(10), ..ItemFilter::default() }
}

fn runs(pipeline: Option<&str>, states: &[RunState]) -> RunFilter {
    RunFilter { pipeline: pipeline.map(Into::into), states: states.to_vec(), limit: Some(5), ..RunFilter::default() }
}

fn a_run() -> crate::Run {
    crate::Run::new("new", "pay", jiff::civil::date(2027, 1, 15), (NOW, NOW), NOW)
}

fn topics() -> Topics {
    Topics { routes: vec![("t*".into(), true)], rest: false }
}

fn window(from: Option<i64>) -> Window<'static> {
    Window { size: 10, from, without: &[] }
}

fn in_state(status: EventStatus) -> EventFilter {
    EventFilter { statuses: vec![status], ..EventFilter::default() }
}

fn new_items() -> [NewItem; 3] {
    [(1, "k7"), (2, "k150000"), (3, "new")].map(|(number, key)| NewItem {
        number,
        key: key.into(),
        digest: "d".into(),
        idempotency_key: String::new(),
        body: "1".into(),
        row: "{}".into(),
        amount: None,
    })
}

async fn release(tx: &mut Tx) -> Result<()> {
    tx.stage_items(NEW, &new_items()).await?;
    tx.release_items(NEW, "bank", "", NOW).await?;
    tx.order_withdrawal(NEW.run).await?;
    let mut items = tx.items_by_key("bank", &["new"]).await?;
    items[0].0.delivery.state = State::Withdrawn;
    tx.save_items(&[&items[0].0]).await?;
    tx.revive_items(NEW, NOW).await.map(drop)
}

async fn settle_items(tx: &mut Tx) -> Result<()> {
    tx.add_items("bank", &[0, 1].map(|n| (NewItem { key: n.to_string(), ..new_items()[0].clone() }, None)), NOW)
        .await?;
    let (mut items, _) = tx.due_items("bank", Wanted { locked: true, ..TEN }, NOW).await?;
    items[0].delivery.state = State::Discarded;
    let items: Vec<_> = items.iter().collect();
    tx.save_items_with(&items[..2], (&items[2..], 0), &[], &[]).await.map(drop)
}

async fn settle_events(tx: &mut Tx) -> Result<()> {
    tx.script("insert into recoup_outbox (topic, partition_key, payload) values ('t', 'a', '1'), ('t', 'b', '1')")
        .await?;
    let due = tx.due_events(Queue::Outbox, &topics(), "bank", window(None), NOW).await?;
    let rows: Vec<_> = due.iter().map(|event| event.row).collect();
    tx.load_events(Queue::Outbox, &rows).await?;
    tx.mark_sent(Queue::Outbox, &rows[..rows.len() - 1]).await?;
    tx.release_events(Queue::Outbox, &["hot"], 10).await?;
    let row = rows[rows.len() - 1];
    tx.hold_events(Queue::Outbox, &[Hold { row, behind: 190_000, is_out: false }]).await?;
    let failure = EventFailure { row, critical: true, failures: 1, due: None, error: "" };
    tx.mark_failed(Queue::Outbox, &[failure]).await.map(drop)
}

async fn prune_items(tx: &mut Tx) -> Result<()> {
    let items = [tx.take_old_items(NOW).await?, tx.spared_items(NOW, NOW).await?].concat();
    tx.prune_items(&items.iter().map(|item| (item.id, None)).collect::<Vec<_>>()).await?;
    tx.spare_items(&[7, 60_000], NOW).await
}

async fn prune_run(tx: &mut Tx) -> Result<()> {
    let ended = crate::Ended { run: "r7".into(), at: Timestamp::UNIX_EPOCH + Duration::from_micros(100_000) };
    for kept in [Kept::Logs, Kept::Details] {
        tx.runs_keeping(kept, Some(&ended), NOW).await?;
    }
    tx.give_up_logs(&ended).await?;
    tx.give_up_details(&ended, "run:r7").await?;
    tx.sweep_logs(&ended).await?;
    tx.sweep_skips(OLD.run).await?;
    tx.sweep_tasks("r7", &["pay".into()]).await
}

async fn prune_unlinked(tx: &mut Tx) -> Result<()> {
    tx.remove_links("shop", &["r7", "r8"]).await?;
    tx.prune_history(History::Events(Queue::Outbox), 0, NOW + Duration::from_secs(1 << 30)).await.map(drop)
}

async fn find_rows(tx: &mut Tx) -> Result<()> {
    let table = tx.table("ledger", &[("id".into(), 0), ("amount".into(), 1)]).await?;
    tx.existing_rows(&table, &[&[Value::Int(7), Value::Int(7)]], &[0], &[1]).await.map(drop)
}

pub(crate) async fn cost_of(tx: &mut Tx, operation: impl AsyncFnOnce(&mut Tx) -> Result<()>) -> Result<i64> {
    if let Connection::Sqlite(connection) = &mut tx.connection {
        let steps = Arc::new(AtomicI64::new(0));
        let counter = Arc::clone(&steps);
        let count = move || counter.fetch_add(1, Ordering::Relaxed) >= 0;
        connection.inner.lock_handle().await.unwrap().set_progress_handler(1, count);
        operation(tx).await?;
        return Ok(steps.load(Ordering::Relaxed));
    }
    let so_far = async |tx: &mut Tx| -> Result<i64> {
        if let Connection::Mysql(_) = tx.connection {
            let counters = tx.script("show session status like 'Handler_read%'").await?;
            return counters.iter().map(|counter| counter.parse::<i64>(1)).sum();
        }
        let sql = "select sum(pg_stat_get_xact_tuples_returned(oid))::bigint from pg_class
            where relnamespace = 'public'::regnamespace";
        tx.script(sql).await?[0].int(0)
    };
    let before = so_far(tx).await?;
    operation(tx).await?;
    Ok(so_far(tx).await? - before)
}

/// Runs every operation, keeps nothing, and names those that cost too much.
async fn costly(database: &Database) -> Result<Vec<(&'static str, i64)>> {
    let mut costs = Vec::new();
    // SQLite charges the first statement after `analyze` for reading the statistics.
    database.read().await?.run("none").await?;
    for (name, operation) in READS {
        costs.push((*name, cost_of(&mut database.read().await?, async |tx: &mut Tx| operation(tx).await).await?));
    }
    for (name, operation) in WRITES {
        let mut tx = database.repeatable().begin().await?;
        // A user's statement comes first, as a hook would, with the user's own planner.
        tx.run_statement(&Statement::parse("select 1")?[0], &[Vec::new()]).await?;
        costs.push((*name, cost_of(&mut tx, async |tx: &mut Tx| operation(tx).await).await?));
        tx.rollback().await;
    }
    assert!(costs.iter().any(|(_, cost)| *cost > 0), "the database counts nothing");
    costs.retain(|(_, cost)| *cost > LIMIT);
    Ok(costs)
}

/// Lets the database choose its plans while it is empty, after `when_empty`, and then fills it.
async fn check(url: &str, when_empty: &str) -> Result<()> {
    let database = Database::connect(url, "".as_ref(), 1, Duration::from_secs(600)).await?;
    let script = async |sql: &str| transact!(database.repeatable(), |tx| tx.script(&tx.fill_in(sql)).await.map(drop));
    database.migrate().await?;
    script(&format!("create table ledger (id bigint primary key, amount bigint); {when_empty}")).await?;
    // PostgreSQL settles on a plan at the sixth use.
    for _ in 0..7 {
        costly(&database).await?;
    }
    script(FILL).await?;
    // The first reader marks the index entries of deleted rows, so that no later one visits them.
    costly(&database).await?;
    let stale = costly(&database).await?;
    script("analyze").await?;
    assert_eq!((stale, costly(&database).await?), (Vec::new(), Vec::new()));
    Ok(())
}

/// Another test's transaction would keep deleted rows visible, and autovacuum would change the statistics midway.
pub(crate) fn own_server() -> testbed::Postgres {
    testbed::Postgres::start_with(&[("autovacuum", "off")])
}

#[tokio::test]
async fn on_sqlite() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    check(&format!("sqlite:{}/store.db", folder.path().display()), "").await
}

#[tokio::test]
async fn on_postgres_without_statistics() -> Result<()> {
    let server = own_server();
    check(&server.new_database(), "").await
}

#[tokio::test]
async fn on_postgres_with_the_statistics_of_empty_tables() -> Result<()> {
    let server = own_server();
    check(&server.new_database(), "analyze").await
}

/// Pages, since the dead entries that a statement steps over are not counted as rows.
#[tokio::test]
async fn beside_an_open_transaction() -> Result<()> {
    let server = own_server();
    let database = Database::connect(&server.new_database(), "".as_ref(), 4, Duration::from_secs(600)).await?;
    database.migrate().await?;
    let (mut held, queue) = (database.snapshot().await?, Queue::Outbox);
    held.script("select pg_current_xact_id()").await?;
    let sent = "insert into recoup_outbox (topic, payload) select 't', '1' from generate_series(1, 50000);
        delete from recoup_outbox_open; insert into recoup_outbox (topic, payload) values ('t', '2')";
    transact!(database.repeatable(), |tx| tx.script(sent).await.map(drop))?;
    let pages = async || -> Result<i64> {
        let (mut tx, mut counts) = (database.read().await?, Vec::new());
        // The first round plans the statements.
        for _ in 0..2 {
            for topics in [EVERY_TOPIC, topics()] {
                assert!(tx.next_event_due(queue, &topics).await?.is_some());
                assert_eq!(tx.due_events(queue, &topics, "bank", window(None), NOW).await?.len(), 1);
                assert_eq!(tx.few_new_events(queue, &topics).await?.map(|few| few.len()), Some(1));
            }
            let sql =
                "select sum(pg_stat_get_xact_blocks_fetched(oid))::bigint from pg_class where relname like 'recoup%'";
            counts.push(tx.script(sql).await?[0].int::<i64>(0)?);
        }
        Ok(counts[1] - counts[0])
    };
    let without_floor = pages().await?;
    transact!(database.repeatable(), |tx| {
        let writers = tx.event_writers(queue).await?.unwrap();
        let floor = tx.highest_floor(queue, 0, &writers).await?;
        tx.raise_floor(queue, 0, floor, &writers).await
    })?;
    let with_floor = pages().await?;
    println!("pages: {without_floor} without the floor, {with_floor} with it");
    assert!(without_floor > 2000 && with_floor < 200, "{without_floor} and {with_floor}");
    Ok(())
}
