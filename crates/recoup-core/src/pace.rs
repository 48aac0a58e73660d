//! The times that follow from `lease`, so that a dead node's work resumes within it.

use std::time::Duration;

/// What is left of a lease for the other nodes to notice its end and start the work. They look at least every 2 s.
const TO_TAKE_OVER: Duration = Duration::from_secs(3);

/// How a node keeps its work, and when it may take another's.
///
/// ```
/// use std::time::Duration;
///
/// let pace = recoup_core::pace::Pace::of(Duration::from_secs(15));
/// assert_eq!((pace.silence, pace.beat), (Duration::from_secs(12), Duration::from_secs(3)));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    /// How long after its last heartbeat a node's work is free.
    pub silence: Duration,
    /// The time between heartbeats.
    pub beat: Duration,
    /// How long a server may be gone, as for a restart, before what only it can do counts as left behind.
    pub absence: Duration,
}

impl Pace {
    /// The pace for a project's `lease`.
    pub fn of(lease: Duration) -> Self {
        let silence = lease - TO_TAKE_OVER.min(lease / 3);
        Self { silence, beat: silence / 4, absence: lease.saturating_mul(4) }
    }
}

/// A longer gap in a node's own heartbeats means that the store may have been out of every node's reach.
pub fn longest_gap(silence: Duration) -> Duration {
    (silence / 2).max(Duration::from_secs(1))
}

/// After such a gap, the others get this long to connect again and renew their leases.
pub fn time_to_return(silence: Duration) -> Duration {
    (silence / 2).max(Duration::from_secs(4))
}
