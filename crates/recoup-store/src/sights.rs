//! Runs as their drivers and reports first see them, many in two statements.

use std::collections::{BTreeSet, HashMap};

use recoup_core::Result;

use crate::{
    Run, Task, Tx,
    driver::{Rows, args},
    runs::{RUN, read_run},
    tasks::{TASK, read_task},
};

/// A run with its tasks, and where else there is anything to read about it.
#[derive(Debug, Clone)]
pub struct Sight {
    /// The run.
    pub run: Run,
    /// Its tasks, in their order.
    pub tasks: Vec<Task>,
    /// Whether a task of it has a checkpoint.
    pub has_checkpoints: bool,
    /// Whether it keeps an incident open.
    pub has_alarms: bool,
    /// Whether an event of it is not delivered.
    pub has_open_events: bool,
}

impl Sight {
    /// That of a run which was stored just now.
    pub fn of_new(run: Run) -> Self {
        Self { run, tasks: Vec::new(), has_checkpoints: false, has_alarms: false, has_open_events: false }
    }
}

impl Tx {
    /// For each of these ids, the run's sight if there is such a run.
    pub async fn sights(&mut self, ids: &[String]) -> Result<Vec<Option<Sight>>> {
        let (lookup, distinct) = (self.dialect().lookup, ids.iter().collect::<BTreeSet<_>>());
        let wanted = Rows::new("wanted", distinct.iter().map(|id| args![*id]));
        let [checkpoints, alarms, events] = ["recoup_checkpoint", "recoup_run_alarm", "recoup_outbox_open"]
            .map(|table| format!("(select cast(1 as bigint) from {table} where run_id = v.wanted limit 1)"));
        let runs = lookup("recoup_run", "r", "r.id = v.wanted");
        let (mut sights, more) = (HashMap::new(), RUN.split(',').count());
        for row in
            self.with_rows(&wanted, &format!("select {RUN}, {checkpoints}, {alarms}, {events} from v {runs}")).await?
        {
            let sight = Sight {
                has_checkpoints: row.flag(more)?,
                has_alarms: row.flag(more + 1)?,
                has_open_events: row.flag(more + 2)?,
                ..Sight::of_new(read_run(&row)?)
            };
            sights.insert(sight.run.id.clone(), sight);
        }
        let tasks = lookup("recoup_task", "t", "t.run_id = v.wanted");
        for row in self.with_rows(&wanted, &format!("select {TASK} from v {tasks}")).await? {
            if let Some(sight) = sights.get_mut(&row.text(0)?) {
                sight.tasks.push(read_task(&row)?);
            }
        }
        for sight in sights.values_mut() {
            sight.tasks.sort_by(|a, b| (a.position, &a.name).cmp(&(b.position, &b.name)));
        }
        let has_repeats = distinct.len() < ids.len();
        Ok(ids.iter().map(|id| if has_repeats { sights.get(id).cloned() } else { sights.remove(id) }).collect())
    }

    /// Whether there is an alert to deliver, a retry to tell of, or an incident to tend.
    pub async fn has_news(&mut self) -> Result<bool> {
        let sql = "select 1 where coalesce((select id from recoup_alert_open order by id limit 1),
            (select retries from recoup_digest limit 1),
            (select id from recoup_incident where resolved_at is null order by id limit 1)) is not null";
        Ok(self.query_first(sql, &[]).await?.is_some())
    }
}
