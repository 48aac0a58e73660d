//! Keeps the outbox's floor just below its oldest new event, so that claims stay cheap beside a long transaction.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use recoup_store::{Queue, Writers, transact};

use crate::{
    Result,
    engine::{Shared, read},
};

/// So many dead entries cost a claim less than a commit does.
const LEAST_RISE: i64 = 500;
const BETWEEN_LOOKS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// A look below the floor costs more the longer a transaction is open, so it gets a share of the time.
const BETWEEN_FULL_LOOKS: (Duration, u32) = (Duration::from_secs(10), 100);

pub(super) async fn keep_up(shared: Arc<Shared>) {
    let looks = async {
        let (mut earlier, mut pause) = (None, BETWEEN_LOOKS.0);
        let mut full_look = Instant::now() + BETWEEN_FULL_LOOKS.0;
        loop {
            tokio::time::sleep(pause).await;
            match look(&shared, &mut earlier, &mut full_look).await {
                Ok(None) => return,
                Ok(Some(true)) => pause = BETWEEN_LOOKS.0,
                Ok(Some(false)) => pause = pause.mul_f32(1.2).min(BETWEEN_LOOKS.1),
                Err(error) => {
                    tracing::debug!("the outbox's floor: {error}");
                    (earlier, pause) = (None, BETWEEN_LOOKS.1);
                }
            }
        }
    };
    let mut stopping = shared.stopping.subscribe();
    tokio::select! {
        () = looks => {}
        _ = stopping.wait_for(|stopping| *stopping) => {}
    }
}

/// Whether it has raised the floor. `None` if the store has none.
async fn look(shared: &Shared, earlier: &mut Option<Writers>, full_look: &mut Instant) -> Result<Option<bool>> {
    let began = Instant::now();
    if began >= *full_look {
        if read!(shared, |tx| tx.has_event_below_floor(Queue::Outbox).await)? {
            transact!(shared.store.repeatable(), |tx| tx.drop_floor(Queue::Outbox).await)?;
            *earlier = None;
        }
        *full_look = began + (began.elapsed() * BETWEEN_FULL_LOOKS.1).max(BETWEEN_FULL_LOOKS.0);
    }
    let Some(now) = read!(shared, |tx| tx.event_writers(Queue::Outbox).await)? else { return Ok(None) };
    if earlier.as_ref().is_some_and(|earlier| !earlier.have_ended_by(&now)) {
        return Ok(Some(false));
    }
    let floor = now.floor;
    let Some(ended) = earlier.replace(now).filter(|ended| ended.newest >= floor + LEAST_RISE) else {
        return Ok(Some(false));
    };
    let highest = read!(shared, |tx| tx.highest_floor(Queue::Outbox, floor, &ended).await)?;
    if highest >= floor + LEAST_RISE {
        transact!(shared.store.repeatable(), |tx| tx.raise_floor(Queue::Outbox, floor, highest, &ended).await)?;
    }
    Ok(Some(highest >= floor + LEAST_RISE))
}
