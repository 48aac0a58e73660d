//! `depends_on_past`: what the run before means for a task.

use super::{Course, Program, Pruned, Run, Task};
use crate::graph::{RunState, TaskState};

/// Where a task stands in the run before. Each but the first says in words what is waited for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Past {
    /// It succeeded or was skipped, or there is no such run or task.
    Clear,
    /// That run is working towards it.
    UnderWay(String),
    /// That run waits for something itself.
    Waiting(String),
    /// That run has ended without it, so only a person can help.
    Failed(String),
}

impl Past {
    /// Judges `task` by the run before, and by its record there.
    pub fn of(program: &Program, task: usize, before: Option<(&Run, Option<&Task>)>) -> Self {
        // A pruned run has succeeded, and nothing in it can be cleared.
        let Some((run, stored)) = before.filter(|(run, _)| run.pruned != Some(Pruned::Details)) else {
            return Self::Clear;
        };
        let may_be_undone = program.undo_of(task).is_some() && !run.state.is_final();
        let state = match stored {
            None if run.state.is_final() => return Self::Clear,
            Some(stored) if stored.was_cut_off() => "cut off",
            Some(Task { state: TaskState::Skipped, .. }) => return Self::Clear,
            Some(Task { state: TaskState::Success, .. }) if !may_be_undone => return Self::Clear,
            Some(stored) => stored.state.as_str(),
            None => TaskState::Pending.as_str(),
        };
        let (name, id) = (&program.jobs[task].name, &run.id);
        let what = format!("`{name}` waits for its success in run {id}");
        match run.state {
            RunState::Running => Self::UnderWay(format!("{what}.")),
            RunState::Queued if run.waiting_for.is_none() => Self::UnderWay(format!("{what}.")),
            RunState::Queued | RunState::Settling => Self::Waiting(format!("{what}, which is waiting too.")),
            RunState::Success => Self::Failed(format!(
                "{what}, where it is {state}. Run `recoup clear {id} {name} --why REASON`, then resume that run."
            )),
            RunState::Failed | RunState::Cancelled => Self::Failed(format!(
                "{what}, where it is {state}. Run `recoup resume {id}`, or pass it with `recoup mark {id} {name} skipped \
                 --why REASON`."
            )),
        }
    }

    fn words(&self) -> Option<&String> {
        match self {
            Self::Clear => None,
            Self::UnderWay(words) | Self::Waiting(words) | Self::Failed(words) => Some(words),
        }
    }
}

impl Course {
    /// The tasks that wait for the run before, with what was last seen of it.
    pub fn blocked(&self) -> impl Iterator<Item = (usize, Option<&Past>)> {
        self.blocked.iter().map(|(&task, past)| (task, past.as_ref()))
    }

    /// The tasks for which [`Course::saw_past`] is needed before anything more can be decided.
    pub fn unchecked(&self) -> impl Iterator<Item = usize> {
        self.blocked().filter(|(_, past)| past.is_none()).map(|(task, _)| task)
    }

    /// Records where a blocked task stands in the run before.
    pub fn saw_past(&mut self, task: usize, past: Past) {
        if past == Past::Clear {
            self.blocked.remove(&task);
            self.freed.insert(task);
            self.show(task, TaskState::Pending);
        } else {
            self.blocked.insert(task, Some(past));
        }
    }

    /// What a person must do before a blocked task can start, if anything.
    pub fn blocked_for_good(&self) -> Option<&String> {
        self.blocked.values().flatten().find(|past| matches!(past, Past::Failed(_)))?.words()
    }

    pub(super) fn waiting_for(&self) -> Option<String> {
        let most = self.program.max_active_runs.filter(|_| self.wants_turn());
        let turn = most.map(|most| format!("It waits for its turn, since `max_active_runs` is {most}."));
        let past = || self.blocked.values().flatten().find_map(Past::words);
        self.blocked_for_good().or_else(past).cloned().or(turn)
    }
}
