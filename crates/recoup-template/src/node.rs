//! The tree of an expression, and its evaluation. A value that is only looked at is borrowed, never cloned.

use std::borrow::Cow;

use recoup_core::{Error, Map, Result, Text, Value};

use crate::{
    Scope,
    compare::Comparison,
    functions::{Action, Function},
    number::{self, Number, Operator},
    path::{self, Need, Path},
    syntax::Reference,
    text::{self, expected},
};

#[derive(Debug)]
pub(crate) enum Node {
    Constant(Value),
    Path(Path),
    Slice(Box<Node>, Box<[Option<Node>; 2]>),
    Not(Box<Node>),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    /// `a < b <= c` is `a` and two links.
    Compare(Box<Node>, Vec<(Comparison, Node)>),
    Arithmetic(Operator, Box<[Node; 2]>),
    Concat(Box<[Node; 2]>),
    /// The condition, then the value if it is true and the value if not.
    If(Box<Node>, Box<[Node; 2]>),
    /// A filter or a test, its input and its arguments.
    Call(&'static Function, Box<Node>, Box<[Node; 2]>),
    List(Vec<Node>),
    Map(Vec<(Text, Node)>),
}

impl Node {
    pub(crate) const NULL: Self = Self::Constant(Value::Null);

    pub(crate) fn constant(&self) -> Option<&Value> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    pub(crate) fn reference(&self) -> Option<Reference> {
        if let Self::Path(path) = self { path.reference() } else { None }
    }

    #[inline]
    pub(crate) fn eval<'a>(&'a self, scope: &Scope<'a>) -> Result<Cow<'a, Value>> {
        match self {
            Self::Constant(value) => Ok(Cow::Borrowed(value)),
            _ => self.compute(scope),
        }
    }

    fn compute<'a>(&'a self, scope: &Scope<'a>) -> Result<Cow<'a, Value>> {
        let value = match self {
            Self::Constant(value) => return Ok(Cow::Borrowed(value)),
            Self::Path(path) => return Ok(path.find(scope, Need::Required)?.unwrap_or_default()),
            Self::If(condition, branches) => return choose(condition, branches, scope)?.eval(scope),
            Self::Call(function, input, args) => return call(function, input, args, scope),
            Self::Not(_) | Self::And(_) | Self::Or(_) | Self::Compare(..) => self.test(scope).map(Value::Bool),
            Self::Arithmetic(..) => self.number(scope).and_then(Number::into_value),
            Self::Slice(input, bounds) => slice(input, bounds, scope),
            Self::Concat(pair) => concat(pair, scope),
            Self::List(items) => items.iter().map(|item| item.owned(scope)).collect::<Result<_>>().map(Value::List),
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, node)| Ok((key.clone(), node.owned(scope)?)));
                entries.collect::<Result<Map>>().map(Value::from)
            }
        };
        value.map(Cow::Owned)
    }

    pub(crate) fn owned(&self, scope: &Scope<'_>) -> Result<Value> {
        self.eval(scope).map(Cow::into_owned)
    }

    /// The value of a condition. Only a bool is one: the text `false` must not count as true.
    pub(crate) fn test(&self, scope: &Scope<'_>) -> Result<bool> {
        match self {
            Self::Not(operand) => Ok(!operand.test(scope)?),
            Self::And(pair) => Ok(pair[0].test(scope)? && pair[1].test(scope)?),
            Self::Or(pair) => Ok(pair[0].test(scope)? || pair[1].test(scope)?),
            Self::Compare(first, links) => compare(first, links, scope),
            _ => match &*self.eval(scope)? {
                Value::Bool(truth) => Ok(*truth),
                other => Err(expected("true or false", other)),
            },
        }
    }

    /// The value of an operand. Quotients stay exact fractions for as long as they are operands.
    fn number(&self, scope: &Scope<'_>) -> Result<Number> {
        match self {
            Self::Arithmetic(operator, pair) => operator.apply(pair[0].number(scope)?, pair[1].number(scope)?),
            Self::If(condition, branches) => choose(condition, branches, scope)?.number(scope),
            _ => Number::of(&*self.eval(scope)?),
        }
    }

    /// The value, or `None` if this is a name, attribute or index that does not exist.
    fn optional<'a>(&'a self, scope: &Scope<'a>) -> Result<Option<Cow<'a, Value>>> {
        match self {
            Self::Path(path) => path.find(scope, Need::Optional),
            _ => self.eval(scope).map(Some),
        }
    }
}

fn choose<'a>(condition: &Node, [then, otherwise]: &'a [Node; 2], scope: &Scope<'_>) -> Result<&'a Node> {
    Ok(if condition.test(scope)? { then } else { otherwise })
}

fn compare(first: &Node, links: &[(Comparison, Node)], scope: &Scope<'_>) -> Result<bool> {
    let mut left = first.eval(scope)?;
    for (comparison, node) in links {
        let right = node.eval(scope)?;
        if !comparison.holds(&left, &right)? {
            return Ok(false);
        }
        left = right;
    }
    Ok(true)
}

fn concat(pair: &[Node; 2], scope: &Scope<'_>) -> Result<Value> {
    let mut out = Text::default();
    pair.iter().try_for_each(|node| text::append(&mut out, &*node.eval(scope)?))?;
    Ok(out.into())
}

fn slice(input: &Node, [start, stop]: &[Option<Node>; 2], scope: &Scope<'_>) -> Result<Value> {
    let bound = |node: &Option<Node>| node.as_ref().map(|node| number::whole(&*node.eval(scope)?)).transpose();
    path::slice(&*input.eval(scope)?, bound(start)?, bound(stop)?)
}

fn call<'a>(function: &Function, input: &'a Node, args: &'a [Node; 2], scope: &Scope<'a>) -> Result<Cow<'a, Value>> {
    let [first, second] = args;
    let result = match function.action {
        Action::Default => return default(input, args, scope),
        Action::Defined(wanted) => Ok((input.optional(scope)?.is_some() == wanted).into()),
        Action::Round => input.number(scope)?.round(&*first.eval(scope)?, &*second.eval(scope)?),
        Action::Apply(apply) => apply(&*input.eval(scope)?, [&*first.eval(scope)?, &*second.eval(scope)?]),
    };
    let result = result.and_then(|value| text::check_size(value.as_str().map_or(0, str::len)).map(|()| value));
    result.map(Cow::Owned).map_err(|error: Error| error.context(function.name))
}

fn default<'a>(input: &'a Node, [fallback, boolean]: &'a [Node; 2], scope: &Scope<'a>) -> Result<Cow<'a, Value>> {
    let also_empty = boolean.constant() != Some(&Value::Null) && boolean.test(scope)?;
    let is_empty = |value: &Value| match value {
        Value::Bool(truth) => !truth,
        Value::Text(text) => text.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(map) => map.is_empty(),
        _ => value.as_decimal().is_some_and(|number| number.is_zero()),
    };
    match input.optional(scope)? {
        Some(value) if !(value.is_null() || also_empty && is_empty(&value)) => Ok(value),
        _ => fallback.eval(scope),
    }
}
