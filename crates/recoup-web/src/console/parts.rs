//! Pieces that many pages have.

use std::fmt::Display;

use askama::{Template, filters::HtmlSafe};

use super::{
    Frame,
    look::{self, Badge},
    params::Params,
};

/// Links of which one is chosen.
#[derive(Template)]
#[template(path = "parts/tabs.html")]
pub(super) struct Tabs {
    pub label: &'static str,
    pub tabs: Vec<Tab>,
}

pub(super) struct Tab {
    pub label: String,
    pub address: String,
    pub is_current: bool,
    pub count: Option<usize>,
}

/// A filter's drop-down list.
#[derive(Template)]
#[template(path = "parts/select.html")]
pub(super) struct Select {
    name: &'static str,
    /// Values, their labels, and whether each is chosen.
    options: Vec<(String, String, bool)>,
}

/// The foot of a list, if it has other pages.
#[derive(Template)]
#[template(path = "parts/pager.html")]
pub(super) struct Pager {
    first: Option<String>,
    next: Option<String>,
    /// The search stopped before it had a full page.
    pub is_cut_short: bool,
}

/// What stands in for a list with no entry.
#[derive(Template)]
#[template(path = "parts/empty.html")]
pub(super) struct Empty<'a> {
    tone: &'a str,
    title: &'a str,
    text: &'a str,
    /// The list without its filter.
    unfiltered: Option<&'a str>,
}

/// Fields that a form passes on.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% for (name, value) in params.0 %}<input type="hidden" name="{{ name }}" value="{{ value }}">{% endfor %}"#
)]
pub(super) struct Hidden {
    params: Params,
}

impl HtmlSafe for Tabs {}
impl HtmlSafe for Select {}
impl HtmlSafe for Pager {}
impl HtmlSafe for Empty<'_> {}
impl HtmlSafe for Hidden {}

impl Select {
    /// `any` is the label for no choice. A value in the address stays on offer, though `options` lack it.
    pub(super) fn new(
        frame: &Frame,
        name: &'static str,
        any: &str,
        options: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> Self {
        let (chosen, options) = (frame.query.text(name), options.into_iter());
        let mut all = vec![(String::new(), any.to_owned())];
        all.extend(options.map(|(value, label)| (value.to_string(), label.to_string())));
        if all.iter().all(|(value, _)| value != chosen) {
            all.push((chosen.to_owned(), chosen.to_owned()));
        }
        Self { name, options: all.into_iter().map(|(value, label)| (value.clone(), label, value == chosen)).collect() }
    }
}

/// Each state with its label.
pub(super) fn labelled<T: Copy + Display + Into<Badge>>(states: &[T]) -> Vec<(String, &'static str)> {
    states.iter().map(|state| (state.to_string(), (*state).into().label)).collect()
}

impl Pager {
    /// `next` is where the next page begins, and `found` the length of this one.
    pub(super) fn new(frame: &Frame, next: Option<impl Display>, found: usize) -> Self {
        Self::with(frame, next.map(|from| frame.query.filter().with("from", from)), found)
    }

    pub(super) fn with(frame: &Frame, next: Option<Params>, found: usize) -> Self {
        let is_cut_short = next.is_some() && found < frame.query.paging().size;
        let is_thorough = is_cut_short || frame.query.has("thorough");
        Self {
            first: frame.query.has("from").then(|| frame.query.filter().on(&frame.path)),
            next: next.map(|next| next.with("thorough", if is_thorough { "1" } else { "" }).on(&frame.path)),
            is_cut_short,
        }
    }

    /// `title` and `text` are for a list that is empty with no filter.
    pub(super) fn empty<'a>(&self, frame: &'a Frame, title: &'a str, text: &'a str) -> Empty<'a> {
        let (tone, unfiltered) = ("idle", Some(&*frame.path));
        match (self.is_cut_short, frame.query.without(&[]).is_empty()) {
            (true, _) => Empty { tone, title: "No match so far", text: "There is more to search.", unfiltered: None },
            (_, false) => Empty { tone, title: "Nothing matches", text: "Try a wider filter.", unfiltered },
            (_, true) => empty(tone, title, text),
        }
    }
}

pub(super) fn empty<'a>(tone: &'a str, title: &'a str, text: &'a str) -> Empty<'a> {
    Empty { tone, title, text, unfiltered: None }
}

pub(super) fn hidden(params: &Params) -> Hidden {
    Hidden { params: params.clone() }
}

impl Frame {
    /// The list's filter as hidden fields, but for those that the form has controls for.
    pub(super) fn carried(&self, except: &str) -> Hidden {
        Hidden { params: self.query.filter().without(&except.split(' ').collect::<Vec<_>>()) }
    }

    /// The address of the list as a file.
    pub(super) fn csv(&self) -> String {
        self.query.filter().on(&format!("{}.csv", self.path))
    }
}
