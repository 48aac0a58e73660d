//! Pruning, in virtual time: what goes, what stays, and that nothing is paid or run again afterwards.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use recoup::{
    Action, Backfill, Clock, Command, Engine, IncidentFilter, ItemFilter, ItemState, Pipeline, Project, PruneReport,
    Pruned, Result, Retention, RunState, Schedule, SkipFilter, Sql, Task,
    batch::{Batch, Column, ColumnType, FileSource, SkipClass, SkipLimits, TableSink},
    handler::Outcome,
    operate::{Amendment, EventCommand, ItemCommand},
};

use crate::{
    operators::{operate, order},
    provider::{Move, Provider},
    world::*,
};

testbed::on_both_stores!(crate::world::World:
    a_pruned_item_links_and_conflicts_as_before,
    open_work_stays_until_it_has_been_over_for_long,
    a_withdrawn_item_keeps_its_body,
    a_pruned_run_is_never_made_again,
    a_pruned_run_satisfies_depends_on_past,
    a_failed_run_loses_only_logs_and_resumes,
    events_go_unless_open_or_linked,
    the_inbox_and_the_audit_trail_stay_by_default,
    a_server_prunes_by_itself,
);

const DAY: Duration = Duration::from_secs(86_400);
const REFUSE: [Move; 1] = [Move::Answer(Outcome::Refused)];

/// The outbox stamps its rows with the database's own clock, so virtual time starts at the present.
fn clock() -> Clock {
    Clock::starting_at(Timestamp::now())
}

fn bank() -> Provider {
    let mut bank = Provider::default();
    bank.clock = Some(clock());
    bank
}

fn in_virtual_time(project: Project) -> Project {
    Project { clock: Some(clock()), ..project }
}

async fn prune_after(days: u32, project: &Project) -> Result<PruneReport> {
    project.clock.as_ref().unwrap().advance(DAY * days);
    with_engine(project, async |engine| engine.prune().await).await
}

async fn count(world: &World, rows: &str) -> usize {
    world.sql(&format!("select count(*) from {rows}")).await[0].parse().unwrap()
}

fn counting(calls: &Arc<AtomicUsize>) -> Task {
    let calls = Arc::clone(calls);
    Task::function(move |_| {
        calls.fetch_add(1, Ordering::SeqCst);
        async { Ok(recoup::Map::new()) }
    })
}

async fn a_pruned_item_links_and_conflicts_as_before(world: World) -> Result<()> {
    let bank = bank().script("b", REFUSE);
    let project = bank.project(&world, "a,1\nb,2").await;
    run(&project).await?;
    let amendment = Amendment { set: [("amount".to_owned(), "5".to_owned())].into(), ..Amendment::default() };
    operate(&project, &ItemFilter::default(), &ItemCommand::Amend(amendment)).await?;
    let whole = run(&project).await?;
    assert_eq!(prune_after(399, &project).await?.bodies, 0);
    assert_eq!(prune_after(2, &project).await?.bodies, 2);
    assert_eq!(prune_after(2, &project).await?, PruneReport::default());
    assert_eq!(count(&world, "recoup_item where body like '%amount%' or row_values like '%amount%'").await, 0);
    assert_eq!(count(&world, "recoup_item_attempt").await, 0);

    let (pruned, item) =
        with_engine(&project, async |it| Ok((it.report(&whole.run).await?, it.item(2).await?))).await?;
    assert_eq!((pruned.pruned, &pruned.tasks["load"].tally), (Some(Pruned::Details), &whole.tasks["load"].tally));
    assert_eq!((&pruned.items, pruned.amount(ItemState::Delivered)), (&whole.items, 6.into()));
    assert!(item.item.pruned && item.item.body.is_null() && item.row.is_empty());
    assert_eq!((&*item.item.key, item.item.state, item.item.amount), ("b", ItemState::Delivered, Some(5.into())));
    let masked = with_engine(&project.clone().sensitive(["amount"]), async |it| it.item(2).await).await?;
    assert_eq!(masked.item.key, recoup::MASKED, "nothing tells any more which part of a key is sensitive");

    // Both the body that it was made with and the one that it was amended to are repeats.
    for (date, rows) in [(2, "a,1\nb,2"), (3, "a,1\nb,5")] {
        world.write("in.csv", &format!("name,amount\n{rows}"));
        assert_eq!(run_on(&project, date).await?.tasks["load"].linked.unwrap().count, 2);
    }
    world.write("in.csv", "name,amount\na,7");
    assert_failed(&run_on(&project, 4).await?, "conflict");
    let submit = |amount| format!(r#"('bank', 'b', '{{"name":"b","amount":{amount}}}', 'outcome')"#);
    let rows = [2, 5, 9].map(submit).join(", ");
    world.sql(&format!("insert into recoup_submit (destination, item_key, body, outcome_topic) values {rows}")).await;
    with_engine(&project, async |engine| engine.drain(std::future::pending()).await).await?;
    let outcomes = world.sql("select payload from recoup_outbox where topic = 'outcome' order by id").await;
    assert_eq!(outcomes.iter().map(|it| it.contains("duplicate")).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(bank.paid(), ["a|1", "b|5"]);
    Ok(())
}

async fn open_work_stays_until_it_has_been_over_for_long(world: World) -> Result<()> {
    let bank = bank().script("b", REFUSE);
    let project = bank.project(&world, "a,1\nb,2").await;
    run(&project).await?;
    let report = prune_after(1000, &project).await?;
    assert_eq!((report.runs, report.logs, report.bodies, report.incidents), (0, 0, 0, 0));

    let retry = ItemCommand::Retry { not_applied: false, new_idempotency_key: false };
    operate(&project, &ItemFilter::default(), &retry).await?;
    assert_succeeded(&run(&project).await?);
    assert_eq!(bank.paid(), ["a|1", "b|2"]);
    let report = prune_after(399, &project).await?;
    assert_eq!((report.runs, report.bodies, report.incidents), (0, 1, 0), "only `a` closed long ago");
    let report = prune_after(2, &project).await?;
    assert_eq!((report.runs, report.bodies, report.incidents), (1, 1, 1));
    assert_eq!(count(&world, "recoup_spared_item").await, 0);
    let missing = async |id| with_engine(&project, async |it| it.incident(id).await).await.unwrap_err().to_string();
    assert!(missing(1).await.contains("has been pruned") && missing(2).await.contains("there is no"));
    Ok(())
}

async fn a_withdrawn_item_keeps_its_body(world: World) -> Result<()> {
    let bank = bank().script("b", REFUSE);
    let project = bank.project(&world, "a,1\nb,2").await;
    let id = &run(&project).await?.summary.run;
    let finish = async |it: &Engine, started| it.finish(&started, std::future::pending()).await;
    let cancelled = with_engine(&project, async |it| finish(it, it.cancel(id, None, &order()).await?).await).await?;
    assert_eq!((cancelled.state, cancelled.items[&ItemState::Withdrawn]), (RunState::Cancelled, 1));
    assert_eq!(prune_after(1000, &project).await?.bodies, 1);
    assert_succeeded(&with_engine(&project, async |it| finish(it, it.restart(id).await?).await).await?);
    assert_eq!(bank.paid(), ["a|1", "b|2"]);
    Ok(())
}

async fn a_pruned_run_is_never_made_again(world: World) -> Result<()> {
    let (calls, other) = (Arc::default(), world.another().await);
    other.sql("create table ledger (name text primary key, amount bigint)").await;
    world.write("in.csv", &format!("name,amount\na,1\n{}", "b,x\n".repeat(1200)));
    let columns = vec![Column::new("name", ColumnType::Text), Column::new("amount", ColumnType::Integer)];
    let load = Batch::new(FileSource::new("{{ tasks.fetch.outputs.file }}", columns)?)
        .write(TableSink { database: Some("books".into()), ..TableSink::new("ledger") })
        .skip(SkipLimits::default().allow(SkipClass::Invalid, u64::MAX));
    let pipeline = Pipeline::new()
        .schedule(Schedule::new("0 3 * * *")?)
        .task("fetch", Task::new(Command::new("echo fetching; echo file=in.csv > $RECOUP_OUTPUT")))
        .task("load", Task::new(load).after(["fetch"]))
        .task("double", Task::new(Sql::parse("update ledger set amount = amount * 2")?.on("books")).after(["load"]))
        .task("count", counting(&calls));
    let project = in_virtual_time(world.project(pipeline).database("books", &*other.url));
    let started = with_engine(&project, async |engine| engine.start(&day(1)).await).await?;
    let (whole, id) = (run(&project).await?, &started.run);
    assert_succeeded(&whole);
    assert_eq!((count(&world, "recoup_skip").await, count(&other, "recoup_receipt").await), (1200, 2));

    let report = prune_after(31, &project).await?;
    assert_eq!((report.logs, report.runs, count(&world, "recoup_task_log").await), (1, 0, 0));
    let logs = with_engine(&project, async |engine| engine.logs(id, "fetch").await).await?;
    assert!(logs[0].1.contains("pruned"), "{logs:?}");
    let unreachable = project.clone().database("books", "sqlite:no/such/folder/books.db");
    let report = prune_after(400, &unreachable).await?;
    assert_eq!((report.runs, report.warnings.len()), (0, 1));
    assert_eq!(prune_after(0, &project).await?.runs, 1);
    assert_eq!(world.sql("select name from recoup_task order by 1").await, ["fetch", "load"]);
    assert_eq!(count(&world, "recoup_lease where name like 'run:%'").await, 0);
    assert_eq!((count(&world, "recoup_skip").await, count(&other, "recoup_receipt").await), (0, 0));

    let again = run(&project).await?;
    assert!(again.already_complete && again.notes[0].contains("pruned"));
    assert_eq!(again.tasks["load"].tally, whole.tasks["load"].tally);
    with_engine(&project, async |engine| {
        // As a process would that froze after it had started the run.
        assert_succeeded(&engine.finish(&started, std::future::pending()).await?);
        let (from, to) = ("2026-03-01".to_owned(), "2026-03-01".to_owned());
        let runs = engine.queue_backfill(&Backfill { pipeline: "job".into(), from, to, ..Backfill::default() }).await?;
        engine.finish_backfill(&runs, std::future::pending()).await?;
        assert_eq!((&runs[0].run, runs[0].state), (id, RunState::Success));
        let skips = SkipFilter { run: id.clone(), ..SkipFilter::default() };
        for refusal in [engine.clear(id, "load", None, &order()).await.err(), engine.skips(&skips).await.err()] {
            assert!(refusal.unwrap().to_string().contains("pruned"));
        }
        Ok(())
    })
    .await?;
    world.write("in.csv", "name,amount\nc,3");
    assert!(run(&project).await.unwrap_err().to_string().contains("in.csv has changed"));
    assert_eq!((calls.load(Ordering::SeqCst), other.sql("select * from ledger").await), (1, vec!["a|2".to_owned()]));
    Ok(())
}

async fn a_pruned_run_satisfies_depends_on_past(world: World) -> Result<()> {
    let task = Task { depends_on_past: true, allow_failure: true, ..Task::new(Command::new("test ! -e broken")) };
    let project = in_virtual_time(world.project(Pipeline::new().task("step", task)));
    assert_succeeded(&run(&project).await?);
    assert_eq!(prune_after(401, &project).await?.runs, 1);
    world.write("broken", "");
    let excused = run_on(&project, 2).await?;
    assert_succeeded(&excused);
    assert_eq!(prune_after(401, &project).await?.runs, 0, "the next run needs its task to be cleared");
    assert!(run_on(&project, 3).await?.waiting_for.as_ref().unwrap().contains(&excused.run));
    Ok(())
}

async fn a_failed_run_loses_only_logs_and_resumes(world: World) -> Result<()> {
    world.sql("create table ledger (name text, amount bigint)").await;
    world.write("in.csv", "name,amount\na,1\nb,2\nc,x");
    let pipeline = Pipeline::new()
        .task("say", Task::new(Command::new("echo hello")))
        .task("load", Task::new(from_csv().write(TableSink::new("ledger")).chunk(1)).after(["say"]));
    let project = in_virtual_time(world.project(pipeline));
    let failed = run(&project).await?;
    assert_eq!((failed.state, count(&world, "ledger").await), (RunState::Failed, 2));
    assert_eq!(prune_after(1000, &project).await?.logs, 0, "its incident is open");
    with_engine(&project, async |engine| {
        let open = engine.incidents(&IncidentFilter::unresolved()).await?;
        engine.close_incident(open[0].id, None, &order()).await.map(drop)
    })
    .await?;
    let report = prune_after(1, &project).await?;
    assert_eq!((report.logs, report.runs, count(&world, "recoup_task_log").await), (1, 0, 0));

    world.write("in.csv", "name,amount\na,1\nb,2\nc,3");
    let resumed = run(&project).await?;
    assert_succeeded(&resumed);
    assert_eq!(resumed.tasks["say"].attempts, 1);
    assert_eq!(world.sql("select * from ledger order by 1").await, ["a|1", "b|2", "c|3"]);
    assert_eq!(prune_after(31, &project).await?.logs, 1, "what it has printed since goes too");
    Ok(())
}

async fn events_go_unless_open_or_linked(world: World) -> Result<()> {
    let mut project = in_virtual_time(world.project(Pipeline::new().task("none", Task::new(Action::Noop))));
    project.routes = [("routed".to_owned(), "events".to_owned())].into();
    let drain = async || with_engine(&project, async |engine| engine.drain(std::future::pending()).await).await;
    drain().await?;
    world
        .sql(
            "insert into recoup_outbox (topic, payload) values ('lost', '1'), ('lost', '2');
            with recursive n(n) as (select 1 union all select n + 1 from n where n < 1200)
            insert into recoup_outbox (topic, payload) select 'routed', '{}' from n;
            insert into recoup_feed_link values ('shop', '7', '', 700, 0, 1, null)",
        )
        .await;
    assert_eq!(drain().await?.events.critical, 2);
    let second = recoup::EventFilter { ids: vec![2], ..Default::default() };
    with_engine(&project, async |it| it.operate_events(&second, EventCommand::Discard, Some(&order())).await).await?;
    assert_eq!(prune_after(29, &project).await?, PruneReport::default());
    let report = prune_after(2, &project).await?;
    assert_eq!((report.events, report.incidents), (1200, 0));
    assert!(report.alerts > 0);
    let left = "select id, status, case when sent_at is null then 'no' else 'yes' end from recoup_outbox order by id";
    assert_eq!(world.sql(left).await, ["1|critical|no", "700|send_success|yes"]);

    world.sql("delete from recoup_feed_link").await;
    assert_eq!(prune_after(0, &project).await?.events, 1);
    assert_eq!(count(&world, "recoup_outbox_sent").await, 0);
    world.sql("insert into recoup_outbox (topic, payload) values ('routed', '3')").await;
    assert_eq!(world.sql("select max(id) from recoup_outbox").await, ["1203"], "no id is used again");
    let error = with_engine(&project, async |engine| engine.event(700).await).await.unwrap_err();
    assert!(error.to_string().contains("has been pruned"), "{error}");
    Ok(())
}

async fn the_inbox_and_the_audit_trail_stay_by_default(world: World) -> Result<()> {
    let project = in_virtual_time(world.project(Pipeline::new().task("none", Task::new(Action::Noop))));
    run(&project).await?;
    with_engine(&project, async |engine| engine.set_pipeline_paused("job", true, &order()).await).await?;
    let entries = "with recursive n(n) as (select 1 union all select n + 1 from n where n < 600)
        insert into recoup_inbox (consumer, event_id) select 'billing', 'e' || n from n";
    world.sql(entries).await;
    assert_eq!(prune_after(3000, &project.clone().retention(Retention::FOREVER)).await?, PruneReport::default());
    let report = prune_after(0, &project).await?;
    assert_eq!((report.runs, report.inbox, report.audit), (1, 0, 0));
    let both = |days| Retention { inbox: Some(DAY * days), audit: Some(DAY * days), ..Retention::FOREVER };
    assert_eq!(prune_after(0, &project.clone().retention(both(3001))).await?, PruneReport::default());
    let report = prune_after(0, &project.clone().retention(both(2999))).await?;
    assert_eq!((report.inbox, report.audit), (600, 1));
    Ok(())
}

async fn a_server_prunes_by_itself(world: World) -> Result<()> {
    let calls = Arc::default();
    let pipeline = Pipeline::new().schedule(Schedule::new("0 0 1 1 *")?).task("count", counting(&calls));
    let clock = Clock::starting_at("2030-12-31T23:00:00Z".parse().unwrap());
    let project = Project { clock: Some(clock.clone()), ..world.project(pipeline).retention(Retention::of(Some(DAY))) };
    for wait in [DAY, DAY * 2, DAY] {
        let engines = [Engine::connect(project.clone()).await?, Engine::connect(project.clone()).await?];
        let servers = [engines[0].serve().await?, engines[1].serve().await?];
        clock.advance(wait);
        eventually(async || count(&world, "recoup_run where state = 'success'").await == 1).await;
        if wait > DAY {
            eventually(async || count(&world, "recoup_task").await == 0).await;
        }
        for (server, engine) in servers.into_iter().zip(engines) {
            server.stop(Duration::from_secs(60)).await;
            engine.close().await;
        }
    }
    assert_eq!((calls.load(Ordering::SeqCst), count(&world, "recoup_run").await), (1, 1));
    Ok(())
}
