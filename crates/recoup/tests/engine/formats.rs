//! A store of every format that was ever written opens, is whole, and finishes its work.
//!
//! `cargo xtask fixture` writes the dumps of the present format. Those of earlier ones are never touched again.

use std::{path::Path, sync::Arc, time::Duration};

use recoup::{
    Clock, EventFilter, FORMAT_VERSION, IncidentFilter, ItemFilter, ItemState, Map, Pipeline, Project, Result,
    Retention, RetryPolicy, RunRequest, Task,
    batch::{Column, ColumnType, FileSource},
    handler::Outcome,
    operate::{EventCommand, ItemCommand},
};
use recoup_store::Database;

use crate::{
    operators::order,
    provider::{BUSY, Move, Provider, paying},
    world::*,
};

testbed::on_both_stores!(crate::world::World: a_fresh_dump_finishes_its_work, every_format_has_a_fixture_that_finishes_its_work);

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const DAY: Duration = Duration::from_secs(86_400);
const PAYOUTS: &str = "create table payouts (name text primary key, amount bigint)";
/// The rows of the first five days. The fourth stops at its last row until that is mended.
const ROWS: [&str; 5] =
    ["old,1", "paid,2", "doubt,3\nbusy,4\nrefused,5\nfine,6", "first,7\nsecond,8\nthird,", "late,10"];

impl World {
    fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite:")
    }

    fn fixture(&self, version: usize) -> String {
        format!("format-{version}.{}.sql", if self.is_sqlite() { "sqlite" } else { "postgres" })
    }

    /// Pays each day's file. While it is `broken`, the fourth has a bad row, and the pipeline `close` never ends.
    fn payer(&self, bank: &Provider, is_broken: bool) -> Project {
        for (date, rows) in (1..).zip(ROWS) {
            let last = if date == 4 { ["9", "x"][usize::from(is_broken)] } else { "" };
            self.write(&format!("2026-03-0{date}.csv"), &format!("name,amount\n{rows}{last}"));
        }
        let columns = vec![Column::new("name", ColumnType::Text), Column::new("amount", ColumnType::Integer)];
        let mut batch = paying(|_| {}).chunk(1);
        batch.read = Arc::new(FileSource::new("{{ date }}.csv", columns).unwrap());
        let close =
            Task::function(
                move |_| async move { if is_broken { std::future::pending().await } else { Ok(Map::new()) } },
            );
        let mut project = bank
            .paying(self, batch)
            .pipeline("close", Pipeline::new().task("books", close.retry(RetryPolicy::every(Duration::ZERO, 1))));
        if is_broken {
            project.routes = [("paid".to_owned(), "events".to_owned())].into();
        }
        project
    }

    /// The statements that make this store again. What tells of the machine is left out.
    async fn dump(&self) -> String {
        self.sql("delete from recoup_node").await;
        let (columns, quote) = match self.is_sqlite() {
            true => (
                "select t.name, c.name, 'NO' from sqlite_schema t, pragma_table_info(t.name) c
                where t.type = 'table' order by t.name, c.cid",
                "quote",
            ),
            false => (
                "select table_name, column_name, is_identity from information_schema.columns
                where table_name in (select tablename from pg_tables where schemaname = 'public')
                order by table_name collate \"C\", ordinal_position",
                "quote_nullable",
            ),
        };
        let schema = Database::store_schema(&self.url);
        let schema = schema.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with("--"));
        let mut dump: Vec<_> = schema.map(str::to_owned).chain([format!("{PAYOUTS};")]).collect();
        let columns = self.sql(columns).await;
        let columns: Vec<Vec<_>> = columns.iter().map(|line| line.split('|').collect()).collect();
        // By name, a queue's events come before the open rows that their trigger adds, which are then replaced.
        for columns in columns.chunk_by(|one, next| one[0] == next[0]) {
            let (table, has_identity) = (columns[0][0], columns.iter().any(|column| column[2] == "YES"));
            let values: Vec<_> = columns.iter().map(|column| format!("{quote}(\"{}\")", column[1])).collect();
            let rows = self.sql(&format!("select {} from {table}", values.join(" || ', ' || "))).await;
            dump.push(format!("delete from {table};"));
            let overriding = if has_identity { " overriding system value" } else { "" };
            dump.extend(rows.iter().map(|row| format!("insert into {table}{overriding} values ({row});")));
            if has_identity {
                let sequence = format!("pg_get_serial_sequence('{table}', 'id')");
                let next = self.sql(&format!("select nextval({sequence})")).await.remove(0);
                dump.push(format!("select setval({sequence}, {next});"));
            }
        }
        dump.join("\n") + "\n"
    }

    /// Every table, index, view and trigger, without comments and spacing.
    async fn schema(&self) -> Vec<String> {
        let query = match self.is_sqlite() {
            true => "select name, sql from sqlite_schema where name like 'recoup%'",
            false => {
                "select concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable, is_identity, column_default)
                    from information_schema.columns where table_name like 'recoup%'
                union all select indexdef from pg_indexes where tablename like 'recoup%'
                union all select conname || pg_get_constraintdef(oid) from pg_constraint where conname like 'recoup%' or contype = 'c'
                union all select definition from pg_views where viewname like 'recoup%'
                union all select pg_get_triggerdef(oid) from pg_trigger
                union all select pg_get_functiondef(oid) from pg_proc where proname like 'recoup%'
                union all select relname || reloptions::text from pg_class where relname like 'recoup%' and reloptions is not null"
            }
        };
        let words = |sql: &String| {
            let code = sql.lines().filter(|line| !line.trim().starts_with("--"));
            code.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
        };
        let mut schema: Vec<_> = self.sql(query).await.iter().map(words).collect();
        schema.sort();
        schema
    }
}

fn provider(now: &str) -> Provider {
    let mut bank = Provider::with_lookup();
    bank.clock = Some(Clock::starting_at(now.parse().unwrap()));
    bank
}

fn closing() -> RunRequest {
    RunRequest::new("close").date("2026-03-01")
}

/// Leaves work in every state behind.
async fn populate(world: &World) -> Result<()> {
    let bank = provider("2026-03-10T00:00:00Z").script("doubt", [Move::Hang]).script("busy", [Move::Answer(BUSY)]);
    let project = world.payer(&bank.script("refused", [Move::Answer(Outcome::Refused)]), true);
    let project = project.retention(Retention { runs: Some(DAY), bodies: Some(DAY), ..Retention::FOREVER });
    world.sql(PAYOUTS).await;
    assert_succeeded(&run(&project).await?);
    project.clock.as_ref().unwrap().advance(DAY * 2);
    with_engine(&project, async |engine| engine.prune().await).await?;
    assert_succeeded(&run_on(&project, 2).await?);
    assert_failed(&run_on(&project, 4).await?, "invalid");
    world.sql("insert into recoup_outbox (topic, partition_key, payload) values ('unrouted', 'k', '1')").await;
    with_engine(&project, async |engine| {
        let (paying, closing) = (engine.start(&day(3)).await?, engine.start(&closing()).await?);
        engine.start(&day(5)).await?;
        engine.set_pipeline_paused("close", false, &order()).await?;
        let open = "select state from recoup_open_item where due_at is not null or state = 'critical' union all
            select state from recoup_task where state in ('running', 'settling') union all select status from recoup_outbox_open
            order by 1";
        let wanted = ["critical", "critical", "in_doubt", "retry_waiting", "running", "settling"];
        let is_there = async || world.sql(open).await == wanted && world.sql("select * from payouts").await.len() == 3;
        // Dropping the drivers is a crash to their runs.
        tokio::select! {
            ended = engine.finish(&paying, std::future::pending()) => panic!("{ended:?}"),
            ended = engine.finish(&closing, std::future::pending()) => panic!("{ended:?}"),
            () = eventually(is_there) => Ok(()),
        }
    })
    .await?;
    world.sql("insert into recoup_outbox (topic, partition_key, payload) values ('paid', 'k', '2')").await;
    Ok(())
}

async fn check_and_finish(world: &World, dump: &str) -> Result<()> {
    world.sql(dump).await;
    let bank = provider("2026-03-13T00:00:00Z");
    let project = world.payer(&bank, false);
    with_engine(&project, async |engine| {
        let mut runs: Vec<_> = engine.runs(&Default::default()).await?;
        runs.sort_by(|one, other| one.run.cmp(&other.run));
        let states: Vec<_> = runs.iter().map(|run| run.state.as_str()).collect();
        assert_eq!(states, ["running", "success", "success", "settling", "failed", "queued"]);
        assert_eq!(engine.report(&runs[1].run).await?.amount(ItemState::Delivered), 1.into());
        assert_eq!(engine.report(&runs[4].run).await?.tasks["load"].tally.as_ref().unwrap().read, 2);
        let items = engine.items(&ItemFilter::default()).await?;
        let items: Vec<_> = items.iter().map(|item| (item.state.as_str(), item.pruned)).collect();
        let open = ["in_doubt", "retry_waiting", "critical"].map(|state| (state, false));
        assert_eq!(items, [&[("delivered", true), ("delivered", false)], &open[..], &[("delivered", false)]].concat());
        assert_eq!(engine.incidents(&IncidentFilter::unresolved()).await?.len(), 3);
        assert_eq!(engine.audit_trail(10).await?.len(), 1);

        let critical = ItemFilter { states: vec![ItemState::Critical], ..ItemFilter::default() };
        let retry = ItemCommand::Retry { not_applied: false, new_idempotency_key: false };
        engine.operate(&critical, None, &retry, Some(&order())).await?;
        engine.operate_events(&EventFilter::default(), EventCommand::Retry, Some(&order())).await?;
        for request in (1..=5).map(day).chain([closing()]) {
            assert_succeeded(&engine.run(&request).await?);
        }
        engine.drain(std::future::pending()).await?;
        assert_eq!(engine.incidents(&IncidentFilter::unresolved()).await?, []);
        Ok(())
    })
    .await?;
    assert_eq!(bank.paid(), ["busy|4", "doubt|3", "first|7", "late|10", "refused|5", "second|8", "third|9"]);
    assert!(bank.books().lookups > 0, "the item in doubt was looked up first");
    assert_eq!(world.sql("select count(*), sum(amount) from payouts").await, ["10|55"]);
    assert_eq!(world.sql("select status, count(*) from recoup_outbox group by status").await, ["send_success|12"]);
    Ok(())
}

async fn a_fresh_dump_finishes_its_work(world: World) -> Result<()> {
    populate(&world).await?;
    let dump = world.dump().await;
    assert!(!dump.contains(world.folder.path().to_str().unwrap()), "a store must be free to move");
    check_and_finish(&world.another().await, &dump).await?;
    if let Some(folder) = std::env::var_os("RECOUP_WRITE_FIXTURES") {
        std::fs::write(Path::new(&folder).join(world.fixture(FORMAT_VERSION)), dump).unwrap();
    }
    Ok(())
}

async fn every_format_has_a_fixture_that_finishes_its_work(new: World) -> Result<()> {
    let open =
        async |world: &World| with_engine(&Project::new(&*world.url), async |engine| Ok(engine.found_version())).await;
    open(&new).await?;
    let fresh = new.schema().await;
    for version in 1..=FORMAT_VERSION {
        let (name, remedy) = (new.fixture(version), "if its format is not released, run `cargo xtask fixture`");
        let dump = std::fs::read_to_string(Path::new(FIXTURES).join(&name));
        let (dump, old) = (dump.unwrap_or_else(|error| panic!("{name}: {error}; {remedy}")), new.another().await);
        old.sql(&dump).await;
        assert_eq!(open(&old).await?, version);
        let migrated = old.schema().await;
        let odd: Vec<_> =
            migrated.iter().chain(&fresh).filter(|it| !migrated.contains(it) || !fresh.contains(it)).collect();
        assert!(odd.is_empty(), "{name} differs from what the migrations give; {remedy}: {odd:#?}");
        check_and_finish(&new.another().await, &dump).await?;
    }
    Ok(())
}
