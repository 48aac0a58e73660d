//! Reads small files through the public API.

mod amounts;
mod csv;
mod dates;
mod fixed_width;
mod json_lines;
mod resume;
mod seeded;
mod settings;
mod totals;
mod workbooks;

use std::{io::Write, path::Path};

use flate2::{Compression, write::GzEncoder};
use recoup_core::{Chunk, Result, Value};
use recoup_files::{Column, ColumnType, FileSpec, Finished, Reader};
use tempfile::TempDir;

const PENCE: ColumnType = ColumnType::MinorUnits { scale: 2 };
const WON: ColumnType = ColumnType::MinorUnits { scale: 0 };

fn text(name: &str) -> Column {
    Column::new(name, ColumnType::Text)
}

/// `ref` as text, and `amount` in pence.
fn payouts() -> FileSpec {
    FileSpec::new(vec![text("ref"), Column::new("amount", PENCE)])
}

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn drain(spec: &FileSpec, base: &Path, pattern: &str, position: Option<&str>) -> Result<(Vec<Chunk>, Finished)> {
    let mut reader = Reader::open(spec, base, pattern, position)?;
    let chunks = std::iter::from_fn(|| reader.next_chunk(1000).transpose()).collect::<Result<_>>()?;
    Ok((chunks, reader.finish()?))
}

/// Each record as `line: value|value`, and after ` ! ` why it is invalid.
fn shown(chunks: &[Chunk]) -> Vec<String> {
    let records = chunks.iter().flat_map(|chunk| &chunk.records);
    let show = |record: &recoup_core::Record| {
        let values: Vec<_> = record.values.iter().map(Value::to_string).collect();
        let invalid = record.invalid.as_ref().map(|cause| format!(" ! {cause}")).unwrap_or_default();
        format!("{}: {}{invalid}", record.line, values.join("|"))
    };
    records.map(show).collect()
}

fn read_file(spec: &FileSpec, name: &str, bytes: impl AsRef<[u8]>) -> Result<(Vec<Chunk>, Finished)> {
    drain(spec, folder(&[(name, bytes.as_ref())]).path(), name, None)
}

#[track_caller]
fn rows(spec: &FileSpec, name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    shown(&read_file(spec, name, bytes).unwrap().0)
}

#[track_caller]
fn refusal(spec: &FileSpec, name: &str, bytes: impl AsRef<[u8]>) -> String {
    read_file(spec, name, bytes).map(|(chunks, _)| shown(&chunks)).unwrap_err().to_string()
}

/// Reads `cells` as one column `x`. An invalid cell gives `!` and its cause, and an error is the only item.
fn column_of(column: Column, cells: &[&str]) -> Vec<String> {
    let body: String = cells.iter().map(|cell| format!("r,\"{}\"\n", cell.replace('"', "\"\""))).collect();
    match read_file(&FileSpec::new(vec![column]), "in.csv", format!("row,x\n{body}")) {
        Err(error) => vec![error.to_string()],
        Ok((chunks, _)) => {
            let records = chunks.into_iter().flat_map(|chunk| chunk.records);
            records
                .map(|record| record.invalid.map_or(record.values[0].to_string(), |cause| format!("!{cause}")))
                .collect()
        }
    }
}

/// An expected item that starts with `!` or `…` needs only to be a part of the cause.
#[track_caller]
fn check(column: &Column, cells: &[&str], expected: &[&str]) {
    let got = column_of(column.clone(), cells);
    let fits = |(got, expected): (&String, &&str)| match (expected.strip_prefix('!'), expected.strip_prefix('…')) {
        (Some(part), _) => got.starts_with('!') && got.contains(part),
        (_, Some(part)) => got.starts_with("in.csv: line") && got.contains(part),
        _ => got == expected,
    };
    assert!(
        got.len() == expected.len() && got.iter().zip(expected).all(fits),
        "{cells:?} gave {got:?}, not {expected:?}"
    );
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "`{text}` lacks one of {parts:?}");
}
