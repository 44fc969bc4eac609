//! A harness's declared settings, and the values that a run gives them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Harness;
use super::diagnostic;
use crate::error::Error;

/// One declaration, as `Param` in `vlrig.d.ts` describes it.
#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object such as { type: \"integer\", default: 8 }"
)]
struct Param {
    #[serde(rename = "type")]
    kind: Kind,
    default: Value,
    min: Option<f64>,
    max: Option<f64>,
    choices: Option<Vec<String>>,
    description: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Integer,
    Number,
    Boolean,
    String,
}

/// The value of every declared param: the one given, or else its default.
pub fn resolve(
    harness: &Harness,
    declared: &Map<String, Value>,
    given: &BTreeMap<String, Value>,
) -> Result<Map<String, Value>, Error> {
    let (modules, harness) = (&harness.modules, harness.name());
    let mut values = Map::new();
    for (name, declaration) in declared {
        let param = Param::parse(declaration).map_err(|problem| {
            let cause = format!("{harness} declares the param \"{name}\" wrongly: {problem}");
            Error::Script(diagnostic::at_key(modules, &cause, name))
        })?;
        let value = match given.get(name) {
            None => param.default.clone(),
            Some(value) => param.coerce(value).ok_or_else(|| {
                let meaning = param.description.as_ref().map(|text| format!(" ({text})"));
                Error::Param(format!(
                    "the param \"{name}\" of {harness} must be {param}, not {value}{}",
                    meaning.unwrap_or_default()
                ))
            })?,
        };
        values.insert(name.clone(), value);
    }
    if let Some(unknown) = given.keys().find(|name| !declared.contains_key(*name)) {
        let names: Vec<_> = declared.keys().map(String::as_str).collect();
        let known = if names.is_empty() {
            "none".to_owned()
        } else {
            names.join(", ")
        };
        return Err(Error::Param(format!(
            "{harness} has no param \"{unknown}\"; it has {known}"
        )));
    }
    Ok(values)
}

impl Param {
    fn parse(declaration: &Value) -> Result<Self, String> {
        let param = Self::deserialize(declaration).map_err(|error| error.to_string())?;
        let numeric = matches!(param.kind, Kind::Integer | Kind::Number);
        if !numeric && (param.min.is_some() || param.max.is_some()) {
            return Err("only numbers and integers have a min and a max".into());
        }
        if param.kind != Kind::String && param.choices.is_some() {
            return Err("only strings have choices".into());
        }
        if !param.allows(&param.default) {
            return Err(format!(
                "its default must be {param}, not {}",
                param.default
            ));
        }
        Ok(param)
    }

    /// A command line gives only text, which is read as the declared type.
    fn coerce(&self, given: &Value) -> Option<Value> {
        let value = match (given, self.kind) {
            (Value::String(text), Kind::Boolean) => text.parse::<bool>().ok()?.into(),
            (Value::String(text), Kind::Integer | Kind::Number) => text.parse::<f64>().ok()?.into(),
            _ => given.clone(),
        };
        self.allows(&value).then_some(value)
    }

    fn allows(&self, value: &Value) -> bool {
        let in_range = |number: f64| {
            self.min.is_none_or(|min| number >= min) && self.max.is_none_or(|max| number <= max)
        };
        match self.kind {
            Kind::Integer => value
                .as_f64()
                .is_some_and(|n| n.fract() == 0.0 && in_range(n)),
            Kind::Number => value.as_f64().is_some_and(in_range),
            Kind::Boolean => value.is_boolean(),
            Kind::String => value.as_str().is_some_and(|text| {
                self.choices
                    .as_ref()
                    .is_none_or(|choices| choices.iter().any(|c| c == text))
            }),
        }
    }
}

/// The allowed values, to follow "must be".
impl Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(choices) = &self.choices {
            return write!(f, "one of {}", choices.join(", "));
        }
        f.write_str(match self.kind {
            Kind::Integer => "an integer",
            Kind::Number => "a number",
            Kind::Boolean => "true or false",
            Kind::String => "a string",
        })?;
        match (self.min, self.max) {
            (Some(min), Some(max)) => write!(f, " from {min} to {max}"),
            (Some(min), None) => write!(f, " of at least {min}"),
            (None, Some(max)) => write!(f, " of at most {max}"),
            (None, None) => Ok(()),
        }
    }
}
