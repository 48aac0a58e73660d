//! From minijinja's tree to ours, refusing all that can be refused before a run.

use minijinja::{
    machinery::{
        Span,
        ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind},
    },
    value::ValueKind,
};
use recoup_core::{Error, Result, Value, unknown_name};

use crate::{
    compare::Comparison,
    dates,
    functions::{self, Action, Function},
    node::Node,
    number::{self, Operator},
    path::{Path, Root},
    syntax::Reference,
};

const MAX_DEPTH: usize = 100;

/// Lowers the expressions of one source, and notes the names that they use.
pub(crate) struct Lowering<'a> {
    source: &'a str,
    depth: usize,
    used: Vec<Reference>,
    /// What `is defined` or `is undefined` asks about.
    tested: Vec<Reference>,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(source: &'a str) -> Self {
        Self { source, depth: 0, used: Vec::new(), tested: Vec::new() }
    }

    pub(crate) fn references(mut self) -> Vec<Reference> {
        self.used.retain(|path| !self.tested.iter().any(|tested| path.starts_with(tested)));
        self.used
    }

    pub(crate) fn node(&mut self, expr: &Expr<'_>) -> Result<Node> {
        let node = self.unrecorded(expr)?;
        self.used.extend(node.reference());
        Ok(node)
    }

    /// Lowers `expr` without noting it as a name that must exist.
    fn unrecorded(&mut self, expr: &Expr<'_>) -> Result<Node> {
        if self.depth == MAX_DEPTH {
            return Err(Error::usage(format!("operations are chained past the limit of {MAX_DEPTH}")));
        }
        self.depth += 1;
        let node = self.lower(expr);
        self.depth -= 1;
        node
    }

    fn lower(&mut self, expr: &Expr<'_>) -> Result<Node> {
        match expr {
            Expr::Const(constant) => self.constant(&constant.value, constant.span()).map(Node::Constant),
            Expr::Var(var) if var.id == "null" => Ok(Node::NULL),
            Expr::Var(var) => Ok(Node::Path(Path { root: Root::Name(var.id.into()), keys: Vec::new() })),
            Expr::GetAttr(get) => self.step(&get.expr, Node::Constant(get.name.into())),
            Expr::GetItem(get) => self.node(&get.subscript_expr).and_then(|key| self.step(&get.expr, key)),
            Expr::Slice(slice) => self.slice(slice),
            Expr::UnaryOp(unary) => self.unary(unary),
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => self.chain(chain),
            Expr::IfExpr(choice) => self.choice(choice),
            Expr::Filter(filter) => {
                self.call("filter", functions::FILTERS, filter.name, filter.expr.as_ref(), &filter.args)
            }
            Expr::Test(test) => self.call("test", functions::TESTS, test.name, Some(&test.expr), &test.args),
            Expr::List(list) => self.list(&list.items),
            Expr::Tuple(tuple) => self.list(&tuple.items),
            Expr::Map(map) => self.map(map),
            Expr::Call(_) => Err(Error::usage(
                "there are no functions or methods; use a filter or a test, as in `name | upper` or \
                 `name is startingwith('A')`",
            )),
        }
    }

    fn constant(&self, value: &minijinja::Value, span: Span) -> Result<Value> {
        match value.kind() {
            ValueKind::Bool => Ok(value.is_true().into()),
            ValueKind::Number => {
                // The parser has made a float of it, so the digits come from the source.
                let digits = self.source.get(span.start_offset as usize..span.end_offset as usize).unwrap_or_default();
                Value::from_number(&digits.replace('_', ""))
                    .ok_or_else(|| Error::usage(format!("`{digits}` is not a decimal number of at most 28 digits")))
            }
            _ => Ok(value.as_str().into()),
        }
    }

    fn step(&mut self, base: &Expr<'_>, key: Node) -> Result<Node> {
        let mut path = match self.unrecorded(base)? {
            Node::Path(path) => path,
            other => Path { root: Root::Computed(Box::new(other)), keys: Vec::new() },
        };
        path.keys.push(key);
        Ok(Node::Path(path))
    }

    fn slice(&mut self, slice: &ast::Slice<'_>) -> Result<Node> {
        if slice.step.is_some() {
            return Err(Error::usage("a slice takes no step"));
        }
        let input = self.node(&slice.expr)?;
        let mut bound = |bound: &Option<Expr<'_>>| bound.as_ref().map(|expr| self.node(expr)).transpose();
        Ok(Node::Slice(Box::new(input), Box::new([bound(&slice.start)?, bound(&slice.stop)?])))
    }

    fn unary(&mut self, unary: &ast::UnaryOp<'_>) -> Result<Node> {
        let operand = self.node(&unary.expr)?;
        Ok(match (&unary.op, operand) {
            (UnaryOpKind::Not, operand) => Node::Not(Box::new(operand)),
            (UnaryOpKind::Neg, Node::Constant(value)) => Node::Constant(number::negate(&value)?),
            (UnaryOpKind::Neg, operand) => {
                Node::Arithmetic(Operator::Subtract, Box::new([Node::Constant(0.into()), operand]))
            }
        })
    }

    fn binary(&mut self, binary: &ast::Spanned<ast::BinOp<'_>>) -> Result<Node> {
        let unbracketed = binary.right.span().end_offset == binary.span().end_offset;
        if matches!(binary.op, BinOpKind::Mul | BinOpKind::Div) && unbracketed && rounds(&binary.right) {
            return Err(Error::usage(
                "`round` would apply to the last factor alone; write `(a * b) | round(…)`, or `a * (b | round(…))` \
                 if that is meant",
            ));
        }
        let pair = Box::new([self.node(&binary.left)?, self.node(&binary.right)?]);
        let compare = |comparison, pair: Box<[Node; 2]>| {
            let [left, right] = *pair;
            Node::Compare(Box::new(left), vec![(comparison, right)])
        };
        Ok(match binary.op {
            BinOpKind::ScAnd => Node::And(pair),
            BinOpKind::ScOr => Node::Or(pair),
            BinOpKind::Concat => Node::Concat(pair),
            BinOpKind::Add => Node::Arithmetic(Operator::Add, pair),
            BinOpKind::Sub => Node::Arithmetic(Operator::Subtract, pair),
            BinOpKind::Mul => Node::Arithmetic(Operator::Multiply, pair),
            BinOpKind::Div => Node::Arithmetic(Operator::Divide, pair),
            BinOpKind::FloorDiv => Node::Arithmetic(Operator::FloorDivide, pair),
            BinOpKind::Rem => Node::Arithmetic(Operator::Remainder, pair),
            BinOpKind::Pow => Node::Arithmetic(Operator::Power, pair),
            BinOpKind::Eq => compare(Comparison::Equal, pair),
            BinOpKind::Ne => compare(Comparison::NotEqual, pair),
            BinOpKind::Lt => compare(Comparison::Less, pair),
            BinOpKind::Lte => compare(Comparison::AtMost, pair),
            BinOpKind::Gt => compare(Comparison::Greater, pair),
            BinOpKind::Gte => compare(Comparison::AtLeast, pair),
            BinOpKind::In => compare(Comparison::In, pair),
        })
    }

    fn chain(&mut self, chain: &ast::Compare<'_>) -> Result<Node> {
        let first = self.node(&chain.expr)?;
        let links = chain.ops.iter().map(|link| {
            let comparison = match link.op {
                CompareOpKind::Eq => Comparison::Equal,
                CompareOpKind::Ne => Comparison::NotEqual,
                CompareOpKind::Lt => Comparison::Less,
                CompareOpKind::Lte => Comparison::AtMost,
                CompareOpKind::Gt => Comparison::Greater,
                CompareOpKind::Gte => Comparison::AtLeast,
                CompareOpKind::In => Comparison::In,
                CompareOpKind::NotIn => Comparison::NotIn,
            };
            Ok((comparison, self.node(&link.expr)?))
        });
        Ok(Node::Compare(Box::new(first), links.collect::<Result<_>>()?))
    }

    fn choice(&mut self, choice: &ast::IfExpr<'_>) -> Result<Node> {
        let otherwise = choice.false_expr.as_ref().ok_or_else(|| Error::usage("an inline `if` needs an `else`"))?;
        let (then, condition) = (self.node(&choice.true_expr)?, self.node(&choice.test_expr)?);
        Ok(Node::If(Box::new(condition), Box::new([then, self.node(otherwise)?])))
    }

    fn list(&mut self, items: &[Expr<'_>]) -> Result<Node> {
        let items: Vec<_> = items.iter().map(|item| self.node(item)).collect::<Result<_>>()?;
        let constants: Option<Vec<_>> = items.iter().map(|item| item.constant().cloned()).collect();
        Ok(constants.map_or(Node::List(items), |list| Node::Constant(list.into())))
    }

    fn map(&mut self, map: &ast::Map<'_>) -> Result<Node> {
        let mut entries = indexmap::IndexMap::new();
        for (key, value) in map.keys.iter().zip(&map.values) {
            let Node::Constant(Value::Text(key)) = self.node(key)? else {
                return Err(Error::usage("a map's keys must be quoted text, as in `{'name': 1}`"));
            };
            if entries.insert(key.clone(), self.node(value)?).is_some() {
                return Err(Error::usage(format!("the key `{key}` is given twice")));
            }
        }
        let constants: Option<Vec<_>> =
            entries.iter().map(|(key, node)| Some((key.clone(), node.constant()?.clone()))).collect();
        Ok(constants.map_or(Node::Map(entries.into_iter().collect()), |map| Node::Constant(Value::map(map))))
    }

    fn call(
        &mut self,
        what: &str,
        known: &'static [Function],
        name: &str,
        input: Option<&Expr<'_>>,
        args: &[CallArg<'_>],
    ) -> Result<Node> {
        let function = known.iter().find(|function| function.name == name);
        let function = function.ok_or_else(|| Error::usage(unknown_name(what, name, known.iter().map(|f| f.name))))?;
        let input = self.unrecorded(input.ok_or_else(|| Error::usage(format!("`{name}` needs an input")))?)?;
        match function.action {
            Action::Default => {}
            Action::Defined(_) => self.tested.extend(input.reference()),
            Action::Round | Action::Apply(_) => self.used.extend(input.reference()),
        }
        Ok(Node::Call(function, Box::new(input), Box::new(self.arguments(function, args)?)))
    }

    /// One node for each parameter, null where an optional one is left out.
    fn arguments(&mut self, function: &Function, args: &[CallArg<'_>]) -> Result<[Node; 2]> {
        let misuse = |cause: String| Error::usage(format!("{cause}; write `{}`", function.signature()));
        let mut slots = [None, None];
        for (position, arg) in args.iter().enumerate() {
            let (slot, expr) = match arg {
                CallArg::Pos(expr) if position < function.parameters.len() => (position, expr),
                CallArg::Kwarg(name, expr) => {
                    let slot = function.parameters.iter().position(|parameter| parameter == name);
                    (slot.ok_or_else(|| misuse(format!("unknown argument `{name}`")))?, expr)
                }
                _ => return Err(misuse("too many arguments".to_owned())),
            };
            let (parameter, node) = (function.parameters[slot], self.node(expr)?);
            node.constant().map_or(Ok(()), |value| check_literal(parameter, value))?;
            if slots[slot].replace(node).is_some() {
                return Err(misuse(format!("`{parameter}` is given twice")));
            }
        }
        match slots[..function.required].iter().position(Option::is_none).map(|slot| function.parameters[slot]) {
            Some("mode") => Err(misuse(format!("rounding must name its mode, one of {}", number::mode_names()))),
            Some(parameter) => Err(misuse(format!("`{parameter}` is missing"))),
            None => Ok(slots.map(|slot| slot.unwrap_or(Node::NULL))),
        }
    }
}

/// Refuses a literal argument that would fail on every row.
fn check_literal(parameter: &str, value: &Value) -> Result<()> {
    match parameter {
        "places" => number::places(value).map(drop),
        "mode" => number::mode(value).map(drop),
        "zone" => dates::zone(value).map(drop),
        "format" => dates::check_format(value),
        _ => Ok(()),
    }
}

/// Whether `expr` is a chain of filters with `round` in it.
fn rounds(expr: &Expr<'_>) -> bool {
    matches!(expr, Expr::Filter(filter) if filter.name == "round" || filter.expr.as_ref().is_some_and(rounds))
}
