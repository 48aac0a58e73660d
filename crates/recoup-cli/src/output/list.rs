//! A list as a table or a JSON array, printed a page at a time.

use serde::Serialize;

use super::{Cell, Out, Table, say};

/// How many entries are fetched at once.
pub(crate) const PAGE: usize = 1000;

/// Something that is listed.
pub(crate) trait Listed: Serialize {
    /// What a list of them is called.
    const PLURAL: &str;
    const HEADING: &[&str];

    fn cells(&self) -> Vec<Cell>;
}

pub(crate) struct Listing<'a, T> {
    out: &'a mut Out,
    table: Table,
    count: usize,
    of: std::marker::PhantomData<T>,
}

impl<'a, T: Listed> Listing<'a, T> {
    pub(crate) fn new(out: &'a mut Out) -> Self {
        Self { out, table: Table::new(T::HEADING), count: 0, of: std::marker::PhantomData }
    }

    /// Prints the first `limit` entries, and says so if there are more.
    pub(crate) fn newest(out: &'a mut Out, entries: &[T], limit: usize) {
        let mut listing = Self::new(out);
        listing.page(&entries[..limit.min(entries.len())]);
        listing.end();
        if entries.len() > limit {
            say(&format!("These are the newest {limit}. Raise --limit for more."));
        }
    }

    /// Prints more entries, and says whether anything still reads them.
    pub(crate) fn page(&mut self, entries: &[T]) -> bool {
        for entry in entries {
            if self.out.is_json() {
                self.out.data(if self.count == 0 { "[\n" } else { ",\n" });
                self.out.encoded(serde_json::to_string(entry));
            } else {
                self.table.row(entry.cells());
            }
            self.count += 1;
        }
        if self.count > 0 {
            self.table.print(self.out);
        }
        self.out.is_open()
    }

    /// Closes the array. After an error it is left open, so that no reader takes a part for the whole.
    pub(crate) fn end(self) {
        if self.out.is_json() {
            self.out.data(if self.count == 0 { "[]\n" } else { "\n]\n" });
        } else if self.count == 0 {
            say(&format!("No {}.", T::PLURAL));
        }
        self.out.flush();
    }
}
