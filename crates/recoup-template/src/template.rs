//! Values with templates in their strings.

use std::sync::Arc;

use recoup_core::{Error, Map, Result, Text, Value};

use crate::{
    Scope,
    expression::Tag,
    syntax::{self, Part, Reference},
    text,
};

const MAX_DEPTH: usize = 64;
const MAX_BUILT: usize = 16 << 20;

/// A value with templates in its strings, such as a key, a URL or a request's body. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Template(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    source: Value,
    shape: Shape,
    references: Vec<Reference>,
}

type Escape<'a> = Option<&'a dyn Fn(&str) -> Result<String>>;

impl Template {
    /// Parses one string.
    ///
    /// # Errors
    /// Of kind `Usage`, if `source` is malformed, names an unknown filter or test, or is past a limit.
    pub fn parse(source: &str) -> Result<Self> {
        Self::from_value(&source.into())
    }

    /// Parses each string in `source`, at any depth. Map keys and other values are literals.
    ///
    /// # Errors
    /// As [`Template::parse`], with the path to the string as the error's setting.
    pub fn from_value(source: &Value) -> Result<Self> {
        let mut references = Vec::new();
        let shape = Shape::parse(source, 0, &mut references)?;
        Ok(Self(Arc::new(Inner { source: source.clone(), shape, references: syntax::distinct(references) })))
    }

    /// A template that gives `value`, whatever braces its strings hold.
    pub fn literal(value: Value) -> Self {
        Self(Arc::new(Inner { source: literal_source(&value), shape: Shape::Constant(value), references: Vec::new() }))
    }

    /// The value. A string that is one whole `{{ expression }}` has that expression's type.
    ///
    /// # Errors
    /// Of kind `Invalid`, if an expression fails, or puts null, a list or a map into text.
    pub fn render(&self, scope: Scope<'_>) -> Result<Value> {
        self.0.shape.render(&scope, &mut 0)
    }

    /// The value as text.
    ///
    /// # Errors
    /// As [`Template::render`], and if the value is null, a list or a map.
    pub fn render_text(&self, scope: Scope<'_>) -> Result<Text> {
        self.0.shape.render_text(&scope, None)
    }

    /// The value as text, with `escape` applied to each interpolated value and not to the literal text.
    ///
    /// # Errors
    /// As [`Template::render_text`], and whatever `escape` returns.
    pub fn render_escaped(&self, scope: Scope<'_>, escape: impl Fn(&str) -> Result<String>) -> Result<String> {
        self.0.shape.render_text(&scope, Some(&escape)).map(Text::into_string)
    }

    /// The value from which [`Template::from_value`] rebuilds this template.
    pub fn source(&self) -> &Value {
        &self.0.source
    }

    /// The value, if the template holds no expression.
    pub fn constant(&self) -> Option<&Value> {
        self.0.shape.constant()
    }

    /// Each name that must exist, as [`Expression::references`](crate::Expression::references) gives them.
    pub fn references(&self) -> Vec<Vec<String>> {
        self.0.references.clone()
    }
}

#[derive(Debug)]
enum Shape {
    Constant(Value),
    Whole(Tag),
    Text(Vec<Part>),
    List(Vec<Shape>),
    Map(Vec<(Text, Shape)>),
}

impl Shape {
    fn parse(source: &Value, depth: usize, references: &mut Vec<Reference>) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(Error::usage(format!("lists and maps are nested past the limit of {MAX_DEPTH}")));
        }
        let mut child = |value| Self::parse(value, depth + 1, references);
        Ok(match source {
            Value::Text(text) if syntax::has_tags(text) => {
                let (parts, found) = syntax::parse(text)?;
                references.extend(found);
                Self::from_parts(parts)
            }
            Value::List(items) => {
                let items = items.iter().enumerate().map(|(at, item)| child(item).map_err(|error| error.under(at)));
                let items: Vec<_> = items.collect::<Result<_>>()?;
                let constants: Option<Vec<_>> = items.iter().map(|item| item.constant().cloned()).collect();
                constants.map_or(Self::List(items), |list| Self::Constant(list.into()))
            }
            Value::Map(map) => {
                let entries = map.iter().map(|(key, value)| Ok((key.clone(), child(value).map_err(|e| e.under(key))?)));
                let entries: Vec<_> = entries.collect::<Result<_>>()?;
                let constants: Option<Map> =
                    entries.iter().map(|(key, shape)| Some((key.clone(), shape.constant()?.clone()))).collect();
                constants.map_or(Self::Map(entries), |map| Self::Constant(map.into()))
            }
            literal => Self::Constant(literal.clone()),
        })
    }

    fn from_parts(mut parts: Vec<Part>) -> Self {
        if let Some(text) = parts.iter().map(Part::literal).collect::<Option<Text>>() {
            return Self::Constant(text.into());
        }
        // A YAML block ends in a newline, which must not turn an amount into text.
        if matches!(&parts[..], [Part::Print(_), end] if end.literal() == Some("\n")) {
            parts.pop();
        }
        match <[Part; 1]>::try_from(parts) {
            Ok([Part::Print(tag)]) => Self::Whole(tag),
            Ok(part) => Self::Text(part.into()),
            Err(parts) => Self::Text(parts),
        }
    }

    fn constant(&self) -> Option<&Value> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    /// `built` counts the bytes of the lists and maps so far.
    fn render(&self, scope: &Scope<'_>, built: &mut usize) -> Result<Value> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Whole(tag) => tag.eval(scope),
            Self::Text(_) => self.render_text(scope, None).map(Value::Text),
            Self::List(items) => {
                items.iter().map(|item| item.render_entry(scope, built)).collect::<Result<_>>().map(Value::List)
            }
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, shape)| Ok((key.clone(), shape.render_entry(scope, built)?)));
                entries.collect::<Result<Map>>().map(Value::from)
            }
        }
    }

    fn render_entry(&self, scope: &Scope<'_>, built: &mut usize) -> Result<Value> {
        let value = self.render(scope, built)?;
        *built += if let Self::Whole(_) | Self::Text(_) = self { size(&value) } else { 0 };
        if *built > MAX_BUILT {
            return Err(Error::invalid("the list or map is larger than the limit of 16 MiB"));
        }
        Ok(value)
    }

    fn render_text(&self, scope: &Scope<'_>, escape: Escape<'_>) -> Result<Text> {
        let mut out = Text::default();
        match self {
            Self::Whole(tag) => print(&mut out, tag, scope, escape)?,
            Self::Text(parts) => write_parts(&mut out, parts, scope, escape)?,
            Self::Constant(value) => text::append(&mut out, value)?,
            Self::List(_) | Self::Map(_) => text::append(&mut out, &self.render(scope, &mut 0)?)?,
        }
        Ok(out)
    }
}

fn size(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len().max(1),
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.iter().map(|(key, value)| key.len() + size(value)).sum(),
        _ => 8,
    }
}

fn write_parts(out: &mut Text, parts: &[Part], scope: &Scope<'_>, escape: Escape<'_>) -> Result<()> {
    parts.iter().try_for_each(|part| match part {
        Part::Literal(literal) => text::push(out, literal),
        Part::Print(tag) => print(out, tag, scope, escape),
        Part::If { condition, then, otherwise } => {
            write_parts(out, if condition.run(|node| node.test(scope))? { then } else { otherwise }, scope, escape)
        }
    })
}

fn print(out: &mut Text, tag: &Tag, scope: &Scope<'_>, escape: Escape<'_>) -> Result<()> {
    tag.run(|node| {
        let value = node.eval(scope)?;
        match escape {
            Some(escape) => text::push(out, &escape(&text::of(&value)?)?),
            None => text::append(out, &value),
        }
    })
}

/// The source that renders as `value`.
fn literal_source(value: &Value) -> Value {
    match value {
        Value::Text(text) if syntax::has_tags(text) => {
            // Splitting each `{%` keeps an `{% endraw %}` in the text from ending the block.
            ["{% raw %}", &text.replace("{%", "{{% endraw %}{% raw %}%"), "{% endraw %}"].concat().into()
        }
        Value::List(items) => Value::List(items.iter().map(literal_source).collect()),
        Value::Map(map) => Value::map(map.iter().map(|(key, value)| (key.clone(), literal_source(value)))),
        other => other.clone(),
    }
}

/// A template is stored as its source.
impl serde::Serialize for Template {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.source().serialize(out)
    }
}

impl<'de> serde::Deserialize<'de> for Template {
    fn deserialize<D: serde::Deserializer<'de>>(stored: D) -> Result<Self, D::Error> {
        Self::from_value(&Value::deserialize(stored)?).map_err(serde::de::Error::custom)
    }
}
