use crate::*;

#[test]
fn numbers_keep_their_digits_and_strings_follow_the_column() {
    let file = r#"{"ref":7,"amount":12345678901234567.89}

{"AMOUNT":"1.234,50","Ref":"\uD55C","more":[1]}
{"ref":{"a":1},"amount":1.500}
{"amount":null}"#;
    let expected = ["1: 7|1234567890123456789", "3: 한|123450", r#"4: {"a":1}|150"#, "5: |"];
    assert_eq!(rows(&payouts(), "in.JSONL", file), expected);
    assert_eq!(rows(&payouts(), "in.ndjson.gz", gzip(file.as_bytes())), expected);
}

#[test]
fn a_bad_line_is_invalid_and_the_next_is_read() {
    let deep = format!("{{\"ref\":{}", "[".repeat(100_000));
    let file = ["{\"ref\":\"A\",", &deep, "[1]", r#"{"ref":"B","amount":1,"amount":2}"#, r#"{"ref":"C","amount":3}"#];
    let got = rows(&payouts(), "in.jsonl", file.join("\n"));
    got[..3].iter().for_each(|row| assert_has(row, &[": | ! the line is not a JSON object"]));
    assert_eq!(got[3..], ["4: B| ! column `amount` is in the object twice", "5: C|300"]);
}

#[test]
fn a_key_that_no_line_has_is_an_error() {
    assert_has(
        &refusal(&payouts(), "in.jsonl", r#"{"ref":"A","amounts":1}"#),
        &["did you mean `amounts`?", "optional"],
    );
    assert_has(&refusal(&payouts(), "in.jsonl", "[\n{\n\"ref\": 1\n}\n]"), &["no line is a JSON object"]);
}

#[test]
fn a_date_given_as_a_number_still_needs_its_order() {
    let spec = FileSpec::new(vec![Column::new("day", ColumnType::Date)]);
    assert_eq!(rows(&spec, "in.jsonl", r#"{"day":20260403}"#), ["1: 2026-04-03"]);
    assert_has(&refusal(&spec, "in.jsonl", r#"{"day":260403}"#), &["date_order"]);
}
