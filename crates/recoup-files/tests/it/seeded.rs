//! Properties over random input. A failure names its seed.

use fastrand::Rng;
use recoup_files::{ControlRecord, DateOrder, DecimalMark, TotalRows};

use crate::*;

/// A few of the `|`-separated `pieces`, joined.
fn jumble(rng: &mut Rng, pieces: &str) -> String {
    let pieces: Vec<_> = pieces.split('|').collect();
    (0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn any_cell_gives_a_value_or_is_invalid() {
    let amounts = "0|1|25|000|99999999999999999999|.|,| |'|-|+|(|)|e|E+|e-127|e127|£|１|−|é|\"";
    let dates = "0|3|12|31|2026|9999|46115|260403|20260403153000|99999999999999999999|2026-04-03|9999-12-31 23:59|\
        -|/|.| |:|T|Z|+|년|월|일|시|분|오후|pm|May|th|(금)|é";
    for (seed, kind) in
        (0..).zip([PENCE, ColumnType::Integer, ColumnType::Decimal, ColumnType::Date, ColumnType::Timestamp])
    {
        let mut rng = Rng::with_seed(seed);
        let is_time = matches!(kind, ColumnType::Date | ColumnType::Timestamp);
        let cells: Vec<_> = (0..10_000).map(|_| jumble(&mut rng, if is_time { dates } else { amounts })).collect();
        let column = Column {
            decimal_mark: (!is_time).then_some(DecimalMark::Comma),
            date_order: is_time.then_some(DateOrder::DayFirst),
            timezone: (kind == ColumnType::Timestamp).then(|| "America/New_York".into()),
            ..Column::new("x", kind)
        };
        let got = column_of(column, &cells.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(got.len(), cells.len(), "seed {seed}: {}", got[0]);
    }
}

#[test]
fn amounts_come_back_exactly_under_each_convention() {
    for (seed, (group, mark)) in (0..).zip([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")]) {
        let mut rng = Rng::with_seed(seed);
        let amounts: Vec<i64> = (0..2000).map(|_| rng.i64(..) >> rng.u32(1..64)).collect();
        let write = |pence: &i64| {
            let mut whole = (pence.abs() / 100).to_string();
            for at in (1..=(whole.len() - 1) / 3).map(|groups| whole.len() - groups * 3).collect::<Vec<_>>() {
                whole.insert_str(at, group);
            }
            let fraction = if pence % 100 == 0 && whole.contains(['.', ' ']) {
                String::new()
            } else {
                format!("{mark}{:02}", pence.abs() % 100)
            };
            if *pence < 0 { format!("({whole}{fraction})") } else { format!("€{whole}{fraction}") }
        };
        let cells: Vec<_> = amounts.iter().map(write).collect();
        let got = column_of(Column::new("x", PENCE), &cells.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(got, amounts.iter().map(i64::to_string).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn damaged_files_give_rows_or_an_error_that_names_the_file() {
    let fixed = FileSpec {
        encoding: Some("cp949".into()),
        trailer: Some(ControlRecord { marker: "T".into(), columns: vec![Column::new("sum", WON).at(2, 4)] }),
        ..FileSpec::new(vec![
            text("name").at(1, 4),
            Column::new("day", ColumnType::Date).at(5, 8),
            Column::new("amount", WON).at(13, 4),
        ])
    };
    let unbroken = FileSpec { record_length: Some(16), ..fixed.clone() };
    let samples = [
        (fixed, "in.dat", b"\xC8\xAB  202604030120\nAcme20260404-005\nT0115\n".to_vec()),
        (unbroken, "in.dat", b"\xC8\xAB  202604030120Acme20260404-005T0115           ".to_vec()),
        (payouts(), "in.csv", "ref,amount\r\n\"é \"\"x\"\"\n\",\"1,234.50\"\r\nB, 2\r\n".into()),
        (payouts(), "in.jsonl", r#"{"ref":"é\u00e9","amount":1.5e2}"#.into()),
        (workbooks::dated(), "in.xls", workbooks::XLS.to_vec()),
        (workbooks::dated(), "in.xlsx", workbooks::xlsx(&[("a", workbooks::APRIL)])),
    ];
    let files = folder(&[]);
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let (spec, name, mut bytes) = samples[rng.usize(..samples.len())].clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = if rng.bool() { rng.u8(..) } else { bytes[rng.usize(..bytes.len())] };
        }
        bytes.truncate(rng.usize(..bytes.len() * 4));
        std::fs::write(files.path().join(name), bytes).unwrap();
        match drain(&spec, files.path(), name, None) {
            Ok((chunks, _)) => {
                let mut records = chunks.iter().flat_map(|chunk| &chunk.records);
                assert!(records.all(|record| record.values.len() == spec.columns.len()), "seed {seed}");
            }
            Err(error) => assert!(error.message().starts_with(name), "seed {seed}: {error}"),
        }
    }
}

#[test]
fn any_split_into_chunks_and_resumes_gives_the_same_records() {
    let spec = FileSpec { total_rows: TotalRows::Data, ..payouts() };
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (files, mut expected) = (folder(&[]), Vec::new());
        for number in 0..rng.usize(1..4) {
            let (name, bytes) = random_file(&mut rng, &mut expected);
            std::fs::write(files.path().join(format!("{number}.{name}")), bytes).unwrap();
        }
        let (mut chunks, mut reader) = (Vec::<Chunk>::new(), Reader::open(&spec, files.path(), "*", None).unwrap());
        loop {
            let most = rng.usize(1..6);
            let Some(chunk) = reader.next_chunk(most).unwrap() else { break };
            assert!((1..=most).contains(&chunk.records.len()), "seed {seed}");
            // A crash comes either before the chunk is committed or after.
            let crash = rng.u8(..4);
            chunks.extend((crash != 0).then_some(chunk));
            if crash < 2 {
                reader =
                    Reader::open(&spec, files.path(), "*", chunks.last().map(|chunk| chunk.position.as_str())).unwrap();
            }
        }
        let got: Vec<_> = shown(&chunks).iter().map(|row| row.split(" ! ").next().unwrap().to_owned()).collect();
        assert_eq!(got, expected, "seed {seed}");
        assert_eq!(reader.finish().unwrap(), drain(&spec, files.path(), "*", None).unwrap().1, "seed {seed}");
    }
}

/// Writes a file in one of the formats, and adds its rows to `expected`.
fn random_file(rng: &mut Rng, expected: &mut Vec<String>) -> (&'static str, Vec<u8>) {
    let name = ["csv", "csv.gz", "jsonl", "xlsx"][rng.usize(..4)];
    let end = ["\n", "\r\n", "\r"][rng.usize(..3)];
    let mut lines = vec![if name == "jsonl" { String::new() } else { "ref;amount".to_owned() }];
    let mut sheet = vec![["'ref".to_owned(), "'amount".to_owned()]];
    for _ in 0..rng.usize(..12) {
        let (amount, pence) = [("7", "700"), ("1.234,50", "123450"), ("bad", ""), ("", "")][rng.usize(..4)];
        let key = if name == "csv" && rng.bool() { format!("a{end}b") } else { format!("r{}", rng.u8(..)) };
        expected.push(format!("{}: {key}|{pence}", lines.len() + 1));
        let line = if name == "jsonl" {
            format!(r#"{{"ref":"{key}","amount":"{amount}"}}"#)
        } else {
            format!("\"{key}\";{amount}")
        };
        lines.extend(line.split(end).map(String::from));
        sheet.push([format!("'{key}"), format!("'{amount}")]);
        if rng.bool() {
            lines.push(String::new());
            sheet.push(Default::default());
        }
    }
    let cells: Vec<_> = sheet.iter().map(|row| row.each_ref().map(String::as_str)).collect();
    let bytes = match name {
        "xlsx" => workbooks::xlsx(&[("a", &cells.iter().map(|row| &row[..]).collect::<Vec<_>>())]),
        "csv.gz" => gzip(lines.join(end).as_bytes()),
        _ => lines.join(end).into_bytes(),
    };
    (name, bytes)
}
