use recoup_files::ControlRecord;

use crate::*;

fn bank() -> FileSpec {
    let control = |marker: &str, columns| Some(ControlRecord { marker: marker.into(), columns });
    FileSpec {
        encoding: Some("cp949".into()),
        record_length: Some(16),
        marker: Some("D".into()),
        header: control("H", vec![Column::new("day", ColumnType::Date).at(2, 8)]),
        trailer: control(
            "T",
            vec![Column::new("count", ColumnType::Integer).at(2, 3), Column::new("sum", WON).at(5, 9)],
        ),
        ..FileSpec::new(vec![text("name").at(2, 8), Column { width: Some(7), ..Column::new("amount", WON) }])
    }
}

fn cp949(records: &[&str], end: &str) -> Vec<u8> {
    encoding_rs::EUC_KR.encode(&(records.join(end) + "\r\n\x1A")).0.into_owned()
}

const RECORDS: [&str; 4] = ["H20260403       ", "D홍길동  0012000", "DAcme    -000500", "T002000011500   "];

#[test]
fn widths_are_bytes_with_or_without_line_ends() {
    for end in ["\r\n", "\n", ""] {
        let (chunks, finished) = read_file(&bank(), "in.dat", cp949(&RECORDS, end)).unwrap();
        assert_eq!(shown(&chunks), ["2: 홍길동|12000", "3: Acme|-500"]);
        assert_eq!(Value::from(finished.trailer).to_json(), r#"{"day":"2026-04-03","count":2,"sum":11500}"#);
    }
    let no_length = FileSpec { record_length: None, ..bank() };
    assert_has(&refusal(&no_length, "in.dat", cp949(&RECORDS, "")), &["set `record_length`"]);
}

#[test]
fn the_header_and_trailer_must_be_there() {
    assert_has(&refusal(&bank(), "in.dat", cp949(&RECORDS[1..], "\n")), &["line 1: in the header", "marker `H`"]);
    assert_has(&refusal(&bank(), "in.dat", cp949(&RECORDS[..3], "\n")), &["without its trailer"]);
    assert_has(&refusal(&bank(), "in.dat", cp949(&RECORDS.repeat(2), "\n")), &["line 5: a row follows the trailer"]);
    assert_has(&refusal(&bank(), "in.dat", ""), &["the file is empty"]);
}

#[test]
fn a_record_that_does_not_line_up_is_invalid() {
    for (length, record, cause) in [
        (Some(16), "D홍길동     0012000", "has 19 bytes, but `record_length` is 16"),
        (None, "D홍길동     0012000", "goes on after its last column, which ends at byte 16"),
        (None, "DAcme    00120", "`amount` is cut short"),
        (Some(16), "XAcme    0012000", "does not start with the marker `D`"),
        (Some(16), "DAcme Co홍012000", "`name` starts or ends inside a character"),
    ] {
        let spec = FileSpec { record_length: length, ..bank() };
        let (chunks, _) = read_file(&spec, "in.dat", cp949(&[RECORDS[0], record, RECORDS[3]], "\n")).unwrap();
        assert_has(chunks[0].records[0].invalid.as_ref().unwrap(), &[cause]);
        assert_eq!(chunks[0].records[0].values[1], Value::Null, "{record}");
    }
}

#[test]
fn implied_decimals_are_never_guessed() {
    let spec =
        |implied_decimals| FileSpec::new(vec![Column { implied_decimals, ..Column::new("amount", PENCE).at(1, 7) }]);
    assert_has(&refusal(&spec(None), "in.dat", "0012345\n"), &["`implied_decimals: 2` or `implied_decimals: 0`"]);
    assert_eq!(rows(&spec(Some(2)), "in.dat", "0012345\n"), ["1: 12345"]);
    assert_eq!(rows(&spec(Some(0)), "in.dat", "0012345\n"), ["1: 1234500"]);
    assert_eq!(rows(&spec(None), "in.dat", "     12\n  12.50\n"), ["1: 1200", "2: 1250"]);
    assert_has(&rows(&spec(Some(2)), "in.dat", "  12.50\n")[0], &["though `implied_decimals` is set"]);
}
