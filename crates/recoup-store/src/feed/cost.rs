//! A poll must cost the same however long the table's history and backlog are.

use std::time::Duration;

use recoup_core::{
    Result,
    feed::{Mapping, Preset},
};

use super::{Mark, OutboxTable, Seen, catalog::Vendor};
use crate::{
    Database, Tx,
    cost::{cost_of, own_server},
    transact,
};

/// Far above a few lookups, and far below a pass over any of the three statuses.
const LIMIT: i64 = 2500;
/// The statistics are gathered while every row is new. Then the oldest are sent, and most others set aside.
const FILL: &str = "
    create table outbox (id bigint primary key, status varchar(20), payload text, created_at text);
    create index pending on outbox (status, id);
    insert into outbox select * from (with recursive c(i) as (select 0 union all select i + 1 from c where i < 199)
        select 200 * a.i + b.i as id, 'INIT' as status, 'p' as payload, 'noon' as created_at from c a, c b) n;
    {analyze};
    update outbox set status = case when id < 15000 then 'SEND_SUCCESS' else 'SEND_FAIL' end where id < 30000";

async fn check(url: &str) -> Result<()> {
    let database = Database::connect(url, "".as_ref(), 1, Duration::from_secs(600)).await?;
    let fill = async |tx: &mut Tx| {
        let analyze = if Vendor::of(tx) == Vendor::Mysql { "analyze table outbox" } else { "analyze outbox" };
        tx.script(&FILL.replace("{analyze}", analyze)).await.map(drop)
    };
    transact!(database.repeatable(), |tx| fill(tx).await)?;
    let mapping = Mapping { topic: Some("t".into()), ..Preset::Plain.into() };
    let table = OutboxTable::open(&database, "shop", &mapping, false).await?;
    let far = Seen { row: "29990".into(), order: "29990".into(), is_new: false };
    for (failed_after, first) in [(None, "30000"), (Some(None), "15000"), (Some(Some(&far)), "29991")] {
        // The first reader marks the index entries of old versions, so that no later one visits them.
        assert_eq!(table.scan(failed_after, 10).await?[0].row, first);
        let scan = async |tx: &mut Tx| table.scan_on(tx, failed_after, 10).await.map(drop);
        let cost = cost_of(&mut database.read().await?, scan).await?;
        assert!((1..LIMIT).contains(&cost), "the scan from {first} costs {cost}");
    }
    let mark = Mark::Status { value: "SEND_SUCCESS".into(), attempts: 0, last_error: None };
    let write = async |tx: &mut Tx| table.write(tx, &mark, &["15000", "39999"]).await;
    let cost = cost_of(&mut database.repeatable().begin().await?, write).await?;
    assert!((1..LIMIT).contains(&cost), "a mark costs {cost}");
    Ok(())
}

#[tokio::test]
async fn on_sqlite() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    check(&format!("sqlite:{}/shop.db", folder.path().display())).await
}

#[tokio::test]
async fn on_postgres() -> Result<()> {
    let server = own_server();
    check(&server.new_database()).await
}

#[tokio::test]
async fn on_mariadb() -> Result<()> {
    check(&testbed::mariadb_url()).await
}
