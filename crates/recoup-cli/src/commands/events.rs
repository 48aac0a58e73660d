//! `recoup events`, and its commands.

use recoup::{EventDetail, EventFilter, EventRecord, EventStatus, counted, operate::EventCommand};
use serde_json::json;

use super::orders::suggest_relay;
use crate::{
    args::events::{Command, Events, Filter, List, Selection},
    exit::{Exit, Failure, Result},
    output::{Cell, Listed, Listing, PAGE, Table, Tone, words},
    session::Session,
};

pub(super) async fn dispatch(session: &mut Session, args: Events) -> Result {
    match args.into_command(Command::List, "events retry --key 42")? {
        Command::List(args) => list(session, args).await,
        Command::Show { id } => show(session, id).await,
        Command::Retry(selection) => decide(session, selection, EventCommand::Retry).await,
        Command::Discard(selection) => decide(session, selection, EventCommand::Discard).await,
        Command::Replay { selection, new_ids } => decide(session, selection, EventCommand::Replay { new_ids }).await,
    }
}

async fn list(session: &mut Session, args: List) -> Result {
    let engine = session.read_if_any().await?;
    let (mut filter, mut left) = (EventFilter::from(args.filter), args.limit.unwrap_or(usize::MAX));
    let (mut listing, mut any_critical) = (Listing::new(&mut session.out), false);
    while let Some(engine) = engine.as_ref().filter(|_| left > 0) {
        filter.limit = Some(left.min(PAGE));
        let page = engine.events(&filter).await?;
        any_critical |= page.iter().any(|event| event.status == EventStatus::Critical);
        let goes_on = listing.page(&page) && page.len() == PAGE;
        (left, filter.after) = (if goes_on { left - PAGE } else { 0 }, page.last().map(|event| event.id));
    }
    listing.end();
    if let Some(engine) = &engine {
        session.out.flush();
        tell_of_pruning(engine, &filter).await?;
    }
    if any_critical {
        session.suggest("Once the cause is mended:", "events retry --why REASON");
    }
    Ok(Exit::Success)
}

async fn show(session: &mut Session, id: i64) -> Result {
    let engine = session.read().await?;
    let detail = engine.event_detail(id).await?;
    if session.out.is_json() {
        session.out.json(&detail);
    }
    let EventDetail { record, headers, payload, payload_base64: encoded, .. } = detail;
    let [written, sent, next] =
        [Some(record.created_at), record.sent_at, record.next_attempt].map(|at| at.map(words::time));
    let mut facts = Table::default();
    facts.row(["event".to_owned(), id.to_string()]);
    facts.row(["state".into(), status(record.status)]);
    let known = [
        ("last error", record.last_error.as_deref()),
        ("attempts", Some(&record.attempts.to_string())),
        ("next attempt", next.as_deref()),
        ("event id", Some(&record.event_id)),
        ("topic", Some(&record.topic)),
        ("key", record.key.as_deref()),
        ("run", record.run.as_deref()),
        ("from outbox", record.feed.as_deref()),
        ("written", written.as_deref()),
        ("sent", sent.as_deref()),
        ("headers", headers.as_deref()),
        ("payload", payload.as_deref()),
        ("payload in base64", encoded.as_deref()),
    ];
    known.into_iter().filter_map(|(name, value)| Some([name, value?])).for_each(|row| facts.row(row));
    facts.print(&mut session.out);
    if record.status == EventStatus::Critical {
        session.out.line("");
        session.suggest("Once the cause is mended:", &format!("events retry {id} --why REASON"));
        session.suggest("To give it up, and let its key go on:", &format!("events discard {id} --why REASON"));
    }
    if let Some(earlier) = holding_back(&engine, &record).await? {
        session.out.line("");
        session.suggest("It waits behind a failing event of its key:", &format!("events show {earlier}"));
    }
    Ok(Exit::Success)
}

/// The oldest failing or critical event that an untried one must not overtake.
async fn holding_back(engine: &recoup::Engine, event: &EventRecord) -> Result<Option<i64>> {
    if event.status != EventStatus::Init || event.key.is_none() {
        return Ok(None);
    }
    let (statuses, key) = (vec![EventStatus::Failed, EventStatus::Critical], event.key.clone());
    let filter = EventFilter { statuses, key, before: Some(event.id), limit: Some(1), ..EventFilter::default() };
    Ok(engine.events(&filter).await?.first().map(|earlier| earlier.id))
}

async fn decide(session: &mut Session, selection: Selection, command: EventCommand) -> Result {
    let filter = EventFilter { ids: selection.ids, ..selection.filter.into() };
    if filter == EventFilter::default() && command != EventCommand::Retry {
        return Err(Failure::usage("say which events: give their ids, or a filter such as --topic, --key or --since"));
    }
    let (order, engine) = (selection.intent.order()?, session.open(session.project()?).await?);
    let (done, takes) = match command {
        EventCommand::Retry => ("tried again", "failing and critical events"),
        EventCommand::Discard => ("left unsent", "failing and critical events, and others with `--state init`"),
        EventCommand::Replay { .. } => ("sent again", "sent events, and others with `--state discarded`"),
    };
    if matches!(command, EventCommand::Replay { .. }) {
        tell_of_pruning(&engine, &filter).await?;
    }
    let count = engine.operate_events(&filter, command, order.as_ref()).await?;
    let mut text = format!("{} {} be {done}.", counted(count, "event"), if order.is_some() { "will" } else { "would" });
    let missed = count < filter.ids.len() as u64;
    if count == 0 || missed {
        text += &format!(" This command takes {takes}.");
    }
    session.out.either(&json!({ "dry_run": order.is_none(), "changed": count }), &text);
    if order.is_some() && count > 0 {
        suggest_relay(session);
    }
    Ok(if missed { Exit::Failed } else { Exit::Success })
}

/// Says so if the filter reaches back to where events are missing.
async fn tell_of_pruning(engine: &recoup::Engine, filter: &EventFilter) -> Result<()> {
    let only_open = !filter.statuses.is_empty() && filter.statuses.iter().all(|it| EventStatus::OPEN.contains(it));
    if let Some(before) =
        engine.events_pruned_before().await?.filter(|before| !only_open && filter.since < Some(*before))
    {
        crate::output::say(&format!(
            "Events that were sent or discarded before {} have been pruned.",
            words::time(before)
        ));
    }
    Ok(())
}

impl From<Filter> for EventFilter {
    fn from(Filter { state, topic, key, event_id, since, until }: Filter) -> Self {
        Self { statuses: state, topic, key, event_id, since, until, ..Self::default() }
    }
}

fn status(status: EventStatus) -> Cell {
    Cell::from(status.as_str()).toned(match status {
        EventStatus::Sent => Tone::Good,
        EventStatus::Critical => Tone::Bad,
        _ => Tone::Notable,
    })
}

impl Listed for EventRecord {
    const PLURAL: &str = "events";
    const HEADING: &[&str] = &["id", "state", "written", "topic", "key", "last error"];

    fn cells(&self) -> Vec<Cell> {
        let [key, error] = [&self.key, &self.last_error].map(|text| Cell::from(text.as_deref().unwrap_or_default()));
        let (id, written) = (Cell::from(self.id.to_string()).right(), words::time(self.created_at).into());
        vec![id, status(self.status), written, Cell::from(&self.topic), key, error.shortened()]
    }
}
