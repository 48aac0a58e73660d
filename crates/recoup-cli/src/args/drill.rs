//! The arguments of `recoup drill`.

use std::{ops::Range, time::Duration};

use clap::Args;
use recoup::{Error, Failure, Result, duration, testing};

use super::{Params, assignment};

pub(super) const EXAMPLES: &str = "\
Examples:
  recoup drill settlement --down bank=3h --items 100
  recoup drill settlement --lose-replies bank:2 --refuse bank:1
  recoup drill order --fail ship --fail reserve:undo:2
  recoup drill order --fail fetch:3=75 --slow ship=2h

Without :N, it goes wrong every time. No real task, hook, destination or database is used.";

#[derive(Args)]
pub(crate) struct Drill {
    /// The pipeline's name
    pub pipeline: String,
    /// Fail a task, an undo or a callback; HOW is error (the default), timeout, lost, or an exit code or status
    #[arg(long, value_name = "TASK[:N][=HOW]", value_parser = failing)]
    pub fail: Vec<(Times, Failure)>,
    /// Make each attempt of a task take this long
    #[arg(long, value_name = "TASK=DURATION", value_parser = lasting)]
    pub slow: Vec<(String, Duration)>,
    /// Make a task skip itself
    #[arg(long, value_name = "TASK")]
    pub skip: Vec<String>,
    /// Take a destination down, as in bank=3h or bank=10m..3h
    #[arg(long, value_name = "DESTINATION=[FROM..]UNTIL", value_parser = outage)]
    pub down: Vec<(String, Range<Duration>)>,
    /// Make a destination refuse requests for good
    #[arg(long, value_name = "DESTINATION[:N]", value_parser = times)]
    pub refuse: Vec<Times>,
    /// Make a destination apply requests, and lose its replies
    #[arg(long, value_name = "DESTINATION[:N]", value_parser = times)]
    pub lose_replies: Vec<Times>,
    /// Lose requests on their way to a destination
    #[arg(long, value_name = "DESTINATION[:N]", value_parser = times)]
    pub lose_requests: Vec<Times>,
    /// How many items or events each batch sends [default: 20]
    #[arg(long, value_name = "N")]
    pub items: Option<u32>,
    /// The day or instant at which the run starts [default: its next fire, or now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Stop after this much virtual time [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub limit: Option<Duration>,
    #[command(flatten)]
    pub params: Params,
}

/// A task or a destination, and how often it goes wrong.
pub(crate) type Times = (String, u32);

/// A name may have a colon of its own, as `reserve:undo` does.
fn times(text: &str) -> Result<Times> {
    match text.rsplit_once(':').filter(|(_, count)| !count.starts_with(char::is_alphabetic)) {
        Some((name, count)) => {
            Ok((name.to_owned(), count.parse().map_err(|_| Error::usage("put a whole number after the colon"))?))
        }
        None => Ok((text.to_owned(), testing::Drill::ALWAYS)),
    }
}

fn failing(text: &str) -> Result<(Times, Failure)> {
    let (task, how) = text.split_once('=').unwrap_or((text, "error"));
    Ok((times(task)?, how.parse()?))
}

fn lasting(text: &str) -> Result<(String, Duration)> {
    let (task, time) = assignment(text).map_err(|_| Error::usage("write it like fetch=2h"))?;
    Ok((task, duration::parse(&time)?))
}

fn outage(text: &str) -> Result<(String, Range<Duration>)> {
    let (destination, span) = assignment(text).map_err(|_| Error::usage("say for how long, as in bank=3h"))?;
    let (from, until) = span.split_once("..").unwrap_or(("0s", &span));
    let span = duration::parse(from)?..duration::parse(until)?;
    if span.is_empty() {
        return Err(Error::usage("it must end after it begins; both count from the start, as in bank=10m..3h"));
    }
    Ok((destination, span))
}
