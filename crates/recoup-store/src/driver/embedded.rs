//! Stores that no URL names: an application's own pool, and the throwaway one of a drill.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use recoup_core::{Error, Result};
use sqlx::{PgPool, SqlitePool, sqlite::SqliteSynchronous};

use super::{Database, Pool, postgres, spare::Connections, sqlite, translate};
use crate::Queue;

/// An application's own pool. `&PgPool` and `&SqlitePool` convert into it.
#[derive(Debug, Clone)]
pub enum StorePool {
    /// Its connections are shared.
    Postgres(PgPool),
    /// Its file is shared. Recoup's durability rests on settings of the connection, so it opens its own.
    Sqlite(SqlitePool),
}

impl From<&PgPool> for StorePool {
    fn from(pool: &PgPool) -> Self {
        Self::Postgres(pool.clone())
    }
}

impl From<&SqlitePool> for StorePool {
    fn from(pool: &SqlitePool) -> Self {
        Self::Sqlite(pool.clone())
    }
}

impl Database {
    /// As [`Database::connect`], on an application's pool, which [`Database::close`] leaves open.
    ///
    /// # Errors
    /// If the database cannot be reached, or is SQLite in memory.
    pub async fn on_pool(pool: StorePool, connections: u32, idle_limit: Duration) -> Result<Self> {
        match pool {
            StorePool::Postgres(pool) => {
                let name = postgres::describe(&pool.connect_options());
                let mut first = pool.acquire().await.map_err(|error| translate(error).context(&name))?;
                let pool = postgres::Pool::on(|_| Connections::borrowed(pool), &mut first, true, idle_limit).await?;
                Ok(Self::new(Pool::Postgres(pool), name))
            }
            StorePool::Sqlite(pool) => {
                let main = sqlx::query_scalar("select file from pragma_database_list where name = 'main'");
                let file: String = main.fetch_one(&pool).await.map_err(translate)?;
                if file.is_empty() {
                    return Err(Error::usage("this SQLite is in memory, so a crash would lose payments; open a file"));
                }
                Self::on_file(Path::new(&file), connections, SqliteSynchronous::Full).await
            }
        }
    }

    /// A new store in an SQLite file that is never synced. Its events are created at `now`, until [`Database::set_time`].
    ///
    /// # Errors
    /// If the file cannot be created.
    pub async fn throwaway(path: &Path, connections: u32, now: Timestamp) -> Result<Self> {
        let store = Self::on_file(path, connections, SqliteSynchronous::Off).await?;
        store.migrate().await?;
        let stamp = |queue: &str| {
            format!(
                "create trigger {queue}_stamped after insert on {queue}_event begin
                update {queue}_event set created_at = (select now from recoup_time) where id = new.id; end;"
            )
        };
        let triggers = [Queue::Outbox, Queue::Alerts].map(|queue| stamp(queue.table())).concat();
        store
            .begin(&format!("create table recoup_time as select '{now:.3}' as now; {triggers}"))
            .await?
            .0
            .commit()
            .await?;
        Ok(store)
    }

    /// Tells a [`Database::throwaway`] the time.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn set_time(&self, now: Timestamp) -> Result<()> {
        self.begin(&format!("update recoup_time set now = '{now:.3}'")).await?.0.commit().await
    }

    /// Whether it is SQLite, and no connection is in use.
    pub fn is_idle(&self) -> bool {
        matches!(&self.pool, Pool::Sqlite(pool) if pool.is_idle())
    }

    async fn on_file(path: &Path, connections: u32, synchronous: SqliteSynchronous) -> Result<Self> {
        let name = format!("SQLite at {}", path.display());
        let pool = sqlite::Pool::open_with(path, connections, synchronous).await;
        Ok(Self::new(Pool::Sqlite(pool.map_err(|error| error.context(&name))?), name))
    }
}
