//! What listings give of stored records. The store itself keeps every value, since it must send and compare them.

use recoup_store::{Event, Item, Run};

use super::{EVENT_KEY, EVENT_PAYLOAD, ITEM_BODY, ITEM_KEY, Mask, Sensitive};
use crate::{
    Attempt, AuditEntry, EventRecord, MASKED, Map, Result, RunSummary, Skip, Value,
    dispatch::{read_row, read_row_and_past},
    engine::Shared,
};

static NOTHING: Sensitive = Sensitive::NOTHING;

impl Shared {
    /// The fields that listings mask.
    pub(crate) fn unlisted(&self) -> &Sensitive {
        if self.project.show_sensitive { &NOTHING } else { &self.checked.sensitive }
    }
}

impl crate::Engine {
    /// Params, or other fields, as listings give them.
    pub fn masked(&self, fields: &Map) -> Map {
        self.0.unlisted().mask(fields).map(fields)
    }
}

impl Sensitive {
    pub(crate) fn run(&self, run: Run) -> RunSummary {
        let mask = self.mask(&run.params);
        let (params, error) = (mask.map(&run.params), run.error.as_deref().map(|error| mask.text(error)));
        Run { params, error, ..run }.into()
    }

    /// Masks an item, with its history. It must not be stored or sent afterwards.
    pub(crate) fn item(&self, item: &mut Item, history: &mut [Attempt]) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        if item.is_pruned() {
            item.key = self.text_about(item, &item.key);
            return Ok(());
        }
        let mask = self.mask_of_item(item)?;
        let texts = history.iter_mut().flat_map(|it| [&mut it.action, &mut it.reply]).chain(&mut item.last_error);
        texts.chain([&mut item.key]).for_each(|text| *text = mask.text(text));
        item.body = mask.field(ITEM_BODY, &Value::from_json(&item.body)?).to_json();
        item.row = recoup_store::to_json(&mask.map(&read_row(item)?));
        Ok(())
    }

    pub(crate) fn skip(&self, mut skip: Skip) -> Skip {
        let masked = skip.masked.take();
        if !self.is_empty() {
            // More fields may have been marked since it was stored.
            let row = masked.and_then(|row| Value::from_json(&row).ok());
            let mask = self.mask_of("", row.as_ref().unwrap_or(&Value::Null));
            skip.raw = row.as_ref().map_or_else(|| MASKED.to_owned(), |row| mask.field("", row).to_json());
            skip.cause = mask.text(&skip.cause);
        }
        skip
    }

    pub(crate) fn audit_entry(&self, entry: AuditEntry) -> AuditEntry {
        // The target of a rejected submission ends in its body.
        let body = entry.target.find('{').and_then(|at| Value::from_json(&entry.target[at..]).ok());
        let mask = self.mask_of(ITEM_BODY, &body.unwrap_or_default());
        AuditEntry {
            command: mask.text(&entry.command),
            target: mask.text(&entry.target),
            why: mask.text(&entry.why),
            ..entry
        }
    }

    /// An event's key, as a person may see it.
    pub(crate) fn event_key(&self, key: Option<String>) -> Option<String> {
        key.map(|key| if self.has(EVENT_KEY) { MASKED.to_owned() } else { key })
    }

    pub(crate) fn event_record(&self, record: EventRecord) -> EventRecord {
        EventRecord { key: self.event_key(record.key), ..record }
    }

    pub(crate) fn event(&self, event: Event) -> Event {
        if self.is_empty() {
            return event;
        }
        let mask = self.mask_of_event(&event);
        // Fields cannot be told apart in a payload that is not JSON.
        let payload =
            payload(&event).map_or_else(|| MASKED.to_owned(), |json| mask.field(EVENT_PAYLOAD, &json).to_json());
        let headers = event.headers.as_deref().map(|headers| mask.text(headers));
        Event { key: self.event_key(event.key), payload: payload.into_bytes(), headers, ..event }
    }

    /// Masks the values of an event's key and payload.
    pub(crate) fn mask_of_event(&self, event: &Event) -> Mask<'_> {
        let payload = (!self.is_empty()).then(|| payload(event)).flatten().unwrap_or_default();
        self.mask(&Map::from([(EVENT_KEY.into(), event.key.clone().into()), (EVENT_PAYLOAD.into(), payload)]))
    }

    /// `text` without the sensitive values of an item.
    pub(crate) fn text_about(&self, item: &Item, text: &str) -> String {
        // Without its row, nothing tells which part of its key is sensitive.
        if item.is_pruned() && !self.is_empty() {
            return MASKED.to_owned();
        }
        self.mask_of_item(item).map_or_else(|_| MASKED.to_owned(), |mask| mask.text(text))
    }

    fn mask_of_item(&self, item: &Item) -> Result<Mask<'_>> {
        if self.is_empty() {
            return Ok(self.mask([]));
        }
        let (body, row) = (Value::from_json(&item.body)?, read_row_and_past(item)?);
        Ok(self.mask_of("", &Value::map([(ITEM_BODY, body), (ITEM_KEY, item.key.as_str().into()), ("", row.into())])))
    }

    pub(crate) fn mask_of(&self, name: &str, value: &Value) -> Mask<'_> {
        self.mask([(&name.into(), value)])
    }
}

fn payload(event: &Event) -> Option<Value> {
    Value::from_json(str::from_utf8(&event.payload).ok()?).ok()
}
