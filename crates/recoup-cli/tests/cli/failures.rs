//! Bad usage, bad configuration and bad input.

use std::{fs, process::Stdio};

use serde_json::json;

use crate::support::{INVOICES, RUN, Running, World, on_both, owed};

on_both!(a_missing_file_and_a_missing_column_are_named_and_mended);

fn a_missing_file_and_a_missing_column_are_named_and_mended(world: World) {
    fs::remove_file(world.path("invoices.csv")).unwrap();
    let missing = world.exits(1, RUN);
    missing.prints("`import` failed: ").prints("invoices.csv").prints("pay upstream_failed");
    assert_eq!(missing.suggestions(), [format!("resume {}", world.run_id())]);

    world.write("invoices.csv", INVOICES.replace("Total", "Sum"));
    let report = world.json(1, missing.suggestions()[0]);
    assert!(report["tasks"]["import"]["error"].as_str().unwrap().contains("`Total`"), "{report}");
    assert_eq!(world.paid(), []);

    world.write("invoices.csv", INVOICES);
    world.exits(0, RUN);
    assert_eq!(world.paid(), owed());
}

#[test]
fn an_sqlite_store_that_cannot_be_opened_is_named_and_mended() {
    let world = World::sqlite();
    fs::create_dir(world.path("store.db")).unwrap();
    world.exits(1, RUN).says("cannot open SQLite at").says("store.db").says("the same command again");
    fs::remove_dir(world.path("store.db")).unwrap();
    world.exits(0, RUN);
    assert_eq!(world.paid(), owed());
}

#[test]
fn a_postgres_store_out_of_reach_is_named_without_its_password() {
    let hanging_up = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = hanging_up.local_addr().unwrap();
    std::thread::spawn(move || hanging_up.incoming().for_each(drop));
    let mut world = World::on(&format!("postgres://postgres:hunter2@{address}/books"));
    let ended = world.exits(1, &format!("{RUN} --json"));
    ended.says("cannot open PostgreSQL").says(&address.to_string());
    assert_eq!(ended.json()["exit_code"], 1);
    assert!(!(ended.stdout + &ended.stderr).contains("hunter2"));

    world.store = testbed::postgres_url();
    world.exits(0, RUN);
    assert_eq!(world.paid(), owed());
}

#[test]
fn bad_usage_exits_2_and_writes_nothing() {
    let world = World::sqlite();
    for (arguments, words) in [
        ("run setlement", "did you mean `settlement`"),
        ("run settlement --date 31/03/2026", "is not a date"),
        ("run settlement --param fle=a.csv", "did you mean `file`"),
        ("run settlement --param file", "NAME=VALUE"),
        ("run settlement --param file=a --param file=b", "`file` twice"),
        ("run settlement --wait 10", "is not a duration"),
        ("run settlement -c absent.yaml", "absent.yaml"),
        ("resume", "required"),
        ("resume a-run", "nothing has run yet"),
        ("resume --destination bank", "--why"),
        ("show settlement", "nothing has run yet"),
        ("explain nothing", "unknown pipeline"),
        ("pause --destination bnak --why x", "did you mean `bank`"),
        ("pause --destination bank --why ' '", "give a reason"),
        ("items --state lost", "lost"),
        ("items --task pay", "--run"),
        ("items retry --why x", "say which items"),
        ("items retry --dry-run", "say which items"),
        ("items retry 1", "--why"),
        ("items retry 1 2 --version 1 --why x", "exactly one id"),
        ("items --state critical retry --open --why x", "put the filter after"),
        ("items amend 1 --why x", "--set"),
        ("items resolve 1 --response '{' --why x", "--response"),
        ("items import --destination bank absent.txt --why x", "absent.txt"),
        ("items import --destination bank invoices.csv --why x", "--column"),
        ("items import --destination bank invoices.csv --column Key --why x", "Key"),
    ] {
        let ended = world.exits(2, &format!("--json {arguments}"));
        let error = ended.says(words).json();
        assert!(error["error"].as_str().unwrap().contains(words) && error["exit_code"] == 2, "{arguments}: {error}");
        assert_eq!(world.files(), ["invoices.csv", "recoup.yaml"], "{arguments}");
    }
}

#[test]
fn a_bad_configuration_exits_2_with_its_line_and_writes_nothing() {
    let world = World::sqlite();
    world.configure("concurrency:", "concurency:");
    for arguments in [RUN, "check", "migrate", "runs", "items", "relay --drain"] {
        let ended = world.exits(2, arguments);
        assert_eq!(ended.says("did you mean `concurrency`").says("recoup.yaml:16").stdout, "");
    }
    let error = world.json(2, RUN);
    assert_eq!((&error["file"], &error["line"]), (&json!("recoup.yaml"), &json!(16)));
    assert_eq!(world.files(), ["invoices.csv", "recoup.yaml"]);
}

#[test]
fn misspelt_names_are_errors_and_not_empty_lists() {
    let world = World::sqlite();
    world.exits(0, RUN);
    for (arguments, words) in [
        ("runs --pipeline setlement", "`settlement`"),
        ("show nothing", "unknown run"),
        ("logs settlement imprt", "`import`"),
        ("skips settlement --task imprt", "`import`"),
        ("items --destination bnak", "`bank`"),
        ("items --run settlement --task py", "`pay`"),
        ("items show 99", "no item 99"),
        ("items retry --key nothing --why x", "no item matches"),
    ] {
        world.exits(2, arguments).says(words);
    }
}

#[test]
fn a_closed_pipe_changes_neither_the_work_nor_the_exit_code() {
    let world = World::sqlite();
    for (arguments, code) in
        [(RUN, 0), ("items --json", 0), ("skips settlement --csv", 0), ("--help", 0), ("show x", 2)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = world.command(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(code), "{arguments}");
    }
    assert_eq!(world.paid(), owed());
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let world = World::sqlite();
    let full = fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    let output = world.command("check").stdout(full).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the output"));
}

#[test]
fn listings_need_no_destination_secret_but_sending_does() {
    let world = World::sqlite();
    world.exits(0, RUN);
    let without = |code, arguments| Running::start(world.command(arguments).env_remove("BANK_URL")).exits(code);
    without(0, "items --destination bank").prints("delivered 1,300.00");
    without(0, "show settlement").prints("paid 3").prints("`BANK_URL` is not set");
    without(2, RUN).says("`BANK_URL` is not set");
}
