//! The states of tasks and runs, and a task's role.

use crate::named_enum;

named_enum! {
    /// Where a task of a run stands.
    pub enum TaskState as "task state" {
        /// Not started.
        Pending = "pending",
        /// An attempt is under way.
        Running = "running",
        /// An attempt failed, and another is due.
        RetryWaiting = "retry_waiting",
        /// Its own work is done, but some of its items are open.
        Settling = "settling",
        /// It succeeded.
        Success = "success",
        /// It failed, with no retry left.
        Failed = "failed",
        /// It skipped itself, or its trigger rule skipped it.
        Skipped = "skipped",
        /// A failure before it kept it from starting.
        UpstreamFailed = "upstream_failed",
        /// It succeeded, and then its `undo` ran.
        Undone = "undone",
    }
}

#[cfg(feature = "openapi")]
crate::enum_schema!(TaskState as "TaskState");

impl TaskState {
    /// Whether the task has ended. A settling task has not.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::RetryWaiting | Self::Settling)
    }
}

named_enum! {
    /// Where a run stands.
    pub enum RunState as "run state" {
        /// It waits for its turn, or for an earlier run.
        Queued = "queued",
        /// Some task is under way or due.
        Running = "running",
        /// It waits only for open items.
        Settling = "settling",
        /// No task failed that was not allowed to, and no item is open.
        Success = "success",
        /// A task failed that was not allowed to, or the run timed out.
        Failed = "failed",
        /// A person stopped it.
        Cancelled = "cancelled",
    }
}

#[cfg(feature = "openapi")]
crate::enum_schema!(RunState as "RunState");

impl RunState {
    /// Whether the run has ended. A settling run has not.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Success | Self::Failed | Self::Cancelled)
    }
}

named_enum! {
    /// What a task is for.
    #[derive(Default)]
    pub enum Role as "role" {
        /// Ordinary work.
        #[default]
        Normal = "normal",
        /// Makes something that the tasks between it and its teardowns need, or all later tasks if it has no teardown.
        Setup = "setup",
        /// Cleans up after the setups in its `after`, once every task between them and it has ended.
        Teardown = "teardown",
    }
}
