use recoup_files::limits;

use crate::*;

#[test]
fn a_council_export() {
    let spec = FileSpec {
        encoding: Some("windows-1252".into()),
        ..FileSpec::new(vec![
            text("supplier").from("Supplier Name"),
            Column::new("paid_on", ColumnType::Date),
            Column::new("amount", PENCE).from("Grand Total"),
        ])
    };
    let file = b"Spend over \xA3500,,,\r\n,,,\r\nArea,Paid On,SUPPLIER NAME,Grand Total\r\n\
        Parks  ,24 October 2011,Caf\xE9 Ltd  ,828.00\r\nRoads,11-May-11,Tar & Co,\"3,293.00\"\r\n,,\r\n";
    assert_eq!(rows(&spec, "in.csv", file), ["4: Café Ltd|2011-10-24|82800", "5: Tar & Co|2011-05-11|329300"]);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    for file in [
        "ref,amount\n#1,1.50",
        "\u{FEFF}amount;REF\r\n1,50;#1\r\n",
        "ref\tnote\tamount\r#1\ta,b;c\t1.50\r\x1A",
        "ref | amount |\n #1 | 1.50 |\n  \n||\n",
        "\"ref\", \"amount\"\n\"#1 \" , \"1.50\"\n",
    ] {
        assert_eq!(rows(&payouts(), "in.txt", file), ["2: #1|150"], "{file:?}");
        assert_eq!(rows(&payouts(), "in.csv.gz", gzip(file.as_bytes())), ["2: #1|150"], "{file:?}");
        let utf16: Vec<u8> = format!("\u{FEFF}{file}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(rows(&payouts(), "in.csv", utf16), ["2: #1|150"], "{file:?}");
    }
}

#[test]
fn lines_are_counted_with_every_line_end() {
    for end in ["\n", "\r\n", "\r"] {
        let file = "ref,amount\n\"a \"\"b\"\"\n\nc\",1\n\nd,2\n".replace('\n', end);
        let (chunks, _) = read_file(&payouts(), "in.csv", file).unwrap();
        assert_eq!(shown(&chunks), [format!("2: a \"b\"{end}{end}c|100"), "6: d|200".into()]);
        let raw: Vec<_> = chunks[0].records.iter().map(|record| &chunks[0].raw[record.raw.clone()]).collect();
        assert_eq!(raw, [&format!("\"a \"\"b\"\"{end}{end}c\",1"), "d,2"]);
    }
}

#[test]
fn the_header_may_be_wrapped_and_follow_a_title_with_a_stray_quote() {
    let spec = FileSpec::new(vec![text("ref"), Column::new("net_amount", PENCE)]);
    assert_eq!(rows(&spec, "in.csv", "x,\"Net\nAmount\",ref\n,1,A\n"), ["3: A|100"]);
    assert_eq!(rows(&spec, "in.csv", "\"April\nref,net amount\nA,1\n"), ["3: A|100"]);
}

#[test]
fn a_header_that_does_not_fit_is_explained() {
    let missing = refusal(&payouts(), "in.csv", "April\nRef;Total\n");
    assert_has(&missing, &["in.csv: no header", "line 2, which lacks `amount` and has `Ref`, `Total`", "`from`"]);
    assert_has(&refusal(&payouts(), "in.csv", "ref,amount,amount\n"), &["line 1", "`amount` twice, in cells 2 and 3"]);
    assert_has(&refusal(&payouts(), "in.csv", ""), &["the file is empty"]);
    assert_has(&refusal(&payouts(), "in.csv", b"PK\x03\x04"), &["format: xlsx"]);

    let optional = FileSpec::new(vec![text("ref"), Column { optional: true, ..text("memo") }]);
    assert_eq!(rows(&optional, "in.csv", "ref\nA\n"), ["2: A|"]);
}

#[test]
fn a_bad_cell_spoils_only_its_own_value() {
    let spec = FileSpec::new(vec![Column::new("day", ColumnType::Date), Column::new("amount", PENCE)]);
    assert_eq!(rows(&spec, "in.csv", "day,amount\nsoon,1.50\n"), ["2: |150 ! column `day`: `soon` is not a date"]);
}

#[test]
fn short_rows_and_repeated_headers() {
    let spec = FileSpec::new(vec![text("ref"), Column::new("amount", PENCE), text("memo")]);
    let expected = [
        "2: A|100|",
        "3: B|| ! column `amount` is missing: the row ends before it",
        "4: || ! the row repeats the header",
        "5: C|1200| ! column `memo` is missing: the row ends before it",
    ];
    assert_eq!(rows(&spec, "in.csv", "ref,amount,memo\nA,1\nB\n\u{FEFF}ref,amount,memo\nC,12"), expected);
}

#[test]
fn broken_structure_is_an_error_at_its_line() {
    for (body, cause) in [
        ("\"B,2\nC,3\n", "line 3: a quote is not closed before the end"),
        ("\"B,2\n\"C\",3\n", "line 3: a quote is not closed: text follows the next one, on line 4"),
        ("B,1,234.00\n", "line 3: the row has more filled cells than the header's 2: `234.00`"),
    ] {
        assert_has(&refusal(&payouts(), "in.csv", format!("ref,amount,\nA,1\n{body}")), &["in.csv: ", cause]);
    }
    assert_eq!(
        rows(&payouts(), "in.csv", "ref,amount\n\"Big\" Joe,1\n12\" pipe,2,,\n"),
        ["2: \"Big\" Joe|100", "3: 12\" pipe|200"]
    );
}

#[test]
fn rows_before_a_fault_are_handed_out_and_the_fault_stays() {
    let files = folder(&[("in.csv", b"ref,amount\nA,1\n\"B,2\n")]);
    let mut reader = Reader::open(&payouts(), files.path(), "in.csv", None).unwrap();
    assert_eq!(shown(&[reader.next_chunk(1).unwrap().unwrap()]), ["2: A|100"]);
    let error = reader.next_chunk(1).unwrap_err();
    assert_eq!(reader.next_chunk(1).unwrap_err(), error);
    assert_eq!(std::thread::spawn(move || reader.finish()).join().unwrap(), Err(error));
}

#[test]
fn bytes_that_do_not_decode_name_their_line() {
    let korean = FileSpec { encoding: Some("CP949".into()), ..payouts() };
    let good = [b"ref,amount\n".as_slice(), &b"\x8C\x63\xB9\xE6,1\n".repeat(20_000)].concat();
    assert!(rows(&korean, "in.csv", &good).iter().all(|row| row.ends_with(": 똠방|100")));
    assert_has(&refusal(&payouts(), "in.csv", &good), &["line 2: the text is not valid UTF-8; set `encoding`"]);
    for bad in [b"\xB9,1\nA,2\n".as_slice(), b"A,\xB9"] {
        assert_has(&refusal(&korean, "in.csv", [&good, bad].concat()), &["line 20002: the text is not valid EUC-KR"]);
    }
}

#[test]
fn text_that_looks_the_same_is_the_same() {
    let cells = ["Cafe\u{301}\u{A0}Ltd", "\u{1112}\u{1161}\u{11AB}", "\u{F9E1}", "007\0\0", "a\0b", "1.10023E+12"];
    check(&text("x"), &cells, &["Café Ltd", "한", "\u{F9E1}", "007", "!NUL", "!lost digits"]);
}

#[test]
fn input_past_a_limit_is_refused() {
    for (body, cause) in [
        (format!("{},1", "a".repeat(limits::CELL_BYTES + 1)), "line 2: a cell is over the limit of 1 MiB"),
        ("a".repeat(limits::ROW_BYTES + 1), "line 2: the row is over the limit of 4 MiB"),
        (",".repeat(limits::ROW_CELLS), "line 2: the row is over the limit of 20000 cells"),
        (format!("\"{}", "some text,1\n".repeat(100_000)), "line 2: a quote is not closed within the cell limit"),
    ] {
        assert_has(&refusal(&payouts(), "in.csv", format!("ref,amount\n{body}")), &[cause]);
    }
}

#[test]
fn gzip_that_is_cut_short_or_unpacks_without_end_is_refused() {
    let whole = gzip(b"ref,amount\nA,1\nB,2\n");
    assert_has(&refusal(&payouts(), "in.csv.gz", &whole[..whole.len() - 4]), &["damaged or cut short"]);

    let spec = FileSpec::new(vec![text("a").at(1, 1)]);
    let endless = [gzip(b"A\nB\n"), gzip(format!("A{}\n", "\0".repeat(limits::MIB)).as_bytes()).repeat(200)].concat();
    let spec = FileSpec { record_length: Some(1), ..spec };
    assert_has(&refusal(&spec, "in.gz", endless), &["unpacks to more than the limit"]);
}

#[test]
fn a_chunk_of_long_rows_is_cut_by_size() {
    let body = format!("{},1\n", "a".repeat(limits::MIB - 2)).repeat(9);
    let (chunks, _) = read_file(&payouts(), "in.csv", format!("ref,amount\n{body}")).unwrap();
    assert_eq!(chunks.iter().map(|chunk| chunk.records.len()).collect::<Vec<_>>(), [8, 1]);
    assert_eq!(chunks[1].permille, Some(1000));
}
