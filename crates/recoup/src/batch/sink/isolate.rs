//! Finds the rows that a database refuses, by halving. A few bad rows cost a few savepoints each, not one per row.

use async_trait::async_trait;

use crate::{
    Error, ErrorKind, Result, Value,
    batch::{Rejection, Tx},
};

/// Chunks in a row that must be clean before the next is again written with no precaution.
const CLEAN_STREAK: u32 = 8;

/// A write that succeeds or fails as a whole.
#[async_trait]
pub(super) trait SetWrite: Send + Sync {
    /// Writes all `rows`. If `careful`, it may leave out some that it can tell will fail, and give those.
    async fn write_all(&mut self, tx: &mut Tx, rows: &[&[Value]], careful: bool) -> Result<Vec<(usize, Rejection)>>;

    /// Has a closer look at why one row failed.
    async fn explain(&self, _tx: &mut Tx, _row: &[Value], rejection: Rejection) -> Result<Rejection> {
        Ok(rejection)
    }
}

/// Writes chunks with no precaution for as long as that works.
#[derive(Default)]
pub(super) struct Isolator {
    careful_for: u32,
}

impl Isolator {
    pub(super) async fn write(
        &mut self,
        sink: &mut impl SetWrite,
        tx: &mut Tx,
        rows: &[&[Value]],
    ) -> Result<Vec<(usize, Rejection)>> {
        if self.careful_for == 0 {
            return sink.write_all(tx, rows, false).await.map_err(|error| match Rejection::for_error(&error) {
                Some(_) => {
                    self.careful_for = CLEAN_STREAK;
                    Error::new(ErrorKind::Transient, format!("the chunk has a bad row: {error}"))
                }
                None => error,
            });
        }
        let (mut rejected, mut parts) = (Vec::new(), vec![(0, rows)]);
        while let Some((start, part)) = parts.pop() {
            tx.savepoint().await?;
            let rejection = match sink.write_all(tx, part, true).await {
                Ok(found) => {
                    tx.end_savepoint(true).await?;
                    rejected.extend(found.into_iter().map(|(at, rejection)| (start + at, rejection)));
                    continue;
                }
                Err(error) => Rejection::for_error(&error).filter(|_| !part.is_empty()).ok_or(error)?,
            };
            tx.end_savepoint(false).await?;
            if let [row] = part {
                rejected.push((start, sink.explain(tx, row, rejection).await?));
            } else {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([(start + first.len(), second), (start, first)]);
            }
        }
        self.careful_for = if rejected.is_empty() { self.careful_for - 1 } else { CLEAN_STREAK };
        Ok(rejected)
    }
}
