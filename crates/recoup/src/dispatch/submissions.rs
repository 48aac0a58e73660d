//! Items that other programs submit with one SQL insert, and the events that tell them the outcome.

use std::collections::HashMap;

use recoup_store::{Item, Lease, NewEvent, NewItem, Queue, Submission, transact};

use super::new_item;
use crate::{Error, Map, Result, Value, engine::Shared, incident::About};

const AT_ONCE: usize = 1000;

impl Shared {
    /// Turns submissions into items, and says whether there may be more.
    ///
    /// One that repeats an item sends nothing. One that is malformed or conflicts pages, with its text.
    pub(super) async fn admit_submissions(&self, lease: &Lease, destination: &str) -> Result<bool> {
        let more = transact!(lease.step(), |tx| {
            let taken = tx.take_submissions(destination, AT_ONCE).await?;
            let keys: Vec<&str> = taken.iter().map(|submission| submission.key.as_str()).collect();
            let stored = tx.items_by_key(destination, &keys).await?.into_iter();
            let mut known: HashMap<String, _> = stored.map(|(item, digest)| (item.key, (digest, item.body))).collect();
            let (mut items, mut events, mut rejected) = (Vec::new(), Vec::new(), Vec::new());
            for submission in &taken {
                let (state, error) = match parse(destination, submission).map(|item| (known.get(&item.key), item)) {
                    Ok((None, item)) => {
                        known.insert(item.key.clone(), (Some(item.digest.clone()), item.body.clone()));
                        items.push((item, submission.outcome_topic.clone()));
                        continue;
                    }
                    Ok((Some((digest, body)), item)) if !item.repeats(digest.as_deref(), body) => {
                        ("conflict", Some("an item has this key already, with another body".to_owned()))
                    }
                    Ok(_) => ("duplicate", None),
                    Err(error) => ("invalid", Some(error.to_string())),
                };
                if let Some(topic) = &submission.outcome_topic {
                    events.push(event(topic, destination, &submission.key, state, error.as_deref()));
                }
                rejected.extend(error.map(|error| (submission, error)));
            }
            tx.add_items(destination, &items, self.clock.now()).await?;
            tx.add_events(Queue::Outbox, &events).await?;
            for (submission, error) in &rejected {
                tx.audit(&self.rejection_entry(destination, submission, error)).await?;
            }
            if let Some((submission, error)) = rejected.first() {
                let summary = format!(
                    "A submission for `{destination}` with the key `{}` was not sent: {error}. `recoup audit` has its \
                     text. Correct it, submit it again, and run `recoup incidents close`.",
                    submission.key
                );
                let body = Value::from_json(&submission.body).unwrap_or_default();
                let summary = self.checked.sensitive.mask_of("", &body).text(&summary);
                self.raise(tx, About::Submissions(destination), &summary, rejected.len()).await?;
            }
            Ok(taken.len() == AT_ONCE)
        })?;
        self.new_events.send_replace(());
        Ok(more)
    }

    fn rejection_entry(&self, destination: &str, submission: &Submission, error: &str) -> recoup_store::AuditEntry {
        recoup_store::AuditEntry {
            at: self.clock.now(),
            operator: "recoup".to_owned(),
            command: "reject submission".to_owned(),
            target: format!(
                "{destination} {} {} {}",
                submission.key,
                submission.amount.as_deref().unwrap_or("-"),
                submission.body
            ),
            why: error.to_owned(),
        }
    }
}

fn parse(destination: &str, submission: &Submission) -> Result<NewItem> {
    if !submission.is_utf8 {
        return Err(Error::invalid("it is not UTF-8"));
    }
    if submission.key.contains(char::is_control) {
        return Err(Error::invalid("`item_key` must be on one line"));
    }
    let body = Value::from_json(&submission.body).map_err(|error| error.context("`body`"))?;
    let number = |text: &str| Value::from_number(text).and_then(|number| number.as_decimal());
    let amount =
        submission.amount.as_deref().map(|text| number(text).ok_or_else(|| Error::invalid("`amount` is not a number")));
    let row = if let Value::Map(fields) = &body { fields } else { &Map::new() };
    Ok(new_item(destination, submission.key.clone(), &body, row, amount.transpose()?))
}

/// The event for a submitted item that has just closed.
pub(super) fn outcome_event(item: &Item) -> Option<NewEvent> {
    let (topic, state) = (item.outcome_topic.as_ref()?, item.delivery.state);
    (!state.is_open()).then(|| event(topic, &item.destination, &item.key, state.as_str(), item.last_error.as_deref()))
}

fn event(topic: &str, destination: &str, key: &str, state: &str, error: Option<&str>) -> NewEvent {
    let fields =
        [("destination", destination.into()), ("key", key.into()), ("state", state.into()), ("error", error.into())];
    NewEvent { topic: topic.to_owned(), key: Some(key.to_owned()), payload: Value::map(fields).to_json(), run: None }
}
