//! What the store must do, the same on SQLite and PostgreSQL, and on MariaDB for users' tables.

/// Runs each named `async fn(Store) -> Result<()>` on MariaDB.
macro_rules! on_mariadb {
    ($($test:ident),* $(,)?) => {
        mod mariadb {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::Store::mariadb().await).await.unwrap();
            }
        )*}
    };
}

mod cursors;
mod events;
mod items;
mod leases;
mod mysql;
mod records;
mod statements;
mod steps;
mod tables;
mod turns;

use std::{
    path::Path,
    sync::LazyLock,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use recoup_core::{Result, Value};
use recoup_store::{Cursor, Database, Node, Statement, Syntax, TaskId, Tx, transact};

const MINUTE: Duration = Duration::from_secs(60);
const TASK: TaskId<'static> = TaskId { run: "run", task: "pay" };

static MARIADB: LazyLock<testbed::Mariadb> = LazyLock::new(|| {
    let modes = "ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES,ALLOW_INVALID_DATES";
    testbed::Mariadb::start_with(&[("sql_mode", modes), ("max_allowed_packet", "1M")])
});

/// A migrated database of its own.
struct Store {
    db: Database,
    url: String,
    /// Holds the SQLite file.
    _folder: Option<tempfile::TempDir>,
}

impl Store {
    async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::open(format!("sqlite:{}/store.db", folder.path().display()), Some(folder)).await
    }

    async fn postgres() -> Self {
        Self::open(testbed::postgres_url(), None).await
    }

    /// Its server is lax, as many are, and takes the standard's quotes. It is no store, so it is not migrated.
    async fn mariadb() -> Self {
        let url = MARIADB.new_database();
        Self { db: connect(&url).await.unwrap(), url, _folder: None }
    }

    async fn open(url: String, folder: Option<tempfile::TempDir>) -> Self {
        let db = connect(&url).await.unwrap();
        db.migrate().await.unwrap();
        Self { db, url, _folder: folder }
    }

    /// The URL of an empty database of the same kind.
    fn empty_url(&self) -> String {
        match self.db.syntax() {
            Syntax::Mysql => MARIADB.new_database(),
            _ if self.on_postgres() => testbed::postgres_url(),
            _ => format!("{}.empty", self.url),
        }
    }

    fn on_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    async fn begin(&self) -> Result<Tx> {
        self.db.repeatable().begin().await
    }

    /// A node with connections of its own, as another process would have.
    async fn node(&self, host: &str, pid: u32, lease: Duration) -> Result<Node> {
        Node::join(&connect(&self.url).await?, host, pid, lease).await
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        transact!(self.db.repeatable(), |tx| run(tx, sql, &[]).await)
    }

    /// The rows of `sql` in the order of its column `key`.
    async fn rows(&self, sql: &str, key: &str) -> Result<Vec<Vec<Value>>> {
        drain(
            Cursor::open(&self.db, &Statement::parse_in(self.db.syntax(), sql)?[0], Vec::new(), &[key.into()], None)
                .await?,
        )
        .await
    }

    /// The same as text, with `|` between values.
    async fn lines(&self, sql: &str, key: &str) -> Result<Vec<String>> {
        let line = |row: &Vec<Value>| row.iter().map(Value::to_string).collect::<Vec<_>>().join("|");
        Ok(self.rows(sql, key).await?.iter().map(line).collect())
    }
}

async fn connect(url: &str) -> Result<Database> {
    Database::connect(url, Path::new(""), 4, MINUTE).await
}

async fn run(tx: &mut Tx, sql: &str, named: &[(&str, Value)]) -> Result<()> {
    for statement in Statement::parse_in(tx.syntax(), sql)? {
        let value = |name: &String| named.iter().find(|(given, _)| given == name).unwrap().1.clone();
        tx.run_statement(&statement, &[statement.parameters().iter().map(value).collect()]).await?;
    }
    Ok(())
}

async fn drain(mut cursor: Cursor) -> Result<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    loop {
        match cursor.next_page().await? {
            page if page.is_empty() => return Ok(rows),
            page => rows.extend(page),
        }
    }
}

async fn eventually<T>(mut found: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = found().await? {
            return Ok(value);
        }
        assert!(began.elapsed() < MINUTE, "it never happened");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn decimal(text: &str) -> Value {
    Value::Decimal(text.parse().unwrap())
}

fn day(text: &str) -> Value {
    Value::Date(text.parse().unwrap())
}
