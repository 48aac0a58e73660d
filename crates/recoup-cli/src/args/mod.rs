//! The commands and their arguments. The comments here are the text of `--help`.

pub(crate) mod cdc;
pub(crate) mod drill;
pub(crate) mod events;
pub(crate) mod incidents;
pub(crate) mod items;
mod list;
pub(crate) mod schedules;

use std::{path::PathBuf, str::FromStr, time::Duration};

use clap::{
    ArgGroup, Args, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use recoup::{Map, RunState, TaskState, batch::SkipClass};

/// Runs batch pipelines that move money. No payment is repeated on a guess.
#[derive(Parser)]
#[command(
    name = "recoup",
    version,
    max_term_width = 120,
    after_help = "\
Examples:
  recoup demo                                   watch a settlement against a faulty bank
  recoup init payouts                           start a project
  recoup drill settlement --down bank=3h        see what an outage would lead to
  recoup run settlement --param file=april.csv  run a pipeline, or take its run up again
  recoup items --state critical                 see what needs a person

Exit codes: 0 success, 1 failed, 2 bad usage or configuration, 3 not finished."
)]
pub(crate) struct Cli {
    /// The configuration [default: recoup.yaml]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
    /// Print JSON on stdout
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
    /// The form of the messages on stderr
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 102)]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Settle invented invoices against a faulty bank, and compare its ledger with ours
    #[command(after_help = "Examples:\n  recoup demo\n  recoup demo --serve\n  recoup demo --bank")]
    Demo {
        /// Where to write the project [default: recoup-demo, or recoup-demo-2 and so on]
        folder: Option<PathBuf>,
        /// Only start the bank again, for the demo project in this folder
        #[arg(long, conflicts_with = "folder")]
        bank: bool,
        /// Show the console, on two weeks of history and one payment that waits for a decision
        #[arg(long, conflicts_with = "bank")]
        serve: bool,
        /// Where the console listens [default: 127.0.0.1:7311]
        #[arg(long, value_name = "ADDR", requires = "serve", value_parser = recoup::Console::parse_listen)]
        listen: Option<std::net::SocketAddr>,
    },
    /// Write a small project that runs with no network
    #[command(after_help = "Example:\n  recoup init payouts && cd payouts && recoup run payouts")]
    Init {
        /// Where to write it; no file is overwritten
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Make a token for an operator of the console and the API
    #[command(after_help = "Example:\n  recoup token")]
    Token,
    /// Check the configuration, without touching the store
    #[command(after_help = "Example:\n  recoup check -c production.yaml")]
    Check,
    /// Create or update Recoup's tables, and check those under `outbox.databases`
    #[command(after_help = "Example:\n  recoup migrate -c production.yaml")]
    Migrate {
        /// Connect to nothing, and print the SQL for an empty store, or for this entry of `outbox.databases`
        #[arg(long, value_name = "OUTBOX")]
        print: Option<Option<String>>,
    },
    /// Show a pipeline's next runs, timeouts and retry timetables
    #[command(after_help = "Example:\n  recoup explain settlement")]
    Explain {
        /// The pipeline's name
        pipeline: String,
        /// List the runs from this day or instant on [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
    },
    /// See what happens if a task fails or a destination is down, in virtual time and touching nothing
    #[command(after_help = drill::EXAMPLES)]
    Drill(Box<drill::Drill>),
    /// Run a pipeline; the same command again takes the same run up
    #[command(after_help = "\
Examples:
  recoup run settlement
  recoup run settlement --date 2026-03-31 --param file=march.csv --wait 10m")]
    Run(Run),
    /// Run the scheduler, the workers and the dispatcher until stopped
    #[command(after_help = "Example:\n  recoup serve -c production.yaml --grace 1m")]
    Serve(schedules::Serve),
    /// List schedules, with their next run and the fires that they missed
    #[command(after_help = "Example:\n  recoup schedules")]
    Schedules,
    /// List the processes that work on the store, and what each drives
    #[command(after_help = "Example:\n  recoup nodes")]
    Nodes,
    /// Run a pipeline for each fire or day of a stretch of the past
    #[command(after_help = "Example:\n  recoup backfill settlement --from 2026-03-01 --to 2026-03-31 --dry-run")]
    Backfill(schedules::Backfill),
    /// Take a run up again, or let a paused pipeline or destination go on
    #[command(after_help = "\
Examples:
  recoup resume settlement-2026-03-31-4f1c09b2de
  recoup resume settlement --why 'the audit is over'
  recoup resume --destination bank --why 'the bank is back'")]
    Resume(Resume),
    /// Hold a pipeline's schedule, or stop all requests to a destination
    #[command(after_help = "\
Examples:
  recoup pause settlement --why 'the year-end audit'
  recoup pause --destination bank --why 'the account is being topped up'")]
    Pause(schedules::Pause),
    /// Cancel a run, and withdraw its items that are certainly not applied
    #[command(after_help = "Example:\n  recoup cancel settlement-2026-03-31-4f1c09b2de --why 'wrong file'")]
    Cancel {
        /// The run's id
        run: String,
        /// Act only if the run is still at this version, from `show --json`
        #[arg(long, value_name = "N")]
        version: Option<i64>,
        #[command(flatten)]
        reason: Reason,
        #[command(flatten)]
        patience: Patience,
    },
    /// Make a task, and all after it, go again
    #[command(after_help = "Example:\n  recoup clear settlement-2026-03-31-4f1c09b2de report --why 'new rates'")]
    Clear {
        /// The run's id
        run: String,
        /// The task's name
        task: String,
        /// Act only if the task is still at this version, from `show --json`
        #[arg(long, value_name = "N")]
        version: Option<i64>,
        #[command(flatten)]
        reason: Reason,
    },
    /// Give a task the state that you say; what follows from it is judged afresh
    #[command(
        after_help = "Example:\n  recoup mark settlement-2026-03-31-4f1c09b2de fetch success --why 'copied by hand'"
    )]
    Mark {
        /// The run's id
        run: String,
        /// The task's name, or one such as reserve:undo
        task: String,
        /// Its new state
        #[arg(value_parser = one_of(&[TaskState::Success, TaskState::Skipped, TaskState::Failed], TaskState::as_str))]
        state: TaskState,
        /// Act only if the task is still at this version, from `show --json`
        #[arg(long, value_name = "N")]
        version: Option<i64>,
        #[command(flatten)]
        reason: Reason,
    },
    /// Send items, events and alerts, without running any task
    #[command(after_help = "Examples:\n  recoup relay\n  recoup relay --drain --wait 5m")]
    Relay {
        /// Exit when nothing is left, or only a person could do more
        #[arg(long)]
        drain: bool,
        #[command(flatten)]
        patience: Patience,
    },
    /// List runs, newest first
    #[command(after_help = "Example:\n  recoup runs --pipeline settlement --state failed,settling")]
    Runs(Runs),
    /// Show a run's tasks, rows, amounts and items
    #[command(after_help = "Example:\n  recoup show settlement")]
    Show {
        /// A run's id, or a pipeline's name for its latest run
        run: String,
    },
    /// Show what a run's commands printed
    #[command(after_help = "Example:\n  recoup logs settlement download")]
    Logs {
        /// A run's id, or a pipeline's name for its latest run
        run: String,
        /// Only this task, with its undo and callbacks
        task: Option<String>,
        /// Keep printing until the run or task has ended
        #[arg(short, long)]
        follow: bool,
    },
    /// List or export the rows that a run skipped
    #[command(after_help = "Example:\n  recoup skips settlement --class invalid --csv > to-repair.csv")]
    Skips(Skips),
    /// List items, such as payments, and decide those that need a person
    #[command(after_help = items::EXAMPLES)]
    Items(Box<items::Items>),
    /// List events, and retry, discard or replay them
    #[command(after_help = events::EXAMPLES)]
    Events(Box<events::Events>),
    /// Get change data capture past a gap
    #[command(subcommand, after_help = cdc::EXAMPLE)]
    Cdc(cdc::Command),
    /// List what needs a person, and acknowledge it
    #[command(after_help = incidents::EXAMPLES)]
    Incidents(incidents::Incidents),
    /// List the alerts that are not delivered, or send a test page
    #[command(after_help = "Examples:\n  recoup alerts\n  recoup alerts test oncall")]
    Alerts {
        #[command(flatten)]
        most: Newest,
        #[command(subcommand)]
        command: Option<incidents::Alerts>,
    },
    /// List operators' commands and reasons, newest first
    #[command(after_help = "Example:\n  recoup audit --limit 1000 --json")]
    Audit(Newest),
    /// Remove what `retention` no longer keeps, as `serve` and `relay` do by themselves
    #[command(after_help = "Example:\n  recoup prune -c production.yaml")]
    Prune,
    /// Print the configuration's JSON Schema, for completion in editors
    #[command(after_help = "Example:\n  recoup schema > recoup.schema.json")]
    Schema,
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "\
Examples:
  recoup completions bash > ~/.local/share/bash-completion/completions/recoup
  recoup completions fish > ~/.config/fish/completions/recoup.fish")]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub(crate) struct Run {
    /// The pipeline's name
    pub pipeline: String,
    /// The day or instant that the run stands for [default: today]
    #[arg(long)]
    pub date: Option<String>,
    #[command(flatten)]
    pub params: Params,
    #[command(flatten)]
    pub patience: Patience,
}

#[derive(Args)]
pub(crate) struct Params {
    /// Set a param; may be repeated
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
}

impl Params {
    pub(crate) fn into_map(self) -> crate::exit::Result<Map> {
        ensure_distinct("--param", &self.params)?;
        Ok(self.params.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["run", "destination"])))]
pub(crate) struct Resume {
    /// The run's id, or with --why a paused pipeline's name
    pub run: Option<String>,
    /// The paused destination
    #[arg(long, requires = "why", conflicts_with = "wait")]
    pub destination: Option<String>,
    /// Why it may go on, for the audit trail. Optional for a run
    #[arg(long, value_name = "REASON")]
    pub why: Option<String>,
    #[command(flatten)]
    pub patience: Patience,
}

#[derive(Args)]
pub(crate) struct Runs {
    /// Only this pipeline's
    #[arg(long)]
    pub pipeline: Option<String>,
    /// Only in these states
    #[arg(long, value_delimiter = ',', value_parser = one_of(RunState::ALL, RunState::as_str))]
    pub state: Vec<RunState>,
    #[command(flatten)]
    pub newest: Newest,
}

#[derive(Args)]
pub(crate) struct Skips {
    /// A run's id, or a pipeline's name for its latest run
    pub run: String,
    /// Only this task's
    #[arg(long)]
    pub task: Option<String>,
    /// Only of these classes
    #[arg(long, value_delimiter = ',', value_parser = one_of(SkipClass::ALL, SkipClass::as_str))]
    pub class: Vec<SkipClass>,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    pub csv: bool,
}

#[derive(Args)]
pub(crate) struct Reason {
    /// Your reason, for the audit trail
    #[arg(long, value_name = "REASON")]
    pub why: String,
}

#[derive(Args)]
pub(crate) struct Patience {
    /// Stop after this long, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = recoup::duration::parse)]
    pub wait: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct Newest {
    /// At most so many
    #[arg(long, default_value_t = 100, value_name = "N")]
    pub limit: u32,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Parses a variant by its name, and lists the names in `--help`.
fn one_of<T>(all: &[T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + FromStr<Err = recoup::Error> + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|text| text.parse())
}

/// Refuses a name that is given twice, since either value might be the one that was meant.
pub(crate) fn ensure_distinct(flag: &str, assignments: &[(String, String)]) -> crate::exit::Result<()> {
    let mut seen = std::collections::HashSet::new();
    match assignments.iter().find(|(name, _)| !seen.insert(name)) {
        Some((name, _)) => Err(crate::exit::Failure::usage(format!("{flag} gives `{name}` twice; keep one"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_arguments_are_consistent() {
        super::Cli::command().debug_assert();
    }

    #[test]
    fn every_command_has_examples_and_they_parse() {
        let mut commands = vec![super::Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = help.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").next());
            let examples = examples.flat_map(|line| line.split(" && ")).filter(|line| line.starts_with("recoup "));
            let examples: Vec<_> = examples.filter_map(|line| line.split(" > ").next()).collect();
            assert!(!examples.is_empty(), "`{}` has no example", command.get_name());
            for example in examples {
                let parsed = super::Cli::command().try_get_matches_from(shlex::split(example).unwrap());
                assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
