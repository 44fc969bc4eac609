//! The ways in which kits and benchmarks wrap their replies, each undone to one flat row a reply.

use serde_json::{Map, Value, json};

use super::REPLY_COLUMNS;
use crate::dataset::rows::{self, Row, Unpacked};
use crate::error::Result;

/// A file that is one object: a log with its rows under a key, or replies by their ids.
pub fn unpack(text: &str) -> Option<Unpacked> {
    let mut object = rows::whole_object(text)?;
    let is_column = |key: &String| {
        let key = key.to_lowercase();
        REPLY_COLUMNS.contains(&&*key)
            || ["id", "question_id", "index", "questions"].contains(&&*key)
    };
    if object.keys().any(is_column) {
        return None;
    }
    let rows = match object.remove("logs").or_else(|| object.remove("res_list")) {
        Some(Value::Array(rows)) => rows,
        _ => object.into_iter().map(keyed).collect(),
    };
    let fields = |row| {
        if let Value::Object(fields) = row {
            fields
        } else {
            Map::new()
        }
    };
    Some(Unpacked {
        unit: "item",
        rows: (1..).zip(rows.into_iter().map(fields)).collect(),
    })
}

fn keyed((key, value): (String, Value)) -> Value {
    let mut row = if value.is_object() {
        value
    } else {
        json!({ "prediction": value })
    };
    match Vec::from_iter(key.split(">>>"))[..] {
        // lmms-eval's key for Charades-STA.
        [video, caption, _] => (row["video"], row["caption"]) = (video.into(), caption.into()),
        _ => row["id"] = key.into(),
    }
    row
}

/// Video-MME's submission has the questions under their video. lmms-eval has the dataset's row under
/// `doc` or, in later versions, only some of its fields under the names of metrics.
pub fn flatten(row: Row) -> Result<Vec<Row>> {
    if row.has("questions") {
        return row.nested("questions");
    }
    if !row.has("doc_id") {
        return Ok(vec![row]);
    }
    let mut fields = Map::new();
    for column in row.columns() {
        match row.value(column)? {
            Some(Value::Object(doc)) if column == "doc" => fields.extend(doc.clone()),
            Some(Value::Object(metric)) if !row.has("doc") => {
                let ids = metric
                    .iter()
                    .filter(|(name, _)| ["id", "question_id"].contains(&name.as_str()));
                fields.extend(ids.map(|(name, id)| (name.clone(), id.clone())));
            }
            _ => {}
        }
    }
    fields.retain(|name, _| !REPLY_COLUMNS.contains(&name.as_str()));
    for column in ["doc_id", "input", "input_media"]
        .iter()
        .chain(&REPLY_COLUMNS)
        .filter(|it| row.has(it))
    {
        fields.insert(
            column.to_string(),
            row.value(column)?.cloned().unwrap_or_default(),
        );
    }
    Ok(vec![row.inner(&fields)?])
}
