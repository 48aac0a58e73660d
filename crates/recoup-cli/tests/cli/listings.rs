//! Lists, logs and exports.

use serde_json::json;

use crate::support::{INVOICES, RUN, World, on_both};

on_both!(long_lists_are_whole_and_in_order);

fn long_lists_are_whole_and_in_order(world: World) {
    let rows: String = (0..2100).map(|n| format!("R{n},Supplier {n},1.00\n")).collect();
    world.write("invoices.csv", format!("Ref,Supplier,Total\n{rows}{rows}"));
    world.exits(0, "pause --destination bank --why 'only listing'");
    world.exits(3, RUN);
    let numbers = |arguments, field: &str| -> Vec<u64> {
        world.json(0, arguments).as_array().unwrap().iter().map(|entry| entry[field].as_u64().unwrap()).collect()
    };
    let ids = numbers("items --run settlement --task pay --state pending,critical", "id");
    assert!(ids.len() == 2100 && ids.is_sorted_by(|a, b| a < b));
    assert_eq!(numbers("items list --limit 1001", "id"), ids[..1001]);
    assert_eq!(numbers("skips settlement", "line"), Vec::from_iter(2102..4202));
    for arguments in ["items", "skips settlement", "skips settlement --csv"] {
        assert_eq!(world.exits(0, arguments).stdout.lines().count(), 2101, "{arguments}");
    }
}

#[test]
fn lists_are_empty_before_the_first_run_and_create_no_store() {
    let world = World::sqlite();
    for list in ["runs", "items", "incidents", "audit"] {
        assert_eq!(world.json(0, list), json!([]));
        assert_eq!(world.exits(0, list).says("No ").stdout, "");
    }
    assert_eq!(world.json(0, "events"), serde_json::json!([]));
    assert_eq!(world.files(), ["invoices.csv", "recoup.yaml"]);
}

#[test]
fn runs_are_filtered_and_a_cut_list_says_so() {
    let world = World::sqlite();
    world.exits(0, RUN);
    world.exits(1, &format!("{RUN} --param file=absent.csv"));
    assert_eq!(
        world.json(0, "runs --pipeline settlement --state success")[0]["params"],
        json!({"file": "invoices.csv"})
    );
    let newest = world.exits(0, "runs --limit 1");
    assert_eq!(newest.prints("file=absent.csv").says("Raise --limit").stdout.lines().count(), 2);
    assert_eq!(world.json(0, "show settlement")["state"], "failed");
}

#[test]
fn a_failed_command_points_to_its_log() {
    let world = World::sqlite();
    world.configure("    tasks:\n", "    tasks:\n      fetch: { run: 'echo 연결 실패; exit 7' }\n");
    let failed = world.exits(1, RUN);
    world.exits(0, failed.suggestions()[0]).prints("== fetch, attempt 1 연결 실패");
    assert_eq!(world.json(0, "logs settlement"), json!([{"task": "fetch", "attempt": 1, "log": "연결 실패\n"}]));
}

#[test]
fn an_export_of_skips_is_safe_in_a_spreadsheet() {
    let world = World::sqlite();
    world.configure("skip: { duplicate: unlimited }", "skip: { duplicate: unlimited, invalid: 1 }");
    world.write("invoices.csv", format!("{INVOICES}=1+1,\"한빛, 상사\",미정\nB-1,Birch,30.00\n"));
    world.exits(0, RUN);
    let export = world.exits(0, "skips settlement --class invalid --csv").stdout;
    let mut reader = csv::Reader::from_reader(export.strip_prefix('\u{feff}').unwrap().as_bytes());
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][2], &rows[0][5]), (1, "6", "'=1+1,\"한빛, 상사\",미정"));
}

#[test]
fn tables_align_korean_and_carry_no_control_characters() {
    let world = World::sqlite();
    for (operator, why) in [("김재무", "first"), ("bob", "\u{1b}[2Jsecond\u{202e}\nline")] {
        let mut pause = world.command("pause --destination bank --why");
        assert!(pause.arg(why).env("RECOUP_OPERATOR", operator).output().unwrap().status.success());
    }
    let table = world.exits(0, "audit").stdout;
    let after_the_time: Vec<_> = table.lines().map(|line| &line[21..]).collect();
    assert_eq!(
        after_the_time,
        [
            "operator  command  on                why",
            "bob       pause    destination bank  second line",
            "김재무    pause    destination bank  first"
        ]
    );
    assert_eq!(world.json(0, "audit")[0]["why"], "\u{1b}[2Jsecond\u{202e}\nline");
}
