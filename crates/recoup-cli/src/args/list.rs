//! What the commands that list and decide have in common.

use clap::{Args, Subcommand};

use crate::exit::{Failure, Result};

// With no command, these list.
#[derive(Args)]
pub(crate) struct ListOr<F: Args, C: Subcommand> {
    #[command(flatten)]
    pub list: List<F>,
    #[command(subcommand)]
    pub command: Option<C>,
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct List<F: Args> {
    /// At most so many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub filter: F,
}

impl<F: Args + Default + PartialEq, C: Subcommand> ListOr<F, C> {
    /// The command, or else what `list` makes of the filter. A filter before a command would be ignored, so it is refused.
    pub(crate) fn into_command(self, list: fn(List<F>) -> C, example: &str) -> Result<C> {
        match self.command {
            None => Ok(list(self.list)),
            Some(command) if self.list == List::default() => Ok(command),
            Some(_) => Err(Failure::usage(format!("put the filter after the command, as in `recoup {example}`"))),
        }
    }
}
