use recoup_core::ErrorKind;
use recoup_files::{ControlRecord, Format};

use crate::*;

#[test]
fn a_wrong_setting_is_named_by_its_path() {
    let one = |column| FileSpec::new(vec![column]);
    let of = |kind| Column::new("x", kind);
    let trailer = |marker: &str, columns| Some(ControlRecord { marker: marker.into(), columns });
    for (spec, path) in [
        (FileSpec::default(), "columns"),
        (FileSpec::new(vec![text("x"), text("x")]), "columns.x"),
        (one(of(ColumnType::MinorUnits { scale: 19 })), "columns.x.scale"),
        (one(Column { unit: Some("KRW".into()), ..text("x") }), "columns.x.unit"),
        (one(Column { timezone: Some("Seoul".into()), ..of(ColumnType::Timestamp) }), "columns.x.timezone"),
        (one(Column { format: Some("dd/MM/yyyy".into()), ..of(ColumnType::Date) }), "columns.x.format"),
        (one(Column { position: Some(2), ..text("x") }), "columns.x.position"),
        (one(text("x").at(0, 2)), "columns.x.position"),
        (one(text("x").at(usize::MAX, usize::MAX)), "columns.x.width"),
        (FileSpec::new(vec![text("x").at(1, 2), text("y")]), "columns.y.width"),
        (FileSpec { record_length: Some(4), ..one(text("x").at(3, 3)) }, "columns.x.width"),
        (FileSpec { record_length: Some(4), ..payouts() }, "record_length"),
        (FileSpec { encoding: Some("korean-ish".into()), ..payouts() }, "encoding"),
        (FileSpec { delimiter: Some('"'), ..payouts() }, "delimiter"),
        (FileSpec { format: Some(Format::Csv), sheet: Some("a".into()), ..payouts() }, "sheet"),
        (FileSpec { trailer: trailer(" ", vec![]), ..payouts() }, "trailer.marker"),
        (FileSpec { trailer: trailer("T", vec![text("n").at(1, 2)]), ..payouts() }, "trailer.columns.n.width"),
    ] {
        let error = spec.validate().unwrap_err();
        assert_eq!((error.kind(), error.setting().join(".").as_str()), (ErrorKind::Usage, path), "{error}");
    }
}

#[test]
fn names_from_the_configuration() {
    assert_eq!("minor_units".parse::<ColumnType>().and_then(|kind| kind.with_scale(Some(0))), Ok(WON));
    assert_has(PENCE.with_scale(None).unwrap_err().message(), &["needs a `scale`"]);
    assert_has("decimel".parse::<ColumnType>().unwrap_err().message(), &["did you mean `decimal`?"]);
    assert_eq!("fixed_width".parse(), Ok(Format::FixedWidth));
    assert_eq!(*payouts().names(), ["ref", "amount"]);
}

#[test]
fn a_declared_delimiter_is_the_only_one() {
    let spec = FileSpec { delimiter: Some('^'), ..payouts() };
    assert_eq!(rows(&spec, "in.csv", "ref^amount\nA,B^1\n"), ["2: A,B|100"]);
    assert_has(&refusal(&spec, "in.csv", "ref,amount\n"), &["no header"]);
}
