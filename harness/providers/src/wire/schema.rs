//! The part of JSON Schema that Anthropic's structured outputs take. They refuse any other rule.

use serde_json::{Map, Value, json};

const STRING_FORMATS: [&str; 10] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uri",
    "uuid",
];

/// The schema with its other rules moved into descriptions, where the model still reads them.
pub fn enforceable(schema: &Value) -> Value {
    let Some(rules) = schema.as_object() else {
        return schema.clone();
    };
    let (mut kept, mut described) = (Map::new(), Map::new());
    for (keyword, rule) in rules {
        let (keyword, rule) = match (keyword.as_str(), rule) {
            (keyword @ ("properties" | "$defs" | "definitions"), Value::Object(named)) => {
                let each = named.iter().map(|(name, it)| (name, enforceable(it)));
                (keyword, each.collect())
            }
            ("anyOf" | "oneOf", Value::Array(all)) => {
                ("anyOf", all.iter().map(enforceable).collect())
            }
            ("allOf", Value::Array(all)) => ("allOf", all.iter().map(enforceable).collect()),
            ("items", _) => ("items", enforceable(rule)),
            ("additionalProperties", _) => continue,
            (keyword, _) if is_taken(keyword, rule) => (keyword, rule.clone()),
            _ => {
                described.insert(keyword.clone(), rule.clone());
                continue;
            }
        };
        kept.insert(keyword.into(), rule);
    }
    let types = &schema["type"];
    if types == "object" || super::items(types).contains(&json!("object")) {
        kept.entry("properties").or_insert(json!({}));
        kept.insert("additionalProperties".into(), false.into());
    }
    if !described.is_empty() {
        let own = schema["description"].as_str().unwrap_or_default();
        let text = format!("{own} Keep to {}", Value::from(described));
        kept.insert("description".into(), text.trim_start().into());
    }
    kept.into()
}

fn is_taken(keyword: &str, rule: &Value) -> bool {
    match keyword {
        "type" | "enum" | "const" | "required" | "$ref" | "title" | "description" => true,
        "format" => STRING_FORMATS.iter().any(|format| rule == format),
        "minItems" => rule == 0 || rule == 1,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_become_words_and_objects_are_closed() {
        let text = json!({"type": "string", "maxLength": 9, "description": "A name."});
        let list = json!({"type": "array", "items": text, "minItems": 1, "maxItems": 3});
        let schema = json!({"type": "object", "properties": {"maxLength": {"oneOf": [list]}}});
        let text = json!({"type": "string", "description": r#"A name. Keep to {"maxLength":9}"#});
        let list = json!({
            "type": "array", "items": text, "minItems": 1, "description": r#"Keep to {"maxItems":3}"#,
        });
        assert_eq!(
            enforceable(&schema),
            json!({
                "type": "object", "properties": {"maxLength": {"anyOf": [list]}},
                "additionalProperties": false,
            })
        );
    }
}
