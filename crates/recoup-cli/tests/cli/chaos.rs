//! A short run of `cargo xtask chaos`.

#[test]
fn three_nodes_keep_every_guarantee_under_every_kind_of_fault() {
    let words = "--seed 1 --minutes 0.5 --with kafka,per-node,retention,partitions --lease-ms 2000 --job-size 150 --concurrency 8 --events 50 --binary";
    let options = chaos::Options::of(words.split(' ').chain([env!("CARGO_BIN_EXE_recoup")])).unwrap();
    let report = chaos::run(&options).unwrap();
    assert!(report.passed, "{report}");
}
