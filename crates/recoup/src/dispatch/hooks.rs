//! Runs the hooks of items that close together, each hook once for all the items that share it.

use std::time::Duration;

use recoup_store::{NewEvent, Tx};

use super::{Change, Terms, read_row};
use crate::{Error, Hook, Map, Result, Row, Text, Value, define::Values, duration};

/// A hook that waits on a lock must not hold every other outcome up.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Hooks that take longer together, plus as much again for every 200, are tried in halves.
const SHARED_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Hooks<'a> {
    calls: Vec<Call<'a>>,
    timeout: Duration,
}

struct Call<'a> {
    terms: &'a Terms,
    hook: &'a Hook,
    /// What it sees besides the run's variables and the row.
    more: Map,
    row: (Vec<Text>, Vec<Value>),
}

impl<'a> Hooks<'a> {
    pub(super) fn of(changes: &'a [Change]) -> Result<Self> {
        let call = |change: &'a Change| {
            let (terms, hook) = change.hook()?;
            let made =
                || Ok(Call { terms, hook, more: vars_of(change)?, row: read_row(&change.item)?.into_iter().unzip() });
            Some(made())
        };
        let timeout = if changes.len() == 1 { TIMEOUT } else { SHARED_TIMEOUT * (200 + changes.len() as u32) / 200 };
        Ok(Self { calls: changes.iter().filter_map(call).collect::<Result<_>>()?, timeout })
    }

    pub(super) fn events(&self) -> Result<Vec<NewEvent>> {
        let emits = self.calls.iter().flat_map(|call| call.hook.emit.iter().map(move |emit| (call, emit)));
        emits.map(|(call, emit)| emit.render(call.values(), &call.terms.run)).collect()
    }

    pub(super) async fn run_sql(&self, tx: &mut Tx) -> Result<()> {
        let all = async {
            for calls in self.calls.chunk_by(|a, b| std::ptr::eq(a.hook, b.hook)) {
                if let Some(sql) = &calls[0].hook.sql {
                    sql.run(tx, &calls.iter().map(Call::values).collect::<Vec<_>>()).await?;
                }
            }
            Ok(())
        };
        tokio::time::timeout(self.timeout, all).await.unwrap_or_else(|_| {
            tx.abandon();
            Err(Error::failed(format!("it took longer than {}", duration::format(self.timeout))))
        })
    }
}

impl Call<'_> {
    fn values(&self) -> Values<'_> {
        let row = Row { columns: &self.row.0, values: &self.row.1 };
        Values { vars: &self.terms.vars, more: Some(&self.more), row: Some(row) }
    }
}

fn vars_of(Change { item, response, .. }: &Change) -> Result<Map> {
    let kept = || item.response.as_deref().map(Value::from_json).transpose();
    let response = response.clone().map_or_else(kept, |response| Ok(Some(response)))?;
    let own = [("key", item.key.as_str().into()), ("idempotency_key", item.idempotency_key.as_str().into())];
    let response = response.filter(|response| !response.is_null()).map(|response| ("response", response));
    Ok(own.into_iter().chain(response).map(|(name, value)| (name.into(), value)).collect())
}
