//! How much was open over time. It is counted now and then, so that sending writes nothing for it.

use std::ops::Range;

use recoup_core::{
    Result,
    trend::{Level, Sample},
};

use crate::{
    Tx,
    driver::{Record, args},
};

const SAMPLE: &str = "minute, items, open_items, last_item, events, open_events, last_event, direct_events";

/// The outbox's open events, each kind counted up to a limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OpenEvents {
    /// All of them.
    pub all: u64,
    /// Those that failed and will be tried again.
    pub failing: u64,
    /// Those that need a person.
    pub critical: u64,
}

impl Tx {
    /// Counts open events, and stops at `most` of each kind.
    pub async fn open_events_up_to(&mut self, most: usize) -> Result<OpenEvents> {
        let count = |rest| format!("(select count(*) from (select 1 from recoup_outbox_open {rest} limit $1) found)");
        let kinds = [
            "order by id",
            "where status = 'send_fail' order by due_at + 0",
            "where status = 'critical' order by partition_key",
        ];
        let row = self.query_one(&format!("select {}", kinds.map(count).join(", ")), &args![most]).await?;
        Ok(OpenEvents { all: row.int(0)?, failing: row.int(1)?, critical: row.int(2)? })
    }

    /// The samples of these minutes, oldest first, led by the last one before them.
    pub async fn samples(&mut self, minutes: Range<i64>) -> Result<Vec<Sample>> {
        let sql = format!(
            "select {SAMPLE} from recoup_sample where minute < $2 and minute >= coalesce(
                (select minute from recoup_sample where minute < $1 order by minute desc limit 1), $1) order by minute"
        );
        self.query(&sql, &args![minutes.start, minutes.end]).await?.iter().map(read_sample).collect()
    }

    /// How things stand. It reads what is open, and what was added since `last`.
    pub async fn take_sample(&mut self, minute: i64, last: &Sample) -> Result<Sample> {
        let level = |all: &str, open: &str, total: &str, id: &str| {
            format!(
                "{total} + (select count(*) from {all} where id > {id}), (select count(*) from {open}),
                coalesce((select id from {all} where id > {id} order by id desc limit 1), {id})"
            )
        };
        let items = level("recoup_item", "recoup_open_item", "$2", "$3");
        let events = level("recoup_outbox_event", "recoup_outbox_open", "$4", "$5");
        let args = args![minute, last.items.total, last.items.last_id, last.events.total, last.events.last_id];
        let direct = "(select cast(coalesce(sum(sent_directly), 0) as bigint) from recoup_feed)";
        let mut sample =
            read_sample(&self.query_one(&format!("select $1, {items}, {events}, {direct}"), &args).await?)?;
        sample.events.total += sample.direct_events.saturating_sub(last.direct_events);
        Ok(sample)
    }

    /// Stores a sample in place of any for its minute, and drops all but the last of those before `keep_from`.
    pub async fn save_sample(&mut self, sample: &Sample, keep_from: i64) -> Result<()> {
        let Sample { minute, items, events, direct_events } = *sample;
        let sql = format!(
            "insert into recoup_sample ({SAMPLE}) values ($1, $2, $3, $4, $5, $6, $7, $8) on conflict (minute) do update set
            items = $2, open_items = $3, last_item = $4, events = $5, open_events = $6, last_event = $7, direct_events = $8"
        );
        let args = args![
            minute,
            items.total,
            items.open,
            items.last_id,
            events.total,
            events.open,
            events.last_id,
            direct_events
        ];
        self.execute(&sql, &args).await?;
        let sql = "delete from recoup_sample where minute < (select max(minute) from recoup_sample where minute < $1)";
        self.execute(sql, &args![keep_from]).await.map(drop)
    }
}

fn read_sample(row: &Record) -> Result<Sample> {
    let level =
        |at| -> Result<_> { Ok(Level { total: row.int(at)?, open: row.int(at + 1)?, last_id: row.int(at + 2)? }) };
    Ok(Sample { minute: row.int(0)?, items: level(1)?, events: level(4)?, direct_events: row.int(7)? })
}
