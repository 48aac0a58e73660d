//! Paces a look whose cost can grow, so that it never takes more than a small share of the time.

use std::time::{Duration, Instant};

/// A look is followed by a pause of this many times its own length.
const PAUSE_FACTOR: u32 = 30;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Seldom {
    ended: Option<Instant>,
    /// Of the last two looks. The lesser counts, so that one hiccup causes no long pause.
    lengths: [Duration; 2],
}

impl Seldom {
    pub(crate) fn is_due(&self, least_pause: Duration) -> bool {
        let pause = (self.lengths[0].min(self.lengths[1]) * PAUSE_FACTOR).min(LONGEST_PAUSE).max(least_pause);
        self.ended.is_none_or(|ended| ended.elapsed() >= pause)
    }

    pub(crate) async fn look<T>(&mut self, look: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let seen = look.await;
        (self.ended, self.lengths) = (Some(Instant::now()), [began.elapsed(), self.lengths[0]]);
        seen
    }
}
