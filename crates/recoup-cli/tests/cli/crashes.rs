//! `kill -9` is an ordinary stop, and a process that was replaced commits nothing.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use fastrand::Rng;
use recoup_bank::{Behaviour, Fault};
use rustix::process::Signal;

use crate::support::{RUN, Running, World, on_both, until};

on_both!(
    a_kill_at_any_moment_ends_in_the_same_ledger,
    ten_thousand_payments_survive_a_bad_bank_and_ten_kills,
    a_frozen_process_is_replaced_and_commits_nothing,
    a_frozen_process_cannot_overrule_its_successor,
    a_command_dies_with_the_engine,
    a_file_that_is_renamed_but_not_recorded_stays_whole,
);

/// Writes two invoices for each supplier, and gives what each is owed.
fn invoice(world: &World, suppliers: i64) -> Vec<(String, i64)> {
    let (mut owed, mut text) = (BTreeMap::new(), "Ref,Supplier,Total\n".to_owned());
    for n in 0..2 * suppliers {
        let (supplier, pence) = (format!("S{}", n % suppliers), 100 + n * 37 % 9900);
        text += &format!("R{n},{supplier},{}.{:02}\n", pence / 100, pence % 100);
        *owed.entry(supplier).or_default() += pence;
    }
    world.write("invoices.csv", text);
    owed.into_iter().collect()
}

/// Gives the bank's `absent` a second, which is longer than it takes to apply a late payment here.
fn configure(world: &World, concurrency: u32) {
    let config = include_str!("settlement.yaml");
    let settings = &config[config.find("        after:").unwrap()..config.find("  ledger:").unwrap()];
    let patient = "retry: { max: 50, delay: 20ms }\n    breaker: false";
    world.configure(
        settings,
        &format!("        after: 1s\n    timeout: 500ms\n    concurrency: {concurrency}\n    {patient}\n"),
    );
}

pub(crate) fn kill(mut running: Running) -> bool {
    running.signal(Signal::KILL);
    running.wait().code.is_none()
}

/// Stops a process outside any transaction, which on SQLite nobody could take from it.
pub(crate) fn freeze(world: &World, running: &mut Running) {
    until("another process can write", || {
        running.signal(Signal::CONT);
        std::thread::sleep(Duration::from_millis(5));
        running.signal(Signal::STOP);
        let mut probe = world.spawn("resume --destination bank --why probe");
        (0..200).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            probe.has_ended()
        })
    });
}

#[track_caller]
fn assert_settled(world: &World, owed: &[(String, i64)]) {
    assert!(world.paid() == owed, "the bank paid {} of {}, or other amounts", world.paid().len(), owed.len());
    assert!(world.payouts() == owed, "our books differ from the bank's");
    let events: HashSet<_> = world.json_lines("ledger.jsonl").iter().map(|event| event["id"].to_string()).collect();
    assert_eq!((events.len(), world.json_lines("pages.jsonl").len()), (owed.len(), 0));
}

fn a_kill_at_any_moment_ends_in_the_same_ledger(world: World) {
    let owed = invoice(&world, 1500);
    configure(&world, 8);
    world.bank.set_behaviour(Behaviour { latency: Duration::from_millis(10), ..Behaviour::default() });
    let (mut rng, mut kills) = (Rng::with_seed(2), 0);
    // Lives grow longer, so that the kills fall on migration, import, staging and sending in turn.
    for life in 0..20 {
        let running = world.spawn(RUN);
        std::thread::sleep(Duration::from_millis(life * 12 + rng.u64(..12)));
        kills += u32::from(kill(running));
    }
    assert!(kills >= 10, "only {kills} kills fell before the end");
    let report = world.json(0, RUN);
    assert_eq!(
        (&report["tasks"]["import"]["read"], &report["tasks"]["import"]["written"]),
        (&3000.into(), &3000.into())
    );
    assert_settled(&world, &owed);
}

fn ten_thousand_payments_survive_a_bad_bank_and_ten_kills(world: World) {
    let owed = invoice(&world, 10_000);
    configure(&world, 64);
    let faults = [Fault::ErrorBeforePaying, Fault::ErrorAfterPaying, Fault::DropBeforePaying, Fault::DropAfterPaying];
    let rates = faults.map(|fault| (fault, 20)).into_iter().chain([(Fault::PayLate, 5), (Fault::HangAfterPaying, 5)]);
    let late = Duration::from_millis(900);
    world.bank.set_behaviour(Behaviour {
        seed: 3,
        rates: rates.collect(),
        late,
        lookup_failure_rate: 20,
        ..Behaviour::default()
    });
    for life in 1..=10 {
        let running = world.spawn(RUN);
        until("more is paid", || world.bank.ledger().len() >= life * 850);
        assert!(kill(running), "it ended before kill {life}");
    }
    assert_eq!(world.json(0, RUN)["items"]["delivered"], 10_000);
    assert_settled(&world, &owed);
}

fn a_frozen_process_is_replaced_and_commits_nothing(world: World) {
    let owed = invoice(&world, 40);
    configure(&world, 4);
    let hanging = Behaviour { rates: vec![(Fault::HangAfterPaying, 1000)], ..Behaviour::default() };
    world.configure("timeout: 500ms", "timeout: 3s");
    world.bank.set_behaviour(hanging);
    let mut frozen = world.spawn(RUN);
    until("its slots are full", || world.transfer_requests() == 4);
    freeze(&world, &mut frozen);
    world.bank.set_behaviour(Behaviour::default());
    world.exits(0, RUN);
    let history = || world.rows("select count(*) as n from recoup_item_attempt", "n");
    let before = history();

    frozen.signal(Signal::CONT);
    frozen.exits(0);
    assert_eq!(history(), before);
    assert_settled(&world, &owed);
}

fn a_frozen_process_cannot_overrule_its_successor(world: World) {
    world.configure(
        "      tables:\n",
        "      slow: { run: 'touch begun; until [ -e go ]; do sleep 0.05; done' }\n      tables:\n",
    );
    let mut frozen = world.spawn(RUN);
    until("the command runs", || world.path("begun").exists());
    freeze(&world, &mut frozen);
    assert_eq!(world.json(1, RUN)["tasks"]["slow"]["state"], "failed");

    world.write("go", "");
    frozen.signal(Signal::CONT);
    frozen.exits(1).says("taken over");
    assert_eq!(world.json(0, "show settlement")["tasks"]["slow"]["state"], "failed");
}

fn a_command_dies_with_the_engine(world: World) {
    world.write(
        "recoup.yaml",
        "store: ${STORE}\npipelines:\n  settlement:\n    tasks:\n      work: { run: 'sleep 600 & echo $! > child; wait' }\n      \
         tidy: { after: work, role: teardown, run: touch tidied }\n",
    );
    let running = world.spawn(RUN);
    let child = || std::fs::read_to_string(world.path("child")).unwrap_or_default();
    until("the command runs", || child().ends_with('\n'));
    assert!(kill(running));
    let state =
        || std::process::Command::new("ps").args(["-o", "stat=", "-p", child().trim()]).output().unwrap().stdout;
    until("its child is dead", || state().first().is_none_or(|state| *state == b'Z'));

    let report = world.json(1, RUN);
    assert_eq!(
        (&report["tasks"]["work"]["attempts"], &report["tasks"]["tidy"]["state"]),
        (&1.into(), &"success".into())
    );
}

fn a_file_that_is_renamed_but_not_recorded_stays_whole(world: World) {
    world.define(
        "settlement: { tasks: { export: { batch: { read: { file: in.csv, columns: { id: integer } }, chunk: 2, \
         write: { file: out.csv } } } } }",
    );
    let rows = "id\n1\n2\n3\n4\n5\n";
    world.write("in.csv", rows);
    world.exits(0, "migrate");
    // The commit that says `done` never ends.
    let is_done = r#"progress like '%"done":true%'"#;
    let (stall, free) = if world.store.starts_with("sqlite:") {
        world.execute(
            "create view forever as with recursive c(n) as (select 1 union all select n + 1 from c) select max(n) from c",
        );
        let trigger = format!("before update on recoup_checkpoint when new.{is_done} begin select * from forever; end");
        (format!("create trigger stall {trigger}"), "drop trigger stall")
    } else {
        let check = format!("check (case when {is_done} then pg_sleep(600) is null end)");
        let free = "alter table recoup_checkpoint drop constraint stall";
        (format!("alter table recoup_checkpoint add constraint stall {check}"), free)
    };
    world.execute(&stall);
    let running = world.spawn(RUN);
    until("the file is there", || world.path("out.csv").exists());
    assert!(kill(running));
    world.execute(free);
    assert_eq!(world.json(0, "show settlement")["tasks"]["export"]["state"], "running");

    assert_eq!(world.json(0, RUN)["tasks"]["export"]["written"], 5);
    assert_eq!(world.read("out.csv"), rows);
    assert!(!world.files().iter().any(|name| name.ends_with(".part")), "{:?}", world.files());
}
