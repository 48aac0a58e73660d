//! From source text to parts: the limits, the statements, and the place of an error.

use std::{collections::HashSet, ops::Range};

use minijinja::{
    machinery::{self, Token, ast},
    syntax::SyntaxConfig,
};
use recoup_core::{Error, ErrorKind, Result};

use crate::{expression::Tag, lower::Lowering, text::quoted};

/// Below 65,536, where the parser's column numbers end.
const MAX_BYTES: usize = 60_000;
// The parser recurses on brackets, operators and statements, so these three keep it within a small stack.
const MAX_BRACKETS: usize = 24;
const MAX_WORDS: usize = 500;
const MAX_BRANCHES: usize = 64;

/// A name and its constant attributes.
pub(crate) type Reference = Vec<String>;

/// A piece of a template's text.
#[derive(Debug)]
pub(crate) enum Part {
    Literal(String),
    Print(Tag),
    If { condition: Tag, then: Vec<Part>, otherwise: Vec<Part> },
}

impl Part {
    pub(crate) fn literal(&self) -> Option<&str> {
        if let Self::Literal(text) = self { Some(text) } else { None }
    }
}

pub(crate) fn has_tags(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|start| text.contains(start))
}

pub(crate) fn parse(source: &str) -> Result<(Vec<Part>, Vec<Reference>)> {
    if source.len() > MAX_BYTES {
        return Err(Error::usage(format!("the template is longer than the limit of {MAX_BYTES} bytes")));
    }
    let config = SyntaxConfig::builder().keep_trailing_newline(true).build().map_err(Error::usage)?;
    let mut reader = Reader { source, tags: Vec::new(), lowering: Lowering::new(source) };
    reader.scan(config.clone())?;
    let tree = machinery::parse(source, "", config).map_err(|error| reader.syntax_error(&error))?;
    let parts = reader.parts(&[tree])?;
    Ok((parts, distinct(reader.lowering.references())))
}

pub(crate) fn distinct(mut references: Vec<Reference>) -> Vec<Reference> {
    let mut seen = HashSet::new();
    references.retain(|reference| seen.insert(reference.clone()));
    references
}

struct Reader<'a> {
    source: &'a str,
    /// The inside of each `{{ }}` and `{% %}`, in order.
    tags: Vec<Range<usize>>,
    lowering: Lowering<'a>,
}

impl Reader<'_> {
    /// Finds the tags, and refuses what the parser must not be given.
    fn scan(&mut self, config: SyntaxConfig) -> Result<()> {
        let (mut start, mut brackets, mut words, mut branches) = (0, 0_usize, 0, 0);
        let mut starts_statement = false;
        for token in machinery::tokenize(self.source, false, config) {
            let (token, span) = token.map_err(|error| self.syntax_error(&error))?;
            match token {
                Token::Ident("if" | "elif") if starts_statement => branches += 1,
                Token::Ident(name) if starts_statement && !matches!(name, "else" | "endif") => {
                    let known = "a template may use `if`, `elif`, `else`, `endif` and `raw`";
                    return Err(Error::usage(format!("the statement `{name}` is not supported; {known}")));
                }
                Token::VariableStart | Token::BlockStart => (start, words) = (span.end_offset as usize, 0),
                Token::VariableEnd | Token::BlockEnd => self.tags.push(start..span.start_offset as usize),
                Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                    (brackets, words) = (brackets + 1, words + 1);
                }
                Token::ParenClose | Token::BracketClose | Token::BraceClose => brackets = brackets.saturating_sub(1),
                Token::TemplateData(_) | Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => {}
                Token::Comma | Token::Colon => {}
                _ => words += 1,
            }
            starts_statement = matches!(token, Token::BlockStart);
            for (count, limit, what) in [
                (brackets, MAX_BRACKETS, "nested brackets"),
                (words, MAX_WORDS, "names and operators in one expression"),
                (branches, MAX_BRANCHES, "`if` and `elif` statements"),
            ] {
                if count > limit {
                    return Err(Error::usage(format!("the template is past the limit of {limit} {what}")));
                }
            }
        }
        Ok(())
    }

    fn parts(&mut self, statements: &[ast::Stmt<'_>]) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for statement in statements {
            match statement {
                ast::Stmt::Template(template) => parts.extend(self.parts(&template.children)?),
                ast::Stmt::EmitRaw(text) => parts.push(Part::Literal(text.raw.to_owned())),
                ast::Stmt::EmitExpr(print) => parts.push(Part::Print(self.tag(&print.expr)?)),
                ast::Stmt::IfCond(branch) => parts.push(Part::If {
                    condition: self.tag(&branch.expr)?,
                    then: self.parts(&branch.true_body)?,
                    otherwise: self.parts(&branch.false_body)?,
                }),
                _ => return Err(Error::usage("a template may use only the statements `if` and `raw`")),
            }
        }
        Ok(parts)
    }

    fn tag(&mut self, expr: &ast::Expr<'_>) -> Result<Tag> {
        let quote = self.place(expr.span().end_offset as usize);
        let node = self.lowering.node(expr).map_err(|error| error.with_kind(ErrorKind::Usage).context(&quote))?;
        Ok(Tag { quote, node })
    }

    fn syntax_error(&self, error: &minijinja::Error) -> Error {
        let place = self.place(error.range().map_or(0, |range| range.start));
        Error::usage(error.detail().unwrap_or("syntax error")).context(place)
    }

    /// The tag at `offset`, quoted, or the position if no finished tag is there.
    fn place(&self, offset: usize) -> String {
        let tag = self.tags.get(self.tags.partition_point(|tag| tag.end < offset)).filter(|tag| tag.start <= offset);
        match tag.and_then(|tag| self.source.get(tag.clone())) {
            Some(inside) => format!("in {}", quoted(inside.trim())),
            None => {
                format!("near character {}", self.source.char_indices().take_while(|(at, _)| *at <= offset).count())
            }
        }
    }
}
