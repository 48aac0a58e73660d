use recoup_files::{ControlRecord, TotalRows};

use crate::*;

const ROWS: &str = "no,ref,day,amount\n1,A,2026-04-03,\"1,000.00\"\n2,B,2026-04-03,200\n";

fn dated() -> FileSpec {
    FileSpec::new(vec![text("ref"), Column::new("day", ColumnType::Date), Column::new("amount", PENCE)])
}

#[test]
fn a_total_row_is_invalid_and_has_no_amount() {
    for last in ["Total,,,1200", ",Grand Total:,,999", "합계,,,1200", ",,,1200.00", "3,Total for April,2026-04-30,1200"]
    {
        for spec in [dated(), payouts()] {
            let (chunks, _) = read_file(&spec, "in.csv", format!("{ROWS}{last}\n")).unwrap();
            let record = &chunks[0].records[2];
            assert!(record.values.iter().all(Value::is_null), "{last}");
            assert_has(record.invalid.as_ref().unwrap(), &["looks like a total", last, "`trailer`"]);
        }
    }
}

#[test]
fn a_payee_called_total_is_paid() {
    let more = ",Total,2026-04-03,5\n,Total Gas Ltd,,6\n5,C,,1211\n";
    assert_eq!(
        rows(&dated(), "in.csv", format!("{ROWS}{more}"))[2..],
        ["4: Total|2026-04-03|500", "5: Total Gas Ltd||600", "6: C||121100"]
    );
    let plain = FileSpec { total_rows: TotalRows::Data, ..payouts() };
    assert_eq!(rows(&plain, "in.csv", "ref,amount\nTotal,5\n"), ["2: Total|500"]);
}

#[test]
fn a_declared_trailer_gives_its_fields_summed_over_files() {
    let columns =
        vec![Column { position: Some(2), ..Column::new("count", ColumnType::Integer) }, Column::new("amount", PENCE)];
    let spec = FileSpec { trailer: Some(ControlRecord { marker: "total".into(), columns }), ..dated() };
    let file = format!("{ROWS}TOTAL:,2,,\"1,200\"\n,,\n");
    let files = folder(&[("a.csv", file.as_bytes()), ("b.csv", file.as_bytes())]);
    let (chunks, finished) = drain(&spec, files.path(), "*", None).unwrap();
    assert_eq!(shown(&chunks).len(), 4);
    assert_eq!(Value::from(finished.trailer.clone()).to_json(), r#"{"count":4,"amount":240000}"#);
    assert_eq!(drain(&spec, files.path(), "*", Some(&chunks[1].position)).unwrap().1, finished);

    assert_has(&refusal(&spec, "in.csv", ROWS), &["ends without its trailer", "cut short"]);
    assert_has(&refusal(&spec, "in.csv", format!("{file}3,C,,1\n")), &["line 6: a row follows the trailer"]);
    assert_has(&refusal(&spec, "in.csv", format!("{ROWS}Total,2,,\n")), &["line 4: in the trailer, `amount` is empty"]);
}

#[test]
fn a_row_that_equals_the_sum_by_chance_is_no_total() {
    let numbered = FileSpec::new(vec![Column::new("id", ColumnType::Integer), Column::new("amount", PENCE)]);
    assert_eq!(rows(&numbered, "in.csv", "id,amount\n1,1\n2,2\n3,\n9,3\n")[2..], ["4: 3|", "5: 9|300"]);
    assert_has(&rows(&numbered, "in.csv", "id,amount\n1,1\n2,2\nx,3\n")[2], &["4: |300 ! column `id`"]);
}
