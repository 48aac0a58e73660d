//! The tutorial, followed to the letter in an empty folder.

use std::{env, fs::File, io::Write, path::Path, process::Command};

use crate::support::{Running, squeezed};

const TUTORIAL: &str = include_str!("../../../../docs/tutorial.md");

#[test]
fn the_tutorial_does_what_it_says() {
    let (folder, mut commands) = (tempfile::tempdir().unwrap(), 0);
    let parts: Vec<_> = TUTORIAL.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let (prose, (language, block)) = (pair[0], pair[1].split_once('\n').unwrap());
        if language == "console" {
            for step in format!("\n{block}").split("\n$ ").skip(1) {
                follow(folder.path(), step);
                commands += 1;
            }
        } else {
            // Any other block goes to the end of the file that was last named.
            let path = folder.path().join(prose.rsplit('`').nth(1).unwrap());
            File::options().create(true).append(true).open(path).unwrap().write_all(block.as_bytes()).unwrap();
        }
    }
    assert_eq!(commands, TUTORIAL.matches("\n$ ").count());
}

/// Runs the first line. It must exit as its comment says, and print the other lines in their order.
fn follow(folder: &Path, step: &str) {
    let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
    let code = line.split_once("# exits ").map_or(0, |(_, code)| code.parse().unwrap());
    let binaries = Path::new(env!("CARGO_BIN_EXE_recoup")).parent().unwrap().display();
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).current_dir(folder).env_clear();
    let ended = Running::start(shell.env("PATH", format!("{binaries}:{}", env::var("PATH").unwrap()))).exits(code);
    let mut printed = ended.stdout.lines().chain(ended.stderr.lines()).map(squeezed);
    for wanted in shown.lines().map(squeezed) {
        assert!(printed.any(|line| fits(&line, &wanted)), "`{line}` did not print {wanted:?}: {ended:#?}");
    }
}

/// `…` stands for any text.
fn fits(line: &str, pattern: &str) -> bool {
    let Some((start, more)) = pattern.split_once('…') else { return line == pattern };
    line.strip_prefix(start)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|it| fits(it, more)))
}
