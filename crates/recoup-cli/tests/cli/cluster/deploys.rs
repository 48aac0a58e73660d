//! Nodes with different configurations, as during a rolling deploy.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{RUN, World, on_both, owed, until, wait_for};

on_both!(
    a_run_waits_for_a_node_that_has_its_pipeline,
    a_run_is_left_to_a_node_that_has_all_its_tasks,
    a_person_may_go_on_without_a_task_that_no_node_has,
    items_wait_for_a_node_that_has_their_destination,
    an_old_node_follows_the_routes_of_a_new_one,
    a_schedule_does_not_go_back_while_the_new_node_restarts,
    a_later_node_without_the_schedule_does_not_hold_it_up,
);

const OTHER: &str = "other: { tasks: { t: { noop: true } } }";
const TICK: &str = "tick: { schedule: '* * * * * *', tasks: { t: { noop: true } } }";
const FETCH: &str = "job:\n  tasks:\n    fetch: { run: 'test -e go', retry: { max: 1000, delay: 50ms } }";
const PAY: &str = "\n    pay: { after: [fetch], run: echo $NODE >> trace }";

fn a_run_waits_for_a_node_that_has_its_pipeline(world: World) {
    world.define_with("lease: 1s", OTHER);
    let mut old = world.node("old");
    world.define_with("lease: 1s", "job: { tasks: { t: { run: echo $NODE >> trace } } }");
    let runs = world.queue("job", 2);
    until("it pages", || world.pages() == ["open unserved:pipeline:job"]);
    world.exits(0, "incidents").prints("the pipeline `job`, which no live node has");

    world.write("new.yaml", world.read("recoup.yaml"));
    world.define_with("lease: 1s", OTHER);
    world.exits(0, &format!("cancel {} --why obsolete", runs[0]));
    let _new = world.spawn("serve --listen 127.0.0.1:0 -c new.yaml");
    world.until_runs("success", 1);
    until("the page is resolved", || world.pages().len() == 2);
    assert_eq!((world.trace().len(), world.runs("cancelled"), old.has_ended()), (1, 1, false));
}

fn a_run_is_left_to_a_node_that_has_all_its_tasks(world: World) {
    world.define(FETCH);
    let mut old = world.node("old");
    old.signal(Signal::TERM);
    old.exits(0);
    world.write("old.yaml", world.read("recoup.yaml"));
    let busy = format!("{FETCH}{PAY}\nbusy: {{ tasks: {{ t: {{ run: 'touch busy; {}' }} }} }}", wait_for("free"));
    world.define_with("workers: 1", &busy);
    let (run, _new) = (world.queue("job", 1).remove(0), world.node("new"));
    until("the run has its tasks", || world.task(&run, "pay")["state"] == "pending");
    world.queue("busy", 1);
    until("the new node has no worker", || world.path("busy").exists());

    let mut old = world.spawn("serve --listen 127.0.0.1:0 -c old.yaml");
    world.write("go", "");
    old.until_it_says("is left to a server that has its task `pay`");
    for (code, command) in [(1, "resume RUN"), (2, "mark RUN fetch success --why x")] {
        world.exits(code, &format!("{} -c old.yaml", command.replace("RUN", &run))).says("this configuration lacks");
    }
    world.write("free", "");
    world.until_runs("success", 2);
    assert_eq!((world.trace(), world.pages().len()), (vec!["new".to_owned()], 0));
}

fn a_person_may_go_on_without_a_task_that_no_node_has(world: World) {
    world.define(&[FETCH, PAY].concat().replace("50ms", "3s"));
    let run = world.queue("job", 1).remove(0);
    let first = world.spawn(&format!("resume {run} --why 'by hand'"));
    until("it waits", || world.task(&run, "fetch")["state"] == "retry_waiting");
    drop(first);
    world.write("go", "");
    world.define(FETCH);
    let _node = world.node("old");
    until("it pages", || world.pages() == ["open pipeline:job"]);
    world.exits(0, "incidents").prints("has not done the task `pay`");
    assert_eq!(world.runs("success"), 0);

    let report = world.json(0, &format!("resume {run}"));
    assert_eq!((&report["state"], &report["tasks"]["pay"]["state"]), (&json!("success"), &json!("skipped")));
    world.exits(0, &format!("resume {run} --why 'it has succeeded'"));
    let audit = world.rows("select id, operator, command, target, why from recoup_audit", "id");
    let entry = |why: &str| ["tester", "resume", &format!("run {run}"), why].join(" ");
    assert_eq!(
        audit.iter().map(|row| row[1..].join(" ")).collect::<Vec<_>>(),
        ["by hand", "no reason given"].map(entry)
    );
}

fn items_wait_for_a_node_that_has_their_destination(world: World) {
    world.exits(0, "pause --destination bank --why deploy");
    world.exits(3, RUN);
    world.exits(0, "resume --destination bank --why deployed");
    world.write("new.yaml", world.read("recoup.yaml"));
    world.define_with("lease: 1s", OTHER);
    let _old = world.node("old");
    until("it pages", || world.pages().contains(&"open unserved:destination:bank".to_owned()));
    assert_eq!(world.transfer_requests(), 0);
    let _new = world.spawn("serve --listen 127.0.0.1:0 -c new.yaml");
    world.until_runs("success", 1);
    until("no incident is left", || world.json(0, "incidents") == json!([]));
    assert_eq!(world.paid(), owed());
}

fn an_old_node_follows_the_routes_of_a_new_one(world: World) {
    let publish = |topic: &str, n: u32| {
        world.execute(&format!(
            "insert into recoup_outbox (topic, partition_key, payload) values ('{topic}', 'k', '{n}')"
        ));
    };
    let got = |file: &str| world.json_lines(file).iter().map(|event| event["payload"].to_string()).collect::<String>();
    let status =
        |id: u32| world.rows(&format!("select id, status from recoup_outbox where id = {id}"), "id")[0][1].clone();
    world.define_with("lease: 3s\noutbox: { routes: { order.*: ledger } }", OTHER);
    world.configure("  log: { file", "  ledger: { file: ledger.jsonl }\n  log: { file");
    let _old = world.node("old");
    publish("order.made", 1);
    until("the old node relays to the ledger", || got("ledger.jsonl") == "1");

    world.configure("order.*: ledger", "order.*: ledger, refund.*: ledger, mail.*: post");
    world.configure("  log: { file", "  post: { file: post.jsonl }\n  log: { file");
    let mut new = world.node("new");
    publish("refund.made", 2);
    publish("order.paid", 3);
    publish("mail.due", 4);
    until("all have arrived, in order", || got("ledger.jsonl") == "123" && status(4) == "send_success");

    new.signal(Signal::TERM);
    new.exits(0);
    publish("mail.due", 5);
    publish("order.sent", 6);
    until("the old node has passed the event by", || got("ledger.jsonl") == "1236");
    assert_eq!((status(5), got("post.jsonl"), world.pages().len()), ("init".into(), "4".into(), 0));
    until("it pages, once the new node stays away", || world.pages() == ["open events"] && status(5) == "critical");
}

fn stored_schedule(world: &World) -> String {
    world.rows("select name, schedule from recoup_pipeline where name = 'tick'", "name")[0][1].clone()
}

fn a_schedule_does_not_go_back_while_the_new_node_restarts(world: World) {
    world.define(&format!("{TICK}\n{}", TICK.replace("tick", "clock")));
    let mut old = world.node("old");
    world.configure("* * * * * *", "0 0 1 1 *");
    let mut new = world.node("new");
    old.until_it_says("a later server has another schedule");
    let fires = |name: &str| world.number(&format!("select count(*) from recoup_run where pipeline = '{name}'"));
    new.signal(Signal::TERM);
    new.exits(0);
    let (ticks, seconds) = (fires("tick"), fires("clock"));
    until("the old node has come to three more fires", || fires("clock") >= seconds + 3);
    assert_eq!((fires("tick"), &*stored_schedule(&world)), (ticks, "0 0 1 1 * UTC"));
}

fn a_later_node_without_the_schedule_does_not_hold_it_up(world: World) {
    world.define_with("lease: 1s", TICK);
    let mut first = world.node("first");
    world.configure("* * * * * *", "0 0 1 1 *");
    let second = world.node("second");
    first.until_it_says("a later server has another schedule");
    world.define_with("lease: 1s", OTHER);
    let _third = world.node("third");
    drop(second);
    until("the first has its schedule back", || stored_schedule(&world) == "* * * * * * UTC");
}
