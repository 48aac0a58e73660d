//! A mistake in the configuration, and how it is shown.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use crate::{redact, yaml::Place};

/// How much of a long line is shown on each side of the caret.
const CONTEXT: usize = 100;

/// How the message about an unset variable ends.
pub(crate) const NOT_SET: &str = "` is not set";

/// How the message about a handler ends, in a program that has none.
pub(crate) const NO_HANDLERS: &str = "; run this with the program that registers it, or try it with `recoup drill`";

/// A mistake in the configuration. Its `Display` gives the message, the place and the source line, without secrets.
#[derive(Clone)]
pub struct ConfigError(Box<Inner>);

#[derive(Clone)]
struct Inner {
    file: PathBuf,
    message: String,
    snippet: Option<Snippet>,
}

#[derive(Clone)]
struct Snippet {
    line: usize,
    column: usize,
    text: String,
    /// The characters of `text` before the caret.
    indent: usize,
}

impl ConfigError {
    /// The file that has the mistake, which may be an included one.
    pub fn file(&self) -> &Path {
        &self.0.file
    }

    /// The line, from 1. `None` if the file could not be read at all.
    pub fn line(&self) -> Option<usize> {
        self.0.snippet.as_ref().map(|snippet| snippet.line)
    }

    /// The column, from 1. `None` if the file could not be read at all.
    pub fn column(&self) -> Option<usize> {
        self.0.snippet.as_ref().map(|snippet| snippet.column)
    }

    /// What is wrong, with any suggestion.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether the mistake is a `${VAR}` that has no value.
    pub fn is_unset_variable(&self) -> bool {
        self.0.message.ends_with(NOT_SET)
    }

    /// Whether the mistake is that it names Rust code, and none was given.
    pub fn is_missing_handler(&self) -> bool {
        self.0.message.ends_with(NO_HANDLERS)
    }

    pub(crate) fn at(place: &Place, message: impl fmt::Display) -> Self {
        let shown: Vec<char> = redact::line(&place.source.text, place.line).chars().collect();
        let caret = place.column.min(shown.len());
        let (start, end) = (caret.saturating_sub(CONTEXT), shown.len().min(caret + CONTEXT));
        let text = shown[start..end].iter().map(|c| if c.is_control() { ' ' } else { *c }).collect();
        let snippet = Snippet { line: place.line, column: place.column + 1, text, indent: caret - start };
        Self(Box::new(Inner { file: place.source.path.clone(), message: message.to_string(), snippet: Some(snippet) }))
    }

    pub(crate) fn unreadable(file: &Path, cause: impl fmt::Display) -> Self {
        let message = format!("cannot read {}: {cause}", file.display());
        Self(Box::new(Inner { file: file.to_owned(), message, snippet: None }))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        let Some(Snippet { line, column, text, indent }) = &self.0.snippet else { return Ok(()) };
        let (file, gutter) = (self.0.file.display(), " ".repeat(line.to_string().len()));
        write!(f, "\n{gutter}--> {file}:{line}:{column}\n{gutter} |\n{line} | {text}\n{gutter} | {:indent$}^", "")
    }
}

impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}
