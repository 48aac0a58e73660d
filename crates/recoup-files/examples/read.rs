//! Prints the records of a file, to try out a column declaration.
//!
//!     cargo run -p recoup-files --example read -- invoices.csv ref 'amount:type=minor_units:from=Grand Total'
//!
//! An argument is a column with its settings, or one of `encoding=NAME`, `sheet=NAME` and `--count`.

use std::{error::Error, path::Path, process::ExitCode, time::Instant};

use recoup_core::Value;
use recoup_files::{Column, ColumnType, FileSpec, Reader};

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let pattern = arguments.next().ok_or("usage: read FILE COLUMN[:SETTING=VALUE]...")?;
    let (mut spec, mut count_only) = (FileSpec::default(), false);
    for argument in arguments {
        match argument.split_once('=') {
            Some(("encoding", name)) => spec.encoding = Some(name.to_owned()),
            Some(("sheet", name)) => spec.sheet = Some(name.to_owned()),
            None if argument == "--count" => count_only = true,
            _ => spec.columns.push(column(&argument)?),
        }
    }

    let started = Instant::now();
    let (mut rows, mut invalid) = (0, 0);
    let mut reader = Reader::open(&spec, Path::new("."), &pattern, None)?;
    while let Some(chunk) = reader.next_chunk(1000)? {
        rows += chunk.records.len();
        for record in chunk.records {
            if let Some(cause) = record.invalid {
                eprintln!("{}: line {}: {cause}", chunk.origin, record.line);
                invalid += 1;
            } else if !count_only {
                println!("{}", Value::List(record.values));
            }
        }
    }
    if count_only {
        println!("{rows} rows, {:.0} a second", rows as f64 / started.elapsed().as_secs_f64());
    }
    Ok(if invalid == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn column(argument: &str) -> Result<Column, Box<dyn Error>> {
    let mut parts = argument.split(':');
    let mut column = Column::new(parts.next().unwrap_or_default(), ColumnType::Text);
    for setting in parts {
        match setting.split_once('=') {
            Some(("from", heading)) => column.from = Some(heading.to_owned()),
            Some(("type", name)) => column.kind = name.parse()?,
            Some(("scale", scale)) => column.kind = column.kind.with_scale(Some(scale.parse()?))?,
            Some(("decimal_mark", mark)) => column.decimal_mark = Some(mark.parse()?),
            Some(("implied_decimals", places)) => column.implied_decimals = Some(places.parse()?),
            Some(("date_order", order)) => column.date_order = Some(order.parse()?),
            Some(("timezone", zone)) => column.timezone = Some(zone.to_owned()),
            Some(("width", bytes)) => column.width = Some(bytes.parse()?),
            _ => return Err(format!("unknown setting `{setting}`").into()),
        }
    }
    Ok(column)
}
