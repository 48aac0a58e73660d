//! Which run a request stands for. The same pipeline, logical time and params are always the same run.

use jiff::{Timestamp, ToSpan, civil::Date};
use recoup_store::Run;

use crate::{Error, Map, Pipeline, Project, Result, RunState, Value, unknown_name};

/// A pipeline, a date and params.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunRequest {
    /// The pipeline's name.
    pub pipeline: String,
    /// A day such as `2026-03-31`, or an instant with its offset. By default today, in the pipeline's zone.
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
        self.resolve(project, Timestamp::UNIX_EPOCH).map(drop)
    }

    pub(super) fn resolve(&self, project: &Project, now: Timestamp) -> Result<Run> {
        let unknown = || Error::usage(unknown_name("pipeline", &self.pipeline, project.pipelines.keys()));
        let pipeline = project.pipelines.get(&self.pipeline).ok_or_else(unknown)?;
        let (params, zone) = (self.all_params(pipeline)?, &pipeline.timezone);
        let malformed = |_| {
            let text = self.date.as_deref().unwrap_or_default();
            Error::usage(format!("`{text}` is not a date; write it like 2026-03-31 or 2026-03-31T09:00:00+09:00"))
        };
        let midnight = |day: Date| zone.to_timestamp(day.into());
        let logical_time = match self.date.as_deref() {
            None => midnight(zone.to_datetime(now).date()),
            Some(day) if day.len() <= "2026-03-31".len() => day.parse().and_then(midnight),
            Some(instant) => {
                instant.parse::<Timestamp>().and_then(|time| Timestamp::from_microsecond(time.as_microsecond()))
            }
        }
        .map_err(malformed)?;
        let local = zone.to_datetime(logical_time);
        let day_before = local.checked_sub(1.day()).and_then(|time| zone.to_timestamp(time)).map_err(malformed)?;

        let mut sorted = params.clone();
        sorted.sort_keys();
        let identity = Value::List(vec![self.pipeline.as_str().into(), logical_time.into(), sorted.into()]);
        let digest = blake3::hash(identity.to_json().as_bytes()).to_hex();
        Ok(Run {
            id: format!("{}-{}-{}", self.pipeline, local.date(), &digest[..10]),
            pipeline: self.pipeline.clone(),
            state: RunState::Queued,
            logical_time,
            date: local.date(),
            interval: (day_before, logical_time),
            params,
            cancel_requested: false,
            error: None,
            started_at: now,
            ended_at: None,
        })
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
