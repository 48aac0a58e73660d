//! Incidents: at most one open for each cause. Also what they concern, and the retries that wait for a digest.

use jiff::Timestamp;
use recoup_core::{
    Decimal, Error, Result,
    delivery::Cause,
    incident::{About, Incident, IncidentState},
};
use uuid::Uuid;

use crate::{
    TaskId, Tx,
    driver::{Arg, Filter, Record, Rows, args},
    to_json,
};

const INCIDENT: &str = "id, state, cause, summary, occurrences, opened_at, last_at, notified_at, paged,
    acknowledged_at, acknowledged_by, resolved_at, resolution, version, uid, round";

/// Which incidents to list, newest first. All that is set must hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IncidentFilter {
    /// In any of these states.
    pub states: Vec<IncidentState>,
    /// With this cause, such as `items:bank`.
    pub cause: Option<String>,
    /// Older than the one with this id, to fetch the next page.
    pub before: Option<i64>,
    /// At most so many.
    pub limit: Option<usize>,
}

/// Which open items an incident concerns.
#[derive(Debug, Clone, Copy)]
pub enum Concerned<'a> {
    /// The critical items of this destination.
    Critical(&'a str),
    /// Its other open items.
    UnderWay(&'a str),
    /// Those that the runs wait for which keep this cause open.
    OfAlarms(&'a str),
}

/// Open items that were released together, and are critical for one cause or for none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ItemGroup {
    /// The run that released them.
    pub run: Option<String>,
    /// Where they go.
    pub destination: String,
    /// Why they are critical.
    pub cause: Option<Cause>,
    /// How many they are.
    pub count: u64,
    /// The sum of their amounts, if any has one.
    pub amount: Option<Decimal>,
    /// The id of the newest.
    pub newest: i64,
}

/// The retries of one task that no digest has told of yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retries {
    /// How many.
    pub count: u64,
    /// When the first was decided on.
    pub since: Timestamp,
    /// The latest, in words.
    pub latest: String,
}

impl IncidentFilter {
    /// Those that are not closed.
    pub fn unresolved() -> Self {
        Self { states: vec![IncidentState::Open, IncidentState::Acknowledged], ..Self::default() }
    }
}

impl Tx {
    /// Opens an incident for `cause`, or adds to the open one. It stays locked until the transaction ends.
    pub async fn record_occurrence(
        &mut self,
        cause: &str,
        summary: &str,
        count: usize,
        now: Timestamp,
    ) -> Result<Incident> {
        let sql = format!(
            "insert into recoup_incident (cause, summary, occurrences, opened_at, last_at, uid)
            values ($1, $2, $3, $4, $4, $5)
            on conflict (cause) where resolved_at is null
            do update set summary = excluded.summary, occurrences = recoup_incident.occurrences + excluded.occurrences,
                last_at = excluded.last_at, version = recoup_incident.version + 1
            returning {INCIDENT}"
        );
        let args = args![cause, Arg::note(summary), count, now, Uuid::new_v4().to_string()];
        read_incident(&self.query_one(&sql, &args).await?)
    }

    /// The open incident for `cause`. It stays locked, so no occurrence can slip in before it is resolved.
    pub async fn lock_incident(&mut self, cause: &str) -> Result<Option<Incident>> {
        let lock = self.dialect().for_update;
        let sql = format!("select {INCIDENT} from recoup_incident where cause = $1 and resolved_at is null {lock}");
        self.query_first(&sql, &args![cause]).await?.as_ref().map(read_incident).transpose()
    }

    /// The incident with this id. If it is `locked`, it stays so until the transaction ends.
    pub async fn incident(&mut self, id: i64, locked: bool) -> Result<Option<Incident>> {
        let lock = if locked { self.dialect().for_update } else { "" };
        let sql = format!("select {INCIDENT} from recoup_incident where id = $1 {lock}");
        self.query_first(&sql, &args![id]).await?.as_ref().map(read_incident).transpose()
    }

    /// Stores what has become of a locked incident, apart from its occurrences.
    pub async fn save_incident(&mut self, it: &Incident) -> Result<()> {
        let sql = "update recoup_incident set state = $2, notified_at = $3, paged = $4, acknowledged_at = $5,
            acknowledged_by = $6, resolved_at = $7, resolution = $8, version = $9, round = $10 where id = $1";
        let [by, resolution] = [&it.acknowledged_by, &it.resolution].map(|text| Arg::note(text.as_deref()));
        let Incident { id, state, notified_at, acknowledged_at, resolved_at, version, round, .. } = *it;
        let paged = to_json(&it.paged);
        let args =
            args![id, state.as_str(), notified_at, paged, acknowledged_at, by, resolved_at, resolution, version, round];
        self.execute(sql, &args).await.map(drop)
    }

    /// The incidents that match, newest first.
    pub async fn incidents(&mut self, wanted: &IncidentFilter) -> Result<Vec<Incident>> {
        let mut filter = Filter::default();
        if !wanted.states.is_empty() && !wanted.states.contains(&IncidentState::Closed) {
            filter.and("resolved_at is null");
        }
        filter.and_any("state", wanted.states.iter().map(|state| state.as_str()));
        filter.and_some("cause =", wanted.cause.as_ref());
        filter.and_some("id <", wanted.before);
        let limit = filter.bind(wanted.limit.unwrap_or(usize::MAX));
        let sql =
            format!("select {INCIDENT} from recoup_incident where {} order by id desc limit {limit}", filter.sql());
        self.query(&sql, &filter.args).await?.iter().map(read_incident).collect()
    }

    /// How many runs keep `cause` open, and the last `limit` of their ids, last first.
    pub async fn alarmed_runs(&mut self, cause: &str, limit: usize) -> Result<(u64, Vec<String>)> {
        let sql = "select (select count(*) from recoup_run_alarm where cause = $1), run_id
            from recoup_run_alarm where cause = $1 order by run_id desc limit $2";
        let rows = self.query(sql, &args![cause, limit]).await?;
        let count = rows.first().map_or(Ok(0), |row| row.int(0))?;
        Ok((count, rows.iter().map(|row| row.text(1)).collect::<Result<_>>()?))
    }

    /// The open items that an incident concerns, newest group first.
    pub async fn item_groups(&mut self, concerned: Concerned<'_>) -> Result<Vec<ItemGroup>> {
        let lookup = self.dialect().lookup;
        let with_amounts = |open: &str| {
            let items = lookup("recoup_item", "i", "i.id = o.id");
            format!("(select o.id, o.cause, i.amount, i.release_id, i.destination from ({open}) o {items}) chosen")
        };
        let (name, items) = match concerned {
            Concerned::Critical(to) => {
                (to, "recoup_open_item where destination = $1 and due_at is null and state = 'critical'".to_owned())
            }
            Concerned::UnderWay(to) => (
                to,
                with_amounts("select id, cause from recoup_open_item where destination = $1 and state <> 'critical'"),
            ),
            Concerned::OfAlarms(cause) => {
                let ranges = lookup("recoup_item_range", "r", "r.run_id = a.run_id");
                let open = lookup("recoup_open_item", "t", "t.id between r.first_id and r.last_id");
                let from = format!("recoup_run_alarm a {ranges} {open} where a.cause = $1");
                (cause, with_amounts(&format!("select distinct t.id, t.cause from {from}")))
            }
        };
        // Amounts come as one text and are summed here, because SQLite would sum them as floats.
        let sql = format!(
            "select (select run_id from recoup_release where id = g.release_id), cause, total, amounts, newest, destination
            from (
                select release_id, cause, count(*) as total, string_agg(amount, ' ') as amounts, max(id) as newest,
                    destination
                from {items} group by 1, 2, destination) g order by newest desc"
        );
        self.query(&sql, &args![name]).await?.iter().map(read_group).collect()
    }

    /// How many events of the outbox are critical, and the error of the newest.
    pub async fn critical_events(&mut self) -> Result<(u64, Option<String>)> {
        let sql = "select total, (select last_error from recoup_outbox_event where id = newest) from
            (select count(*) as total, max(id + 0) as newest from recoup_outbox_open where status = 'critical') counted";
        let row = self.query_one(sql, &[]).await?;
        Ok((row.int(0)?, row.maybe_text(1)?))
    }

    /// Adds retries, each with its words, to a pipeline's next digest. A task may be there once.
    pub async fn note_retries(&mut self, pipeline: &str, retries: &[(TaskId<'_>, &str)], now: Timestamp) -> Result<()> {
        let rows = retries.iter().map(|(id, words)| args![pipeline, id.run, id.task, now, Arg::note(*words)]);
        let sql = "insert into recoup_digest (pipeline, run_id, task, since, latest) select * from v where true
            on conflict (pipeline, run_id, task)
            do update set retries = recoup_digest.retries + 1, latest = excluded.latest";
        self.with_rows(&Rows::new("pipeline, run_id, task, since, latest", rows), sql).await.map(drop)
    }

    /// The pipelines that have retries for a digest, each with the time of the first. All, or that of one run.
    pub async fn pending_digests(&mut self, run: Option<&str>) -> Result<Vec<(String, Timestamp)>> {
        let mut filter = Filter::default();
        if let Some(run) = run {
            let run = filter.bind(run);
            filter.and(format!("pipeline = (select pipeline from recoup_run where id = {run})"));
        }
        let sql = format!("select pipeline, min(since) from recoup_digest where {} group by pipeline", filter.sql());
        self.query(&sql, &filter.args).await?.iter().map(|row| Ok((row.text(0)?, row.time(1)?))).collect()
    }

    /// Removes a pipeline's retries. Only one caller gets each.
    pub async fn take_digest(&mut self, pipeline: &str) -> Result<Vec<Retries>> {
        let sql = "delete from recoup_digest where pipeline = $1 returning retries, since, latest";
        let read = |row: &Record| Ok(Retries { count: row.int(0)?, since: row.time(1)?, latest: row.text(2)? });
        self.query(sql, &args![pipeline]).await?.iter().map(read).collect()
    }
}

fn read_group(row: &Record) -> Result<ItemGroup> {
    let add = |sum: Decimal, amount: &str| Decimal::from_str_exact(amount).map(|amount| sum.saturating_add(amount));
    let amount = row.maybe_text(3)?.map(|amounts| amounts.split(' ').try_fold(Decimal::ZERO, add));
    Ok(ItemGroup {
        run: row.maybe_text(0)?,
        cause: row.maybe_parse(1)?,
        count: row.int(2)?,
        amount: amount.transpose().map_err(|error| Error::failed(format!("an item's amount: {error}")))?,
        newest: row.int(4)?,
        destination: row.text(5)?,
    })
}

fn read_incident(row: &Record) -> Result<Incident> {
    let about: About = row.parse(2)?;
    Ok(Incident {
        id: row.int(0)?,
        state: row.parse(1)?,
        cause: row.text(2)?,
        title: about.title(),
        about,
        summary: row.text(3)?,
        occurrences: row.int(4)?,
        opened_at: row.time(5)?,
        last_at: row.time(6)?,
        notified_at: row.maybe_time(7)?,
        paged: row.json(8)?,
        acknowledged_at: row.maybe_time(9)?,
        acknowledged_by: row.maybe_text(10)?,
        resolved_at: row.maybe_time(11)?,
        resolution: row.maybe_text(12)?,
        version: row.int(13)?,
        uid: row.text(14)?,
        round: row.int(15)?,
    })
}
