//! `${VAR}` and `${VAR:-default}`. They expand inside scalars, so a value can never change the tree's shape.

use std::{ops::Range, rc::Rc};

use recoup::Template;

use super::{Kind, Node, Scalar};
use crate::Result;

const MOST_VARIABLES: usize = 100;

/// Gives the value of a variable.
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Where a variable's value is in a scalar's text.
pub(super) struct Variable {
    pub name: String,
    pub range: Range<usize>,
}

/// What becomes of a variable that has no value and no default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unset {
    Refuse,
    /// It stays as it is written, which does for any text that nobody will use.
    Keep,
}

impl Node {
    /// This map, with the variables under these keys expanded.
    pub(crate) fn expand(&self, keys: &[&str], env: Env<'_>) -> Result<Self> {
        self.expand_or(keys, env, Unset::Refuse)
    }

    pub(crate) fn expand_or(&self, keys: &[&str], env: Env<'_>, unset: Unset) -> Result<Self> {
        let mut entries = self.entries()?;
        for (_, value) in entries.iter_mut().filter(|(key, _)| keys.contains(&&***key)) {
            value.expand_all(env, unset)?;
        }
        Ok(self.with_entries(entries))
    }

    /// The first variable in this scalar that [`Unset::Keep`] has left as it is.
    pub(super) fn kept_variable(&self) -> Option<&str> {
        let Kind::Scalar(scalar) = &self.kind else { return None };
        let is_kept = |it: &&Variable| scalar.text[it.range.clone()] == as_written(&it.name);
        scalar.variables.iter().find(is_kept).map(|it| &*it.name)
    }

    fn expand_all(&mut self, env: Env<'_>, unset: Unset) -> Result<()> {
        match &mut self.kind {
            Kind::Scalar(scalar) if scalar.text.contains("${") => {
                self.kind =
                    Kind::Scalar(Rc::new(expand(&scalar.text, env, unset).map_err(|message| self.error(message))?));
                Ok(())
            }
            Kind::Null | Kind::Scalar(_) => Ok(()),
            Kind::List(items) => Rc::make_mut(items).iter_mut().try_for_each(|item| item.expand_all(env, unset)),
            Kind::Map(entries) => Rc::make_mut(entries).values_mut().try_for_each(|value| value.expand_all(env, unset)),
        }
    }

    /// The text as the source of a template, in which each variable's value stands for itself.
    pub(crate) fn template_source(&self) -> Result<String> {
        let scalar = self.scalar()?;
        let (mut source, mut written, mut end) = (String::new(), String::new(), 0);
        for Variable { name, range } in &scalar.variables {
            let before = &scalar.text[end..range.start];
            written.push_str(before);
            if ends_inside_tag(&written) {
                return Err(self.error(format!("`${{{name}}}` is text, so it cannot be inside a template's braces")));
            }
            written.push_str(&as_written(name));
            source.extend([before, &literal(&scalar.text[range.clone()])]);
            end = range.end;
        }
        // Parsed without the values, so that an error cannot quote one.
        Template::parse(&(written + &scalar.text[end..])).map_err(|error| self.locate(&error))?;
        Ok(source + &scalar.text[end..])
    }
}

fn ends_inside_tag(template: &str) -> bool {
    let is_open = |(open, close)| template.rfind(open) > template.rfind(close);
    template.ends_with('{') || [("{{", "}}"), ("{%", "%}"), ("{#", "#}")].into_iter().any(is_open)
}

/// A template's source that gives `text`, whatever follows it.
fn literal(text: &str) -> String {
    text.replace('{', "{% raw %}{{% endraw %}")
}

fn as_written(name: &str) -> String {
    format!("${{{name}}}")
}

fn expand(written: &str, env: Env<'_>, unset: Unset) -> std::result::Result<Scalar, String> {
    let (mut text, mut variables, mut rest) = (String::new(), Vec::new(), written);
    while let Some((before, after)) = rest.split_once("${") {
        text.push_str(before);
        if before.ends_with('$') {
            text.push('{');
            rest = after;
            continue;
        }
        let malformed =
            || "write a variable as `${NAME}` or `${NAME:-default}`, and a literal `${` as `$${`".to_owned();
        let (inside, after) =
            after.split_once('}').filter(|(inside, _)| !inside.contains('{')).ok_or_else(malformed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(malformed());
        }
        if variables.len() == MOST_VARIABLES {
            return Err(format!("the value is past the limit of {MOST_VARIABLES} variables"));
        }
        // As in a shell, the default also stands in for an empty value.
        let value = env(name).filter(|value| !value.is_empty() || default.is_none()).or(default.map(str::to_owned));
        let value = value.or_else(|| (unset == Unset::Keep).then(|| as_written(name)));
        let value = value.ok_or_else(|| format!("the environment variable `{name}{}", crate::error::NOT_SET))?;
        variables.push(Variable { name: name.to_owned(), range: text.len()..text.len() + value.len() });
        text.push_str(&value);
        rest = after;
    }
    Ok(Scalar { text: text + rest, bare: false, variables })
}
