//! `demo` and `init`, and `check` and `explain` on what they write.

use std::{fs, path::Path};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ended, Running, World, recoup_in, until};

#[track_caller]
fn exits(folder: &Path, code: i32, arguments: &str) -> Ended {
    Running::start(&mut recoup_in(folder, arguments)).exits(code)
}

#[test]
fn the_demo_agrees_with_its_bank_and_all_that_it_suggests_works() {
    let home = tempfile::tempdir().unwrap();
    let demo = exits(home.path(), 0, "demo");
    demo.prints("Alder Joinery paid, then timed out asked: paid, so not sent again")
        .prints("Dunlin Couriers answered 500, unpaid asked until sure: unpaid; sent it again")
        .prints("Fenwick Paper refused: account closed booked it as returned")
        .prints("The ledgers agree: 7 payments, 10,652.00 in all")
        .prints("cd recoup-demo");

    let folder = home.path().join("recoup-demo");
    let [again, item, skips, explain, bank, more] = demo.suggestions()[..] else { panic!("{}", demo.stdout) };
    exits(&folder, 0, again).prints("was already complete");
    exits(&folder, 0, item).prints("lookup delivered");
    exits(&folder, 0, skips).prints("invoices.csv 11 duplicate");
    exits(&folder, 0, explain).prints("9-14 10s");
    let mut bank = Running::start(&mut recoup_in(&folder, bank));
    bank.until_it_says("The bank is open");
    exits(&folder, 0, more).prints("paid 4 234,500");
    bank.signal(Signal::INT);
    bank.exits(0).prints("The bank made 4 payments");
    assert!(!folder.join("pages.jsonl").exists());
}

#[test]
fn the_demo_ignores_the_environment_and_earlier_demos() {
    let (home, proxy) = (tempfile::tempdir().unwrap(), World::sqlite());
    fs::create_dir(home.path().join("recoup-demo")).unwrap();
    let mut command = recoup_in(home.path(), "demo --json");
    command.env("DATABASE_URL", "sqlite:elsewhere.db");
    command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, proxy.bank.url())));
    let demo = Running::start(&mut command).exits(0).json();
    assert_eq!((&demo["agree"], &demo["folder"]), (&json!(true), &json!("recoup-demo-2")));
    assert_eq!(demo["ledger"][0], json!({"supplier": "Alder Joinery", "bank": 173_000, "ours": 173_000}));
    assert_eq!(proxy.bank.requests(), []);
    assert!(home.path().join("recoup-demo-2/settlement.db").exists());
    exits(home.path(), 2, "demo recoup-demo-2").says("is not empty");
}

#[test]
fn the_served_demo_has_a_history_and_one_payment_that_waits_for_a_person() {
    let home = tempfile::tempdir().unwrap();
    let mut demo = Running::start(&mut recoup_in(home.path(), "demo --serve --listen 127.0.0.1:0"));
    demo.until_it_says("Sign in to the console: http://127.0.0.1:");
    let folder = home.path().join("recoup-demo");
    let list = |what: &str| exits(&folder, 0, &format!("{what} --json")).json().as_array().unwrap().clone();
    let [waiting] = &list("items --open")[..] else { panic!("one item is open") };
    assert_eq!((&waiting["cause"], &waiting["body"]["payee"]), (&json!("unknown"), &json!("Kestrel Cycles")));
    assert_eq!(list("incidents").len(), 1);
    assert_eq!(list("runs --pipeline refunds --state success").len(), 13);

    exits(&folder, 0, &format!("items resolve {} --why paid", waiting["id"]));
    until("the run succeeds", || list("runs --pipeline refunds --state success").len() == 14);
    assert!(list("incidents").is_empty());
    demo.signal(Signal::INT);
    demo.exits(0);
}

#[test]
fn the_starter_project_runs_and_pays_once() {
    let home = tempfile::tempdir().unwrap();
    exits(home.path(), 2, "check").says("start one with `recoup init`");
    let init = exits(home.path(), 0, "init 'my payouts'");
    let (folder, commands) = (home.path().join("my payouts"), init.prints("cd 'my payouts'").suggestions());
    assert_eq!(exits(&folder, 0, commands[0]).stderr, "");
    exits(&folder, 0, commands[1]).prints("paid 4 370,525 3,705.25");
    exits(&folder, 0, commands[2]).prints("oncall page");
    let schema = fs::read_to_string(folder.join("recoup.schema.json")).unwrap();
    assert_eq!(exits(home.path(), 0, "schema").stdout, schema);
    assert!(fs::read_to_string(folder.join("recoup.yaml")).unwrap().contains("$schema=recoup.schema.json\n"));
    exits(&folder, 0, "run payouts --date 2020-01-01").prints("of these, paid earlier 4 370,525");
    assert_eq!(fs::read_to_string(folder.join("transfers.jsonl")).unwrap().lines().count(), 4);
}

#[test]
fn bash_completes_commands_and_flags() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("script"), exits(home.path(), 0, "completions bash").stdout).unwrap();
    let ask = r#". ./script; COMP_WORDS=(recoup drill --do); COMP_CWORD=2; _recoup recoup --do drill; echo "${COMPREPLY[@]}""#;
    let mut bash = std::process::Command::new("bash");
    assert_eq!(Running::start(bash.args(["-c", ask]).current_dir(home.path())).exits(0).stdout, "--down\n");
    exits(home.path(), 2, "completions cmd").says("bash, elvish, fish, powershell, zsh");
}

#[test]
fn no_color_turns_colour_off_on_a_terminal() {
    let world = World::sqlite();
    for arguments in ["--help", "explain settlement", "explain nothing"] {
        let on_terminal = |no_color: &str| {
            let mut script = std::process::Command::new("script");
            script.args(["-qec", &format!("\"$RECOUP\" {arguments}"), "/dev/null"]).current_dir(world.path(""));
            script.env_clear().envs(world.command("").get_envs().filter_map(|(name, value)| Some((name, value?))));
            script.env("RECOUP", env!("CARGO_BIN_EXE_recoup")).env("TERM", "xterm").stdin(std::process::Stdio::null());
            Running::start(script.env(no_color, "1")).wait().stdout
        };
        assert!(on_terminal("OTHER").contains('\x1b') && !on_terminal("NO_COLOR").contains('\x1b'), "{arguments}");
    }
}

#[test]
fn init_never_overwrites() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("payouts.csv"), "mine").unwrap();
    exits(home.path(), 2, "init").says("payouts.csv exists");
    assert_eq!(fs::read_to_string(home.path().join("payouts.csv")).unwrap(), "mine");
    assert!(!home.path().join("recoup.yaml").exists());
}

#[test]
fn check_and_explain_need_no_store() {
    let world = World::sqlite();
    let check = world.exits(0, "check");
    assert_eq!(check.prints("bank: after a timeout (2s), an item is looked up").stderr, "");

    world.remove_lookup();
    world.configure("alerts:\n  page: [oncall]", "");
    world.configure("[3x20ms]", "[6x10s, 3x1m, 3x5m, 3x10m, 3x30m, 3x1h]");
    world.exits(0, "check").prints("an item is never sent again").says("warning: `alerts.page` is empty");
    assert_eq!(world.json(0, "check")["warnings"].as_array().unwrap().len(), 1);
    let explained = world.exits(0, "explain settlement");
    explained.prints("1-6 10s 1m 7-9 1m 4m 10-12 5m 19m 13-15 10m 49m 16-18 30m 2h19m 19-21 1h 5h19m on failure 22");
    assert_eq!(world.json(0, "explain settlement")["destinations"]["bank"]["retries"][20]["at"], "5h19m");
    assert_eq!(world.files(), ["invoices.csv", "recoup.yaml"]);
}
