//! How a command ends.

use std::{fmt::Display, process::ExitCode};

use recoup::{Ending, ErrorKind};
use recoup_config::ConfigError;
use serde::{Serialize, Serializer};

pub(crate) type Result<T = Exit> = std::result::Result<T, Failure>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    NotFinished = 3,
}

/// Why a command could not do its work. With `--json` it is printed as it stands.
#[derive(Debug, Serialize)]
pub(crate) struct Failure {
    pub error: String,
    #[serde(rename = "exit_code")]
    pub exit: Exit,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    /// For people: the same, with the source line.
    #[serde(skip)]
    pub rendered: Option<String>,
}

impl Failure {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self { exit: Exit::Usage, ..Self::failed(message) }
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self { error: message.to_string(), exit: Exit::Failed, file: None, line: None, rendered: None }
    }
}

impl From<recoup::Error> for Failure {
    fn from(error: recoup::Error) -> Self {
        if error.kind() == ErrorKind::Usage { Self::usage(error) } else { Self::failed(error) }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        let remedy = match error.line() {
            None => "\nGive -c the path of a configuration, or start one with `recoup init`.",
            Some(_) if error.is_unset_variable() => {
                "\nExport the variable, or give it a default, as in ${NAME:-value}."
            }
            Some(_) => "",
        };
        Self {
            file: Some(error.file().display().to_string()),
            line: error.line().map(|line| line as u64),
            rendered: Some(format!("{error}{remedy}")),
            ..Self::usage(error.message())
        }
    }
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Success => Self::Success,
            Ending::Failed => Self::Failed,
            Ending::NotFinished => Self::NotFinished,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl Serialize for Exit {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.serialize_u8(*self as u8)
    }
}
