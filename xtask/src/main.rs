//! Development commands, run as `cargo xtask COMMAND`.

mod bench;
mod chaos;
mod command;
mod fixture;
mod install;
mod test;
mod without;

use std::process::ExitCode;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  test [ARGS]   install PostgreSQL if there is none, then run every test; ARGS go to `cargo test`
  fixture       dump a populated store of the present format, for the tests
  bench [ARGS]  time the release binary; `bench --help` lists the workloads
  chaos [ARGS]  settle on three nodes under faults, and judge the outcome; see `chaos --help`";

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1);
    let result = match args.next().as_ref().and_then(|command| command.to_str()) {
        Some("test") => test::run(args),
        Some("fixture") => fixture::run(),
        Some("bench") => bench::run(args),
        Some("chaos") => chaos::run(args),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
