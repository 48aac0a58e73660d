//! Everything that is printed: data on stdout, and progress and errors on stderr.

mod list;
mod log;
pub(crate) mod progress;
pub(crate) mod summary;
mod table;
pub(crate) mod words;

use std::{
    borrow::Cow,
    io::{self, BufWriter, IsTerminal, Stdout, Write},
};

use console::{Style, strip_ansi_codes};
pub(crate) use list::{Listed, Listing, PAGE};
pub(crate) use log::{say, say_error, say_warning, start_log};
use serde::Serialize;
pub(crate) use table::{Cell, Table};

/// How a piece of text should strike the reader.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Heading,
    Good,
    Notable,
    Bad,
    Command,
}

/// Stdout. A write never fails: the first error is kept for [`Out::finish`], so that no output can cut work short.
pub(crate) struct Out {
    stdout: BufWriter<Stdout>,
    is_json: bool,
    is_terminal: bool,
    error: Option<io::Error>,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Heading => Style::new().bold(),
            Self::Good => Style::new().green(),
            Self::Notable => Style::new().yellow(),
            Self::Bad => Style::new().red(),
            Self::Command => Style::new().cyan(),
        }
    }
}

impl Out {
    pub(crate) fn new(is_json: bool) -> Self {
        Self { stdout: BufWriter::new(io::stdout()), is_json, is_terminal: io::stdout().is_terminal(), error: None }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.is_json
    }

    /// Whether anything still takes the output.
    pub(crate) fn is_open(&self) -> bool {
        self.error.is_none()
    }

    /// A line for people. With `--json` there are none.
    pub(crate) fn line(&mut self, text: &str) {
        self.toned(Tone::Plain, text);
    }

    pub(crate) fn toned(&mut self, tone: Tone, text: &str) {
        self.styled_line(&tone.style().apply_to(printable(text)).to_string());
    }

    /// A command on a line of its own, to be copied.
    pub(crate) fn command(&mut self, command: &str) {
        self.toned(Tone::Command, &format!("  {command}"));
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) {
        let text = serde_json::to_string_pretty(value);
        self.encoded(text);
        self.data("\n");
    }

    /// `value` with `--json`, or else a line that says the same.
    pub(crate) fn either(&mut self, value: &impl Serialize, text: &str) {
        if self.is_json { self.json(value) } else { self.line(text) }
    }

    /// Text as it stands, except that it cannot steer a terminal.
    pub(crate) fn data(&mut self, text: &str) {
        let text = if self.is_terminal { printable(text) } else { text.into() };
        self.write(&text);
    }

    pub(crate) fn flush(&mut self) {
        self.error = self.error.take().or_else(|| self.stdout.flush().err());
    }

    /// Flushes. A reader that has left, as `head` does, is no error.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.flush();
        self.error.filter(|error| error.kind() != io::ErrorKind::BrokenPipe).map_or(Ok(()), Err)
    }

    fn encoded(&mut self, json: serde_json::Result<String>) {
        match json {
            Ok(text) => self.data(&text),
            Err(error) => self.error = Some(error.into()),
        }
    }

    fn styled_line(&mut self, text: &str) {
        if !self.is_json {
            self.write(text);
            self.write("\n");
        }
    }

    fn write(&mut self, text: &str) {
        self.error = self.error.take().or_else(|| self.stdout.write_all(text.as_bytes()).err());
    }
}

/// `text` without the characters that steer a terminal or reorder what it shows. Line ends and tabs stay.
fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(steers) { strip_ansi_codes(text).replace(steers, "").into() } else { text.into() }
}

fn one_line(text: &str) -> String {
    printable(text.trim_end()).replace(['\n', '\t'], " ")
}
