//! Lines on stderr, above any progress bars: our own, and the library's.

use std::{
    fmt,
    io::{self, Write},
    sync::LazyLock,
};

use indicatif::MultiProgress;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter, span};

use super::{Tone, printable};

/// The progress bars. They are hidden unless stderr is a terminal.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(crate) fn say(text: &str) {
    labelled(Tone::Plain, "", text);
}

pub(crate) fn say_warning(text: &str) {
    labelled(Tone::Notable, "warning: ", text);
}

pub(crate) fn say_error(text: &str) {
    labelled(Tone::Bad, "error: ", text);
}

fn labelled(tone: Tone, label: &str, text: &str) {
    let line = format!("{}{}\n", tone.style().for_stderr().apply_to(label), printable(text.trim_end()));
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

/// Shows the warnings and infos of Recoup's own crates. Those of others might hold a secret.
pub(crate) fn show_library_messages() {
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
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            parts.push(if field.name() == "message" { format!("{value:?}") } else { format!("{field}={value:?}") });
        });
        if *event.metadata().level() == Level::INFO { say(&parts.join(" ")) } else { say_warning(&parts.join(" ")) }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
