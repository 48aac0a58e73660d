//! Each checker against a sound history, and against that history spoilt in one way.

use super::{by_frozen_senders, judge};
use crate::history::*;

const SECOND: i64 = 1_000_000;

/// Process 1 pays `payees` in one job. Two events of one key arrive, and the schedule fires three times.
fn sound(payees: usize) -> History {
    let row = |id, tick| Row { id, amount: 10, writer: 1, tick, transaction: tick };
    let rows = |tick| (0..payees).map(|id| row(id, tick)).collect::<Vec<_>>();
    let entry = |step: &str, tick| (step.to_owned(), Row { amount: 10 * payees as i64, ..row(0, tick) });
    let job = Job {
        owed: vec![10; payees],
        invoiced: vec![10; payees],
        run: "settlement-a".to_owned(),
        claims: vec![claim("running", 5), claim("success", 70)],
        claimed_books: Some(Books::default()),
        intents: (0..payees).map(|payee| Intent { payee, sender: 1, at: SECOND }).collect(),
        invoices: rows(20),
        postings: rows(30),
        payouts: rows(40),
        journal: vec![entry("open", 10), entry("debit", 50), entry("credit", 50), entry("close", 60)],
        is_swept: true,
        ledger: (0..payees).map(|payee| (payee, 10)).collect(),
        requests: (0..payees).map(|payee| Request { payee, ..transfer(1, SECOND + 1) }).collect(),
        announcements: (0..payees).map(|payee| (payee, payee as u128)).collect(),
        ..Job::default()
    };
    History {
        jobs: [(0, job)].into(),
        orders: [(1, "k".to_owned()), (2, "k".to_owned())].into(),
        order_arrivals: vec![arrival(1), arrival(2)],
        fires: [2, 4, 6].map(|second| (second * SECOND, second * SECOND + 1)).into(),
        takings: vec![taking("run:settlement-a", 1, 1), taking("items:bank", 1, 2)],
        ending: Ending { calm_at: 7 * SECOND, ..Ending::default() },
        ..History::default()
    }
}

fn claim(state: &str, tick: i64) -> Claim {
    Claim { state: state.to_owned(), tick }
}

fn transfer(sender: Process, at: i64) -> Request {
    Request { payee: 0, at, kind: Asked::Transfer { sender, is_doubtful: false } }
}

fn arrival(number: u128) -> Arrival {
    Arrival { topic: "shop".to_owned(), key: "k".to_owned(), payload: number.to_string(), id: number }
}

fn taking(lease: &str, process: Process, tick: i64) -> Taking {
    Taking { lease: lease.to_owned(), process, tick }
}

fn page(history: &mut History, id: u128, incident: i64, cause: &str, action: &str) {
    history.pages.push(Page { id, incident, cause: cause.to_owned(), action: action.to_owned() });
}

fn job(history: &mut History) -> &mut Job {
    history.jobs.get_mut(&0).unwrap()
}

/// Process 2 pays payee 0 at the fifth second, and the request of process 1 comes only at `at`.
fn repeat(history: &mut History, at: i64) {
    let job = job(history);
    job.intents.push(Intent { payee: 0, sender: 2, at: 5 * SECOND });
    job.requests.splice(..1, [transfer(2, 5 * SECOND + 1), transfer(1, at)]);
    job.requests.sort_by_key(|request| request.at);
    job.deduplicated.push(0);
}

/// The first request for payee 0 gets no clear answer, and a second is made.
fn resend(history: &mut History, between: &[Asked]) {
    let job = job(history);
    job.requests[0].kind = Asked::Transfer { sender: 1, is_doubtful: true };
    job.requests.extend(between.iter().map(|kind| Request { payee: 0, at: 4 * SECOND, kind: *kind }));
    job.intents.push(Intent { payee: 0, sender: 1, at: 5 * SECOND });
    job.requests.push(transfer(1, 5 * SECOND + 1));
}

/// The job fails in its import, as it must.
fn fail(history: &mut History) {
    let job = job(history);
    let journal = vec![job.journal[0].clone(), job.journal[3].clone()];
    let (owed, run, claims) = (job.owed.clone(), job.run.clone(), vec![claim("failed", 70)]);
    *job = Job { fate: Fate::Fails, owed, run, claims, journal, is_swept: true, ..Job::default() };
    page(history, 1, 1, "pipeline:settlement", "open");
}

#[track_caller]
fn check(failing: &[&str], spoil: impl FnOnce(&mut History)) -> History {
    let mut history = sound(2);
    spoil(&mut history);
    let failed: Vec<_> = judge(&history).into_iter().filter(|verdict| verdict.problems > 0).collect();
    assert_eq!(failed.iter().map(|verdict| verdict.checker).collect::<Vec<_>>(), failing, "{failed:#?}");
    history
}

#[test]
fn what_is_allowed_passes() {
    check(&[], |_| {});
    check(&[], fail);
    check(&[], |it| resend(it, &[Asked::Lookup]));
    check(&[], |it| it.order_arrivals.push(arrival(1)));
    check(&[], |it| job(it).announcements.push((0, 0)));
    check(&[], |it| it.takings.extend([taking("items:bank", 2, 35), taking("items:bank", 1, 36)]));
    check(&[], |it| {
        [(1, "open"), (1, "open"), (2, "resolve")].iter().for_each(|(id, a)| page(it, *id, 1, "outage:x", a))
    });
}

#[test]
fn a_large_history_passes() {
    assert!(judge(&sound(100_000)).iter().all(|verdict| verdict.problems == 0));
}

#[test]
fn a_payment_that_is_repeated_wrong_or_unrecorded_fails() {
    check(&["paid-once"], |it| job(it).ledger.push((0, 10)));
    check(&["paid-once"], |it| job(it).ledger[0].1 = 11);
    check(&["paid-once"], |it| it.stray_payments.push("9/9".to_owned()));
    check(&["paid-once"], |it| resend(it, &[]));
    check(&["paid-once"], |it| {
        fail(it);
        job(it).ledger.push((0, 10));
    });
    check(&["intent-first"], |it| job(it).intents.truncate(1));
    check(&["intent-first"], |it| job(it).intents[0].at = 2 * SECOND);
    check(&["intent-first"], |it| job(it).intents[0].sender = 2);
    check(&["intent-first"], |it| job(it).requests.push(transfer(1, 2 * SECOND)));
}

#[test]
fn only_a_sender_frozen_after_its_intent_excuses_a_repeat() {
    let frozen = |failing, process, spell, at| {
        let history = check(failing, |it| {
            repeat(it, at);
            it.freezes.push((process, spell));
        });
        by_frozen_senders(&history).0
    };
    assert_eq!(frozen(&[], 1, SECOND..6 * SECOND, 6 * SECOND), 1);
    // The late request may be the one that is paid.
    assert_eq!(frozen(&[], 1, SECOND..5 * SECOND, 5 * SECOND), 1);
    assert_eq!(frozen(&["paid-once"], 2, SECOND..4 * SECOND, 6 * SECOND), 0);
    assert_eq!(frozen(&["paid-once"], 1, 0..SECOND - 1, 6 * SECOND), 0);
    assert_eq!(frozen(&["paid-once"], 1, 7 * SECOND..9 * SECOND, 6 * SECOND), 0);
    // One that came in time should have been found by the lookup.
    assert_eq!(frozen(&["paid-once"], 1, SECOND..2 * SECOND, 2 * SECOND), 0);
}

#[test]
fn a_cancelled_payment_is_booked_unless_its_sender_was_frozen() {
    let unbooked = |it: &mut History| {
        let job = job(it);
        (job.fate, job.claims) = (Fate::IsCancelled, vec![claim("cancelled", 70)]);
        job.requests[1].at = 6 * SECOND;
        job.payouts.truncate(1);
        job.announcements.truncate(1);
    };
    check(&["paid-once"], unbooked);
    let history = check(&[], |it| {
        unbooked(it);
        it.freezes.push((1, SECOND..6 * SECOND));
    });
    assert_eq!(by_frozen_senders(&history), (0, 1));
}

#[test]
fn rows_that_are_lost_repeated_or_torn_fail() {
    check(&["rows"], |it| job(it).invoices.truncate(1));
    check(&["rows"], |it| job(it).postings.extend_from_within(..1));
    check(&["rows"], |it| job(it).postings[0].amount = 9);
    check(&["rows"], |it| job(it).true_books.duplicates = 1);
    check(&["paid-once", "rows"], |it| job(it).payouts.extend_from_within(..1));
    check(&["one-transaction"], |it| job(it).announcements.push((0, 99)));
    check(&["one-transaction"], |it| job(it).journal[2].1.transaction = 51);
}

#[test]
fn a_false_state_or_a_missed_cleanup_fails() {
    check(&["paid-once", "true-success"], |it| job(it).ledger.truncate(1));
    check(&["true-success"], |it| job(it).payouts[0].tick = 71);
    check(&["true-success"], |it| job(it).journal[1].1.amount = 10);
    check(&["true-success"], |it| job(it).claims.extend([claim("running", 71), claim("success", 72)]));
    check(&["true-success"], |it| job(it).claims[1].state = "cancelled".to_owned());
    check(&["cleanup"], |it| job(it).journal.truncate(3));
    check(&["cleanup"], |it| job(it).is_swept = false);
    check(&["cleanup"], |it| job(it).postings[0].tick = 61);
}

#[test]
fn events_that_are_lost_invented_or_out_of_order_fail() {
    check(&["events-arrive"], |it| it.order_arrivals.truncate(1));
    check(&["events-arrive"], |it| it.order_arrivals.push(arrival(3)));
    check(&["events-arrive"], |it| it.order_arrivals.push(Arrival { id: 9, ..arrival(1) }));
    check(&["events-arrive"], |it| job(it).announcements.truncate(1));
    check(&["event-order"], |it| it.order_arrivals.reverse());
}

#[test]
fn a_second_missing_or_needless_page_fails() {
    for incident in [1, 2] {
        check(&["one-page"], |it| {
            fail(it);
            page(it, 2, incident, "pipeline:settlement", "open");
        });
    }
    check(&["one-page"], |it| {
        fail(it);
        it.pages.clear();
    });
    check(&["one-page"], |it| page(it, 1, 1, "items:bank", "open"));
    check(&["one-page"], |it| page(it, 1, 1, "outage:items:bank", "open"));
}

#[test]
fn a_replaced_writer_stuck_work_or_a_wrong_fire_fails() {
    check(&["fence"], |it| it.takings.push(taking("items:bank", 2, 39)));
    check(&["fence"], |it| it.takings.push(taking("run:settlement-a", 2, 59)));
    check(&["fence"], |it| it.takings.push(taking("run:settlement-a", 0, 59)));
    check(&["recovery"], |it| it.ending.stuck = Some("1 items".to_owned()));
    check(&["recovery"], |it| job(it).claims.truncate(1));
    check(&["recovery"], |it| it.ending.deaths.push(1));
    check(&["fires"], |it| it.fires.extend_from_within(..1));
    check(&["fires"], |it| it.fires.truncate(2));
    check(&["fires"], |it| it.fires.clear());
    check(&["fires"], |it| it.fires[1].1 = SECOND);
}
