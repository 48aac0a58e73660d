//! What is stored of a pipeline: its pause, how far its schedule has come, and the fires that it missed.

use jiff::Timestamp;
use recoup_core::Result;

use crate::{
    Tx,
    driver::{Record, Rows, args},
};

const PIPELINE: &str = "name, paused, unpaused_at, schedule, seen_until";

/// The stored state of a pipeline.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PipelineState {
    /// The pipeline's name.
    pub name: String,
    /// Whether schedulers leave it alone.
    pub paused: bool,
    /// When its last pause ended.
    pub unpaused_at: Option<Timestamp>,
    /// The cron expression and zone that `seen_until` is about.
    pub schedule: Option<String>,
    /// Every fire up to this time has its run, or is missed.
    pub seen_until: Option<Timestamp>,
}

impl Tx {
    /// A pipeline's state, which is created if it has none. It stays locked until the transaction ends.
    pub async fn lock_pipeline(&mut self, name: &str) -> Result<PipelineState> {
        let sql = format!(
            "insert into recoup_pipeline (name) values ($1)
            on conflict (name) do update set paused = recoup_pipeline.paused returning {PIPELINE}"
        );
        read_pipeline(&self.query_one(&sql, &args![name]).await?)
    }

    /// Stores a state that [`Tx::lock_pipeline`] gave.
    pub async fn save_pipeline(&mut self, state: &PipelineState) -> Result<()> {
        let sql =
            "update recoup_pipeline set paused = $2, unpaused_at = $3, schedule = $4, seen_until = $5 where name = $1";
        let args = args![&state.name, state.paused, state.unpaused_at, state.schedule.as_ref(), state.seen_until];
        self.execute(sql, &args).await.map(drop)
    }

    /// The state of every pipeline that has one, or of the paused ones alone.
    pub async fn pipelines(&mut self, only_paused: bool) -> Result<Vec<PipelineState>> {
        let sql = format!("select {PIPELINE} from recoup_pipeline where paused >= $1 order by name");
        self.query(&sql, &args![only_paused]).await?.iter().map(read_pipeline).collect()
    }

    /// Records fires that got no run.
    pub async fn add_missed_fires(&mut self, pipeline: &str, fires: &[Timestamp]) -> Result<()> {
        let rows = Rows::new("pipeline, logical_time", fires.iter().map(|fire| args![pipeline, *fire]));
        let sql = "insert into recoup_missed_fire select * from v where true on conflict do nothing";
        self.with_rows(&rows, sql).await.map(drop)
    }

    /// The latest `limit` missed fires that still have no run, newest first.
    pub async fn missed_fires(&mut self, pipeline: &str, limit: usize) -> Result<Vec<Timestamp>> {
        let sql = "select logical_time from recoup_missed_fire m where pipeline = $1
            and not exists (select 1 from recoup_run r where r.pipeline = $1 and r.logical_time = m.logical_time)
            order by logical_time desc limit $2";
        self.query(sql, &args![pipeline, limit]).await?.iter().map(|row| row.time(0)).collect()
    }
}

fn read_pipeline(row: &Record) -> Result<PipelineState> {
    Ok(PipelineState {
        name: row.text(0)?,
        paused: row.flag(1)?,
        unpaused_at: row.maybe_time(2)?,
        schedule: row.maybe_text(3)?,
        seen_until: row.maybe_time(4)?,
    })
}
