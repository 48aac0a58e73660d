//! Runs, and the alarms that they keep open.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use recoup_core::{Result, course::Run, graph::RunState};

use crate::{
    Tx,
    driver::{Arg, Filter, Record, Rows, args},
    to_json,
};

pub(crate) const RUN: &str =
    "id, pipeline, state, logical_time, date, interval_start, interval_end, params, cancel_requested,
    error, started_at, ended_at, began_at, timeout_at, timed_out, deadline_at, retries, waiting_for, pruned";
const ACTIVE: &str = "state in ('running', 'settling')";
const TWO_DAYS: i64 = 2 * 86_400 * 1_000_000;

/// Which of the queued runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Queued {
    /// Those that need only a driver.
    Ready,
    /// Those of the ready ones that have begun.
    Begun,
    /// Those that wait for another run or for their turn.
    Waiting,
}

impl Queued {
    fn sql(self) -> &'static str {
        match self {
            Self::Ready => "state = 'queued' and waiting_for is null",
            Self::Begun => "state = 'queued' and waiting_for is null and began_at is not null",
            Self::Waiting => "state = 'queued' and waiting_for is not null",
        }
    }
}

/// Which runs to list, newest first.
#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    /// Of this pipeline.
    pub pipeline: Option<String>,
    /// In any of these states.
    pub states: Vec<RunState>,
    /// Neither successful nor cancelled.
    pub unfinished: bool,
    /// Older than the run with this id, to fetch the next page.
    pub before: Option<String>,
    /// At most so many.
    pub limit: Option<usize>,
}

impl Tx {
    /// Stores new runs. One that exists stays as it is.
    pub async fn create_runs(&mut self, runs: &[Run]) -> Result<()> {
        self.with_rows(&Rows::new(RUN, runs.iter().map(row)), &insert("true", "do nothing")).await.map(drop)
    }

    /// As [`Tx::create_runs`], and gives those that are new, as stored, by id.
    pub(crate) async fn create_new_runs(&mut self, runs: impl Iterator<Item = &Run>) -> Result<HashMap<String, Run>> {
        let sql = insert("true", &format!("do nothing returning {RUN}"));
        let created = self.with_rows(&Rows::new(RUN, runs.map(row)), &sql).await?;
        created.iter().map(|row| Ok((row.text(0)?, read_run(row)?))).collect()
    }

    /// Stores what a run's driver decides. A cancel and a deadline are others' to change, so they stay as stored.
    pub async fn save_run(&mut self, run: &Run) -> Result<()> {
        let sql = "update recoup_run set state = $2, error = $3, ended_at = $4, began_at = $5, timeout_at = $6,
            timed_out = $7, retries = $8, waiting_for = $9 where id = $1";
        let Run { id, state, ended_at, began_at, timeout_at, timed_out, retries, .. } = run;
        let [error, waiting_for] = [&run.error, &run.waiting_for].map(|text| Arg::note(text.as_deref()));
        let args =
            args![id, state.as_str(), error, *ended_at, *began_at, *timeout_at, *timed_out, *retries, waiting_for];
        self.execute(sql, &args).await.map(drop)
    }

    /// Asks whoever drives a run to cancel it, or takes that back. False if it has succeeded or is unknown.
    pub async fn set_cancel_requested(&mut self, run: &str, requested: bool) -> Result<bool> {
        let sql = "update recoup_run set cancel_requested = $2 where id = $1 and state <> 'success'";
        Ok(self.execute(sql, &args![run, requested]).await? == 1)
    }

    /// The run with this id.
    pub async fn run(&mut self, id: &str) -> Result<Option<Run>> {
        let sql = format!("select {RUN} from recoup_run where id = $1");
        self.query_first(&sql, &args![id]).await?.as_ref().map(read_run).transpose()
    }

    /// As [`Tx::run`], and it stays locked until the transaction ends.
    pub async fn lock_run(&mut self, id: &str) -> Result<Option<Run>> {
        let sql = format!("update recoup_run set retries = retries where id = $1 returning {RUN}");
        self.query_first(&sql, &args![id]).await?.as_ref().map(read_run).transpose()
    }

    /// The runs that match, newest first.
    pub async fn runs(&mut self, wanted: &RunFilter) -> Result<Vec<Run>> {
        let mut filter = Filter::default();
        filter.and_some("pipeline =", wanted.pipeline.as_ref());
        if let Some(before) = &wanted.before {
            let id = filter.bind(before);
            filter.and(format!("(started_at, id) < ((select started_at from recoup_run where id = {id}), {id})"));
        }
        let newest =
            format!("order by started_at desc, id desc limit {}", filter.bind(wanted.limit.unwrap_or(usize::MAX)));
        // Each state is read in the order of an index, so a rare one costs no more than a common one.
        let of_state = |state: &RunState| {
            format!(
                "select * from (select {RUN} from recoup_run where state || '' = '{state}' and {} {newest}) s",
                filter.sql()
            )
        };
        let is_wanted = |state: &&RunState| {
            (wanted.states.is_empty() || wanted.states.contains(state))
                && !(wanted.unfinished && matches!(state, RunState::Success | RunState::Cancelled))
        };
        let parts: Vec<_> = RunState::ALL.iter().filter(is_wanted).map(of_state).collect();
        if parts.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!("select * from ({}) found {newest}", parts.join(" union all "));
        self.query(&sql, &filter.args).await?.iter().map(read_run).collect()
    }

    /// For each of these pipelines, the `limit` runs with the latest logical times, in no order.
    pub async fn latest_runs(&mut self, pipelines: &[&str], limit: usize) -> Result<Vec<Run>> {
        let latest = format!(
            "r.id in (select id from recoup_run where pipeline = v.name order by logical_time desc limit {limit})"
        );
        let sql = format!("select {RUN} from v {}", (self.dialect().lookup)("recoup_run", "r", &latest));
        let rows = Rows::new("name", pipelines.iter().map(|name| args![*name]));
        self.with_rows(&rows, &sql).await?.iter().map(read_run).collect()
    }

    /// The runs that are running or settling, and those whose cancel is not carried out yet.
    pub async fn active_runs(&mut self) -> Result<Vec<Run>> {
        let sql = format!(
            "select {RUN} from recoup_run where {ACTIVE} union all select {RUN} from recoup_run
            where cancel_requested = 1 and state in ('queued', 'failed')"
        );
        self.query(&sql, &[]).await?.iter().map(read_run).collect()
    }

    /// The pipelines that have such a queued run.
    pub async fn queued_pipelines(&mut self, which: Queued) -> Result<Vec<String>> {
        let first = format!("select pipeline from recoup_run where {}", which.sql());
        let sql = format!(
            "with recursive names(name) as (select ({first} order by pipeline, logical_time limit 1) union all
                select ({first} and pipeline > name order by pipeline, logical_time limit 1)
                from names where name is not null)
            select name from names where name is not null"
        );
        self.query(&sql, &[]).await?.iter().map(|row| row.text(0)).collect()
    }

    /// The next `limit` such runs of a pipeline behind `after`, by logical time.
    pub async fn queued_runs(
        &mut self,
        pipeline: &str,
        which: Queued,
        after: Option<&Run>,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let (time, id) = after.map_or((Timestamp::MIN, ""), |run| (run.logical_time, &run.id));
        let sql = format!(
            "select {RUN} from recoup_run where pipeline = $1 and {}
                and logical_time >= $2 and (logical_time > $2 or id > $3) order by logical_time, id limit $4",
            which.sql()
        );
        self.query(&sql, &args![pipeline, time, id, limit]).await?.iter().map(read_run).collect()
    }

    /// The first `limit` runs with this one's pipeline, date and params.
    pub async fn runs_of_same_day(&mut self, run: &Run, limit: usize) -> Result<Vec<Run>> {
        let sql = format!(
            "select {RUN} from recoup_run where pipeline = $1 and logical_time between $2 - {TWO_DAYS} and $2 + {TWO_DAYS}
                and date = $3 and params = $4 order by logical_time limit $5"
        );
        let args = args![&run.pipeline, run.logical_time, run.date.to_string(), to_json(&run.params), limit];
        self.query(&sql, &args).await?.iter().map(read_run).collect()
    }

    /// The ids of the other runs of this run's pipeline that are running.
    pub async fn running_beside(&mut self, run: &Run) -> Result<Vec<String>> {
        let sql =
            format!("select id from recoup_run where pipeline = $1 and {ACTIVE} and state <> 'settling' and id <> $2");
        self.query(&sql, &args![&run.pipeline, &run.id]).await?.iter().map(|row| row.text(0)).collect()
    }

    /// The run of the same pipeline at the latest earlier logical time. Of several, one with the same params is chosen.
    pub async fn run_before(&mut self, run: &Run) -> Result<Option<Run>> {
        let sql = format!(
            "select {RUN} from recoup_run where pipeline = $1 and logical_time = (select logical_time from recoup_run
                where pipeline = $1 and logical_time < $2 order by logical_time desc limit 1)
            order by params = $3 desc, started_at desc limit 1"
        );
        let args = args![&run.pipeline, run.logical_time, to_json(&run.params)];
        self.query_first(&sql, &args).await?.as_ref().map(read_run).transpose()
    }

    /// The latest logical time, up to `until`, for which a pipeline has a run.
    pub async fn last_logical_time(&mut self, pipeline: &str, until: Timestamp) -> Result<Option<Timestamp>> {
        let sql = "select logical_time from recoup_run where pipeline = $1 and logical_time <= $2
            order by logical_time desc limit 1";
        self.query_first(sql, &args![pipeline, until]).await?.map(|row| row.time(0)).transpose()
    }

    /// How long a pipeline's latest `limit` successes took.
    pub async fn runtimes(&mut self, pipeline: &str, limit: u32) -> Result<Vec<Duration>> {
        let sql = "select ended_at - began_at from recoup_run
            where pipeline = $1 and state = 'success' and ended_at >= began_at order by logical_time desc limit $2";
        self.query(sql, &args![pipeline, limit])
            .await?
            .iter()
            .map(|row| row.int(0).map(Duration::from_micros))
            .collect()
    }

    /// The earliest deadline that nobody has been told of.
    pub async fn next_deadline(&mut self) -> Result<Option<Timestamp>> {
        let sql = "select deadline_at from recoup_run where deadline_at is not null order by deadline_at limit 1";
        self.query_first(sql, &[]).await?.map(|row| row.time(0)).transpose()
    }

    /// The runs whose deadline has come by `now`, at most `limit`.
    pub async fn late_runs(&mut self, now: Timestamp, limit: usize) -> Result<Vec<Run>> {
        let sql = format!("select {RUN} from recoup_run where deadline_at <= $1 order by deadline_at limit $2");
        self.query(&sql, &args![now, limit]).await?.iter().map(read_run).collect()
    }

    /// Removes a run's deadline. Only one caller is told that there was one.
    pub async fn take_deadline(&mut self, run: &str) -> Result<bool> {
        let sql = "update recoup_run set deadline_at = null where id = $1 and deadline_at is not null";
        Ok(self.execute(sql, &args![run]).await? == 1)
    }

    /// Records that a run keeps the incident for `cause` open. False if it did already.
    pub async fn set_alarm(&mut self, run: &str, cause: &str) -> Result<bool> {
        let sql = "insert into recoup_run_alarm values ($1, $2) on conflict do nothing";
        Ok(self.execute(sql, &args![run, cause]).await? == 1)
    }

    /// The causes that a run keeps open.
    pub async fn alarms(&mut self, run: &str) -> Result<Vec<String>> {
        let sql = "select cause from recoup_run_alarm where run_id = $1 order by cause";
        self.query(sql, &args![run]).await?.iter().map(|row| row.text(0)).collect()
    }

    /// Removes the alarms for `cause`, of one run or of all. True if none is left.
    pub async fn clear_alarm(&mut self, run: Option<&str>, cause: &str) -> Result<bool> {
        let mut filter = Filter::default();
        filter.and_some("cause =", Some(cause));
        filter.and_some("run_id =", run);
        self.execute(&format!("delete from recoup_run_alarm where {}", filter.sql()), &filter.args).await?;
        Ok(self.query_first("select 1 from recoup_run_alarm where cause = $1 limit 1", &args![cause]).await?.is_none())
    }
}

pub(crate) fn row(run: &Run) -> [Arg<'_>; 19] {
    args![
        &run.id,
        &run.pipeline,
        run.state.as_str(),
        run.logical_time,
        run.date.to_string(),
        run.interval.0,
        run.interval.1,
        to_json(&run.params),
        run.cancel_requested,
        Arg::note(run.error.as_deref()),
        run.started_at,
        run.ended_at,
        run.began_at,
        run.timeout_at,
        run.timed_out,
        run.deadline_at,
        run.retries,
        Arg::note(run.waiting_for.as_deref()),
        run.pruned.map(|pruned| pruned.as_str())
    ]
}

/// [`Tx::save_run`] for the runs in `v` that meet `condition`.
pub(crate) fn upsert(condition: &str) -> String {
    let decided = "do update set state = excluded.state, error = excluded.error, ended_at = excluded.ended_at,
        began_at = excluded.began_at, timeout_at = excluded.timeout_at, timed_out = excluded.timed_out,
        retries = excluded.retries, waiting_for = excluded.waiting_for";
    insert(condition, decided)
}

fn insert(condition: &str, or_else: &str) -> String {
    format!("insert into recoup_run ({RUN}) select {RUN} from v where {condition} on conflict (id) {or_else}")
}

pub(crate) fn read_run(row: &Record) -> Result<Run> {
    Ok(Run {
        id: row.text(0)?,
        pipeline: row.text(1)?,
        state: row.parse(2)?,
        logical_time: row.time(3)?,
        date: row.parse(4)?,
        interval: (row.time(5)?, row.time(6)?),
        params: row.json(7)?,
        cancel_requested: row.flag(8)?,
        error: row.maybe_text(9)?,
        started_at: row.time(10)?,
        ended_at: row.maybe_time(11)?,
        began_at: row.maybe_time(12)?,
        timeout_at: row.maybe_time(13)?,
        timed_out: row.flag(14)?,
        deadline_at: row.maybe_time(15)?,
        retries: row.int(16)?,
        waiting_for: row.maybe_text(17)?,
        pruned: row.maybe_parse(18)?,
    })
}
