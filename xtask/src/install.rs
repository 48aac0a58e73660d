//! Installing PostgreSQL, MariaDB, PgBouncer, Chromium and libfaketime for the tests.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use testbed::{
    CHROMEDRIVER, CHROMIUM, MYSQL_BIN_VARIABLE, OLDEST_POSTGRES, POSTGRES_BIN_VARIABLE, faketime_dir, find_faketime,
    find_mariadb, find_pgbouncer, find_postgres, find_program, install_dir, is_root, mariadb_dir, pgbouncer_dir,
};

use crate::command::{Result, read, run};

const INSTALL: [&str; 3] = ["install", "--yes", "--no-install-recommends"];

/// Makes sure that [`find_postgres`] finds a server.
pub(crate) fn ensure_postgres() -> Result {
    match find_postgres() {
        Ok(_) => return Ok(()),
        Err(problem) if env::var_os(POSTGRES_BIN_VARIABLE).is_some() => return Err(problem.into()),
        Err(_) => eprintln!("Installing PostgreSQL for the tests"),
    }
    let advice =
        format!("install PostgreSQL {OLDEST_POSTGRES} or later, and name its bin folder in {POSTGRES_BIN_VARIABLE}");
    let installed = install(&install_dir(), &["postgresql"], &[&format!("postgresql>={OLDEST_POSTGRES}")]);
    let installed = installed.and_then(|()| add_launchers(&install_dir()));
    installed.map_err(|error| format!("{error}; {advice}"))?;
    find_postgres().map(drop).map_err(|_| format!("the package is too old or does not run; {advice}").into())
}

/// Makes sure that [`find_mariadb`] finds a server.
pub(crate) fn ensure_mariadb() -> Result {
    match find_mariadb() {
        Ok(_) => return Ok(()),
        Err(problem) if env::var_os(MYSQL_BIN_VARIABLE).is_some() => return Err(problem.into()),
        Err(_) => eprintln!("Installing MariaDB or MySQL for the tests"),
    }
    // The core packages hold the programs and no service.
    install(&mariadb_dir(), &["mariadb-server-core", "mariadb-client-core"], &["mysql-server=8", "mysql-client=8"])
        .map_err(|error| {
            format!("{error}; install MariaDB, and name the folder of its server in {MYSQL_BIN_VARIABLE}")
        })?;
    Ok(find_mariadb().map(drop)?)
}

/// Makes sure that [`find_faketime`] finds the library.
pub(crate) fn ensure_faketime() -> Result {
    if find_faketime().is_err() {
        eprintln!("Installing libfaketime for the chaos runs");
        install(&faketime_dir(), &["libfaketime"], &["libfaketime"])?;
    }
    Ok(find_faketime().map(drop)?)
}

/// Installs PgBouncer if it is missing and there is apt. Otherwise the tests that need it fail, and say why.
pub(crate) fn ensure_pgbouncer() -> Result {
    if find_pgbouncer().is_ok() || !is_on_path("apt-get") {
        return Ok(());
    }
    eprintln!("Installing PgBouncer for the tests");
    if is_root() { install_debian(&["pgbouncer"]) } else { unpack_debian(emptied(&pgbouncer_dir())?, &["pgbouncer"]) }
}

/// Installs the browser if it is missing and apt can. Otherwise the one test that needs it fails, and says why.
pub(crate) fn ensure_chromium() -> Result {
    let is_installed = find_program(&CHROMIUM).and(find_program(&CHROMEDRIVER)).is_some();
    if is_installed || !is_root() || !is_on_path("apt-get") {
        return Ok(());
    }
    eprintln!("Installing Chromium for the tests");
    install_debian(&["chromium", "chromium-driver"])
}

/// Installs Debian's packages for the whole system if it may, and otherwise either set under `prefix`.
fn install(prefix: &Path, debian: &[&str], conda_forge: &[&str]) -> Result {
    let conda = ["micromamba", "mamba", "conda"].into_iter().find(|program| is_on_path(program));
    match (is_on_path("apt-get"), conda) {
        (true, _) if is_root() => install_debian(debian),
        (_, Some(conda)) => install_conda_forge(conda, emptied(prefix)?, conda_forge),
        (true, None) => unpack_debian(emptied(prefix)?, debian),
        (false, None) => Err("found no apt-get, micromamba, mamba or conda".into()),
    }
}

fn install_debian(packages: &[&str]) -> Result {
    run(Command::new("apt-get").arg("update"))?;
    run(Command::new("apt-get").args(INSTALL).args(packages).env("DEBIAN_FRONTEND", "noninteractive"))
}

fn install_conda_forge(conda: &str, prefix: &Path, packages: &[&str]) -> Result {
    let mut create = Command::new(conda);
    create.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]).arg(prefix);
    run(create.args(packages))
}

/// Unpacks Debian's packages, and those they need that the system lacks, which takes no root.
fn unpack_debian(prefix: &Path, packages: &[&str]) -> Result {
    let (apt, debs, root) = (prefix.join("apt"), prefix.join("debs"), prefix.join("root"));
    for folder in [&apt.join("partial"), &debs, &prefix.join("bin")] {
        fs::create_dir_all(folder)?;
    }
    // The system's package lists may be stale or absent, and only root can update them.
    let apt_get = || {
        let mut apt_get = Command::new("apt-get");
        apt_get.args(["Dir::State::Lists", "Dir::Cache"].map(|option| format!("-o{option}={}", apt.display())));
        apt_get
    };
    run(apt_get().arg("update"))?;
    let plan = read(apt_get().arg("--simulate").args(INSTALL).args(packages))?;
    let packages = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    run(apt_get().arg("download").args(packages).current_dir(&debs))?;
    for deb in entries(&debs)? {
        run(Command::new("dpkg").arg("-x").arg(deb).arg(&root))?;
    }
    fs::remove_dir_all(apt)?;
    Ok(fs::remove_dir_all(debs)?)
}

/// An unpacked PostgreSQL does not look for its libraries there, so each program gets a script that tells it.
fn add_launchers(prefix: &Path) -> Result {
    let versions = prefix.join("root/usr/lib/postgresql");
    if !versions.exists() {
        return Ok(());
    }
    for version in entries(&versions)? {
        for program in entries(&version.join("bin"))? {
            let launcher = prefix.join("bin").join(program.strip_prefix(version.join("bin"))?);
            fs::write(&launcher, include_str!("launcher.sh"))?;
            fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(|error| format!("cannot list {}: {error}", folder.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// Clears away what an interrupted installation left.
fn emptied(folder: &Path) -> Result<&Path> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(folder)
}

fn is_on_path(program: &str) -> bool {
    find_program(&[program]).is_some()
}
