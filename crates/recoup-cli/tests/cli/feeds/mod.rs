//! Other services' outboxes, polled.

mod rows;
mod setup;
mod stops;
mod two_states;

use serde_json::Value;

use crate::support::{Running, World, until};

/// The hand-made table, with a key and a topic.
const MAPPED: &str = "{ table: event_outbox, columns: { topic: kind, key: entity } }";

/// Runs each `fn(Shop)` on the three databases, and on both stores.
macro_rules! on_each_database {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn sqlite() {
                super::$test(super::Shop::sqlite());
            }

            #[test]
            fn postgres() {
                super::$test(super::Shop::postgres());
            }

            #[test]
            fn mariadb() {
                super::$test(super::Shop::mariadb());
            }
        }
    )*};
}
use on_each_database;

/// A project, and the database `shop` of a service.
struct Shop {
    world: World,
    /// Its queries go to the service's database.
    database: World,
}

impl Shop {
    fn sqlite() -> Self {
        let world = World::sqlite();
        Self { database: World::on(&format!("sqlite:{}", world.path("shop.db").display())), world }
    }

    fn postgres() -> Self {
        Self { world: World::sqlite(), database: World::postgres() }
    }

    fn mariadb() -> Self {
        Self { world: World::postgres(), database: World::on(&testbed::mariadb_url()) }
    }

    /// The one of these that is for its database.
    fn pick<'a>(&self, sqlite: &'a str, postgres: &'a str, mariadb: &'a str) -> &'a str {
        match self.database.store.split(':').next().unwrap() {
            "sqlite" => sqlite,
            "mysql" => mariadb,
            _ => postgres,
        }
    }

    fn run(&self, statements: &str) {
        statements.split(";\n").for_each(|statement| self.database.execute(statement));
    }

    /// Creates the table of [`MAPPED`].
    fn create_mapped(&self) {
        let id = self.pick(
            "integer primary key autoincrement",
            "bigserial primary key",
            "bigint auto_increment primary key",
        );
        self.run(&format!(
            "create table event_outbox (id {id}, status varchar(20) not null default 'INIT', kind varchar(50),
                entity varchar(50), payload {}, created_at {} default current_timestamp);
            create index pending on event_outbox (status, id)",
            self.pick("text", "text", "longtext"),
            self.pick("text", "timestamptz", "datetime"),
        ));
    }

    /// Adds rows of a kind, an entity and a payload to that table.
    fn add(&self, rows: &str) {
        self.run(&format!("insert into event_outbox (kind, entity, payload) values {rows}"));
    }

    /// Topics that start with `down` go to a receiver that is paused or missing, and the others to `events.jsonl`.
    fn configure(&self, feed: &str) {
        let config = format!(
            "store: ${{STORE}}
databases:
  shop: '{}'
alerts: {{ page: [oncall] }}
destinations:
  oncall: {{ file: pages.jsonl }}
  up: {{ file: events.jsonl }}
  down: {{ http: {{ url: '${{BANK_URL}}/nowhere' }}, retry: {{ max: 1, delay: 1h }} }}
outbox:
  routes: {{ 'down*': down, '*': up }}
  databases:
    shop: {feed}
",
            self.database.store
        );
        self.world.write("recoup.yaml", config);
    }

    fn mapped(self) -> Self {
        self.create_mapped();
        self.configure(MAPPED);
        self.world.exits(0, "migrate");
        self
    }

    fn relay(&self) -> Running {
        let mut relay = self.world.spawn("relay");
        relay.until_it_says("Relaying");
        relay
    }

    /// One field of each event that has arrived.
    fn arrived(&self, field: &str) -> Vec<String> {
        let text = self.world.read("events.jsonl");
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let value = |line| serde_json::from_str::<Value>(line).unwrap()[field].clone();
        lines.map(value).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)).collect()
    }

    #[track_caller]
    fn until_arrived(&self, count: usize) {
        until("the events have arrived", || self.arrived("payload").len() >= count);
    }

    /// The statuses in a table, in the order of its ids.
    fn statuses(&self, table: &str) -> String {
        let rows = self.database.rows(&format!("select id, status from {table}"), "id");
        rows.iter().map(|row| &*row[1]).collect::<Vec<_>>().join(" ")
    }

    /// The rows that the store still has links to.
    fn links(&self) -> Vec<String> {
        self.world.rows("select row_id from recoup_feed_link", "row_id").concat()
    }

    fn count(&self, rows: &str) -> usize {
        self.database.rows(&format!("select count(*) as n from {rows}"), "n")[0][0].parse().unwrap()
    }
}
