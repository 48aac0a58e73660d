//! Trigger rules: what the states of the tasks before it mean for a pending task.

use super::TaskState;
use crate::named_enum;

named_enum! {
    /// When a task starts, given the tasks in its `after`. A task with none starts at once.
    ///
    /// A failure under `allow_failure` never holds a dependent back, and never makes it `upstream_failed`: it passes
    /// `all_success` and the `none_failed` rules. It is still a failure. It starts a `one_failed` or `all_failed`
    /// fallback, and is not the success that `one_success` and the `min_one_success` rules ask for; with no real
    /// success, those skip. An undone task counts as the success it was, so that its teardown runs.
    pub enum TriggerRule as "trigger rule" {
        /// All succeeded. The default, except for a teardown.
        AllSuccess = "all_success",
        /// All are failed or `upstream_failed`.
        AllFailed = "all_failed",
        /// All have ended.
        AllDone = "all_done",
        /// All have ended, none was skipped, and one succeeded.
        AllDoneMinOneSuccess = "all_done_min_one_success",
        /// All have ended, and if any are setups, one of those succeeded. A teardown's default.
        AllDoneSetupSuccess = "all_done_setup_success",
        /// One succeeded, without waiting for the rest.
        OneSuccess = "one_success",
        /// One is failed or `upstream_failed`, without waiting for the rest.
        OneFailed = "one_failed",
        /// One succeeded or failed, without waiting for the rest.
        OneDone = "one_done",
        /// All succeeded or were skipped.
        NoneFailed = "none_failed",
        /// All succeeded or were skipped, and one succeeded.
        NoneFailedMinOneSuccess = "none_failed_min_one_success",
        /// All have ended, and none was skipped.
        NoneSkipped = "none_skipped",
        /// All were skipped.
        AllSkipped = "all_skipped",
        /// At once.
        Always = "always",
    }
}

/// What becomes of a pending task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Wait,
    Start,
    End(TaskState),
}

const SKIP: Verdict = Verdict::End(TaskState::Skipped);
const FAIL: Verdict = Verdict::End(TaskState::UpstreamFailed);

/// How many of a set of tasks stand where. Rules read only these counts, so a wide fan-in costs no more to judge.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) open: usize,
    pub(super) failed: usize,
    tolerated: usize,
    succeeded: usize,
    skipped: usize,
    upstream_failed: usize,
}

impl Tally {
    /// The count that holds a task in this state.
    pub(super) fn count_of(&mut self, state: TaskState, allow_failure: bool) -> &mut usize {
        match state {
            TaskState::Pending | TaskState::Running | TaskState::RetryWaiting | TaskState::Settling => &mut self.open,
            TaskState::Success | TaskState::Undone => &mut self.succeeded,
            TaskState::Failed if allow_failure => &mut self.tolerated,
            TaskState::Failed => &mut self.failed,
            TaskState::Skipped => &mut self.skipped,
            TaskState::UpstreamFailed => &mut self.upstream_failed,
        }
    }

    pub(super) fn ended(&self) -> usize {
        self.passed() + self.bad() + self.skipped
    }

    fn passed(&self) -> usize {
        self.succeeded + self.tolerated
    }

    fn bad(&self) -> usize {
        self.failed + self.upstream_failed
    }

    /// The verdict of a rule that wants one success and will get none.
    fn without_success(&self) -> Verdict {
        if self.bad() > 0 { FAIL } else { SKIP }
    }
}

impl TriggerRule {
    /// Judges a task by the tasks directly `before` it, of which `setups` are the setups.
    pub(super) fn judge(self, before: &Tally, setups: &Tally) -> Verdict {
        match self {
            _ if before.open + before.ended() == 0 => Verdict::Start,

            // These need not wait for the rest.
            Self::Always => Verdict::Start,
            Self::AllSuccess | Self::NoneFailed | Self::NoneFailedMinOneSuccess if before.bad() > 0 => FAIL,
            Self::AllSuccess | Self::AllDoneMinOneSuccess | Self::NoneSkipped if before.skipped > 0 => SKIP,
            Self::AllFailed if before.succeeded + before.skipped > 0 => SKIP,
            Self::AllSkipped if before.passed() + before.bad() > 0 => SKIP,
            Self::OneSuccess if before.succeeded > 0 => Verdict::Start,
            Self::OneFailed if before.bad() + before.tolerated > 0 => Verdict::Start,
            Self::OneDone if before.passed() + before.failed > 0 => Verdict::Start,

            _ if before.open > 0 => Verdict::Wait,

            Self::OneFailed | Self::OneDone => SKIP,
            Self::OneSuccess | Self::AllDoneMinOneSuccess | Self::NoneFailedMinOneSuccess if before.succeeded == 0 => {
                before.without_success()
            }
            Self::AllDoneSetupSuccess if setups.ended() > 0 && setups.passed() == 0 => setups.without_success(),
            _ => Verdict::Start,
        }
    }
}
