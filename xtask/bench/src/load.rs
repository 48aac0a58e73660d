//! Rows into a table with a sequential primary key and a scattered unique key.

use std::time::Instant;

use crate::{
    Result, ensure_equal,
    report::Figures,
    site::{Cost, Site},
};

pub(crate) const TABLE: &str =
    "create table payment (id bigint primary key, ref text not null unique, account text not null,
    amount bigint not null, currency text not null, value_date date not null)";
pub(crate) const PIPELINE: &str = "
store: ${DATABASE_URL}
pipelines:
  load:
    tasks:
      load:
        batch:
          read:
            file: in.csv
            columns: { id: integer, ref: text, account: text, amount: integer, currency: text, value_date: date }
          write: { table: payment, compare: [currency, value_date] }
          skip: { duplicate: unlimited }
          totals: [amount]
";

/// As the manual advises: one for each core of the database, and so at least two.
pub(crate) fn partitions() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8))
}

pub(crate) fn beside_bare(ours: &Site, bare: &Site, rows: u64, partitions: usize) -> Result<Figures> {
    let cost = load(ours, rows, false, partitions)?;
    prepare(bare, rows, false)?;
    let bare_seconds = if bare.is_postgres() { copy(bare)? } else { insert(bare, rows)? };
    ensure_equal("rows of the bare load", bare.sql("select count(*) from payment")?, Some(rows as i64))?;
    Ok(vec![
        ("rows/s", rows as f64 / cost.seconds),
        (
            if bare.is_postgres() { "rows/s of one COPY" } else { "rows/s of a prepared insert" },
            rows as f64 / bare_seconds,
        ),
        ("% of that", 100.0 * bare_seconds / cost.seconds),
        ("peak MB", cost.peak_megabytes),
    ])
}

pub(crate) fn with_duplicates(site: &Site, rows: u64) -> Result<Figures> {
    let cost = load(site, rows, true, 1)?;
    Ok(vec![("rows/s", rows as f64 / cost.seconds), ("peak MB", cost.peak_megabytes)])
}

fn load(site: &Site, rows: u64, duplicates: bool, partitions: usize) -> Result<Cost> {
    prepare(site, rows, duplicates)?;
    site.write("recoup.yaml", [format!("{PIPELINE}          partitions: {partitions}")])?;
    site.recoup(&["migrate"], "")?;
    let cost = site.recoup(&["run", "load"], "")?;
    let skipped = if duplicates { rows / 100 } else { 0 };
    ensure_equal("rows", site.sql("select count(*) from payment")?, Some((rows - skipped) as i64))?;
    ensure_equal("skips", site.sql("select count(*) from recoup_skip")?, Some(skipped as i64))?;
    Ok(cost)
}

pub(crate) fn row(n: u64, duplicates: bool) -> (i64, String, String, i64) {
    let reference = if duplicates && n % 100 == 99 { n - 50 } else { n };
    let scattered = reference * 2_654_435_761 % (1 << 32);
    (n as i64, format!("TX{scattered:010}"), format!("ACC{:07}", n % 100_000), (100 + n % 999_900) as i64)
}

pub(crate) fn write_input(site: &Site, rows: u64, duplicates: bool) -> Result {
    let lines = (0..rows)
        .map(|n| row(n, duplicates))
        .map(|(id, key, account, amount)| format!("{id},{key},{account},{amount},EUR,2026-01-15"));
    site.write("in.csv", ["id,ref,account,amount,currency,value_date".to_owned()].into_iter().chain(lines))
}

fn prepare(site: &Site, rows: u64, duplicates: bool) -> Result {
    write_input(site, rows, duplicates)?;
    site.sql(TABLE)?;
    site.settle()
}

fn copy(site: &Site) -> Result<f64> {
    let began = Instant::now();
    site.sql(r"\copy payment from 'in.csv' csv header")?;
    Ok(began.elapsed().as_secs_f64())
}

/// One prepared statement and one transaction, with Recoup's own settings, on rows that are in memory already.
fn insert(site: &Site, rows: u64) -> Result<f64> {
    let rows: Vec<_> = (0..rows).map(|n| row(n, false)).collect();
    let connection = site.sqlite()?;
    connection.execute_batch("pragma journal_mode = wal; pragma synchronous = full; pragma cache_size = -22000")?;
    let began = Instant::now();
    connection.execute_batch("begin")?;
    let mut insert = connection.prepare("insert into payment values (?, ?, ?, ?, ?, ?)")?;
    for (id, key, account, amount) in &rows {
        insert.execute((id, key, account, amount, "EUR", "2026-01-15"))?;
    }
    drop(insert);
    connection.execute_batch("commit")?;
    connection.close().map_err(|(_, error)| error)?;
    Ok(began.elapsed().as_secs_f64())
}
