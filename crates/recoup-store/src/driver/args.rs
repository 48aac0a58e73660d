//! Parameters of the store's own statements. Its tables hold only integers and text.

use std::borrow::Cow;

use jiff::Timestamp;
use recoup_core::Text;

/// One parameter. A null keeps its type, which PostgreSQL needs.
#[derive(Debug, Clone)]
pub(crate) enum Arg<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
}

/// An array of [`Arg`]s from values of mixed types.
macro_rules! args {
    ($($value:expr),* $(,)?) => { [$($crate::driver::Arg::from($value)),*] };
}
pub(crate) use args;

impl<'a> Arg<'a> {
    /// Text that is kept for a person to read. PostgreSQL cannot store NUL, so its picture stands in.
    pub(crate) fn note(text: impl Into<Option<&'a str>>) -> Self {
        Self::Text(
            text.into().map(|text| if text.contains('\0') { text.replace('\0', "␀").into() } else { text.into() }),
        )
    }
}

macro_rules! arg_from {
    ($variant:ident: $($source:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> From<$source> for Arg<'a> {
            fn from(value: $source) -> Self {
                Some(value).into()
            }
        }

        impl<'a> From<Option<$source>> for Arg<'a> {
            fn from(value: Option<$source>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

arg_from!(Int:
    i64 => std::convert::identity,
    u32 => i64::from,
    u64 => |count| i64::try_from(count).unwrap_or(i64::MAX),
    usize => |count| i64::try_from(count).unwrap_or(i64::MAX),
    bool => i64::from,
    Timestamp => Timestamp::as_microsecond,
);
arg_from!(Text:
    &'a str => Cow::Borrowed,
    &'a String => Cow::from,
    &'a Text => |text| Cow::Borrowed(text.as_str()),
    String => Cow::Owned,
);

/// A table of parameters, for one statement over a whole set.
pub(crate) struct Rows<'a> {
    /// The columns' names, with commas between them.
    pub names: Cow<'static, str>,
    pub width: usize,
    /// Row after row.
    pub values: Vec<Arg<'a>>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new<const N: usize>(names: &'static str, rows: impl IntoIterator<Item = [Arg<'a>; N]>) -> Self {
        Self { names: names.into(), width: N, values: rows.into_iter().flatten().collect() }
    }
}

/// A `where` clause built from the conditions that a caller has set.
#[derive(Default)]
pub(crate) struct Filter<'a> {
    conditions: Vec<String>,
    pub args: Vec<Arg<'a>>,
}

impl<'a> Filter<'a> {
    /// Adds a parameter and gives its placeholder.
    pub(crate) fn bind(&mut self, value: impl Into<Arg<'a>>) -> String {
        self.args.push(value.into());
        format!("${}", self.args.len())
    }

    pub(crate) fn and(&mut self, condition: impl Into<String>) {
        self.conditions.push(condition.into());
    }

    /// Adds `test`, such as `state =`, if there is a value to end it with.
    pub(crate) fn and_some(&mut self, test: &str, value: Option<impl Into<Arg<'a>>>) {
        if let Some(value) = value {
            let placeholder = self.bind(value);
            self.and(format!("{test} {placeholder}"));
        }
    }

    /// Adds `column in (…)`, if there are any values.
    pub(crate) fn and_any(&mut self, column: &str, values: impl IntoIterator<Item = impl Into<Arg<'a>>>) {
        let placeholders: Vec<_> = values.into_iter().map(|value| self.bind(value)).collect();
        if !placeholders.is_empty() {
            self.and(format!("{column} in ({})", placeholders.join(", ")));
        }
    }

    pub(crate) fn sql(&self) -> String {
        if self.conditions.is_empty() { "true".to_owned() } else { self.conditions.join(" and ") }
    }
}
