//! The arguments of `recoup cdc`.

use clap::Subcommand;
use recoup::outbox::ExistingRows;

use super::{Reason, one_of};

pub(super) const EXAMPLE: &str = "Example:\n  recoup cdc resume orders --existing-rows send --why 'the failover'";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Accept a gap, such as a lost slot, and read on from the present
    #[command(after_help = EXAMPLE)]
    Resume {
        /// The name under `outbox.databases`
        outbox: String,
        /// Whether the rows now in the table are sent, which fills the gap and repeats those that were sent before
        #[arg(long, value_parser = one_of(ExistingRows::ALL, ExistingRows::as_str))]
        existing_rows: ExistingRows,
        #[command(flatten)]
        reason: Reason,
    },
}
