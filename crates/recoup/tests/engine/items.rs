//! Items: paid once, or left open for a person.

use std::{sync::Arc, time::Duration};

use recoup::{
    Cause, Clock, Emit, Ending, Hook, ItemFilter, ItemState, Result, RetryPolicy, RunState, Sql, Task, TaskContext,
    TaskState, Template, Value,
    batch::{Batch, Chunk, Columns, Reader, SkipClass, SkipLimits, Source, TableSink},
    handler::Outcome,
};
use sqlx::{Connection, Executor};

use crate::{
    provider::{BUSY, Move, Provider, paying},
    world::*,
};

testbed::on_both_stores!(crate::world::World:
    doubt_is_settled_by_lookup,
    an_unknown_outcome_with_no_lookup_is_requested_once_and_pages_once,
    a_failing_hook_leaves_its_item_open_and_its_neighbours_delivered,
    a_handled_refusal_pages_nobody,
    a_key_is_paid_once_across_runs,
    nothing_is_sent_unless_the_totals_agree,
    another_key_template_is_refused,
    dependents_wait_unless_told_otherwise,
    another_program_submits_by_sql,
    an_idempotent_window_that_closes_pages,
    rows_written_before_a_clear_are_still_paid,
    an_edit_midway_starts_over_or_is_refused,
);

async fn doubt_is_settled_by_lookup(world: World) -> Result<()> {
    let bank = Provider::with_lookup().script("a", [Move::PayAndHang]).script("b", [Move::Hang]);
    let bank = bank.script("c", [Move::Answer(BUSY), Move::Panic]);
    let project = bank.project(&world, "a,1\nb,2\nc,3\nd,4").await;
    let report = run(&project).await?;
    assert_succeeded(&report);
    assert_eq!(bank.paid(), ["a|1", "b|2", "c|3", "d|4"]);
    assert_eq!(world.sql("select * from payouts order by 1").await, bank.paid());
    assert_eq!(["a", "b", "c", "d"].map(|key| bank.requests_for(key)), [1, 2, 3, 1]);
    assert_eq!((report.amount(ItemState::Delivered), world.field("events.jsonl", "key").len()), (10.into(), 4));
    assert_eq!(world.pages(), [""; 0]);

    let history = with_engine(&project, async |engine| engine.item(1).await).await?.attempts;
    let steps: Vec<_> = history.iter().map(|attempt| format!("{} {}", attempt.action, attempt.outcome)).collect();
    assert_eq!(steps, ["send unknown", "lookup delivered"]);
    assert!(run(&project).await?.already_complete);
    assert_eq!(bank.paid().len(), 4);
    Ok(())
}

async fn an_unknown_outcome_with_no_lookup_is_requested_once_and_pages_once(world: World) -> Result<()> {
    let bank = Provider::default().script("a", [Move::PayAndHang]).script("b", [Move::Answer(BUSY); 3]);
    let project = bank.project(&world, "a,1\nb,2\nc,3").await;
    for _ in 0..2 {
        let report = run(&project).await?;
        assert_eq!((report.state, report.ending()), (RunState::Settling, Ending::NotFinished));
        assert_eq!((report.items[&ItemState::Critical], report.items[&ItemState::Delivered]), (2, 1));
    }
    assert_eq!((bank.requests_for("a"), bank.requests_for("b"), world.pages()), (1, 3, vec!["open".to_owned()]));
    let open = ItemFilter { open: true, ..ItemFilter::default() };
    let items = with_engine(&project, async |engine| engine.items(&open).await).await?;
    assert_eq!(items.iter().map(|item| item.cause).collect::<Vec<_>>(), [Some(Cause::Unknown), Some(Cause::Exhausted)]);
    Ok(())
}

async fn a_failing_hook_leaves_its_item_open_and_its_neighbours_delivered(world: World) -> Result<()> {
    let bank = Provider::default();
    let rows: String = (1..=20).map(|n| format!("p{n},{n}\n")).collect();
    let project = bank.project(&world, &rows).await;
    let report = run(&project).await?;
    assert_eq!((report.items[&ItemState::Delivered], report.items[&ItemState::Critical]), (19, 1));
    assert_eq!(
        (world.sql("select count(*) from payouts").await, world.field("events.jsonl", "key").len()),
        (vec!["19".into()], 19)
    );

    world.sql("drop table payouts; create table payouts (name text, amount bigint)").await;
    let retry = recoup::operate::ItemCommand::Retry { not_applied: true, new_idempotency_key: false };
    crate::operators::operate(&project, &ItemFilter::default(), &retry).await?;
    assert_succeeded(&run(&project).await?);
    assert_eq!((bank.requests_for("p13"), world.sql("select * from payouts").await), (1, vec!["p13|13".into()]));
    assert_eq!(world.pages(), ["open", "resolve"]);
    Ok(())
}

async fn a_handled_refusal_pages_nobody(world: World) -> Result<()> {
    let bank = Provider::default().script("a", [Move::Answer(Outcome::Refused)]);
    bank.project(&world, "a,1\nb,2").await;
    let batch = paying(|send| {
        send.on_refused = Some(Hook { sql: None, emit: vec![Emit::new("refused").unwrap()] });
        let payload = Some(Template::parse("{{ response.id }}").unwrap());
        send.on_delivered = Some(Hook { sql: None, emit: vec![Emit { payload, ..Emit::new("paid").unwrap() }] });
    });
    let report = run(&bank.paying(&world, batch)).await?;
    assert_succeeded(&report);
    assert_eq!((report.items[&ItemState::Refused], world.pages().len()), (1, 0));
    let mut payloads = world.field("events.jsonl", "payload");
    payloads.sort();
    assert_eq!(payloads, ["T-1", r#"{"name":"a","amount":1}"#]);
    Ok(())
}

async fn a_key_is_paid_once_across_runs(world: World) -> Result<()> {
    let bank = Provider::default();
    let project = bank.project(&world, "a,1\nb,2\na,1").await;
    let first = run_on(&project, 1).await?;
    let tally = first.tasks["load"].tally.as_ref().unwrap();
    assert_eq!(
        (tally.written, tally.skipped[&SkipClass::Duplicate], first.amount(ItemState::Delivered)),
        (2, 1, 3.into())
    );

    world.write("in.csv", "name,amount\nb,2\nc,3\na,9");
    assert_failed(&run_on(&project, 2).await?, "in.csv, line 4: conflict: the item key `a` exists already");
    assert_eq!(bank.paid(), ["a|1", "b|2"]);

    let lenient = bank.paying(&world, paying(|_| {}).skip(SkipLimits::default().allow(SkipClass::Conflict, 1)));
    let second = run_on(&lenient, 2).await?;
    assert_succeeded(&second);
    assert_eq!(second.tasks["load"].linked.map(|linked| (linked.count, linked.amount)), Some((1, 2.into())));
    assert_eq!(bank.paid(), ["a|1", "b|2", "c|3"]);
    Ok(())
}

async fn nothing_is_sent_unless_the_totals_agree(world: World) -> Result<()> {
    let bank = Provider::default();
    bank.project(&world, "a,10\nb,2\nc,3").await;
    let mut batch = paying(|_| {}).chunk(1);
    batch.expect.totals.insert("amount".into(), Template::literal(6.into()));
    let project = bank.paying(&world, batch);
    assert_failed(&run(&project).await?, "the total of `amount` is 15, but `expect` gives 6");
    assert_eq!(bank.books().requests.len(), 0);

    // What was staged reserves nothing, so the corrected first row is no conflict.
    world.write("in.csv", "name,amount\na,1\nb,2\nc,3");
    assert_succeeded(&run(&project).await?);
    assert_eq!(bank.paid(), ["a|1", "b|2", "c|3"]);
    Ok(())
}

async fn another_key_template_is_refused(world: World) -> Result<()> {
    let bank = Provider::default();
    assert_succeeded(&run(&bank.project(&world, "a,1").await).await?);
    let keyed = |key: &str| bank.paying(&world, paying(|send| send.key = Template::parse(key).unwrap()));
    assert_succeeded(&run_on(&keyed("{{row.name}}"), 2).await?);
    assert_failed(&run_on(&keyed("v2/{{ row.name }}"), 3).await?, "could pay a row again");

    let mut renamed = bank.paying(&world, paying(|send| send.to = "bank2".into()));
    let destination = renamed.destinations.shift_remove("bank").unwrap();
    renamed = renamed.destination("bank2", destination);
    assert_failed(&run_on(&renamed, 4).await?, "could pay a row again");
    let tasks = &mut renamed.pipelines["job"].tasks;
    let task = tasks.shift_remove("load").unwrap();
    tasks.insert("pay".into(), task);
    assert_failed(&run_on(&renamed, 5).await?, "could pay a row again");
    assert_eq!(bank.paid(), ["a|1"]);

    world.write("in.csv", "name,amount\nb,2");
    with_engine(&renamed, async |engine| engine.rekey("job", "pay", &crate::operators::order()).await).await?;
    assert_succeeded(&run_on(&renamed, 5).await?);
    Ok(())
}

async fn dependents_wait_unless_told_otherwise(world: World) -> Result<()> {
    for (wait, date, expected) in [(true, 1, TaskState::Pending), (false, 2, TaskState::Success)] {
        let bank = Provider::default().script("a", [Move::Answer(Outcome::Refused)]);
        bank.project(&world, "a,1").await;
        let mut project = bank.paying(&world, paying(|send| send.wait = wait));
        let tasks = &mut project.pipelines["job"].tasks;
        tasks.insert("next".into(), Task::new(Sql::parse("select 1")?).after(["load"]));
        tasks.insert(
            "cleanup".into(),
            Task { role: recoup::Role::Teardown, ..Task::new(recoup::Action::Noop).after(["next"]) },
        );
        let report = run_on(&project, date).await?;
        let states = ["load", "next", "cleanup"].map(|task| report.tasks[task].state);
        assert_eq!((report.state, states), (RunState::Settling, [TaskState::Settling, expected, TaskState::Success]));
    }
    Ok(())
}

async fn another_program_submits_by_sql(world: World) -> Result<()> {
    let bank = Provider::default();
    let project = bank.project(&world, "").await;
    let drain = async || with_engine(&project, async |engine| engine.drain(std::future::pending()).await).await;
    drain().await?;
    let submit = |key, body| {
        format!(
            "insert into recoup_submit (destination, item_key, body, outcome_topic) values ('bank', '{key}', '{body}', 'heard');"
        )
    };
    let (one, two) = (r#"{"name": "a", "amount": 1}"#, r#"{"name":"a","amount":2}"#);
    world.sql(&format!("begin; {} rollback; {}", submit("never", one), submit("k", one))).await;
    assert_eq!(drain().await?.items, 0);
    assert_eq!(world.pages(), [""; 0]);

    world.sql(&[submit("k", one), submit("k", two), submit("x", "{")].concat()).await;
    drain().await?;
    assert_eq!(bank.paid(), ["a|1"]);
    let payloads = world.field("events.jsonl", "payload");
    let state = |payload: &String| recoup::Value::from_json(payload).unwrap().get("state").unwrap().to_string();
    assert_eq!(payloads.iter().map(state).collect::<Vec<_>>(), ["delivered", "duplicate", "conflict", "invalid"]);
    assert_eq!(world.pages(), ["open"]);

    world.sql(&submit("y", one).replace("'bank'", "'bnak'")).await;
    assert_eq!(drain().await?.unknown_destinations, ["bnak"]);
    Ok(())
}

async fn an_idempotent_window_that_closes_pages(world: World) -> Result<()> {
    let (mut bank, clock) =
        (Provider::default().script("a", [Move::Hang]), Clock::starting_at(jiff::Timestamp::UNIX_EPOCH));
    bank.clock = Some(clock.clone());
    let mut project = bank.project(&world, "a,1").await;
    project.destinations["bank"].idempotent = Some(Duration::from_secs(60));
    assert_eq!(
        run_until(&project, eventually(async || bank.requests_for("a") == 1)).await?.ending(),
        Ending::NotFinished
    );
    clock.advance(Duration::from_secs(61));
    assert_eq!(run(&project).await?.items[&ItemState::Critical], 1);
    assert_eq!((bank.requests_for("a"), world.pages()), (1, vec!["open".into()]));
    Ok(())
}

async fn rows_written_before_a_clear_are_still_paid(world: World) -> Result<()> {
    let bank = Provider::default();
    bank.project(&world, "old,9\nb,2\nc,3").await;
    world.sql("create table t (name text primary key, amount bigint); insert into t values ('old', 9)").await;
    let mut batch =
        paying(|_| {}).write(TableSink::new("t")).skip(SkipLimits::default().allow(SkipClass::Duplicate, 9));
    batch.expect.count = Some(Template::literal(4.into()));
    let project = bank.paying(&world, batch);
    let failed = run(&project).await?;
    assert_failed(&failed, "control totals");

    world.write("in.csv", "name,amount\na,1\nold,9\nb,2\nc,3");
    with_engine(&project, async |engine| engine.clear(&failed.run, "load", None, &crate::operators::order()).await)
        .await?;
    assert_succeeded(&run(&project).await?);
    assert_eq!(bank.paid(), ["a|1", "b|2", "c|3"]);
    Ok(())
}

async fn an_edit_midway_starts_over_or_is_refused(world: World) -> Result<()> {
    let bank = Provider::default();
    bank.project(&world, "a,1\nb,2").await;
    with_engine(&world.loading(from_csv().write(TableSink::new("t"))), async |_| Ok(())).await?;
    let times = |factor: u32| {
        let body = Value::map([
            ("name", "{{ row.name }}".into()),
            ("amount", format!("{{{{ row.amount * {factor} }}}}").into()),
        ]);
        paying(|send| (send.body, send.on_delivered) = (Some(Template::from_value(&body).unwrap()), None)).chunk(1)
    };
    // The last row never comes, so the stop falls between the first commit and the release.
    let stalled = bank.paying(&world, Batch { read: Arc::new(Stalling(from_csv().read)), ..times(100) });
    run_until(&stalled, eventually(async || is_staging(&world).await)).await?;
    assert_succeeded(&run(&bank.paying(&world, times(1))).await?);
    assert_eq!(bank.paid(), ["a|1", "b|2"]);

    world.sql("create table t (name text, amount bigint, fee bigint)").await;
    world.write("in.csv", "name,amount\na,1\nb,x");
    let with_fee = |fee: i64| {
        let mut batch = from_csv().chunk(1).write(TableSink::new("t"));
        batch.set.insert("fee".into(), Template::literal(fee.into()));
        world.loading(batch)
    };
    assert_failed(&run_on(&with_fee(1), 2).await?, "line 3");
    world.write("in.csv", "name,amount\na,1\nb,2");
    assert_failed(&run_on(&with_fee(2), 2).await?, "`set` has changed");
    assert_succeeded(&run_on(&with_fee(1), 2).await?);
    Ok(())
}

async fn is_staging(world: &World) -> bool {
    world.sql("select count(*) from recoup_staged_item").await != ["0"]
}

/// A source that gives its first chunk, and then nothing for ever.
struct Stalling(Arc<dyn Source>);

struct Stalled(Box<dyn Reader>, bool);

#[recoup::async_trait]
impl Source for Stalling {
    fn meaning(&self) -> String {
        self.0.meaning()
    }

    async fn open(&self, task: &TaskContext, position: Option<&str>) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Stalled(self.0.open(task, position).await?, false)))
    }
}

#[recoup::async_trait]
impl Reader for Stalled {
    fn columns(&self) -> Columns {
        self.0.columns()
    }

    async fn next_chunk(&mut self, rows: usize) -> Result<Option<Chunk>> {
        if std::mem::replace(&mut self.1, true) { std::future::pending().await } else { self.0.next_chunk(rows).await }
    }
}

#[tokio::test]
async fn a_hook_that_waits_on_a_lock_holds_up_no_other_item() -> Result<()> {
    let (world, bank) = (World::postgres().await, Provider::default());
    let mut project = bank.project(&world, "a,1\nb,2\nc,3").await;
    project.destinations["bank"].retry = RetryPolicy::none();
    let mut holder = sqlx::PgConnection::connect(&world.url).await.unwrap();
    holder.execute("begin; insert into payouts values ('b', 0)").await.unwrap();
    let report = run(&project).await?;
    assert_eq!((report.items[&ItemState::Delivered], report.items[&ItemState::Critical]), (2, 1));
    assert!(world.field("pages.jsonl", "summary")[0].contains("hook: it took longer than 10s"));
    Ok(())
}
