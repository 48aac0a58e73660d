//! What CSV and sheets share: finding the header, and picking the declared columns out of each row.

use recoup_core::{Error, Result};

use super::{Form, RawRow, Role, Span, at_line};
use crate::{
    Column, ColumnType, FileSpec,
    cell::{excerpt, excerpt_if, heading_key, trim},
    limits,
};

const MOST_LISTED: usize = 30;

/// Looks for the first row that holds the declared columns.
pub(super) struct HeaderSearch<'a> {
    spec: &'a FileSpec,
    /// The row that came nearest: how many columns it has, how many filled cells, and what to say of it.
    nearest: Option<(usize, usize, String)>,
}

/// Where the declared columns are.
#[derive(Clone)]
pub(super) struct Layout {
    pub heading: String,
    /// Cells up to the last that has a heading.
    pub width: usize,
    columns: Vec<Place>,
    trailer: Option<(String, Vec<Place>)>,
    may_quote: bool,
}

#[derive(Clone)]
struct Place {
    /// `None` for an optional column that the file lacks.
    index: Option<usize>,
    is_text: bool,
}

impl<'a> HeaderSearch<'a> {
    pub(super) fn new(spec: &'a FileSpec) -> Self {
        Self { spec, nearest: None }
    }

    /// The layout, if `row` is the header.
    pub(super) fn consider(&mut self, row: &RawRow) -> Result<Option<Layout>> {
        let headings: Vec<&str> = row.texts().collect();
        let keys: Vec<String> = headings.iter().map(|heading| heading_key(heading)).collect();
        let lacks = |column: &&Column| !column.optional && !keys.contains(&heading_key(column.heading()));
        let missing: Vec<_> = self.spec.columns.iter().filter(lacks).map(Column::heading).collect();
        if !missing.is_empty() {
            self.note_miss(row.line, &headings, &missing);
            return Ok(None);
        }
        let place = |column: &Column| {
            let index = match column.position {
                Some(position) => Some(position - 1),
                None => locate(column, &headings, &keys).map_err(|cause| at_line(row.line, cause))?,
            };
            Ok(Place { index, is_text: column.kind == ColumnType::Text })
        };
        let places = |columns: &[Column]| columns.iter().map(place).collect::<Result<Vec<_>>>();
        let trailer =
            self.spec.trailer.as_ref().map(|trailer| Ok((marker_key(&trailer.marker), places(&trailer.columns)?)));
        Ok(Some(Layout {
            heading: row.raw().to_owned(),
            width: headings.iter().rposition(|heading| !heading.is_empty()).map_or(0, |last| last + 1),
            columns: places(&self.spec.columns)?,
            trailer: trailer.transpose()?,
            may_quote: self.spec.may_quote_rows(),
        }))
    }

    pub(super) fn failure(self) -> Error {
        Error::failed(match self.nearest {
            None => "there is no header: the file is empty".to_owned(),
            Some((.., nearest)) => format!(
                "no header was found in the first {} rows: {nearest}; set a column's `from` to its heading, and check \
                 `delimiter` and `encoding`",
                limits::HEADER_ROWS
            ),
        })
    }

    fn note_miss(&mut self, line: u64, headings: &[&str], missing: &[&str]) {
        let filled: Vec<&str> = headings.iter().copied().filter(|heading| !heading.is_empty()).collect();
        let found = self.spec.columns.len() - missing.len();
        if !filled.is_empty() && self.nearest.as_ref().is_none_or(|best| (found, filled.len()) > (best.0, best.1)) {
            let mut words = format!("the nearest is line {line}, which lacks {}", list(missing));
            // A row with none of the headings may be one of data.
            if self.spec.may_quote_rows() || self.spec.columns.iter().any(|column| headings.contains(&column.heading()))
            {
                words += &format!(" and has {}", list(&filled));
            }
            self.nearest = Some((found, filled.len(), words));
        }
    }
}

impl Layout {
    /// Picks the declared columns out of the row's cells. `None` if the row is empty.
    ///
    /// Programs leave out empty cells at the end of a row, so missing text is null, unless the row `may_be_cut`.
    pub(super) fn pick(&self, row: &mut RawRow, may_be_cut: bool) -> Result<Option<Role>> {
        let first = row.first_filled();
        if first.is_empty() && row.cells.iter().all(|span| span.form == Form::Written) {
            return Ok(None);
        }
        let (role, places) = match &self.trailer {
            Some((marker, places)) if first.len() <= 2 * marker.len() + 8 && marker_key(first) == *marker => {
                (Role::Trailer, places)
            }
            _ => (Role::Data, &self.columns),
        };
        if role == Role::Data {
            if let Some(extra) =
                row.cells.iter().skip(self.width).map(|span| row.text_of(span)).find(|text| !text.is_empty())
            {
                let (width, extra) = (self.width, excerpt_if(self.may_quote, extra));
                let cause =
                    format!("the row has more filled cells than the header's {width}: `{extra}` has no heading");
                return Err(at_line(row.line, cause + "; give it one, or quote the value that holds the delimiter"));
            }
            if trim(row.raw()) == trim(&self.heading) {
                row.fault = Some("the row repeats the header".to_owned());
                row.values.resize(places.len(), Span::default());
                return Ok(Some(role));
            }
        }
        for place in places {
            row.values.push(match place.index.map(|index| row.cells.get(index)) {
                Some(Some(span)) => span.clone(),
                Some(None) if may_be_cut || !place.is_text => Span::broken("is missing: the row ends before it"),
                _ => Span::default(),
            });
        }
        Ok(Some(role))
    }
}

/// The cell under the column's heading. Of several that differ only in case or spacing, the exact one wins.
fn locate(column: &Column, headings: &[&str], keys: &[String]) -> Result<Option<usize>, String> {
    let (wanted, key) = (column.heading(), heading_key(column.heading()));
    let mut found: Vec<usize> = (0..keys.len()).filter(|index| keys[*index] == key).collect();
    if found.iter().any(|index| headings[*index] == wanted) {
        found.retain(|index| headings[*index] == wanted);
    }
    match found[..] {
        [index] => Ok(Some(index)),
        [] if column.optional => Ok(None),
        [] => {
            Err(format!("the header lacks `{wanted}`; give the trailer's `{}` a `from` or a `position`", column.name))
        }
        [a, b, ..] => Err(format!("the header has `{wanted}` twice, in cells {} and {}; rename one", a + 1, b + 1)),
    }
}

fn marker_key(text: &str) -> String {
    heading_key(text.trim_end_matches(':'))
}

fn list(names: &[&str]) -> String {
    let shown: Vec<_> = names.iter().take(MOST_LISTED).map(|name| format!("`{}`", excerpt(name))).collect();
    shown.join(", ") + if names.len() > MOST_LISTED { ", …" } else { "" }
}
