//! A row's values as Rust types. A decimal is handed over as its digits, so it can never become a float.

use serde::{
    Deserializer,
    de::{
        DeserializeOwned, IntoDeserializer, Visitor,
        value::{self, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use super::Draft;
use crate::{Error, Result, Value, unknown_name};

/// A value, and the column that its errors name.
#[derive(Clone, Copy)]
struct Typed<'a>(&'a Value, &'a str);

impl Draft<'_> {
    /// A column as a Rust type, such as `i64`, [`Decimal`](crate::Decimal), `String`, a date, or an `Option` of one.
    ///
    /// # Errors
    /// Of kind `Invalid` if the value is no `T`. If there is no such column, one that fails the task.
    pub fn field<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        let value = self.get(column).ok_or_else(|| Error::failed(unknown_name("column", column, self.columns)))?;
        T::deserialize(Typed(value, column)).map_err(Error::invalid)
    }

    /// The row as a struct whose fields have the names of columns.
    ///
    /// # Errors
    /// Of kind `Invalid` if a value does not suit its field. If a field has no column, one that fails the task.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let cells = self.columns.iter().zip(&*self.values).map(|(name, value)| (&**name, Typed(value, name)));
        T::deserialize(MapDeserializer::new(cells)).map_err(|error: value::Error| {
            // Every row would be skipped for a misspelt field.
            if error.to_string().starts_with("missing field") { Error::failed(error) } else { Error::invalid(error) }
        })
    }
}

impl Typed<'_> {
    fn placed(self, error: &value::Error) -> value::Error {
        serde::de::Error::custom(format!("`{}`: {error}", self.1))
    }
}

impl<'de> Deserializer<'de> for Typed<'_> {
    type Error = value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        let read = match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Int(value) => visitor.visit_i64(*value),
            Value::Text(text) => visitor.visit_str(text),
            Value::Decimal(_) | Value::Date(_) | Value::Timestamp(_) => visitor.visit_string(self.0.to_string()),
            Value::List(values) => {
                SeqDeserializer::new(values.iter().map(|value| Typed(value, self.1))).deserialize_any(visitor)
            }
            Value::Map(map) => MapDeserializer::new(map.iter().map(|(name, value)| (&**name, Typed(value, name))))
                .deserialize_any(visitor),
        };
        read.map_err(|error| self.placed(&error))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        visitor.visit_enum(self.0.to_string().into_deserializer()).map_err(|error| self.placed(&error))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de> for Typed<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
