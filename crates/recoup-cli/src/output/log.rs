//! Lines on stderr, above any progress bars: our own, and the library's.

use std::{
    fmt,
    io::{self, Write},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use indicatif::{MultiProgress, ProgressDrawTarget};
use jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::{Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter, span};

use super::{Tone, printable};
use crate::args::LogFormat;

/// The progress bars. They are hidden unless stderr is a terminal.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub(crate) fn say(text: &str) {
    write(Level::INFO, text, Map::new());
}

pub(crate) fn say_warning(text: &str) {
    write(Level::WARN, text, Map::new());
}

pub(crate) fn say_error(text: &str) {
    write(Level::ERROR, text, Map::new());
}

fn write(level: Level, text: &str, fields: Map<String, Value>) {
    let (tone, name) = match level {
        Level::ERROR => (Tone::Bad, "error"),
        Level::WARN => (Tone::Notable, "warning"),
        _ => (Tone::Plain, "info"),
    };
    let line = if IS_JSON.load(Ordering::Relaxed) {
        let own = [("time", &*format!("{:.3}", Timestamp::now())), ("level", name), ("message", text.trim_end())]
            .map(|(name, value)| (name.to_owned(), Value::from(value)));
        format!("{}\n", Value::from_iter(own.into_iter().chain(fields)))
    } else {
        let label = if level == Level::INFO { String::new() } else { format!("{name}: ") };
        let fields: String = fields.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        format!("{}{}\n", tone.style().for_stderr().apply_to(label), printable(&[text.trim_end(), &fields].concat()))
    };
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

/// Sets the form of every line, and shows the messages of Recoup's own crates. Those of others might hold a secret.
pub(crate) fn start_log(format: LogFormat) {
    if format == LogFormat::Json {
        IS_JSON.store(true, Ordering::Relaxed);
        BARS.set_draw_target(ProgressDrawTarget::hidden());
    }
    let _ = tracing::subscriber::set_global_default(Messages);
}

struct Messages;

impl Subscriber for Messages {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO && metadata.target().starts_with("recoup")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut fields) = (String::new(), Map::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => message = format!("{value:?}"),
            name => drop(fields.insert(name.to_owned(), format!("{value:?}").into())),
        });
        write(*event.metadata().level(), &message, fields);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
