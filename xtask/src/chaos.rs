//! `cargo xtask chaos`: builds a binary, and hands it to the harness in `xtask/chaos`.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use crate::command::{self, Result};
use crate::{install, without};

pub(crate) fn run(args: impl Iterator<Item = OsString>) -> Result {
    install::ensure_postgres()?;
    install::ensure_faketime()?;
    let mut args: Vec<_> = args.collect();
    let executable = std::env::current_exe()?;
    let target = executable.ancestors().nth(2).ok_or("cannot find the target folder")?;
    let harness = match args.iter().position(|arg| arg == "--without") {
        Some(at) => {
            let name = args.drain(at..args.len().min(at + 2)).nth(1).unwrap_or_default();
            let safeguard = without::find(&name.to_string_lossy())?;
            let binary = safeguard.build_without(target)?;
            args.extend(["--binary".into(), binary.into(), "--expect-failure".into(), safeguard.checker.into()]);
            command::run(&mut without::debug_build("chaos"))?;
            target.join("debug/chaos")
        }
        None => build_for_release(target, &args)?,
    };
    command::run(Command::new(harness).args(args))
}

/// The harness takes the `recoup` beside it, unless it is given another.
fn build_for_release(target: &Path, args: &[OsString]) -> Result<PathBuf> {
    let mut build = command::cargo();
    build.args(["build", "--release", "--locked", "--package", "chaos"]);
    if !args.iter().any(|arg| arg.as_encoded_bytes().starts_with(b"--binary")) {
        build.args(["--package", "recoup-cli"]);
    }
    command::run(&mut build)?;
    Ok(target.join("release/chaos"))
}
