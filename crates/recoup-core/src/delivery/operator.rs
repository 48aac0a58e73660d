//! What a person may do to a delivery. Each refusal says why, and changes nothing.

use jiff::Timestamp;

use super::{Delivery, Rules, State};
use crate::{Error, Result, duration::after};

impl Delivery {
    /// Sends it again now, with a fresh set of retries. If only its hook failed, runs only the hook again.
    ///
    /// # Errors
    /// If it is closed or in flight, or in doubt without the person's word that it was `not_applied`.
    pub fn retry(&mut self, rules: &Rules, not_applied: bool, now: Timestamp) -> Result<()> {
        self.ensure_idle()?;
        if self.closing.is_some() {
            self.hook_failures = 0;
            self.wait(State::HookFailed, now);
            return Ok(());
        }
        self.ensure_not_applied(rules, not_applied, now)?;
        self.failures = 0;
        self.wait(if self.state == State::Pending { State::Pending } else { State::RetryWaiting }, now);
        Ok(())
    }

    /// Checks that what is sent may be changed.
    ///
    /// # Errors
    /// Unless it is open and certainly not applied.
    pub fn ensure_amendable(&self) -> Result<()> {
        self.ensure_unsettled()?;
        match self.doubt {
            Some(_) => Err(Error::usage("it may have been applied, so it cannot be changed; look it up first")),
            None => Ok(()),
        }
    }

    /// Checks that the provider may be asked about it.
    ///
    /// # Errors
    /// If it is closed, in flight, or waits only for its hook.
    pub fn ensure_unsettled(&self) -> Result<()> {
        self.ensure_idle()?;
        match self.closing {
            Some(state) => Err(Error::usage(format!("it is {state} already, and only its hook is outstanding"))),
            None => Ok(()),
        }
    }

    /// Closes it on the person's word that it was applied. If only its hook failed, closes it as it was.
    ///
    /// # Errors
    /// If it is closed or in flight.
    pub fn resolve(&mut self) -> Result<()> {
        self.ensure_idle()?;
        self.close(self.closing.unwrap_or(State::Resolved));
        Ok(())
    }

    /// Gives it up.
    ///
    /// # Errors
    /// If it is closed, in flight or applied, or in doubt without the person's word that it was `not_applied`.
    pub fn discard(&mut self, rules: &Rules, not_applied: bool, now: Timestamp) -> Result<()> {
        self.ensure_unsettled()?;
        self.ensure_not_applied(rules, not_applied, now)?;
        self.close(State::Discarded);
        Ok(())
    }

    /// Closes it for a cancelled run if it is certainly not applied, and says whether it did.
    pub fn withdraw(&mut self) -> bool {
        let safe = self.ensure_amendable().is_ok();
        if safe {
            self.close(State::Withdrawn);
        }
        safe
    }

    /// Checks that no request for it is under way.
    ///
    /// # Errors
    /// If it is closed or in flight.
    pub fn ensure_idle(&self) -> Result<()> {
        match self.state {
            State::InFlight => Err(Error::usage("it is being sent; wait for the outcome")),
            state if state.is_open() => Ok(()),
            state => Err(Error::usage(format!("it is {state} already"))),
        }
    }

    fn ensure_not_applied(&mut self, rules: &Rules, confirmed: bool, now: Timestamp) -> Result<()> {
        let Some(doubt) = self.doubt else { return Ok(()) };
        if !confirmed {
            return Err(Error::usage("it may have been applied; ask the provider, then add --confirm-not-applied"));
        }
        if self.state == State::Accepted || doubt.unsettled {
            return Err(Error::usage("the provider has accepted it and may still settle it; look it up again"));
        }
        let settled_at = after(doubt.until, rules.lookup.map(|lookup| lookup.after).unwrap_or_default());
        if now < settled_at {
            return Err(Error::usage(format!("the provider may still apply it until {settled_at:.0}; ask again then")));
        }
        self.doubt = None;
        self.cleared_at = Some(now);
        Ok(())
    }
}
