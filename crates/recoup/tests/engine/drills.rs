//! `recoup::testing`: each time is exact, however busy the machine is.

use std::time::Duration;

use recoup::{
    Command, Deadline, Destination, Emit, Ending, Failure, Hook, ItemState, LookupRules, Map, Pipeline, Project,
    Result, RetryPolicy, Role, RunState, Sql, Task, Value, Window,
    batch::{Batch, Rows, SendItems},
    handler::{Http, Lookup},
    testing::{Drill, Timeline, What},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

fn project(pipeline: Pipeline) -> Project {
    let project = Project::default().pipeline("job", pipeline).route("*", "ledger").page("oncall").log("log");
    ["ledger", "oncall", "log"].iter().fold(project, |it, name| it.destination(name, Destination::file(name)))
}

/// Pays two rows to a bank with a 30 s timeout, after `edit`.
fn paying(edit: impl FnOnce(Http) -> Destination) -> Result<Project> {
    let booked = Hook::from(Sql::parse("insert into paid values (:payee, :amount)")?).emit(Emit::new("paid")?);
    let send = SendItems::new("bank", "{{ row.payee }}")?.body([("won", "{{ row.amount }}")])?.on_delivered(booked);
    let rows = Rows::new(["payee", "amount"], [["a".into(), 1.into()], ["b".into(), 2.into()]]);
    let table = Task::sql("create table paid (payee text, amount bigint)")?;
    let pipeline =
        Pipeline::new().task("table", table).task("pay", Task::new(Batch::new(rows).send(send)).after(["table"]));
    Ok(project(pipeline)
        .destination("bank", edit(Http::new("http://127.0.0.1:1").delivered("response.status == 201")?)))
}

fn with_lookup(http: Http) -> Destination {
    let lookup = Lookup::new("http://127.0.0.1:1", "true", "false").unwrap();
    Destination::http(
        http.lookup(Lookup { rules: LookupRules { after: 5 * MINUTE, ..LookupRules::default() }, ..lookup }),
    )
}

fn paid(timeline: &Timeline) -> usize {
    timeline.received.iter().filter(|it| it.destination == "bank").count()
}

#[test]
fn retries_undos_teardowns_and_pages_come_in_order() -> Result<()> {
    let doubling = RetryPolicy::every(5 * MINUTE, 3).factor(2.0)?;
    let pipeline = Pipeline::new()
        .task("open", Task::command("x").role(Role::Setup))
        .task("reserve", Task::command("x").after(["open"]).undo(Command::new("x")))
        .task("ship", Task::command("x").after(["reserve"]).retry(doubling))
        .task("bill", Task::command("x").after(["ship"]))
        .task("close", Task::command("x").role(Role::Teardown).after(["open", "bill"]));
    let timeline = Drill::new(&project(pipeline), "job").fail("ship", Drill::ALWAYS).run()?;
    let of_tasks = timeline.entries.iter().filter(|entry| !["log", "oncall"].contains(&&*entry.subject));
    let lines: Vec<_> = of_tasks.map(|it| format!("{} {} {}", it.after.as_secs() / 60, it.subject, it.what)).collect();
    let expected = "0 open success, 0 reserve success, 0 ship retry, 5 ship retry, 15 ship retry, 35 ship failed, \
        35 bill upstream_failed, 35 reserve:undo success, 35 reserve undone, 35 close success";
    assert_eq!(lines.join(", "), expected);
    assert_eq!(timeline.times("oncall", What::Page), [35 * MINUTE]);
    assert_eq!(timeline.times("log", What::Notice)[0], 5 * MINUTE, "{timeline}");
    Ok(())
}

#[test]
fn a_retry_without_a_wait_is_seen() -> Result<()> {
    let pipeline = Pipeline::new().task("a", Task::command("x").retry(RetryPolicy::every(Duration::ZERO, 5)));
    let timeline = Drill::new(&project(pipeline), "job").fail("a", 2).run()?;
    assert_eq!((timeline.times("a", What::Retry).len(), timeline.report.tasks["a"].attempts), (2, 3));
    Ok(())
}

#[test]
fn timeouts_deadlines_and_reminders_run_in_virtual_time() -> Result<()> {
    let pipeline = Pipeline::new().timezone("Asia/Seoul")?.deadline(Deadline::TimeOfDay("06:00".parse().unwrap()));
    let pipeline = pipeline.task("slow", Task::command("x"));
    let drill = |pipeline| Drill::new(&project(pipeline), "job").at("2026-03-01T05:00:00+09:00".parse().unwrap());
    let late = drill(pipeline.clone()).takes("slow", 6 * HOUR).run()?;
    let told = [What::Page, What::Reminder, What::Resolved].map(|what| late.times("oncall", what));
    assert_eq!((told, late.took), ([[HOUR], [5 * HOUR], [6 * HOUR]].map(Vec::from), 6 * HOUR));

    let hung = drill(pipeline.clone()).fail_with("slow", 1, Failure::Timeout).run()?;
    assert_eq!((hung.cut_short, hung.took, hung.report.state), (true, 7 * 24 * HOUR, RunState::Running));
    let stopped = drill(pipeline.timeout(20 * MINUTE)).fail_with("slow", 1, Failure::Timeout).run()?;
    assert_eq!((stopped.times("slow", What::Failed), stopped.cut_short), (vec![20 * MINUTE], false));
    Ok(())
}

#[test]
fn an_outage_is_one_page_and_ends_by_itself() -> Result<()> {
    let timeline = Drill::new(&paying(with_lookup)?, "job").down("bank", Duration::ZERO..HOUR).items(30).run()?;
    let ([page], [resolved]) = (&timeline.pages()[..], &timeline.times("oncall", What::Resolved)[..]) else {
        panic!("{timeline}")
    };
    assert!((10 * MINUTE..11 * MINUTE).contains(&page.after), "{timeline}");
    assert!((HOUR..HOUR + MINUTE).contains(resolved), "{timeline}");
    assert_eq!((timeline.report.ending(), paid(&timeline)), (Ending::Success, 30));
    assert_eq!(timeline.times("ledger", What::Delivered), timeline.times("bank", What::Delivered));
    Ok(())
}

#[test]
fn one_item_follows_the_retry_table_to_its_end() -> Result<()> {
    let timeline = Drill::new(&paying(with_lookup)?, "job").down("bank", Duration::ZERO..9 * HOUR).items(1).run()?;
    let (sent, end) = (timeline.times("bank", What::Down), 5 * HOUR + 19 * MINUTE);
    assert_eq!((sent.len(), sent[1], sent[6], sent[21]), (22, 10 * SECOND, MINUTE, end));
    assert_eq!((timeline.times("oncall", What::Page), timeline.took), (vec![end], end));
    assert_eq!((timeline.report.items[&ItemState::Critical], timeline.cut_short), (1, false));
    Ok(())
}

#[test]
fn what_follows_a_lost_reply_depends_on_the_destination() -> Result<()> {
    let drill =
        |project: Project| Drill::new(&project, "job").items(3).lose_replies("bank", 1).lose_requests("bank", 1);
    let looked_up = drill(paying(with_lookup)?).run()?;
    assert_eq!((looked_up.report.ending(), paid(&looked_up)), (Ending::Success, 3));
    assert!(looked_up.times("bank", What::Found).len() == 1 && looked_up.took > 5 * MINUTE, "{looked_up}");

    let repeated = drill(paying(|http| Destination::http(http).idempotent(HOUR))?).run()?;
    assert_eq!((repeated.report.ending(), paid(&repeated), repeated.took), (Ending::Success, 3, 10 * SECOND));

    let unknown = drill(paying(Destination::http)?).run()?;
    assert_eq!((unknown.report.items[&ItemState::Critical], paid(&unknown), unknown.pages().len()), (2, 2, 1));
    Ok(())
}

#[test]
fn rates_and_closed_windows_hold() -> Result<()> {
    let (window, rate) = (Window::new("23:30", "00:30", "UTC")?, "2/m".parse()?);
    let project = paying(|http| Destination::http(http).closed(window).rate(rate))?;
    let timeline = Drill::new(&project, "job").items(3).at("2026-03-01T23:45:00Z".parse().unwrap()).run()?;
    let seconds: Vec<_> = timeline.times("bank", What::Delivered).iter().map(Duration::as_secs_f32).collect();
    assert_eq!(seconds.iter().map(|it| it.round()).collect::<Vec<_>>(), [2700.0, 2730.0, 2760.0]);
    Ok(())
}

#[test]
fn events_age_by_the_virtual_clock() -> Result<()> {
    let mut project = paying(Destination::http)?;
    project.destinations["ledger"].limits.rate = Some("1/m".parse()?);
    for start in ["2001-01-01T00:00Z", "2101-01-01T00:00Z"] {
        let timeline = Drill::new(&project, "job").at(start.parse().unwrap()).run()?;
        let [stalled] = timeline.times("oncall", What::Page)[..] else { panic!("{timeline}") };
        assert!((15 * MINUTE..18 * MINUTE).contains(&stalled), "{timeline}");
        assert_eq!([timeline.entries[1].what, timeline.entries[2].what], [What::Released, What::Delivered]);
    }
    Ok(())
}

#[test]
fn a_receiver_of_pages_can_be_down_too() -> Result<()> {
    let project = paying(Destination::http)?.page("log");
    let timeline = Drill::new(&project, "job").refuse("bank", 1).down("oncall", Duration::ZERO..15 * MINUTE).run()?;
    assert_eq!(timeline.times("oncall", What::Page), [19 * MINUTE], "{timeline}");
    assert_eq!(timeline.times("log", What::Page), [Duration::ZERO, 10 * MINUTE], "{timeline}");
    Ok(())
}

#[tokio::test]
async fn real_tasks_do_their_work_while_the_clock_stands_still() -> Result<()> {
    let mut project = paying(with_lookup)?;
    let slow = Task::function(async |task| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(Map::from([("rate".into(), task.output("fetch", "rate").cloned().unwrap_or_default())]))
    });
    let pipeline = project.pipelines["job"].clone().deadline(Deadline::AfterQueueing(HOUR));
    let slow = slow.after(["fetch"]).retry(RetryPolicy::every(MINUTE, 1));
    project.pipelines["job"] = pipeline.task("fetch", Task::command("exit 1")).task("slow", slow);
    let drill = Drill::new(&project, "job").real(["table", "pay", "slow"]).gives("fetch", "rate", 9);
    let timeline = drill.fail("slow", 1).lose_replies("bank", 1).run()?;

    assert_eq!((timeline.report.ending(), timeline.took), (Ending::Success, MINUTE), "{timeline}");
    assert_eq!(timeline.report.tasks["slow"].outputs["rate"], Value::Int(9));
    let mut bodies: Vec<_> = timeline.received.iter().map(|it| &*it.body).collect();
    bodies.sort_unstable();
    assert_eq!(bodies, [r#"{"payee":"a","amount":1}"#, r#"{"payee":"b","amount":2}"#, r#"{"won":1}"#, r#"{"won":2}"#]);
    Ok(())
}
