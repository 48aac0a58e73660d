//! Agreement with Apache Airflow 3.3.2.
//!
//! Each line of `dags.jsonl` is a generated graph, the state in which each task `ends` if it runs, and every outcome
//! that Airflow's scheduler reached for it over all finishing orders: a state for each task, and the tasks that ran.

use std::hash::{DefaultHasher, Hash, Hasher};

use recoup_core::graph::{Graph, Node, Role, RunState, TaskState, TriggerRule, Walk};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    id: String,
    tasks: Vec<Task>,
    outcomes: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Task {
    name: String,
    after: Vec<String>,
    rule: TriggerRule,
    role: Role,
    ends: TaskState,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Outcome {
    states: Vec<TaskState>,
    ran: Vec<usize>,
}

#[test]
fn every_finishing_order_ends_in_one_of_airflows_outcomes() {
    let cases: Vec<Case> = include_str!("dags.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), 415);
    for case in &cases {
        let node = |task: &Task| Node {
            name: task.name.clone(),
            after: task.after.clone(),
            rule: Some(task.rule),
            role: task.role,
            allow_failure: false,
        };
        let graph = Graph::new(&case.tasks.iter().map(node).collect::<Vec<_>>()).unwrap();
        for seed in 0..64 {
            let (outcome, run) = play(case, &graph, seed);
            assert!(case.outcomes.contains(&outcome), "{}, seed {seed}: {outcome:?}", case.id);
            let failed = outcome.states.contains(&TaskState::Failed);
            assert_eq!(run, if failed { RunState::Failed } else { RunState::Success }, "{}, seed {seed}", case.id);
        }
    }
}

/// Runs a case to its end. The seed picks which tasks finish together, and when the walk is rebuilt as after a crash.
fn play(case: &Case, graph: &Graph, seed: u64) -> (Outcome, RunState) {
    let mut dice = DefaultHasher::new();
    let mut one_in = |sides: u64| {
        seed.hash(&mut dice);
        dice.finish().is_multiple_of(sides)
    };
    let states = |walk: &Walk| (0..case.tasks.len()).map(|task| walk.state(task)).collect::<Vec<_>>();
    let mut walk = Walk::new(graph, vec![TaskState::Pending; case.tasks.len()]);
    let mut ran = Vec::new();
    loop {
        for task in walk.advance(graph).ready {
            walk.set(graph, task, TaskState::Running);
            ran.push(task);
        }
        if let Some(run) = walk.outcome(graph) {
            ran.sort_unstable();
            return (Outcome { states: states(&walk), ran }, run);
        }
        assert!(states(&walk).contains(&TaskState::Running), "{}, seed {seed}: stuck", case.id);
        for &task in ran.iter().filter(|_| one_in(1 + seed % 4)) {
            walk.set(graph, task, case.tasks[task].ends);
        }
        if one_in(5) {
            walk = Walk::new(graph, states(&walk));
        }
    }
}
