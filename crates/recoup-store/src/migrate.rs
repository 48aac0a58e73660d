//! The store's format, and the steps from each version to the next.

use recoup_core::{Error, Result};

use crate::{
    Database, Queue, Tx,
    driver::{Connection, args, postgres, sqlite},
    transact,
};

const MIGRATIONS: &[&str] = &[include_str!("../migrations/0001.sql")];

const VERSIONS: &str = "create table if not exists recoup_schema (version bigint not null primary key)";

/// The start of the error for a store that is newer than this build.
pub const OUTDATED: &str = "a newer Recoup wrote this store";

/// The format that this build reads and writes.
pub const FORMAT_VERSION: usize = MIGRATIONS.len();

impl Database {
    /// The statements with which [`Database::migrate`] would set up an empty store at `url`.
    pub fn store_schema(url: &str) -> String {
        format!("begin;\n{VERSIONS};\n\n{}commit;\n", steps(sqlite::path(url).is_some()).collect::<String>())
    }

    /// Brings the store to [`FORMAT_VERSION`], and gives the version that it had. A current store sees no DDL.
    ///
    /// # Errors
    /// If a newer Recoup wrote the store, or the database refuses.
    pub async fn migrate(&self) -> Result<usize> {
        let migrated = async {
            if self.read().await?.format_version().await? == FORMAT_VERSION {
                return Ok(FORMAT_VERSION);
            }
            transact!(self.repeatable(), |tx| {
                tx.lock_schema().await?;
                tx.script(VERSIONS).await?;
                let found = tx.format_version().await?;
                for step in steps(matches!(tx.connection, Connection::Sqlite(_))).skip(found) {
                    tx.script(&step).await?;
                }
                Ok(found)
            })
        };
        migrated.await.map_err(|error: Error| error.context(self.name()))
    }
}

impl Tx {
    async fn format_version(&mut self) -> Result<usize> {
        if !self.has_table("recoup_schema").await? {
            return Ok(0);
        }
        self.check_format().await
    }

    /// The store's format version.
    ///
    /// # Errors
    /// If a newer Recoup has migrated it.
    pub async fn check_format(&mut self) -> Result<usize> {
        let found = self.query_one("select coalesce(max(version), 0) from recoup_schema", &[]).await?.int(0)?;
        if found > FORMAT_VERSION {
            return Err(Error::failed(format!(
                "{OUTDATED} (format {found}, and this one knows {FORMAT_VERSION}); upgrade Recoup"
            )));
        }
        Ok(found)
    }

    pub(crate) async fn has_table(&mut self, name: &str) -> Result<bool> {
        let sql = match self.connection {
            Connection::Sqlite(_) => "select 1 from sqlite_schema where name = $1",
            Connection::Postgres(_) => "select 1 where to_regclass($1) is not null",
            Connection::Mysql(_) => {
                "select 1 from information_schema.tables where table_schema = database() and table_name = $1"
            }
        };
        Ok(self.query_first(sql, &args![name]).await?.is_some())
    }

    /// Keeps two processes from creating the same table at once.
    pub(crate) async fn lock_schema(&mut self) -> Result<()> {
        if let Connection::Postgres(_) = self.connection {
            self.script("select pg_advisory_xact_lock(hashtext('recoup_schema'))").await?;
        }
        Ok(())
    }

    pub(crate) fn fill_in(&self, sql: &str) -> String {
        self.dialect().fill_in(sql)
    }
}

/// The script that leads to each version. It ends every lease, and older processes are given no new one.
fn steps(is_sqlite: bool) -> impl Iterator<Item = String> {
    let (dialect, triggers) = match is_sqlite {
        true => (&sqlite::DIALECT, include_str!("../migrations/0001/queue.sqlite.sql")),
        false => (&postgres::DIALECT, include_str!("../migrations/0001/queue.postgres.sql")),
    };
    let queue = [include_str!("../migrations/0001/queue.sql"), triggers].concat();
    let queues = [Queue::Outbox, Queue::Alerts].map(|it| queue.replace("{queue}", it.table())).concat();
    let lock = if is_sqlite { "" } else { "lock table recoup_lease;\n" };
    MIGRATIONS.iter().zip(1..).map(move |(migration, version)| {
        let migration = dialect.fill_in(&migration.replace("{queues}", &queues));
        format!("{migration}\n{lock}delete from recoup_lease;\ninsert into recoup_schema values ({version});\n")
    })
}
