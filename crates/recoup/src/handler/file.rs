//! A destination that appends JSON Lines to a file.

use std::{
    borrow::Cow,
    fs::{File, OpenOptions},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::IgnoredAny;

use super::{Event, Handler, Outcome, Outgoing, Queue, Reply};

pub(crate) struct JsonLinesFile {
    path: PathBuf,
}

impl JsonLinesFile {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path }
    }

    async fn append(&self, lines: String) -> Reply<Outcome> {
        let path = self.path.clone();
        let appended = tokio::task::spawn_blocking(move || {
            let describe = |error: io::Error| format!("cannot write {}: {error}", path.display());
            // It is opened anew each time, so that it can be rotated.
            let mut file = match open(&path) {
                Ok(file) => file,
                Err(error) => return Reply::new(Outcome::NotApplied { retry_after: None }, describe(error)),
            };
            match file.write_all(lines.as_bytes()).and_then(|()| file.sync_data()) {
                Ok(()) => Reply::new(Outcome::Delivered, "written"),
                Err(error) => Reply::new(Outcome::Unknown, describe(error)),
            }
        });
        appended.await.unwrap_or_else(|error| Reply::new(Outcome::Unknown, error.to_string()))
    }
}

#[async_trait]
impl Handler for JsonLinesFile {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        let (id, key) = (quoted(Some(item.idempotency_key)), quoted(Some(item.key)));
        self.append(format!("{{\"id\":{id},\"key\":{key},\"body\":{}}}\n", embedded(item.body))).await
    }

    fn batch_size(&self) -> usize {
        8192
    }

    async fn publish(&self, queue: Queue, events: &[Event]) -> Reply<Outcome> {
        let mut lines = String::with_capacity(events.iter().map(|event| event.payload.len() + 128).sum());
        for event in events {
            if queue == Queue::Alerts {
                lines.extend([event.text().unwrap_or_default(), "\n"]);
                continue;
            }
            let [id, topic, key] = [Some(&*event.id), Some(&*event.topic), event.key.as_deref()].map(quoted);
            let (name, payload) = match event.text() {
                Some(text) => ("payload", embedded(text)),
                None => ("payload_base64", quoted(Some(&BASE64_STANDARD.encode(&event.payload))).into()),
            };
            lines.extend([
                "{\"id\":",
                &id,
                ",\"topic\":",
                &topic,
                ",\"key\":",
                &key,
                ",\"",
                name,
                "\":",
                &payload,
                "}\n",
            ]);
        }
        self.append(lines).await
    }
}

fn quoted(text: Option<&str>) -> String {
    serde_json::Value::from(text).to_string()
}

/// JSON as it is, on one line, and any other text as a string.
fn embedded(payload: &str) -> Cow<'_, str> {
    match serde_json::from_str::<IgnoredAny>(payload) {
        Ok(_) if payload.contains('\n') || payload.contains('\r') => payload.replace(['\n', '\r'], " ").into(),
        Ok(_) => payload.into(),
        Err(_) => quoted(Some(payload)).into(),
    }
}

/// Opens the file locked, and ending in a whole line.
fn open(path: &Path) -> io::Result<File> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    let length = file.metadata()?.len();
    if length == 0 {
        File::open(folder)?.sync_all()?;
    }
    let last_line = unfinished_line(&file, length)?;
    // A line that a crash cut short never counted, and is about to be written again. Other text is not ours to cut.
    if last_line.starts_with(b"{")
        && serde_json::from_slice::<IgnoredAny>(&last_line).is_err_and(|error| error.is_eof())
    {
        file.set_len(length - last_line.len() as u64)?;
    } else if !last_line.is_empty() {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

/// What follows the file's last line end.
fn unfinished_line(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut size = 1;
    loop {
        let start = length.saturating_sub(size);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        match tail.iter().rposition(|byte| *byte == b'\n') {
            Some(end) => return Ok(tail.split_off(end + 1)),
            None if start == 0 => return Ok(tail),
            None => size *= 16,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_torn_line_is_dropped_and_other_text_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        for (before, kept) in
            [("{\"a\":1}\n{\"id\":\"x", "{\"a\":1}\n"), ("{\"a\":1}", "{\"a\":1}\n"), ("note", "note\n")]
        {
            std::fs::write(&path, before).unwrap();
            let reply = JsonLinesFile::new(path.clone()).append("{}\n".into()).await;
            assert_eq!(reply.verdict, Outcome::Delivered);
            assert_eq!(std::fs::read_to_string(&path).unwrap(), format!("{kept}{{}}\n"));
        }
    }
}
