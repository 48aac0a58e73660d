//! Which rows a batch may leave out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, named_enum};

named_enum! {
    /// Why a row was not written.
    pub enum SkipClass as "skip class" {
        /// A unique key exists already, with the same values.
        Duplicate = "duplicate",
        /// A unique key exists already, with other values.
        Conflict = "conflict",
        /// NOT NULL, CHECK or a foreign key.
        Constraint = "constraint",
        /// The row cannot be parsed or computed, or fails `require`.
        Invalid = "invalid",
    }
}

#[cfg(feature = "openapi")]
crate::enum_schema!(SkipClass as "SkipClass");

/// How many rows of each class were skipped.
pub type SkipCounts = BTreeMap<SkipClass, u64>;

/// The class and cause of one row's refusal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    /// The class.
    pub class: SkipClass,
    /// What is wrong with the row.
    pub cause: String,
}

impl Rejection {
    /// A rejection of this class.
    pub fn new(class: SkipClass, cause: impl Into<String>) -> Self {
        Self { class, cause: cause.into() }
    }

    /// The rejection that `error` amounts to if a row caused it. A lost connection, say, is no row's fault.
    pub fn for_error(error: &Error) -> Option<Self> {
        let class = match error.kind() {
            ErrorKind::Invalid => SkipClass::Invalid,
            ErrorKind::Constraint => SkipClass::Constraint,
            ErrorKind::Unique => SkipClass::Conflict,
            _ => return None,
        };
        Some(Self::new(class, error.to_string()))
    }
}

/// Decides whether a batch goes on without a row.
pub trait SkipPolicy: Send + Sync + 'static {
    /// Allows the skip, or says why not. `skipped` counts the earlier skips, across restarts.
    ///
    /// # Errors
    /// The reason, in words, why the task must fail instead.
    fn allow(&self, rejection: &Rejection, skipped: &SkipCounts) -> Result<(), String>;

    /// Its settings, as any text. A node takes partitions of a batch only if it has the same.
    fn meaning(&self) -> String {
        String::new()
    }
}

/// So many rows of each class, and none by default.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SkipLimits {
    limits: SkipCounts,
    total: u64,
}

impl SkipLimits {
    /// A limit that is never reached.
    pub const UNLIMITED: u64 = u64::MAX;

    /// Allows `limit` rows of `class`.
    #[must_use]
    pub fn allow(mut self, class: SkipClass, limit: u64) -> Self {
        self.limits.insert(class, limit);
        self
    }

    /// Caps the sum of all classes.
    #[must_use]
    pub fn total(mut self, limit: u64) -> Self {
        self.total = limit;
        self
    }
}

impl Default for SkipLimits {
    fn default() -> Self {
        Self { limits: SkipCounts::new(), total: Self::UNLIMITED }
    }
}

impl SkipPolicy for SkipLimits {
    fn meaning(&self) -> String {
        format!("{self:?}")
    }

    fn allow(&self, rejection: &Rejection, skipped: &SkipCounts) -> Result<(), String> {
        let class = rejection.class;
        let limit = self.limits.get(&class).copied().unwrap_or(0);
        if skipped.get(&class).copied().unwrap_or(0) >= limit {
            return Err(format!("`skip.{class}` allows {limit}"));
        }
        if skipped.values().sum::<u64>() >= self.total {
            return Err(format!("`skip.total` allows {}", self.total));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_of_n_allows_n() {
        let limits = SkipLimits::default().allow(SkipClass::Invalid, 3).allow(SkipClass::Duplicate, 9).total(5);
        let verdict = |class, counts: &[(SkipClass, u64)]| {
            SkipPolicy::allow(&limits, &Rejection::new(class, ""), &counts.iter().copied().collect())
        };
        assert_eq!(verdict(SkipClass::Invalid, &[(SkipClass::Invalid, 2)]), Ok(()));
        assert_eq!(verdict(SkipClass::Invalid, &[(SkipClass::Invalid, 3)]), Err("`skip.invalid` allows 3".into()));
        assert_eq!(verdict(SkipClass::Conflict, &[]), Err("`skip.conflict` allows 0".into()));
        assert_eq!(verdict(SkipClass::Invalid, &[(SkipClass::Duplicate, 5)]), Err("`skip.total` allows 5".into()));
    }
}
