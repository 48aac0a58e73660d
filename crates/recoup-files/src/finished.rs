//! What is known only once every row has been read.

use std::collections::BTreeMap;

use recoup_core::{Error, Map, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{cell::Currency, fingerprint};

/// What is known only once every row has been read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    /// The declared fields of the header and trailer records. Over several files numbers are summed, and other
    /// values are the first file's.
    pub trailer: Map,
    /// Digests of the bytes that were read, for [`changed_since`](crate::changed_since).
    pub fingerprint: String,
    /// The sign or code that the amounts of a column had, by the column's name.
    pub currencies: BTreeMap<String, String>,
}

impl Finished {
    /// What one reader would have found, from what the reader of each [`Share`](crate::Share) did.
    ///
    /// # Errors
    /// If they found different currencies in a column, or different bytes in a file.
    pub fn join(shares: impl IntoIterator<Item = Self>) -> Result<Self> {
        let (mut all, mut fingerprints) = (Self::default(), Vec::new());
        for share in shares {
            add_controls(&mut all.trailer, &share.trailer)?;
            fingerprints.extend((!share.fingerprint.is_empty()).then_some(share.fingerprint));
            for (column, found) in share.currencies {
                let known = all.currencies.get(&column).unwrap_or(&found);
                let agreed = Currency::find(known).zip(Currency::find(&found)).and_then(|(a, b)| a.agree(b));
                let mixed = || format!("column `{column}` is in {known} and in {found}: currencies cannot be mixed");
                let agreed = agreed.ok_or_else(|| Error::failed(mixed()))?;
                all.currencies.insert(column, agreed.name.to_owned());
            }
        }
        if !fingerprints.is_empty() {
            all.fingerprint = fingerprint::join(&fingerprints)?;
        }
        Ok(all)
    }
}

/// Adds the header and trailer fields of later files to `sums`.
pub(crate) fn add_controls(sums: &mut Map, later: &Map) -> Result<()> {
    for (name, value) in later {
        let too_large = || Error::failed(format!("the trailers' sum of `{name}` is too large"));
        match (sums.entry(name.clone()).or_default(), value) {
            (Value::Int(sum), Value::Int(more)) => *sum = sum.checked_add(*more).ok_or_else(too_large)?,
            (Value::Decimal(sum), Value::Decimal(more)) => *sum = sum.checked_add(*more).ok_or_else(too_large)?,
            (first @ Value::Null, _) => *first = value.clone(),
            _ => {}
        }
    }
    Ok(())
}
