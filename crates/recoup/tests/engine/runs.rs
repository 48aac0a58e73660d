//! Tasks in a graph: outputs, retries, timeouts, cleanup, resume, and two processes on one run.

use std::time::Duration;

use recoup::{
    Action, Clock, Command, Deadline, Engine, Error, Failure, Map, Pipeline, Result, RetryPolicy, Role, RunState, Sql,
    Task, TaskState, Template,
};

use crate::{operators::order, world::*};

testbed::on_both_stores!(crate::world::World:
    values_pass_between_tasks_as_text,
    retries_are_logged_and_only_the_last_failure_pages,
    a_resume_repeats_the_failure_and_its_cleanup_alone,
    a_timeout_stops_the_work_and_cleanup_runs,
    cancel_stops_a_command_and_cleanup_runs,
    two_engines_do_the_work_once,
    a_server_takes_up_what_its_own_engine_is_told,
    a_server_takes_over_from_a_driver_of_its_own_engine,
    a_deadline_at_a_time_of_day_pages_then_and_stops_nothing,
);

fn shell(script: &str) -> Task {
    Task::new(Command::new(script))
}

fn teardown(script: &str, after: &[&str]) -> Task {
    Task { role: Role::Teardown, ..shell(script).after(after.iter().copied()) }
}

async fn values_pass_between_tasks_as_text(world: World) -> Result<()> {
    let hostile = "'; drop table t; -- $(touch pwned) {{ 1 }}";
    let mut first = Command::new(r#"echo "said=$WHAT" > "$RECOUP_OUTPUT"; echo hello"#);
    first.env.insert("WHAT".into(), Template::parse("{{ params.what }}")?);
    let mut store = Sql::parse("create table t (said text, day date); insert into t values (:said, :date)")?;
    store.bind.insert("said".into(), Template::parse("{{ tasks.first.outputs.said }}")?);
    let count =
        Task::function(async |task| Ok(Map::from([("seen".into(), task.output("first", "said").cloned().into())])));
    let pipeline = Pipeline::new()
        .param("what", hostile)
        .task("first", Task::new(first))
        .task("store", Task::new(store).after(["first"]))
        .task("count", count.after(["first"]))
        .task("skips", shell("exit 99"))
        .task("behind", Task::new(Action::Noop).after(["skips"]));
    let project = world.project(pipeline);
    let report = run(&project).await?;
    assert_succeeded(&report);
    assert_eq!(world.sql("select * from t").await, [format!("{hostile}|2026-03-01")]);
    assert_eq!(
        (report.tasks["count"].outputs["seen"].as_str(), report.tasks["behind"].state),
        (Some(hostile), TaskState::Skipped)
    );
    assert_eq!(
        with_engine(&project, async |engine| engine.logs(&report.run, "first").await).await?,
        [(1, "hello\n".into())]
    );
    Ok(())
}

async fn retries_are_logged_and_only_the_last_failure_pages(world: World) -> Result<()> {
    let retry = RetryPolicy::every(Duration::from_millis(5), 2);
    let pipeline = Pipeline::new()
        .task("heals", shell("[ $RECOUP_ATTEMPT = 3 ]").retry(retry.clone()))
        .task("fatal", shell("echo no such file >&2; exit 2").retry(retry.clone().except([Failure::Exit(2)])))
        .task("never", Task::function(async |_| Err(Error::failed("no"))).retry(retry.clone()))
        .task("final", Task::function(async |_| Err(Error::permanent("no"))).retry(retry))
        .task("panics", Task { allow_failure: true, ..Task::function(async |_| panic!("scripted")) });
    let report = run(&world.project(pipeline)).await?;
    assert_failed(&report, "`fatal`: exit code 2: no such file");
    assert_eq!(["heals", "fatal", "never", "final", "panics"].map(|task| report.tasks[task].attempts), [3, 1, 3, 1, 1]);
    let log = world.field("log.jsonl", "summary");
    assert_eq!((world.pages(), log.len()), (vec!["open".into()], 1));
    assert!(log[0].starts_with("`job` has retried 4 failed attempts of 2 tasks"), "{log:?}");
    Ok(())
}

async fn a_resume_repeats_the_failure_and_its_cleanup_alone(world: World) -> Result<()> {
    let pipeline = Pipeline::new()
        .task("once", shell("echo once >> trace"))
        .task("up", Task { role: Role::Setup, ..shell("echo up >> trace").after(["once"]) })
        .task("work", shell("echo work >> trace; [ -e $RECOUP_DATE ]").after(["up"]))
        .task("down", teardown("echo down >> trace", &["up", "work"]));
    let project = world.project(pipeline);
    assert_failed(&run(&project).await?, "`work`");
    world.write("2026-03-02", "");
    assert_succeeded(&run_on(&project, 2).await?);
    assert_eq!(world.pages(), ["open"], "another run's success closes nothing");

    world.write("trace", "");
    world.write("2026-03-01", "");
    assert_succeeded(&run(&project).await?);
    assert_eq!(
        (world.read("trace"), world.pages()),
        ("up\nwork\ndown\n".into(), vec!["open".into(), "resolve".into()])
    );
    Ok(())
}

async fn a_timeout_stops_the_work_and_cleanup_runs(world: World) -> Result<()> {
    world.sql("create table t (n bigint)").await;
    let endless = "insert into t values (1);
        with recursive c(n) as (select 1 union all select n + 1 from c) select max(n) from c";
    let limit = Duration::from_millis(500);
    let pipeline = Pipeline::new()
        .task("command", shell("sleep 600 & echo $! > child; wait").timeout(limit))
        .task("query", Task::new(Sql::parse(endless)?).timeout(limit))
        .task("down", teardown("echo down > trace", &["command", "query"]));
    let report = run(&world.project(pipeline)).await?;
    assert_eq!(
        ["command", "query"].map(|task| report.tasks[task].error.as_deref()),
        [Some("timed out after 500ms"); 2]
    );
    assert_eq!((world.read("trace"), world.sql("select count(*) from t").await), ("down\n".into(), vec!["0".into()]));
    let child = world.read("child");
    let state = || std::process::Command::new("ps").args(["-o", "stat=", "-p", child.trim()]).output().unwrap().stdout;
    eventually(async || state().first().is_none_or(|state| *state == b'Z')).await;
    Ok(())
}

async fn cancel_stops_a_command_and_cleanup_runs(world: World) -> Result<()> {
    let pipeline = Pipeline::new()
        .task("work", shell("echo up > trace; sleep 600"))
        .task("next", shell("echo next >> trace").after(["work"]))
        .task("down", teardown("echo down >> trace", &["next"]));
    let project = world.project(pipeline);
    let cancel = async |engine: &Engine| {
        eventually(async || world.read("trace") == "up\n").await;
        engine
            .finish(&engine.cancel(&engine.start(&day(1)).await?.run, None, &order()).await?, std::future::pending())
            .await
    };
    let (driven, cancelled) = tokio::join!(run(&project), with_engine(&project, cancel));
    assert_eq!([driven?.state, cancelled?.state], [RunState::Cancelled; 2]);
    assert_eq!((world.read("trace"), world.pages().len()), ("up\ndown\n".into(), 0));
    Ok(())
}

async fn two_engines_do_the_work_once(world: World) -> Result<()> {
    let pipeline = Pipeline::new()
        .task("a", Task::new(Sql::parse("create table t (n bigint); insert into t values (1)")?))
        .task("b", shell("echo b >> trace; sleep 0.3").after(["a"]));
    let project = world.project(pipeline);
    let (one, two) = tokio::join!(run(&project), run(&project));
    assert_succeeded(&one?);
    assert_succeeded(&two?);
    assert_eq!((world.read("trace"), world.sql("select * from t").await), ("b\n".into(), vec!["1".into()]));
    Ok(())
}

async fn a_server_takes_up_what_its_own_engine_is_told(world: World) -> Result<()> {
    let pipeline = Pipeline::new()
        .task("fetch", shell("test -e mended"))
        .task("load", shell("echo load >> trace; sleep 600").after(["fetch"]))
        .task("aside", shell("echo aside >> asides"));
    with_engine(&world.project(pipeline), async |engine| {
        let (server, run) = (engine.serve().await?, engine.start(&day(1)).await?.run);
        let ends = async |state| eventually(async || engine.report(&run).await.unwrap().state == state).await;
        ends(RunState::Failed).await;
        world.write("mended", "");
        engine.start(&day(1)).await?;
        eventually(async || world.read("trace") == "load\n").await;
        engine.clear(&run, "aside", None, &order()).await?;
        eventually(async || world.read("asides") == "aside\naside\n").await;
        engine.cancel(&run, Some(engine.report(&run).await?.version), &order()).await?;
        ends(RunState::Cancelled).await;
        engine.mark(&run, "load", TaskState::Skipped, None, &order()).await?;
        engine.restart(&run).await?;
        ends(RunState::Success).await;
        server.stop(Duration::ZERO).await;
        Ok(())
    })
    .await
}

async fn a_server_takes_over_from_a_driver_of_its_own_engine(world: World) -> Result<()> {
    let pipeline = Pipeline::new()
        .task("work", shell("echo work > trace; sleep 600"))
        .task("down", teardown("echo down >> trace", &["work"]));
    with_engine(&world.project(pipeline), async |engine| {
        let request = day(1);
        // The driver goes without giving up its lease, as it does when the store is long out of reach.
        tokio::select! {
            report = engine.run(&request) => panic!("{report:?}"),
            () = eventually(async || world.read("trace") == "work\n") => {}
        }
        let server = engine.serve().await?;
        eventually(async || world.read("trace") == "work\ndown\n").await;
        server.stop(Duration::ZERO).await;
        Ok(())
    })
    .await
}

async fn a_deadline_at_a_time_of_day_pages_then_and_stops_nothing(world: World) -> Result<()> {
    let mut pipeline =
        Pipeline::new().task("slow", shell("touch trace; until test -e pages.jsonl; do sleep 0.02; done"));
    pipeline.timezone = recoup::time_zone("Asia/Seoul")?;
    pipeline.deadline = Some(Deadline::TimeOfDay("06:00".parse().unwrap()));
    let (mut project, clock) =
        (world.project(pipeline), Clock::starting_at("2026-03-01T05:59:59+09:00".parse().unwrap()));
    project.clock = Some(clock.clone());
    let strike = async |engine: &Engine| {
        eventually(async || world.folder.path().join("trace").exists()).await;
        assert!(engine.incidents(&recoup::IncidentFilter::default()).await?.is_empty());
        clock.advance(Duration::from_secs(1));
        Ok(())
    };
    let (report, struck) = tokio::join!(run(&project), with_engine(&project, strike));
    assert_succeeded(&struck.and(report)?);
    assert_eq!(world.pages(), ["open", "resolve"]);
    assert!(world.read("pages.jsonl").contains("missed its deadline of 2026-02-28T21:00:00Z"));
    Ok(())
}
