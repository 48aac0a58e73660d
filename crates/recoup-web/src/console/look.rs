//! How states, numbers and times look.

use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;
use recoup::{
    Cause, Decimal, EventStatus, IncidentState, ItemState, ItemSummary, Map, RunState, Sum, TaskState, Value, as_money,
    batch::SkipClass, counted, duration, grouped,
};

/// A value however many references deep, since templates borrow what they pass.
pub(super) trait Owned<T> {
    fn owned(&self) -> T;
}

impl<T, U: Owned<T> + ?Sized> Owned<T> for &U {
    fn owned(&self) -> T {
        (**self).owned()
    }
}

macro_rules! owned {
    ($target:ty: $($source:ty),+) => {$(
        impl Owned<$target> for $source {
            fn owned(&self) -> $target {
                (*self).into()
            }
        }
    )+};
}
owned!(Timestamp: Timestamp);
owned!(Decimal: Decimal, u64, u32, usize);
owned!(Badge: RunState, TaskState, ItemState, EventStatus, IncidentState, SkipClass);

/// A state in words, with an icon and a colour. A tone is also its icon's name.
#[derive(Template, Clone, Copy)]
#[template(ext = "html", source = r#"<span class="badge {{ tone }}">{{ self::icon(tone) }}{{ label }}</span>"#)]
pub(super) struct Badge {
    pub tone: &'static str,
    pub label: &'static str,
}

#[derive(Template)]
#[template(ext = "html", source = r##"<svg class="icon" aria-hidden="true"><use href="#icon-{{ name }}"/></svg>"##)]
pub(super) struct Icon<'a> {
    name: &'a str,
}

#[derive(Template)]
#[template(ext = "html", source = r#"<time datetime="{{ time }}" title="{{ hint }}">{{ text }}</time>"#)]
pub(super) struct Time {
    pub time: Timestamp,
    pub text: String,
    pub hint: String,
}

/// One of the engine's messages, in which names stand between backticks.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for piece in text.split('`') %}{% if loop.index0 % 2 == 0 %}{{ piece }}{% else %}<code>{{ piece }}</code>{% endif %}{% endfor %}"
)]
pub(super) struct Message {
    text: String,
}

impl HtmlSafe for Message {}
impl HtmlSafe for Badge {}
impl HtmlSafe for Icon<'_> {}
impl HtmlSafe for Time {}

macro_rules! badges {
    ($($kind:ident { $($state:ident => $tone:literal $label:literal),+ $(,)? })+) => {$(
        impl From<$kind> for Badge {
            fn from(state: $kind) -> Self {
                match state {
                    $($kind::$state => Self { tone: $tone, label: $label }),+
                }
            }
        }
    )+};
}

badges! {
    RunState {
        Queued => "idle" "Queued", Running => "busy" "Running", Settling => "wait" "Settling",
        Success => "good" "Success", Failed => "bad" "Failed", Cancelled => "off" "Cancelled",
    }
    TaskState {
        Pending => "idle" "Pending", Running => "busy" "Running", RetryWaiting => "wait" "Waiting to retry",
        Settling => "wait" "Settling", Success => "good" "Success", Failed => "bad" "Failed",
        Skipped => "off" "Skipped", UpstreamFailed => "off" "Upstream failed", Undone => "off" "Undone",
    }
    ItemState {
        Pending => "idle" "Pending", InFlight => "busy" "In flight", RetryWaiting => "wait" "Waiting to retry",
        InDoubt => "doubt" "In doubt", Accepted => "busy" "Accepted", HookFailed => "wait" "Hook failed",
        Critical => "bad" "Critical", Delivered => "good" "Delivered", Resolved => "good" "Resolved",
        Refused => "off" "Refused", Discarded => "off" "Discarded", Withdrawn => "off" "Withdrawn",
    }
    EventStatus {
        Init => "idle" "Waiting", Sent => "good" "Sent", Failed => "wait" "Waiting to retry",
        Critical => "bad" "Critical", Discarded => "off" "Discarded",
    }
    IncidentState { Open => "bad" "Open", Acknowledged => "wait" "Acknowledged", Closed => "good" "Closed" }
    SkipClass {
        Duplicate => "off" "Duplicate", Conflict => "bad" "Conflict", Constraint => "bad" "Constraint",
        Invalid => "bad" "Invalid",
    }
}

pub(super) fn badge(state: impl Owned<Badge>) -> Badge {
    state.owned()
}

pub(super) fn icon(name: &str) -> Icon<'_> {
    Icon { name }
}

pub(super) fn number(number: impl Owned<Decimal>) -> String {
    grouped(number.owned())
}

pub(super) fn message(text: impl AsRef<str>) -> Message {
    Message { text: text.as_ref().to_owned() }
}

pub(super) fn amount(amount: impl Owned<Decimal>, scale: &Option<u32>) -> String {
    grouped(as_money(amount.owned(), *scale))
}

/// A count or sum that may have stopped short.
pub(super) fn at_least(count: impl Owned<Decimal>, is_partial: bool) -> String {
    number(count) + if is_partial { "+" } else { "" }
}

/// `3 items, amount 1,200`.
pub(super) fn items(sum: &Sum, scale: &Option<u32>) -> String {
    let sum = sum.as_money(*scale);
    let amount = if sum.amount.is_zero() { String::new() } else { format!(", amount {}", grouped(sum.amount)) };
    counted(sum.count, "item") + &amount
}

/// Why an item needs a person.
pub(super) fn cause(item: &ItemSummary) -> Option<&'static str> {
    Some(match item.cause.filter(|_| item.state == ItemState::Critical)? {
        Cause::Hook => "Its hook keeps failing",
        _ if item.in_doubt => "May have been applied",
        Cause::Refused => "Refused for good",
        Cause::Exhausted => "Out of retries",
        Cause::Unknown => "May have been applied",
    })
}

/// The time between two, in its two largest units.
pub(super) fn span(start: impl Owned<Timestamp>, end: impl Owned<Timestamp>) -> String {
    let span = duration::between(start.owned(), end.owned());
    let pair = |large, small, (big, little)| match small {
        0 => format!("{large}{big}"),
        _ => format!("{large}{big} {small}{little}"),
    };
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => pair(seconds / 60, seconds % 60, ('m', 's')),
        seconds @ ..86_400 => pair(seconds / 3600, seconds / 60 % 60, ('h', 'm')),
        seconds => pair(seconds / 86_400, seconds / 3600 % 24, ('d', 'h')),
    }
}

/// The start of a text that may be of any length.
pub(super) fn short(text: &str) -> String {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub(super) fn params(params: &Map) -> String {
    params.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("  ")
}

/// The fields of a structure, or any other value under no name.
pub(super) fn fields(value: &Value) -> Vec<(String, String)> {
    match value {
        Value::Map(map) => map.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        Value::Null => Vec::new(),
        other => vec![(String::new(), other.to_string())],
    }
}
