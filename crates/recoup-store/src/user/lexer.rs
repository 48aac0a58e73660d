//! Enough of SQL's syntax to find `:name` parameters and the ends of statements.

use recoup_core::{Error, Result};

use super::Syntax;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// `:name`, colon included.
    Parameter,
    /// White space or a comment.
    Space,
    /// Quoted text, or one other character.
    Other,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

impl Token<'_> {
    pub(super) fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }
}

/// Splits `sql` into statements, each without its semicolon and the space around it.
pub(super) fn statements(syntax: Syntax, sql: &str) -> Result<Vec<Vec<Token<'_>>>> {
    let (mut statements, mut current) = (Vec::new(), Vec::<Token<'_>>::new());
    // The body of a trigger or function holds semicolons, between `begin` and its `end`.
    let (mut has_body, mut blocks, mut counted, mut brackets) = (false, 0usize, 0, 0usize);
    let mut rest = sql;
    while !rest.is_empty() {
        let token = next(syntax, rest, current.last())?;
        rest = &rest[token.text.len()..];
        if token.is(";") && blocks == 0 && brackets == 0 {
            statements.push(std::mem::take(&mut current));
            has_body = false;
            continue;
        }
        // On MySQL a `definer` may come first.
        let (more, longest_head) = if syntax == Syntax::Mysql { ("event", 18) } else { ("trigger", 8) };
        has_body |= current.first().is_some_and(|first| first.is("create"))
            && ["trigger", "function", "procedure", more].iter().any(|word| token.is(word))
            && current.len() < longest_head;
        let follows_end = || current.iter().rfind(|last| last.kind != Kind::Space).is_some_and(|last| last.is("end"));
        match token.text {
            "(" => brackets += 1,
            ")" => brackets = brackets.saturating_sub(1),
            _ if has_body && token.is("case") && follows_end() => {}
            // That `end` closed no block that was counted.
            _ if has_body && ["if", "loop", "while", "repeat"].iter().any(|word| token.is(word)) && follows_end() => {
                blocks = counted
            }
            _ if has_body && (token.is("begin") || token.is("case")) => blocks += 1,
            _ if token.is("end") => (counted, blocks) = (blocks, blocks.saturating_sub(1)),
            _ => {}
        }
        if !current.is_empty() || token.kind != Kind::Space {
            current.push(token);
        }
    }
    statements.push(current);
    for statement in &mut statements {
        while statement.pop_if(|last| last.kind == Kind::Space).is_some() {}
    }
    statements.retain(|statement| !statement.is_empty());
    Ok(statements)
}

fn next<'a>(syntax: Syntax, sql: &'a str, previous: Option<&Token<'_>>) -> Result<Token<'a>> {
    let first = sql.chars().next().unwrap_or(' ');
    let after = &sql[first.len_utf8()..];
    let starts_name = |text: &str| text.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let name_length = |text: &str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let through = |from: usize, end: &str| {
        let unclosed = || Error::usage(format!("`{}` is never closed", sql.chars().take(30).collect::<String>()));
        sql[from..].find(end).map(|at| from + at + end.len()).ok_or_else(unclosed)
    };
    let on_mysql = syntax == Syntax::Mysql;
    let (kind, length) = match first {
        '#' if on_mysql => (Kind::Space, through(1, "\n").unwrap_or(sql.len())),
        // To MySQL, `1--1` is 2.
        '-' if after.starts_with('-') && !(on_mysql && after[1..].starts_with(|c: char| c > ' ')) => {
            (Kind::Space, through(2, "\n").unwrap_or(sql.len()))
        }
        '/' if on_mysql && (after.starts_with("*!") || after.starts_with("*M!")) => {
            return Err(Error::usage("the server would run what is in a /*! comment; write it out"));
        }
        '?' if on_mysql => return Err(Error::usage("write parameters by name, as in :amount, not as ?")),
        '/' if after.starts_with('*') => (Kind::Space, through(2, "*/")?),
        '\'' | '"' if on_mysql || first == '\'' && previous.is_some_and(|token| token.is("e")) => {
            (Kind::Other, escaped_string(sql, first).map_or_else(|| through(sql.len(), "'"), Ok)?)
        }
        '\'' | '"' | '`' => (Kind::Other, through(1, &sql[..1])?),
        '$' if after.starts_with(|c: char| c.is_ascii_digit()) => {
            return Err(Error::usage("write parameters by name, as in :amount, not by number"));
        }
        '$' if !on_mysql && after[name_length(after)..].starts_with('$') => {
            let tag = &sql[..name_length(after) + 2];
            (Kind::Other, through(tag.len(), tag)?)
        }
        '{' if after.starts_with(['{', '%']) => {
            return Err(Error::usage("SQL is never templated; use a :name parameter, and `bind` to compute one"));
        }
        ':' if after.starts_with(':') => (Kind::Other, 2),
        ':' if starts_name(after) => (Kind::Parameter, 1 + name_length(after)),
        _ if first.is_whitespace() => (Kind::Space, sql.len() - sql.trim_start().len()),
        _ if name_length(sql) > 0 => (Kind::Word, name_length(sql)),
        _ => (Kind::Other, first.len_utf8()),
    };
    Ok(Token { kind, text: &sql[..length] })
}

/// The length of a string in which a backslash escapes: MySQL's, or PostgreSQL's `E'…'`.
fn escaped_string(sql: &str, quote: char) -> Option<usize> {
    let mut characters = sql.char_indices().skip(1).peekable();
    while let Some((at, character)) = characters.next() {
        match character {
            _ if character == quote && characters.peek().is_none_or(|(_, next)| *next != quote) => return Some(at + 1),
            _ if character == quote || character == '\\' => drop(characters.next()),
            _ => {}
        }
    }
    None
}
