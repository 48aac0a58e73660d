//! Listings. They change nothing, and never wait for a writer.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use jiff::{Timestamp, civil::Date};
use recoup_store::{Item, Scales};
use serde::{Serialize, Serializer};

use crate::{
    Attempt, AuditEntry, Backlog, Cause, Decimal, Engine, Error, ItemFilter, ItemState, Map, Pruned, Result, RunFilter,
    RunState, Skip, SkipFilter, Value, dispatch::read_row, engine::read, run::plain,
};

/// A run in a list.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RunSummary {
    /// The run's id.
    pub run: String,
    /// The pipeline's name.
    pub pipeline: String,
    /// Where it stands.
    pub state: RunState,
    /// The logical date.
    pub date: Date,
    /// Every param.
    #[serde(serialize_with = "plain")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub params: Map,
    /// When it first started.
    pub started_at: Timestamp,
    /// When it last ended.
    pub ended_at: Option<Timestamp>,
    /// Why it failed.
    pub error: Option<String>,
    /// The time that it stands for.
    pub logical_time: Timestamp,
    /// The other run or the turn that it waits for.
    pub waiting_for: Option<String>,
    /// What retention has removed of it.
    pub pruned: Option<Pruned>,
    /// For [`Engine::cancel`]. It changes when the state does.
    pub version: i64,
}

/// An item in a list.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ItemSummary {
    /// Its number.
    pub id: i64,
    /// Where it goes.
    pub destination: String,
    /// Unique for its destination, across all runs.
    pub key: String,
    /// What the provider knows it by.
    pub idempotency_key: String,
    /// Where it stands.
    pub state: ItemState,
    /// Why it is critical.
    pub cause: Option<Cause>,
    /// Whether it may have been applied without our knowing.
    pub in_doubt: bool,
    /// The money that it moves.
    pub amount: Option<Decimal>,
    /// The decimal places of `amount`, if that is in minor units.
    pub scale: Option<u32>,
    /// Failures that have spent a retry, while it is open.
    pub failures: u32,
    /// When it is next sent or looked up.
    pub next_attempt: Option<Timestamp>,
    /// What last went wrong, while it is open.
    pub last_error: Option<String>,
    /// Rises with each change, while it is open.
    pub version: i64,
    /// What is sent.
    #[serde(serialize_with = "plain_value")]
    pub body: Value,
    /// Whether retention has removed its body, row and history.
    pub pruned: bool,
    /// When it was released.
    pub created_at: Timestamp,
}

/// All that is known of an item.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ItemDetail {
    /// What a list shows.
    #[serde(flatten)]
    pub item: ItemSummary,
    /// The run that released it.
    pub run: Option<String>,
    /// The task that released it.
    pub task: Option<String>,
    /// The row that it came from.
    #[serde(serialize_with = "plain")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub row: Map,
    /// Its history, oldest first.
    pub attempts: Vec<Attempt>,
}

/// An event, with what it carries.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EventDetail {
    /// What a list shows.
    #[serde(flatten)]
    pub record: crate::EventRecord,
    /// Its headers, as JSON text.
    pub headers: Option<String>,
    /// Its payload, if that is text.
    pub payload: Option<String>,
    /// Its payload otherwise.
    pub payload_base64: Option<String>,
}

impl From<recoup_store::Run> for RunSummary {
    fn from(run: recoup_store::Run) -> Self {
        Self {
            version: run.version(),
            run: run.id,
            pipeline: run.pipeline,
            state: run.state,
            date: run.date,
            params: run.params,
            started_at: run.started_at,
            ended_at: run.ended_at,
            error: run.error,
            logical_time: run.logical_time,
            waiting_for: run.waiting_for,
            pruned: run.pruned,
        }
    }
}

impl ItemSummary {
    /// Its amount as people write it.
    pub fn money(&self) -> Option<Decimal> {
        self.amount.map(|amount| crate::as_money(amount, self.scale))
    }
}

impl Engine {
    /// The runs that match, newest first.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        Ok(read!(self.0, |tx| tx.runs(filter).await)?.into_iter().map(|run| self.0.unlisted().run(run)).collect())
    }

    /// The items that match, by id.
    ///
    /// # Errors
    /// If the filter names no run that exists, or the store fails.
    pub async fn items(&self, filter: &ItemFilter) -> Result<Vec<ItemSummary>> {
        if let Some(run) = &filter.run {
            self.0.find_run(run).await?;
        }
        let (items, scales) = read!(self.0, |tx| Ok((tx.items(filter).await?, tx.scales().await?)))?;
        items
            .into_iter()
            .map(|mut item| self.0.unlisted().item(&mut item, &mut []).and_then(|()| summarise(item, &scales)))
            .collect()
    }

    /// One item, with its history.
    ///
    /// # Errors
    /// If there is no such item, or the store fails.
    pub async fn item(&self, id: i64) -> Result<ItemDetail> {
        let filter = ItemFilter { ids: vec![id], ..ItemFilter::default() };
        read!(self.0, snapshot, |tx| {
            let mut item =
                tx.items(&filter).await?.pop().ok_or_else(|| Error::not_found(format!("there is no item {id}")))?;
            let (run, task) = match item.release {
                Some(release) => tx.release(release).await.map(|release| (Some(release.run), Some(release.task)))?,
                None => (None, None),
            };
            let mut attempts = tx.attempts(id).await?;
            self.0.unlisted().item(&mut item, &mut attempts)?;
            Ok(ItemDetail { row: read_row(&item)?, item: summarise(item, &tx.scales().await?)?, run, task, attempts })
        })
    }

    /// The decimal places of each destination's amounts.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn scales(&self) -> Result<Scales> {
        read!(self.0, |tx| tx.scales().await)
    }

    /// The skipped rows that match.
    ///
    /// # Errors
    /// If there is no such run, its skipped rows are pruned, or the store fails.
    pub async fn skips(&self, filter: &SkipFilter) -> Result<Vec<Skip>> {
        if self.pruned_of(&filter.run).await? == Some(Pruned::Details) {
            return Err(Error::not_found(Pruned::Details.in_words()));
        }
        Ok(read!(self.0, |tx| tx.skips(filter).await)?.into_iter().map(|skip| self.0.unlisted().skip(skip)).collect())
    }

    /// One event, in a form that can be shown.
    ///
    /// # Errors
    /// If there is no such event, or the store fails.
    pub async fn event_detail(&self, id: i64) -> Result<EventDetail> {
        let (record, event) = self.event(id).await?;
        let payload = event.text().map(str::to_owned);
        let payload_base64 = payload.is_none().then(|| BASE64_STANDARD.encode(&event.payload));
        Ok(EventDetail { record, headers: event.headers.clone(), payload, payload_base64 })
    }

    /// The events that are not delivered.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn event_backlog(&self) -> Result<Backlog> {
        let all = recoup_store::Topics { routes: Vec::new(), rest: true };
        read!(self.0, |tx| tx.backlog(recoup_store::Queue::Outbox, &all, None).await)
    }

    /// The last operator commands, newest first.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn audit_trail(&self, limit: usize) -> Result<Vec<AuditEntry>> {
        let entries = read!(self.0, |tx| tx.audit_trail(limit).await)?;
        Ok(entries.into_iter().map(|entry| self.0.unlisted().audit_entry(entry)).collect())
    }
}

fn summarise(item: Item, scales: &Scales) -> Result<ItemSummary> {
    Ok(ItemSummary {
        scale: scales.of([&item.destination]),
        id: item.id,
        body: item.read_body()?,
        pruned: item.is_pruned(),
        destination: item.destination,
        key: item.key,
        idempotency_key: item.idempotency_key,
        state: item.delivery.state,
        cause: item.delivery.cause,
        in_doubt: item.delivery.is_in_doubt(),
        amount: item.amount,
        failures: item.delivery.failures,
        next_attempt: item.delivery.due,
        last_error: item.last_error,
        version: item.version,
        created_at: item.created_at,
    })
}

fn plain_value<S: Serializer>(value: &Value, out: S) -> Result<S::Ok, S::Error> {
    value.as_json().serialize(out)
}
