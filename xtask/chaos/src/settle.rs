//! After the last fault: waits until the work is done, or nothing moves any more.

use std::{sync::atomic::Ordering, time::Instant};

use tokio::task::JoinSet;

use crate::{PATIENCE, POLL, Result, history::Ending, lock, now, world::World};

pub(crate) async fn settle(world: &World, mut work: JoinSet<Result>) -> Result<Ending> {
    world.is_calm.store(true, Ordering::Relaxed);
    world.nodes.start_all().await?;
    let calm_at = now();
    // The engine's word only ends the wait. The checkers judge whether it was true.
    let open = format!(
        "select name, count from (values
            ('items', (select count(*) from recoup_open_item)),
            ('events', (select count(*) from recoup_outbox_open)),
            ('alerts', (select count(*) from recoup_alert_open)),
            ('outages', (select count(*) from recoup_incident where resolved_at is null and cause like 'outage:%')),
            ('runs', (select count(*) from recoup_run where logical_time <= {calm_at}
                and state not in ('success', 'failed', 'cancelled'))),
            ('schedules', (select 1 - least(count(*), 1) from fires where micros(logical_time) > {calm_at}))
        ) open (name, count) where count > 0"
    );
    let (mut left, mut moved_at) = (Vec::new(), Instant::now());
    let stuck = loop {
        while let Some(ended) = work.try_join_next() {
            ended??;
        }
        let mut now_left: Vec<(String, i64)> = world.query(&open).await?;
        now_left.extend((!work.is_empty()).then(|| ("callers".to_owned(), work.len() as i64)));
        if now_left.is_empty() {
            break None;
        } else if now_left != left {
            (left, moved_at) = (now_left, Instant::now());
        } else if moved_at.elapsed() > PATIENCE {
            break Some(left.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", "));
        }
        tokio::time::sleep(10 * POLL).await;
    };
    work.shutdown().await;
    world.nodes.start_all().await?;
    world.nodes.stop_all().await;
    Ok(Ending { calm_at, stuck, deaths: lock(&world.nodes.deaths).clone() })
}
