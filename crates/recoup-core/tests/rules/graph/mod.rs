//! The task graph, through its public API.

mod airflow;

use recoup_core::ErrorKind;
use recoup_core::graph::TaskState::{Failed, Pending, RetryWaiting, Running, Settling, Skipped, Success, Undone};
use recoup_core::graph::{Graph, Node, Role, RunState, Step, TaskState, TriggerRule, Walk};

fn task(name: &str, after: &[&str]) -> Node {
    Node::new(name, after)
}

fn setup(name: &str, after: &[&str]) -> Node {
    Node { role: Role::Setup, ..task(name, after) }
}

fn teardown(name: &str, after: &[&str]) -> Node {
    Node { role: Role::Teardown, ..task(name, after) }
}

fn optional(node: Node) -> Node {
    Node { allow_failure: true, ..node }
}

fn ruled(rule: &str, node: Node) -> Node {
    Node { rule: Some(rule.parse().unwrap()), ..node }
}

fn chain(length: usize) -> Vec<Node> {
    let after = |n: usize| n.checked_sub(1).map(|earlier| format!("t{earlier}")).into_iter().collect();
    (0..length).map(|n| Node { name: format!("t{n}"), after: after(n), ..Node::default() }).collect()
}

fn refusal(nodes: &[Node]) -> String {
    let error = Graph::new(nodes).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    error.to_string()
}

fn step_from(nodes: &[Node], states: &[TaskState]) -> Step {
    let graph = Graph::new(nodes).unwrap();
    Walk::new(&graph, states.to_vec()).advance(&graph)
}

#[test]
fn a_bad_graph_is_refused_with_its_place() {
    assert_eq!(
        refusal(&[task("import", &[]), task("pay", &["imprt"])]),
        "pay.after: unknown task `imprt`; did you mean `import`?"
    );
    assert_eq!(refusal(&[task("a", &[]), task("a", &[])]), "a: two tasks have this name");
    assert_eq!(refusal(&[task("a", &["a"])]), "a.after: tasks form a cycle: `a` after `a`");
    assert_eq!(
        refusal(&[task("tail", &["a"]), task("head", &[]), task("a", &["head", "b"]), task("b", &["a"])]),
        "a.after: tasks form a cycle: `a` after `b` after `a`"
    );
    assert_eq!(
        refusal(&[setup("up", &[]), ruled("all_done", task("work", &["up"]))]),
        "work.trigger_rule: a task directly after the setup `up` must use `all_success`, not `all_done`"
    );
    assert!(refusal(&[ruled("all_success", teardown("down", &[]))]).starts_with("down.trigger_rule: `all_success`"));
}

#[test]
fn huge_bad_graphs_get_short_errors() {
    let mut ring = chain(100_000);
    ring[0].after.push("t99999".to_owned());
    assert!(refusal(&ring).ends_with("after `t99951` after 99950 more after `t0`"));

    let setups: Vec<_> = chain(100_000).into_iter().map(|node| Node { role: Role::Setup, ..node }).collect();
    assert!(refusal(&setups).starts_with("t100.role: a pipeline of this size can have at most 100 setups"));
}

#[test]
fn relatives_are_transitive_and_in_order() {
    let nodes = [task("c", &["b", "b"]), task("b", &["a"]), task("a", &[]), task("apart", &[])];
    let graph = Graph::new(&nodes).unwrap();
    assert_eq!(graph.order(), [2, 1, 0, 3]);
    assert_eq!(graph.upstream_of(0), [2, 1]);
    assert_eq!(graph.downstream_of(2), [1, 0]);
    assert!(graph.downstream_of(3).is_empty());
}

#[test]
fn a_long_chain_with_a_wide_fan_in_runs_task_by_task() {
    let mut nodes = chain(100_000);
    nodes.push(Node { after: nodes.iter().map(|node| node.name.clone()).collect(), ..task("join", &[]) });
    let graph = Graph::new(&nodes).unwrap();
    let mut walk = Walk::new(&graph, vec![Pending; nodes.len()]);
    for next in 0..nodes.len() {
        assert_eq!((walk.advance(&graph).ready, walk.outcome(&graph)), (vec![next], None));
        walk.set(&graph, next, Success);
    }
    assert_eq!(walk.outcome(&graph), Some(RunState::Success));

    let mut walk = Walk::new(&graph, vec![Pending; nodes.len()]);
    walk.set(&graph, 0, Failed);
    assert_eq!(walk.advance(&graph).decided.len(), 100_000);
}

#[test]
fn a_task_is_reported_once_unless_it_goes_back_to_pending() {
    let graph = Graph::new(&[task("a", &[]), task("b", &[]), ruled("one_success", task("c", &["a", "b"]))]).unwrap();
    let mut walk = Walk::new(&graph, vec![Success, Running, Pending]);
    assert_eq!(walk.advance(&graph).ready, [2]);
    walk.set(&graph, 1, Success);
    assert_eq!((walk.advance(&graph), walk.state(2)), (Step::default(), Pending));

    walk.set(&graph, 2, Failed);
    assert_eq!(walk.outcome(&graph), Some(RunState::Failed));
    for cleared in 0..3 {
        walk.set(&graph, cleared, Pending);
    }
    assert_eq!((walk.advance(&graph).ready, walk.outcome(&graph)), (vec![0, 1], None));
}

#[test]
fn only_a_final_state_frees_a_dependent() {
    for &state in TaskState::ALL {
        let step = step_from(&[task("a", &[]), ruled("all_done", task("b", &["a"]))], &[state, Pending]);
        assert_eq!(step.ready.contains(&1), state.is_final(), "{state}");
    }
    assert!(!Settling.is_final() && !RunState::Settling.is_final());
}

#[test]
fn an_allowed_failure_holds_nothing_back_but_is_no_success() {
    let skipped = ["one_success", "all_done_min_one_success", "none_failed_min_one_success", "all_skipped"];
    for rule in TriggerRule::ALL.iter().map(|rule| rule.as_str()) {
        let step = step_from(&[optional(task("a", &[])), ruled(rule, task("b", &["a"]))], &[Failed, Pending]);
        let expected = if skipped.contains(&rule) { (vec![], vec![(1, Skipped)]) } else { (vec![1], vec![]) };
        assert_eq!((step.ready, step.decided), expected, "{rule}");
    }
    let graph = Graph::new(&[optional(task("a", &[]))]).unwrap();
    assert_eq!(Walk::new(&graph, vec![Failed]).outcome(&graph), Some(RunState::Success));
}

#[test]
fn a_teardown_follows_a_setup_that_was_undone_or_allowed_to_fail() {
    let nodes = [optional(setup("up", &[])), teardown("down", &["up"])];
    assert_eq!(step_from(&nodes, &[Undone, Pending]).ready, [1]);
    assert_eq!(step_from(&nodes, &[Failed, Pending]).ready, [1]);
}

#[test]
fn a_teardown_is_stalled_only_behind_settling_tasks() {
    let nodes = [
        setup("up", &[]),
        task("pay", &["up"]),
        task("other", &["up"]),
        task("report", &["pay", "other"]),
        teardown("down", &["up", "report"]),
        teardown("last", &["down", "pay"]),
        setup("up_later", &["pay"]),
        teardown("down_later", &["up_later"]),
    ];
    let graph = Graph::new(&nodes).unwrap();
    let stalled = |pay, other, down| {
        let mut walk = Walk::new(&graph, vec![Success, pay, other, Pending, down, Pending, Pending, Pending]);
        walk.advance(&graph);
        walk.stalled_teardowns(&graph)
    };
    assert_eq!(stalled(Settling, Success, Pending), [4]);
    assert_eq!(stalled(Settling, Failed, Pending), [4]);
    assert_eq!(stalled(Settling, Success, Success), [5]);
    for live in [Pending, Running, RetryWaiting] {
        assert!(stalled(Settling, live, Pending).is_empty(), "{live}");
        assert!(stalled(live, Success, Pending).is_empty(), "{live}");
    }
    assert!(stalled(Settling, Success, Running).is_empty());
}
