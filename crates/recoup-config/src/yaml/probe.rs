//! Values that are made up, and remember what readers ask of them. The schema is learnt from that.

use std::{cell::RefCell, path::PathBuf, rc::Rc};

use super::{Entries, Kind, Node, Place, Scalar, Source};
use crate::Result;

/// What a reader has asked of a value, and got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Ask {
    /// Whatever it is.
    Anything,
    Text,
    /// The text that was just asked for, as `true` or `false`.
    Bool,
    /// The same, as a whole number.
    Count,
    /// The same, as it is written, with no change of case.
    Exactly,
    /// It was none of these. Empty unless the right texts are a fixed set.
    Choices(Vec<&'static str>),
    Items,
    Entries,
    /// The keys that the map may have, as far as its reader came.
    Keys(Vec<&'static str>),
    Needed(&'static str),
    OneOf(Vec<&'static str>),
    /// Whether its reader took it.
    Taken(bool),
}

impl Node {
    pub(crate) fn null() -> Self {
        Self::made_up(Kind::Null)
    }

    pub(crate) fn of_text(text: &str) -> Self {
        Self::made_up(Kind::Scalar(Rc::new(Scalar { text: text.to_owned(), bare: true, variables: Vec::new() })))
    }

    pub(crate) fn of_item(item: Self) -> Self {
        Self::made_up(Kind::List([item].into()))
    }

    pub(crate) fn of_entries(entries: Entries) -> Self {
        Self::made_up(Kind::Map(Rc::new(entries)))
    }

    /// All that is asked of this value while `read` has it.
    pub(crate) fn asks(&self, read: &dyn Fn(Self)) -> Vec<Ask> {
        let probe = Self { place: nowhere(Some(RefCell::default())), ..self.clone() };
        read(probe.clone());
        probe.place.source.asks.as_ref().map(RefCell::take).unwrap_or_default()
    }

    /// Gives it to the reader that says whether it is right.
    pub(crate) fn read_by<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let value = read(self);
        self.asked(|| Ask::Taken(value.is_ok()));
        value
    }

    pub(super) fn asked(&self, ask: impl FnOnce() -> Ask) {
        if let Some(asks) = &self.place.source.asks {
            asks.borrow_mut().push(ask());
        }
    }

    /// Passes on what was made of its text.
    pub(super) fn narrowed<T>(&self, value: T, to: Ask) -> T {
        if self.is_scalar() {
            self.asked(|| to);
        }
        value
    }

    fn made_up(kind: Kind) -> Self {
        Self { place: nowhere(None), key: None, kind }
    }
}

fn nowhere(asks: Option<RefCell<Vec<Ask>>>) -> Place {
    Place { source: Rc::new(Source { path: PathBuf::new(), text: String::new(), asks }), line: 1, column: 0 }
}
