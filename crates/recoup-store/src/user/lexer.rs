//! Enough of SQL's syntax to find `:name` parameters and the ends of statements.

use recoup_core::{Error, Result};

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
pub(super) fn statements(sql: &str) -> Result<Vec<Vec<Token<'_>>>> {
    let (mut statements, mut current) = (Vec::new(), Vec::<Token<'_>>::new());
    // The body of a trigger or function holds semicolons, between `begin` and its `end`.
    let (mut has_body, mut blocks, mut brackets) = (false, 0usize, 0usize);
    let mut rest = sql;
    while !rest.is_empty() {
        let token = next(rest, current.last())?;
        rest = &rest[token.text.len()..];
        if token.is(";") && blocks == 0 && brackets == 0 {
            statements.push(std::mem::take(&mut current));
            has_body = false;
            continue;
        }
        has_body |= current.first().is_some_and(|first| first.is("create"))
            && ["trigger", "function", "procedure"].iter().any(|word| token.is(word))
            && current.len() < 8;
        match token.text {
            "(" => brackets += 1,
            ")" => brackets = brackets.saturating_sub(1),
            _ if has_body && (token.is("begin") || token.is("case")) => blocks += 1,
            _ if token.is("end") => blocks = blocks.saturating_sub(1),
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

fn next<'a>(sql: &'a str, previous: Option<&Token<'_>>) -> Result<Token<'a>> {
    let first = sql.chars().next().unwrap_or(' ');
    let after = &sql[first.len_utf8()..];
    let starts_name = |text: &str| text.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let name_length = |text: &str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let through = |from: usize, end: &str| {
        let unclosed = || Error::usage(format!("`{}` is never closed", sql.chars().take(30).collect::<String>()));
        sql[from..].find(end).map(|at| from + at + end.len()).ok_or_else(unclosed)
    };
    let (kind, length) = match first {
        '-' if after.starts_with('-') => (Kind::Space, through(2, "\n").unwrap_or(sql.len())),
        '/' if after.starts_with('*') => (Kind::Space, through(2, "*/")?),
        '\'' if previous.is_some_and(|token| token.is("e")) => {
            (Kind::Other, escaped_string(sql).map_or_else(|| through(sql.len(), "'"), Ok)?)
        }
        '\'' | '"' | '`' => (Kind::Other, through(1, &sql[..1])?),
        '$' if after.starts_with(|c: char| c.is_ascii_digit()) => {
            return Err(Error::usage("write parameters by name, as in :amount, not by number"));
        }
        '$' if after[name_length(after)..].starts_with('$') => {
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

/// The length of PostgreSQL's `E'…'` string, in which a backslash escapes.
fn escaped_string(sql: &str) -> Option<usize> {
    let mut characters = sql.char_indices().skip(1).peekable();
    while let Some((at, character)) = characters.next() {
        match character {
            '\'' if characters.peek().is_none_or(|(_, next)| *next != '\'') => return Some(at + 1),
            '\\' | '\'' => drop(characters.next()),
            _ => {}
        }
    }
    None
}
