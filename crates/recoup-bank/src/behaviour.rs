//! How the bank misbehaves, and when.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// What happens to one transfer request in place of being paid and answered with 201.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    /// Pays, and is silent for [`Behaviour::hang`] before its 201.
    HangAfterPaying,
    /// Never pays, and is silent for [`Behaviour::hang`] before a 504.
    HangBeforePaying,
    /// Pays, and answers 500.
    ErrorAfterPaying,
    /// Answers 500 without paying.
    ErrorBeforePaying,
    /// Pays, and closes the connection with no reply.
    DropAfterPaying,
    /// Closes the connection with no reply, without paying.
    DropBeforePaying,
    /// Hangs before a 504, and pays after [`Behaviour::late`] even if the client has gone. Till then lookups find nothing.
    PayLate,
    /// Answers 429 without paying, with [`Behaviour::retry_after`].
    Throttle,
    /// Answers 422 `{"code": "ACCOUNT_CLOSED"}` without paying. If chance chose it, the key's later requests get it too.
    Refuse,
    /// Answers 202 `{"state": "pending"}`, as do lookups with 200, and pays after [`Behaviour::settle`].
    Accept,
    /// Pays, and answers 200 with a web page.
    Html,
    /// Pays, and answers 201 with valid JSON padded to over 64 MiB.
    Huge,
    /// Pays, and closes the connection partway through the body of its 201.
    CutShort,
    /// Pays, and answers 201 with a body that trickles for ever.
    Endless,
    /// Answers 503 without paying. It is also what an outage and a failing lookup are recorded as.
    Unavailable,
}

/// The faults of one payee's transfer requests, whatever their keys. They come before any rate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Script {
    /// One for each request, until they are used up.
    Each(VecDeque<Fault>),
    /// The same for every request.
    Forever(Fault),
}

/// How the bank treats requests. The default is healthy and instant.
///
/// Chance depends only on the seed, the payee and how many requests the key has made, so a run can be repeated in any
/// order and at any concurrency.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Behaviour {
    /// Decides which requests the rates strike.
    pub seed: u64,
    /// How long each reply to a transfer or lookup is held. The request itself takes effect when it arrives.
    pub latency: Duration,
    /// Whether a key that has been paid is never paid again. Off by default.
    pub deduplicate: bool,
    /// How long a hang lasts: 30 s.
    pub hang: Duration,
    /// When [`Fault::PayLate`] pays: after 3 s.
    pub late: Duration,
    /// When [`Fault::Accept`] pays: after 1 s.
    pub settle: Duration,
    /// The seconds in the `Retry-After` header of [`Fault::Throttle`]. By default it has none.
    pub retry_after: Option<u64>,
    /// How many transfer requests in 1000 meet each fault. Past a sum of 1000, earlier entries win.
    pub rates: Vec<(Fault, u32)>,
    /// If set, `rates` strike only so many of each key's first requests.
    pub only_first: Option<u64>,
    /// How many lookups in 1000 are answered with 503.
    pub lookup_failure_rate: u32,
    /// Scripted faults by payee.
    pub scripts: HashMap<String, Script>,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            seed: 0,
            latency: Duration::ZERO,
            deduplicate: false,
            hang: Duration::from_secs(30),
            late: Duration::from_secs(3),
            settle: Duration::from_secs(1),
            retry_after: None,
            rates: Vec::new(),
            only_first: None,
            lookup_failure_rate: 0,
            scripts: HashMap::new(),
        }
    }
}

impl Behaviour {
    /// The demo's bank. About one first request in four hangs after paying, errs before or after paying, or is
    /// throttled. Second requests and lookups succeed, so nothing needs a person.
    pub fn faulty(seed: u64) -> Self {
        let faults = [Fault::HangAfterPaying, Fault::ErrorAfterPaying, Fault::ErrorBeforePaying, Fault::Throttle];
        Self { seed, rates: faults.map(|fault| (fault, 62)).into(), only_first: Some(1), ..Self::default() }
    }

    /// Gives the next requests for `payee` these faults, one each.
    #[must_use]
    pub fn script(mut self, payee: &str, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.scripts.insert(payee.to_owned(), Script::Each(faults.into_iter().collect()));
        self
    }

    /// Gives every request for `payee` this fault.
    #[must_use]
    pub fn always(mut self, payee: &str, fault: Fault) -> Self {
        self.scripts.insert(payee.to_owned(), Script::Forever(fault));
        self
    }

    /// The fault of a key's transfer request `number`, counted from 1.
    pub(crate) fn next_fault(&mut self, payee: &str, number: u64) -> Option<Fault> {
        let scripted = self.scripts.get_mut(payee).and_then(|script| match script {
            Script::Each(faults) => faults.pop_front(),
            Script::Forever(fault) => Some(*fault),
        });
        let earlier_refusal = || (1..number).filter_map(|n| self.by_chance(payee, n)).find(|&f| f == Fault::Refuse);
        scripted.or_else(earlier_refusal).or_else(|| self.by_chance(payee, number))
    }

    pub(crate) fn lookup_fails(&self, payee: &str, number: u64) -> bool {
        // Inverted, so that a lookup does not share the luck of the transfer request with its number.
        self.roll(payee, !number) < self.lookup_failure_rate
    }

    fn by_chance(&self, payee: &str, number: u64) -> Option<Fault> {
        if self.only_first.is_some_and(|most| number > most) {
            return None;
        }
        let mut roll = self.roll(payee, number);
        for &(fault, rate) in &self.rates {
            if roll < rate {
                return Some(fault);
            }
            roll -= rate;
        }
        None
    }

    fn roll(&self, payee: &str, number: u64) -> u32 {
        let mut dice = fastrand::Rng::with_seed(self.seed);
        for word in payee.bytes().map(u64::from).chain([number]) {
            dice = fastrand::Rng::with_seed(dice.u64(..) ^ word);
        }
        dice.u32(..1000)
    }
}
