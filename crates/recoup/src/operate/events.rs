//! Listing events, and retrying, discarding and replaying them.

use recoup_store::{Event, EventFilter, EventPage, EventRecord, EventStatus, History, Queue, Tx, transact};

use super::Order;
use crate::{
    Engine, Error, Result, counted,
    engine::{Shared, read},
    incident::About,
};

const DISCARDS_AT_ONCE: usize = 10_000;

/// What to do with events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventCommand {
    /// Try failing and critical events now, with a fresh set of retries. With no filter, alerts too.
    Retry,
    /// Give up events, so that their keys go on. Unless the filter names states, only failing and critical ones.
    Discard,
    /// Append a copy of events. Unless the filter names states, only those that were sent.
    Replay {
        /// Whether the copies get ids of their own, so that an inbox applies them again.
        new_ids: bool,
    },
}

impl EventCommand {
    /// Its name, the states that it takes by default, and those that it can take.
    fn terms(self) -> (&'static str, &'static [EventStatus], &'static [EventStatus]) {
        const FAILING: &[EventStatus] = &[EventStatus::Failed, EventStatus::Critical];
        match self {
            Self::Retry => ("retry", FAILING, FAILING),
            Self::Discard => ("discard", FAILING, EventStatus::OPEN),
            Self::Replay { .. } => ("replay", &[EventStatus::Sent], &[EventStatus::Sent, EventStatus::Discarded]),
        }
    }
}

impl Engine {
    /// The events that match, oldest first. A filter that few sent events pass reads all of them.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn events(&self, filter: &EventFilter) -> Result<Vec<EventRecord>> {
        let records = read!(self.0, |tx| tx.events(Queue::Outbox, filter).await)?;
        Ok(records.into_iter().map(|record| self.0.unlisted().event_record(record)).collect())
    }

    /// The newest events that match, before [`EventFilter::before`]. It is quick however many the store holds.
    ///
    /// A page searches up to 100,000 events, or 10,000 with a filter on their state. Go on from [`EventPage::next`].
    ///
    /// # Errors
    /// If the store fails.
    pub async fn event_page(&self, filter: &EventFilter) -> Result<EventPage> {
        let EventPage { events, next } = read!(self.0, |tx| tx.event_page(Queue::Outbox, filter).await)?;
        Ok(EventPage {
            events: events.into_iter().map(|record| self.0.unlisted().event_record(record)).collect(),
            next,
        })
    }

    /// One event, with its payload and headers.
    ///
    /// # Errors
    /// If there is no such event, or the store fails.
    pub async fn event(&self, id: i64) -> Result<(EventRecord, Event)> {
        let record = self.events(&EventFilter { ids: vec![id], ..EventFilter::default() }).await?.pop();
        let content = read!(self.0, |tx| tx.load_events(Queue::Outbox, &[id]).await)?
            .pop()
            .map(|(event, _)| self.0.unlisted().event(event));
        match record.zip(content) {
            Some(event) => Ok(event),
            None => read!(self.0, |tx| Err(
                crate::retention::missing(tx, History::Events(Queue::Outbox), "event", id).await
            )),
        }
    }

    /// Applies a command to the events that match, and gives their number. Without an order it only counts.
    ///
    /// # Errors
    /// If the filter names a state that the command cannot take, or the store fails.
    pub async fn operate_events(
        &self,
        filter: &EventFilter,
        command: EventCommand,
        order: Option<&Order>,
    ) -> Result<u64> {
        let (shared, (name, usual, possible)) = (&self.0, command.terms());
        if let Some(status) = filter.statuses.iter().find(|status| !possible.contains(status)) {
            let possible: Vec<_> = possible.iter().map(|status| status.as_str()).collect();
            return Err(Error::usage(format!("cannot {name} a `{status}` event, only `{}`", possible.join("`, `"))));
        }
        let everything = command == EventCommand::Retry && *filter == EventFilter::default();
        let queues = if everything { &[Queue::Outbox, Queue::Alerts][..] } else { &[Queue::Outbox] };
        let statuses = if filter.statuses.is_empty() { usual } else { &filter.statuses };
        let filter = &EventFilter { statuses: statuses.to_vec(), ..filter.clone() };
        let Some(order) = order else {
            let mut count = 0;
            for queue in queues {
                count += read!(shared, |tx| tx.count_events(*queue, filter).await)?;
            }
            return Ok(count);
        };
        let count = transact!(shared.node().await?.step(), |tx| {
            let mut count = 0;
            for queue in queues {
                count += match command {
                    EventCommand::Retry => tx.retry_events(*queue, filter, shared.clock.now()).await?,
                    EventCommand::Discard => discard(tx, filter).await?,
                    EventCommand::Replay { new_ids } => tx.replay_events(*queue, filter, new_ids).await?,
                };
            }
            let flag = if command == (EventCommand::Replay { new_ids: true }) { " --new-ids" } else { "" };
            let target = format!("{}: {}", counted(count, "event"), describe(filter));
            tx.audit(&order.entry(shared, &format!("events {name}{flag}"), target)).await?;
            close_incident_if_over(shared, tx).await.map(|()| count)
        })?;
        shared.new_events.send_replace(());
        Ok(count)
    }
}

async fn discard(tx: &mut Tx, filter: &EventFilter) -> Result<u64> {
    let (mut page, mut count) = (EventFilter { limit: Some(DISCARDS_AT_ONCE), ..filter.clone() }, 0);
    while let rows @ [_, ..] = &tx.discard_events(Queue::Outbox, &page).await?[..] {
        count += rows.len() as u64;
        page.after = rows.iter().copied().max();
    }
    Ok(count)
}

async fn close_incident_if_over(shared: &Shared, tx: &mut Tx) -> Result<()> {
    match tx.lock_incident(&About::Events.to_string()).await? {
        Some(incident) if !tx.has_critical_events().await? => {
            shared.resolve(tx, incident, "No event is critical any more.").await
        }
        _ => Ok(()),
    }
}

fn describe(filter: &EventFilter) -> String {
    let ids = filter.ids.iter().map(|id| format!("id {id}"));
    let states = filter.statuses.iter().map(|status| status.to_string());
    let texts = [("event id", &filter.event_id), ("topic", &filter.topic)];
    let texts = texts.into_iter().filter_map(|(name, text)| Some(format!("{name} {}", text.as_ref()?)));
    // Under this name it is masked, if keys are.
    let texts = texts.chain(filter.key.iter().map(|key| format!("partition_key={key:?}")));
    let times = [("since", filter.since), ("until", filter.until)];
    let times = times.into_iter().filter_map(|(name, time)| Some(format!("{name} {}", time?)));
    let ids = ids.chain(filter.before.map(|id| format!("before id {id}")));
    ids.chain(texts).chain(times).chain(states).collect::<Vec<_>>().join(", ")
}
