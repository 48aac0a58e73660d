//! `cargo xtask test`: the whole test suite, with the servers and browser that it needs.

use std::ffi::OsString;

use crate::command::{self, Result};
use crate::install;

pub(crate) fn run(args: impl Iterator<Item = OsString>) -> Result {
    install::ensure_postgres()?;
    install::ensure_mariadb()?;
    install::ensure_pgbouncer()?;
    install::ensure_chromium()?;
    install::ensure_faketime()?;
    let args: Vec<_> = args.collect();
    let mut cargo = command::cargo();
    cargo.args(["test", "--locked"]);
    if !args.iter().take_while(|arg| *arg != "--").any(chooses_packages) {
        cargo.arg("--workspace");
    }
    command::run(cargo.args(args))
}

/// Cargo ignores `-p` beside `--workspace`, and refuses `--workspace` twice.
fn chooses_packages(arg: &OsString) -> bool {
    ["-p", "--package", "--workspace"].iter().any(|flag| arg.as_encoded_bytes().starts_with(flag.as_bytes()))
}
