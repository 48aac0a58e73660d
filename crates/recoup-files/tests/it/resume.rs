use recoup_files::{DateOrder, changed_since};

use crate::*;

/// Reads two rows of `before`, and then resumes in `after`.
fn resume(spec: &FileSpec, before: &str, after: impl AsRef<[u8]>) -> Result<Vec<String>> {
    let files = folder(&[("in.csv", before.as_bytes())]);
    let chunk = Reader::open(spec, files.path(), "in.csv", None)?.next_chunk(2)?.unwrap();
    std::fs::write(files.path().join("in.csv"), after).unwrap();
    drain(spec, files.path(), "in.csv", Some(&chunk.position)).map(|(chunks, _)| shown(&chunks))
}

const BEFORE: &str = "ref,amount,memo\nA,1,x\nB,oops,y\nC,bad,z\n";

#[test]
fn later_rows_may_be_repaired_added_or_removed() {
    let repaired = BEFORE.replace("bad", "3").replace('\n', "\r\n") + "D,4,z";
    assert_eq!(resume(&payouts(), BEFORE, repaired).unwrap(), ["4: C|300", "5: D|400"]);
    assert_eq!(resume(&payouts(), BEFORE, BEFORE.replace("\nC,bad,z\n", "")).unwrap(), [""; 0]);
}

#[test]
fn a_change_to_what_was_read_is_refused() {
    for (from, to) in
        [("A,1", "A,2"), ("oops", "2"), (",y", ",Y"), ("A,1,x\n", ""), ("ref,amount,memo", "memo,amount,ref")]
    {
        let error = resume(&payouts(), BEFORE, BEFORE.replace(from, to)).unwrap_err();
        assert_has(error.message(), &["the 2 rows already committed (up to line 3 of in.csv) have changed"]);
    }
    assert_has(resume(&payouts(), BEFORE, "ref,amount,memo\nA,1,x\n").unwrap_err().message(), &["now has only 1"]);
}

#[test]
fn a_repair_that_turns_the_convention_is_refused() {
    let spec = FileSpec::new(vec![Column::new("day", ColumnType::Date)]);
    let (before, after) = ("day\n03/04/2026\n05/04/2026\n25/04/2026\n", "day\n03/04/2026\n05/04/2026\n04/25/2026\n");
    assert_has(resume(&spec, before, after).unwrap_err().message(), &["another convention", "`date_order`"]);

    // Declaring the order that was inferred changes nothing.
    let files = folder(&[("in.csv", before.as_bytes())]);
    let chunk = Reader::open(&spec, files.path(), "in.csv", None).unwrap().next_chunk(2).unwrap().unwrap();
    let declared = FileSpec::new(vec![Column { date_order: Some(DateOrder::DayFirst), ..spec.columns[0].clone() }]);
    assert_eq!(shown(&drain(&declared, files.path(), "in.csv", Some(&chunk.position)).unwrap().0), ["4: 2026-04-25"]);
}

#[test]
fn a_currency_is_remembered_across_a_resume() {
    let file = "ref,amount\nA,£1\nB,2\nC,€3\n";
    assert_has(resume(&payouts(), file, file).unwrap_err().message(), &["line 4", "cannot be mixed"]);
}

#[test]
fn files_are_read_in_name_order_and_a_new_one_cannot_slip_in_before() {
    let file: &[u8] = b"ref,amount\nA,1\n";
    let files =
        folder(&[("b.csv", file), ("c.csv", b"ref,amount\n"), ("d[1].csv", file), (".e.csv", b"?"), ("~$f.csv", b"?")]);
    let (chunks, _) = drain(&payouts(), files.path(), "*.csv", None).unwrap();
    assert_eq!(chunks.iter().map(|chunk| &chunk.origin).collect::<Vec<_>>(), ["b.csv", "d[1].csv"]);
    assert_eq!(drain(&payouts(), files.path(), "d[1].csv", None).unwrap().0.len(), 1);
    assert_has(drain(&payouts(), files.path(), "*.tsv", None).unwrap_err().message(), &["no file matches", "*.tsv"]);
    assert_has(drain(&payouts(), files.path(), ".", None).unwrap_err().message(), &["is a folder"]);
    assert_has(drain(&payouts(), files.path(), "b.csv", Some("7")).unwrap_err().message(), &["stored position"]);

    std::fs::write(files.path().join("a.csv"), "ref,amount\nZ,9\n").unwrap();
    assert_has(
        drain(&payouts(), files.path(), "*.csv", Some(&chunks[0].position)).unwrap_err().message(),
        &["have changed"],
    );
}

#[test]
fn a_pattern_works_under_any_base() {
    let files = folder(&[]);
    let base = files.path().join("copy [2]");
    std::fs::create_dir_all(base.join("in")).unwrap();
    std::fs::write(base.join("in/a.csv"), "ref,amount\nA,1\n").unwrap();
    let origin = |base: &Path, pattern: &str| drain(&payouts(), base, pattern, None).unwrap().0.remove(0).origin;
    assert_eq!(origin(&base, "in/*.csv"), "in/a.csv");
    assert_eq!(origin(&base, "./**/*.csv"), "in/a.csv");
    assert!(origin(Path::new(""), files.path().join("*/in/*.csv").to_str().unwrap()).ends_with("[2]/in/a.csv"));
}

#[test]
fn only_changed_and_added_files_count_as_a_change() {
    let file: &[u8] = b"ref,amount\nA,1\n";
    let files = folder(&[("a.csv", file), ("b.csv", &gzip(file))]);
    let fingerprint = drain(&payouts(), files.path(), "*.csv", None).unwrap().1.fingerprint;
    let changed = || changed_since(files.path(), "*.csv", &fingerprint).unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(files.path().join(name), bytes).unwrap();

    write("a.csv", file);
    assert_eq!(changed(), None);
    write("a.csv", b"ref,amount\nA,2\n");
    assert_eq!(changed().as_deref(), Some("a.csv"));
    for name in ["a.csv", "b.csv"] {
        std::fs::remove_file(files.path().join(name)).unwrap();
        assert_eq!(changed(), None);
    }
    write("c.csv", file);
    assert_eq!(changed().as_deref(), Some("c.csv"));
}

#[test]
fn the_fingerprint_is_of_the_bytes_that_were_read() {
    let files = folder(&[("in.csv", b"ref,amount\nA,1\n"), ("new", b"ref,amount\nA,2\n")]);
    let mut reader = Reader::open(&payouts(), files.path(), "in.csv", None).unwrap();
    std::fs::rename(files.path().join("new"), files.path().join("in.csv")).unwrap();
    assert_eq!(shown(&[reader.next_chunk(1).unwrap().unwrap()]), ["2: A|100"]);
    let fingerprint = reader.finish().unwrap().fingerprint;
    assert_eq!(changed_since(files.path(), "in.csv", &fingerprint).unwrap().as_deref(), Some("in.csv"));
}
