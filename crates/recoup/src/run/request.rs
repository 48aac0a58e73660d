//! Which run a request stands for. The same pipeline, logical time and params are always the same run.

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use recoup_store::Run;

use crate::{Clock, Error, Map, Pipeline, Project, Result, Value, unknown_name};

/// A pipeline, a date and params.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunRequest {
    /// The pipeline's name.
    pub pipeline: String,
    /// A day such as `2026-03-31`, or an instant with its offset. By default today, in the pipeline's zone.
    ///
    /// A day stands for its first fire, or for its midnight if there is no schedule.
    pub date: Option<String>,
    /// Params that differ from their defaults. Text is read as the default's type.
    pub params: Map,
}

impl RunRequest {
    /// Today's run, with default params.
    pub fn new(pipeline: &str) -> Self {
        Self { pipeline: pipeline.to_owned(), ..Self::default() }
    }

    /// The run for this day or instant.
    #[must_use]
    pub fn date(mut self, date: &str) -> Self {
        self.date = Some(date.to_owned());
        self
    }

    /// Sets a param.
    #[must_use]
    pub fn param(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Finds a mistake in the request without touching the store.
    ///
    /// # Errors
    /// If the pipeline or a param is unknown, a param is missing or of the wrong type, or the date is malformed.
    pub fn check(&self, project: &Project) -> Result<()> {
        self.resolve(project, project.clock.as_ref().map_or_else(Timestamp::now, Clock::now)).map(drop)
    }

    pub(crate) fn names_a_day(&self) -> bool {
        self.date.as_deref().is_none_or(is_day)
    }

    pub(crate) fn resolve(&self, project: &Project, now: Timestamp) -> Result<Run> {
        let pipeline = project.pipeline_named(&self.pipeline)?;
        let zone = &pipeline.timezone;
        let today = zone.to_datetime(now).date().to_string();
        let (start, end) = span(self.date.as_deref().unwrap_or(&today), zone)?;
        let logical_time = match &pipeline.schedule {
            Some(schedule) if start < end => {
                schedule.cron.from(zone, start).next().filter(|fire| *fire <= end).ok_or_else(|| {
                    let (day, before) = (zone.to_datetime(start).date(), schedule.cron.before(zone, start));
                    let hint =
                        before.map(|fire| format!("; the last day that has is {}", zone.to_datetime(fire).date()));
                    let hint = hint.unwrap_or_default();
                    Error::usage(format!(
                        "{day} has no fire of `{}`{hint}. Give such a day, or an instant",
                        schedule.cron
                    ))
                })?
            }
            _ => start,
        };
        self.run_at(pipeline, logical_time, now)
    }

    /// The run for this logical time, whatever the request's date.
    pub(crate) fn run_at(&self, pipeline: &Pipeline, logical_time: Timestamp, now: Timestamp) -> Result<Run> {
        let (params, zone) = (self.all_params(pipeline)?, &pipeline.timezone);
        let local = zone.to_datetime(logical_time);
        let before = match &pipeline.schedule {
            Some(schedule) => schedule.cron.before(zone, logical_time),
            None => local.checked_sub(1.day()).and_then(|time| zone.to_timestamp(time)).ok(),
        };
        let before = before.ok_or_else(|| Error::usage(format!("{logical_time} is too early for a run")))?;

        let mut sorted = params.clone();
        sorted.sort_keys();
        let identity = Value::List(vec![self.pipeline.as_str().into(), logical_time.into(), sorted.into()]);
        let digest = blake3::hash(identity.to_json().as_bytes()).to_hex();
        let id = format!("{}-{}-{}", self.pipeline, local.date(), &digest[..10]);
        Ok(Run { params, ..Run::new(&id, &self.pipeline, local.date(), (before, logical_time), now) })
    }

    fn all_params(&self, pipeline: &Pipeline) -> Result<Map> {
        if let Some(name) = self.params.keys().find(|name| !pipeline.params.contains_key(*name)) {
            return Err(Error::usage(unknown_name("param", name, pipeline.params.keys())));
        }
        let choose = |(name, default): (&crate::Text, &Value)| {
            let value = match self.params.get(name) {
                Some(Value::Text(text)) => {
                    default.parse_like(text).map_err(|error| error.context(format!("param `{name}`")))?
                }
                Some(value) => value.clone(),
                None if default.is_null() => {
                    return Err(Error::usage(format!("the param `{name}` has no default; add --param {name}=…")));
                }
                None => default.clone(),
            };
            // 1.50 and 1.5 must not be two runs.
            Ok((name.clone(), if let Value::Decimal(number) = value { number.normalize().into() } else { value }))
        };
        pipeline.params.iter().map(choose).collect()
    }
}

impl Project {
    /// The pipeline of this name.
    ///
    /// # Errors
    /// If there is none, with the name that may have been meant.
    pub fn pipeline_named(&self, name: &str) -> Result<&Pipeline> {
        self.pipelines.get(name).ok_or_else(|| Error::not_found(unknown_name("pipeline", name, self.pipelines.keys())))
    }
}

impl Pipeline {
    /// Reads a day, as its midnight in the pipeline's zone, or an instant with its offset.
    ///
    /// # Errors
    /// If `text` is neither.
    pub fn time(&self, text: &str) -> Result<Timestamp> {
        Ok(span(text, &self.timezone)?.0)
    }

    /// An instant with the offset of the pipeline's zone, as [`Pipeline::time`] reads it.
    pub fn local_time(&self, time: Timestamp) -> String {
        time.display_with_offset(self.timezone.to_offset(time)).to_string()
    }
}

fn is_day(text: &str) -> bool {
    text.len() <= "2026-03-31".len()
}

/// The first and last microsecond of a day, or an instant twice.
pub(crate) fn span(text: &str, zone: &TimeZone) -> Result<(Timestamp, Timestamp)> {
    let midnight = |day: Date| zone.to_timestamp(day.into());
    let of_day = |day: Date| Ok((midnight(day)?, midnight(day.tomorrow()?)?.checked_sub(1.microsecond())?));
    let of_instant = |time: Timestamp| Timestamp::from_microsecond(time.as_microsecond()).map(|time| (time, time));
    let span = if is_day(text) { text.parse().and_then(of_day) } else { text.parse().and_then(of_instant) };
    span.map_err(|_| {
        Error::usage(format!("`{text}` is not a date; write it like 2026-03-31 or 2026-03-31T09:00:00+09:00"))
    })
}
