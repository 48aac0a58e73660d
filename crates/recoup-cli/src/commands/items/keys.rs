//! `items import`, `verify` and `rekey`: what Recoup must be told so that it pays no key twice.

use std::path::Path;

use recoup::{
    batch::{Column, ColumnType, FileSpec},
    counted,
    operate::Imported,
};
use serde::Serialize;
use serde_json::json;

use crate::{
    args::items::Import,
    commands::orders::connect_for,
    exit::{Exit, Failure, Result},
    output::{PAGE, Tone},
    session::{Session, order},
};

const TABLES: [&str; 7] = ["csv", "tsv", "jsonl", "ndjson", "xlsx", "xlsm", "xls"];
const MOST_KEYS_LISTED: usize = 20;

#[derive(Serialize)]
struct Outcome<'a> {
    dry_run: bool,
    #[serde(flatten)]
    imported: &'a Imported,
}

pub(super) async fn import(session: &mut Session, args: Import) -> Result {
    let (order, keys, dry_run) = (args.intent.order()?, read_keys(&args)?, args.intent.dry_run);
    let Some(first) = keys.first() else { return Err(Failure::usage(format!("{} has no keys", args.file.display()))) };
    let engine = connect_for(session, &args.destination).await?;
    let imported = engine.import_keys(&args.destination, &keys, order.as_ref()).await?;

    let (out, unpaid) = (&mut session.out, &imported.unpaid_here);
    let text = format!(
        "Read {}, starting with `{first}`.\n{} {} on record as paid, besides {} on record already.",
        counted(keys.len() as u64, "key"),
        counted(imported.added, "key"),
        if dry_run { "would be put" } else { "put" },
        recoup::grouped(imported.known),
    );
    out.either(&Outcome { dry_run, imported: &imported }, &text);
    if unpaid.is_empty() {
        return Ok(Exit::Success);
    }
    out.toned(
        Tone::Bad,
        &format!("{} left alone, being open or closed unpaid here:", counted(unpaid.len() as u64, "item")),
    );
    unpaid.iter().take(MOST_KEYS_LISTED).for_each(|key| out.line(&format!("  {key}")));
    if unpaid.len() > MOST_KEYS_LISTED {
        out.line("  … --json lists them all");
    }
    session.suggest("An open item will still be sent. To close one as paid:", "items resolve --key KEY --why REASON");
    Ok(Exit::Failed)
}

fn read_keys(args: &Import) -> Result<Vec<String>> {
    let name = args.file.to_string_lossy();
    let Some(column) = &args.column else {
        // A table's whole lines would be taken as keys that no row has, and its payments would be made again.
        if TABLES.iter().any(|table| name.to_lowercase().trim_end_matches(".gz").ends_with(&format!(".{table}"))) {
            return Err(Failure::usage(format!(
                "{name} is a table, so name its column of keys with --column; a list with no header goes in a .txt file"
            )));
        }
        return recoup_files::read_lines(&args.file, args.encoding.as_deref()).map_err(Failure::usage);
    };
    let columns = vec![Column::new("key", ColumnType::Text).from(column)];
    let spec = FileSpec { encoding: args.encoding.clone(), sheet: args.sheet.clone(), ..FileSpec::new(columns) };
    let mut reader = recoup_files::Reader::open(&spec, Path::new("."), &name, None).map_err(Failure::usage)?;
    let mut keys = Vec::new();
    while let Some(chunk) = reader.next_chunk(PAGE).map_err(Failure::usage)? {
        for record in chunk.records {
            let key = record.values.first().and_then(|key| key.as_str()).filter(|_| record.invalid.is_none());
            let cause = record.invalid.as_deref().unwrap_or("the key is empty");
            let bad =
                || Failure::usage(format!("{}: line {}: {cause}; nothing was imported", chunk.origin, record.line));
            keys.push(key.ok_or_else(bad)?.to_owned());
        }
    }
    Ok(keys)
}

pub(super) async fn verify(session: &mut Session, destination: &str, on: bool, why: &str) -> Result {
    let order = order(why)?;
    connect_for(session, destination).await?.set_restored(destination, on, &order).await?;
    let text = match on {
        true => format!("Each item for `{destination}` is now looked up before it is sent. --off ends that."),
        false => format!("Items for `{destination}` are sent without a lookup first."),
    };
    session.out.either(&json!({ "destination": destination, "verify": on }), &text);
    if on {
        session.suggest("To find runs to resume:", "runs --state running,settling");
    }
    Ok(Exit::Success)
}

pub(super) async fn rekey(session: &mut Session, pipeline: &str, task: &str, why: &str) -> Result {
    let order = order(why)?;
    session.open(session.project()?).await?.rekey(pipeline, task, &order).await?;
    let text =
        format!("`{task}` now sends under its present destination and key. Earlier keys no longer stop its rows.");
    session.out.either(&json!({ "pipeline": pipeline, "task": task }), &text);
    session.suggest("To find the run to resume:", "runs --state failed");
    Ok(Exit::Success)
}
