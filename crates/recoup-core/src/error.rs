//! The one error type of every Recoup crate.

use std::fmt;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words for the person who must fix it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Inner>);

#[derive(Clone, PartialEq, Eq)]
struct Inner {
    kind: ErrorKind,
    message: String,
    setting: Vec<String>,
    obstacle: Option<Obstacle>,
    choices: Vec<&'static str>,
}

/// What stood in the way of a request that was well formed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    NotFound,
    Conflict,
}

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration or the request is wrong. Nothing was changed.
    Usage,
    /// A value cannot be parsed, computed or stored in its column.
    Invalid,
    /// A database refused a repeated unique key.
    Unique,
    /// A database refused a row for NOT NULL, CHECK or a foreign key.
    Constraint,
    /// A deadlock, a busy database or a lost connection: the same transaction may succeed if replayed.
    Transient,
    /// A database has no room to write. Nothing of the transaction was stored.
    Full,
    /// Another process has taken over this work.
    Replaced,
    /// A task's failure that no retry can mend.
    Permanent,
    /// Anything else.
    Failed,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Inner { kind, message, setting: Vec::new(), obstacle: None, choices: Vec::new() }))
    }

    /// An error of kind [`ErrorKind::Usage`].
    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// An error of kind [`ErrorKind::Usage`], for a name or number that stands for nothing.
    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::usage(message).blocked_by(Obstacle::NotFound)
    }

    /// An error of kind [`ErrorKind::Usage`], for a command that does not suit the state that it found.
    pub fn conflict(message: impl fmt::Display) -> Self {
        Self::usage(message).blocked_by(Obstacle::Conflict)
    }

    /// An error of kind [`ErrorKind::Usage`], for a `what` called `name` that is none of a fixed set.
    pub fn unknown_choice(what: &str, name: &str, choices: impl IntoIterator<Item = &'static str>) -> Self {
        let choices = Vec::from_iter(choices);
        let mut error = Self::usage(crate::unknown_name(what, name, &choices));
        error.0.choices = choices;
        error
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::Failed`].
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An error of kind [`ErrorKind::Permanent`]: the task that gives it fails at once, whatever retries remain.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Permanent, message)
    }

    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether it began as [`Error::not_found`].
    pub fn is_not_found(&self) -> bool {
        self.0.obstacle == Some(Obstacle::NotFound)
    }

    /// Whether it began as [`Error::conflict`].
    pub fn is_conflict(&self) -> bool {
        self.0.obstacle == Some(Obstacle::Conflict)
    }

    /// The names that would have been right, if it began as [`Error::unknown_choice`].
    pub fn choices(&self) -> &[&'static str] {
        &self.0.choices
    }

    /// The message, without the setting's path.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The path of the setting at fault, such as `["pipelines", "payroll", "tasks"]`. Empty if there is none.
    pub fn setting(&self) -> &[String] {
        &self.0.setting
    }

    /// Puts `key` in front of the setting's path, as the error travels outwards.
    #[must_use]
    pub fn under(mut self, key: impl fmt::Display) -> Self {
        self.0.setting.insert(0, key.to_string());
        self
    }

    /// Puts `place` in front of the message.
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// The same message with another kind.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    fn blocked_by(mut self, obstacle: Obstacle) -> Self {
        self.0.obstacle = Some(obstacle);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.setting.is_empty() {
            write!(f, "{}: ", self.0.setting.join("."))?;
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
