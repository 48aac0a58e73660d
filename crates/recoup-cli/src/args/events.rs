//! The arguments of `recoup events`.

use clap::{Args, Subcommand};
use jiff::Timestamp;
use recoup::EventStatus;

use super::{items::Intent, list, one_of};

pub(super) const EXAMPLES: &str = "\
Examples:
  recoup events --state critical
  recoup events show 17
  recoup events retry --why 'the receiver is mended'
  recoup events discard 17 --why 'a test order'
  recoup events replay --topic 'order.*' --since 2026-03-01T00:00Z --dry-run";

pub(crate) type Events = list::ListOr<Filter, Command>;
pub(crate) type List = list::List<Filter>;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List events, oldest first (the default)
    #[command(after_help = "Example:\n  recoup events list --key 42")]
    List(List),
    /// Show an event, with its headers and payload
    #[command(after_help = "Example:\n  recoup events show 17")]
    Show {
        /// The event's number
        id: i64,
    },
    /// Try failing and critical events now; with no filter, all of them and alerts too
    #[command(after_help = "Example:\n  recoup events retry --topic 'order.*' --why 'the receiver is mended'")]
    Retry(Selection),
    /// Give up failing and critical events, so that their keys go on
    #[command(after_help = "Example:\n  recoup events discard 17 --why 'a test order'")]
    Discard(Selection),
    /// Send events again that were sent, in order, after those that wait
    #[command(
        after_help = "Example:\n  recoup events replay --since 2026-03-01T00:00Z --why 'the receiver lost a day'"
    )]
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// Give the copies ids of their own, so that a receiver which drops repeats applies them
        #[arg(long)]
        new_ids: bool,
    },
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct Filter {
    /// In any of these states
    #[arg(long, help_heading = "Filter", value_delimiter = ',')]
    #[arg(value_parser = one_of(EventStatus::ALL, EventStatus::as_str))]
    pub state: Vec<EventStatus>,
    /// Of this topic, in which * stands for any text
    #[arg(long, help_heading = "Filter")]
    pub topic: Option<String>,
    /// With this key
    #[arg(long, help_heading = "Filter")]
    pub key: Option<String>,
    /// With this id, as receivers see it
    #[arg(long, help_heading = "Filter", value_name = "UUID")]
    pub event_id: Option<String>,
    /// Written at or after this instant, such as 2026-03-01T09:00+09:00
    #[arg(long, help_heading = "Filter", value_name = "TIME", value_parser = instant)]
    pub since: Option<Timestamp>,
    /// Written before this instant
    #[arg(long, help_heading = "Filter", value_name = "TIME", value_parser = instant)]
    pub until: Option<Timestamp>,
}

#[derive(Args)]
pub(crate) struct Selection {
    /// The events' numbers; or give a filter
    #[arg(value_name = "ID")]
    pub ids: Vec<i64>,
    #[command(flatten)]
    pub intent: Intent,
    #[command(flatten)]
    pub filter: Filter,
}

fn instant(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(|_| "give a date, a time and an offset, such as 2026-03-01T00:00Z or 2026-03-01T09:00+09:00")
}
