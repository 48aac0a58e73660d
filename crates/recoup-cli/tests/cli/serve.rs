//! `serve`, `backfill` and `pause`, with real signals.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    examples::each,
    support::{RUN, World, on_both, owed, until, wait_for, word_after},
};

on_both!(
    two_servers_and_a_crash_run_each_fire_once,
    an_outage_and_a_pause_are_shown_as_missed_and_backfilled,
    a_changed_schedule_does_not_fire_for_the_past,
    a_schedule_holds_again_once_a_later_server_is_gone,
    blocked_runs_hold_up_no_later_one,
    a_long_line_of_blocked_runs_is_freed_from_anywhere,
    moving_the_hour_runs_no_day_twice,
    a_stopped_backfill_is_polite_and_leaves_the_rest_queued,
    a_task_is_mended_while_another_branch_runs,
    sigterm_lets_tasks_end_within_the_grace,
    sighup_reloads_a_valid_configuration_and_interrupts_nothing,
    a_broken_run_stops_no_other_and_none_is_resumed,
    a_deadline_fires_for_a_run_that_never_started,
    workers_are_shared_by_all_runs,
    a_server_takes_orders_while_it_waits_and_while_it_works,
    a_server_finishes_a_run_once_its_items_are_settled,
    a_deadline_counts_from_the_average_runtime,
    a_backfill_runs_in_order_and_leaves_what_exists,
);

const EVERY_SECOND: &str = "tick:
  schedule: { cron: '* * * * * *', catchup: false }
  tasks:
    note: { sql: 'insert into ticks values (:interval_start, :interval_end)' }";

fn ticks(world: &World) -> Vec<Vec<String>> {
    world.rows("select * from ticks", "until")
}

fn prepare_ticks(world: &World, pipelines: &str) {
    world.define(pipelines);
    world.execute("create table ticks (since text, until text)");
}

fn two_servers_and_a_crash_run_each_fire_once(world: World) {
    prepare_ticks(&world, &EVERY_SECOND.replace("false", "true"));
    let servers = [world.serve(), world.serve()];
    until("it has fired twice", || ticks(&world).len() >= 2);
    drop(servers);
    let (down, before) = (jiff::Timestamp::now().as_second(), ticks(&world).len());
    until("fires have passed", || jiff::Timestamp::now().as_second() > down + 2);
    let mut server = world.serve();
    until("it has caught up", || ticks(&world).len() >= before + 4 && world.runs("queued,running") == 0);
    server.signal(Signal::TERM);
    server.exits(0);
    let ticks = ticks(&world);
    assert!(ticks[..before + 4].windows(2).all(|pair| pair[0][1] == pair[1][0]), "{ticks:?}");
    assert_eq!(world.rows("select count(*) as n from ticks", "n"), [[world.runs("success").to_string()]]);
}

fn an_outage_and_a_pause_are_shown_as_missed_and_backfilled(world: World) {
    prepare_ticks(&world, EVERY_SECOND);
    world.exits(0, "pause tick --why audit");
    let mut server = world.serve();
    let began = jiff::Timestamp::now().as_second();
    until("fires have passed", || jiff::Timestamp::now().as_second() > began + 2);
    assert_eq!((world.json(0, "runs"), &world.json(0, "schedules")[0]["paused"]), (json!([]), &json!(true)));
    world.exits(0, "resume tick --why done");
    until("it fires", || !ticks(&world).is_empty());
    server.signal(Signal::TERM);
    server.exits(0);
    let (missed, before) = (world.json(0, "schedules")[0]["missed"].as_array().unwrap().len(), ticks(&world).len());
    assert!(missed >= 2 && world.read("log.jsonl").contains("`tick` missed"));
    world.exits(0, world.exits(0, "schedules").suggestions()[0]);
    assert!(ticks(&world).len() >= before + missed);
    assert_eq!(world.json(0, "schedules")[0]["missed"], json!([]));
}

fn a_changed_schedule_does_not_fire_for_the_past(world: World) {
    let job = "job:\n  schedule: { cron: 0 0 1 1 *, catchup: true, start: 2024-01-01 }\n  tasks: { a: { noop: true } }";
    prepare_ticks(&world, &format!("{job}\n{EVERY_SECOND}"));
    let count = || world.json(0, "runs --pipeline job").as_array().unwrap().len();
    let server = world.serve();
    until("it has caught up", || count() >= 3);
    drop(server);
    let (before, ticked) = (count(), ticks(&world).len());
    world.configure("0 0 1 1 *", "0-59 0 1 1 *");
    let _server = world.serve();
    until("the new server has fired", || ticks(&world).len() > ticked + 1);
    assert_eq!(count(), before);
}

fn a_schedule_holds_again_once_a_later_server_is_gone(world: World) {
    prepare_ticks(&world, EVERY_SECOND);
    world.configure("pipelines:", "lease: 1s\npipelines:");
    let mut first = world.serve();
    world.configure("* * * * * *", "0 0 1 1 *");
    let second = world.serve();
    first.until_it_says("a later server has another schedule");
    let before = ticks(&world).len();
    drop(second);
    until("the first fires again", || ticks(&world).len() > before + 1);
}

fn blocked_runs_hold_up_no_later_one(world: World) {
    world.define("job: { tasks: { book: { depends_on_past: true, run: exit 1 }, pay: { run: echo >> trace } } }");
    world.exits(0, "backfill job --from 2026-03-01 --to 2026-03-20 --queue");
    let _server = world.serve();
    until("every run has paid", || world.read("trace").len() == 20);
}

fn a_long_line_of_blocked_runs_is_freed_from_anywhere(world: World) {
    world.define("job: { tasks: { book: { depends_on_past: true, run: test $RECOUP_DATE != 2026-01-01 } } }");
    let runs = world.json(0, "backfill job --from 2026-01-01 --to 2026-02-19 --queue");
    let server = world.serve();
    until("all have been looked at", || server.text(1).matches(" starts").count() >= 50);
    let waiting = "select count(*) as n from recoup_run where waiting_for is not null";
    until("all but the first are blocked", || world.rows(waiting, "n") == [["49"]] && world.runs("failed") == 1);
    for (place, successes) in [(40, 10), (0, 50)] {
        world.exits(0, &format!("mark {} book skipped --why empty", runs[place]["run"]));
        until("those behind it have run", || server.text(1).matches("ended: success").count() == successes);
    }
}

fn moving_the_hour_runs_no_day_twice(world: World) {
    // It is about noon in this zone, so the day does not end under the test.
    let hour = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).hour();
    let schedule = format!("{{ cron: 0 2 * * *, timezone: Etc/GMT{:+} }}", hour - 12);
    world.define(&format!("job:\n  schedule: {schedule}\n  tasks: {{ a: {{ run: echo $RECOUP_DATE >> trace }} }}"));
    drop(world.serve());
    let today = world.json(0, "run job");
    let day: jiff::civil::Date = today["date"].as_str().unwrap().parse().unwrap();
    world.exits(0, "run job --date 2026-03-30");

    world.configure("0 2 * * *", "0 22 * * *");
    let _server = world.serve();
    let next = world.json(0, "schedules")[0]["next_run"].as_str().unwrap().to_owned();
    assert!(next.starts_with(&format!("{}T22:00", day.tomorrow().unwrap())), "{next}");
    assert_eq!(world.json(0, "run job")["run"], today["run"]);
    world.exits(0, "backfill job --from 2026-03-30 --to 2026-03-31");
    assert_eq!(world.read("trace"), format!("{day}\n2026-03-30\n2026-03-31\n"));

    world.exits(0, "run job --date 2026-03-20T12:34:56Z");
    assert_eq!(world.json(0, "run job --date 2026-03-20")["already_complete"], false, "an extra run is not the day's");
}

fn a_stopped_backfill_is_polite_and_leaves_the_rest_queued(world: World) {
    world.define("job: { tasks: { a: { run: 'trap \"touch polite\" TERM; sleep 600 & touch begun; wait' } } }");
    let mut backfill = world.spawn("backfill job --from 2026-03-01 --to 2026-03-03");
    until("it is running", || world.path("begun").exists());
    backfill.signal(Signal::TERM);
    backfill.wait();
    assert_eq!((world.path("polite").exists(), world.runs("failed"), world.runs("queued")), (true, 1, 2));
}

fn a_task_is_mended_while_another_branch_runs(world: World) {
    world.define(&format!(
        "job:
  tasks:
    slow: {{ run: '{}' }}
    fetch: {{ run: echo fetch >> trace; exit 1 }}
    load: {{ after: [fetch], run: echo load >> trace }}",
        wait_for("go-$RECOUP_DATE")
    ));
    for (day, driver) in [("2026-03-30", "run job --date 2026-03-30"), ("2026-03-31", "serve --listen 127.0.0.1:0")] {
        let run = world.json(0, &format!("backfill job --from {day} --to {day} --queue"))[0]["run"].clone();
        let _driver = world.spawn(driver);
        let report = || world.json(0, &format!("show {run}"));
        let has = |states: [&str; 3]| until("the tasks are so", || each(&report(), "state") == json!(states));
        has(["running", "failed", "upstream_failed"]);
        let seen = report()["tasks"]["fetch"]["version"].clone();
        let cleared = world.json(0, &format!("clear {run} fetch --version {seen} --why again"));
        assert_eq!(cleared["cleared"], json!(["fetch", "load"]));
        has(["running", "failed", "upstream_failed"]);
        world.exits(2, &format!("mark {run} fetch success --version {seen} --why copied")).says("has changed");
        world.exits(0, &format!("mark {run} fetch success --why copied"));
        has(["running", "success", "success"]);
        world.write(&format!("go-{day}"), "");
        until("the run has succeeded", || report()["state"] == "success");
        assert_eq!(each(&report(), "attempts"), json!([1, 2, 1]));
    }
    assert_eq!(world.read("trace"), "fetch\nfetch\nload\n".repeat(2));
    assert_eq!(world.json(0, "audit").as_array().unwrap().len(), 4);
}

fn sigterm_lets_tasks_end_within_the_grace(world: World) {
    world.define(&format!(
        "job:
  tasks:
    brief: {{ run: 'touch brief; {}' }}
    next: {{ after: [brief], run: 'true' }}
    long: {{ run: 'trap \"touch polite\" TERM; touch long; test -e polite || sleep 600', retry: {{ max: 1, delay: 1ms }} }}",
        wait_for("go")
    ));
    world.exits(0, "backfill job --from 2026-03-31 --to 2026-03-31 --queue");
    let mut server = world.spawn("serve --listen 127.0.0.1:0 --grace 3s");
    until("both are running", || world.path("brief").exists() && world.path("long").exists());
    server.signal(Signal::TERM);
    // The port closes only once no more tasks start.
    let address = word_after(&server.text(1), "Listening on http://");
    until("it is stopping", || std::net::TcpStream::connect(&address).is_err());
    world.write("go", "");
    server.exits(0);
    assert_eq!(each(&world.json(0, "show job"), "state"), json!(["success", "pending", "retry_waiting"]));
    let _server = world.serve();
    until("the next server has finished the run", || world.runs("success") == 1);
}

fn sighup_reloads_a_valid_configuration_and_interrupts_nothing(world: World) {
    let tasks = format!(
        "    slow: {{ run: 'touch slow; {}' }}\n    next: {{ after: [slow], run: echo old > trace }}",
        wait_for("go")
    );
    prepare_ticks(
        &world,
        &format!("job:\n  tasks:\n{tasks}\nother: {{ tasks: {{ a: {{ run: exit 1 }} }} }}\n{EVERY_SECOND}"),
    );
    let backfill =
        |name: &str, day| world.exits(0, &format!("backfill {name} --from 2026-03-{day} --to 2026-03-{day} --queue"));
    backfill("job", 31);
    let mut server = world.serve();
    backfill("other", 31);
    until("it works and pages", || world.path("slow").exists() && world.pages().len() == 1);

    world.configure("after: [slow]", "after: [slwo]");
    server.signal(Signal::HUP);
    server.until_it_says("The old one stays");
    let before = ticks(&world).len();
    until("the old schedule still fires", || ticks(&world).len() > before);

    world.configure("after: [slwo], run: echo old", "after: [slow], run: echo new");
    world.configure("exit 1", "exit 0");
    server.signal(Signal::HUP);
    server.until_it_says("Reloaded");
    let other = world.json(0, "runs --pipeline other")[0]["run"].as_str().unwrap().to_owned();
    world.exits(0, &format!("clear {other} a --why mended"));
    until("the new server sends while the old one works", || world.pages().len() == 2);
    world.write("go", "");
    until("the run has ended", || world.json(0, "show job")["state"] == "success");
    assert_eq!((world.read("trace"), each(&world.json(0, "show job"), "attempts")), ("new\n".into(), json!([1, 1])));
    server.signal(Signal::TERM);
    server.exits(0).says("did you mean `slow`");
}

fn a_broken_run_stops_no_other_and_none_is_resumed(world: World) {
    let pipelines = "
broken: { tasks: { gone: { run: 'touch broken; sleep 600' } } }
failed: { tasks: { a: { run: 'echo a >> trace; exit 1' } } }
cancelled: { tasks: { b: { run: echo b >> trace } } }";
    prepare_ticks(&world, &format!("{EVERY_SECOND}{pipelines}"));
    world.exits(1, "run failed");
    let queued = world.json(0, "backfill cancelled --from 2026-03-31 --to 2026-03-31 --queue");
    world.exits(0, &format!("cancel {} --why mistake", queued[0]["run"]));
    let killed = world.spawn("run broken");
    until("it is running", || world.path("broken").exists());
    drop(killed);
    world.configure("gone:", "renamed:");
    let mut server = world.serve();
    server.until_it_says("which the pipeline no longer has");
    let before = ticks(&world).len();
    until("the schedule goes on", || ticks(&world).len() > before + 1 && world.pages().len() == 2);
    assert_eq!((world.read("trace"), &*world.pages()[1]), ("a\n".into(), "open pipeline:broken"));
}

fn a_deadline_fires_for_a_run_that_never_started(world: World) {
    world.define(&format!(
        "job:
  schedule: '* * * * * *'
  max_active_runs: 1
  deadline: 1500ms
  alerts: {{ page: [log] }}
  tasks: {{ slow: {{ run: '{}' }} }}",
        wait_for("go")
    ));
    let _server = world.serve();
    until("a second run is late", || world.json(0, "incidents")[0]["occurrences"].as_u64() >= Some(2));
    assert!(world.json(0, "incidents")[0]["summary"].as_str().unwrap().contains("(queued)"));
    assert_eq!(world.runs("running"), 1);
    until("the pipeline's own receiver is paged", || world.read("log.jsonl").contains("missed its deadline"));
    assert_eq!((world.json_lines("log.jsonl").len(), world.pages().len()), (1, 0));
}

fn workers_are_shared_by_all_runs(world: World) {
    let alone = "{ run: 'mkdir only && sleep 0.02 && rmdir only' }";
    world.define(&format!("job: {{ tasks: {{ a: {alone}, b: {alone} }} }}"));
    world.configure("pipelines:", "workers: 1\npipelines:");
    world.exits(0, "backfill job --from 2026-03-01 --to 2026-03-20 --queue");
    let _server = world.serve();
    until("all have ended", || world.runs("success,failed") == 20);
    assert_eq!(world.runs("failed"), 0);
}

fn a_backfill_runs_in_order_and_leaves_what_exists(world: World) {
    world.define(
        "job:
  schedule: { cron: 0 9 * * MON-FRI, timezone: Asia/Seoul }
  tasks:
    a: { run: 'echo $RECOUP_INTERVAL_START $RECOUP_DATE >> trace; test $RECOUP_DATE != 2026-03-27' }",
    );
    world.exits(2, "run job --date 2026-03-28").says("the last day that has is 2026-03-27");
    world.exits(1, "run job --date 2026-03-27");
    let backfill = "backfill job --from 2026-03-26 --to 2026-03-31";
    assert_eq!(
        (world.json(0, &format!("{backfill} --dry-run")).as_array().unwrap().len(), world.runs("queued")),
        (4, 0)
    );
    world.exits(1, backfill);
    let days = [(26, 27), (25, 26), (27, 30), (30, 31)]
        .map(|(start, day)| format!("2026-03-{start}T00:00:00Z 2026-03-{day}\n"));
    assert_eq!(world.read("trace"), days.concat());
    world.exits(2, "backfill job --from 1900-01-01 --to 2026-03-31").says("at most 10000 runs");
}

fn a_server_takes_orders_while_it_waits_and_while_it_works(world: World) {
    world.define(
        "job:
  tasks:
    fetch: { run: exit 1, retry: { max: 1, delay: 1h } }
    load: { after: [fetch], run: touch loading; sleep 600 }
    down: { role: teardown, after: [load], run: touch down }",
    );
    let run = world.json(0, "backfill job --from 2026-03-31 --to 2026-03-31 --queue")[0]["run"].clone();
    let _server = world.serve();
    until("it waits", || world.json(0, "show job")["tasks"]["fetch"]["state"] == "retry_waiting");
    world.exits(0, &format!("mark {run} fetch success --why copied"));
    until("it goes on", || world.path("loading").exists());
    world.exits(2, &format!("clear {run} fetch --why again")).says("`load` is running");
    world.exits(0, &format!("cancel {run} --why enough"));
    assert!(world.path("down").exists());
}

fn a_server_finishes_a_run_once_its_items_are_settled(world: World) {
    world.exits(0, "pause --destination bank --why checking");
    world.exits(3, RUN);
    let _server = world.serve();
    world.exits(0, "resume --destination bank --why checked");
    until("the run has succeeded", || world.runs("success") == 1);
    assert_eq!(world.paid(), owed());
}

fn a_deadline_counts_from_the_average_runtime(world: World) {
    let slow = format!("test $RECOUP_DATE != 2026-03-03 || {}", wait_for("pages.jsonl"));
    world.define(&format!(
        "job:\n  deadline: {{ after: 1ms, from: average_runtime, runs: 2 }}\n  tasks: {{ a: {{ run: '{slow}' }} }}"
    ));
    for day in 1..=3 {
        assert_eq!(world.pages(), [""; 0], "there is no deadline until there are two runtimes");
        world.exits(0, &format!("run job --date 2026-03-0{day}"));
    }
    assert_eq!(world.pages(), ["open deadline:job", "resolve deadline:job"]);
}
