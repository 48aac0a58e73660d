//! Nodes with one configuration share its work, keep its limits together, and take over from each other.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Running, World, until, wait_for};

fn three_nodes(world: &World) -> [Running; 3] {
    ["a", "b", "c"].map(|name| world.node(name))
}

#[test]
fn a_node_takes_no_more_runs_than_it_has_workers() {
    let world = World::postgres();
    world.define_with(
        "workers: 2",
        &format!("job: {{ tasks: {{ t: {{ run: 'echo $NODE >> trace; {}' }} }} }}", wait_for("go")),
    );
    world.queue("job", 12);
    let mut nodes = Vec::new();
    for name in ["a", "b", "c"] {
        nodes.push(world.node(name));
        until("the new node is busy", || world.trace().len() == 2 * nodes.len());
    }
    assert_eq!((world.trace().concat(), world.runs("queued")), ("aabbcc".into(), 6));
    world.write("go", "");
    world.until_runs("success", 12);
    assert_eq!(world.trace().len(), 12);
}

#[test]
fn a_run_whose_next_task_finds_no_worker_moves_to_an_idle_node() {
    let world = World::postgres();
    let pipelines = format!(
        "job:
  tasks:
    first: {{ run: 'echo first $NODE >> trace; {}' }}
    second: {{ after: [first], run: echo second $NODE >> trace }}
wide:
  tasks:
    x: {{ run: 'touch wide; sleep 600' }}
    y: {{ run: sleep 600 }}",
        wait_for("go")
    );
    world.define_with("workers: 2", &pipelines);
    let _busy = world.node("a");
    world.queue("job", 1);
    until("the first task runs", || world.trace().len() == 1);
    world.queue("wide", 1);
    until("the wide run stands in line for the other worker", || world.path("wide").exists());
    let _idle = world.node("b");
    world.write("go", "");
    world.until_runs("success", 1);
    assert_eq!(world.trace(), ["first a", "second b"]);
}

#[test]
fn three_nodes_fire_each_schedule_once() {
    let world = World::postgres();
    let tick = |name| {
        format!(
            "{name}:
  schedule: {{ cron: '* * * * * *', catchup: true }}
  tasks: {{ note: {{ run: echo {name} $RECOUP_INTERVAL_START $RECOUP_INTERVAL_END >> trace }} }}"
        )
    };
    world.define(&["one", "two"].map(tick).join("\n"));
    let nodes = three_nodes(&world);
    let began = world.trace().len();
    until("both have fired five more times", || world.trace().len() >= began + 10);
    for mut node in nodes {
        node.signal(Signal::TERM);
        node.exits(0);
    }
    let mut trace = world.trace();
    trace.sort();
    trace.dedup();
    assert_eq!((trace.len(), world.runs("success")), (world.trace().len(), trace.len()), "{trace:?}");
    let gaps = "select count(*) from recoup_run r where logical_time > (select min(logical_time) from recoup_run
        where pipeline = r.pipeline) and not exists (select 1 from recoup_run where pipeline = r.pipeline
        and logical_time = r.interval_start)";
    assert_eq!(world.number(gaps), 0);
}

#[test]
fn max_active_runs_holds_across_nodes() {
    let world = World::postgres();
    let task = "echo + $NODE >> trace; sleep 0.3; echo - >> trace";
    world.define_with("workers: 1", &format!("job: {{ max_active_runs: 2, tasks: {{ t: {{ run: '{task}' }} }} }}"));
    let _nodes = three_nodes(&world);
    world.queue("job", 20);
    world.until_runs("success", 20);
    let at_once = world.trace().into_iter().scan(0, |count, line| {
        *count += if line == "-" { -1 } else { 1 };
        Some(*count)
    });
    assert_eq!(at_once.max(), Some(2), "with one worker each, two at once are on two nodes");
}

#[test]
fn a_retry_budget_is_spent_once_by_all_nodes() {
    let world = World::postgres();
    let task = format!("echo $NODE >> trace; {}; exit 1", wait_for("go-$NODE"));
    world.define(&format!(
        "job: {{ retry_budget: 2, tasks: {{ t: {{ run: '{task}', retry: {{ max: 9, delay: 1ms }} }} }} }}"
    ));
    world.queue("job", 1);
    for (attempt, name) in (1..).zip(["a", "b", "c"]) {
        let _node = world.node(name);
        until("it is attempted", || world.trace().len() == attempt);
    }
    let _last = world.node("d");
    world.until_runs("failed", 1);
    assert_eq!(world.trace(), ["a", "b", "c"]);
    world.exits(0, "show job").prints("retry budget is spent");
}

#[test]
fn a_log_is_followed_from_another_process_across_a_takeover() {
    let world = World::postgres();
    let task = format!("echo on $NODE; {}; echo done", wait_for("go"));
    world.define(&format!("job: {{ tasks: {{ t: {{ run: '{task}', retry: {{ max: 1, delay: 1ms }} }} }} }}"));
    let (run, first) = (world.queue("job", 1).remove(0), world.node("a"));
    let follower = world.spawn(&format!("logs {run} --follow"));
    until("the line is shown while the task runs", || follower.text(0).contains("on a"));
    let _second = world.node("b");
    drop(first);
    until("the next attempt is shown", || follower.text(0).contains("on b"));
    world.write("go", "");
    follower.exits(0).prints("done");
}

#[test]
fn the_work_of_a_killed_or_frozen_node_on_another_host_resumes_within_its_lease() {
    const LEASE: Duration = Duration::from_secs(6);
    for signal in [Signal::KILL, Signal::STOP] {
        let world = World::postgres();
        let pipeline = format!(
            "job:
  tasks:
    work: {{ run: 'echo work $NODE >> trace; test $NODE = b || {}', retry: {{ max: 1, delay: 1ms }} }}
    next: {{ after: [work], run: echo next $NODE >> trace }}",
            wait_for("go")
        );
        world.define_with("lease: 6s", &pipeline);
        let (run, mut victim) = (world.queue("job", 1).remove(0), world.node("a"));
        until("it runs", || world.trace().len() == 1);
        world.move_to_another_host(&victim);
        let _heir = world.node("b");
        victim.signal(signal);
        world.until_runs("success", 1);

        let micros = |what: &str| Duration::from_micros(world.number(what).try_into().unwrap());
        let [beat, free] = ["seen_at", "alive_until"]
            .map(|it| micros(&format!("select {it} from recoup_node where host = 'elsewhere'")));
        let resumed = micros("select started_at from recoup_task where name = 'work'");
        println!("resumed {:?} after the last heartbeat", resumed - beat);
        assert!(resumed >= free, "it was taken from a node that might have been alive");
        assert!(free - beat + Duration::from_millis(1500) < LEASE, "no time is left to notice");
        if signal == Signal::STOP {
            world.write("go", "");
            victim.signal(Signal::CONT);
            victim.until_it_says("another process has taken over");
        }
        assert_eq!(world.trace(), ["work a", "work b", "next b"]);
        assert_eq!(world.task(&run, "work")["attempts"], 2);
    }
}
