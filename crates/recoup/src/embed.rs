//! An engine inside a service that has a pool already.

use recoup_store::Database;

use crate::{Engine, Error, Project, Result, StorePool, define::Checked, engine::connections};

/// Each worker may hold a connection to read on. These are left for writing and for the heartbeat.
const BESIDE_WORKERS: usize = 2;

impl Engine {
    /// As [`Engine::connect`], with the database of your own `PgPool` or `SqlitePool` in place of [`Project::store`].
    ///
    /// On PostgreSQL it borrows the pool's connections, and leaves no setting on them. On SQLite it opens the same
    /// file, in WAL mode. [`Engine::close`] leaves the pool open.
    ///
    /// ```
    /// use recoup::{Engine, Project, sqlx::SqlitePool};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let url = format!("sqlite:{}/shop.db?mode=rwc", folder.path().display());
    /// let pool = SqlitePool::connect(&url).await?;
    /// let engine = Engine::connect_on(Project::default(), &pool).await?;
    /// engine.close().await;
    /// assert!(!pool.is_closed());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As [`Engine::connect`]. Also if SQLite is in memory, or a `PgPool` has fewer than [`Project::workers`] plus two
    /// connections.
    pub async fn connect_on(project: Project, pool: impl Into<StorePool>) -> Result<Self> {
        let (checked, pool) = (Checked::new(&project)?, pool.into());
        if let StorePool::Postgres(pool) = &pool {
            let (has, needs) = (pool.options().get_max_connections() as usize, project.workers + BESIDE_WORKERS);
            if has < needs {
                return Err(Error::usage(format!(
                    "the pool has {has} connections, and tasks could wait for each other with fewer than {needs}; \
                     raise its `max_connections`, or lower `workers`"
                )));
            }
        }
        let store = Database::on_pool(pool, connections(&project), crate::engine::idle_limit(&project)).await;
        Self::on(project, checked, store.map_err(|error| error.context("store"))?).await
    }
}
