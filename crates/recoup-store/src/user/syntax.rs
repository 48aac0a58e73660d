//! The two ways that SQL is written, and what each kind of statement does to a transaction on MySQL.

use recoup_core::{Error, Result};

use super::lexer::{Kind, Token};

/// Statements that commit what came before them, and then themselves.
const COMMITTING: [&str; 12] = [
    "create", "alter", "drop", "rename", "truncate", "analyze", "optimize", "repair", "check", "flush", "grant",
    "revoke",
];
/// Session settings that Recoup's guarantees rest on.
const OUR_SETTINGS: [&str; 9] = [
    "autocommit",
    "sql_mode",
    "sql_notes",
    "unique_checks",
    "time_zone",
    "names",
    "charset",
    "transaction",
    "wait_timeout",
];

/// The rules by which a database reads quotes and comments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// SQLite's and PostgreSQL's.
    Standard,
    /// MySQL's and MariaDB's: a backslash escapes, backticks quote names, and `#` starts a comment.
    Mysql,
}

/// How a statement stands to the transaction around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It commits or rolls back with it.
    Transactional,
    /// The same, but it sets or needs something in the session, such as a variable or a temporary table.
    Session,
    /// It commits by itself, as DDL does on MySQL.
    Commits {
        /// Whether running it twice in a row is the same as once.
        is_repeatable: bool,
    },
}

impl Syntax {
    pub(crate) fn quote(self, name: &str) -> String {
        let mark = if self == Self::Mysql { "`" } else { "\"" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    /// Refuses a statement that would take a guarantee away.
    pub(super) fn effect(self, tokens: &[Token<'_>]) -> Result<Effect> {
        if self == Self::Standard {
            return Ok(Effect::Transactional);
        }
        let code: Vec<_> = tokens.iter().filter(|token| token.kind != Kind::Space).collect();
        let is = |at: usize, words: &[&str]| code.get(at).is_some_and(|token| words.iter().any(|word| token.is(word)));
        let among = |count: usize, words: &[&str]| (0..count).any(|at| is(at, words));
        let ignores = |at: usize| is(at, &["ignore"]) && !is(at + 1, &["index", "key", "nulls"]);
        if is(0, &["insert", "update", "delete", "with", "create", "alter"]) && (0..code.len()).any(ignores) {
            return Err(Error::usage(
                "leave out `ignore`, which also hides values that are cut, zeroed or refused; to pass over a \
                 duplicate, write `on duplicate key update id = id`",
            ));
        }
        if is(0, &["lock", "unlock", "xa", "use", "load"]) || is(0, &["set"]) && among(code.len(), &OUR_SETTINGS) {
            let words: String = tokens.iter().map(|token| token.text).collect::<String>().chars().take(40).collect();
            return Err(Error::usage(format!(
                "leave out `{words}`: Recoup runs these statements in a strict transaction of its own"
            )));
        }
        let is_temporary = is(0, &["create", "drop"]) && among(4, &["temporary"]);
        if is(0, &COMMITTING) && !is_temporary {
            let is_guarded = is(0, &["create", "drop"]) && among(6, &["exists", "replace"]);
            let is_repeatable = is_guarded || !is(0, &["create", "alter", "drop", "rename"]);
            return Ok(Effect::Commits { is_repeatable });
        }
        let in_session = is_temporary || is(0, &["set", "prepare"]) || among(code.len(), &["@", "last_insert_id"]);
        Ok(if in_session { Effect::Session } else { Effect::Transactional })
    }
}
