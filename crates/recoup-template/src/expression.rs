//! One expression, with the source that its errors quote.

use std::sync::Arc;

use recoup_core::{Error, Result, Value};

use crate::{
    Scope,
    node::Node,
    syntax::{self, Part, Reference},
    text::quoted,
};

/// A parsed expression, such as `response.status == 201`. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Expression(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    source: String,
    tag: Tag,
    references: Vec<Reference>,
}

impl Expression {
    /// Parses a bare expression. One surrounding `{{ }}` is tolerated.
    ///
    /// # Errors
    /// Of kind `Usage`, if `source` is not exactly one expression, names an unknown filter or test, or is past a limit.
    pub fn parse(source: &str) -> Result<Self> {
        let trimmed = source.trim();
        let tagged = if trimmed.starts_with("{{") { trimmed.to_owned() } else { format!("{{{{ {trimmed} }}}}") };
        let (parts, references) = syntax::parse(&tagged)?;
        match <[Part; 1]>::try_from(parts) {
            Ok([Part::Print(tag)]) => Ok(Self(Arc::new(Inner { source: source.to_owned(), tag, references }))),
            _ => Err(Error::usage(format!("{} is not one expression; write it without `{{{{ }}}}`", quoted(trimmed)))),
        }
    }

    /// The expression's value.
    ///
    /// # Errors
    /// Of kind `Invalid`, if a name is undefined, a type is wrong, or a result cannot be held exactly.
    pub fn eval(&self, scope: Scope<'_>) -> Result<Value> {
        self.0.tag.eval(&scope)
    }

    /// Whether the expression is true.
    ///
    /// # Errors
    /// As [`Expression::eval`], and if the value is not a bool.
    pub fn test(&self, scope: Scope<'_>) -> Result<bool> {
        self.0.tag.run(|node| node.test(&scope))
    }

    /// The text given to [`Expression::parse`].
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Each name that must exist, with its constant attributes: `["row", "amount"]` for `row.amount`.
    ///
    /// Those guarded by `is defined`, `is undefined` or `default` are left out. A path may go on into a value, as
    /// `["date", "year"]` does.
    pub fn references(&self) -> Vec<Vec<String>> {
        self.0.references.clone()
    }
}

/// The expression in one `{{ }}` or `{% if %}`.
#[derive(Debug)]
pub(crate) struct Tag {
    /// What errors quote. Never the text around the tag, which may hold a secret.
    pub(crate) quote: String,
    pub(crate) node: Node,
}

impl Tag {
    pub(crate) fn eval(&self, scope: &Scope<'_>) -> Result<Value> {
        self.run(|node| Ok(node.eval(scope)?.into_owned()))
    }

    /// Runs `work`, and quotes the expression in its error.
    pub(crate) fn run<T>(&self, work: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        work(&self.node).map_err(|error| error.context(&self.quote))
    }
}
