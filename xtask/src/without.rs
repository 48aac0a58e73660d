//! Builds Recoup with one safeguard cut out, to show that the chaos checkers notice. The cut is made in a copy.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use crate::command::{self, Result};

pub(crate) struct Safeguard {
    name: &'static str,
    /// The checker that must fail without it.
    pub checker: &'static str,
    cuts: &'static [Cut],
}

struct Cut {
    file: &'static str,
    old: &'static str,
    new: &'static str,
}

const SAFEGUARDS: [Safeguard; 3] = [
    Safeguard {
        name: "fence",
        checker: "fence",
        cuts: &[Cut {
            file: "crates/recoup-store/src/step.rs",
            old: "self.lease.is_some() && fence.is_empty()",
            new: "false && fence.is_empty()",
        }],
    },
    Safeguard {
        name: "lookup",
        checker: "paid-once",
        cuts: &[Cut {
            file: "crates/recoup/src/dispatch/items.rs",
            old: "outlet.handler.lookup(outgoing(item))",
            new: "async { Reply::new(Finding::Absent, &item.key) }",
        }],
    },
    Safeguard {
        name: "hold",
        checker: "event-order",
        cuts: &[Cut {
            file: "crates/recoup-store/src/events/claim.rs",
            old: "behind: waiting.filter(|waiting| *waiting < row)",
            new: "behind: None",
        }],
    },
];

pub(crate) fn find(name: &str) -> Result<&'static Safeguard> {
    let unknown = || format!("--without takes one of {}", SAFEGUARDS.map(|it| it.name).join(", ")).into();
    SAFEGUARDS.iter().find(|it| it.name == name).ok_or_else(unknown)
}

/// Naming a test gives the dependencies the features that the tests have, so that they are not built again.
pub(crate) fn debug_build(binary: &str) -> Command {
    let mut cargo = command::cargo();
    cargo.args(["build", "--workspace", "--test", "testbed", "--bin", binary]);
    cargo
}

impl Safeguard {
    /// Gives the path of the binary. `target` lends its built dependencies.
    pub(crate) fn build_without(&self, target: &Path) -> Result<PathBuf> {
        let (tree, built) = (target.join("without/tree"), target.join("without").join(self.name));
        if tree.exists() {
            fs::remove_dir_all(&tree)?;
        }
        copy(workspace(), &tree)?;
        // Under another version, what is built from the copy cannot pass for the real thing.
        let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"));
        let other = version.rsplit_once('.').map(|(start, _)| format!("{start}.999")).unwrap_or_default();
        fs::write(tree.join("Cargo.toml"), replaced(&tree.join("Cargo.toml"), version, &other)?)?;
        // A file that an earlier build had cut must look changed too.
        for cut in SAFEGUARDS.iter().flat_map(|it| it.cuts) {
            File::open(tree.join(cut.file))?.set_modified(std::time::SystemTime::now())?;
        }
        for cut in self.cuts {
            fs::write(tree.join(cut.file), replaced(&tree.join(cut.file), cut.old, cut.new)?)?;
        }
        let mut build = debug_build("recoup");
        command::run(build.current_dir(&tree).env("CARGO_BUILD_BUILD_DIR", target).env("CARGO_TARGET_DIR", &built))?;
        fs::remove_dir_all(tree)?;
        Ok(built.join("debug/recoup"))
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

fn replaced(file: &Path, old: &str, new: &str) -> Result<String> {
    let text = fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    match text.matches(old).count() {
        1 => Ok(text.replace(old, new)),
        count => Err(format!("{} has `{old}` {count} times; update xtask/src/without.rs", file.display()).into()),
    }
}

/// Files keep their times, so that only what has changed is built again.
fn copy(from: &Path, to: &Path) -> Result {
    if from.is_file() {
        fs::copy(from, to)?;
        return Ok(File::open(to)?.set_modified(from.metadata()?.modified()?)?);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let path = entry?.path();
        let name = path.strip_prefix(from)?;
        if name != Path::new(".git") && !to.starts_with(&path) && name != Path::new("target") {
            copy(&path, &to.join(name))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cut_still_matches_the_source() {
        for cut in SAFEGUARDS.iter().flat_map(|it| it.cuts) {
            let changed = replaced(&workspace().join(cut.file), cut.old, cut.new).unwrap();
            assert!(changed.contains(cut.new));
        }
    }
}
