//! A table on MySQL: what its columns would change unseen, and how it is written and compared.

use jiff::tz::TimeZone;
use recoup_core::{Error, Result, Value};

use super::{Table, TableColumn};
use crate::{
    Syntax, Tx,
    driver::{Arg, Record, Rows, args, mysql::Connection},
    user::{mysql, statement::FLOAT_DIGITS, text_arg},
};

const NO_SUCH_TABLE: u16 = 1146;
const SEVERAL_ROWS: u16 = 1242;

/// What sets a column's type apart.
#[derive(Debug, Clone)]
pub(super) enum Type {
    /// With the type that a parameter is cast to, to be compared with it.
    Number(&'static str),
    Bit,
    /// With the digits of a second that it keeps, unless it is a date.
    Time(&'static str, Option<u32>),
    /// With its character set and collation, and whether it drops the spaces at its end.
    Text(String, String, bool),
    /// An `enum` or `set`, with its declaration.
    Choice(String),
    Json,
    Other,
}

impl Tx {
    pub(super) async fn mysql_table(&mut self, name: &str) -> Result<Table> {
        let columns = "select column_name, data_type, column_type, cast(numeric_scale as signed),
                cast(datetime_precision as signed), character_set_name, collation_name
            from information_schema.columns where table_schema = coalesce($1, database()) and table_name = $2
            order by ordinal_position";
        let (mut schema, mut bare) = (None, name);
        let mut found = self.query(columns, &args![schema, bare]).await?;
        if let Some((first, second)) = name.split_once('.').filter(|_| found.is_empty()) {
            (schema, bare) = (Some(first.trim_matches('`')), second.trim_matches('`'));
            found = self.query(columns, &args![schema, bare]).await?;
        }
        let parts: Vec<_> = schema.into_iter().chain([bare]).map(|part| Syntax::Mysql.quote(part)).collect();
        let quoted = parts.join(".");
        let weak_engine = "select t.engine from information_schema.tables t
            join information_schema.engines e on e.engine = t.engine and e.transactions <> 'YES'
            where table_schema = coalesce($1, database()) and table_name = $2";
        if let Some(engine) = self.query_first(weak_engine, &args![schema, bare]).await? {
            return Err(Error::permanent(format!(
                "table {quoted} is {}, which cannot roll back; run: alter table {quoted} engine = InnoDB",
                engine.text(0)?
            )));
        }
        let keys = "select index_name, case when sub_part is null then column_name end
            from information_schema.statistics
            where table_schema = coalesce($1, database()) and table_name = $2 and non_unique = 0
            order by index_name <> 'PRIMARY', index_name, seq_in_index";
        let key_parts = super::catalog::key_parts(&self.query(keys, &args![schema, bare]).await?)?;
        Ok(Table { quoted, columns: found.iter().map(column).collect::<Result<_>>()?, key_parts, ..Table::default() })
    }
}

fn column(row: &Record) -> Result<TableColumn> {
    let [scale, fraction] = [row.maybe_int(3)?, row.maybe_int(4)?].map(|digits| digits.map(|digits| digits as u32));
    let (kind, scale, digits) = match &*row.text(1)? {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
            (Type::Number("decimal(65, 0)"), Some(0), None)
        }
        "decimal" => (Type::Number("decimal(65, 30)"), scale, None),
        "float" => (Type::Number("float"), scale, Some(6)),
        "double" => (Type::Number("double"), scale, Some(FLOAT_DIGITS)),
        "bit" => (Type::Bit, Some(0), None),
        other => {
            let kind = match (other, row.maybe_text(5)?.zip(row.maybe_text(6)?)) {
                ("date", _) => Type::Time("date", None),
                ("datetime" | "timestamp", _) => Type::Time("datetime(6)", fraction),
                ("time", _) => Type::Time("time(6)", fraction),
                ("enum" | "set", _) => Type::Choice(row.text(2)?),
                ("json", _) => Type::Json,
                (_, Some((charset, collation))) => Type::Text(charset, collation, other == "char"),
                _ => Type::Other,
            };
            (kind, None, None)
        }
    };
    Ok(TableColumn { name: row.text(0)?, scale, digits, mysql: Some(kind), ..TableColumn::default() })
}

impl TableColumn {
    /// Why MySQL would store something other than `value`, without so much as a note.
    pub(super) fn mysql_fault(&self, value: &Value) -> Option<&'static str> {
        match (self.mysql.as_ref()?, value) {
            (Type::Number(_) | Type::Bit, Value::Text(_) | Value::Date(_) | Value::Timestamp(_)) => {
                self.number(value).is_none().then_some("is no number")
            }
            (Type::Time(..), Value::Int(_) | Value::Decimal(_) | Value::Bool(_)) => Some("is no date or time"),
            (Type::Time(_, Some(kept)), Value::Timestamp(instant)) => {
                (instant.subsec_nanosecond() % 10i32.pow(9 - kept) != 0).then_some("has too many digits of a second")
            }
            (Type::Time(kind, kept), Value::Text(text)) => {
                let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
                // The server would read 01/02/03 as a day in 2001.
                if *kind != "time(6)" && !matches!(text.bytes().take_while(u8::is_ascii_digit).count(), 4 | 8 | 14) {
                    return Some("does not start with a year");
                }
                let digits = fraction.bytes().all(|byte| byte.is_ascii_digit());
                kept.filter(|kept| digits && fraction.len() > *kept as usize).map(|_| "has too many digits of a second")
            }
            // The server would take a number as a place in the list.
            (Type::Choice(declaration), value) => {
                let text = value.to_string();
                let is_place = Value::from_number(text.trim()).is_some() && !declaration.contains(&format!("'{text}'"));
                is_place.then_some("is none of the choices")
            }
            (Type::Json, Value::Text(text)) => {
                self.mysql_fault(&Value::from_json(text).ok().filter(|json| json.as_str().is_none())?)
            }
            (Type::Json, value) => has_long_decimal(value).then_some("has a number that JSON would round"),
            _ => None,
        }
    }

    /// The same for a statement's parameter, which is bound without regard to its column.
    pub(super) fn mysql_parameter_fault(&self, value: &Value) -> Option<&'static str> {
        match (self.mysql.as_ref()?, value) {
            (Type::Choice(_), Value::Int(_) | Value::Decimal(_) | Value::Bool(_)) => Some("must be text"),
            (Type::Bit, Value::Text(_)) => Some("must be an integer or a bool"),
            _ => None,
        }
    }

    fn mysql_arg<'a>(&self, row: &'a [Value], zone: &TimeZone) -> Result<Arg<'a>> {
        match (&self.mysql, &row[self.field]) {
            (Some(Type::Number(_)), Value::Text(_) | Value::Decimal(_)) => Ok(self.arg(row)),
            (Some(Type::Number(_) | Type::Bit | Type::Time(..)), value) => mysql::arg(value, zone),
            (_, value) => Ok(text_arg(value)),
        }
    }

    /// Its place in a tuple of `values`. A `bit` would take the bytes of a text.
    fn placeholder(&self) -> &'static str {
        if let Some(Type::Bit) = self.mysql { "cast(? as decimal(20, 0))" } else { "?" }
    }

    /// Whether `stored` equals `given`: as the column's index has it, or else `exactly`.
    fn equals(&self, (stored, given): (&str, &str), exactly: bool) -> String {
        let equals = if exactly { "<=>" } else { "=" };
        let bytes = |text: &str| format!("cast(convert({text} using utf8mb4) as binary)");
        let given =
            &if let Some(Type::Text(.., true)) = self.mysql { format!("rtrim({given})") } else { given.to_owned() };
        match self.mysql.as_ref().unwrap_or(&Type::Other) {
            Type::Number(kind) | Type::Time(kind, _) => format!("{stored} {equals} cast({given} as {kind})"),
            Type::Bit => format!("{stored} {equals} cast({given} as unsigned)"),
            Type::Json => format!("{stored} {equals} cast({given} as json)"),
            Type::Text(..) if exactly => format!("{} <=> {}", bytes(stored), bytes(given)),
            Type::Text(charset, collation, _) => {
                format!("{stored} = convert({given} using {charset}) collate {collation}")
            }
            Type::Choice(_) => {
                format!("{} {equals} {}", bytes(&format!("lower({stored})")), bytes(&format!("lower({given})")))
            }
            Type::Other => format!("{stored} {equals} {given}"),
        }
    }
}

fn has_long_decimal(value: &Value) -> bool {
    match value {
        Value::Decimal(number) => number.normalize().mantissa().unsigned_abs() >= 10u128.pow(FLOAT_DIGITS),
        Value::List(values) => values.iter().any(has_long_decimal),
        Value::Map(map) => map.values().any(has_long_decimal),
        _ => false,
    }
}

impl Table {
    /// The catalogue hides a table on which the account has no right. Reading it names the right.
    pub(super) async fn check_hidden(&self, connection: &mut Connection) -> Result<()> {
        let read = connection.script(&format!("select 1 from {} limit 0", self.quoted)).await;
        if connection.error_number == Some(NO_SUCH_TABLE) { Ok(()) } else { read.map(drop) }
    }

    pub(super) async fn write_to_mysql(
        &self,
        connection: &mut Connection,
        rows: &[&[Value]],
        upsert: Option<&[usize]>,
    ) -> Result<()> {
        let head = format!("insert into {} ({}) values ", self.quoted, self.names(Syntax::Mysql));
        let tuple = format!("({})", self.columns.iter().map(TableColumn::placeholder).collect::<Vec<_>>().join(","));
        let tail = upsert.map(|key| self.on_duplicate(key)).transpose()?.unwrap_or_default();
        let (width, mut left) = (self.columns.len(), rows);
        let mut args = Vec::new();
        while !left.is_empty() {
            args.clear();
            for row in &left[..crate::driver::sqlite::piece_size(left.len(), width)] {
                for column in &self.columns {
                    args.push(column.mysql_arg(row, &connection.server.zone)?);
                }
            }
            let count = connection.piece_size(&args, width);
            let sql = format!("{head}{}{tail}", vec![&*tuple; count].join(","));
            let written = connection.run(&sql, &args[..count * width]).await;
            if upsert.is_some() && connection.error_number == Some(SEVERAL_ROWS) {
                return Err(Error::new(recoup_core::ErrorKind::Unique, "a row with another key has its unique value"));
            }
            written?;
            connection.check_nothing_cut().await?;
            left = &left[count..];
        }
        Ok(())
    }

    /// MySQL would replace the row that shares any unique key. On another than `key`, a subquery of two rows fails.
    fn on_duplicate(&self, key: &[usize]) -> Result<String> {
        let quoted = |column: &usize| Syntax::Mysql.quote(self.column_name(*column));
        let names: Vec<_> = key.iter().map(quoted).collect();
        if !self.unique_keys.iter().any(|known| known.len() == key.len() && key.iter().all(|at| known.contains(at))) {
            return Err(Error::failed(format!(
                "`upsert` is no unique key of the table; run: alter table {} add unique ({})",
                self.quoted,
                names.join(", ")
            )));
        }
        let same: Vec<_> = names.iter().map(|name| format!("{name} = values({name})")).collect();
        let (same, first) = (same.join(" and "), &names[0]);
        let mut set = vec![format!(
            "{first} = if(if({same}, 1, (select rand() union all select rand())), values({first}), {first})"
        )];
        let others = (0..self.columns.len()).filter(|column| *column != key[0]).map(|column| quoted(&column));
        set.extend(others.map(|name| format!("{name} = values({name})")));
        Ok(format!(" on duplicate key update {}", set.join(", ")))
    }

    /// The rows and the query for [`Tx::existing_rows`].
    pub(super) fn mysql_lookup<'a>(
        &self,
        zone: &TimeZone,
        rows: &[&'a [Value]],
        (key, compare): (&[usize], &[usize]),
    ) -> Result<(Rows<'a>, String)> {
        let equals = |column: &usize, exactly| {
            let stored = format!("t.{}", Syntax::Mysql.quote(self.column_name(*column)));
            self.columns[*column].equals((&stored, &format!("v.c{column}")), exactly)
        };
        let cases: String = compare.iter().map(|at| format!(" when not ({}) then {at}", equals(at, true))).collect();
        let on: Vec<_> = key.iter().map(|at| equals(at, false)).collect();
        let sql = format!(
            "select cast(v.n as signed), cast(case when false then 0{cases} end as signed)
            from v straight_join {} t on {}",
            self.quoted,
            on.join(" and ")
        );
        // One column of a union has one type.
        let as_text = |arg| if let Arg::Int(number) = arg { number.map(|n: i64| n.to_string()).into() } else { arg };
        let arg = |column: &TableColumn, row| column.mysql_arg(row, zone).map(as_text);
        Ok((self.rows(rows, &self.needed(key, compare), arg)?, sql))
    }
}
