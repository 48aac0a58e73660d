//! Throwaway servers for Recoup's tests and benchmarks, on 127.0.0.1 only.
//!
//! Whatever cannot be started panics with the reason, so a test never passes by skipping.

mod locate;
mod postgres;
mod proxy;

pub use locate::{OLDEST_POSTGRES, POSTGRES_BIN_VARIABLE, find_postgres, install_dir, is_root};
pub use postgres::{Postgres, postgres_url};
pub use proxy::Proxy;
