//! Loads files as users write them.

mod cdc;
mod console;
mod errors;
mod handlers;
mod includes;
mod manual;
mod mapping;
mod schema;
mod secrets;
mod yaml;

use std::fs;

use recoup::{Action, Project, batch::Batch};
use recoup_config::ConfigError;
use tempfile::TempDir;

/// A folder with these files.
fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn load_in(folder: &TempDir, env: &[(&str, &str)]) -> Result<Project, ConfigError> {
    let env = |name: &str| env.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned());
    recoup_config::load_with(&folder.path().join("recoup.yaml"), &env)
}

fn load(yaml: &str, env: &[(&str, &str)]) -> Result<Project, ConfigError> {
    load_in(&folder(&[("recoup.yaml", yaml)]), env)
}

/// A file whose one task, `p.t`, has these lines.
fn task(lines: &str) -> String {
    format!("pipelines:\n  p:\n    tasks:\n      t:\n{}", indent(lines, 8))
}

fn indent(lines: &str, by: usize) -> String {
    lines.lines().map(|line| format!("{:by$}{line}\n", "")).collect()
}

fn batch_of(project: &Project) -> &Batch {
    let Action::Batch(batch) = &project.pipelines["p"].tasks["t"].action else { panic!("`t` is not a batch") };
    batch
}

/// Each file must fail on the line that ends with `#!`, with a message that holds the text beside it.
#[track_caller]
fn check_errors(frame: impl Fn(&str) -> String, cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(lines, expected)| {
        let yaml = frame(lines);
        let line = yaml.lines().position(|line| line.ends_with("#!")).expect("no line is marked") + 1;
        match load(&yaml, &[("SET", "x")]) {
            Err(error) if error.line() == Some(line) && error.message().contains(expected) => None,
            Err(error) => Some(format!("{lines}\nexpected line {line}: {expected}\ngot {error}\n")),
            Ok(_) => Some(format!("{lines}\nloaded\n")),
        }
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
