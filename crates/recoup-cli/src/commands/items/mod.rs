//! `recoup items`, and its commands.

mod decide;
mod keys;
mod view;

use recoup::{
    Engine, ItemFilter,
    operate::{Amendment, ItemCommand, Order},
};

use crate::{
    args::{
        ensure_distinct,
        items::{Command, Filter, Intent, Items},
    },
    exit::Result,
    session::{Session, order},
};

pub(super) async fn dispatch(session: &mut Session, args: Items) -> Result {
    let (selection, command) = match args.into_command(Command::List, "items retry --cause exhausted")? {
        Command::List(list) => return view::list(session, list).await,
        Command::Show { id } => return view::show(session, id).await,
        Command::Import(import) => return keys::import(session, import).await,
        Command::Verify { destination, off, reason } => {
            return keys::verify(session, &destination, !off, &reason.why).await;
        }
        Command::Rekey { pipeline, task, reason } => return keys::rekey(session, &pipeline, &task, &reason.why).await,
        Command::Lookup(selection) => (selection, ItemCommand::Lookup),
        Command::Retry { selection, confirmation, rotation } => {
            let (not_applied, new_idempotency_key) = (confirmation.confirm_not_applied, rotation.new_idempotency_key);
            (selection, ItemCommand::Retry { not_applied, new_idempotency_key })
        }
        Command::Amend { selection, set, from_config, rotation } => {
            ensure_distinct("--set", &set)?;
            let (set, new_idempotency_key) = (set.into_iter().collect(), rotation.new_idempotency_key);
            (selection, ItemCommand::Amend(Amendment { set, from_config, new_idempotency_key }))
        }
        Command::Resolve { selection, skip_hook, response } => {
            (selection, ItemCommand::Resolve { skip_hook, response })
        }
        Command::Discard { selection, confirmation } => {
            (selection, ItemCommand::Discard { not_applied: confirmation.confirm_not_applied })
        }
    };
    decide::decide(session, selection, &command).await
}

impl Intent {
    /// The order, unless this is a dry run.
    pub(super) fn order(&self) -> Result<Option<Order>> {
        self.why.as_deref().filter(|_| !self.dry_run).map(order).transpose()
    }
}

impl Filter {
    /// The library's filter.
    async fn resolve(self, session: &Session, engine: &Engine) -> Result<ItemFilter> {
        let Self { state: states, cause, destination, run, task, key, open } = self;
        engine.check_destination_filter(destination.as_deref().filter(|_| session.store_only.is_none())).await?;
        let filter = ItemFilter { states, cause, destination, run, task, key, open, ..ItemFilter::default() };
        Ok(engine.with_run_named(filter).await?)
    }
}
