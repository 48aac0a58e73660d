//! The parts of requests that several routes share. An unknown field is always an error: a misspelt filter would
//! otherwise widen a command.

use std::{fmt, marker::PhantomData, str::FromStr};

use indexmap::IndexMap;
use recoup::{Map, operate::Order};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::{Operator, Problem};

const MOST_IDS: usize = 1000;

/// A command that needs only a reason.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reason {
    /// For the audit trail.
    pub why: String,
}

/// A command that can be held to what its operator saw.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct VersionedOrder {
    /// For the audit trail.
    pub why: String,
    /// Act only if the run, task or incident is still at this version.
    pub version: Option<i64>,
}

/// Names and values, each value as the text that the command line would be given, so that no number is a float.
#[derive(Default)]
pub(super) struct Assignments(pub IndexMap<String, String>);

impl Operator {
    /// The order, unless this is a dry run.
    pub(super) fn order_unless(&self, dry_run: bool, why: Option<&str>) -> Result<Option<Order>, Problem> {
        (!dry_run).then(|| self.order(why.unwrap_or_default())).transpose()
    }

    /// An order for a command that needs no reason on the command line either.
    pub(super) fn order_or_usual(&self, why: Option<&str>) -> Result<Order, Problem> {
        self.order(why.unwrap_or("asked for over the API"))
    }
}

/// The ids that a command names. An empty list is refused, since it would mean all that the filter matches.
pub(super) fn chosen_ids(ids: Option<&[i64]>) -> Result<Vec<i64>, Problem> {
    match ids {
        Some(ids) if !(1..=MOST_IDS).contains(&ids.len()) => {
            Err(Problem::bad_request(format!("`ids` must have from 1 to {MOST_IDS} numbers, or be left out")))
        }
        _ => Ok(ids.unwrap_or_default().to_vec()),
    }
}

/// Refuses an option that was given to a command which would pass over it.
pub(super) fn ensure_suited(options: &[(&str, bool, bool)]) -> Result<(), Problem> {
    match options.iter().find(|(_, is_given, suits)| *is_given && !suits) {
        Some((name, ..)) => Err(Problem::bad_request(format!("this command does not take `{name}`"))),
        None => Ok(()),
    }
}

/// Reads a list of names: an array in JSON, and text with commas in a query.
pub(super) fn names<'de, D: Deserializer<'de>, T: FromStr<Err = recoup::Error>>(input: D) -> Result<Vec<T>, D::Error> {
    struct Names<T>(PhantomData<T>);

    impl<'de, T: FromStr<Err = recoup::Error>> Visitor<'de> for Names<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of names")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            text.split(',').map(|name| name.parse().map_err(E::custom)).collect()
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            let names = Vec::<String>::deserialize(de::value::SeqAccessDeserializer::new(list))?;
            names.iter().map(|name| name.parse().map_err(de::Error::custom)).collect()
        }
    }

    input.deserialize_any(Names(PhantomData))
}

impl Assignments {
    pub(super) fn into_params(self) -> Map {
        self.0.into_iter().map(|(name, text)| (name.into(), text.as_str().into())).collect()
    }
}

impl<'de> Deserialize<'de> for Assignments {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Assignments {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, json)) = map.next_entry::<String, Box<RawValue>>()? {
            let text = match json.get() {
                "null" => return Err(de::Error::custom(format!("`{name}` is null; give a value, or leave it out"))),
                json if json.starts_with('"') => serde_json::from_str(json).map_err(de::Error::custom)?,
                json => json.to_owned(),
            };
            if self.0.insert(name.clone(), text).is_some() {
                return Err(de::Error::custom(format!("`{name}` is given twice")));
            }
        }
        Ok(self)
    }
}
