//! The one delivery state machine, for items, events and alerts.
//!
//! The dispatcher calls [`Delivery::begin`] on what is due, commits the result, does the [`Action`], and reports
//! back through [`Delivery::sent`] or [`Delivery::looked_up`]. Doubt is sticky: only a lookup or a person clears it.

mod operator;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{duration::after, named_enum, retry::RetryPolicy};

const FIRST_POLL: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(300);
/// A provider's `Retry-After` cannot park a payment for longer than this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(86_400);

named_enum! {
    /// Where an item stands.
    #[derive(Default)]
    pub enum State as "item state" {
        /// Not sent yet.
        #[default]
        Pending = "pending",
        /// Being sent.
        InFlight = "in_flight",
        /// Waiting to be sent again.
        RetryWaiting = "retry_waiting",
        /// May or may not have been applied; being looked up.
        InDoubt = "in_doubt",
        /// The provider has it and has not settled it yet; being polled.
        Accepted = "accepted",
        /// The outcome is known, but its hook failed and is retried.
        HookFailed = "hook_failed",
        /// Needs a person.
        Critical = "critical",
        /// Applied.
        Delivered = "delivered",
        /// A person said that it was applied.
        Resolved = "resolved",
        /// Refused for good, and handled by `on_refused`.
        Refused = "refused",
        /// A person gave it up.
        Discarded = "discarded",
        /// Its run was cancelled before it was applied.
        Withdrawn = "withdrawn",
    }
}

#[cfg(feature = "openapi")]
crate::enum_schema!(State as "ItemState");

impl State {
    /// Whether anything remains to be done.
    pub fn is_open(self) -> bool {
        self <= Self::Critical
    }

    /// Whether it is closed as applied.
    pub fn is_paid(self) -> bool {
        matches!(self, Self::Delivered | Self::Resolved)
    }
}

named_enum! {
    /// Why an item is critical.
    pub enum Cause as "cause" {
        /// The provider refused it for good.
        Refused = "refused",
        /// Its retries are used up.
        Exhausted = "exhausted",
        /// Nothing can tell whether it was applied.
        Unknown = "unknown",
        /// The outcome is known, but its hook keeps failing.
        Hook = "hook",
    }
}

#[cfg(feature = "openapi")]
crate::enum_schema!(Cause as "Cause");

/// What one attempt to send came to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Applied.
    Delivered,
    /// Taken on, to be settled later.
    Accepted,
    /// Certainly not applied, and worth another try.
    NotApplied {
        /// The least wait that the provider asked for.
        retry_after: Option<Duration>,
    },
    /// Certainly not applied, and never will be.
    Refused,
    /// It may have been applied.
    Unknown,
    /// The same, and the provider asked for this wait before any repeat.
    UnknownAndBusy(Duration),
}

impl Outcome {
    /// Whether it may or may not have been applied.
    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Unknown | Self::UnknownAndBusy(_))
    }
}

named_enum! {
    /// What a lookup found.
    pub enum Finding as "finding" {
        /// Applied.
        Delivered = "delivered",
        /// Taken on, and not settled yet.
        Accepted = "accepted",
        /// Taken on, and then failed for good.
        Refused = "refused",
        /// The provider has never applied it.
        Absent = "absent",
        /// The lookup failed, or its reply means nothing.
        Unknown = "unknown",
    }
}

/// What the dispatcher does once [`Delivery::begin`] is committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Send, and give up at this time.
    Send(Timestamp),
    /// Look it up.
    Lookup,
    /// Nothing outside: the state has changed, and may have closed.
    Record,
}

/// What makes it safe to send again after an unknown outcome.
#[derive(Debug, Clone, PartialEq)]
pub struct Rules {
    /// When to try again.
    pub retry: RetryPolicy,
    /// The longest that one attempt takes.
    pub timeout: Duration,
    /// Set if the provider can be asked.
    pub lookup: Option<LookupRules>,
    /// For how long the provider applies one idempotency key only once.
    pub idempotent: Option<Duration>,
    /// Set for events and alerts, where a repeat does no harm.
    pub repeatable: bool,
}

/// How far lookups are trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LookupRules {
    /// How long after an attempt's end the provider may still apply it.
    pub after: Duration,
    /// How long to keep asking.
    pub give_up: Duration,
}

impl Default for LookupRules {
    fn default() -> Self {
        Self { after: Duration::from_secs(300), give_up: Duration::from_secs(86_400) }
    }
}

/// Orders from outside that bear on the next send.
#[derive(Debug, Clone, Copy, Default)]
pub struct Orders {
    /// The run was cancelled: send nothing more.
    pub withdraw: bool,
    /// The store may have forgotten sends up to this time: look up first.
    pub restored_at: Option<Timestamp>,
}

/// The circumstances in which an outcome is recorded.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// The time.
    pub now: Timestamp,
    /// The breaker is open, so a failure is the destination's and spends no retry.
    pub outage: bool,
    /// In `0..1`, for jitter.
    pub random: f64,
}

/// All that the rules know of one item, event or alert.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// Where it stands.
    #[serde(skip)]
    pub state: State,
    /// When it is next acted on. `None` while an action runs, and when no more is planned.
    #[serde(skip)]
    pub due: Option<Timestamp>,
    /// Failed attempts that have spent a retry.
    pub failures: u32,
    /// Why it is critical.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt: Option<(Timestamp, Timestamp)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    doubt: Option<Doubt>,
    /// When it was last shown not to be applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    cleared_at: Option<Timestamp>,
    /// The state that it takes once its hook succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    closing: Option<State>,
    #[serde(skip_serializing_if = "is_zero")]
    hook_failures: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Doubt {
    /// The start of the first doubtful attempt. `None` forbids a resend under the idempotent window.
    since: Option<Timestamp>,
    /// The latest possible end of the last one.
    until: Timestamp,
    accepted: bool,
    /// The provider's last word was that it is still working on it.
    unsettled: bool,
    first_poll: Option<Timestamp>,
    polls: u32,
    next: Next,
}

/// What follows once it is known not to be applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Next {
    SendAt(Timestamp),
    Exhausted,
    Refused,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Delivery {
    /// Whether it may have been applied without our knowing.
    pub fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Chooses the action for a delivery that is due and has a free slot.
    pub fn begin(&mut self, rules: &Rules, orders: Orders, now: Timestamp) -> Action {
        self.due = None;
        if let Some(closing) = self.closing {
            self.close(closing);
            return Action::Record;
        }
        self.distrust(rules, orders.restored_at, now);
        let end = after(now, rules.timeout);
        match self.doubt {
            Some(doubt) if self.state != State::RetryWaiting || orders.withdraw || !doubt.may_resend(rules, end) => {
                if rules.lookup.is_none() {
                    self.give_up(Cause::Unknown);
                    return Action::Record;
                }
                self.state = doubt.state();
                Action::Lookup
            }
            None if orders.withdraw => {
                self.close(State::Withdrawn);
                Action::Record
            }
            _ => {
                self.state = State::InFlight;
                self.attempt = Some((now, end));
                Action::Send(end)
            }
        }
    }

    /// Doubts it if the store may have forgotten sends up to `restored_at`, and nothing has cleared it since.
    ///
    /// [`Delivery::begin`] does this itself. Call it before an operator's command and before [`Delivery::withdraw`].
    pub fn distrust(&mut self, rules: &Rules, restored_at: Option<Timestamp>, now: Timestamp) {
        let Some(restored_at) = restored_at.filter(|_| self.state.is_open() && self.closing.is_none()) else { return };
        // A forgotten send may have begun at the last moment.
        let until = after(restored_at, rules.timeout);
        let settled_at = after(until, rules.lookup.map_or(Duration::ZERO, |lookup| lookup.after));
        if self.cleared_at.is_none_or(|cleared_at| cleared_at < settled_at) {
            let doubt = self.doubt.get_or_insert(Doubt::new(None, until, now));
            doubt.since = None;
            doubt.until = doubt.until.max(until);
        }
    }

    /// Records what came of [`Action::Send`].
    pub fn sent(&mut self, rules: &Rules, outcome: Outcome, at: Moment) {
        let next = match outcome {
            Outcome::Delivered => return self.close(State::Delivered),
            Outcome::Accepted | Outcome::Refused => Next::Refused,
            Outcome::NotApplied { retry_after } => self.fail(rules, retry_after, at),
            Outcome::Unknown => self.fail(rules, None, at),
            Outcome::UnknownAndBusy(wait) => self.fail(rules, Some(wait), at),
        };
        if (outcome == Outcome::Accepted || outcome.is_unknown()) && !rules.repeatable {
            self.raise_doubt(at.now).heard(outcome == Outcome::Accepted);
        }
        self.attempt = None;
        self.plan(rules, next, at.now);
    }

    /// Records that the process which began the action is gone. That spends no retry.
    pub fn interrupted(&mut self, rules: &Rules, now: Timestamp) {
        if self.state == State::InFlight {
            self.sent(rules, Outcome::Unknown, Moment { now, outage: true, random: 0.0 });
        } else if self.state != State::Critical {
            self.due = Some(now);
        }
    }

    /// Records that [`Action::Send`] was never started.
    pub fn abandoned(&mut self, now: Timestamp) {
        self.attempt = None;
        self.wait(State::RetryWaiting, now);
    }

    /// Records what a lookup that began at `began` found.
    pub fn looked_up(&mut self, rules: &Rules, finding: Finding, began: Timestamp, now: Timestamp) {
        if finding == Finding::Delivered {
            return self.close(State::Delivered);
        }
        if finding == Finding::Accepted && self.doubt.is_none() {
            self.raise_doubt(now);
        }
        let (Some(doubt), Some(lookup)) = (&mut self.doubt, rules.lookup) else { return };
        let settled_at = after(doubt.until, lookup.after);
        let settled = began >= settled_at;
        if finding != Finding::Unknown {
            doubt.heard(finding == Finding::Accepted);
        }
        match finding {
            Finding::Refused if settled => self.clear_doubt(rules, Next::Refused, began, now),
            // The provider took it on and now knows nothing of it. That is no evidence either way.
            Finding::Absent if settled && doubt.accepted => self.give_up(Cause::Unknown),
            Finding::Absent if settled => {
                let next = doubt.next;
                self.clear_doubt(rules, next, began, now);
            }
            Finding::Absent | Finding::Refused => {
                let state = doubt.state();
                self.wait(state, settled_at);
            }
            _ => {
                let first_poll = *doubt.first_poll.get_or_insert(now);
                doubt.polls = doubt.polls.saturating_add(1);
                let doubt = *doubt;
                if let Some(due) = doubt.resend_at(rules, now) {
                    self.wait(State::RetryWaiting, due);
                } else if now >= after(first_poll, lookup.give_up) {
                    self.give_up(Cause::Unknown);
                } else {
                    let wait = (FIRST_POLL * (1 << doubt.polls.min(16))).min(LONGEST_POLL);
                    self.wait(doubt.state(), after(now, wait).min(after(first_poll, lookup.give_up)));
                }
            }
        }
    }

    /// Closes a refusal that the business handles itself, so that it pages nobody.
    pub fn handle_refusal(&mut self) {
        if self.cause == Some(Cause::Refused) {
            self.close(State::Refused);
        }
    }

    /// Reopens a closed delivery whose hook failed. Only the hook is tried again.
    pub fn hook_failed(&mut self, rules: &Rules, now: Timestamp) {
        self.closing = Some(self.state);
        self.hook_failures = self.hook_failures.saturating_add(1);
        match rules.retry.delay(self.hook_failures) {
            Some(wait) => self.wait(State::HookFailed, after(now, wait)),
            None => self.give_up(Cause::Hook),
        }
    }

    fn fail(&mut self, rules: &Rules, retry_after: Option<Duration>, at: Moment) -> Next {
        let asked = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        if at.outage {
            return Next::SendAt(after(at.now, asked));
        }
        self.failures = self.failures.saturating_add(1);
        let wait = rules.retry.jittered_delay(self.failures, at.random);
        wait.map_or(Next::Exhausted, |wait| Next::SendAt(after(at.now, wait.max(asked))))
    }

    fn raise_doubt(&mut self, now: Timestamp) -> &mut Doubt {
        let (start, end) = self.attempt.unwrap_or((now, now));
        let doubt = self.doubt.get_or_insert(Doubt::new(Some(start), end, now));
        doubt.until = doubt.until.max(end);
        doubt
    }

    fn clear_doubt(&mut self, rules: &Rules, next: Next, as_of: Timestamp, now: Timestamp) {
        self.doubt = None;
        self.cleared_at = Some(as_of);
        self.plan(rules, next, now);
    }

    fn plan(&mut self, rules: &Rules, next: Next, now: Timestamp) {
        let Some(doubt) = &mut self.doubt else {
            return match next {
                Next::SendAt(due) => self.wait(State::RetryWaiting, due.max(now)),
                Next::Exhausted => self.give_up(Cause::Exhausted),
                Next::Refused => self.give_up(Cause::Refused),
            };
        };
        doubt.next = next;
        let doubt = *doubt;
        match (rules.lookup, doubt.resend_at(rules, now)) {
            // "Delivered" can be trusted at any time, so the first lookup does not wait for `after`.
            (Some(lookup), _) => self.wait(doubt.state(), after(now, FIRST_POLL.min(lookup.after))),
            (None, Some(due)) => self.wait(State::RetryWaiting, due),
            (None, None) => self.give_up(Cause::Unknown),
        }
    }

    fn wait(&mut self, state: State, due: Timestamp) {
        (self.state, self.due, self.cause) = (state, Some(due), None);
    }

    fn give_up(&mut self, cause: Cause) {
        (self.state, self.due, self.cause) = (State::Critical, None, Some(cause));
    }

    fn close(&mut self, state: State) {
        *self = Self { state, failures: self.failures, hook_failures: self.hook_failures, ..Self::default() };
    }
}

impl Doubt {
    fn new(since: Option<Timestamp>, until: Timestamp, now: Timestamp) -> Self {
        Self { since, until, accepted: false, unsettled: false, first_poll: None, polls: 0, next: Next::SendAt(now) }
    }

    fn heard(&mut self, accepted: bool) {
        (self.accepted, self.unsettled) = (self.accepted || accepted, accepted);
    }

    fn state(&self) -> State {
        if self.accepted { State::Accepted } else { State::InDoubt }
    }

    /// Whether the provider would still recognise a repeat that ends at `end`.
    fn may_resend(&self, rules: &Rules, end: Timestamp) -> bool {
        // A repeat can be applied late too, so it must have settled inside the window.
        let applied_by = after(end, rules.lookup.map_or(Duration::ZERO, |lookup| lookup.after));
        !self.accepted
            && self.since.zip(rules.idempotent).is_some_and(|(since, window)| applied_by < after(since, window))
    }

    fn resend_at(&self, rules: &Rules, now: Timestamp) -> Option<Timestamp> {
        let Next::SendAt(due) = self.next else { return None };
        Some(due.max(now)).filter(|due| self.may_resend(rules, after(*due, rules.timeout)))
    }
}
