//! What commands print: gathered in pieces while they run, and read back as it grows.

use std::collections::{HashMap, VecDeque};

use recoup_store::{LogPiece, TaskId};
use serde::Serialize;

use super::outside::is_driven;
use crate::{Engine, Error, Pruned, Result, RunState, TaskState, Text, Value, engine::read, unknown_name};

/// So much of the end of each attempt's log is kept.
pub(super) const LONGEST_LOG: u64 = 1 << 20;
/// So much of it is searched for the line that explains a failure.
const LAST_WORDS: usize = 4096;

/// What a command has printed, and the store does not have yet.
#[derive(Default)]
pub(super) struct Log {
    unsaved: VecDeque<u8>,
    printed: u64,
    last_words: Vec<u8>,
}

/// What one attempt has printed since the last look.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LogEntry {
    /// The task, undo or callback.
    pub task: String,
    /// The attempt's number.
    pub attempt: u32,
    /// The text. A line in brackets stands for any part that was not kept.
    pub log: String,
}

/// Reads a run's logs as they grow.
pub struct LogTail {
    engine: Engine,
    run: String,
    task: Option<String>,
    /// The attempt and byte that each task is read up to.
    read: HashMap<String, (u32, u64)>,
    /// The last attempt of each task that is read to its end.
    complete: HashMap<String, u32>,
    /// The params and outputs, whose sensitive values a log must not show. They are read once after each look.
    fields: Option<Vec<(Text, Value)>>,
    is_live: bool,
    /// Whether the reader has been told that logs are pruned.
    knows_of_pruning: bool,
}

impl Log {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.printed += bytes.len() as u64;
        self.unsaved.extend(bytes);
        self.unsaved.drain(..self.unsaved.len().saturating_sub(LONGEST_LOG as usize));
        self.last_words.extend(bytes);
        self.last_words.drain(..self.last_words.len().saturating_sub(LAST_WORDS));
    }

    /// Takes what is not stored. Until the end, a character that is only partly there stays behind.
    pub(super) fn take(&mut self, attempt: u32, is_end: bool) -> Option<LogPiece> {
        let start = self.printed - self.unsaved.len() as u64;
        let unsaved = self.unsaved.make_contiguous();
        let broken_end = unsaved.utf8_chunks().last().filter(|_| !is_end).map_or(0, |chunk| chunk.invalid().len());
        let length = unsaved.len() - broken_end;
        let text = String::from_utf8_lossy(&unsaved[..length]).into_owned();
        self.unsaved.drain(..length);
        (length > 0).then_some(LogPiece { attempt, bytes: start..start + length as u64, text })
    }

    pub(super) fn last_line(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.last_words);
        let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
        Some(line[..line.floor_char_boundary(500)].to_owned())
    }
}

impl Engine {
    /// What a task's attempts printed, by attempt number.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn logs(&self, run: &str, task: &str) -> Result<Vec<(u32, String)>> {
        let entries = self.tail(run, None).entries_of(task).await?;
        Ok(entries.into_iter().map(|entry| (entry.attempt, entry.log)).collect())
    }

    /// Reads the logs of a run from their start, or those of one task with its undo and callbacks.
    pub fn tail(&self, run: &str, task: Option<&str>) -> LogTail {
        let (run, task) = (run.to_owned(), task.map(str::to_owned));
        LogTail {
            engine: self.clone(),
            run,
            task,
            read: HashMap::new(),
            complete: HashMap::new(),
            fields: None,
            is_live: true,
            knows_of_pruning: false,
        }
    }
}

impl LogTail {
    /// Leaves out a task's attempts before this one.
    #[must_use]
    pub fn starting_at(mut self, task: &str, attempt: u32) -> Self {
        self.read.insert(task.to_owned(), (attempt, 0));
        self
    }

    /// The tasks that may have printed something since the last look. Pass each to [`LogTail::entries_of`].
    ///
    /// # Errors
    /// If there is no such run or task, or the store fails.
    pub async fn look(&mut self) -> Result<Vec<String>> {
        let (shared, id) = (&self.engine.0, &*self.run);
        let run = shared.find_run(id).await?;
        let (is_driven, mut tasks) = read!(shared, |tx| Ok((is_driven(tx, id).await?, tx.tasks(id).await?)))?;
        self.fields = None;
        if run.pruned == Some(Pruned::Details) {
            self.is_live = false;
            return Ok(vec![self.task.clone().unwrap_or_else(|| "*".to_owned())]);
        }
        if let Some(wanted) = self.task.as_ref().filter(|_| !tasks.is_empty()) {
            let unknown = Error::not_found(unknown_name("task", wanted, tasks.iter().map(|task| &task.name)));
            tasks.retain(|task| task.name == *wanted || task.name.split(':').next() == Some(wanted));
            tasks.first().ok_or(unknown)?;
        }
        let is_due = tasks.iter().any(|task| task.state == TaskState::RetryWaiting);
        let is_awaited = self.task.is_none() || tasks.is_empty() || tasks.iter().any(|task| !task.state.is_final());
        let is_next = run.state == RunState::Queued && run.waiting_for.is_none();
        let is_left = run.state == RunState::Running && !is_driven;
        let has_heir = is_left && read!(shared, |tx| shared.has_server_for(tx, &run.pipeline).await)?;
        self.is_live = !run.state.is_final() && is_awaited && (is_driven || is_due || is_next || has_heir);
        tasks.retain(|task| task.attempts > self.complete.get(&task.name).copied().unwrap_or(0));
        let ended = tasks.iter().filter(|task| task.state != TaskState::Running);
        self.complete.extend(ended.map(|task| (task.name.clone(), task.attempts)));
        Ok(tasks.into_iter().map(|task| task.name).collect())
    }

    /// What a task has printed since it was last asked for.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn entries_of(&mut self, task: &str) -> Result<Vec<LogEntry>> {
        let read = self.read.entry(task.to_owned()).or_default();
        let mut entries: Vec<LogEntry> = Vec::new();
        let pruned = match std::mem::replace(&mut self.knows_of_pruning, true) {
            true => None,
            false => read!(self.engine.0, |tx| tx.run(&self.run).await)?.and_then(|run| run.pruned),
        };
        if pruned.is_some() {
            let log = format!("[{}]\n", Pruned::Logs.in_words());
            entries.push(LogEntry { task: task.to_owned(), attempt: read.0.max(1), log });
        }
        if pruned == Some(Pruned::Details) {
            return Ok(entries);
        }
        for piece in read!(self.engine.0, |tx| tx.log_pieces(TaskId { run: &self.run, task }, *read).await)? {
            let LogPiece { attempt, bytes, text } = piece;
            let log = match bytes.start - if attempt == read.0 { read.1 } else { 0 } {
                0 => text,
                gap => format!("[{gap} bytes are left out]\n{text}"),
            };
            *read = (attempt, bytes.end);
            match entries.last_mut().filter(|entry| entry.attempt == attempt) {
                Some(entry) => entry.log += &log,
                None => entries.push(LogEntry { task: task.to_owned(), attempt, log }),
            }
        }
        let shared = &self.engine.0;
        if self.fields.is_none() && !shared.unlisted().is_empty() {
            let (run, tasks) = (shared.find_run(&self.run).await?, read!(shared, |tx| tx.tasks(&self.run).await)?);
            self.fields = Some(tasks.into_iter().flat_map(|task| task.outputs).chain(run.params).collect());
        }
        let mask = shared.unlisted().mask(self.fields.iter().flatten().map(|(name, value)| (name, value)));
        Ok(entries.into_iter().map(|entry| LogEntry { log: mask.text(&entry.log), ..entry }).collect())
    }

    /// Whether more could come without a person's help, as of the last look.
    pub fn is_live(&self) -> bool {
        self.is_live
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_never_ends_inside_a_character() {
        let (mut log, text) = (Log::default(), "정산".as_bytes());
        log.push(&text[..4]);
        assert_eq!(log.take(1, false), Some(LogPiece { attempt: 1, bytes: 0..3, text: "정".into() }));
        assert_eq!(log.take(1, false), None);
        log.push(&text[4..]);
        assert_eq!(log.take(1, true), Some(LogPiece { attempt: 1, bytes: 3..6, text: "산".into() }));
    }
}
