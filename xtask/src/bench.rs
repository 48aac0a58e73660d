//! `cargo xtask bench`: builds the binary for release, and runs the benchmarks on it.

use std::ffi::OsString;

use crate::command::{self, Result};
use crate::install;

pub(crate) fn run(args: impl Iterator<Item = OsString>) -> Result {
    install::ensure_postgres()?;
    let release = ["--release", "--locked", "--package", "bench", "--package", "recoup-cli"];
    command::run(command::cargo().arg("build").args(release))?;
    let executable = std::env::current_exe()?;
    let target = executable.ancestors().nth(2).ok_or("cannot find the target folder")?;
    command::run(std::process::Command::new(target.join("release/bench")).args(args))
}
