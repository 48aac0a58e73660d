//! `recoup incidents` and `recoup alerts`, and their commands.

use recoup::{Engine, EventStatus, Incident, IncidentFilter, IncidentState, Undelivered, counted, grouped};
use serde_json::json;

use super::orders::suggest_relay;
use crate::{
    args::incidents::{Alerts, Command, Incidents, List, Seen},
    exit::{Exit, Result},
    output::{Cell, Listed, Listing, Table, Tone, say, say_warning, words},
    session::{Session, order},
};

pub(super) async fn dispatch(session: &mut Session, args: Incidents) -> Result {
    match args.command.unwrap_or(Command::List(args.list)) {
        Command::List(args) => list(session, args).await,
        Command::Show { id } => show(session, id).await,
        Command::Ack(Seen { id, version, reason }) => {
            let order = order(&reason.why)?;
            let engine = session.open(session.project()?).await?;
            let incident = engine.acknowledge(id, version, &order).await?;
            let text = format!("Incident {id} is acknowledged. It reminds no more, and a new failure pages again.");
            session.out.either(&incident, &text);
            // PagerDuty escalates until it hears of this.
            if !engine.undelivered_alerts(None, 1).await?.is_empty() {
                suggest_relay(session);
            }
            Ok(Exit::Success)
        }
        Command::Close(Seen { id, version, reason }) => {
            let order = order(&reason.why)?;
            session.open(session.project()?).await?.close_incident(id, version, &order).await?;
            session.out.either(&json!({ "closed": id }), &format!("Incident {id} is closed."));
            suggest_relay(session);
            Ok(Exit::Success)
        }
    }
}

pub(super) async fn alerts(session: &mut Session, command: Option<Alerts>, limit: usize) -> Result {
    match command {
        Some(Alerts::Test { destination }) => return test(session, destination.as_deref()).await,
        Some(Alerts::Retry(reason)) => {
            let order = order(&reason.why)?;
            let count = session.open(session.project()?).await?.retry_alerts(&order).await?;
            session.out.either(&json!({ "retried": count }), &format!("Made {} due.", counted(count, "alert")));
            suggest_relay(session);
        }
        None => {
            let alerts = undelivered(session.read_if_any().await?.as_ref(), limit + 1).await?;
            let mut listing = Listing::new(&mut session.out);
            listing.page(&alerts[..limit.min(alerts.len())]);
            listing.end();
            if alerts.len() > limit {
                say(&format!("These are the oldest {limit}. Raise --limit for more."));
            }
            if alerts.iter().any(|alert| alert.status == EventStatus::Critical) {
                session.suggest("Once the cause is mended:", "alerts retry --why REASON");
            }
        }
    }
    Ok(Exit::Success)
}

async fn list(session: &mut Session, args: List) -> Result {
    let (engine, limit) = (session.read_if_any().await?, args.newest.limit as usize);
    let states = if args.all || !args.state.is_empty() { args.state } else { IncidentFilter::unresolved().states };
    let mut incidents = match &engine {
        Some(engine) => {
            engine.incidents(&IncidentFilter { states, limit: Some(limit + 1), ..Default::default() }).await?
        }
        None => Vec::new(),
    };
    if !session.out.is_json() {
        incidents.iter_mut().for_each(|incident| incident.summary = session.with_config(&incident.summary));
    }
    Listing::newest(&mut session.out, &incidents, limit);
    let failing = undelivered(engine.as_ref(), limit).await?.into_iter();
    if let Some((name, error)) = failing.filter_map(|alert| Some((alert.destination, alert.last_error?))).next() {
        say_warning(&session.with_config(&format!("an alert has not reached `{name}`: {error}. See `recoup alerts`.")));
    }
    Ok(Exit::Success)
}

async fn show(session: &mut Session, id: i64) -> Result {
    let detail = session.read().await?.incident(id).await?;
    let (incident, out) = (&detail.incident, &mut session.out);
    if out.is_json() {
        out.json(&detail);
    }
    out.toned(Tone::Heading, &incident.title);
    let by = |at, by: &Option<String>| format!("{}, {}", words::time(at), by.as_deref().unwrap_or_default());
    let paged = incident.paged.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let mut facts = Table::default();
    facts.row(["incident".to_owned(), format!("{id} ({}), version {}", incident.cause, incident.version)]);
    facts.row(["state".into(), state(incident.state)]);
    let known = [
        ("extent", detail.extent.clone()),
        ("since", words::time(incident.opened_at)),
        ("occurrences", format!("{}, the last at {}", grouped(incident.occurrences), words::time(incident.last_at))),
        ("latest", session.with_config(&incident.summary)),
        ("last error", detail.last_error.clone().unwrap_or_default()),
        ("runs", detail.runs.join(", ")),
        ("paged", if paged.is_empty() { "nobody".to_owned() } else { paged }),
        ("acknowledged", incident.acknowledged_at.map(|at| by(at, &incident.acknowledged_by)).unwrap_or_default()),
        ("closed", incident.resolved_at.map(|at| by(at, &incident.resolution)).unwrap_or_default()),
        ("console", detail.link.clone()),
    ];
    known.iter().filter(|(_, fact)| !fact.is_empty()).for_each(|(name, fact)| facts.row([*name, fact]));
    facts.print(&mut session.out);
    if let Some(fix) = detail.fix.as_deref().and_then(|fix| fix.strip_prefix("recoup ")) {
        session.out.line("");
        session.suggest("Once the cause is mended:", fix);
    }
    if incident.state == IncidentState::Open {
        session.suggest("To stop the reminders:", &format!("incidents ack {id} --why REASON"));
    }
    Ok(Exit::Success)
}

async fn test(session: &mut Session, destination: Option<&str>) -> Result {
    let order = order("a test from the command line")?;
    let answers = session.connect(session.project()?).await?.send_test_page(destination, &order).await?;
    if session.out.is_json() {
        session.out.json(&answers);
    }
    let mut table = Table::new(["destination", "page", "answer"]);
    for answer in &answers {
        let (word, tone) = if answer.delivered { ("delivered", Tone::Good) } else { ("failed", Tone::Bad) };
        table.row([Cell::from(&answer.destination), Cell::from(word).toned(tone), Cell::from(&answer.answer)]);
    }
    table.print(&mut session.out);
    Ok(if answers.iter().all(|answer| answer.delivered) { Exit::Success } else { Exit::Failed })
}

async fn undelivered(engine: Option<&Engine>, limit: usize) -> Result<Vec<Undelivered>> {
    let Some(engine) = engine else { return Ok(Vec::new()) };
    Ok(engine.undelivered_alerts(None, limit).await?)
}

fn state(state: IncidentState) -> Cell {
    Cell::from(state.as_str()).toned(match state {
        IncidentState::Open => Tone::Bad,
        IncidentState::Acknowledged => Tone::Notable,
        IncidentState::Closed => Tone::Plain,
    })
}

impl Listed for Incident {
    const PLURAL: &str = "incidents";
    const HEADING: &[&str] = &["id", "state", "about", "opened", "times", "summary"];

    fn cells(&self) -> Vec<Cell> {
        let (id, times) = (Cell::from(self.id.to_string()).right(), Cell::number(Some(self.occurrences)));
        let opened = words::time(self.opened_at).into();
        vec![id, state(self.state), Cell::from(&self.cause), opened, times, Cell::from(&self.summary)]
    }
}

impl Listed for Undelivered {
    const PLURAL: &str = "undelivered alerts";
    const HEADING: &[&str] = &["to", "state", "written", "action", "about", "last error"];

    fn cells(&self) -> Vec<Cell> {
        let Self { destination, status, last_error, alert, .. } = self;
        let tone = if *status == EventStatus::Critical { Tone::Bad } else { Tone::Notable };
        vec![
            Cell::from(destination),
            Cell::from(status.as_str()).toned(tone),
            words::time(alert.at).into(),
            alert.action.as_str().into(),
            Cell::from(alert.title.as_ref().unwrap_or(&alert.summary)).shortened(),
            last_error.as_deref().unwrap_or_default().into(),
        ]
    }
}
