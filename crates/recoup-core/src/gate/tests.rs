use super::*;

const TIMEOUT: Duration = Duration::from_secs(30);

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap()
}

fn gate(rate: &str, is_shared: bool) -> Gate {
    Gate::new(Limits { concurrency: 10_000, rate: rate.parse().ok(), ..Limits::default() }, TIMEOUT, is_shared)
}

/// A turn as a node takes it. It counts the writes.
fn reserve(gate: &mut Gate, (stored, writes): &mut (GateState, usize), now: Timestamp) -> usize {
    if gate.is_shared() {
        gate.restore(stored, now);
    }
    let slots = gate.reserve(0, now).slots;
    if let Some(state) = gate.to_store(stored, now) {
        (*stored, *writes) = (state, *writes + 1);
    }
    slots
}

#[test]
fn no_period_holds_more_than_the_rate_on_one_node_or_three() {
    for ((rate, per_second), nodes) in
        [("7/s", 7), ("100/s", 100), ("5000/s", 5000)].into_iter().flat_map(|rate| [(rate, 1), (rate, 3)])
    {
        let (mut gates, mut store) = (vec![gate(rate, nodes > 1); nodes], Default::default());
        let started: Vec<usize> =
            (0..5000).map(|at| gates.iter_mut().map(|gate| reserve(gate, &mut store, time(at))).sum()).collect();
        assert!(started.windows(1000).all(|second| second.iter().sum::<usize>() <= per_second), "{rate}");
        assert!(started.iter().sum::<usize>() * 100 >= per_second * 5 * 98, "{rate}");
        assert!(nodes > 1 || store.1 <= 21, "{} writes", store.1);
    }
}

#[test]
fn a_successor_keeps_the_spacing_unless_the_rate_was_raised() {
    let mut store = Default::default();
    assert_eq!(reserve(&mut gate("1/h", false), &mut store, time(0)), 1);
    for (rate, at, slots) in [("1/h", 3_599_000, 0), ("1/h", 3_601_000, 1), ("1/s", 2000, 1), ("", 0, 10_000)] {
        let mut successor = gate(rate, false);
        successor.restore(&store.0, time(0));
        assert_eq!(successor.allowance(0, time(at)).slots, slots, "{rate} at {at}");
    }
}

#[test]
fn an_unused_turn_is_given_back_also_in_the_store() {
    let mut gate = gate("1/h", false);
    let reservation = gate.reserve(0, time(0));
    let stored = gate.to_store(&GateState::default(), time(0)).unwrap();
    assert!(reservation.exceeds(0) && !reservation.exceeds(1));
    gate.settle(reservation, 0);
    assert_eq!((gate.allowance(0, time(0)).slots, gate.to_store(&stored, time(0))), (1, Some(GateState::default())));
}

#[test]
fn one_node_probes_for_all_and_an_old_outage_is_forgotten() {
    let (mut gates, mut store) = (vec![gate("", true); 3], <(GateState, usize)>::default());
    (0..10).for_each(|key| gates[0].breaker.failed(Call::Send, key, time(0)));
    store.0 = gates[0].to_store(&store.0, time(0)).unwrap();
    for (at, probes) in [(999, 0), (1000, 1), (30_999, 0), (31_000, 1), (601_000, 30_000)] {
        assert_eq!(gates.iter_mut().map(|gate| reserve(gate, &mut store, time(at))).sum::<usize>(), probes, "at {at}");
    }
}

#[test]
fn running_requests_use_up_a_nodes_slots() {
    let limits = Limits { concurrency: 24, concurrency_per_node: Some(8), ..Limits::default() };
    assert_eq!((limits.seats(), Limits::default().seats()), (3, 1));
    assert_eq!(Gate::new(limits, TIMEOUT, true).allowance(5, time(0)), Allowance { slots: 3, reopens: None });
}

#[test]
fn a_rate_that_could_not_be_written_back_is_refused() {
    assert!(["1/ns", "5/1500us", "0/s", "1/0s"].iter().all(|text| text.parse::<Rate>().is_err()));
    assert_eq!("5/250ms".parse::<Rate>().unwrap().to_string(), "5/250ms");
}
