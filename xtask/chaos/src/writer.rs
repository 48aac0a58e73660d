//! Another program, which commits numbered events with rows of its own, and rolls some back.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use crate::{
    Result,
    world::{World, is_outage},
};

const TRANSACTIONS_A_SECOND: u32 = 10;
const KEYS: u32 = 200;

/// A key's first part is its topic.
const WRITE: &str = "with new as (insert into orders select * from unnest($1::bigint[], $2::text[]) returning *)
    insert into recoup_outbox (topic, partition_key, payload)
    select split_part(key, '/', 1), key, number::text from new order by new.number";

/// Ends once it is calm. The table `orders` says what was committed, even where a crash hid that from us.
pub(crate) async fn write(world: Arc<World>) -> Result {
    let (mut dice, mut numbers) = (world.options.dice("writer", 0), 0_i64..);
    while !world.is_calm.load(Ordering::Relaxed) {
        let size = dice.u32(1..2 * world.options.events / TRANSACTIONS_A_SECOND);
        let numbers: Vec<_> = numbers.by_ref().take(size as usize).collect();
        let keys: Vec<_> = numbers.iter().map(|_| key(&mut dice)).collect();
        let commits = dice.u8(..10) > 0;
        let written = async {
            let mut tx = world.database.begin().await?;
            sqlx::query(WRITE).bind(numbers).bind(keys).execute(&mut *tx).await?;
            // Meanwhile later ids commit, which a relay must not take for the end.
            tokio::time::sleep(Duration::from_secs(1) / TRANSACTIONS_A_SECOND).await;
            if commits { tx.commit().await } else { tx.rollback().await }
        };
        match written.await {
            Err(error) if !is_outage(&error) => return Err(error.into()),
            Err(_) => tokio::time::sleep(Duration::from_secs(1) / TRANSACTIONS_A_SECOND).await,
            Ok(()) => {}
        }
    }
    Ok(())
}

/// The low keys are the busy ones.
fn key(dice: &mut fastrand::Rng) -> String {
    let most = dice.u32(..KEYS);
    format!("{}/{}", if dice.bool() { "shop" } else { "orders" }, dice.u32(..=most))
}
