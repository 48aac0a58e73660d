//! What a run is asked to do.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, builder::PossibleValuesParser, value_parser};
use serde::Serialize;

use crate::check::CHECKERS;

/// Runs settlement jobs on three nodes under a seeded schedule of faults, and judges the outcome.
///
/// Faults go on until the minutes are over, each kind has landed, and `--faults` and `--payments` are reached. The report
/// goes to stderr, and to stdout as JSON.
#[derive(Debug, Clone, Parser)]
#[command(
    name = "cargo xtask chaos",
    after_help = "`--without fence|lookup|hold` builds Recoup without that safeguard, and expects its checker to fail."
)]
pub struct Options {
    /// Decides the jobs, the faults and the features.
    #[arg(long, default_value_t = fastrand::u32(..).into(), hide_default_value = true)]
    pub(crate) seed: u64,
    /// The least time to inject faults for.
    #[arg(long, default_value = "1", value_parser = minutes)]
    pub(crate) minutes: Duration,
    /// The least number of faults that must land.
    #[arg(long, default_value_t = 0)]
    pub(crate) faults: usize,
    /// The least number of payments.
    #[arg(long, default_value_t = 0)]
    pub(crate) payments: usize,
    /// The `recoup` to test [default: the release build]
    #[arg(long, value_name = "PATH")]
    pub(crate) binary: Option<PathBuf>,
    /// The features to use, in place of the seed's choice.
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    pub(crate) with: Option<Vec<Feature>>,
    /// Milliseconds from one fault to the next, on average.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(10..))]
    pub(crate) every_ms: u64,
    /// The nodes' `lease`, in milliseconds.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(200..))]
    pub(crate) lease_ms: u64,
    /// Jobs under way at once.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    pub(crate) jobs: u16,
    /// Payments in a job, on average.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(2..))]
    pub(crate) job_size: u32,
    /// Requests to the bank at once.
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=9_999))]
    pub(crate) concurrency: u16,
    /// Events a second from the outside writer.
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(10..))]
    pub(crate) events: u32,
    /// Keeps the run's folder even if all is well.
    #[arg(long)]
    pub(crate) keep: bool,
    /// Passes only if this checker fails.
    #[arg(long, value_name = "CHECKER", value_parser = PossibleValuesParser::new(CHECKERS.map(|(name, _)| name)))]
    pub(crate) expect_failure: Option<String>,
}

/// A part of Recoup that some runs use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Feature {
    /// Most events go to Kafka. Otherwise all go over HTTP.
    Kafka,
    /// All nodes send to the bank at once.
    PerNode,
    /// Finished work is pruned within seconds.
    Retention,
    /// Each batch is divided among the nodes.
    Partitions,
}

impl Options {
    /// Reads the words of a command line.
    ///
    /// # Errors
    /// If one is wrong.
    pub fn of<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self, clap::Error> {
        Self::try_parse_from(["chaos"].into_iter().chain(words))
    }

    pub(crate) fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }

    pub(crate) fn features(&self) -> Vec<Feature> {
        Feature::value_variants().iter().copied().filter(|feature| self.uses(*feature)).collect()
    }

    pub(crate) fn uses(&self, feature: Feature) -> bool {
        let by_seed = || self.dice("feature", feature as usize).bool();
        self.with.as_ref().map_or_else(by_seed, |chosen| chosen.contains(&feature))
    }

    /// Chance for one purpose, so that what another draws, and when, does not change it.
    pub(crate) fn dice(&self, purpose: &str, number: usize) -> fastrand::Rng {
        let words = purpose.bytes().map(u64::from).chain([number as u64]);
        words.fold(fastrand::Rng::with_seed(self.seed), |mut dice, word| fastrand::Rng::with_seed(dice.u64(..) ^ word))
    }
}

fn minutes(text: &str) -> Result<Duration, String> {
    let minutes = text.parse::<f64>().ok().and_then(|minutes| Duration::try_from_secs_f64(minutes * 60.0).ok());
    minutes.ok_or_else(|| "expected a number of minutes, such as 5 or 0.5".to_owned())
}
