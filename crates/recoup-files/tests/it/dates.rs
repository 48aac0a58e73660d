use recoup_files::DateOrder;

use crate::*;

fn date() -> Column {
    Column::new("x", ColumnType::Date)
}

fn instant(zone: Option<&str>) -> Column {
    Column { timezone: zone.map(String::from), ..Column::new("x", ColumnType::Timestamp) }
}

#[test]
fn dates_that_speak_for_themselves() {
    let forms = "2026-04-03|2026/4/3|2026.04.03|2026. 4. 3.|2026. 4. 3. (금)|2026년 4월 3일|26년4월3일 금요일|2026年4月3日|\
        20260403|3 April 2026|03-Apr-26|03APR2026|3rd April, 2026|April 3, 2026|Friday, Apr. 3rd 2026|2026-Apr-03|\
        46115|46115.75|2026-04-03 00:00:00|２０２６－０４－０３";
    for cell in forms.split('|') {
        check(&date(), &[cell], &["2026-04-03"]);
    }
}

#[test]
fn what_is_no_date_is_invalid() {
    let forms = "2026-02-30|2026-13-01|20111131|31/31/2026|April 2026|1234|99999|0000-00-00|2026-04-03 x|2026-04-03 25:00|3 Ma 2026";
    for cell in forms.split('|') {
        check(&date(), &[cell], &["!is not a date"]);
    }
}

#[test]
fn a_later_value_settles_the_order() {
    check(&date(), &["03/04/2026", "25/04/2026"], &["2026-04-03", "2026-04-25"]);
    check(&date(), &["3/4/2026", "4/25/2026"], &["2026-03-04", "2026-04-25"]);
    check(&date(), &["03042026", "25042026"], &["2026-04-03", "2026-04-25"]);
    check(&date(), &["04/04/2026"], &["2026-04-04"]);
    check(&date(), &["25.04.2026", "04.25.2026"], &["2026-04-25", "!does not fit `date_order: day_first`"]);
}

#[test]
fn an_unsettled_order_stops_and_names_the_setting() {
    check(&date(), &["03/04/2026"], &["…set `date_order: day_first` or `date_order: month_first` on"]);
    check(&date(), &["26.04.03"], &["…set `date_order: day_first` or `date_order: year_first` on"]);
    check(&Column { date_order: Some(DateOrder::MonthFirst), ..date() }, &["03/04/2026"], &["2026-03-04"]);
    check(&Column { date_order: Some(DateOrder::YearFirst), ..date() }, &["26.04.03", "260403"], &["2026-04-03"; 2]);
}

#[test]
fn a_format_allows_one_form() {
    let column = Column { format: Some("%d|%m|%Y".into()), ..date() };
    check(
        &column,
        &["03|04|2026", "03|04|26", "2026-04-03"],
        &["2026-04-03", "!does not fit `format", "!does not fit"],
    );
    check(&Column { format: Some("%s".into()), ..instant(None) }, &["86400"], &["1970-01-02T00:00:00Z"]);
    let zoned = Column { format: Some("%F %R %Q".into()), ..instant(Some("UTC")) };
    check(&zoned, &["2026-04-03 15:30 Asia/Seoul"], &["2026-04-03T06:30:00Z"]);
}

#[test]
fn timestamps_with_an_offset_or_in_the_declared_zone() {
    let forms = "2026-04-03T06:30:00Z|2026-04-03 12:00:00+05:30|2026-04-03 01:30 -0500|Fri, 3 Apr 2026 06:30:00 GMT|\
        20260403T063000Z|2026-04-03 15:30|2026. 4. 3. 오후 3:30|2026년 4월 3일 15시 30분|3 Apr 2026 3:30:00 PM|\
        20260403153000|46115.6458333333";
    for cell in forms.split('|') {
        check(&instant(Some("Asia/Seoul")), &[cell], &["2026-04-03T06:30:00Z"]);
    }
    check(&instant(Some("UTC")), &["2026-04-03 12:00:01.25 AM"], &["2026-04-03T00:00:01.25Z"]);
}

#[test]
fn a_time_is_never_put_in_a_guessed_zone() {
    check(&instant(None), &["2026-04-03 15:30"], &["…has no offset; set the column's `timezone`"]);
    check(&instant(Some("Europe/London")), &["2026-03-29 01:30", "2026-10-25 01:30"], &["!when the clocks change"; 2]);
}
