//! Templates and expressions, through the public API.

mod expressions;
mod limits;
mod properties;
mod templates;

use recoup_core::{ErrorKind, Map, Result, Row, Text, Value};
use recoup_template::{Expression, Scope, Template};

/// Calls `work` with the names that every table sees.
fn with_scope<T>(work: impl FnOnce(Scope<'_>) -> T) -> T {
    let json = |text| Value::from_json(text).unwrap();
    let vars = Map::from_iter([
        ("date".into(), Value::Date(jiff::civil::date(2026, 1, 31))),
        ("logical_time".into(), Value::Timestamp("2026-01-31T20:00:00Z".parse().unwrap())),
        ("params".into(), json(r#"{"file": "a b/c.csv", "count": "5", "rates": [0.01, 0.025]}"#)),
        ("response".into(), json(r#"{"status": 201, "json": {"state": "paid", "error": null}}"#)),
    ]);
    let columns = ["amount", "price", "supplier", "memo", "Grand Total", "금액", "later"].map(Text::from);
    let values = [1500.into(), json("19.90"), "한빛 Ltd".into(), Value::Null, 7.into(), 8.into()];
    work(Scope::new(&vars).with_row(Row { columns: &columns, values: &values }))
}

/// Renders each source, which is a bare expression unless it has a tag, and compares the outcome with one of:
/// `TYPE VALUE`, `refused: WORDS` for an error from parsing, or `invalid: WORDS` for one from evaluation.
#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let wrong: Vec<_> = cases
        .iter()
        .filter_map(|(source, wanted)| {
            let found = outcome(source);
            let right = match wanted.split_once(": ") {
                Some((stage @ ("refused" | "invalid"), words)) => found.starts_with(stage) && found.contains(words),
                _ => found == *wanted,
            };
            (!right).then(|| format!("{source:.200}\n  wanted {wanted}\n  found  {found:.400}"))
        })
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

fn outcome(source: &str) -> String {
    let rendered: Result<Result<Value>> = with_scope(|scope| {
        if ["{{", "{%", "{#"].iter().any(|tag| source.contains(tag)) {
            Template::parse(source).map(|template| template.render(scope))
        } else {
            Expression::parse(source).map(|expression| expression.eval(scope))
        }
    });
    match rendered {
        Ok(Ok(Value::Null)) => "null".to_owned(),
        Ok(Ok(value)) => format!("{} {value}", value.type_name()),
        Ok(Err(error)) if error.kind() == ErrorKind::Invalid => format!("invalid: {error}"),
        Err(error) if error.kind() == ErrorKind::Usage => format!("refused: {error}"),
        Ok(Err(error)) | Err(error) => panic!("an error of the wrong kind from `{source}`: {error:?}"),
    }
}
