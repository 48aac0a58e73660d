//! The arguments of `recoup items`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use recoup::{Cause, ItemState, Value};

use super::{Reason, assignment, list, one_of};

pub(super) const EXAMPLES: &str = "\
Examples:
  recoup items --state critical
  recoup items show 17
  recoup items retry --cause exhausted --dry-run
  recoup items amend 17 --set account=110-2233 --why 'new account, by letter'
  recoup items resolve 18 --why 'it is on the statement'";

pub(crate) type Items = list::ListOr<Filter, Command>;
pub(crate) type List = list::List<Filter>;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List items, oldest first (the default)
    #[command(after_help = "Example:\n  recoup items list --run settlement --open")]
    List(List),
    /// Show an item, with every attempt and reply
    #[command(after_help = "Example:\n  recoup items show 17")]
    Show {
        /// The item's number
        id: i64,
    },
    /// Ask the provider now, and act on the answer
    #[command(after_help = "Example:\n  recoup items lookup --cause unknown --why 'lookups work again'")]
    Lookup(Selection),
    /// Send again, with a fresh set of retries
    #[command(after_help = "\
Examples:
  recoup items retry --cause exhausted --why 'the bank is back'
  recoup items retry 17 --confirm-not-applied --why 'the bank has no record of it'")]
    Retry {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        rotation: Rotation,
    },
    /// Change an item that is certainly not applied, and send it again
    #[command(
        group(ArgGroup::new("change").required(true).multiple(true).args(["set", "from_config"])),
        after_help = "Example:\n  recoup items amend 17 --set account=110-2233 --why 'new account, by letter'"
    )]
    Amend {
        #[command(flatten)]
        selection: Selection,
        /// Give a field of the item's row a new value; may be repeated
        #[arg(long, value_name = "FIELD=VALUE", value_parser = assignment)]
        set: Vec<(String, String)>,
        /// Take the body and hooks from the present configuration
        #[arg(long)]
        from_config: bool,
        #[command(flatten)]
        rotation: Rotation,
    },
    /// Close as applied, and run `on_delivered`
    #[command(after_help = "Example:\n  recoup items resolve 18 --why 'it is on the statement'")]
    Resolve {
        #[command(flatten)]
        selection: Selection,
        /// Leave the hook out, because the books were put right by hand
        #[arg(long)]
        skip_hook: bool,
        /// What the hook sees as `response`, such as '{"json": {"id": "T81"}}'
        #[arg(long, value_name = "JSON", value_parser = Value::from_json, conflicts_with = "skip_hook")]
        response: Option<Value>,
    },
    /// Close as never to be applied
    #[command(after_help = "Example:\n  recoup items discard 19 --why 'the supplier has left'")]
    Discard {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Record keys that another system has paid, so that they are never sent
    #[command(after_help = "\
Examples:
  recoup items import --destination bank paid.txt --dry-run
  recoup items import --destination bank paid.xlsx --column Reference --why 'moving in'")]
    Import(Import),
    /// After a restore from backup: look each item up before sending it
    #[command(after_help = "Example:\n  recoup items verify --destination bank --why 'restored the backup of 02:00'")]
    Verify {
        /// The destination's name
        #[arg(long)]
        destination: String,
        /// End this mode
        #[arg(long)]
        off: bool,
        #[command(flatten)]
        reason: Reason,
    },
    /// Accept a task's changed destination or key template
    #[command(after_help = "Example:\n  recoup items rekey settlement pay --why 'no paid row can come again'")]
    Rekey {
        /// The pipeline's name
        pipeline: String,
        /// The task that sends
        task: String,
        #[command(flatten)]
        reason: Reason,
    },
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct Filter {
    /// In any of these states
    #[arg(long, help_heading = "Filter", value_delimiter = ',')]
    #[arg(value_parser = one_of(ItemState::ALL, ItemState::as_str))]
    pub state: Vec<ItemState>,
    /// Critical for this cause
    #[arg(long, help_heading = "Filter", value_parser = one_of(Cause::ALL, Cause::as_str))]
    pub cause: Option<Cause>,
    /// For this destination
    #[arg(long, help_heading = "Filter")]
    pub destination: Option<String>,
    /// Of this run, or of this pipeline's latest run
    #[arg(long, help_heading = "Filter")]
    pub run: Option<String>,
    /// Of this task of the run
    #[arg(long, help_heading = "Filter", requires = "run")]
    pub task: Option<String>,
    /// With this key
    #[arg(long, help_heading = "Filter")]
    pub key: Option<String>,
    /// In any open state
    #[arg(long, help_heading = "Filter")]
    pub open: bool,
}

#[derive(Args)]
pub(crate) struct Selection {
    /// The items' numbers; or give a filter
    #[arg(value_name = "ID")]
    pub ids: Vec<i64>,
    #[command(flatten)]
    pub intent: Intent,
    /// Act only if the one item is still at this version
    #[arg(long, value_name = "N")]
    pub version: Option<i64>,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Args)]
pub(crate) struct Intent {
    /// Your reason, for the audit trail
    #[arg(long, value_name = "REASON", required_unless_present = "dry_run")]
    pub why: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub(crate) struct Confirmation {
    /// Your word, from the provider's records, that an item in doubt was not applied
    #[arg(long)]
    pub confirm_not_applied: bool,
}

#[derive(Args)]
pub(crate) struct Rotation {
    /// For a provider that would replay its refusal under the old idempotency key
    #[arg(long)]
    pub new_idempotency_key: bool,
}

#[derive(Args)]
pub(crate) struct Import {
    /// One key on each line, or a table with --column
    pub file: PathBuf,
    /// The destination that they were paid through
    #[arg(long)]
    pub destination: String,
    /// Take the keys from this column of a CSV, JSON Lines or Excel file
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
    /// The file's encoding, such as cp949, unless it is UTF-8 or has a BOM
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// The sheet of a workbook, if several have the column
    #[arg(long, value_name = "NAME", requires = "column")]
    pub sheet: Option<String>,
    #[command(flatten)]
    pub intent: Intent,
}
