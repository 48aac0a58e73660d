//! What an incident amounts to now, read from the store. Pages and the console say the same.

use recoup_core::in_minor_units;
use recoup_store::{Concerned, ItemGroup, Queue, Tx};
use serde::Serialize;

use super::watch::undelivered;
use crate::{
    About, Cause, Decimal, Engine, Error, Incident, IncidentFilter, IncidentState, ItemFilter, Result, RunState,
    Scales, as_money, counted,
    engine::{Shared, read},
    grouped,
};

const MOST_RUNS: usize = 20;
const MOST_MISSED_FIRES: usize = 1000;

/// An incident with its present extent. A closed one has none.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct IncidentDetail {
    /// What a list shows, with `about`, `title` and `opened_at`.
    #[serde(flatten)]
    pub incident: Incident,
    /// How many of `unit` it concerns now.
    pub count: u64,
    /// What is counted: `run`, `item`, `event`, `submission` or `alert`.
    pub unit: &'static str,
    /// The money in the open items that it concerns, if any has an amount.
    pub amount: Option<Decimal>,
    /// The decimal places of `amount`, if that is in minor units.
    pub scale: Option<u32>,
    /// Both in words.
    pub extent: String,
    /// What last went wrong.
    pub last_error: Option<String>,
    /// The ids of up to 20 of the runs concerned, newest first.
    pub runs: Vec<String>,
    /// The command that fixes it, quoted for a shell. The operator puts a reason in place of `REASON`.
    pub fix: Option<String>,
    /// The outbox, if it is about a gap in change data capture that a person must accept.
    pub gap_in: Option<String>,
    /// Its page in the console.
    pub link: String,
}

/// Open items, and their money.
#[derive(Debug, Clone, Copy, Default)]
struct Owed {
    count: u64,
    money: Option<Decimal>,
    /// The decimal places that all of it is stored with.
    scale: Option<u32>,
}

impl Engine {
    /// The incidents that match, newest first.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn incidents(&self, filter: &IncidentFilter) -> Result<Vec<Incident>> {
        read!(self.0, |tx| tx.incidents(filter).await)
    }

    /// One incident, with how much it concerns now and what fixes it.
    ///
    /// # Errors
    /// If there is no such incident, or the store fails.
    pub async fn incident(&self, id: i64) -> Result<IncidentDetail> {
        read!(self.0, |tx| {
            let Some(incident) = tx.incident(id, false).await? else { return Err(no_such_incident(tx, id).await) };
            self.0.describe(tx, incident).await
        })
    }
}

pub(super) async fn no_such_incident(tx: &mut Tx, id: i64) -> Error {
    crate::retention::missing(tx, recoup_store::History::Incidents, "incident", id).await
}

impl Shared {
    pub(super) async fn describe(&self, tx: &mut Tx, incident: Incident) -> Result<IncidentDetail> {
        let (about, link) = (incident.about.clone(), self.link_to(&incident));
        let unit = match about.queue() {
            _ if matches!(about, About::Submissions(_)) => "submission",
            Some("items") => "item",
            Some("alerts") => "alert",
            Some(_) => "event",
            None => "run",
        };
        let (extent, runs) = (String::new(), Vec::new());
        let mut it = IncidentDetail {
            incident,
            count: 0,
            unit,
            amount: None,
            scale: None,
            extent,
            last_error: None,
            runs,
            fix: None,
            gap_in: None,
            link,
        };
        if it.incident.state == IncidentState::Closed {
            return Ok(it);
        }
        let name = about.destination().unwrap_or_default();
        match about {
            About::Unserved(_) => (it.extent, it.fix) = ("all that needs it".to_owned(), Some(command(&["nodes"]))),
            _ if unit == "run" => self.describe_runs(tx, &mut it).await?,
            About::Items(_) => self.describe_items(tx, &mut it, Concerned::Critical(name)).await?,
            About::Submissions(_) => {
                it.count = it.incident.occurrences;
                it.fix = Some(order(&["incidents", "close", &it.incident.id.to_string()]));
            }
            About::Feed(ref feed) => {
                it.last_error = it.incident.summary.split_once(super::LAST_ERROR).map(|(_, error)| error.to_owned());
                (it.extent, it.fix) = ("all of its new events".to_owned(), Some(command(&["migrate"])));
                if it.last_error.as_ref().is_some_and(|error| error.starts_with(crate::feed::GAP)) {
                    it.fix = Some(order(&["cdc", "resume", feed, "--existing-rows", "send"]));
                    it.gap_in = Some(feed.clone());
                }
            }
            About::Lag(_) => it.extent = "its new events, and its database's disk".to_owned(),
            About::Events => {
                (it.count, it.last_error) = tx.critical_events().await?;
                it.fix = Some(order(&["events", "retry"]));
            }
            _ if unit == "item" => self.describe_items(tx, &mut it, Concerned::UnderWay(name)).await?,
            _ if unit == "alert" => {
                let alerts = tx.events(Queue::Alerts, &undelivered(Some(name))).await?;
                it.count = alerts.len() as u64;
                it.last_error = alerts.into_iter().rev().find_map(|alert| alert.last_error);
                it.fix = Some(order(&["alerts", "retry"]));
            }
            _ => {
                let backlog = tx.backlog(Queue::Outbox, &self.topics(Queue::Outbox, |to| to == name), None).await?;
                (it.count, it.last_error) = (backlog.waiting, backlog.last_error);
                it.fix = Some(command(&["events", "--state", "init,send_fail"]));
            }
        }
        if it.extent.is_empty() {
            it.extent = counted(it.count, unit);
        }
        Ok(it)
    }

    /// A page goes out at the first critical item, when the figures that matter may still be those of the rest.
    pub(super) async fn add_what_may_follow(&self, tx: &mut Tx, it: &mut IncidentDetail) -> Result<()> {
        let About::Items(destination) = &it.incident.about else { return Ok(()) };
        let rest = Owed::of(&tx.item_groups(Concerned::UnderWay(destination)).await?, &tx.scales().await?);
        if rest.count > 0 {
            it.extent += &format!(" so far. Still under way, and may follow: {}", rest.in_words("item"));
        }
        Ok(())
    }

    async fn describe_runs(&self, tx: &mut Tx, it: &mut IncidentDetail) -> Result<()> {
        let Incident { cause, about, .. } = &it.incident;
        (it.count, it.runs) = tx.alarmed_runs(cause, MOST_RUNS).await?;
        let owed = Owed::of(&tx.item_groups(Concerned::OfAlarms(cause)).await?, &tx.scales().await?);
        if owed.count > 0 {
            (it.amount, it.scale) = (owed.amount(), owed.scale);
            it.extent = format!("{}, with {}", counted(it.count, "run"), owed.in_words("open item"));
        }
        let mut runs = Vec::new();
        for id in &it.runs {
            runs.extend(tx.run(id).await?);
        }
        it.runs = runs.iter().map(|run| run.id.clone()).collect();
        let Some(mut run) = runs.into_iter().next() else {
            // A fire that was missed has an alarm and no run.
            it.fix = Some(self.backfill_command(tx, about.pipeline().unwrap_or_default()).await?);
            return Ok(());
        };
        if let About::Blocked(_) = about {
            run = tx.run_before(&run).await?.unwrap_or(run);
        }
        let tasks = tx.tasks(&run.id).await?.into_iter();
        let errors = tasks.filter_map(|task| Some((task.ended_at.or(task.started_at), task.name, task.error?)));
        let of_task = errors.max().map(|(_, task, error)| format!("`{task}`: {error}"));
        it.last_error = run.error.filter(|_| !matches!(about, About::Cleanup(_))).or(of_task);
        let can_resume = match run.state {
            RunState::Success => false,
            RunState::Failed | RunState::Cancelled => true,
            _ => !matches!(about, About::Deadline(_)),
        };
        it.fix = Some(command(&[if can_resume { "resume" } else { "show" }, &run.id]));
        Ok(())
    }

    async fn backfill_command(&self, tx: &mut Tx, name: &str) -> Result<String> {
        let missed = tx.missed_fires(name, MOST_MISSED_FIRES).await?;
        Ok(match (self.project.pipelines.get(name), missed.last().zip(missed.first())) {
            (Some(pipeline), Some((first, last))) => {
                let [from, to] = [first, last].map(|fire| pipeline.local_time(*fire).to_string());
                command(&["backfill", name, "--from", &from, "--to", &to])
            }
            _ => command(&["schedules"]),
        })
    }

    async fn describe_items(&self, tx: &mut Tx, it: &mut IncidentDetail, concerned: Concerned<'_>) -> Result<()> {
        let groups = tx.item_groups(concerned).await?;
        let owed = Owed::of(&groups, &tx.scales().await?);
        (it.count, it.amount, it.scale, it.extent) = (owed.count, owed.amount(), owed.scale, owed.in_words("item"));
        for run in groups.iter().filter_map(|group| group.run.as_ref()) {
            if it.runs.len() < MOST_RUNS && !it.runs.contains(run) {
                it.runs.push(run.clone());
            }
        }
        let (Some(newest), Some(name)) = (groups.first(), it.incident.about.destination()) else { return Ok(()) };
        if let Concerned::UnderWay(_) = concerned {
            it.last_error = it.incident.summary.split_once(super::LAST_ERROR).map(|(_, error)| error.to_owned());
            it.fix = Some(command(&["items", "--destination", name, "--open"]));
            return Ok(());
        }
        let filter = ItemFilter { ids: vec![newest.newest], ..ItemFilter::default() };
        it.last_error = tx.items(&filter).await?.pop().and_then(|item| item.last_error);
        let has_lookup = self.checked.outlets.get(name).is_some_and(|outlet| outlet.rules.lookup.is_some());
        // No command that can be pasted may settle a doubt on a guess.
        it.fix = Some(match newest.cause.unwrap_or(Cause::Unknown) {
            Cause::Unknown if has_lookup => order(&["items", "lookup", "--destination", name, "--cause", "unknown"]),
            Cause::Unknown => command(&["items", "show", &newest.newest.to_string()]),
            cause => order(&["items", "retry", "--destination", name, "--cause", cause.as_str()]),
        });
        Ok(())
    }
}

impl Owed {
    fn of(groups: &[ItemGroup], scales: &Scales) -> Self {
        let money = groups.iter().filter_map(|group| Some(as_money(group.amount?, scales.of([&group.destination]))));
        let scale = scales.of(groups.iter().map(|group| &group.destination));
        Self {
            count: groups.iter().map(|group| group.count).sum(),
            money: money.reduce(Decimal::saturating_add),
            scale,
        }
    }

    fn amount(self) -> Option<Decimal> {
        self.money.map(|money| in_minor_units(money, self.scale))
    }

    fn in_words(self, noun: &str) -> String {
        counted(self.count, noun) + &self.money.map(|money| format!(" (amount {})", grouped(money))).unwrap_or_default()
    }
}

fn command(words: &[&str]) -> String {
    // Only NUL cannot be quoted, and no name holds one.
    format!("recoup {}", shlex::try_join(words.iter().copied()).unwrap_or_default())
}

fn order(words: &[&str]) -> String {
    command(words) + " --why REASON"
}
