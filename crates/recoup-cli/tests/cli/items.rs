//! An operator's commands on items.

use recoup_bank::{Behaviour, Fault, RequestKind};
use serde_json::json;

use crate::support::{RUN, World, on_both, owed, until};

on_both!(
    a_doubtful_payment_is_never_retried_on_a_guess,
    refused_payments_are_amended_or_discarded,
    imported_keys_are_never_sent,
);

fn a_doubtful_payment_is_never_retried_on_a_guess(world: World) {
    world.remove_lookup();
    let faults =
        Behaviour::default().script("Acme", [Fault::ErrorAfterPaying]).script("Birch", [Fault::ErrorBeforePaying]);
    world.bank.set_behaviour(faults);
    let stuck = world.exits(3, RUN);
    stuck.prints("A person must decide on 2 items (amount 1,330.00)");
    world.exits(0, stuck.suggestions()[0]).prints("critical (unknown) 1,300.00");
    assert_eq!(world.json_lines("pages.jsonl").len(), 1);

    world.exits(1, "items retry --state critical --why hurry").prints("2 items (amount 1,330.00) left alone");
    let (acme, birch) = (&world.item("Acme")["id"], &world.item("Birch")["id"]);
    world.exits(1, &format!("items amend {acme} --set amount=1 --why x")).prints("may have been applied");
    world.exits(1, &format!("items resolve {acme} --version 999 --why x")).prints("changed meanwhile");
    let shown = world.exits(0, &format!("items show {acme}"));
    world.exits(0, shown.prints("may have been applied").suggestions()[0]).prints("1 item (amount 1,300.00) resolved");

    let retry = format!("items retry {birch} --confirm-not-applied");
    until("the bank can no longer apply it", || world.spawn(&format!("{retry} --dry-run")).wait().code == Some(0));
    let retried = world.exits(0, &format!("{retry} --why 'not on the statement'"));
    assert_eq!(world.transfer_requests(), 3, "a command sends nothing");
    world.exits(0, retried.suggestions()[0]).prints("delivered 2 3,725 37.25 resolved 1 130,000");
    assert_eq!((world.paid(), world.payouts()), (owed(), owed()));
    let audit = world.json(0, "audit");
    let (resumed, last) = (&audit[0], &audit[1]);
    assert_eq!(resumed["command"], "resume");
    assert_eq!(
        [&last["operator"], &last["command"], &last["why"]],
        ["tester", "items retry --confirm-not-applied", "not on the statement"]
    );
}

fn refused_payments_are_amended_or_discarded(world: World) {
    world.bank.set_behaviour(Behaviour::default().always("Acme", Fault::Refuse).always("Birch", Fault::Refuse));
    world.exits(3, RUN);
    let before = world.json(0, "items");
    let dry = world.json(0, "items discard --cause refused --dry-run --why 'only asking'");
    assert_eq!((&dry["dry_run"], &dry["changed"]), (&json!(true), &json!({"count": 2, "amount": "133000"})));
    assert_eq!((world.json(0, "items"), world.json(0, "audit")), (before, json!([])));

    let (acme, birch) = (world.item("Acme"), world.item("Birch"));
    world.exits(1, &format!("items amend {} --set suplier=x --why x", acme["id"])).prints("did you mean `supplier`");
    world
        .exits(0, &format!("items amend {} --set 'supplier=Acme Ltd' --new-idempotency-key --why renamed", acme["id"]));
    assert_ne!(world.item("Acme Ltd")["idempotency_key"], acme["idempotency_key"]);
    world.exits(0, &format!("items discard --key {} --why gone", birch["key"]));
    world.exits(1, &format!("items retry {} --why x", birch["id"])).prints("discarded already");
    world.exits(0, "items retry --state critical --why x").prints("No open item matches");

    world.exits(0, RUN).prints("not paid 1 3,000 30.00 discarded 1 3,000");
    let paid = vec![("Acme Ltd".to_owned(), 130_000), ("한빛상사".to_owned(), 725)];
    assert_eq!((world.paid(), world.payouts()), (paid.clone(), paid));
}

fn imported_keys_are_never_sent(world: World) {
    world.configure("{{ run.id }}/{{ row.supplier }}", "{{ row.supplier }}");
    let notepad: Vec<u8> = "\u{feff}한빛상사 \r\n\r\nOld\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    world.write("paid.txt", notepad);
    let import = "items import --destination bank";
    assert_eq!(world.json(0, &format!("{import} paid.txt --dry-run"))["added"], 2);
    assert_eq!(world.json(0, "items"), json!([]));
    world.exits(0, &format!("{import} paid.txt --why 'moving in'")).prints("2 keys put on record");
    // 지급 is the header, in cp949.
    world.write("paid.csv", b"Export\n\nDate;\xC1\xF6\xB1\xDE\n1 May;Birch\n2 May;Old\n");
    let table = world.json(0, &format!("{import} paid.csv --column 지급 --encoding cp949 --why 'moving in'"));
    assert_eq!((&table["added"], &table["known"]), (&json!(1), &json!(1)));

    world.bank.set_behaviour(Behaviour::default().always("Acme", Fault::Refuse));
    world.exits(3, RUN).prints("recorded earlier 2");
    assert_eq!(world.transfer_requests(), 1);
    world.write("late.txt", "Acme");
    world.exits(1, &format!("{import} late.txt --why late")).prints("1 item left alone");
}

#[test]
fn a_lookup_settles_what_lookups_had_given_up_on() {
    let world = World::sqlite();
    world.configure("after: 100ms", "after: 100ms\n        give_up: 200ms");
    let blind = Behaviour { lookup_failure_rate: 1000, ..Behaviour::default() };
    world.bank.set_behaviour(blind.script("Acme", [Fault::ErrorAfterPaying]));
    world.exits(3, RUN);
    world.bank.set_behaviour(Behaviour::default());
    let shown = world.exits(0, &format!("items show {}", world.item("Acme")["id"]));
    let looked_up = world.exits(0, shown.suggestions()[0]);
    world.exits(0, looked_up.prints("now delivered: 1 item").suggestions()[0]);
    assert_eq!((world.paid(), world.payouts()), (owed(), owed()));
}

#[test]
fn a_failing_hook_is_mended_skipped_or_given_its_response() {
    let world = World::sqlite();
    world.configure("key: \"{{ row.supplier }}\" }", "key: \"{{ response.json.receipt }}\" }");
    world.exits(3, RUN);
    let [acme, birch, hanbit] = ["Acme", "Birch", "한빛상사"].map(|supplier| world.item(supplier)["id"].clone());
    world.exits(0, &format!("items show {acme}")).prints("critical (hook)").prints("amend --from-config");
    world.exits(0, &format!(r#"items resolve {acme} --response '{{"json": {{"receipt": "R-1"}}}}' --why found"#));
    world.exits(0, &format!("items resolve {hanbit} --skip-hook --why 'booked by hand'"));
    world.configure("response.json.receipt", "row.supplier");
    world.exits(0, &format!("items amend {birch} --from-config --why mended"));
    world.exits(0, RUN);
    let keys: Vec<_> = world.json_lines("ledger.jsonl").into_iter().map(|event| event["key"].clone()).collect();
    assert_eq!(keys, ["R-1", "Birch"]);
    assert_eq!((world.paid(), &world.payouts()[..]), (owed(), &owed()[..2]));
}

#[test]
fn after_a_restore_verify_finds_what_was_paid() {
    let world = World::sqlite();
    world.exits(0, "pause --destination bank --why backup");
    world.exits(3, RUN);
    world.exits(0, "resume --destination bank --why backup");
    std::fs::copy(world.path("store.db"), world.path("backup.db")).unwrap();
    world.exits(0, RUN);
    std::fs::rename(world.path("backup.db"), world.path("store.db")).unwrap();

    assert_eq!(world.json(0, "items verify --destination bank --why restored")["verify"], true);
    world.exits(0, RUN);
    assert_eq!((world.paid(), world.payouts()), (owed(), owed()));
    assert_eq!(world.bank.requests().iter().filter(|request| request.kind == RequestKind::Lookup).count(), 3);
    assert_eq!(world.json(0, "items verify --destination bank --off --why done")["verify"], false);
}

#[test]
fn a_changed_key_is_refused_until_rekey() {
    let world = World::sqlite();
    world.configure("{{ run.id }}/{{ row.supplier }}", "{{ row.supplier }}");
    world.exits(0, RUN);
    world.configure("key: \"{{ row.supplier }}\"\n", "key: \"v2/{{ row.supplier }}\"\n");
    world.write("april.csv", "Ref,Supplier,Total\nC-1,Cedar,5.00\n");
    let april = format!("{RUN} --param file=april.csv");
    world.exits(1, &april).prints("recoup items rekey settlement pay");
    world.exits(0, "items rekey settlement pay --why 'no old row can come again'");
    world.exits(0, &april);
    assert_eq!(world.item("Cedar")["key"], "v2/Cedar");
}
