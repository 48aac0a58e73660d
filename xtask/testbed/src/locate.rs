//! Where the programs of PostgreSQL, Chromium and libfaketime are.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The oldest major version that the tests accept.
pub const OLDEST_POSTGRES: u32 = 14;

/// The environment variable that names the folder of the programs, in place of a search.
pub const POSTGRES_BIN_VARIABLE: &str = "RECOUP_TEST_POSTGRES_BIN";

/// The names under which Chromium is installed.
pub const CHROMIUM: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];

/// The names of its WebDriver server.
pub const CHROMEDRIVER: [&str; 1] = ["chromedriver"];

/// The first of these programs that is on `PATH`.
pub fn find_program(names: &[&str]) -> Option<PathBuf> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).find(|path| path.is_file())
}

/// The folder that holds the programs of a recent enough PostgreSQL server.
///
/// That is `RECOUP_TEST_POSTGRES_BIN` if it is set. Otherwise the first on `PATH`, Debian's newest, or the one in
/// [`install_dir`].
///
/// # Errors
///
/// Says what to do if there is none.
pub fn find_postgres() -> Result<PathBuf, String> {
    if let Some(chosen) = env::var_os(POSTGRES_BIN_VARIABLE) {
        let problem =
            || format!("{POSTGRES_BIN_VARIABLE} is {chosen:?}, which holds no PostgreSQL {OLDEST_POSTGRES} or later");
        return server_in(Path::new(&chosen)).ok_or_else(problem);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = debian.map(|version| version.path().join("bin")).collect();
    debian.sort();
    let mut folders = env::split_paths(&path).chain(debian.into_iter().rev()).chain([install_dir().join("bin")]);
    folders.find_map(|folder| server_in(&folder)).ok_or_else(|| {
        format!(
            "the tests need PostgreSQL {OLDEST_POSTGRES} or later: run `cargo xtask test`, which installs it, \
             or set {POSTGRES_BIN_VARIABLE} to the folder of its programs"
        )
    })
}

/// Where `cargo xtask test` puts a PostgreSQL that is not installed for the whole system.
pub fn install_dir() -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("testbed lies in xtask");
    workspace.join("target/postgres")
}

/// The library that gives a process another wall clock: the system's, or the one in [`faketime_dir`].
///
/// # Errors
///
/// Says what to do if there is none.
pub fn find_faketime() -> Result<PathBuf, String> {
    let debian = format!("usr/lib/{}-linux-gnu", env::consts::ARCH);
    let (system, ours) = (Path::new("/"), faketime_dir());
    let folders = [&debian, "usr/lib", "usr/lib64", "usr/local/lib"].map(|folder| system.join(folder));
    let folders = folders.into_iter().chain([ours.join("root").join(&debian), ours.join("lib")]);
    let found = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|path| path.is_file());
    found.ok_or_else(|| "skewed clocks need libfaketime: run `cargo xtask test`, which installs it".to_owned())
}

/// Where `cargo xtask test` puts a libfaketime that is not installed for the whole system.
pub fn faketime_dir() -> PathBuf {
    install_dir().with_file_name("faketime")
}

/// Whether this process runs as root, which PostgreSQL refuses to.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn server_in(folder: &Path) -> Option<PathBuf> {
    // A folder on PATH may link to only a few of the programs. The rest lie beside the real file.
    let server = folder.join("postgres").canonicalize().ok()?;
    let banner = String::from_utf8(Command::new(&server).arg("--version").output().ok()?.stdout).ok()?;
    let major: u32 = banner.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())?;
    server.parent().filter(|_| major >= OLDEST_POSTGRES).map(Path::to_owned)
}
