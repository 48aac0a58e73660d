//! Short ways to describe the rest of a project in Rust. Every setting is also a public field.

use std::time::Duration;

use super::{Command, Destination, FollowUp, Pipeline, Project, Sql, Task};
use crate::{Deadline, Rate, Result, RetryPolicy, Role, TriggerRule, Window, time_zone};

impl Default for Project {
    /// An empty project on `sqlite:recoup.db`.
    fn default() -> Self {
        Self::new("sqlite:recoup.db")
    }
}

impl Project {
    /// Tells a destination of retries, skips and recoveries.
    #[must_use]
    pub fn log(mut self, destination: &str) -> Self {
        self.alerts.log.push(destination.to_owned());
        self
    }

    /// Sets how many tasks this process runs at once.
    #[must_use]
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }
}

impl Pipeline {
    /// Sets the zone of its dates and schedule, such as `Asia/Seoul`.
    ///
    /// # Errors
    /// If there is no such zone.
    pub fn timezone(mut self, name: &str) -> Result<Self> {
        self.timezone = time_zone(name)?;
        Ok(self)
    }

    /// Sets the longest that a run's work takes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Pages a person if a run has not succeeded by then.
    #[must_use]
    pub fn deadline(mut self, deadline: Deadline) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Sets when to try again, for the tasks that do not say.
    #[must_use]
    pub fn retry(mut self, retry: RetryPolicy) -> Self {
        self.defaults.retry = Some(retry);
        self
    }
}

impl Task {
    /// A task that runs a shell command.
    pub fn command(script: impl Into<String>) -> Self {
        Self::new(Command::new(script))
    }

    /// A task that runs statements on the store, exactly once.
    ///
    /// # Errors
    /// As [`Sql::parse`].
    pub fn sql(statements: &str) -> Result<Self> {
        Sql::parse(statements).map(Self::new)
    }

    /// Sets when it starts, given the tasks before it.
    #[must_use]
    pub fn trigger_rule(mut self, rule: TriggerRule) -> Self {
        self.trigger_rule = Some(rule);
        self
    }

    /// Makes it a setup or a teardown.
    #[must_use]
    pub fn role(mut self, role: Role) -> Self {
        self.role = role;
        self
    }

    /// Lets the run succeed though it fails.
    #[must_use]
    pub fn allow_failure(mut self) -> Self {
        self.allow_failure = true;
        self
    }

    /// Adds what runs before each retry.
    #[must_use]
    pub fn on_retry(mut self, callback: impl Into<FollowUp>) -> Self {
        self.on_retry.push(callback.into());
        self
    }

    /// Adds what runs once it has succeeded.
    #[must_use]
    pub fn on_success(mut self, callback: impl Into<FollowUp>) -> Self {
        self.on_success.push(callback.into());
        self
    }
}

impl Destination {
    /// Says for how long the receiver applies one idempotency key only once, so that a doubtful item may go again.
    #[must_use]
    pub fn idempotent(mut self, window: Duration) -> Self {
        self.idempotent = Some(window);
        self
    }

    /// Spaces its requests, as in `"100/s".parse()?`.
    #[must_use]
    pub fn rate(mut self, rate: Rate) -> Self {
        self.limits.rate = Some(rate);
        self
    }

    /// Adds a time at which it takes no request.
    #[must_use]
    pub fn closed(mut self, window: Window) -> Self {
        self.limits.closed.push(window);
        self
    }
}
