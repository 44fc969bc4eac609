//! A report is made to be sent on, and a path tells of its owner and their machine.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// An absolute path up to its last name. A folder's name may hold spaces, so it is taken to end
/// only where a message's own punctuation or another path begins.
static FOLDERS: LazyLock<Regex> = LazyLock::new(|| {
    let folder = r#"[^/\s](?:(?:[^/\n:;"]|[:;][^/\s])*[^/\s"(=])?/+"#;
    Regex::new(&format!(r#"(^|[\s"'`(\[=])/(?:{folder})*([^/\s])"#)).expect("it is valid")
});

/// Cuts each absolute path in `value`'s texts down to its last name.
pub fn redact_paths(value: &mut Value) {
    match value {
        Value::String(text) => *text = FOLDERS.replace_all(text, "$1$2").into_owned(),
        Value::Array(values) => values.iter_mut().for_each(redact_paths),
        Value::Object(fields) => fields.values_mut().for_each(redact_paths),
        _ => {}
    }
}

/// What the page finds a medium by, since its name may be a path.
pub fn media_key(name: &str) -> String {
    format!("{:.16}", blake3::hash(name.as_bytes()).to_hex())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_last_name_of_an_absolute_path_is_left() {
        let unchanged = "runs/a and/or Qwen/Qwen3, 1 / 2, at https://example.com/v1/chat // so";
        for (text, shown) in [
            ("/home/ann/set.jsonl", "set.jsonl"),
            ("/home/ann/runs//a/", "a/"),
            ("/data", "data"),
            (
                "/Ann Lee/10:30, take 2/my clip.mp4: cut",
                "my clip.mp4: cut",
            ),
            (
                "/a/b/x and /c/y differ; see --media",
                "x and y differ; see --media",
            ),
            (
                r#"no "/a/é/x.png" (/b/y) in=/c/z"#,
                r#"no "x.png" (y) in=z"#,
            ),
            (unchanged, unchanged),
        ] {
            let mut value = serde_json::json!({ "texts": [text] });
            super::redact_paths(&mut value);
            assert_eq!(value["texts"][0], shown);
        }
    }
}
