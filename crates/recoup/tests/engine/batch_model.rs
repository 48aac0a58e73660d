//! Seeded batches with bad rows, failures and crashes always end as a simple model says.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use fastrand::Rng;
use recoup::{
    Emit, Expression, Result, RunState, Skip, SkipFilter, Sql, TaskContext, Text, Value,
    batch::{Columns, Rejection, Sink, SkipClass, SkipLimits, TableSink, Tally, Tx, Writer},
};
use tokio::sync::Notify;

use crate::world::*;

testbed::on_both_stores!(crate::world::World: batches_equal_the_model, partitions_equal_the_model);

/// Signals when a sink has written for the nth time, so that the stop races with that commit.
#[derive(Default)]
struct Tripwire {
    writes_left: AtomicI64,
    tripped: Notify,
}

struct Wired<T: ?Sized>(Arc<Tripwire>, Box<T>);

#[recoup::async_trait]
impl Sink for Wired<dyn Sink> {
    fn database(&self) -> Option<&str> {
        self.1.database()
    }

    fn check_partitions(&self, unique: &[Text]) -> Result<()> {
        self.1.check_partitions(unique)
    }

    async fn open(&self, task: &TaskContext, columns: &Columns) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Wired(Arc::clone(&self.0), self.1.open(task, columns).await?)))
    }
}

#[recoup::async_trait]
impl Writer for Wired<dyn Writer> {
    async fn write(
        &mut self,
        tx: &mut Tx,
        rows: &[&[Value]],
        position: &mut String,
    ) -> Result<Vec<(usize, Rejection)>> {
        let written = self.1.write(tx, rows, position).await;
        if self.0.writes_left.fetch_sub(1, Ordering::SeqCst) == 0 {
            self.0.tripped.notify_waiters();
        }
        written
    }
}

/// A row's name, and its amount as the file has it.
fn rows(rng: &mut Rng, chunk: usize) -> Vec<(String, String)> {
    let count = rng.usize(1..70);
    let run = rng.usize(..count);
    let pattern = rng.u8(..5);
    let is_bad = |at: usize, rng: &mut Rng| match pattern {
        0 => at == 0 || at == count - 1,
        1 => (run..run + 3).contains(&at),
        2 => at / chunk == run / chunk,
        3 => at.is_multiple_of(chunk) || at % chunk == chunk - 1,
        _ => rng.u8(..4) == 0,
    };
    let mut rows: Vec<(String, String)> = Vec::new();
    for at in 0..count {
        let fresh = (format!("r{at}"), rng.i64(1..1000).to_string());
        let earlier = rows.get(at.saturating_sub(rng.usize(1..6))).unwrap_or(&fresh).clone();
        rows.push(match if is_bad(at, rng) { rng.u8(..6) } else { 6 } {
            0 => earlier,
            1 => (earlier.0, fresh.1),
            2 => (fresh.0, "-5".into()),
            3 => (fresh.0, "oops".into()),
            4 => (fresh.0, String::new()),
            5 => ("filtered".into(), fresh.1),
            _ => fresh,
        });
    }
    rows
}

/// Partitions must give what one row at a time would in some order. This is the order that `skips` claim.
fn as_committed(rows: &mut [(&(String, String), u64)], skips: &[Skip]) {
    rows.sort_by_key(|(_, line)| match skips.iter().find(|skip| skip.line == *line).map(|skip| skip.class) {
        Some(SkipClass::Constraint) => 0,
        None => 1,
        Some(_) => 2,
    });
}

/// What one row at a time would give: the books, the table, and each skip's line and class.
fn model(rows: &[(&(String, String), u64)], compares: bool) -> (Tally, Vec<String>, Vec<(u64, SkipClass)>) {
    let (mut tally, mut table, mut skips) = (Tally::new(&["amount".into()]), BTreeMap::new(), Vec::new());
    let mut sums: HashMap<&str, i64> = HashMap::new();
    for &((name, text), line) in rows {
        let amount = text.parse::<i64>().ok();
        let class = match (table.get(name), amount) {
            _ if text == "oops" => Some(SkipClass::Invalid),
            _ if name == "filtered" => None,
            (Some(stored), Some(amount)) if compares && *stored == amount => Some(SkipClass::Duplicate),
            (Some(_), _) if compares => Some(SkipClass::Conflict),
            (_, None | Some(..=0)) => Some(SkipClass::Constraint),
            (Some(_), _) => Some(SkipClass::Conflict),
            (None, Some(amount)) => table.insert(name.clone(), amount).and(None),
        };
        let (count, column) = match class {
            Some(class) => (tally.skipped.entry(class).or_default(), "skipped"),
            None if name == "filtered" => (&mut tally.filtered, "filtered"),
            None => (&mut tally.written, "written"),
        };
        *count += 1;
        tally.read += 1;
        skips.extend(class.map(|class| (line, class)));
        ["read", column].into_iter().for_each(|column| *sums.entry(column).or_default() += amount.unwrap_or(0));
    }
    let total = &mut tally.totals["amount"];
    [total.read, total.written, total.skipped, total.filtered] =
        ["read", "written", "skipped", "filtered"].map(|column| sums.get(column).copied().unwrap_or(0).into());
    (tally, table.iter().map(|(name, amount)| format!("{name}|{amount}")).collect(), skips)
}

async fn batches_equal_the_model(world: World) -> Result<()> {
    compare(world, 40, false).await
}

async fn partitions_equal_the_model(world: World) -> Result<()> {
    compare(world, 24, true).await
}

async fn compare(world: World, seeds: u64, in_partitions: bool) -> Result<()> {
    let (other, mut crashes, mut failures) = (world.another().await, 0, 0);
    for database in [&world, &other] {
        database.hasten_deadlocks().await;
    }
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let chunk = rng.usize(1..12);
        let (rows, by_table, elsewhere) = (rows(&mut rng, chunk), seed % 4 != 0, seed % 3 == 0);
        let (target, database) = if elsewhere { (&other, Some("other".to_owned())) } else { (&world, None) };
        target
            .sql(&format!("create table t{seed} (name text primary key, amount bigint not null check (amount > 0))"))
            .await;
        world.write(
            "in.csv",
            &rows.iter().fold("name,amount\n".to_owned(), |text, (name, amount)| format!("{text}{name},{amount}\n")),
        );

        let tripwire = Arc::new(Tripwire::default());
        let mut batch = from_csv().chunk(chunk);
        batch.filter = Some(Expression::parse("row.name != 'filtered'")?);
        batch.emit.push(Emit::new(&format!("seed{seed}"))?);
        let mut insert = Sql::parse(&format!("insert into t{seed} values (:name, :amount)"))?;
        insert.database.clone_from(&database);
        let table = TableSink { database, ..TableSink::new(&format!("t{seed}")) };
        let sink: Box<dyn Sink> = if by_table { Box::new(table) } else { Box::new(insert) };
        batch = batch.write(Wired(Arc::clone(&tripwire), sink));

        // The limit rises after each failure, so restarts meet the failed row and the rows skipped before it.
        let (mut limit, mut exceeded) = (rng.u64(..3), None);
        let report = loop {
            let limits =
                SkipClass::ALL.iter().fold(SkipLimits::default(), |limits, class| limits.allow(*class, u64::MAX));
            // Only the first number counts.
            batch.partitions = if in_partitions { rng.usize(2..6) } else { 1 };
            let mut project = world.loading(batch.clone().skip(limits.total(limit))).database("other", &*other.url);
            project.pipelines["job"].params.insert("seed".into(), (seed as i64).into());
            // A stop loses a write of each partition.
            tripwire.writes_left.store(rng.i64(0..if in_partitions { 32 } else { 8 }), Ordering::SeqCst);
            let report = run_until(&project, tripwire.tripped.notified()).await?;
            let skipped = report.tasks["load"].tally.iter().flat_map(|tally| tally.skipped.values()).sum::<u64>();
            assert!(skipped <= limit, "seed {seed}: {skipped} skips under a limit of {limit}");
            match report.state {
                RunState::Success => {
                    let filter = SkipFilter { run: report.run.clone(), ..SkipFilter::default() };
                    break (with_engine(&project, async |engine| engine.skips(&filter).await).await?, report);
                }
                RunState::Failed => {
                    assert_failed(&report, "`skip.total` allows");
                    (exceeded, limit, failures) = (Some(limit), limit * 2 + 2, failures + 1);
                }
                _ => crashes += 1,
            }
        };

        let ((mut skips, report), mut rows) = (report, rows.iter().zip(2..).collect::<Vec<_>>());
        if in_partitions {
            as_committed(&mut rows, &skips);
            skips.sort_by_key(|skip| skip.line);
        }
        let (tally, table, mut expected_skips) = model(&rows, by_table);
        expected_skips.sort();
        assert!(exceeded < Some(skips.len() as u64), "seed {seed}: it failed within its limit");
        let mut stored = target.sql(&format!("select * from t{seed}")).await;
        stored.sort_by_key(|line| line.split('|').next().map(str::to_owned));
        assert_eq!(stored, table, "seed {seed}");
        assert_eq!(skips.iter().map(|skip| (skip.line, skip.class)).collect::<Vec<_>>(), expected_skips, "seed {seed}");
        let events = world.sql(&format!("select count(*) from recoup_outbox where topic = 'seed{seed}'")).await;
        assert_eq!(events, [tally.written.to_string()], "seed {seed}");
        assert_eq!(report.tasks["load"].tally, Some(tally), "seed {seed}");
    }
    assert!(crashes >= seeds / 4 && failures >= seeds / 4, "{crashes} crashes and {failures} failures");
    Ok(())
}
