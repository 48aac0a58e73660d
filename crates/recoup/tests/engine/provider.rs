//! A scripted payment provider, as a Rust handler. It never deduplicates.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use recoup::{
    Clock, Destination, Emit, Hook, LookupRules, Project, RetryPolicy, Sql, Template, Value,
    batch::{Batch, SendItems},
    handler::{Finding, Handler, Outcome, Outgoing, Reply},
};

use crate::world::{World, from_csv};

pub(crate) const BUSY: Outcome = Outcome::NotApplied { retry_after: None };
pub(crate) const TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub(crate) enum Move {
    /// Answers without paying.
    Answer(Outcome),
    PayAndHang,
    Hang,
    Panic,
}

#[derive(Default)]
pub(crate) struct Books {
    pub script: HashMap<String, VecDeque<Move>>,
    pub down: bool,
    /// Each request's key and time.
    pub requests: Vec<(String, Timestamp)>,
    /// Each payment's idempotency key and body.
    pub paid: Vec<(String, String)>,
    pub lookups: usize,
    pub at_once: (usize, usize),
    pub latency: Duration,
}

#[derive(Clone, Default)]
pub(crate) struct Provider {
    books: Arc<Mutex<Books>>,
    pub has_lookup: bool,
    pub clock: Option<Clock>,
}

impl Provider {
    pub(crate) fn with_lookup() -> Self {
        Self { has_lookup: true, ..Self::default() }
    }

    pub(crate) fn script(self, key: &str, moves: impl IntoIterator<Item = Move>) -> Self {
        self.books().script.insert(key.to_owned(), moves.into_iter().collect());
        self
    }

    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// Each payment as `name|amount`, sorted.
    pub(crate) fn paid(&self) -> Vec<String> {
        let line = |body: Value| format!("{}|{}", body.get("name").unwrap(), body.get("amount").unwrap());
        let mut lines: Vec<_> =
            self.books().paid.iter().map(|(_, body)| line(Value::from_json(body).unwrap())).collect();
        lines.sort();
        lines
    }

    pub(crate) fn requests_for(&self, key: &str) -> usize {
        self.books().requests.iter().filter(|(asked, _)| asked == key).count()
    }

    /// A project that pays each row of `in.csv` to this provider, books it in `payouts`, and announces it.
    pub(crate) async fn project(&self, world: &World, rows: &str) -> Project {
        world.write("in.csv", &format!("name,amount\n{rows}"));
        world
            .sql("create table if not exists payouts (name text primary key, amount bigint check (amount <> 13))")
            .await;
        self.paying(world, paying(|_| {}))
    }

    pub(crate) fn paying(&self, world: &World, batch: Batch) -> Project {
        let retry = RetryPolicy::every(Duration::from_millis(10), 2);
        let mut project =
            world.loading(batch).destination("bank", Destination::handler(self.clone()).timeout(TIMEOUT).retry(retry));
        project.clock.clone_from(&self.clock);
        project
    }
}

/// The batch of [`Provider::project`], after `edit`.
pub(crate) fn paying(edit: impl FnOnce(&mut SendItems)) -> Batch {
    let mut send = SendItems::new("bank", "{{ row.name }}").unwrap();
    let emit = Emit { key: Some(Template::parse("{{ row.name }}").unwrap()), ..Emit::new("paid").unwrap() };
    let sql = Sql::parse("insert into payouts values (:name, :amount)").unwrap();
    send.on_delivered = Some(Hook { sql: Some(sql), emit: vec![emit] });
    edit(&mut send);
    from_csv().send(send)
}

#[recoup::async_trait]
impl Handler for Provider {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        let (next, latency) = {
            let mut books = self.books();
            books.requests.push((item.key.to_owned(), self.clock.as_ref().map_or_else(Timestamp::now, Clock::now)));
            let scripted = books.script.get_mut(item.key).and_then(VecDeque::pop_front);
            let next = if books.down { Some(Move::Answer(BUSY)) } else { scripted };
            if matches!(next, None | Some(Move::PayAndHang)) {
                books.paid.push((item.idempotency_key.to_owned(), item.body.to_owned()));
            }
            books.at_once = (books.at_once.0 + 1, books.at_once.1.max(books.at_once.0 + 1));
            (next, books.latency)
        };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        self.books().at_once.0 -= 1;
        match next {
            None => Reply { response: Value::map([("id", "T-1".into())]), ..Reply::new(Outcome::Delivered, "paid") },
            Some(Move::Answer(outcome)) => Reply::new(outcome, "scripted"),
            Some(Move::PayAndHang | Move::Hang) => std::future::pending().await,
            Some(Move::Panic) => panic!("scripted"),
        }
    }

    fn lookup_rules(&self) -> Option<LookupRules> {
        self.has_lookup.then(|| LookupRules { after: Duration::from_millis(20), ..LookupRules::default() })
    }

    async fn lookup(&self, item: Outgoing<'_>) -> Reply<Finding> {
        let mut books = self.books();
        books.lookups += 1;
        let found = if books.paid.iter().any(|(key, _)| key == item.idempotency_key) {
            Finding::Delivered
        } else {
            Finding::Absent
        };
        Reply::new(if books.down { Finding::Unknown } else { found }, "looked")
    }
}
