use recoup_core::{Map, Row, Value};
use recoup_template::{Expression, Scope};

use crate::{check, with_scope};

#[test]
fn names() {
    check(&[
        ("row.amount", "integer 1500"),
        ("row['Grand Total'] + row.금액", "integer 15"),
        ("row.memo", "null"),
        ("row | length", "integer 6"),
        ("response.json.state", "text paid"),
        ("params.rates[-1]", "decimal 0.025"),
        ("params.rates.0", "decimal 0.01"),
        ("{'a': {'b': row.amount} }.a['b']", "integer 1500"),
        ("parms.file", "invalid: in `parms.file`: unknown name `parms`; did you mean `params`?"),
        ("row.amont", "invalid: unknown column `amont`; did you mean `amount`?"),
        ("row.later", "invalid: unknown column `later`; expected one of"),
        ("params.fiel", "invalid: did you mean `file`?"),
        ("params.rates[2]", "invalid: no index 2 in a list of 2"),
        ("params.rates[-3]", "invalid: no index -3"),
        ("response.json.error.code", "invalid: null has no attribute `code`"),
        ("missing.a.b is defined", "bool false"),
        ("row.memo is defined", "bool true"),
        ("row.nope is undefined", "bool true"),
        ("response.json.error.code | default('none')", "text none"),
        ("row.memo | default('-')", "text -"),
        ("0 | default(missing)", "integer 0"),
        ("'' | default('-', true)", "text -"),
        ("params[missing] | default(1)", "invalid: unknown name `missing`"),
        ("{'1': 2}[1] | default(0)", "invalid: expected text as a map's key"),
        ("(missing + 1) | default(0)", "invalid: unknown name `missing`"),
    ]);
}

#[test]
fn arithmetic_is_exact() {
    check(&[
        ("0.1 + 0.2", "decimal 0.3"),
        ("12345678901234567.891 + 1_000", "decimal 12345678901235567.891"),
        ("'한' ~ 1.10", "text 한1.10"),
        ("1.5e3 == 1500", "bool true"),
        ("row.price * 3", "decimal 59.70"),
        ("row.amount * 0.033", "decimal 49.500"),
        ("-row.price", "decimal -19.90"),
        ("-0.00", "decimal 0.00"),
        ("row.amount - 1", "integer 1499"),
        ("6 / 3", "decimal 2"),
        ("1 / -8", "decimal -0.125"),
        ("2 / 3", "decimal 0.6666666666666666666666666667"),
        ("100 / 3 * 3", "decimal 100"),
        ("(100 / 3 if true else 0) * 3", "decimal 100"),
        ("[-7 // 2, -7 % 2, 7 % -2, 7.5 // 2, 7.5 % 2]", "list [-4,1,-1,3,1.5]"),
        ("[10 ** 2, 1.1 ** 2]", "list [100,1.21]"),
        ("100.000000000000000000 * 100.000000000000000000 == 10000", "bool true"),
        ("-9223372036854775807 - 1", "integer -9223372036854775808"),
        ("1 / 0", "invalid: division by zero"),
        ("1 % 0.0", "invalid: division by zero"),
        ("9223372036854775807 + 1", "invalid: overflow"),
        ("4294967296 * 4294967296", "invalid: overflow"),
        ("(-9223372036854775807 - 1) | abs", "invalid: overflow"),
        ("2 ** 9999999999", "invalid: overflow"),
        ("2 ** -1", "invalid: an exponent must be an integer, 0 or more"),
        ("10000000000000000000000000000 + 0.1", "invalid: more than 28 digits"),
        ("0.000000000000001 * 0.000000000000001", "invalid: more than 28 digits"),
        ("0.12345678901234567890123456789", "refused: at most 28 digits"),
        ("params.count + 1", "invalid: the text `5` is not a number"),
        ("row.memo + 1", "invalid: expected a number, found null"),
        ("true + 1", "invalid: expected a number"),
    ]);
}

#[test]
fn rounding_names_its_mode() {
    check(&[
        ("(row.amount * 0.033) | round(0, 'half_up')", "integer 50"),
        ("(row.price * 0.033) | round(places=2, mode='down')", "decimal 0.65"),
        ("(100 / 3 * 3) | round(2, 'down')", "decimal 100.00"),
        ("1234 | round(-1, 'down')", "integer 1230"),
        ("-0.001 | round(2, 'half_up')", "decimal 0.00"),
        ("2.5 | round(0, 'half_' ~ 'even')", "integer 2"),
        ("row.amount - (row.amount * 0.033) | round(0, 'down')", "integer 1451"),
        ("2 * (1.26 | round(1, 'up'))", "decimal 2.6"),
        ("row.amount * 0.033 | round(2, 'half_up')", "refused: last factor alone"),
        ("(row.amount / 7 | round(0, 'up') | int)", "refused: last factor alone"),
        ("2.5 | round(2)", "refused: must name its mode, one of 'half_up'"),
        ("2.5 | round", "refused: write `round(places, mode)`"),
        ("2.5 | round(0, 'halfup')", "refused: did you mean `half_up`?"),
        ("2.5 | round(29, 'up')", "refused: -28 to 28 places"),
        ("2.5 | round(0, params.count)", "invalid: unknown rounding mode `5`"),
        ("1e20 | round(0, 'up')", "invalid: overflow"),
    ]);
}

#[test]
fn comparison_never_guesses() {
    check(&[
        ("response.status == 201 and response.json.state == \"paid\"", "bool true"),
        ("1 == 1.00 and 9007199254740993 > 9007199254740992.9", "bool true"),
        ("200 <= response.status < 201", "bool false"),
        ("row.memo == none and row.amount != null and row.memo is none", "bool true"),
        ("date == '2026-01-31' and '2026-02-01' > date", "bool true"),
        ("logical_time == '2026-02-01T05:00:00+09:00'", "bool true"),
        ("[1, {'a': 2}] == [1.0, {'a': 2.0}] and [1] != [1, 2] and {'a': 1} != {'b': 1}", "bool true"),
        ("response.status in (200, 201) and 'Ltd' in row.supplier and 'x' not in params", "bool true"),
        ("false and missing", "bool false"),
        ("true or missing", "bool true"),
        ("'big' if row.amount > 1000 else missing", "text big"),
        ("'5' > 9", "invalid: cannot compare the text `5` with the integer `9`"),
        ("response.status == '201'", "invalid: cannot compare"),
        ("response.status != '201'", "invalid: cannot compare"),
        ("params.count in [5]", "invalid: cannot compare"),
        ("5 in '456'", "invalid: expected text before `in`"),
        ("true == 'true'", "invalid: cannot compare"),
        ("row.memo < 1", "invalid: cannot compare null"),
        ("date < logical_time", "invalid: cannot compare"),
        ("date == '31/01/2026'", "invalid: expected a date like"),
        ("date == '2026-01-31T10:00'", "invalid: expected a date like"),
        ("not 'false'", "invalid: expected true or false"),
        ("1 if true", "refused: needs an `else`"),
    ]);
}

#[test]
fn filters_and_tests() {
    check(&[
        ("[params.count | int, 12.00 | int, ' -1.50 ' | decimal, 'TRUE' | bool]", "list [5,12,-1.50,true]"),
        ("12.5 | int", "invalid: int: 12.5 is not a whole number"),
        ("'1,000' | decimal", "invalid: expected a number"),
        ("row.price | string", "text 19.90"),
        ("row.memo | string", "invalid: null cannot be used as text"),
        ("[-1.50 | abs, [2, 1.5] | min, [2, 1.5] | max, params.rates | sum, [] | sum]", "list [1.50,1.5,2,0.035,0]"),
        ("[1, '2'] | max", "invalid: cannot compare"),
        ("[] | min", "invalid: the list is empty"),
        ("row.supplier | length", "integer 6"),
        ("row.supplier[:2] ~ row.supplier[-3:] | upper ~ row.supplier[1] ~ 'A' | lower", "text 한빛LTD빛a"),
        ("[[1, 2, 3][1:], 'abc'[2:1], 'abc'[-9:9]]", r#"list [[2,3],"","abc"]"#),
        ("' a ' | trim ~ '007' | trim('0')", "text a7"),
        ("'1-2-3' | replace('-', '')", "text 123"),
        ("'a,b' | split(',') | join('/') ~ ' x  y' | split | last ~ 'z1' | first", "text a/byz"),
        ("[] | first", "invalid: the list is empty"),
        ("[1, none] | join", "invalid: null cannot be used as text"),
        ("-42 | zfill(6) ~ '한' | pad_left(3, '*') ~ 'a' | pad_right(2) ~ '.'", "text -00042**한a ."),
        ("1234 | zfill(3)", "invalid: `1234` is longer than 3 characters"),
        ("{'a': row.price, 'b': [date]} | tojson", r#"text {"a":19.90,"b":["2026-01-31"]}"#),
        ("row.supplier is startingwith '한' and row.supplier is not endingwith('Inc')", "bool true"),
        ("['012' is digits, '' is digits, 3 is odd, 3 is even]", "list [true,false,true,false]"),
        ("1.0 is number and 1.0 is not integer and '' is string and params is mapping", "bool true"),
        ("[] is list and false is boolean and 0 is not null", "bool true"),
        ("1 | uper", "refused: in `1 | uper`: unknown filter `uper`; did you mean `upper`?"),
        ("1 is defnied", "refused: did you mean `defined`?"),
        ("1 | abs(2)", "refused: too many arguments"),
        ("1 | zfill(wide=2)", "refused: unknown argument `wide`; write `zfill(width)`"),
        ("1 | zfill(2, width=2)", "refused: `width` is given twice"),
        ("row.supplier.upper()", "refused: no functions or methods"),
        ("{a: 1}", "refused: keys must be quoted text"),
        ("{'a': 1, 'a': 2}", "refused: given twice"),
        ("'abc'[::-1]", "refused: no step"),
    ]);
}

#[test]
fn dates() {
    check(&[
        ("[date.year, date.month, date.day, date.weekday]", "list [2026,1,31,6]"),
        ("date.yaer", "invalid: did you mean `year`?"),
        ("date | add_days(1)", "date 2026-02-01"),
        ("date | add_months(1)", "date 2026-02-28"),
        ("date | add_days(9999999)", "invalid: add_days"),
        ("'2024-02-10' | end_of_month", "date 2024-02-29"),
        ("date | days_since(date | start_of_month)", "integer 30"),
        ("date | strftime('%Y%m%d')", "text 20260131"),
        ("date | strftime('%K')", "refused: in `date | strftime('%K')`"),
        ("'2026-03-04' | date", "date 2026-03-04"),
        ("'03/04/2026' | date('%d/%m/%Y')", "date 2026-04-03"),
        ("20260304 | date('%Y%m%d')", "date 2026-03-04"),
        ("'03/04/26' | date('%d/%m/%Y')", "invalid: the year needs four digits"),
        ("'2026-02-30' | date", "invalid: expected a date"),
        ("logical_time | date_in('Asia/Seoul')", "date 2026-02-01"),
        ("logical_time | date_in('Asia/Soul')", "refused: expected a time zone"),
        ("logical_time | date", "invalid: use `date_in(zone)`"),
        ("logical_time.day", "invalid: `date_in(zone)`"),
        ("logical_time | strftime('%d %H:%M', 'Asia/Seoul')", "text 01 05:00"),
        ("logical_time | strftime('%d')", "invalid: needs a zone"),
        ("'1970-01-01T00:01:00Z' | timestamp | unix_seconds", "integer 60"),
        ("date | timestamp(zone='Asia/Seoul')", "timestamp 2026-01-30T15:00:00Z"),
        ("'2026-01-31 09:00' | timestamp(zone='Asia/Seoul')", "timestamp 2026-01-31T00:00:00Z"),
        ("'2026-01-31T09:00+01:00' | timestamp(zone='Asia/Seoul')", "timestamp 2026-01-31T08:00:00Z"),
        ("'31.01.2026 09' | timestamp('%d.%m.%Y %H', 'Asia/Seoul')", "timestamp 2026-01-31T00:00:00Z"),
        ("'31.01.2026 09 +0100' | timestamp('%d.%m.%Y %H %z')", "timestamp 2026-01-31T08:00:00Z"),
        ("'2026-01-31 09:00' | timestamp", "invalid: with an offset"),
        ("'2026-03-08 02:30' | timestamp(zone='America/New_York')", "invalid: ambiguous"),
    ]);
}

#[test]
fn an_expression_is_bare_or_in_one_tag() {
    for source in ["row.amount > 0", " {{ row.amount > 0 }}\n"] {
        let expression = Expression::parse(source).unwrap();
        assert_eq!(with_scope(|scope| expression.test(scope)), Ok(true));
        assert_eq!(expression.source(), source);
    }
    for source in ["", "1 +", "a = 1", "a }} b", "{{ a }} > 0", "{{ a }}{{ b }}", "a > {{ b }}"] {
        assert!(Expression::parse(source).is_err(), "{source}");
    }
}

#[test]
fn a_condition_must_be_a_bool() {
    let error = with_scope(|scope| Expression::parse("row.amount").unwrap().test(scope)).unwrap_err();
    assert_eq!(error.message(), "in `row.amount`: expected true or false, found the integer `1500`");
}

#[test]
fn later_layers_win() {
    let vars = Map::from_iter([("a".into(), 1.into()), ("b".into(), 1.into())]);
    let more = Map::from_iter([("b".into(), 2.into()), ("row".into(), Value::map([("x", 3.into())]))]);
    let scope = Scope::new(&vars).with(&more);
    let digits = Expression::parse("a ~ b ~ row.x").unwrap();
    assert_eq!(digits.eval(scope), Ok("123".into()));
    assert_eq!(digits.eval(scope.with_row(Row { columns: &["x".into()], values: &[4.into()] })), Ok("124".into()));
}
