//! What a reply means. Whatever is not certain is unknown.

use super::{
    Lookup, Outcomes,
    redact::Secrets,
    response::{Answer, scrub},
    vars::{self, check_name},
};
use crate::{
    Error, Expression, Map, Result, Scope, Value,
    define::Under,
    handler::{Finding, Outcome, Reply},
};

pub(super) const NOT_APPLIED: Outcome = Outcome::NotApplied { retry_after: None };

/// The conditions on the replies to one kind of request.
pub(super) struct Rules<T> {
    conditions: Vec<(&'static str, Expression, T)>,
    unknown: T,
}

impl Rules<Outcome> {
    pub(super) fn of_sends(outcomes: &Outcomes) -> Result<Self> {
        let conditions = [
            ("delivered", outcomes.delivered.as_ref(), Outcome::Delivered),
            ("accepted", outcomes.accepted.as_ref(), Outcome::Accepted),
            ("retry", outcomes.retry.as_ref(), NOT_APPLIED),
            ("refused", outcomes.refused.as_ref(), Outcome::Refused),
            ("unknown", outcomes.unknown.as_ref(), Outcome::Unknown),
        ];
        Self::new(&conditions, Outcome::Unknown)
    }

    pub(super) fn outcome(&self, answer: Answer, vars: &Map, secrets: &Secrets) -> Reply<Outcome> {
        let (retry_after, is_sound) = (answer.retry_after, answer.flaw.is_none());
        let by_status = match answer.status {
            // A gateway gives these before it passes a request on, often as a web page.
            401 | 429 => NOT_APPLIED,
            // But a firewall's 403 page may stand in for a reply that it blocked.
            403 if is_sound => NOT_APPLIED,
            408 | 409 => Outcome::Unknown,
            400..500 if is_sound => Outcome::Refused,
            _ => Outcome::Unknown,
        };
        let mut reply = self.judge(answer, by_status, vars, secrets);
        reply.verdict = match (reply.verdict, retry_after) {
            (NOT_APPLIED, _) => Outcome::NotApplied { retry_after },
            (Outcome::Unknown, Some(wait)) => Outcome::UnknownAndBusy(wait),
            (verdict, _) => verdict,
        };
        reply
    }
}

impl Rules<Finding> {
    pub(super) fn of_lookups(lookup: &Lookup) -> Result<Self> {
        let conditions = [
            ("delivered", Some(&lookup.delivered), Finding::Delivered),
            ("absent", Some(&lookup.absent), Finding::Absent),
            ("accepted", lookup.accepted.as_ref(), Finding::Accepted),
            ("refused", lookup.refused.as_ref(), Finding::Refused),
        ];
        Self::new(&conditions, Finding::Unknown)
    }

    pub(super) fn finding(&self, mut answer: Answer, vars: &Map, secrets: &Secrets) -> Reply<Finding> {
        // Or a loose `absent`, such as `response.status != 200`, would pay again in an outage.
        if matches!(answer.status, 300..=399 | 401 | 403 | 408 | 429 | 500..) {
            answer.flaw = Some("the lookup failed".to_owned());
        }
        self.judge(answer, Finding::Unknown, vars, secrets)
    }
}

impl<T: Copy> Rules<T> {
    fn new(conditions: &[(&'static str, Option<&Expression>, T)], unknown: T) -> Result<Self> {
        let given =
            conditions.iter().filter_map(|&(name, condition, verdict)| Some((name, condition?.clone(), verdict)));
        let conditions: Vec<_> = given.collect();
        conditions.iter().try_for_each(|(name, condition, _)| check(condition).under(name))?;
        Ok(Self { conditions, unknown })
    }

    /// Whether a condition may use `name`.
    pub(super) fn mention(&self, name: &str) -> bool {
        self.conditions.iter().any(|(_, condition, _)| condition.source().contains(name))
    }

    fn judge(&self, answer: Answer, by_status: T, vars: &Map, secrets: &Secrets) -> Reply<T> {
        let mut seen = Map::from([("response".into(), answer.response)]);
        let tested = if answer.flaw.is_some() { Ok(None) } else { self.test(Scope::new(vars).with(&seen)) };
        scrub(&mut seen[0], secrets);
        let (verdict, remark) = match tested {
            Ok(verdict) => (verdict.unwrap_or(by_status), answer.flaw),
            // The first error may quote part of a secret, so the one to keep is that of the scrubbed reply.
            Err(_) => (self.unknown, self.test(Scope::new(vars).with(&seen)).err().map(|error| error.to_string())),
        };
        let response = std::mem::take(&mut seen[0]);
        let text = response.get("text").and_then(Value::as_str).unwrap_or_default();
        let note = match remark {
            Some(remark) => format!("{} ({remark}) {text}", answer.status),
            None => format!("{} {text}", answer.status),
        };
        Reply { verdict, note: secrets.note(note.trim_end()), response }
    }

    fn test(&self, scope: Scope<'_>) -> Result<Option<T>> {
        let mut found = None;
        for (name, condition, verdict) in &self.conditions {
            if condition.test(scope).under(name)?
                && let Some((other, _)) = found.replace((name, *verdict))
            {
                return Err(Error::invalid(format!("both `{other}` and `{name}` hold")));
            }
        }
        Ok(found.map(|(_, verdict)| verdict))
    }
}

fn check(condition: &Expression) -> Result<()> {
    let names = [vars::OF_ITEMS, &["response"]].concat();
    condition.references().iter().try_for_each(|path| match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["response", "headers", name, ..] if name.contains(char::is_uppercase) => {
            Err(Error::usage(format!("headers are named in lower case: write `{}`", name.to_lowercase())))
        }
        ["response", field, ..] => check_name("field of `response`", field, &["status", "json", "text", "headers"]),
        [name, ..] => check_name("name", name, &names),
        [] => Ok(()),
    })
}
