//! A throwaway PostgreSQL cluster.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::{find_postgres, keeper::Keeper};

/// The URL of a fresh database, on one cluster that the whole process shares.
pub fn postgres_url() -> String {
    // Never dropped: its keeper cleans up when the process ends.
    static SHARED: LazyLock<Result<Postgres, String>> =
        LazyLock::new(|| Postgres::try_start(&[("max_connections", "300")]));
    SHARED.as_ref().unwrap_or_else(|problem| panic!("{problem}")).new_database()
}

/// A cluster on a free port of 127.0.0.1, with fsync on, whose superuser `postgres` needs no password.
///
/// It is stopped and removed when this is dropped, or when the process dies in any way.
#[derive(Debug)]
pub struct Postgres {
    keeper: Keeper,
    programs: PathBuf,
}

impl Postgres {
    /// Starts a cluster with PostgreSQL's default settings.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a cluster with these `postgresql.conf` settings.
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        Self::try_start(settings).unwrap_or_else(|problem| panic!("{problem}"))
    }

    /// Makes an empty database and gives its URL.
    pub fn new_database(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{}", self.keeper.port, self.keeper.new_database())
    }

    /// Stops the server at once, as a crash would, and returns when it has recovered on the same port.
    pub fn restart(&self) {
        self.keeper.restart();
    }

    /// As [`Postgres::restart`], but the server stays down until `outage` returns.
    pub fn restart_after(&self, outage: impl FnOnce()) {
        self.keeper.restart_after(outage);
    }

    /// The path of one of PostgreSQL's programs, such as `psql`.
    pub fn bin(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    fn try_start(settings: &[(&str, &str)]) -> Result<Self, String> {
        let programs = find_postgres()?;
        let mut postgres =
            Self { keeper: Keeper::new("PostgreSQL", include_str!("postgres.sh"), &programs)?, programs };
        postgres.keeper.order("init")?;
        postgres.configure(settings).map_err(|error| format!("cannot configure PostgreSQL: {error}"))?;
        postgres.keeper.start()?;
        Ok(postgres)
    }

    fn configure(&self, settings: &[(&str, &str)]) -> std::io::Result<()> {
        let mut file = fs::File::options().append(true).open(self.keeper.home.join("data/postgresql.conf"))?;
        for (name, value) in [("listen_addresses", "127.0.0.1"), ("unix_socket_directories", "")].iter().chain(settings)
        {
            writeln!(file, "{name} = '{}'", value.replace('\\', r"\\").replace('\'', "''"))?;
        }
        Ok(())
    }
}
