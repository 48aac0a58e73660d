//! The page before a command: what it will do, and a field for the reason.

use askama::Template;

use super::{Frame, Result, look, page, params::Params, parts};

/// It posts to its own address.
#[derive(Template)]
#[template(path = "confirm.html")]
pub(super) struct Confirm {
    frame: Frame,
    /// The label of the button, which also begins the title.
    verb: &'static str,
    subject: String,
    consequence: String,
    /// The page that it came from.
    back: String,
    pub is_dangerous: bool,
    /// What the operator saw, for the command to compare.
    pub seen: Params,
    pub fields: Vec<Field>,
}

/// Something more that a command asks for.
pub(super) struct Field {
    pub name: String,
    pub label: String,
    pub hint: String,
    pub is_required: bool,
}

impl Confirm {
    pub(super) fn new(frame: Frame, (verb, subject): (&'static str, &str), consequence: &str, back: String) -> Self {
        let (subject, consequence) = (subject.to_owned(), consequence.to_owned());
        Self {
            frame,
            verb,
            subject,
            consequence,
            back,
            is_dangerous: false,
            seen: Params::default(),
            fields: Vec::new(),
        }
    }

    pub(super) fn at_version(self, version: i64) -> Self {
        Self { seen: self.seen.with("version", version), ..self }
    }

    pub(super) fn show(&self) -> Result {
        self.frame.for_operators()?;
        page(self)
    }
}
