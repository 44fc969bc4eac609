//! Reads a request's JSON one field at a time, so that every error names its field and no field
//! goes unread.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::failure::{Failure, Result};

/// An object's fields that are still to be read. One that is `null` counts as absent.
pub struct Fields {
    path: String,
    unread: Map<String, Value>,
}

impl Fields {
    /// `path` says where `value` is in the request, and is empty for the request itself.
    pub fn of(value: Value, path: String) -> Result<Self> {
        let Value::Object(mut unread) = value else {
            let name = if path.is_empty() { "body" } else { &path };
            return Err(Failure::invalid(name, "must be a JSON object"));
        };
        unread.retain(|_, value| !value.is_null());
        Ok(Self { path, unread })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The full name of a field.
    pub fn name(&self, key: &str) -> String {
        match self.path.as_str() {
            "" => key.into(),
            path => format!("{path}.{key}"),
        }
    }

    pub fn peek(&self, key: &str) -> Option<&Value> {
        self.unread.get(key)
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.unread.swap_remove(key)
    }

    pub fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let read = self.take(key).map(serde_json::from_value).transpose();
        read.map_err(|error| Failure::invalid(&self.name(key), error))
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn missing(&self, key: &str) -> Failure {
        Failure::invalid(&self.name(key), "is missing, and required")
    }

    pub fn object(&mut self, key: &str) -> Result<Option<Self>> {
        let value = self.take(key);
        value
            .map(|value| Self::of(value, self.name(key)))
            .transpose()
    }

    pub fn required_object(&mut self, key: &str) -> Result<Self> {
        self.object(key)?.ok_or_else(|| self.missing(key))
    }

    /// A list of objects; empty if it is absent.
    pub fn objects(&mut self, key: &str) -> Result<Vec<Self>> {
        let name = self.name(key);
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(values)) => (values.into_iter().enumerate())
                .map(|(index, value)| Self::of(value, format!("{name}[{index}]")))
                .collect(),
            Some(_) => Err(Failure::invalid(&name, "must be a list")),
        }
    }

    /// For fields that cannot change an answer.
    pub fn ignore(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| drop(self.take(key)));
    }

    /// For a feature that is lacking, but that clients switch off by name.
    pub fn only(&mut self, key: &str, off: Value) -> Result<()> {
        match self.take(key) {
            Some(value) if value != off => Err(Failure::unsupported(
                &self.name(key),
                format_args!("only {off} is supported; leave it out"),
            )),
            _ => Ok(()),
        }
    }

    /// Refuses what is left.
    pub fn finish(self) -> Result<()> {
        self.unread.keys().next().map_or(Ok(()), |key| {
            Err(Failure::unsupported(
                &self.name(key),
                "is not supported; leave it out",
            ))
        })
    }
}
