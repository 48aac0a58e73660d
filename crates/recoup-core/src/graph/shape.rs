//! The checked shape of a pipeline: its edges, their order, and the reach of each setup.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::{Role, TriggerRule};
use crate::{Error, Result, unknown_name};

/// Each setup and teardown costs a search of the graph, so their number times its size is bounded.
const MOST_SCOPE_WORK: usize = 20_000_000;
const MOST_SHOWN_IN_CYCLE: usize = 50;

/// A task as it was declared.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    /// Its name, unique in the pipeline.
    pub name: String,
    /// The names of the tasks directly before it.
    pub after: Vec<String>,
    /// When it starts. `None` is `all_done_setup_success` for a teardown, and otherwise `all_success`.
    pub rule: Option<TriggerRule>,
    /// What it is for.
    pub role: Role,
    /// Whether the run may succeed though it fails. [`TriggerRule`] says what its dependents see.
    pub allow_failure: bool,
}

impl Node {
    /// An ordinary task with the default rule.
    pub fn new(name: &str, after: &[&str]) -> Self {
        Self { name: name.to_owned(), after: after.iter().map(|&name| name.to_owned()).collect(), ..Self::default() }
    }
}

/// Tasks without a cycle. A task is its index in the nodes given to [`Graph::new`]; any other index panics.
#[derive(Debug, Clone)]
pub struct Graph {
    pub(super) tasks: Vec<Task>,
    order: Vec<usize>,
}

#[derive(Debug, Clone)]
pub(super) struct Task {
    pub(super) rule: TriggerRule,
    pub(super) role: Role,
    pub(super) allow_failure: bool,
    upstream: Vec<usize>,
    pub(super) downstream: Vec<usize>,
    /// Later tasks that wait for this one whatever their rule: those that it covers as a setup, other than directly,
    /// and the teardowns whose setups lead to them through it.
    pub(super) gated: Vec<usize>,
}

impl Graph {
    /// Checks `nodes` and links them.
    ///
    /// # Errors
    ///
    /// A usage error, under the task's name, for a repeated or unknown name, a cycle, a rule that would defeat a setup
    /// or a teardown, or when setups and teardowns times tasks and edges exceeds 20 million.
    pub fn new(nodes: &[Node]) -> Result<Self> {
        let tasks = link(nodes)?;
        let order = sort(&tasks, nodes)?;
        let mut graph = Self { tasks, order };
        graph.check_rules(nodes)?;
        graph.check_size(nodes)?;
        for (task, node) in nodes.iter().enumerate() {
            match node.role {
                Role::Normal => {}
                Role::Setup => graph.gate_behind_setup(task),
                Role::Teardown => graph.gate_teardown(task),
            }
        }
        Ok(graph)
    }

    /// Every task after all that it depends on, and otherwise as declared.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// All that `task` depends on, directly or not, in [`order`](Self::order).
    pub fn upstream_of(&self, task: usize) -> Vec<usize> {
        self.in_order(&self.before([task]))
    }

    /// All that depends on `task`, directly or not, in [`order`](Self::order).
    pub fn downstream_of(&self, task: usize) -> Vec<usize> {
        self.in_order(&self.behind([task]))
    }

    /// What `task` is for.
    pub fn role(&self, task: usize) -> Role {
        self.tasks[task].role
    }

    /// When `task` starts.
    pub fn rule(&self, task: usize) -> TriggerRule {
        self.tasks[task].rule
    }

    /// Whether the run may succeed though `task` fails.
    pub fn allows_failure(&self, task: usize) -> bool {
        self.tasks[task].allow_failure
    }

    /// The teardowns that wait for `task`. One may come twice.
    pub fn teardowns_of(&self, task: usize) -> impl Iterator<Item = usize> {
        let Task { downstream, gated, .. } = &self.tasks[task];
        self.with_role(downstream, Role::Teardown).chain(self.with_role(gated, Role::Teardown))
    }

    /// The setups that `teardown` cleans up after.
    pub fn setups_of(&self, teardown: usize) -> impl Iterator<Item = usize> {
        self.with_role(&self.tasks[teardown].upstream, Role::Setup)
    }

    fn check_rules(&self, nodes: &[Node]) -> Result<()> {
        for (task, node) in self.tasks.iter().zip(nodes) {
            let setup = self.with_role(&task.upstream, Role::Setup).next();
            let problem = match (task.role, task.rule, setup) {
                (Role::Teardown, TriggerRule::AllDoneSetupSuccess | TriggerRule::AllDone, _) => continue,
                (Role::Teardown, rule, _) => format!(
                    "`{rule}` could skip this teardown or start it early; use `all_done_setup_success` or `all_done`"
                ),
                (_, TriggerRule::AllSuccess, _) | (_, _, None) => continue,
                (_, rule, Some(setup)) => {
                    format!(
                        "a task directly after the setup `{}` must use `all_success`, not `{rule}`",
                        nodes[setup].name
                    )
                }
            };
            return Err(Error::usage(problem).under("trigger_rule").under(&node.name));
        }
        Ok(())
    }

    fn check_size(&self, nodes: &[Node]) -> Result<()> {
        let size: usize = self.tasks.iter().map(|task| 1 + task.upstream.len()).sum();
        let most = MOST_SCOPE_WORK / size.max(1);
        let Some(node) = nodes.iter().filter(|node| node.role != Role::Normal).nth(most) else { return Ok(()) };
        let problem = format!("a pipeline of this size can have at most {most} setups and teardowns; split it");
        Err(Error::usage(problem).under("role").under(&node.name))
    }

    fn gate_behind_setup(&mut self, setup: usize) {
        let direct = &self.tasks[setup].downstream;
        let teardowns: Vec<_> = self.with_role(direct, Role::Teardown).collect();
        let scope = (!teardowns.is_empty()).then(|| self.before(teardowns));
        let mut behind = self.behind([setup]);
        for &task in direct {
            behind[task] = false;
        }
        let covered = self
            .in_order(&behind)
            .into_iter()
            .filter(|&task| self.tasks[task].role != Role::Teardown && scope.as_ref().is_none_or(|scope| scope[task]));
        let covered: Vec<_> = covered.collect();
        self.tasks[setup].gated.extend(covered);
    }

    fn gate_teardown(&mut self, teardown: usize) {
        let behind_setups = self.behind(self.setups_of(teardown));
        for task in self.upstream_of(teardown).into_iter().filter(|&task| behind_setups[task]) {
            self.tasks[task].gated.push(teardown);
        }
    }

    fn with_role(&self, tasks: &[usize], role: Role) -> impl Iterator<Item = usize> {
        tasks.iter().copied().filter(move |&task| self.tasks[task].role == role)
    }

    fn in_order(&self, chosen: &[bool]) -> Vec<usize> {
        self.order.iter().copied().filter(|&task| chosen[task]).collect()
    }

    /// For each task, whether any of `tasks` depends on it, directly or not.
    pub fn before(&self, tasks: impl IntoIterator<Item = usize>) -> Vec<bool> {
        self.reach(tasks, |task| &task.upstream)
    }

    /// For each task, whether it depends on any of `tasks`, directly or not.
    pub fn behind(&self, tasks: impl IntoIterator<Item = usize>) -> Vec<bool> {
        self.reach(tasks, |task| &task.downstream)
    }

    /// For each task, whether one or more `edges` lead to it from any of `starts`.
    fn reach(&self, starts: impl IntoIterator<Item = usize>, edges: fn(&Task) -> &[usize]) -> Vec<bool> {
        let mut reached = vec![false; self.tasks.len()];
        let mut frontier: Vec<_> = starts.into_iter().collect();
        while let Some(task) = frontier.pop() {
            for &next in edges(&self.tasks[task]) {
                if !std::mem::replace(&mut reached[next], true) {
                    frontier.push(next);
                }
            }
        }
        reached
    }
}

fn link(nodes: &[Node]) -> Result<Vec<Task>> {
    let mut index = HashMap::with_capacity(nodes.len());
    for (task, node) in nodes.iter().enumerate() {
        if index.insert(node.name.as_str(), task).is_some() {
            return Err(Error::usage("two tasks have this name").under(&node.name));
        }
    }
    let mut tasks = Vec::with_capacity(nodes.len());
    for node in nodes {
        let find = |name: &String| {
            index.get(name.as_str()).copied().ok_or_else(|| {
                let others = nodes.iter().map(|other| &other.name).filter(|other| **other != node.name);
                Error::usage(unknown_name("task", name, others)).under("after").under(&node.name)
            })
        };
        let mut upstream = node.after.iter().map(find).collect::<Result<Vec<_>>>()?;
        upstream.sort_unstable();
        upstream.dedup();
        let &Node { role, allow_failure, .. } = node;
        let rule = node.rule.unwrap_or(match role {
            Role::Teardown => TriggerRule::AllDoneSetupSuccess,
            Role::Normal | Role::Setup => TriggerRule::AllSuccess,
        });
        tasks.push(Task { rule, role, allow_failure, upstream, downstream: Vec::new(), gated: Vec::new() });
    }
    for task in 0..tasks.len() {
        for earlier in tasks[task].upstream.clone() {
            tasks[earlier].downstream.push(task);
        }
    }
    Ok(tasks)
}

fn sort(tasks: &[Task], nodes: &[Node]) -> Result<Vec<usize>> {
    let mut unmet: Vec<_> = tasks.iter().map(|task| task.upstream.len()).collect();
    let mut free: BinaryHeap<_> = (0..tasks.len()).filter(|&task| unmet[task] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(tasks.len());
    while let Some(Reverse(task)) = free.pop() {
        order.push(task);
        for &next in &tasks[task].downstream {
            unmet[next] -= 1;
            if unmet[next] == 0 {
                free.push(Reverse(next));
            }
        }
    }

    // Each task left over comes after another that is left over, so going back from any of them ends in a cycle.
    let left_over = |task: &usize| unmet[*task] > 0;
    let mut path = Vec::new();
    let mut place_in_path = vec![None; tasks.len()];
    let mut next = (0..tasks.len()).find(left_over);
    while let Some(task) = next {
        if let Some(start) = place_in_path[task].replace(path.len()) {
            return Err(cycle_error(&path[start..]));
        }
        path.push(nodes[task].name.as_str());
        next = tasks[task].upstream.iter().copied().find(left_over);
    }
    Ok(order)
}

fn cycle_error(cycle: &[&str]) -> Error {
    let mut path: Vec<_> = cycle.iter().take(MOST_SHOWN_IN_CYCLE).map(|name| format!("`{name}`")).collect();
    if cycle.len() > path.len() {
        path.push(format!("{} more", cycle.len() - path.len()));
    }
    let first = cycle[0];
    Error::usage(format!("tasks form a cycle: {} after `{first}`", path.join(" after "))).under("after").under(first)
}
