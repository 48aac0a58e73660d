//! One function for each command.

mod cdc;
mod demo;
mod drill;
mod editors;
mod events;
mod incidents;
mod init;
mod items;
mod lists;
mod logs;
mod nodes;
mod orders;
mod project;
mod prune;
mod run;
mod schedules;
mod serve;

use crate::{
    args::{Command, Resume, schedules::Pause},
    exit::Result,
    session::Session,
};

pub(crate) async fn dispatch(command: Command, session: &mut Session) -> Result {
    match command {
        Command::Demo { bank: true, .. } => demo::bank(session).await,
        Command::Demo { folder, serve, listen, .. } => demo::demo(session, folder, serve, listen).await,
        Command::Init { folder } => init::init(session, &folder),
        Command::Token => serve::token(session),
        Command::Check => project::check(session),
        Command::Migrate { print: None } => project::migrate(session).await,
        Command::Migrate { print: Some(feed) } => project::print_schema(session, feed.as_deref()),
        Command::Explain { pipeline, from } => project::explain(session, &pipeline, from.as_deref()),
        Command::Drill(args) => drill::drill(session, *args),
        Command::Schema => editors::schema(session),
        Command::Completions { shell } => editors::completions(session, shell),
        Command::Run(args) => run::run(session, args).await,
        Command::Serve(args) => serve::serve(session, args).await,
        Command::Schedules => schedules::schedules(session).await,
        Command::Nodes => nodes::nodes(session).await,
        Command::Backfill(args) => schedules::backfill(session, args).await,
        Command::Resume(Resume { run: Some(pipeline), why: Some(why), .. }) if !run::is_run_id(&pipeline) => {
            schedules::set_paused(session, &pipeline, false, &why).await
        }
        Command::Resume(Resume { run: Some(run), why, patience, .. }) => {
            run::resume(session, &run, why.as_deref(), patience.wait).await
        }
        Command::Resume(Resume { destination, why, .. }) => {
            orders::set_paused(session, &destination.unwrap_or_default(), false, &why.unwrap_or_default()).await
        }
        Command::Pause(Pause { pipeline: Some(pipeline), reason, .. }) => {
            schedules::set_paused(session, &pipeline, true, &reason.why).await
        }
        Command::Pause(Pause { destination, reason, .. }) => {
            orders::set_paused(session, &destination.unwrap_or_default(), true, &reason.why).await
        }
        Command::Mark { run, task, state, version, reason } => {
            orders::mark(session, &run, &task, state, version, &reason.why).await
        }
        Command::Cancel { run, version, reason, patience } => {
            run::cancel(session, &run, version, &reason.why, patience.wait).await
        }
        Command::Clear { run, task, version, reason } => {
            orders::clear(session, &run, &task, version, &reason.why).await
        }
        Command::Relay { drain, patience } => run::relay(session, drain, patience.wait).await,
        Command::Runs(args) => lists::runs(session, args).await,
        Command::Show { run } => run::show(session, &run).await,
        Command::Logs { run, task, follow } => logs::logs(session, &run, task.as_deref(), follow).await,
        Command::Skips(args) => lists::skips(session, args).await,
        Command::Items(args) => items::dispatch(session, *args).await,
        Command::Events(args) => events::dispatch(session, *args).await,
        Command::Cdc(command) => cdc::dispatch(session, command).await,
        Command::Incidents(args) => incidents::dispatch(session, args).await,
        Command::Alerts { most, command } => incidents::alerts(session, command, most.limit as usize).await,
        Command::Prune => prune::prune(session).await,
        Command::Audit(newest) => lists::audit(session, newest.limit as usize).await,
    }
}
