//! The rows from before the slot: all in the table but those whose insert the slot will bring.
//!
//! A slot's exported snapshot would tell the same, but dies with its connection. This can begin again after a crash.

use std::{collections::HashSet, time::Duration};

use recoup_core::Result;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Page, Source,
    catalog::Table,
    quote,
    session::{Purpose, Session},
    stream::{Mark, Stream},
};

const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// The values, as text, that sort a row.
pub(super) type SortKey = Vec<Option<String>>;

pub(super) struct Existing {
    session: Session,
    binary: Vec<bool>,
    /// The ids of the rows that the slot will bring.
    newer: HashSet<Box<[u8]>>,
    /// The last row that was read, or empty.
    pub after: SortKey,
}

impl Existing {
    pub(super) async fn start(source: &Source, table: &Table, from: Mark, after: SortKey) -> Result<Self> {
        let mut session = source.session(Purpose::Queries).await?;
        // A commit can be in the log, and so before the slot, while it waits for a standby and is not yet seen.
        let now = session.query("select pg_current_xact_id()").await?.concat();
        let has_ended = format!("select pg_snapshot_xmin(pg_current_snapshot()) > '{now}'");
        while session.query(&has_ended).await? != ["t"] {
            sleep(LOOK_AGAIN).await;
        }
        session.query("begin isolation level repeatable read read only; select 1").await?;
        let newer = ids_in_slot(source, table, from).await?;
        session.send(&select(source, table, &after)).await?;
        Ok(Self { session, binary: table.columns.iter().map(|column| column.is_binary).collect(), newer, after })
    }

    /// Adds rows until the page is full or `deadline` has come. False once there are no more.
    pub(super) async fn fill(&mut self, page: &mut Page, deadline: Instant) -> Result<bool> {
        while !page.is_full() {
            let Ok(row) = timeout_at(deadline, self.session.next_row()).await else { break };
            let Some(row) = row? else { return Ok(false) };
            let (cells, key) = row.split_at(self.binary.len().min(row.len()));
            self.after = key.iter().map(|it| it.as_ref().map(|it| String::from_utf8_lossy(it).into_owned())).collect();
            page.add(cells.iter().cloned().zip(self.binary.iter().copied()))?;
            page.rows.pop_if(|row| matches!(row.first(), Some(Some(id)) if self.newer.contains(&id[..])));
        }
        Ok(true)
    }
}

/// Reads the slot up to the present, and leaves it where it is.
async fn ids_in_slot(source: &Source, table: &Table, from: Mark) -> Result<HashSet<Box<[u8]>>> {
    let present = source.present().await?;
    let (mut stream, mut ids) = (Stream::start(source, table, from).await?, HashSet::new());
    while stream.read.lsn < present {
        let mut page = Page::default();
        stream.fill(&mut page, Instant::now() + LOOK_AGAIN).await?;
        ids.extend(page.rows.iter().filter_map(|row| row.first()?.as_deref().map(Box::from)));
        if stream.is_asked {
            stream.confirm(from.lsn).await?;
        }
    }
    Ok(ids)
}

fn select(source: &Source, table: &Table, after: &SortKey) -> String {
    let columns: Vec<_> = table.columns.iter().map(|column| format!("t.{}", quote(&column.name))).collect();
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let is_counted = table.columns[0].is_integer;
    let first = source.capture.order.or(source.capture.created_at.filter(|_| !is_counted));
    let mut order = Vec::from_iter(first.map(|at| columns[at].clone()));
    if !is_counted {
        // The nearest thing to the order of their commits that the rows still hold. An update only moves one later.
        order.extend(["t.xmin::text::bigint", "t.ctid"].map(String::from));
    }
    order.push(columns[0].clone());
    let mut conditions = vec!["true".to_owned()];
    conditions.extend(source.capture.sent.as_ref().map(|(at, sent)| {
        match &sent.iter().map(|status| literal(status)).collect::<Vec<_>>()[..] {
            [] => format!("{} is null", columns[*at]),
            sent => format!("({} in ({})) is not true", columns[*at], sent.join(", ")),
        }
    }));
    if after.len() == order.len() {
        let later = |from: usize| {
            let values: Vec<_> = after[from..].iter().map(|it| it.as_deref().map_or("null".into(), literal)).collect();
            format!("({}) > ({})", order[from..].join(", "), values.join(", "))
        };
        // Nulls sort last.
        conditions.push(match after[0] {
            Some(_) => format!("({} is null or {})", order[0], later(0)),
            None => format!("{} is null and {}", order[0], later(1)),
        });
    }
    let (columns, order) = (columns.join(", "), order.join(", "));
    format!("select {columns}, {order} from {} t where {} order by {order}", table.name, conditions.join(" and "))
}
