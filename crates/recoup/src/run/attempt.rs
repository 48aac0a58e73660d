//! One attempt at one task.

use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use recoup_store::Tx;
use tokio::sync::watch;

use super::command;
use crate::{
    Action, Error, Failure, Map, Result, Sql,
    batch::{
        self,
        journal::{Journal, Progress, Records, Reopening, Work},
    },
    context::Held,
    define::Values,
    duration,
};

/// How an attempt ended.
pub(super) struct Ended {
    pub verdict: Verdict,
    pub outputs: Map,
    pub log: String,
}

pub(super) enum Verdict {
    Success,
    /// The task skipped itself.
    Skipped,
    Failed(Failure, Error),
}

/// Why an attempt is stopped from outside.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    Timeout(Duration),
    Cancelled,
}

impl Ended {
    pub(super) fn new(verdict: Verdict) -> Self {
        Self { verdict, outputs: Map::new(), log: String::new() }
    }
}

impl From<Result<Map>> for Ended {
    fn from(result: Result<Map>) -> Self {
        match result {
            Ok(outputs) => Self { outputs, ..Self::new(Verdict::Success) },
            Err(error) => Self::new(Verdict::Failed(Failure::Error, error)),
        }
    }
}

impl From<Interruption> for Verdict {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Timeout(limit) => {
                Self::Failed(Failure::Timeout, Error::failed(format!("timed out after {}", duration::format(limit))))
            }
            Interruption::Cancelled => Self::Failed(Failure::Error, Error::failed("cancelled")),
        }
    }
}

/// Makes the attempt, unless its timeout or `cancelled` comes first.
pub(super) async fn attempt(held: Held, mut cancelled: watch::Receiver<bool>) -> Ended {
    let planned = held.context.planned();
    let interrupted = async {
        let timeout = async {
            tokio::time::sleep(planned.timeout?).await;
            planned.timeout
        };
        tokio::select! {
            Some(limit) = timeout => Interruption::Timeout(limit),
            true = cancelled.wait_for(|cancelled| *cancelled).map(|seen| seen.is_ok()) => Interruption::Cancelled,
            else => std::future::pending().await,
        }
    };
    let action = &planned.definition.action;
    let work = async {
        match action {
            Action::Sql(sql) => run_sql(sql, &held).await.map(|()| Map::new()),
            Action::Batch(batch) => batch::execute(batch, &held).await.map(|()| Map::new()),
            Action::Function(function) => function(held.context.clone()).await,
            Action::Noop | Action::Run(_) => Ok(Map::new()),
        }
    };
    if let Action::Run(command) = action {
        return command::run(command, &held, interrupted).await;
    }
    let interruption = tokio::select! {
        biased;
        interruption = interrupted => interruption,
        ended = AssertUnwindSafe(work).catch_unwind() => return ended.unwrap_or_else(|_| Err(Error::failed("the task panicked"))).into(),
    };
    // Its last commit may have been on its way.
    let committed =
        action.is_exactly_once() && Journal::open(&held, None).await.is_ok_and(|journal| journal.progress.done);
    Ended::new(if committed { Verdict::Success } else { interruption.into() })
}

async fn run_sql(sql: &Sql, held: &Held) -> Result<()> {
    let mut reopening = Reopening::default();
    loop {
        let mut journal = Journal::open(held, sql.database.as_deref()).await?;
        if journal.progress.done {
            return Ok(());
        }
        let result = journal.commit(&mut RunStatements(sql, held)).await;
        if !reopening.is_worthwhile(&result, 0).await {
            return result;
        }
    }
}

struct RunStatements<'a>(&'a Sql, &'a Held);

#[async_trait]
impl Work for RunStatements<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        self.0.run(tx, &[Values::new(&self.1.context.vars)]).await?;
        progress.done = true;
        Ok(Records::default())
    }
}
