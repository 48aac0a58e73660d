//! What an operator can do. Each command needs a reason, is audited, and changes only what it saw.

mod destinations;
mod events;
mod items;
mod preview;
mod runs;
mod starts;

pub use destinations::Imported;
pub use events::EventCommand;
pub use items::{Amendment, Effect, ItemCommand, Refusal};
pub use preview::Preview;
use recoup_store::AuditEntry;

pub use crate::dispatch::Leftovers;
use crate::{Error, Result, engine::Shared};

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

    /// Who gives it.
    pub fn operator(&self) -> &str {
        &self.operator
    }

    pub(crate) fn entry(&self, shared: &Shared, command: &str, target: impl Into<String>) -> AuditEntry {
        let (operator, why) = (self.operator.clone(), self.why.clone());
        AuditEntry { at: shared.clock.now(), operator, command: command.to_owned(), target: target.into(), why }
    }
}

/// `operator: reason`.
impl std::fmt::Display for Order {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.operator, self.why)
    }
}
