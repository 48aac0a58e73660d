//! Which column of an outbox table holds what.

use indexmap::IndexMap;

use super::event::LONGEST_NAME;
use crate::{Error, Result, named_enum};

/// The table of [`Preset::Recoup`].
pub const OUR_TABLE: &str = "recoup_outbox";

named_enum! {
    /// A known layout.
    pub enum Preset as "preset" {
        /// The table that `migrate` creates.
        Recoup = "recoup",
        /// `id`, `status` (`INIT`, `SEND_SUCCESS`, `SEND_FAIL`), `payload` and `created_at`.
        Plain = "plain",
        /// What Debezium's outbox event router reads, with its topic, key and id.
        Debezium = "debezium",
    }
}

named_enum! {
    /// What a column is for.
    pub enum Role as "column" {
        /// Tells the rows apart.
        Id = "id",
        /// Puts polled rows in order. By default the id, if that is an integer.
        Order = "order",
        /// The id that receivers see. By default one is derived from the feed's name and the row.
        EventId = "event_id",
        /// The topic.
        Topic = "topic",
        /// Events of one key arrive in order.
        Key = "key",
        /// Text, JSON or bytes.
        Payload = "payload",
        /// The payload of rows whose `payload` is null.
        PayloadBytes = "payload_bytes",
        /// A flat JSON object.
        Headers = "headers",
        /// Tells a row from an earlier one with the same id and content.
        CreatedAt = "created_at",
        /// Holds one of the [`Statuses`].
        Status = "status",
        /// Gets the time at which the row is marked as sent. With no status, a row is new while this is null.
        SentAt = "sent_at",
        /// Gets the number of attempts.
        Attempts = "attempts",
        /// Gets the last error.
        LastError = "last_error",
    }
}

/// How the rows of a table become events.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mapping {
    /// The table, with or without its schema.
    pub table: String,
    /// The names of its columns.
    pub columns: IndexMap<Role, String>,
    /// The topic of every event, where no column holds one.
    pub topic: Option<String>,
    /// What goes in front of the topic's column.
    pub topic_prefix: String,
    /// Headers, each with the column that holds its value.
    pub headers: IndexMap<String, String>,
    /// The values of the status column.
    pub statuses: Statuses,
}

/// The values of a status column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statuses {
    /// What the service writes.
    pub new: String,
    /// Acknowledged by the receiver.
    pub sent: String,
    /// Not sent yet, after a failure or in a jam. With none, such a row stays `new`.
    pub failed: Option<String>,
    /// Needs a person. By default `failed`.
    pub critical: Option<String>,
    /// Given up by a person. By default `failed`.
    pub discarded: Option<String>,
}

impl Role {
    /// Whether its value is a part of the event, or of what tells one row from another.
    pub fn is_content(self) -> bool {
        !matches!(self, Self::Order | Self::Status | Self::SentAt | Self::Attempts | Self::LastError)
    }
}

impl From<Preset> for Mapping {
    fn from(preset: Preset) -> Self {
        let named = |roles: &[Role]| roles.iter().map(|role| (*role, role.to_string())).collect();
        let (new, sent, failed) = ("INIT".into(), "SEND_SUCCESS".into(), Some("SEND_FAIL".into()));
        let mut it = Self {
            table: "outbox".into(),
            columns: named(&[Role::Id, Role::Payload, Role::CreatedAt, Role::Status]),
            topic: None,
            topic_prefix: String::new(),
            headers: IndexMap::new(),
            statuses: Statuses { new, sent, failed, critical: None, discarded: None },
        };
        match preset {
            Preset::Plain => {}
            Preset::Recoup => {
                (it.table, it.columns) = (OUR_TABLE.into(), named(Role::ALL));
                it.columns.shift_remove(&Role::Order);
                it.columns.insert(Role::Key, "partition_key".into());
                let [new, sent, failed, critical, discarded] =
                    ["init", "send_success", "send_fail", "critical", "discarded"].map(String::from);
                it.statuses =
                    Statuses { new, sent, failed: Some(failed), critical: Some(critical), discarded: Some(discarded) };
            }
            Preset::Debezium => {
                (it.columns, it.topic_prefix) = (named(&[Role::Id, Role::Payload]), "outbox.event.".into());
                let own = [(Role::EventId, "id"), (Role::Topic, "aggregatetype"), (Role::Key, "aggregateid")];
                it.columns.extend(own.map(|(role, name)| (role, name.into())));
            }
        }
        it
    }
}

impl Mapping {
    /// The name of the column that has this role.
    pub fn column(&self, role: Role) -> Option<&str> {
        self.columns.get(&role).map(String::as_str)
    }

    /// The columns that [`Mapping::event`] asks for, each once, the id first.
    pub fn content_columns(&self) -> Vec<&str> {
        let roles = Role::ALL.iter().filter(|role| role.is_content()).filter_map(|role| self.column(*role));
        let names: indexmap::IndexSet<_> = roles.chain(self.headers.values().map(String::as_str)).collect();
        names.into_iter().collect()
    }

    /// Whether a row can be marked as neither new nor sent.
    pub fn has_failed_status(&self) -> bool {
        self.columns.contains_key(&Role::Status) && self.statuses.failed.is_some()
    }

    /// Whether the table is the one that `migrate` creates.
    pub fn is_our_layout(&self) -> bool {
        self.table == OUR_TABLE
    }

    /// Finds the mistakes that need no database.
    ///
    /// # Errors
    /// The first, with its setting.
    pub fn check(&self) -> Result<()> {
        let has = |role| self.columns.contains_key(&role);
        if let Some(role) = [Role::Id, Role::Payload].into_iter().find(|role| !has(*role)) {
            return Err(Error::usage("must name a column").under(role).under("columns"));
        }
        if has(Role::Topic) == self.topic.is_some() {
            return Err(Error::usage("give either `topic`, for all events, or `columns.topic`"));
        }
        let constant = format!("{}{}", self.topic_prefix, self.topic.as_deref().unwrap_or_default());
        if constant.chars().count() > LONGEST_NAME || constant.contains('\0') {
            return Err(Error::usage(format!("a topic is up to {LONGEST_NAME} characters, none of them NUL")));
        }
        if has(Role::Headers) && !self.headers.is_empty() {
            return Err(Error::usage("give either `headers` or `columns.headers`"));
        }
        let content = self.content_columns();
        for (role, name) in self.columns.iter().filter(|(role, _)| !role.is_content() && **role != Role::Order) {
            if content.contains(&&**name) || self.columns.values().filter(|other| *other == name).count() > 1 {
                let shared = format!("Recoup writes to `{name}`, so that column can have no other use");
                return Err(Error::usage(shared).under(role).under("columns"));
            }
        }
        self.statuses.check().map_err(|error| error.under("status"))
    }
}

impl Statuses {
    /// Those of rows that were set aside and may still be sent.
    pub fn aside(&self) -> Vec<&str> {
        let critical = self.critical.as_deref().filter(|critical| Some(*critical) != self.failed.as_deref());
        self.failed.as_deref().into_iter().chain(critical).collect()
    }

    /// All that are given.
    pub fn all(&self) -> Vec<&str> {
        [&*self.new, &self.sent].into_iter().chain(self.aside()).chain(self.discarded.as_deref()).collect()
    }

    fn check(&self) -> Result<()> {
        let all = self.all();
        if all.iter().any(|value| value.contains(['\\', '$', '\0'])) {
            return Err(Error::usage("a status cannot hold a backslash, a dollar sign or NUL"));
        }
        if self.critical.is_some() && self.failed.is_none() {
            return Err(Error::usage("`critical` needs `failed` too"));
        }
        // MySQL compares without case.
        let is_repeated = |at: usize| all[at + 1..].iter().any(|other| other.eq_ignore_ascii_case(all[at]));
        if is_repeated(0) || is_repeated(1) {
            return Err(Error::usage(
                "`new`, `sent` and `failed` must differ; for a column with two values, give `new` and `sent` alone",
            ));
        }
        Ok(())
    }
}
