//! The rows of `load` into MariaDB, with their receipts, beside bare inserts.

use std::time::Instant;

use recoup::sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, query_scalar};
use testbed::Mariadb;

use crate::{
    Result, ensure_equal,
    load::{PIPELINE, TABLE, row, write_input},
    report::Figures,
    site::Site,
};

const ROWS_PER_INSERT: usize = 1000;

pub(crate) fn beside_bare(site: &Site, rows: u64) -> Result<Figures> {
    write_input(site, rows, false)?;
    let mut peak = 0.0;
    let seconds = on_fresh_server(rows, async |url, _| {
        let pipeline = PIPELINE.replace("table: payment", "table: payment, database: books");
        site.write("recoup.yaml", [pipeline, format!("databases: {{ books: '{url}' }}")])?;
        site.recoup(&["migrate"], "")?;
        let cost = site.recoup(&["run", "load"], "")?;
        peak = cost.peak_megabytes;
        Ok(cost.seconds)
    })?;
    let bare_seconds = on_fresh_server(rows, async |_, connection| insert(connection, rows).await)?;
    Ok(vec![
        ("rows/s", rows as f64 / seconds),
        ("rows/s of multi-row inserts", rows as f64 / bare_seconds),
        ("% of that", 100.0 * bare_seconds / seconds),
        ("peak MB", peak),
    ])
}

/// Each load has a server to itself, so that neither pays for flushing the other's pages.
fn on_fresh_server(rows: u64, load: impl AsyncFnOnce(&str, &mut MySqlConnection) -> Result<f64>) -> Result<f64> {
    let server = Mariadb::start_with(&[("innodb_buffer_pool_size", "1G"), ("innodb_log_file_size", "1G")]);
    let url = server.new_database();
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut connection = MySqlConnection::connect(&url).await?;
        connection.execute(AssertSqlSafe(TABLE.replace(" text", " varchar(20)"))).await?;
        let seconds = load(&url, &mut connection).await?;
        let count: i64 = query_scalar("select count(*) from payment").fetch_one(&mut connection).await?;
        ensure_equal("rows", count, rows as i64).map(|()| seconds)
    })
}

/// One transaction of statements that are in memory already.
async fn insert(connection: &mut MySqlConnection, rows: u64) -> Result<f64> {
    let tuple = |(id, key, account, amount)| format!("({id},'{key}','{account}',{amount},'EUR','2026-01-15')");
    let tuples: Vec<_> = (0..rows).map(|n| tuple(row(n, false))).collect();
    let inserts =
        tuples.chunks(ROWS_PER_INSERT).map(|tuples| format!("insert into payment values {}", tuples.join(",")));
    let script: Vec<_> = ["begin".to_owned()].into_iter().chain(inserts).chain(["commit".to_owned()]).collect();
    let began = Instant::now();
    for statement in script {
        connection.execute(AssertSqlSafe(statement)).await?;
    }
    Ok(began.elapsed().as_secs_f64())
}
