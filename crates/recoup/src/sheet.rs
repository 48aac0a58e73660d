//! Lists as CSV for a spreadsheet, a page at a time. No cell can be taken for a formula.

use crate::{AuditEntry, Decimal, Error, EventRecord, ItemSummary, Result, Skip, batch::spreadsheet_safe};

/// Something that has a line in a sheet.
pub trait Line {
    /// The names of its cells.
    const HEADING: &[&str];

    /// Its cells.
    fn cells(&self) -> Vec<String>;
}

/// The start of the file.
///
/// # Errors
/// If it cannot be written.
pub fn heading<T: Line>() -> Result<String> {
    // Without the mark, Excel reads the file in the machine's legacy code page.
    Ok(format!("\u{feff}{}", write([T::HEADING.iter().map(|name| (*name).to_owned()).collect()])?))
}

/// The lines of some entries.
///
/// # Errors
/// If they cannot be written.
pub fn lines<T: Line>(entries: &[T]) -> Result<String> {
    write(entries.iter().map(Line::cells))
}

fn write(rows: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    // Quotes keep a cell whole where the spreadsheet's list separator is a semicolon.
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    // A refund must stay a number.
    let is_negative = |cell: &str| cell.starts_with('-') && Decimal::from_str_exact(cell).is_ok();
    for row in rows {
        let cells = row.into_iter().map(|cell| if is_negative(&cell) { cell } else { spreadsheet_safe(&cell) });
        writer.write_record(cells).map_err(Error::failed)?;
    }
    String::from_utf8(writer.into_inner().map_err(Error::failed)?).map_err(Error::failed)
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Line for Skip {
    const HEADING: &[&str] = &["task", "file", "line", "class", "cause", "row"];

    fn cells(&self) -> Vec<String> {
        let Self { task, file, line, class, cause, raw, .. } = self.clone();
        vec![task, file, line.to_string(), class.to_string(), cause, raw]
    }
}

impl Line for ItemSummary {
    const HEADING: &[&str] = &[
        "id",
        "destination",
        "key",
        "state",
        "cause",
        "amount",
        "created_at",
        "idempotency_key",
        "last_error",
        "body",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.destination.clone(),
            self.key.clone(),
            self.state.to_string(),
            or_empty(self.cause),
            or_empty(self.amount),
            self.created_at.to_string(),
            self.idempotency_key.clone(),
            or_empty(self.last_error.as_ref()),
            if self.pruned { "pruned".to_owned() } else { self.body.to_json() },
        ]
    }
}

impl Line for EventRecord {
    const HEADING: &[&str] =
        &["id", "event_id", "topic", "key", "state", "attempts", "created_at", "sent_at", "run", "last_error"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.event_id.clone(),
            self.topic.clone(),
            or_empty(self.key.as_ref()),
            self.status.to_string(),
            self.attempts.to_string(),
            self.created_at.to_string(),
            or_empty(self.sent_at),
            or_empty(self.run.as_ref()),
            or_empty(self.last_error.as_ref()),
        ]
    }
}

impl Line for AuditEntry {
    const HEADING: &[&str] = &["time", "operator", "command", "on", "why"];

    fn cells(&self) -> Vec<String> {
        let Self { at, operator, command, target, why } = self.clone();
        vec![at.to_string(), operator, command, target, why]
    }
}
