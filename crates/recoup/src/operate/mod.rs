//! What an operator can do. Each command needs a reason, is audited, and changes only what it saw.

mod destinations;
mod events;
mod items;
mod runs;

pub use destinations::Imported;
pub use events::EventCommand;
pub use items::{Amendment, Effect, ItemCommand, Refusal};
use recoup_store::{AuditEntry, transact};

pub use crate::dispatch::Leftovers;
use crate::{Engine, Error, Result, engine::Shared};

/// Who gives a command, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Order {
    operator: String,
    why: String,
}

impl Order {
    /// An order for the audit trail.
    ///
    /// # Errors
    /// If `why` is blank.
    pub fn new(operator: &str, why: &str) -> Result<Self> {
        if why.trim().is_empty() {
            return Err(Error::usage("give a reason with --why; it goes into the audit trail"));
        }
        Ok(Self { operator: operator.to_owned(), why: why.trim().to_owned() })
    }

    fn entry(&self, shared: &Shared, command: &str, target: impl Into<String>) -> AuditEntry {
        let (operator, why) = (self.operator.clone(), self.why.clone());
        AuditEntry { at: shared.clock.now(), operator, command: command.to_owned(), target: target.into(), why }
    }
}

impl Engine {
    /// Closes an open incident by hand, so that its next occurrence pages again.
    ///
    /// # Errors
    /// If no open incident has this id, or the store fails.
    pub async fn close_incident(&self, id: i64, order: &Order) -> Result<()> {
        let shared = &self.0;
        transact!(shared.node().await?.step(), |tx| {
            let missing = || Error::usage(format!("there is no open incident {id}"));
            let seen = tx
                .incidents(false, usize::MAX)
                .await?
                .into_iter()
                .find(|incident| incident.id == id)
                .ok_or_else(missing)?;
            let incident =
                tx.lock_incident(&seen.cause).await?.filter(|incident| incident.id == id).ok_or_else(missing)?;
            tx.clear_alarm(None, &incident.cause).await?;
            tx.audit(&order.entry(shared, "incidents close", format!("incident {id}"))).await?;
            shared.resolve(tx, incident, &format!("Closed by {}: {}", order.operator, order.why)).await
        })?;
        shared.new_events.send_replace(());
        Ok(())
    }
}
