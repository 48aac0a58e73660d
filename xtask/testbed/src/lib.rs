//! Throwaway servers for Recoup's tests and benchmarks, on 127.0.0.1 only.
//!
//! Whatever cannot be started panics with the reason, so a test never passes by skipping.

mod locate;
mod postgres;
mod proxy;

pub use locate::{OLDEST_POSTGRES, POSTGRES_BIN_VARIABLE, find_postgres, install_dir, is_root};
pub use postgres::{Postgres, postgres_url};
pub use proxy::Proxy;

/// Runs each named `async fn(World) -> Result<(), _>` twice: with `World::sqlite()` and with `World::postgres()`.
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
}
