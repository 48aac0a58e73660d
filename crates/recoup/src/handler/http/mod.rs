//! A destination that is an HTTP API.

mod client;

use crate::{Expression, LookupRules, Secret};

/// An HTTP API. By default an item is a POST of its JSON body, with an `Idempotency-Key` header.
#[derive(Debug, Clone, Default)]
pub struct Http {
    /// A template. It sees `key`, `idempotency_key` and `body`, each percent-encoded.
    pub url: Secret,
    /// What replies mean.
    pub outcomes: Outcomes,
    /// How to ask whether an item was applied.
    pub lookup: Option<Lookup>,
}

/// Conditions on `response`. If none holds, the status decides; if two do, the outcome is unknown.
#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    /// Applied. Items need it, since many providers answer a failure with 200.
    pub delivered: Option<Expression>,
    /// Taken on, to be settled later. It is then looked up, and never sent again.
    pub accepted: Option<Expression>,
    /// Certainly not applied, and worth another try.
    pub retry: Option<Expression>,
    /// Certainly not applied, and never will be.
    pub refused: Option<Expression>,
}

/// A request that tells whether an item was applied.
#[derive(Debug, Clone)]
pub struct Lookup {
    /// A template, like [`Http::url`].
    pub url: Secret,
    /// Applied.
    pub delivered: Expression,
    /// The provider has never applied it. A wrong URL answers 404 too, so ask for more than the status.
    pub absent: Expression,
    /// Taken on, and not settled yet.
    pub accepted: Option<Expression>,
    /// Taken on, and then failed for good.
    pub refused: Option<Expression>,
    /// How far it is trusted.
    pub rules: LookupRules,
}
