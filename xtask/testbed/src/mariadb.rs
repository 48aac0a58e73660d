//! A throwaway MariaDB server, or a MySQL one if `RECOUP_TEST_MYSQL_BIN` names its programs.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use crate::{install_dir, keeper::Keeper};

/// The environment variable that names the folder of `mariadbd` or `mysqld`, in place of a search.
pub const MYSQL_BIN_VARIABLE: &str = "RECOUP_TEST_MYSQL_BIN";

/// The folder that holds `mariadbd` or `mysqld`.
///
/// That is `RECOUP_TEST_MYSQL_BIN` if it is set. Otherwise the first on `PATH`, Debian's, or the one in [`mariadb_dir`].
///
/// # Errors
///
/// Says what to do if there is none.
pub fn find_mariadb() -> Result<PathBuf, String> {
    let server_in = |folder: &Path| {
        let server = ["mariadbd", "mysqld"].iter().find_map(|name| folder.join(name).canonicalize().ok())?;
        server.parent().map(Path::to_owned)
    };
    if let Some(chosen) = env::var_os(MYSQL_BIN_VARIABLE) {
        let problem = || format!("{MYSQL_BIN_VARIABLE} is {chosen:?}, which holds no mariadbd or mysqld");
        return server_in(Path::new(&chosen)).ok_or_else(problem);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let others = ["/usr/sbin".into(), mariadb_dir().join("bin"), mariadb_dir().join("root/usr/sbin")];
    env::split_paths(&path).chain(others).find_map(|folder| server_in(&folder)).ok_or_else(|| {
        format!(
            "the tests need MariaDB or MySQL: run `cargo xtask test`, which installs one, or set {MYSQL_BIN_VARIABLE} \
             to the folder of its server"
        )
    })
}

/// Where `cargo xtask test` puts a server that is not installed for the whole system.
pub fn mariadb_dir() -> PathBuf {
    install_dir().with_file_name("mariadb")
}

/// The URL of a fresh database, on one server that the whole process shares.
pub fn mariadb_url() -> String {
    // Never dropped: its keeper cleans up when the process ends.
    static SHARED: LazyLock<Result<Mariadb, String>> =
        LazyLock::new(|| Mariadb::try_start(&[("max_connections", "300")]));
    SHARED.as_ref().unwrap_or_else(|problem| panic!("{problem}")).new_database()
}

/// A server on a free port of 127.0.0.1, in UTC and utf8mb4, whose `root` needs no password.
///
/// It is stopped and removed when this is dropped, or when the process dies in any way.
#[derive(Debug)]
pub struct Mariadb(Keeper);

impl Mariadb {
    /// Starts a server with these `my.cnf` settings.
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        Self::try_start(settings).unwrap_or_else(|problem| panic!("{problem}"))
    }

    /// Makes an empty database and gives its URL.
    pub fn new_database(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/{}", self.0.port, self.0.new_database())
    }

    /// Kills the server, and returns when it has recovered on the same port.
    pub fn restart(&self) {
        self.0.restart();
    }

    fn try_start(settings: &[(&str, &str)]) -> Result<Self, String> {
        let mut keeper = Keeper::new("MariaDB", include_str!("mariadb.sh"), &find_mariadb()?)?;
        let ours =
            [("bind_address", "127.0.0.1"), ("default_time_zone", "+00:00"), ("character_set_server", "utf8mb4")];
        let lines: String = ours.iter().chain(settings).map(|(name, value)| format!("{name} = '{value}'\n")).collect();
        fs::write(keeper.home.join("my.cnf"), format!("[mysqld]\n{lines}"))
            .map_err(|error| format!("cannot configure MariaDB: {error}"))?;
        keeper.order("init")?;
        keeper.start()?;
        Ok(Self(keeper))
    }
}
