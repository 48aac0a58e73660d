//! One history: a dispatcher that follows the rules, its store, and all that befalls them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use recoup_core::{
    breaker::{BreakerRules, Call},
    delivery::{Action, Cause, Delivery, Finding, LookupRules, Moment, Orders, Outcome, Rules, State},
    gate::{Gate, Limits},
    retry::RetryPolicy,
};

use super::{
    SECOND, Time,
    checker::Evidence,
    provider::{Provider, Request},
};

/// A history that takes more steps than this is going round in circles.
const MOST_STEPS: usize = 20_000;

pub(super) struct World {
    pub rng: Rng,
    pub now: Time,
    pub rules: Rules,
    pub provider: Provider,
    pub store: Store,
    pub reached: BTreeSet<&'static str>,
    limits: Limits,
    backup: Store,
    /// `None` while the process is down.
    process: Option<Process>,
    events: BTreeMap<(Time, u64), Event>,
    serial: u64,
    hook_faults: f64,
    handles_refusals: bool,
}

/// All that survives a crash. Hooks write to the same database, so a restore takes them back too.
#[derive(Clone)]
pub(super) struct Store {
    pub rows: Vec<Row>,
    pub orders: Orders,
    hook_log: Vec<(usize, State)>,
}

#[derive(Clone)]
pub(super) struct Row {
    pub delivery: Delivery,
    version: u64,
}

struct Process {
    gate: Gate,
    /// The versions of the rows whose requests are out.
    running: Vec<u64>,
}

enum Event {
    Arrival(Request),
    Sent { key: usize, version: u64, request: Request },
    LookedUp { key: usize, version: u64, began: Time, finding: Finding },
    Crash,
    Start,
    Backup,
    Restore,
    Cancel,
    Command,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut seconds = |choices: &[u64]| Duration::from_secs(choices[rng.usize(..choices.len())]);
        let (timeout, delay, window) = (seconds(&[1, 5, 30]), seconds(&[1, 10, 60]), seconds(&[20, 120, 900]));
        let lookup = LookupRules { after: seconds(&[0, 5, 60]), give_up: seconds(&[30, 600]) };
        let rules = Rules {
            retry: RetryPolicy::every(delay, rng.u32(0..6)).jitter(0.5).unwrap(),
            timeout,
            lookup: (seed & 1 > 0).then_some(lookup),
            idempotent: (seed & 2 > 0).then_some(window),
            repeatable: false,
        };
        let limits = Limits {
            concurrency_per_node: None,
            concurrency: rng.usize(1..5),
            rate: (rng.u8(..4) == 0).then(|| "1/3s".parse().unwrap()),
            breaker: BreakerRules { failures: rng.u32(0..5), ..BreakerRules::default() },
            closed: Vec::new(),
        };
        let span = rng.u64(1..20) * rules.timeout.as_secs() * SECOND + rng.u64(..200 * SECOND);
        let mut outage = || rng.u64(..span)..rng.u64(..2 * span);
        let provider = Provider {
            outage: outage(),
            lookup_outage: outage(),
            faults: rng.f64() * 0.9,
            lateness: rules.lookup.map_or(0, |lookup| lookup.after.as_secs() * SECOND),
            window: rules.idempotent.map_or(0, |window| window.as_secs() * SECOND),
            ledger: Vec::new(),
        };
        let mut row = Row { delivery: Delivery::default(), version: 0 };
        row.delivery.due = Some(instant(0));
        let store = Store { rows: vec![row; rng.usize(1..9)], orders: Orders::default(), hook_log: Vec::new() };
        let safeguards = ["neither safeguard", "lookup alone", "idempotent alone", "both safeguards"];
        let mut world = Self {
            hook_faults: rng.f64() * 0.6,
            handles_refusals: rng.bool(),
            reached: BTreeSet::from([safeguards[seed as usize % 4], State::Pending.as_str()]),
            backup: store.clone(),
            process: None,
            events: BTreeMap::new(),
            serial: 0,
            now: 0,
            rng,
            rules,
            provider,
            store,
            limits,
        };
        world.schedule(0, Event::Start);
        for _ in 0..world.rng.u8(..14) {
            let (event, within) = match world.rng.u8(..24) {
                0..5 => (Event::Crash, span),
                5..8 => (Event::Backup, span),
                8..10 => (Event::Restore, span),
                10 => (Event::Cancel, span),
                11..18 => (Event::Command, span),
                _ => (Event::Command, 5 * span),
            };
            let at = world.rng.u64(..within);
            world.schedule(at, event);
        }
        world
    }

    /// Runs until nothing more would happen.
    pub(super) fn run(&mut self) {
        for _ in 0..MOST_STEPS {
            let work = self.next_work();
            match self.events.first_entry().filter(|next| work.is_none_or(|work| next.key().0 <= work)) {
                Some(next) => {
                    self.now = next.key().0;
                    let event = next.remove();
                    self.happen(event);
                }
                None => {
                    let Some(work) = work else { return };
                    self.now = work;
                    self.begin_one();
                }
            }
        }
    }

    pub(super) fn evidence(&self) -> Vec<Evidence> {
        let hooks = |key, states: &[State]| {
            self.store.hook_log.iter().filter(|(hooked, state)| *hooked == key && states.contains(state)).count()
        };
        let of_row = |(key, row): (usize, &Row)| Evidence {
            paid: self.provider.paid(key),
            booked: hooks(key, &[State::Delivered, State::Resolved]),
            written_off: hooks(key, &[State::Refused]),
            state: row.delivery.state.as_str(),
            shown_unpaid: self.for_command(key).ensure_amendable().is_ok(),
        };
        self.store.rows.iter().enumerate().map(of_row).collect()
    }

    /// Stores a change, together with its hook.
    pub(super) fn commit(&mut self, key: usize, mut delivery: Delivery) {
        if self.handles_refusals {
            delivery.handle_refusal();
        }
        if matches!(delivery.state, State::Delivered | State::Resolved | State::Refused) {
            if self.rng.f64() < self.hook_faults {
                delivery.hook_failed(&self.rules, instant(self.now));
            } else {
                self.store.hook_log.push((key, delivery.state));
            }
        }
        self.reached.extend([delivery.state.as_str()].into_iter().chain(delivery.cause.map(critical_for)));
        self.serial += 1;
        self.store.rows[key] = Row { delivery, version: self.serial };
    }

    fn schedule(&mut self, at: Time, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    fn first_due(&self) -> Option<(Timestamp, usize)> {
        self.store.rows.iter().zip(0..).filter_map(|(row, key)| Some((row.delivery.due?, key))).min()
    }

    fn next_work(&self) -> Option<Time> {
        let process = self.process.as_ref()?;
        let due = millis(self.first_due()?.0).max(self.now);
        let allowance = process.gate.allowance(process.running.len(), instant(due));
        let at = allowance.reopens.map_or(due, millis);
        (process.gate.allowance(process.running.len(), instant(at)).slots > 0).then_some(at)
    }

    fn begin_one(&mut self) {
        let (key, now) = (self.first_due().unwrap().1, self.now);
        let mut delivery = self.store.rows[key].delivery.clone();
        let action = delivery.begin(&self.rules, self.store.orders, instant(now));
        // A process that is shutting down hands back what it has claimed.
        if matches!(action, Action::Send(_)) && self.rng.u8(..40) == 0 {
            delivery.abandoned(instant(now));
            return self.commit(key, delivery);
        }
        self.commit(key, delivery);
        let version = self.store.rows[key].version;
        match action {
            Action::Record => return,
            Action::Send(deadline) => {
                let request = self.provider.plan(&mut self.rng, key, now, millis(deadline));
                if let Some(at) = request.arrives {
                    self.schedule(at, Event::Arrival(request));
                }
                self.schedule(request.ends, Event::Sent { key, version, request });
            }
            Action::Lookup => {
                // The answer is as old as it can be by the time that it is heard.
                let finding = self.provider.look_up(&mut self.rng, key, now);
                let ends = now + self.rng.u64(1..=self.rules.timeout.as_secs() * SECOND);
                self.schedule(ends, Event::LookedUp { key, version, began: now, finding });
            }
        }
        let process = self.process.as_mut().unwrap();
        let reservation = process.gate.reserve(0, instant(now));
        process.gate.settle(reservation, 1);
        process.running.push(version);
    }

    fn happen(&mut self, event: Event) {
        let now = instant(self.now);
        match event {
            Event::Arrival(request) => {
                let acted = self.provider.receive(&request, self.now);
                self.reached.extend(if acted { request.fate() } else { Some("repeat recognised") });
            }
            Event::Sent { key, version, request } => {
                let (outcome, random) = (self.provider.answer(&request, self.now), self.rng.f64());
                let failed = matches!(outcome, Outcome::Unknown | Outcome::NotApplied { .. });
                self.hear(Call::Send, key, version, failed, |delivery, rules, outage| {
                    delivery.sent(rules, outcome, Moment { now, outage, random });
                });
            }
            Event::LookedUp { key, version, began, finding } => {
                self.hear(Call::Lookup, key, version, finding == Finding::Unknown, |delivery, rules, _| {
                    delivery.looked_up(rules, finding, instant(began), now);
                });
            }
            Event::Crash => self.crash(),
            Event::Start => self.start(),
            Event::Backup => self.backup = self.store.clone(),
            Event::Restore => {
                self.crash();
                let forgot = self.backup.hook_log.len() < self.store.hook_log.len();
                self.reached.extend(forgot.then_some("restore forgot a payment"));
                self.store = self.backup.clone();
                self.store.orders.restored_at = Some(now);
            }
            Event::Cancel => self.cancel(),
            Event::Command => self.operate(),
        }
    }

    /// Records a reply, unless the process that asked is gone or a person has changed the item meanwhile.
    fn hear(&mut self, call: Call, key: usize, version: u64, failed: bool, note: impl Fn(&mut Delivery, &Rules, bool)) {
        let Some(process) = self.process.as_mut().filter(|process| process.running.contains(&version)) else { return };
        process.running.retain(|running| *running != version);
        let breaker = &mut process.gate.breaker;
        match failed {
            true => breaker.failed(call, key as i64, instant(self.now)),
            false => breaker.answered(call),
        }
        let outage = breaker.open_since().is_some();
        self.reached.extend(outage.then_some("breaker open"));
        if self.store.rows[key].version == version {
            let mut delivery = self.store.rows[key].delivery.clone();
            note(&mut delivery, &self.rules, outage);
            self.commit(key, delivery);
        }
    }

    fn crash(&mut self) {
        if self.process.take().is_some() {
            let back = self.now + self.rng.u64(..20 * SECOND);
            self.schedule(back, Event::Start);
        }
    }

    fn start(&mut self) {
        self.process =
            Some(Process { gate: Gate::new(self.limits.clone(), self.rules.timeout, false), running: Vec::new() });
        for key in 0..self.store.rows.len() {
            let stored = &self.store.rows[key].delivery;
            // The process knows only what the store holds of an item.
            let mut delivery: Delivery = serde_json::from_str(&serde_json::to_string(stored).unwrap()).unwrap();
            (delivery.state, delivery.due) = (stored.state, stored.due);
            assert_eq!(&delivery, stored);
            if delivery.state.is_open() && delivery.due.is_none() {
                self.reached.extend((delivery.state == State::InFlight).then_some("crash in flight"));
                delivery.interrupted(&self.rules, instant(self.now));
                self.commit(key, delivery);
            }
        }
    }
}

pub(super) fn critical_for(cause: Cause) -> &'static str {
    match cause {
        Cause::Refused => "critical: refused",
        Cause::Exhausted => "critical: exhausted",
        Cause::Unknown => "critical: unknown",
        Cause::Hook => "critical: hook",
    }
}

pub(super) fn instant(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap()
}

/// Rounded up, so that a timer never fires early.
fn millis(instant: Timestamp) -> Time {
    (instant.as_nanosecond() as u64).div_ceil(1_000_000)
}
