//! A JSON schema as a list of plain alternatives, for the syntaxes that are not JSON and so cannot
//! leave it to llguidance.

use llguidance::regex_to_lark;
use serde_json::{Map, Value, json};

const MAX_REFERENCE_DEPTH: usize = 16;
const MAX_SHAPES: usize = 4096;
/// Branches that end in no value add no shape, and references can multiply them without bound.
const MAX_VISITS: usize = (MAX_REFERENCE_DEPTH + 1) * MAX_SHAPES;
const TYPES: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];
const ANNOTATIONS: [&str; 5] = ["title", "description", "default", "examples", "$comment"];
const UNSUPPORTED: [&str; 14] = [
    "allOf",
    "not",
    "if",
    "contains",
    "uniqueItems",
    "unevaluatedItems",
    "minProperties",
    "maxProperties",
    "patternProperties",
    "propertyNames",
    "unevaluatedProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
];

/// Each but `Literal` holds a schema with that one type.
pub enum Shape {
    Literal(Value),
    Text(Value),
    /// A number, a boolean or null, which every syntax writes as JSON does.
    Scalar(Value),
    Array(Value),
    Object(Value),
}

pub struct Property {
    pub name: String,
    pub schema: Value,
    pub required: bool,
}

/// `root` is what `$ref` points into.
pub fn shapes(schema: &Value, root: &Value) -> Result<Vec<Shape>, String> {
    let mut found = Vec::new();
    collect(schema, root, 0, &mut 0, &mut found)?;
    Ok(found)
}

fn collect(
    schema: &Value,
    root: &Value,
    depth: usize,
    visits: &mut usize,
    found: &mut Vec<Shape>,
) -> Result<(), String> {
    *visits += 1;
    if depth > MAX_REFERENCE_DEPTH || *visits > MAX_VISITS || found.len() > MAX_SHAPES {
        return Err("its references or alternatives go on too long".into());
    }
    let mut fields = match schema {
        Value::Bool(false) => return Ok(()),
        Value::Bool(true) => Map::new(),
        Value::Object(fields) => fields.clone(),
        other => return Err(format!("{other} is not a schema")),
    };
    if let Some(branches) = take_branches(&mut fields, root)? {
        let mut wanted = branches.iter().filter(|branch| **branch != false);
        return wanted.try_for_each(|branch| {
            collect(&merged(&fields, branch)?, root, depth + 1, visits, found)
        });
    }
    let is_set = |key: &str| fields.get(key).is_some_and(|value| value != false);
    if let Some(key) = UNSUPPORTED.into_iter().find(|key| is_set(key)) {
        return Err(format!("{key} is not supported"));
    }
    let types = match fields.get("type") {
        None => TYPES.to_vec(),
        Some(Value::Array(types)) => types.iter().filter_map(Value::as_str).collect(),
        Some(one) => Vec::from_iter(one.as_str()),
    };
    let listed = fields.get("enum").and_then(Value::as_array);
    let literals = fields.get("const").map(std::slice::from_ref);
    if let Some(values) = literals.or(listed.map(Vec::as_slice)) {
        let fits = |value: &&Value| types.iter().any(|kind| is_of_type(value, kind));
        found.extend(values.iter().filter(fits).cloned().map(Shape::Literal));
        return Ok(());
    }
    for kind in types {
        let mut typed = Value::Object(fields.clone());
        typed["type"] = kind.into();
        found.push(match kind {
            "string" => Shape::Text(typed),
            "number" | "integer" | "boolean" | "null" => Shape::Scalar(typed),
            "array" => Shape::Array(typed),
            "object" => Shape::Object(typed),
            _ => return Err(format!("{kind:?} is not a type")),
        });
    }
    Ok(())
}

/// Removes the first keyword that leads to other schemas, and gives those.
fn take_branches(
    fields: &mut Map<String, Value>,
    root: &Value,
) -> Result<Option<Vec<Value>>, String> {
    if let Some(reference) = fields.shift_remove("$ref") {
        let pointer = reference.as_str().and_then(|text| text.strip_prefix('#'));
        let target = pointer.and_then(|pointer| root.pointer(pointer));
        let target = target.ok_or_else(|| format!("the reference {reference} leads nowhere"))?;
        return Ok(Some(vec![target.clone()]));
    }
    let key = ["anyOf", "oneOf", "allOf"].into_iter().find(|key| {
        let list = fields.get(*key).and_then(Value::as_array);
        list.is_some_and(|list| *key != "allOf" || list.len() == 1)
    });
    Ok(key.and_then(|key| fields.shift_remove(key)?.as_array().cloned()))
}

fn merged(outer: &Map<String, Value>, branch: &Value) -> Result<Value, String> {
    let mut fields = outer.clone();
    for (key, value) in branch.as_object().into_iter().flatten() {
        let replaced = fields.insert(key.clone(), value.clone());
        if replaced.is_some_and(|old| old != *value) && !ANNOTATIONS.contains(&key.as_str()) {
            return Err(format!("{key} is set both in an alternative and around it"));
        }
    }
    Ok(fields.into())
}

pub fn is_of_type(value: &Value, kind: &str) -> bool {
    match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => {
            kind == "number"
                || kind == "integer" && number.as_f64().is_some_and(|n| n.fract() == 0.0)
        }
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    }
}

/// An object's named properties in their order, and the schema of others if it invites any. JSON
/// Schema allows them unless told otherwise, but a tool that lists its parameters wants no more.
pub fn properties(object: &Value) -> (Vec<Property>, Option<Value>) {
    let (listed, others) = (
        object["properties"].as_object(),
        object.get("additionalProperties"),
    );
    let required = object["required"].as_array().into_iter().flatten();
    let required: Vec<_> = required.filter_map(Value::as_str).collect();
    let mut named = listed.cloned().unwrap_or_default();
    for name in &required {
        (named.entry(*name)).or_insert_with(|| others.cloned().unwrap_or(json!({})));
    }
    named.retain(|name, schema| *schema != false || required.contains(&name.as_str()));
    let property = |(name, schema): (String, Value)| Property {
        required: required.contains(&name.as_str()),
        name,
        schema,
    };
    let others = others.cloned().or(listed.is_none().then(|| json!({})));
    (
        named.into_iter().map(property).collect(),
        others.filter(|others| *others != false),
    )
}

/// The Lark expression for a string's content, or `None` if any will do.
pub fn text_rule(schema: &Value) -> Option<String> {
    let (least, most) = (schema["minLength"].as_u64(), schema["maxLength"].as_u64());
    let length = least.or(most).map(|_| {
        let most = most.map(|most| most.to_string()).unwrap_or_default();
        format!("/(?s:.){{{},{most}}}/", least.unwrap_or(0))
    });
    let pattern = schema["pattern"].as_str().map(|pattern| {
        // A pattern need only occur, unless it is anchored.
        let free = "(?s:.*)";
        let (before, pattern) = pattern
            .strip_prefix('^')
            .map_or((free, pattern), |rest| ("", rest));
        let anchored = pattern
            .strip_suffix('$')
            .filter(|rest| !rest.ends_with('\\'));
        let (pattern, after) = anchored.map_or((pattern, free), |rest| (rest, ""));
        format!("/{before}(?:{}){after}/", regex_to_lark(pattern, "dw"))
    });
    [length, pattern]
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a} & {b}"))
}
