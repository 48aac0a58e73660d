//! What is frozen on an item when it is released, so that editing the configuration changes no payment under way.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use recoup_store::{Item, NewItem, to_json};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Decimal, Error, Hook, Map, Result, Template, Text, Value,
    engine::{Shared, read},
};

/// Changing it would change every idempotency key.
const KEY_NAMESPACE: Uuid = Uuid::from_u128(0x6f1c_52d4_9a0b_4c87_b3e5_2d71_80c4_a9e6);
/// No column can have this name.
pub(crate) const PAST: &str = "\0past";
const MOST_CACHED: usize = 1000;

/// What the items of one release have in common.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub run: String,
    pub vars: Map,
    pub body: Option<Template>,
    /// The column that holds the item's money.
    pub amount: Option<Text>,
    /// What an amended row must still meet.
    pub require: Vec<String>,
    pub on_delivered: Option<Hook>,
    pub on_refused: Option<Hook>,
}

#[derive(Default)]
pub(crate) struct TermsCache(Mutex<HashMap<i64, Arc<Terms>>>);

impl TermsCache {
    /// An item's terms. One that no batch released has none.
    pub(crate) async fn of(&self, shared: &Shared, item: &Item) -> Result<Option<Arc<Terms>>> {
        let Some(id) = item.release else { return Ok(None) };
        if let Some(terms) = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&id) {
            return Ok(Some(Arc::clone(terms)));
        }
        let release = read!(shared, |tx| tx.release(id).await)?;
        let terms: Arc<Terms> = serde_json::from_str(&release.terms).map_err(|error| unreadable(item, error))?;
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cached.len() >= MOST_CACHED {
            cached.clear();
        }
        cached.insert(id, Arc::clone(&terms));
        Ok(Some(terms))
    }
}

/// The UUID that a provider knows the item by. It depends on nothing but the destination's name and the key.
pub(crate) fn idempotency_key(destination: &str, key: &str) -> String {
    Uuid::new_v5(&KEY_NAMESPACE, format!("{destination}\n{key}").as_bytes()).to_string()
}

pub(crate) fn new_item(destination: &str, key: String, body: &Value, row: &Map, amount: Option<Decimal>) -> NewItem {
    let body = body.to_json();
    let digest = digest_of(&body);
    NewItem {
        number: 0,
        idempotency_key: idempotency_key(destination, &key),
        key,
        digest,
        body,
        row: to_json(row),
        amount,
    }
}

pub(crate) fn digest_of(body: &str) -> String {
    blake3::hash(body.as_bytes()).to_hex()[..32].to_owned()
}

/// The row that an item came from.
pub(crate) fn read_row(item: &Item) -> Result<Map> {
    let mut row = read_row_and_past(item)?;
    row.shift_remove(PAST);
    Ok(row)
}

/// The same, and under [`PAST`] the rows and bodies that amendments have replaced. The key may still hold their values.
pub(crate) fn read_row_and_past(item: &Item) -> Result<Map> {
    serde_json::from_str(&item.row).map_err(|error| unreadable(item, error))
}

/// What to keep under [`PAST`] when an amendment replaces the item's row and body.
pub(crate) fn past_with_present(item: &Item) -> Result<Value> {
    let mut row = read_row_and_past(item)?;
    let mut past = if let Some(Value::List(past)) = row.shift_remove(PAST) { past } else { Vec::new() };
    past.push(Value::map([("body", Value::from_json(&item.body)?), ("", row.into())]));
    Ok(past.into())
}

fn unreadable(item: &Item, error: serde_json::Error) -> Error {
    Error::failed(format!("the store's record of item {} cannot be read: {error}", item.id))
}
