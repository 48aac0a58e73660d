//! The settings of change data capture.

use recoup::outbox::{Cdc, ExistingRows};

use crate::{check_errors, indent, load};

fn with_outboxes(lines: &str) -> String {
    let head = "databases: { a: 'postgres://db/a', lite: 'sqlite:a.db' }
destinations: { to: { file: out.jsonl } }
outbox:
  routes: { '*': to }
  databases:";
    format!("{head}\n{}", indent(lines, 4))
}

#[test]
fn each_setting_is_read() {
    let cdc = |text| load(&with_outboxes(&format!("a: {{ cdc: {text} }}")), &[]).unwrap().feeds["a"].cdc.clone();
    assert_eq!([cdc("false"), cdc("true")], [None, Some(Cdc::default())]);
    let (slot, publication, existing_rows) = (Some("s".into()), Some("p".into()), ExistingRows::Skip);
    assert_eq!(
        cdc("{ slot: s, publication: p, max_lag: 20GB, existing_rows: skip, history: true }"),
        Some(Cdc { slot, publication, max_lag: 20_000_000_000, existing_rows, history: true })
    );
}

#[test]
fn mistakes_have_a_line_and_a_cause() {
    check_errors(
        with_outboxes,
        &[
            ("lite: { cdc: true } #!", "needs PostgreSQL"),
            ("a:\n  cdc: true\n  delete: true #!", "is for polling"),
            ("a:\n  cdc:\n    slot: \"it's\" #!", "a-z, 0-9 and _"),
            ("a:\n  cdc:\n    publication: Orders #!", "a-z, 0-9 and _"),
            ("a:\n  cdc:\n    max_lag: 1000 #!", "a size such as"),
            ("a:\n  cdc:\n    max_lag: 99999999999999GB #!", "a size such as"),
            ("a:\n  cdc:\n    max_lag: 0MB #!", "at least 1MB"),
            ("a:\n  cdc:\n    existing_rows: sned #!", "`send`"),
            ("a: { cdc: true } #!\nb: { database: a, preset: debezium, cdc: { slot: recoup_a } }", "the same slot"),
        ],
    );
}
