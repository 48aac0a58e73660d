use std::io::Cursor;

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::*;

/// Written with xlwt: a title, then `Ref`, `Paid on` and `Amount` in B3:D3 over two rows.
pub(crate) const XLS: &[u8] = include_bytes!("../fixtures/payouts.xls");

/// A workbook of named sheets. A cell is `'text`, `@serial` for a date, `#error`, `=formula`, a number, or empty.
pub(crate) fn xlsx(sheets: &[(&str, &[&[&str]])]) -> Vec<u8> {
    const RELATION: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut part = |name: &str, xml: &str| {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(xml.as_bytes()).unwrap();
    };
    let (mut names, mut links) = (String::new(), String::new());
    for (id, (name, rows)) in sheets.iter().enumerate() {
        let state = if name.starts_with("hidden") { "hidden" } else { "visible" };
        names += &format!(r#"<sheet name="{name}" state="{state}" r:id="s{id}"/>"#);
        links += &format!(r#"<Relationship Id="s{id}" Type="{RELATION}/worksheet" Target="worksheets/{id}.xml"/>"#);
        let row = |(cells, line): (&&[&str], u32)| {
            let cells: String =
                cells.iter().zip('A'..).map(|(text, column)| cell(&format!("{column}{line}"), text)).collect();
            format!(r#"<row r="{line}">{cells}</row>"#)
        };
        let rows: String = rows.iter().zip(1..).map(row).collect();
        part(&format!("xl/worksheets/{id}.xml"), &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"));
    }
    let root = format!(r#"<Relationship Id="w" Type="{RELATION}/officeDocument" Target="xl/workbook.xml"/>"#);
    part("_rels/.rels", &format!("<Relationships>{root}</Relationships>"));
    part("xl/workbook.xml", &format!(r#"<workbook xmlns:r="{RELATION}"><sheets>{names}</sheets></workbook>"#));
    part("xl/_rels/workbook.xml.rels", &format!("<Relationships>{links}</Relationships>"));
    part("xl/styles.xml", r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#);
    zip.finish().unwrap().into_inner()
}

fn cell(at: &str, text: &str) -> String {
    match text.split_at_checked(1) {
        None => String::new(),
        Some(("'", text)) => format!(r#"<c r="{at}" t="inlineStr"><is><t>{text}</t></is></c>"#),
        Some(("@", serial)) => format!(r#"<c r="{at}" s="1"><v>{serial}</v></c>"#),
        Some(("#", _)) => format!(r#"<c r="{at}" t="e"><v>{text}</v></c>"#),
        Some(("=", r#""""#)) => format!(r#"<c r="{at}" t="str"><f>""</f><v></v></c>"#),
        Some(("=", formula)) => format!(r#"<c r="{at}"><f>{formula}</f></c>"#),
        Some(_) => format!(r#"<c r="{at}"><v>{text}</v></c>"#),
    }
}

pub(crate) fn dated() -> FileSpec {
    FileSpec::new(vec![text("ref"), Column::new("paid_on", ColumnType::Date), Column::new("amount", PENCE)])
}

pub(crate) const APRIL: &[&[&str]] = &[
    &["", "'April payouts"],
    &[],
    &["", "'Ref", "'Paid on", "'Amount"],
    &["", "'한빛", "@46115", "41.879999999999995"],
    &["", "1002", "'25/04/2026", "'(1.234,50)"],
];

#[test]
fn numbers_are_what_was_typed_and_text_follows_the_column() {
    let (chunks, _) = read_file(&dated(), "in.xlsx", xlsx(&[("April", APRIL)])).unwrap();
    assert_eq!(shown(&chunks), ["4: 한빛|2026-04-03|4188", "5: 1002|2026-04-25|-123450"]);
    assert_eq!(&chunks[0].raw[chunks[0].records[1].raw.clone()], ",1002,25/04/2026,\"(1.234,50)\"");
    assert_eq!(rows(&dated(), "in.xls", XLS), ["4: 한빛|2026-04-03|4188", "5: 1002|2026-04-05|-123450"]);
}

#[test]
fn cells_that_hold_no_exact_value_are_invalid() {
    let sheet: &[&[&str]] = &[
        &["'ref", "'amount"],
        &["'A", "0.125"],
        &["#REF!", "1"],
        &["1234567890123456", "1"],
        &["'D", "=B2*2"],
        &["'E", r#"="""#],
        &[r#"="""#, r#"="""#],
        &["'F"],
    ];
    let got = rows(&payouts(), "in.xlsx", xlsx(&[("a", sheet)]));
    for (row, cause) in
        got.iter().zip(["finer than", "spreadsheet error", "more digits than", "formula with no result"])
    {
        assert_has(row, &[cause]);
    }
    assert_eq!(got[4..], ["6: E|", "8: F|"]);
}

#[test]
fn the_sheet_is_the_one_that_has_the_columns() {
    let notes: &[&[&str]] = &[&["'Read me"]];
    assert_eq!(rows(&dated(), "in.xlsx", xlsx(&[("Notes", notes), ("hidden copy", APRIL), ("April", APRIL)])).len(), 2);

    let two = xlsx(&[("April", APRIL), ("May", &APRIL[..4])]);
    let named = |name: &str| FileSpec { sheet: Some(name.into()), ..dated() };
    assert_has(&refusal(&dated(), "in.xlsx", &two), &["sheets `April` and `May`", "set `sheet`"]);
    assert_eq!(rows(&named("may"), "in.xlsx", &two).len(), 1);
    assert_has(&refusal(&named("Apirl"), "in.xlsx", &two), &["did you mean `April`?"]);
    assert_has(&refusal(&dated(), "in.xls", "ref\tamount\n"), &["format: csv"]);
}

#[test]
fn a_workbook_past_the_limit_is_refused_unread() {
    let files = folder(&[]);
    let file = std::fs::File::create(files.path().join("in.xlsx")).unwrap();
    file.set_len(recoup_files::limits::WORKBOOK_BYTES as u64 + 1).unwrap();
    assert_has(drain(&dated(), files.path(), "in.xlsx", None).unwrap_err().message(), &["limit of 100 MiB"]);
}
