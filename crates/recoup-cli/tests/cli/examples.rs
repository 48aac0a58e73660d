//! The examples do what their comments say.

use serde_json::{Value, json};

use crate::support::{World, on_both};

on_both!(retry_tiers, retry_budget, watcher, setup_and_teardown, rollback, saga, deadline);

macro_rules! example {
    ($world:ident, $name:literal) => {
        $world.write("recoup.yaml", include_str!(concat!("../../../../examples/", $name, "/recoup.yaml")))
    };
}

/// One field of every task in a report.
pub(crate) fn each(report: &Value, field: &str) -> Value {
    report["tasks"].as_object().unwrap().values().map(|task| task[field].clone()).collect()
}

fn retry_tiers(world: World) {
    example!(world, "retry-tiers");
    let explained = world.json(0, "explain nightly");
    assert_eq!(each(&explained, "timeout"), json!(["1h", "30s", "2h", "10m"]));
    assert_eq!(each(&explained, "max_retries"), json!([3, 3, 5, 5]));
    assert_eq!(each(&world.json(0, "run nightly"), "attempts"), json!([3, 4, 1, 1]));
    assert_eq!(world.pages(), [""; 0]);
}

fn retry_budget(world: World) {
    example!(world, "retry-budget");
    let attempts = each(&world.json(1, "run regions --date 2026-03-31"), "attempts");
    assert_eq!(attempts.as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>(), 3 + 4);
    assert!(world.read("pages.jsonl").contains("`retry_budget` of 4"));
    world.write("warehouse-is-up", "");
    world.exits(0, "run regions --date 2026-03-31");
    assert_eq!(world.pages(), ["open pipeline:regions", "resolve pipeline:regions"]);
}

fn watcher(world: World) {
    example!(world, "watcher");
    let states = |code, day| each(&world.json(code, &format!("run export --date 2026-03-{day}")), "state");
    assert_eq!(states(1, 30), json!(["failed", "upstream_failed", "success", "failed"]));
    world.write("orders.csv", "");
    assert_eq!(states(0, 29), json!(["success", "success", "success", "skipped"]));
    world.configure("orders.csv", "absent.csv");
    world.configure("      watcher:", "      # watcher:");
    assert_eq!(states(1, 31), json!(["failed", "upstream_failed", "success"]));
}

fn setup_and_teardown(world: World) {
    example!(world, "setup-teardown");
    world.exits(1, "run report --param seconds=600").prints("the run timed out").prints("remove success");
    assert_eq!((world.path("scratch").exists(), world.pages()), (false, vec!["open pipeline:report".into()]));
    world.configure("timeout: 3s", "timeout: 10m");
    world.exits(0, "run report");
    assert_eq!((world.path("scratch").exists(), world.read("report.txt")), (false, "done\n".into()));
}

fn rollback(world: World) {
    example!(world, "rollback");
    world.exits(1, "run statements --date 2026-03-31").prints("write:on_failure.3 success");
    assert!(!world.path("statements-2026-03-31.part").exists());
    let error = "exit code 1: the printer is on fire";
    assert_eq!(world.rows("select * from failures", "task"), [["2026-03-31", "write", "2", error]]);
    assert_eq!(world.json_lines("pages.jsonl")[1]["summary"], format!("No statements for 2026-03-31: {error}"));
}

fn saga(world: World) {
    example!(world, "saga");
    let invoices = || world.rows("select * from invoices", "run_id").len();
    for _ in 0..2 {
        let report = world.json(1, "run order --date 2026-03-31");
        assert_eq!((each(&report, "state"), invoices()), (json!(["success", "undone", "undone", "failed"]), 0));
        let time =
            |name: &str, field: &str| report["follow_ups"][name][field].as_str()?.parse::<jiff::Timestamp>().ok();
        assert!(time("invoice:undo", "ended_at").unwrap() <= time("reserve:undo", "started_at").unwrap());
    }
    world.write("courier-is-up", "");
    world.exits(0, "run order --date 2026-03-31");
    assert_eq!(world.read("stock.log"), "reserve R-1\nrelease R-1\nreserve R-2\nrelease R-2\nreserve R-3\n");
    assert_eq!(invoices(), 1);
}

fn deadline(world: World) {
    example!(world, "deadline");
    world.exits(0, "run close");
    assert_eq!(world.pages(), ["open deadline:close", "resolve deadline:close"]);
    let next = &world.json(0, "explain close --from 2026-03-28")["next_runs"];
    assert_eq!(
        [&next[0], &next[1], &next[5]],
        ["2026-03-28T02:30:00+01:00", "2026-03-29T03:00:00+02:00", "2026-04-02T02:30:00+02:00"]
    );
}
