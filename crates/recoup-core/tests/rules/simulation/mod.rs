//! Seeded histories of faults, crashes and operator commands, in virtual time. A seed replays its history.

mod checker;
mod operator;
mod provider;
mod world;

use std::collections::BTreeMap;

use recoup_core::delivery::{Cause, State};

use world::World;

const HISTORIES: u64 = 10_000;

/// Milliseconds since the history began.
type Time = u64;
const SECOND: Time = 1000;

#[test]
fn no_payment_is_made_twice_and_none_is_lost() {
    let (mut faults, mut reached) = (Vec::new(), BTreeMap::<&str, u64>::new());
    for seed in 0..HISTORIES {
        let mut world = World::new(seed);
        world.run();
        faults.extend(checker::judge(&world.evidence()).err().map(|fault| format!("seed {seed}: {fault}")));
        for name in world.reached {
            *reached.entry(name).or_default() += 1;
        }
    }
    assert!(faults.is_empty(), "{} histories went wrong: {:#?}", faults.len(), &faults[..faults.len().min(5)]);

    println!("histories that reached each: {reached:#?}");
    let states = State::ALL.iter().map(|state| state.as_str());
    let causes = Cause::ALL.iter().map(|cause| world::critical_for(*cause));
    let happenings = [
        "neither safeguard",
        "lookup alone",
        "idempotent alone",
        "both safeguards",
        "applied late",
        "repeat recognised",
        "settled later",
        "failed later",
        "breaker open",
        "crash in flight",
        "restore forgot a payment",
        "blind retry refused",
        "doubt dropped by a person",
    ];
    for name in states.chain(causes).chain(happenings) {
        assert!(reached.get(name) >= Some(&50), "too few histories reach `{name}`");
    }
}
