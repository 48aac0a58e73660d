//! The server's errors: their kind, and the statement that mends their cause.

use recoup_core::{Error, ErrorKind};
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};

use crate::Syntax;

pub(in crate::driver) fn translate(error: &MySqlDatabaseError) -> Error {
    // https://mariadb.com/kb/en/mariadb-error-code-reference/. Class 23 is of no use: it holds mistakes in SQL too.
    let kind = match (error.number(), error.code().and_then(|state| state.get(..2))) {
        (1022 | 1062 | 1169 | 1586 | 1859, _) => ErrorKind::Unique,
        (1048 | 1216 | 1217 | 1263 | 1364 | 1369 | 1451 | 1452 | 1644 | 3819, _) | (4025, Some("23")) => {
            ErrorKind::Constraint
        }
        (1265 | 1366 | 1526 | 3854 | 3988, _) | (_, Some("22")) => ErrorKind::Invalid,
        (1020 | 1040 | 1047 | 1053 | 1158..=1161 | 1203 | 1205 | 1213 | 1412 | 1615, _) => ErrorKind::Transient,
        // The session was ended, on MariaDB and on MySQL.
        (1927, Some("70")) | (3169 | 4031, Some("HY")) => ErrorKind::Transient,
        _ => ErrorKind::Failed,
    };
    // The row is counted within one statement of ours, which tells a person nothing.
    let numbered = error.message().rsplit_once(" at row ").filter(|(_, row)| row.parse::<u32>().is_ok());
    Error::new(kind, numbered.map_or(error.message(), |(message, _)| message))
}

pub(super) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

/// Translates `error`, and adds what to run if something is missing. `account` is `user` or `user@host`.
pub(super) fn with_remedy(error: sqlx::Error, options: &MySqlConnectOptions, account: &str) -> Error {
    let (number, error) = (number(&error), crate::driver::translate(error));
    let quote = |name: &str| Syntax::Mysql.quote(name);
    let (user, host) = account.rsplit_once('@').unwrap_or((account, "%"));
    let account = format!("{}@{}", quote(user), quote(host));
    let database = quote(options.get_database().unwrap_or_default());
    let remedy = match (number, denied(error.message())) {
        (Some(1142 | 1143), Some((right, table))) => {
            let table = if table.contains("`.`") { table.to_owned() } else { format!("{database}.{}", quote(table)) };
            format!("run: grant {right} on {table} to {account}")
        }
        (Some(1044), _) => format!(
            "if the database exists, run: grant select, insert, update, delete, create on {database}.* to {account}"
        ),
        (Some(1049), _) => format!("run: create database {database} character set utf8mb4"),
        (Some(1298), _) => "load the server's tables of zones, or give `timezone` as an offset".to_owned(),
        _ => return error,
    };
    Error::failed(format!("{}; {remedy}", error.message()))
}

/// The right and the table in `INSERT command denied to user … for table 'ledger'`.
fn denied(message: &str) -> Option<(String, &str)> {
    let (right, rest) = message.split_once(" command denied ")?;
    Some((right.to_lowercase(), rest.rsplit_once(" table ")?.1.trim_matches('\'')))
}
