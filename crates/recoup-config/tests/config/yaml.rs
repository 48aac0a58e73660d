//! YAML's own features and traps.

use std::{fs, time::Duration};

use recoup::Value;

use crate::{check_errors, folder, load, load_in};

fn param(written: &str) -> Value {
    let yaml = format!("pipelines:\n  p:\n    params:\n      a: {written}\n    tasks: {{ t: {{ noop: true }} }}");
    load(&yaml, &[("SET", "x")]).unwrap().pipelines["p"].params["a"].clone()
}

#[test]
fn a_value_keeps_what_was_written() {
    let text =
        ["no", "on", "007", "00.5", "23:30", "1e3", "0x1F", "1_000", "+5", ".5", "1.", ".inf", "1-2-3", "${SET}"];
    let typed = [
        ("12", "integer"),
        ("-3", "integer"),
        ("0.10", "decimal"),
        ("1234567890123456789.123456789", "decimal"),
        ("99999999999999999999", "decimal"),
        ("true", "bool"),
        ("2026-03-31", "date"),
    ];
    for (written, kind) in text.map(|text| (text, "text")).into_iter().chain(typed) {
        let value = param(written);
        assert_eq!((&*value.to_string(), value.type_name()), (written, kind));
    }
    for (written, text) in [("'12'", "12"), ("\"2026-03-31\"", "2026-03-31"), ("!!str true", "true"), ("''", "")] {
        assert_eq!(param(written), text.into());
    }
    assert_eq!([param(""), param("null"), param("~")], [Value::Null, Value::Null, Value::Null]);
    assert_eq!(param("{ b: [1.50, no] }").to_json(), r#"{"b":[1.50,"no"]}"#);
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_over_later() {
    let yaml = "destinations:
  a: &a { file: a, timeout: &short 1s, concurrency: 2 }
  b: &b { file: b, timeout: 9s, concurrency: 3, idempotent: *short }
  c: { concurrency: 4, <<: [*a, *b] }";
    let merged = &load(yaml, &[]).unwrap().destinations["c"];
    let second = Duration::from_secs(1);
    assert_eq!((merged.timeout, merged.idempotent, merged.limits.concurrency), (second, Some(second), 4));
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let windows = |yaml: &str| format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    assert_eq!(load(&windows("workers: 3\nstore: |-\n  sqlite:a\n  b\n"), &[]).unwrap().store.expose(), "sqlite:a\nb");
    for yaml in ["wokers: 1\n", "lease: 1s\n\nworkers: many\n"] {
        let shown = |yaml: &str| {
            let error = load(yaml, &[]).err().unwrap();
            error.to_string().replace(&*error.file().to_string_lossy(), "")
        };
        assert_eq!(shown(&windows(yaml)), shown(yaml));
    }
}

#[test]
fn another_encoding_is_refused_at_its_line() {
    let folder = folder(&[]);
    fs::write(folder.path().join("recoup.yaml"), b"lease: 1s\nstore: sqlite:caf\xe9.db\n").unwrap();
    let error = load_in(&folder, &[]).err().unwrap();
    assert_eq!((error.line(), error.message()), (Some(2), "this line is not UTF-8; save the file as UTF-8"));
}

#[test]
fn odd_and_oversized_documents_are_refused() {
    let doubling: String = (0..40).map(|n| format!("&a{} [*a{n}, *a{n}], ", n + 1)).collect();
    let chain: String = (0..100).map(|n| format!("&a{} [*a{n}], ", n + 1)).collect();
    check_errors(
        str::to_owned,
        &[
            ("lease: 1s\n--- #!\nworkers: 1", "one YAML document"),
            ("lease: *nowhere #!", "not valid YAML"),
            ("alerts: &a { page: *a } #!", "inside its own anchor"),
            ("alerts:\n  <<: 5 #!", "expected a map"),
            (&format!("a: {}{} #!", "[".repeat(100), "]".repeat(100)), "deeper than the limit of 64"),
            (&format!("a: [&a0 x, {chain}] #!"), "deeper than the limit of 64"),
            (&format!("a: [&a0 x, {doubling}] #!"), "past the limit of 1,000,000 values"),
            (&format!("a: [&a {}, {}] #!", "x".repeat(100_000), "*a, ".repeat(400)), "or 32 MiB"),
            (&format!("store: {} #!", "${SET}".repeat(101)), "limit of 100 variables"),
        ],
    );
    let error = load(&" ".repeat((4 << 20) + 1), &[]).err().unwrap();
    assert!(error.message().ends_with("larger than the limit of 4 MiB"));
}

#[test]
fn no_cut_or_slip_in_a_file_causes_a_panic_or_an_error_without_a_line() {
    let whole =
        "store: ${A:-sqlite:é.db}\ndestinations:\n  d: &d\n    file: \"가${SET}\" # token: é\n  e: { <<: *d }\n";
    for (at, _) in whole.char_indices() {
        let (start, end) = whole.split_at(at);
        let slips = ["{", "\t", "'", ": ", "\n", "://é@"].map(|slip| [start, slip, end].concat());
        for yaml in slips.iter().map(String::as_str).chain([start]) {
            assert!(load(yaml, &[("SET", "é")]).err().is_none_or(|error| error.line() >= Some(1)), "{yaml}");
        }
    }
}
