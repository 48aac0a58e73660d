//! One run's progress through a graph.

use super::rule::{Tally, Verdict};
use super::{Graph, Role, RunState, TaskState, TriggerRule};

/// The states of a run's tasks, and what follows from them. Every method takes the graph that it was made with.
///
/// A change of state costs as much as the task has dependents, however large the graph is.
#[derive(Debug, Clone)]
pub struct Walk {
    tasks: Vec<Progress>,
    all: Tally,
    /// The tasks whose verdict may have changed since the last pass.
    stale: Vec<usize>,
}

/// What [`Walk::advance`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Step {
    /// Tasks that may start. Each is reported once, and stays pending until it is [set](Walk::set).
    pub ready: Vec<usize>,
    /// Tasks that became `skipped` or `upstream_failed`. The walk has applied these already.
    pub decided: Vec<(usize, TaskState)>,
}

#[derive(Debug, Clone)]
struct Progress {
    state: TaskState,
    reported: bool,
    before: Tally,
    setups: Tally,
    gates: Tally,
}

impl Walk {
    /// Starts or resumes from one state for each task.
    ///
    /// # Panics
    ///
    /// If there are more or fewer states than tasks.
    pub fn new(graph: &Graph, states: Vec<TaskState>) -> Self {
        assert_eq!(states.len(), graph.tasks.len(), "a walk needs one state for each task");
        let none = Tally::default();
        let progress = |state| Progress { state, reported: false, before: none, setups: none, gates: none };
        let stale = (0..states.len()).collect();
        let mut walk = Self { tasks: states.into_iter().map(progress).collect(), all: none, stale };
        for task in 0..walk.tasks.len() {
            walk.count(graph, task, |count| *count += 1);
        }
        walk
    }

    /// Where `task` stands.
    pub fn state(&self, task: usize) -> TaskState {
        self.tasks[task].state
    }

    /// Records any change of state. A task that goes back to pending is judged afresh.
    pub fn set(&mut self, graph: &Graph, task: usize, state: TaskState) {
        if state == self.state(task) {
            return;
        }
        self.count(graph, task, |count| *count -= 1);
        self.tasks[task].state = state;
        self.tasks[task].reported = false;
        self.count(graph, task, |count| *count += 1);
        self.stale.push(task);
        self.stale.extend(graph.tasks[task].downstream.iter().chain(&graph.tasks[task].gated));
    }

    /// Judges pending tasks until nothing more follows.
    ///
    /// As in Airflow, a pass sees only the states from before it, so a skip and a failure each travel one edge a pass,
    /// and the first to reach a task decides it.
    pub fn advance(&mut self, graph: &Graph) -> Step {
        let mut step = Step::default();
        while !self.stale.is_empty() {
            let mut pass = std::mem::take(&mut self.stale);
            pass.retain(|&task| self.tasks[task].is_waiting());
            pass.sort_unstable();
            pass.dedup();
            let verdicts: Vec<_> = pass.into_iter().map(|task| (task, self.verdict(graph, task))).collect();
            for (task, verdict) in verdicts {
                match verdict {
                    Verdict::Wait => {}
                    Verdict::Start => {
                        self.tasks[task].reported = true;
                        step.ready.push(task);
                    }
                    Verdict::End(state) => {
                        self.set(graph, task, state);
                        step.decided.push((task, state));
                    }
                }
            }
        }
        step
    }

    /// `None` until every task has ended. Then failed, exactly when a task without `allow_failure` failed.
    pub fn outcome(&self, graph: &Graph) -> Option<RunState> {
        let outcome = if self.all.failed > 0 { RunState::Failed } else { RunState::Success };
        (self.all.ended() == graph.tasks.len()).then_some(outcome)
    }

    /// The pending teardowns that wait only for settling tasks, or for pending tasks behind those.
    ///
    /// Ask after [`advance`](Self::advance), once it is clear that the items need a person; it reads the whole graph.
    /// A teardown is left out until its setups have ended and left it something to clean up. One that comes after
    /// another in the answer is left out too, to keep their order: ask again when that one has ended.
    pub fn stalled_teardowns(&self, graph: &Graph) -> Vec<usize> {
        let mut stalled = Vec::new();
        let mut waits_for_live_work = vec![false; self.tasks.len()];
        for &task in graph.order() {
            let (progress, shape) = (&self.tasks[task], &graph.tasks[task]);
            if progress.state.is_final() || progress.state == TaskState::Settling {
                continue;
            }
            if progress.is_waiting() && !waits_for_live_work[task] && self.verdict(graph, task) == Verdict::Wait {
                let setups = &progress.setups;
                if shape.role != Role::Teardown || shape.rule.judge(setups, setups) != Verdict::Start {
                    continue;
                }
                stalled.push(task);
            }
            for &later in shape.downstream.iter().chain(&shape.gated) {
                waits_for_live_work[later] = true;
            }
        }
        stalled
    }

    fn verdict(&self, graph: &Graph, task: usize) -> Verdict {
        let (progress, shape) = (&self.tasks[task], &graph.tasks[task]);
        let gate = match (shape.role, shape.rule) {
            (_, TriggerRule::Always) => TriggerRule::Always,
            (Role::Teardown, _) => TriggerRule::AllDone,
            (Role::Normal | Role::Setup, _) => TriggerRule::AllSuccess,
        };
        let by_gates = gate.judge(&progress.gates, &Tally::default());
        match (by_gates, shape.rule.judge(&progress.before, &progress.setups)) {
            (Verdict::End(_), _) | (_, Verdict::Start) => by_gates,
            (_, by_rule) => by_rule,
        }
    }

    /// Applies `change` to every count that holds `task` in its present state.
    fn count(&mut self, graph: &Graph, task: usize, change: fn(&mut usize)) {
        let (state, shape) = (self.state(task), &graph.tasks[task]);
        let apply = |tally: &mut Tally| change(tally.count_of(state, shape.allow_failure));
        apply(&mut self.all);
        for &later in &shape.downstream {
            apply(&mut self.tasks[later].before);
            if shape.role == Role::Setup {
                apply(&mut self.tasks[later].setups);
            }
        }
        for &later in &shape.gated {
            apply(&mut self.tasks[later].gates);
        }
    }
}

impl Progress {
    fn is_waiting(&self) -> bool {
        self.state == TaskState::Pending && !self.reported
    }
}
