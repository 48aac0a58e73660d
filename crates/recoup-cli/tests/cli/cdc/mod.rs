//! Change data capture: a service's PostgreSQL, and a project that reads it.

mod direct;
mod faults;
mod reading;
mod stops;

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock},
};

use testbed::Postgres;

use crate::support::{Running, World, until};

pub(crate) const DEBEZIUM: &str = "create table outbox (id uuid primary key default gen_random_uuid(),
    aggregatetype text not null default 'order', aggregateid text not null default 'k', type text, payload text)";

/// The database `url`, read as the outbox `shop`. Events go to out.jsonl, and pages to pages.jsonl.
pub(crate) struct Shop {
    pub world: World,
    pub url: String,
    pub slot: String,
    pub server: Arc<Postgres>,
}

pub(crate) struct Locked(Child);

impl Drop for Locked {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}

fn locks_on(table: &str) -> String {
    let here = "database = (select oid from pg_database where datname = current_database())";
    format!("select from pg_locks where relation = '{table}'::regclass and {here}")
}

/// Nothing writes to its log unasked.
pub(crate) fn logical() -> Arc<Postgres> {
    let many = ["max_replication_slots", "max_wal_senders"].map(|name| (name, "50"));
    Arc::new(Postgres::start_with(&[&[("wal_level", "logical"), ("autovacuum", "off")][..], &many].concat()))
}

impl Shop {
    /// On a server that other tests use too.
    pub(crate) fn new() -> Self {
        static SHARED: LazyLock<Arc<Postgres>> = LazyLock::new(logical);
        Self::on(Arc::clone(&SHARED))
    }

    pub(crate) fn on(server: Arc<Postgres>) -> Self {
        let url = server.new_database();
        Self { world: World::sqlite(), slot: url.rsplit('/').next().unwrap().to_owned(), url, server }
    }

    /// With the store in the same database.
    pub(crate) fn with_store(self) -> Self {
        Self { world: World::on(&self.url), ..self }
    }

    /// `cdc` is put in after the slot's name.
    pub(crate) fn define(&self, mapping: &str, cdc: &str) {
        let Self { url, slot, .. } = self;
        let config = format!(
            "store: ${{STORE}}
lease: 2s
databases: {{ shop: '{url}' }}
destinations: {{ to: {{ file: out.jsonl }}, oncall: {{ file: pages.jsonl }} }}
alerts: {{ page: [oncall] }}
outbox:
  routes: {{ '*': to }}
  databases: {{ shop: {{ cdc: {{ slot: {slot}, {cdc} }}, {mapping} }} }}"
        );
        self.world.write("recoup.yaml", config);
    }

    /// Creates the table, the publication and the slot.
    pub(crate) fn start(self, table: &str, mapping: &str, cdc: &str) -> Self {
        self.sql(table);
        self.define(mapping, cdc);
        self.world.exits(0, "migrate");
        self.drain();
        self
    }

    pub(crate) fn psql(&self) -> Command {
        let mut psql = Command::new(self.server.bin("psql"));
        psql.env_clear().args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", &self.url]);
        psql
    }

    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> String {
        Running::start(self.psql().args(["-c", statements])).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub(crate) fn until(&self, condition: &str) {
        until(condition, || self.sql(&format!("select {condition}")) == "t");
    }

    /// Keeps a table locked until the result is dropped.
    pub(crate) fn lock(&self, table: &str) -> Locked {
        let psql = self.psql().stdin(Stdio::piped()).spawn().unwrap();
        writeln!(psql.stdin.as_ref().unwrap(), "begin; lock {table} in exclusive mode;").unwrap();
        self.until(&format!("exists ({} and granted and mode = 'ExclusiveLock')", locks_on(table)));
        Locked(psql)
    }

    #[track_caller]
    pub(crate) fn until_one_waits_for(&self, table: &str) {
        self.until(&format!("exists ({} and not granted)", locks_on(table)));
    }

    /// The payloads that have gone through the store.
    pub(crate) fn stored(&self) -> Vec<String> {
        let rows = self.world.rows("select id, payload from recoup_outbox", "id");
        rows.into_iter().map(|mut row| row.remove(1)).collect()
    }

    /// An expression over the slot's row, as a subquery.
    pub(crate) fn of_slot(&self, expression: &str) -> String {
        format!("(select {expression} from pg_replication_slots where slot_name = '{}')", self.slot)
    }

    /// Drops the slot of a relay that is not running, with this payload as the table's only row.
    pub(crate) fn lose_slot_with(&self, payload: &str) {
        self.sql("delete from outbox");
        self.insert(payload);
        self.until(&self.of_slot("not active"));
        self.sql(&format!("select pg_drop_replication_slot('{}')", self.slot));
    }

    pub(crate) fn insert(&self, payload: &str) {
        self.sql(&format!("insert into outbox (payload) values ('{payload}')"));
    }

    /// Writes some megabytes of log that are about no table of ours.
    pub(crate) fn make_noise(&self) {
        self.sql("create table if not exists noise (t text); insert into noise select repeat('x', 1500) from generate_series(1, 2000)");
    }

    /// Relays all that is committed, and gives every payload so far.
    #[track_caller]
    pub(crate) fn drain(&self) -> Vec<String> {
        self.world.exits(0, "relay --drain");
        self.payloads()
    }

    pub(crate) fn payloads(&self) -> Vec<String> {
        let text = self.world.read("out.jsonl");
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lines: Vec<serde_json::Value> = whole.map(|line| serde_json::from_str(line).unwrap()).collect();
        lines.iter().map(|it| it["payload"].as_str().map_or_else(|| it["payload"].to_string(), String::from)).collect()
    }

    pub(crate) fn data_file(&self, name: &str) -> PathBuf {
        PathBuf::from(self.sql("show data_directory")).join(name)
    }

    /// Writes a file that only the server can read.
    pub(crate) fn give_server(&self, name: &str, content: &str) {
        let (path, owner) = (self.data_file(name), fs::metadata(self.data_file("")).unwrap());
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }
}
