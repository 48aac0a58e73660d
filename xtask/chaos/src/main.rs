//! The harness as a command. `cargo xtask chaos` builds and runs it.

use std::process::ExitCode;

use chaos::Options;
use clap::Parser;

fn main() -> ExitCode {
    let options = Options::parse();
    match chaos::run_until_signal(&options) {
        Ok(report) => {
            eprintln!("{report}");
            println!("{}", report.to_json());
            if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
