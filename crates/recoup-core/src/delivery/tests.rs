use super::*;

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn at(seconds: i64) -> Moment {
    Moment { now: time(seconds), outage: false, random: 0.0 }
}

fn plain() -> Rules {
    let retry = RetryPolicy::for_destinations();
    Rules { retry, timeout: Duration::from_secs(2), lookup: None, idempotent: None, repeatable: false }
}

fn with_lookup() -> Rules {
    Rules { lookup: Some(LookupRules { after: Duration::from_secs(5), give_up: Duration::from_secs(100) }), ..plain() }
}

fn idempotent() -> Rules {
    Rules { idempotent: Some(Duration::from_secs(60)), ..plain() }
}

const NOT_APPLIED: Outcome = Outcome::NotApplied { retry_after: None };

/// A delivery that was sent at second 0 and answered at second 1.
fn after_one(rules: &Rules, outcome: Outcome) -> Delivery {
    let mut delivery = Delivery::default();
    assert_eq!(delivery.begin(rules, Orders::default(), time(0)), Action::Send(time(2)));
    delivery.sent(rules, outcome, at(1));
    delivery
}

fn standing(delivery: &Delivery) -> (State, Option<i64>, Option<Cause>) {
    (delivery.state, delivery.due.map(Timestamp::as_second), delivery.cause)
}

#[test]
fn first_outcomes() {
    let throttled = Outcome::NotApplied { retry_after: Some(Duration::from_secs(90)) };
    for (rules, outcome, expected) in [
        (plain(), Outcome::Delivered, (State::Delivered, None, None)),
        (plain(), NOT_APPLIED, (State::RetryWaiting, Some(11), None)),
        (plain(), throttled, (State::RetryWaiting, Some(91), None)),
        (idempotent(), Outcome::UnknownAndBusy(Duration::from_secs(30)), (State::RetryWaiting, Some(31), None)),
        (plain(), Outcome::Refused, (State::Critical, None, Some(Cause::Refused))),
        (plain(), Outcome::Unknown, (State::Critical, None, Some(Cause::Unknown))),
        (with_lookup(), Outcome::Unknown, (State::InDoubt, Some(2), None)),
        (with_lookup(), Outcome::Accepted, (State::Accepted, Some(2), None)),
        (idempotent(), Outcome::Unknown, (State::RetryWaiting, Some(11), None)),
        (Rules { repeatable: true, ..plain() }, Outcome::Unknown, (State::RetryWaiting, Some(11), None)),
    ] {
        assert_eq!(standing(&after_one(&rules, outcome)), expected, "{outcome:?} under {rules:?}");
    }
}

#[test]
fn the_22nd_failure_is_critical() {
    let (rules, mut delivery, mut now) = (plain(), Delivery::default(), 0);
    for _ in 0..22 {
        now = delivery.due.map_or(0, Timestamp::as_second);
        assert!(matches!(delivery.begin(&rules, Orders::default(), time(now)), Action::Send(_)));
        delivery.sent(&rules, NOT_APPLIED, at(now));
    }
    assert_eq!((now, delivery.failures, delivery.cause), (5 * 3600 + 19 * 60, 22, Some(Cause::Exhausted)));
}

#[test]
fn absent_counts_only_if_the_lookup_began_late_enough() {
    let rules = with_lookup();
    let mut delivery = after_one(&rules, Outcome::Unknown);
    delivery.looked_up(&rules, Finding::Absent, time(6), time(8));
    assert_eq!(standing(&delivery), (State::InDoubt, Some(7), None));
    delivery.looked_up(&rules, Finding::Absent, time(8), time(9));
    assert_eq!(standing(&delivery), (State::RetryWaiting, Some(11), None));
}

#[test]
fn failing_lookups_end_with_a_person() {
    let rules = with_lookup();
    let mut delivery = after_one(&rules, Outcome::Unknown);
    let mut last = time(0);
    while let Some(due) = delivery.due {
        assert_eq!(delivery.begin(&rules, Orders::default(), due), Action::Lookup);
        delivery.looked_up(&rules, Finding::Unknown, due, due);
        last = due;
    }
    assert_eq!((last, delivery.cause), (time(102), Some(Cause::Unknown)));
}

#[test]
fn a_later_refusal_does_not_clear_doubt() {
    let rules = idempotent();
    let mut delivery = after_one(&rules, Outcome::Unknown);
    delivery.begin(&rules, Orders::default(), time(11));
    delivery.sent(&rules, Outcome::Refused, at(12));
    delivery.handle_refusal();
    assert_eq!(standing(&delivery), (State::Critical, None, Some(Cause::Unknown)));
    assert!(delivery.ensure_amendable().is_err() && !delivery.withdraw());
}

#[test]
fn the_idempotent_window_is_checked_at_each_send() {
    let rules = idempotent();
    let mut delivery = after_one(&rules, Outcome::Unknown);
    assert_eq!(delivery.clone().begin(&rules, Orders::default(), time(57)), Action::Send(time(59)));
    assert_eq!(delivery.begin(&rules, Orders::default(), time(58)), Action::Record);
    assert_eq!(delivery.cause, Some(Cause::Unknown));
}

#[test]
fn an_accepted_item_is_never_resent() {
    let rules = Rules { idempotent: Some(Duration::from_secs(600)), ..with_lookup() };
    let mut delivery = after_one(&rules, Outcome::Accepted);
    delivery.looked_up(&rules, Finding::Unknown, time(2), time(2));
    assert_eq!(delivery.state, State::Accepted);
    delivery.looked_up(&rules, Finding::Absent, time(20), time(20));
    assert_eq!(standing(&delivery), (State::Critical, None, Some(Cause::Unknown)));
}

#[test]
fn crashes_and_outages_spend_no_retry() {
    let rules = with_lookup();
    let mut delivery = Delivery::default();
    delivery.begin(&rules, Orders::default(), time(0));
    delivery.sent(&rules, NOT_APPLIED, Moment { outage: true, ..at(1) });
    delivery.begin(&rules, Orders::default(), time(1));
    delivery.interrupted(&rules, time(2));
    assert_eq!((delivery.state, delivery.failures), (State::InDoubt, 0));
}

#[test]
fn a_failed_hook_is_all_that_is_retried() {
    let rules = plain();
    let mut delivery = after_one(&rules, Outcome::Delivered);
    delivery.hook_failed(&rules, time(1));
    assert_eq!(standing(&delivery), (State::HookFailed, Some(11), None));
    assert!(delivery.clone().discard(&rules, true, time(2)).is_err());
    delivery.retry(&rules, true, time(2)).unwrap();
    let orders = Orders { withdraw: true, restored_at: Some(time(2)) };
    assert_eq!((delivery.begin(&rules, orders, time(2)), delivery.state), (Action::Record, State::Delivered));
}

#[test]
fn a_person_must_confirm_before_doubt_is_dropped() {
    let rules = plain();
    let mut delivery = after_one(&rules, Outcome::Unknown);
    assert!(delivery.retry(&rules, false, time(9)).is_err());
    assert!(delivery.retry(&rules, true, time(1)).is_err(), "the attempt may not have ended");
    delivery.retry(&rules, true, time(9)).unwrap();
    assert_eq!(delivery.begin(&rules, Orders::default(), time(9)), Action::Send(time(11)));
}

#[test]
fn after_a_restore_even_a_pending_item_is_looked_up_first() {
    let (rules, mut delivery) = (with_lookup(), Delivery::default());
    let orders = Orders { restored_at: Some(time(0)), ..Orders::default() };
    assert_eq!(delivery.begin(&rules, orders, time(9)), Action::Lookup);
    delivery.looked_up(&rules, Finding::Absent, time(9), time(9));
    assert_eq!(delivery.begin(&rules, orders, time(9)), Action::Send(time(11)));
}

#[test]
fn a_send_that_a_restore_forgot_has_its_whole_timeout() {
    let (rules, mut delivery) = (with_lookup(), Delivery::default());
    delivery.begin(&rules, Orders { restored_at: Some(time(0)), ..Orders::default() }, time(6));
    delivery.looked_up(&rules, Finding::Absent, time(6), time(6));
    assert_eq!(standing(&delivery), (State::InDoubt, Some(7), None));
}

#[test]
fn after_a_restore_nothing_is_given_up_unasked() {
    let rules = with_lookup();
    for mut delivery in [Delivery::default(), after_one(&rules, Outcome::Refused)] {
        delivery.distrust(&rules, Some(time(5)), time(60));
        assert!(!delivery.withdraw() && delivery.ensure_amendable().is_err());
        assert!(delivery.discard(&rules, false, time(60)).is_err());
        delivery.discard(&rules, true, time(60)).unwrap();
    }
}

#[test]
fn nobody_may_resend_what_the_provider_is_still_settling() {
    let rules = with_lookup();
    let mut delivery = after_one(&rules, Outcome::Accepted);
    for second in [2, 200] {
        delivery.looked_up(&rules, Finding::Accepted, time(second), time(second));
    }
    assert_eq!(delivery.state, State::Critical);
    assert!(delivery.retry(&rules, true, time(201)).is_err());
    delivery.looked_up(&rules, Finding::Absent, time(202), time(202));
    delivery.retry(&rules, true, time(203)).unwrap();
}
