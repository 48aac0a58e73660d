//! Listing items, and showing one.

use recoup::{Cause, ItemState, ItemSummary, Target, Value, grouped};

use crate::{
    args::items::List,
    exit::{Exit, Result},
    output::{Cell, Listed, Listing, PAGE, Table, say, words},
    session::Session,
};

pub(super) async fn list(session: &mut Session, args: List) -> Result {
    let Some(engine) = session.read_if_any().await? else {
        Listing::<ItemSummary>::new(&mut session.out).end();
        return Ok(Exit::Success);
    };
    let mut filter = args.filter.resolve(session, &engine).await?;
    let (mut left, mut critical) = (args.limit.unwrap_or(usize::MAX), None);
    let mut listing = Listing::new(&mut session.out);
    while left > 0 {
        filter.limit = Some(left.min(PAGE));
        let page = engine.items(&filter).await?;
        critical = critical.or(page.iter().find(|item| item.state == ItemState::Critical).map(|item| item.id));
        if !listing.page(&page) || page.len() < PAGE {
            break;
        }
        (left, filter.after) = (left - page.len(), page.last().map(|item| item.id));
    }
    listing.end();
    if let Some(id) = critical.filter(|_| !session.out.is_json()) {
        say(&session.with_config(&format!("`recoup items show {id}` has an item's history, and what can be done.")));
    }
    Ok(Exit::Success)
}

pub(super) async fn show(session: &mut Session, id: i64) -> Result {
    let engine = session.read().await?;
    let detail = engine.item(id).await?;
    let (item, out) = (&detail.item, &mut session.out);
    if out.is_json() {
        out.json(&detail);
    }
    let if_open = |text: String| item.state.is_open().then_some(text);
    let mut facts = Table::default();
    facts.row(["item".to_owned(), id.to_string()]);
    facts.row(["state".into(), state(item)]);
    for (name, value) in [
        ("outcome", item.in_doubt.then(|| "unknown: it may have been applied".to_owned()).and_then(if_open)),
        ("last error", item.last_error.clone()),
        ("next attempt", item.next_attempt.map(words::time)),
        ("amount", item.money().map(grouped)),
        ("destination", Some(item.destination.clone())),
        ("key", Some(item.key.clone())),
        ("idempotency key", Some(item.idempotency_key.clone()).filter(|key| !key.is_empty())),
        ("run", detail.run.clone()),
        ("task", detail.task.clone()),
        ("body", (!item.body.is_null()).then(|| item.body.to_json())),
        ("body", item.pruned.then(|| "pruned, with its row and history".to_owned())),
        ("row", (!detail.row.is_empty()).then(|| Value::from(detail.row.clone()).to_json())),
        ("failures", if_open(item.failures.to_string())),
        ("version", if_open(item.version.to_string())),
    ] {
        value.into_iter().for_each(|value| facts.row([name, &value]));
    }
    facts.print(out);
    if !detail.attempts.is_empty() {
        let mut history = Table::new(["time", "action", "outcome", "reply"]);
        for attempt in &detail.attempts {
            history.row([&words::time(attempt.at), &attempt.action, &attempt.outcome, &attempt.reply]);
        }
        out.line("");
        history.print(out);
    }
    if item.state == ItemState::Critical {
        out.line("");
        let target = engine.project().destinations.get(&item.destination).map(|destination| &destination.target);
        let can_ask = item.in_doubt && matches!(target, Some(Target::Http(http)) if http.lookup.is_some());
        for (reason, command) in can_ask.then_some(&("To look it up again:", "lookup")).into_iter().chain(choices(item))
        {
            session.suggest(reason, &format!("items {command} {id} --version {} --why REASON", item.version));
        }
    }
    Ok(Exit::Success)
}

/// What a person can do about a critical item.
fn choices(item: &ItemSummary) -> &'static [(&'static str, &'static str)] {
    match item.cause {
        Some(Cause::Hook) => &[
            ("If the hook can succeed now:", "retry"),
            ("If you have mended the hook in the configuration:", "amend --from-config"),
            ("If you have put the books right by hand:", "resolve --skip-hook"),
        ],
        _ if item.in_doubt => &[
            ("Ask the provider. If it was applied:", "resolve"),
            ("If it was not, to send it again:", "retry --confirm-not-applied"),
            ("If it was not, to give it up:", "discard --confirm-not-applied"),
        ],
        _ => &[
            ("It was not applied. To send it again as it is:", "retry"),
            ("To change a field of its row first:", "amend --set FIELD=VALUE"),
            ("If it has been paid another way:", "resolve"),
            ("To give it up:", "discard"),
        ],
    }
}

fn state(item: &ItemSummary) -> Cell {
    let cause = item.cause.filter(|_| item.state == ItemState::Critical).map(|cause| format!(" ({cause})"));
    Cell::from(format!("{}{}", item.state, cause.unwrap_or_default())).toned(words::item_tone(item.state))
}

impl Listed for ItemSummary {
    const PLURAL: &str = "items";
    const HEADING: &[&str] = &["id", "state", "amount", "to", "key", "note"];

    fn cells(&self) -> Vec<Cell> {
        let next = self.next_attempt.map(|due| format!("next at {}", words::time(due)));
        let pruned = self.pruned.then(|| "body pruned".to_owned());
        let note = next.into_iter().chain(self.last_error.clone()).chain(pruned).collect::<Vec<_>>().join("; ");
        let (id, amount) = (Cell::from(self.id.to_string()).right(), Cell::number(self.money()));
        vec![
            id,
            state(self),
            amount,
            Cell::from(&self.destination),
            Cell::from(&self.key),
            Cell::from(note).shortened(),
        ]
    }
}
