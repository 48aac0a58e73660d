//! The arguments of the commands about schedules.

use std::{net::SocketAddr, time::Duration};

use clap::{ArgGroup, Args};

use super::{Params, Patience, Reason};

#[derive(Args)]
pub(crate) struct Serve {
    /// How long running tasks have to end after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = recoup::duration::parse)]
    pub grace: Duration,
    /// Where the console and the API listen; port 0 takes a free one [default: console.listen, or 127.0.0.1:7311]
    #[arg(long, value_name = "ADDR", value_parser = recoup::Console::parse_listen)]
    pub listen: Option<SocketAddr>,
    /// Print a link that signs in, even when the output is not a terminal or there are named operators
    #[arg(long)]
    pub print_link: bool,
}

#[derive(Args)]
pub(crate) struct Backfill {
    /// The pipeline's name
    pub pipeline: String,
    /// The first day or instant
    #[arg(long)]
    pub from: String,
    /// The last day or instant
    #[arg(long)]
    pub to: String,
    #[command(flatten)]
    pub params: Params,
    /// Only list the runs
    #[arg(long, conflicts_with_all = ["queue", "wait"])]
    pub dry_run: bool,
    /// Only queue the runs, for `recoup serve`
    #[arg(long, conflicts_with = "wait")]
    pub queue: bool,
    #[command(flatten)]
    pub patience: Patience,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["pipeline", "destination"])))]
pub(crate) struct Pause {
    /// The pipeline whose runs `recoup serve` should not start
    pub pipeline: Option<String>,
    /// The destination that should get no requests; waiting spends no retries
    #[arg(long)]
    pub destination: Option<String>,
    #[command(flatten)]
    pub reason: Reason,
}
