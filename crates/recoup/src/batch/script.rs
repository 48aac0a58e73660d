//! An `sql` task. It is one transaction, but for statements that commit by themselves, as DDL does on MySQL.
//!
//! Each of those is a step, and so is each stretch of others between them. The task resumes after its last step.

use std::ops::Range;

use async_trait::async_trait;
use recoup_store::{Effect, Statement, Tx};

use super::journal::{Journal, Progress, Records, Reopening, Work};
use crate::{
    Error, ErrorKind, Result, Sql, TaskContext,
    context::Held,
    define::{Values, commits},
};

/// Runs the steps that are left.
pub(crate) async fn execute(sql: &Sql, held: &Held) -> Result<()> {
    let mut reopening = Reopening::default();
    loop {
        let mut journal = Journal::open(held, sql.database.as_deref()).await?;
        let result = run(sql, held, &mut journal).await;
        if !reopening.is_worthwhile(&result, progress_of(&journal.progress) as i64).await {
            return result;
        }
    }
}

async fn run(sql: &Sql, held: &Held, journal: &mut Journal<'_>) -> Result<()> {
    while !journal.progress.done {
        let task = &held.context;
        let statements = sql.statements(task.shared.database(sql.database.as_deref()).await?.syntax())?;
        let start = progress_of(&journal.progress);
        if start > 0 && (start >= statements.len() || digest(&statements[..start]) != journal.progress.fingerprint) {
            return Err(Error::permanent(format!(
                "the first {start} statements are committed, and `sql` has changed since. Change it back, or start \
                 again with `recoup clear {} {} --why …`",
                task.run_id(),
                task.task()
            )));
        }
        let first = &statements[start];
        if first.effect() == (Effect::Commits { is_repeatable: true }) {
            journal.pass_over_torn().await?;
        }
        let culprit = if commits(first) { format!("statement {}", start + 1) } else { "a procedure".to_owned() };
        journal.check_whole(&culprit)?;
        let length = statements[start..].iter().take_while(|statement| !commits(statement)).count().max(1);
        let mut step = Step { sql, task, statements, part: start..start + length, was_refused: false };
        let committed = journal.commit(&mut step).await;
        // The server's own answer leaves no doubt, so a retry may run the statement again.
        if step.was_refused && commits(first) {
            Journal::open(held, sql.database.as_deref()).await?.pass_over_torn().await?;
        }
        committed?;
    }
    Ok(())
}

/// How many statements are committed.
fn progress_of(progress: &Progress) -> usize {
    progress.position.as_deref().and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn digest(statements: &[Statement]) -> String {
    let sources: Vec<_> = statements.iter().map(Statement::source).collect();
    blake3::hash(recoup_store::to_json(&sources).as_bytes()).to_string()
}

struct Step<'a> {
    sql: &'a Sql,
    task: &'a TaskContext,
    statements: &'a [Statement],
    part: Range<usize>,
    was_refused: bool,
}

#[async_trait]
impl Work for Step<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        let ran = self.sql.run_part(tx, &[Values::new(&self.task.vars)], self.part.clone()).await;
        self.was_refused = ran.as_ref().is_err_and(|error| error.kind() != ErrorKind::Transient);
        ran?;
        progress.done = self.part.end == self.statements.len();
        (progress.position, progress.fingerprint) = match progress.done {
            true => Default::default(),
            false => (Some(self.part.end.to_string()), digest(&self.statements[..self.part.end])),
        };
        Ok(Records::default())
    }
}
