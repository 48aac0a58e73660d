//! A row's values, as an event.

use uuid::Builder;

use super::{Mapping, Role};
use crate::grouped;

/// The most bytes of an event's payload and headers.
pub const LARGEST_EVENT: u64 = 16 << 20;
/// The most characters of an id, a topic or a key.
pub(super) const LONGEST_NAME: usize = 500;

/// An event from another service's table. The store can hold it, whatever the row held.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FeedEvent {
    /// The id that receivers see.
    pub id: String,
    /// What routes it.
    pub topic: String,
    /// Events of one key and feed arrive in order.
    pub key: Option<String>,
    /// The bytes that were written.
    pub payload: Vec<u8>,
    /// A JSON object of further headers.
    pub headers: Option<String>,
    /// Why it cannot be sent. It then becomes critical, and holds back its key.
    pub fault: Option<String>,
    /// Stands for the row's id and content.
    pub digest: String,
}

impl Mapping {
    /// The event of one row. `value` gives a column's text or bytes by its name, or `None` for null.
    pub fn event<'a>(&self, feed: &str, value: impl Fn(&str) -> Option<&'a [u8]>) -> FeedEvent {
        let mut hasher = blake3::Hasher::new();
        for part in self.content_columns().into_iter().map(&value) {
            hasher.update(&part.map_or(u64::MAX, |bytes| bytes.len() as u64).to_le_bytes());
            hasher.update(part.unwrap_or_default());
        }
        hasher.update(feed.as_bytes());
        let digest = hasher.finalize().as_bytes().first_chunk().copied().unwrap_or_default();
        let digest = Builder::from_custom_bytes(digest).into_uuid().to_string();

        let mut faults = Vec::new();
        let mut text = |column: Option<&str>, longest: usize| {
            let (column, bytes) = (column?, value(column?)?);
            let text = String::from_utf8_lossy(bytes);
            if *text.as_bytes() != *bytes || text.contains('\0') {
                faults.push(format!("its `{column}` is not UTF-8, or holds NUL"));
            } else if text.chars().nth(longest).is_some() {
                faults.push(format!("its `{column}` is longer than {longest} characters"));
            }
            Some(text.chars().take(longest).collect::<String>().replace('\0', "␀"))
        };
        let id = text(self.column(Role::EventId), LONGEST_NAME).unwrap_or_else(|| digest.clone());
        let key = text(self.column(Role::Key), LONGEST_NAME);
        let topic = text(self.column(Role::Topic), LONGEST_NAME.saturating_sub(self.topic_prefix.chars().count()));
        let own = self.headers.iter().filter_map(|(name, it)| Some((name.clone(), text(Some(it), usize::MAX)?.into())));
        let own: serde_json::Map<_, _> = own.collect();
        let headers = text(self.column(Role::Headers), usize::MAX);
        let headers = headers.or_else(|| (!own.is_empty()).then(|| serde_json::Value::from(own).to_string()));

        let topic = topic.or_else(|| self.topic.clone()).map(|topic| format!("{}{topic}", self.topic_prefix));
        let payload = [Role::Payload, Role::PayloadBytes].into_iter().find_map(|role| value(self.column(role)?));
        for (role, _) in [(Role::Topic, topic.is_none()), (Role::Payload, payload.is_none())].iter().filter(|it| it.1) {
            faults.push(format!("its `{}` is null", self.column(*role).unwrap_or_default()));
        }
        let row = self.column(Role::Id).and_then(&value).unwrap_or_default();
        let fault = faults.first().map(|fault| self.in_row(&String::from_utf8_lossy(row), fault));
        let (topic, payload) = (topic.unwrap_or_default(), payload.unwrap_or_default());
        let size = (payload.len() + headers.as_ref().map_or(0, String::len)) as u64;
        let mut event = FeedEvent { id, topic, key, payload: Vec::new(), headers, fault, digest };
        match size > LARGEST_EVENT {
            true => self.refuse_for_size(&mut event, &String::from_utf8_lossy(row), size),
            false => event.payload = payload.to_vec(),
        }
        event
    }

    /// Makes `event` that of a row which is too large to read or keep.
    pub fn refuse_for_size(&self, event: &mut FeedEvent, row: &str, size: u64) {
        let fault = format!("it has {} bytes, and the limit is {}", grouped(size), grouped(LARGEST_EVENT));
        (event.fault, event.headers) = (Some(self.in_row(row, &fault)), None);
    }

    fn in_row(&self, row: &str, fault: &str) -> String {
        format!("row {} of `{}`: {fault}", row.replace('\0', "␀"), self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::Preset;

    fn event(mapping: &Mapping, feed: &str, row: &[(&str, &[u8])]) -> FeedEvent {
        mapping.event(feed, |name| row.iter().find(|(column, _)| *column == name).map(|(_, value)| *value))
    }

    #[test]
    fn debeziums_layout_gives_its_topic_key_and_id() {
        let mut mapping = Mapping::from(Preset::Debezium);
        mapping.headers.insert("eventType".into(), "type".into());
        let row: [(_, &[u8]); 5] =
            [("id", b"7"), ("aggregatetype", b"Order"), ("aggregateid", b"42"), ("type", b"A\""), ("payload", b"\xff")];
        let FeedEvent { id, topic, key, payload, headers, fault, .. } = event(&mapping, "shop", &row);
        assert_eq!((&*id, &*topic, key.as_deref(), &*payload), ("7", "outbox.event.Order", Some("42"), &b"\xff"[..]));
        assert_eq!((headers.as_deref(), fault), (Some(r#"{"eventType":"A\""}"#), None));
    }

    #[test]
    fn a_derived_id_is_the_same_only_for_the_same_row_of_the_same_feed() {
        let mapping = Mapping { topic: Some("t".into()), ..Preset::Plain.into() };
        let id = |feed, id: &str, payload: &str, at: &str| {
            let row = [("id", id.as_bytes()), ("payload", payload.as_bytes()), ("created_at", at.as_bytes())];
            event(&mapping, feed, &row).id
        };
        let first = id("a", "1", "23", "noon");
        assert_eq!(first, id("a", "1", "23", "noon"));
        let others = [("b", "1", "23", "noon"), ("a", "12", "3", "noon"), ("a", "1", "23", "night")];
        assert!(others.iter().all(|(feed, row, payload, at)| id(feed, row, payload, at) != first));
    }

    #[test]
    fn a_row_that_is_no_event_keeps_its_key_and_says_why() {
        let (long, huge) = ("é".repeat(501), vec![b'x'; LARGEST_EVENT as usize + 1]);
        let cases: [(&[(_, &[u8])], _); 6] = [
            (&[("payload", b"p")], "its `topic` is null"),
            (&[("topic", b"t")], "its `payload` is null"),
            (&[("topic", b"a\0"), ("payload", b"p")], "its `topic` is not UTF-8, or holds NUL"),
            (&[("topic", b"t"), ("payload", b"p"), ("headers", b"\xff")], "its `headers` is not UTF-8, or holds NUL"),
            (&[("topic", long.as_bytes()), ("payload", b"p")], "its `topic` is longer than 500 characters"),
            (&[("topic", b"t"), ("payload_bytes", &huge)], "it has 16,777,217 bytes, and the limit is 16,777,216"),
        ];
        for (row, fault) in cases {
            let it = event(&Preset::Recoup.into(), "a", &[row, &[("id", b"9"), ("partition_key", b"k")]].concat());
            assert_eq!((it.key.as_deref(), it.fault), (Some("k"), Some(format!("row 9 of `recoup_outbox`: {fault}"))));
            assert!(it.payload.len() < 2 && it.topic.chars().count() <= 500 && !it.topic.contains('\0'));
        }
    }
}
