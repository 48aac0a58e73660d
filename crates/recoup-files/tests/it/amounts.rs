use recoup_files::DecimalMark;

use crate::*;

fn of(kind: ColumnType) -> Column {
    Column::new("x", kind)
}

#[test]
fn amounts_as_finance_writes_them() {
    for (cell, pence) in [
        ("828.00", "82800"),
        ("3,293.00", "329300"),
        ("1.234,5", "123450"),
        ("1 234,50 €", "123450"),
        ("1\u{202F}234\u{A0}567,00", "123456700"),
        ("CHF 1’234.50", "123450"),
        ("₹12,34,567.00", "123456700"),
        ("1,234,567", "123456700"),
        ("(£1,234.50)", "-123450"),
        ("$ (12.00)", "-1200"),
        ("-£5", "-500"),
        ("£-5", "-500"),
        ("8.25-", "-825"),
        ("−8.25", "-825"),
        ("+.5", "50"),
        ("Rs.50", "5000"),
        ("$5 USD", "500"),
        ("１２．５", "1250"),
        ("1.2345e3", "123450"),
        ("1.5E11", "15000000000000"),
        ("1234.500", "123450"),
        ("-92233720368547758.08", "-9223372036854775808"),
        ("", ""),
    ] {
        check(&of(PENCE), &[cell], &[pence]);
    }
}

#[test]
fn what_is_not_exactly_an_amount_is_invalid() {
    for (cell, cause) in [
        ("1234.567", "!finer than `scale: 2`"),
        ("1234,567", "!finer than `scale: 2`"),
        ("92233720368547758.08", "!too many digits"),
        ("1.23457E+11", "!lost digits"),
        ("5k", "!`k` is neither"),
        ("12.50 CR", "!`CR` is neither"),
        ("3천원", "!`천원` is neither"),
        ("£5 EUR", "!two currencies"),
    ] {
        check(&of(PENCE), &[cell], &[cause]);
    }
    for cell in
        ["n/a", "-", "NaN", "1,23,4.00", "12 34", "(5", "-(5)", "--5", "1-2", "1.2.3", "5%", "0x10", "12²", "5,-"]
    {
        check(&of(PENCE), &[cell], &["!is not a number"]);
    }
    check(&of(PENCE), &[&"9".repeat(500)], &["!too many digits"]);
    check(&of(ColumnType::Integer), &["12.0", "12.5"], &["12", "!not a whole number"]);
}

#[test]
fn decimals_keep_every_digit() {
    let exact = ["0.10", "1234567890123456789.123456789", "0.033"];
    check(&of(ColumnType::Decimal), &exact, &exact);
    check(&of(ColumnType::Decimal), &["0.00000000000000000000000000001"], &["!too many digits"]);
}

#[test]
fn a_later_value_settles_the_mark_for_the_whole_column() {
    check(&of(PENCE), &["1,234", "12", "5.50"], &["123400", "1200", "550"]);
    check(&of(PENCE), &["1.234", "12", "5,50"], &["123400", "1200", "550"]);
    check(&of(PENCE), &["1.234", "1.500", "5.50"], &["!finer than", "150", "550"]);
    check(&of(ColumnType::Decimal), &["1,234", "0,5"], &["1.234", "0.5"]);
}

#[test]
fn an_unsettled_mark_stops_and_names_the_setting() {
    for kind in [PENCE, ColumnType::Decimal] {
        check(&of(kind), &["12", "1,234"], &["…3: column `x`: `1,234` can be read in more than one way"]);
    }
    check(&of(WON), &["12.000"], &["…set `decimal_mark: point` or `decimal_mark: comma`"]);
    check(&Column { decimal_mark: Some(DecimalMark::Comma), ..of(PENCE) }, &["1.234", "1,200"], &["123400", "120"]);
}

#[test]
fn whole_numbers_with_commas_need_no_setting() {
    for kind in [WON, ColumnType::Integer] {
        check(&of(kind), &["1,234", "12,000원", "₩500", "\\3,000"], &["1234", "12000", "500", "3000"]);
    }
}

#[test]
fn a_value_against_the_convention_is_never_read_the_other_way() {
    check(
        &of(PENCE),
        &["5.50", "5,50"],
        &["550", "!does not fit `decimal_mark: point`, which the value on line 2 shows"],
    );
    check(&of(PENCE), &["1,200", "12,50"], &["!three decimals, or else thousands", "1250"]);
    check(&of(WON), &["1,23", "12,000", "12.000"], &["!does not fit", "12000", "!three decimals, or else thousands"]);
}

#[test]
fn a_mark_is_settled_however_late_it_first_matters() {
    let mut cells = vec!["7"; 10_500];
    cells.extend(["1.234", "8", "0,50"]);
    assert_eq!(column_of(of(PENCE), &cells)[10_500..], ["123400", "800", "50"]);
    check(&of(PENCE), &cells[..10_502], &["…10502: column `x`: `1.234`"]);

    cells[0] = "2.000";
    assert_eq!(column_of(of(PENCE), &cells)[0], "200000");
}

#[test]
fn each_file_has_its_own_mark_but_all_have_one_currency() {
    let files = folder(&[("a.csv", b"ref,amount\nA,EUR 1.50\n"), ("b.csv", "ref;amount\nB;2,50 €\n".as_bytes())]);
    assert_eq!(shown(&drain(&payouts(), files.path(), "*.csv", None).unwrap().0), ["2: A|150", "2: B|250"]);

    std::fs::write(files.path().join("c.csv"), "ref,amount\nC,£3\n").unwrap();
    let error = drain(&payouts(), files.path(), "*.csv", None).unwrap_err();
    assert_has(error.message(), &["c.csv: line 2", "is in £, but the column is in EUR"]);
}

#[test]
fn mixed_currencies_stop_the_file() {
    check(&of(PENCE), &["$1", "2", "USD 3", "CAD 4"], &["…5: column `x`: `CAD 4` is in CAD, but the column is in USD"]);
    check(&Column { unit: Some("KRW".into()), ..of(WON) }, &["5원", "$5"], &["…cannot be mixed"]);
    check(&Column { unit: Some("kg".into()), ..of(WON) }, &["5 kg", "5 lb"], &["5", "!`lb` is neither"]);
}

#[test]
fn truth_values() {
    check(
        &of(ColumnType::Bool),
        &["TRUE", "n", "예", "0", "maybe"],
        &["true", "false", "true", "false", "!not true or false"],
    );
}
