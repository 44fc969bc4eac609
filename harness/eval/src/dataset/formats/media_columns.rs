//! Finding a row's media, whatever its column is called. A question that lost them would be asked
//! blind, and scored as if it had not been.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Collector, media_name};
use crate::dataset::media::is_media_file;
use crate::dataset::rows::{Row, plain_id};
use crate::error::Result;
use crate::text::{pattern, quoted};

const USUAL: [&str; 6] = [
    "video",
    "video_path",
    "image",
    "images",
    "image_path",
    "audio",
];
/// These may hold a file's name as text.
const TEXTS: [&str; 8] = [
    "question",
    "answer",
    "options",
    "choices",
    "candidates",
    "group",
    "tags",
    "tag",
];

pub(super) fn read(row: &Row, options: &[String], found: &mut Collector) -> Result<Vec<String>> {
    if row.has("media") {
        return names(row, "media");
    }
    let mut media = Vec::new();
    for column in USUAL {
        media.extend(names(row, column)?);
    }
    let others = row
        .columns()
        .filter(|it| !USUAL.contains(it) && !TEXTS.contains(it));
    let (named, unnamed): (Vec<_>, Vec<_>) = others.partition(|it| names_media(it));
    let mut add = |column: &str, names: Vec<String>, media: &mut Vec<String>| {
        // Such columns as `video_name` and `video_url` often repeat the file of another.
        let repeats = |name: &String| {
            media
                .iter()
                .any(|own| name.contains("://") || is_same_file(own, name))
        };
        let new = Vec::from_iter(names.into_iter().filter(|name| !repeats(name)));
        if !new.is_empty() {
            found.warn(row, format!("the column {} is read as media; to choose otherwise, add a column `media`, which may be empty", quoted(column)));
        }
        media.extend(new);
    };
    for column in &named {
        add(column, files(row, column), &mut media);
    }
    // A blank cell means a question without media, which another column's file must not fill.
    if !media.is_empty() || USUAL.iter().any(|it| row.has(it)) {
        return Ok(media);
    }
    let holding = unnamed.iter().map(|&it| (it, files(row, it)));
    let holding = holding.filter(|(_, files)| files.iter().any(|it| !options.contains(it)));
    let is_blank = |column: &&str| names(row, column).is_ok_and(|it| it.is_empty());
    match &Vec::from_iter(holding)[..] {
        _ if !named.is_empty() && named.iter().all(is_blank) => {}
        [(one, _), (other, _), ..] => {
            return Err(row.error(format!(
                "{} and {} both name media files; rename the one to show as `media`",
                quoted(one),
                quoted(other)
            )));
        }
        [(column, files)] => add(column, files.clone(), &mut media),
        [] => {
            for column in &named {
                if media.is_empty() {
                    let stems = names(row, column)?
                        .iter()
                        .map(|it| plain_id(it).to_owned())
                        .collect();
                    add(column, stems, &mut media);
                }
            }
            let points_to_media = |column: &&&str| {
                (row.value(column).ok().flatten())
                    .is_some_and(|value| refers_to_media(column, value))
            };
            if let Some(column) = unnamed
                .iter()
                .find(points_to_media)
                .filter(|_| media.is_empty())
            {
                return Err(row.error(format!(
                    "the column {} seems to refer to media, but names no file; name the files in `media`, or leave `media` empty for a question without any",
                    quoted(column)
                )));
            }
        }
    }
    Ok(media)
}

/// Whether one name ends in the other, with or without its extension.
fn is_same_file(one: &str, other: &str) -> bool {
    let (one, other) = (Path::new(one), Path::new(other));
    one.ends_with(other) || other.ends_with(one) || other.with_extension("").ends_with(one)
}

/// Whether a column is called `video_name`, `imagefile`, `img2` or the like.
pub(super) fn names_media(column: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:(?:input|question|source|local)_?)?",
            r"(?:(?:video|vid|clip|movie|image|img|picture|pic|photo|screenshot|audio|sound|recording|media|file|path)s?_?)+",
            r"(?:(?:name|id|uid|idx|url|uri|list)s?)?_?[0-9]*$"
        ))
    });
    NAME.is_match(column)
}

/// Whether a value stands for media in a form that cannot be opened: a key, a folder, a link or bytes.
fn refers_to_media(column: &str, value: &Value) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?:^|_)(?:video|clip|youtube|frame|image|img|picture|photo|audio)s?_?",
            r"(?:u?id|key|link|url|dir|folder|fn|name|path|file|base64|b64|bytes|data)s?$|^(?:wav|decoded_image)$"
        ))
    });
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:data:(?:image|video|audio)/|https?://(?:www\.)?(?:youtube\.com|youtu\.be)/)")
    });
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::String(text) if text.trim().is_empty() => false,
        Value::String(text) if LINK.is_match(text) => true,
        Value::Array(items) => items.iter().any(|item| refers_to_media(column, item)),
        _ if NAME.is_match(column) || USUAL.contains(&column) => true,
        Value::Object(fields) => fields.iter().any(|(name, it)| refers_to_media(name, it)),
        _ => false,
    }
}

fn names(row: &Row, column: &str) -> Result<Vec<String>> {
    // JSON has lists, so there a name may hold any character.
    let separators: &[char] = if row.is_text { &['\n', '|', ';'] } else { &[] };
    Ok(row
        .list(column, separators)?
        .iter()
        .map(|it| media_name(it))
        .collect())
}

/// The names with a medium's extension in a column, however deep they lie.
fn files(row: &Row, column: &str) -> Vec<String> {
    fn within(value: &Value) -> Vec<String> {
        match value {
            Value::String(text) => vec![media_name(text.trim())],
            Value::Array(items) => items.iter().flat_map(within).collect(),
            Value::Object(fields) => fields.values().flat_map(within).collect(),
            _ => Vec::new(),
        }
    }
    let nested = |_| row.value(column).ok().flatten().map_or(Vec::new(), within);
    let mut all = names(row, column).unwrap_or_else(nested);
    all.retain(|name| is_media_file(Path::new(name)));
    all
}
