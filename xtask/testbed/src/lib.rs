//! Throwaway servers for Recoup's tests and benchmarks, on 127.0.0.1 only.
//!
//! Whatever cannot be started panics with the reason, so a test never passes by skipping.

mod keeper;
mod locate;
mod mariadb;
mod pgbouncer;
mod postgres;
mod proxy;

pub use locate::{
    CHROMEDRIVER, CHROMIUM, OLDEST_POSTGRES, POSTGRES_BIN_VARIABLE, faketime_dir, find_faketime, find_postgres,
    find_program, install_dir, is_root,
};
pub use mariadb::{MYSQL_BIN_VARIABLE, Mariadb, find_mariadb, mariadb_dir, mariadb_url};
pub use pgbouncer::{PgBouncer, find_pgbouncer, pgbouncer_dir};
pub use postgres::{Postgres, postgres_url};
pub use proxy::Proxy;

/// Runs each named `async fn(World) -> Result<(), _>` twice: with `World::sqlite()` and with `World::postgres()`.
///
/// With no type in front of the names, they are plain `fn(World)`, of the `World` that is in scope.
#[macro_export]
macro_rules! on_both_stores {
    ($world:path: $($test:ident),* $(,)?) => {$(
        mod $test {
            use $world as World;

            #[tokio::test]
            async fn sqlite() {
                super::$test(World::sqlite().await).await.unwrap();
            }

            #[tokio::test]
            async fn postgres() {
                super::$test(World::postgres().await).await.unwrap();
            }
        }
    )*};
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn sqlite() {
                super::$test(super::World::sqlite());
            }

            #[test]
            fn postgres() {
                super::$test(super::World::postgres());
            }
        }
    )*};
}
