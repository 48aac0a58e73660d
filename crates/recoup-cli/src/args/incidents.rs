//! The arguments of `recoup incidents` and `recoup alerts`.

use clap::{Args, Subcommand};
use recoup::IncidentState;

use super::{Newest, Reason, one_of};

pub(super) const EXAMPLES: &str = "\
Examples:
  recoup incidents --all
  recoup incidents show 4
  recoup incidents ack 4 --why 'calling the bank'
  recoup incidents close 4 --why 'submitted again'";

#[derive(Args)]
pub(crate) struct Incidents {
    #[command(flatten)]
    pub list: List,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the incidents that are not closed, newest first (the default)
    #[command(after_help = "Example:\n  recoup incidents list --state closed")]
    List(List),
    /// Show how much an incident concerns now, its last error and what fixes it
    #[command(after_help = "Example:\n  recoup incidents show 4")]
    Show {
        /// The incident's number
        id: i64,
    },
    /// Stop an incident's reminders; a new failure pages again
    #[command(after_help = "Example:\n  recoup incidents ack 4 --why 'calling the bank'")]
    Ack(Seen),
    /// Close an incident, so that its next occurrence opens another
    #[command(after_help = "Example:\n  recoup incidents close 4 --why 'submitted again'")]
    Close(Seen),
}

#[derive(Args)]
pub(crate) struct List {
    /// Closed incidents too
    #[arg(long, conflicts_with = "state")]
    pub all: bool,
    /// In any of these states
    #[arg(long, value_delimiter = ',', value_parser = one_of(IncidentState::ALL, IncidentState::as_str))]
    pub state: Vec<IncidentState>,
    #[command(flatten)]
    pub newest: Newest,
}

#[derive(Args)]
pub(crate) struct Seen {
    /// The incident's number
    pub id: i64,
    /// Act only if it is still at this version
    #[arg(long, value_name = "N")]
    pub version: Option<i64>,
    #[command(flatten)]
    pub reason: Reason,
}

#[derive(Subcommand)]
pub(crate) enum Alerts {
    /// Send a test page, and say what each receiver answered
    #[command(after_help = "Examples:\n  recoup alerts test\n  recoup alerts test oncall")]
    Test {
        /// The destination's name [default: all that are paged]
        destination: Option<String>,
    },
    /// Try the alerts that have failed now, with a fresh set of retries
    #[command(after_help = "Example:\n  recoup alerts retry --why 'the webhook is replaced'")]
    Retry(Reason),
}
