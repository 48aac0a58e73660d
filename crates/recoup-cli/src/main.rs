//! The `recoup` command. It parses, calls the library and prints.

mod args;
mod commands;
mod exit;
mod output;
mod session;
mod stop;

use std::process::ExitCode;

use clap::Parser;

use crate::{
    args::Cli,
    exit::{Exit, Failure},
    output::Out,
    session::Session,
};

/// Rows are allocated on one thread and freed on another, which the system's allocator does slowly and wastefully.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return explain_usage(&error).into(),
    };
    output::start_log(cli.log_format);
    let mut session = Session::new(cli.config, Out::new(cli.json));
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::failed).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let outcome = commands::dispatch(cli.command, &mut session).await;
            session.close().await;
            outcome
        });
        // A read that was cut short by a stop may still block a thread.
        runtime.shutdown_background();
        outcome
    });
    session.end(outcome).into()
}

/// Prints help, the version, or what is wrong with the arguments.
fn explain_usage(error: &clap::Error) -> Exit {
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::Success;
    }
    let mut out = Out::new(std::env::args_os().any(|argument| argument == "--json"));
    if out.is_json() {
        let text = error.to_string();
        let first_paragraph = text.split("\n\n").next().unwrap_or_default();
        out.json(&Failure::usage(first_paragraph.trim_start_matches("error: ")));
    }
    Exit::Usage
}
