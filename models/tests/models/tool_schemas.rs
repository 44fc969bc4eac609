//! Tools whose schemas cover what a call's grammar supports, and a check that owes it nothing.

use serde_json::{Value, json};

/// Every text and list is bounded, so that even random weights get to the end of a call.
pub fn bounded_tools() -> Value {
    json!([
        {"name": "zoom", "description": "Crops a picture.", "parameters": {
            "type": "object", "required": ["image", "box"],
            "properties": {
                "image": {"type": "string", "enum": ["image_1", "image_12", "7"]},
                "box": {"type": "array", "minItems": 4, "maxItems": 4,
                        "items": {"type": "integer", "minimum": 0, "maximum": 1000}},
                "Padding": {"type": "number", "minimum": 0, "maximum": 1},
            },
        }},
        {"name": "zoom.text-search", "parameters": {
            "required": ["query"],
            "properties": {
                "query": {"type": "string", "minLength": 1, "maxLength": 5},
                "safe": {"type": "boolean"},
                "kind": {"anyOf": [{"enum": ["news", 3]}, {"type": "null"}]},
                "code": {"type": "string", "pattern": "^[a-c]{2}[0-9]$"},
            },
        }},
        {"name": "wait"},
        {"name": "plan", "parameters": {
            "type": "object", "required": ["steps", "version"],
            "$defs": {"step": {
                "type": "object", "required": ["at"], "additionalProperties": false,
                "properties": {
                    "at": {"type": "array", "minItems": 1, "items": false,
                           "prefixItems": [{"type": "boolean"}, {"type": "string", "maxLength": 2}]},
                    "after": {"type": ["integer", "null"], "minimum": -3, "maximum": 3},
                },
            }},
            "properties": {
                "steps": {"type": "array", "maxItems": 2, "items": {"$ref": "#/$defs/step"}},
                "version": {"const": {"major": [1, "a"]}},
            },
        }},
    ])
}

/// Whether `tools` has the tool, and the arguments follow its schema with no key that it lacks.
pub fn is_valid_call(tools: &Value, name: &str, arguments: &Value) -> bool {
    let mut tools = tools.as_array().unwrap().iter();
    tools.any(|tool| {
        let none = json!({"properties": {}});
        let root = tool.get("parameters").unwrap_or(&none);
        tool["name"] == name && arguments.is_object() && follows(arguments, root, root)
    })
}

fn follows(value: &Value, schema: &Value, root: &Value) -> bool {
    let Some(rules) = schema.as_object() else {
        return *schema != false;
    };
    let length = value.as_str().map(|text| text.chars().count() as f64);
    let count = value.as_array().map(|items| items.len() as f64);
    let leading = schema["prefixItems"].as_array().map_or(0, Vec::len);
    rules.iter().all(|(keyword, rule)| {
        let listed = || rule.as_array().unwrap().iter();
        let items = || value.as_array().into_iter().flatten();
        let at_least = |size: Option<f64>| size.is_none_or(|size| Some(size) >= rule.as_f64());
        let at_most = |size: Option<f64>| size.is_none_or(|size| Some(size) <= rule.as_f64());
        match keyword.as_str() {
            "$defs" | "description" | "additionalProperties" => true,
            "$ref" => follows(
                value,
                root.pointer(&rule.as_str().unwrap()[1..]).unwrap(),
                root,
            ),
            "anyOf" => listed().any(|schema| follows(value, schema, root)),
            "type" if rule.is_array() => listed().any(|kind| is_a(value, kind)),
            "type" => is_a(value, rule),
            "const" => value == rule,
            "enum" => listed().any(|allowed| allowed == value),
            "minimum" => at_least(value.as_f64()),
            "maximum" => at_most(value.as_f64()),
            "minLength" => at_least(length),
            "maxLength" => at_most(length),
            "minItems" => at_least(count),
            "maxItems" => at_most(count),
            "pattern" => {
                let pattern = regex::Regex::new(rule.as_str().unwrap()).unwrap();
                value.as_str().is_none_or(|text| pattern.is_match(text))
            }
            "prefixItems" => (items().zip(listed())).all(|(item, rule)| follows(item, rule, root)),
            "items" => (items().skip(leading)).all(|item| follows(item, rule, root)),
            "required" => listed().all(|key| value.get(key.as_str().unwrap()).is_some()),
            "properties" => value.as_object().into_iter().flatten().all(|(key, field)| {
                let rule = rule.get(key).or(schema.get("additionalProperties"));
                rule.is_some_and(|rule| follows(field, rule, root))
            }),
            other => panic!("this check does not know {other}"),
        }
    })
}

fn is_a(value: &Value, kind: &Value) -> bool {
    match kind.as_str().unwrap() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        _ => value.is_object(),
    }
}
