//! Which of a statement's parameters go straight into a column, so that an amount is not rounded there unseen.

use super::lexer::{Kind, Token};

/// A column of the table that a statement writes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Cell {
    Named(String),
    /// Its place among the table's columns.
    Nth(usize),
}

/// The table of an `insert`, `update` or `delete`, and for each parameter the column that takes it as it is.
pub(super) fn target(tokens: &[Token<'_>]) -> (Option<String>, Vec<Option<Cell>>) {
    let code: Vec<_> = tokens.iter().filter(|token| token.kind != Kind::Space).collect();
    let is = |at: usize, words: &[&str]| code.get(at).is_some_and(|token| words.iter().any(|word| token.is(word)));
    let (mut table, mut listed, mut cells) = (None, Vec::new(), Vec::new());
    let (mut depth, mut clause, mut commas) = (0, "", 0);
    for (at, token) in code.iter().enumerate() {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        let names_table = is(at, &["into", "update"]) || is(at, &["from"]) && is(0, &["delete"]);
        if depth == 0 && table.is_none() && names_table {
            let parts = if is(at + 2, &["."]) { 3 } else { 1 };
            table = Some(code.iter().skip(at + 1).take(parts).map(|part| part.text).collect());
        }
        let keywords = ["into", "values", "select", "on", "set", "from", "where", "returning"];
        match (depth, keywords.iter().find(|word| token.is(word))) {
            (0, Some(keyword)) => clause = keyword,
            (0, None) => commas = 0,
            (1, _) if token.is(",") => commas += 1,
            (1, _) if clause == "into" && !token.is("(") => listed.push(unquoted(token)),
            _ => {}
        }
        if token.kind == Kind::Parameter {
            let ends = at + 1 == code.len() || is(at + 1, &[",", ")", "from", "where", "returning"]);
            cells.push(match (clause, depth) {
                ("values", 1) if ends && is(at - 1, &["(", ","]) => {
                    Some(listed.get(commas).cloned().map_or(Cell::Nth(commas), Cell::Named))
                }
                ("set", 0) if ends && at >= 3 && is(at - 1, &["="]) && is(at - 3, &["set", ","]) => {
                    Some(Cell::Named(unquoted(code[at - 2])))
                }
                _ => None,
            });
        }
    }
    (table, cells)
}

fn unquoted(token: &Token<'_>) -> String {
    token.text.trim_matches(['"', '`']).to_owned()
}
