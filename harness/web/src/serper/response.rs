//! Serper's replies as hits and pages. Google leaves out any field at will, so none is required.

use std::collections::HashSet;

use serde_json::{Map, Value};
use url::Url;

use crate::address::MAX_URL_BYTES;
use crate::results::{Hit, MAX_HITS, Page};
use crate::text::{one_line, plain};

pub const SEARCH_TYPES: [&str; 8] = [
    "search", "images", "news", "scholar", "patents", "places", "maps", "shopping",
];
/// Not a type of text search, but its reply has the same shape.
pub const LENS: &str = "lens";

const MAX_TEXT_CHARS: usize = 1000;
const MAX_STORIES: usize = 3;
const MAX_ATTRIBUTES: usize = 20;

/// Serper's name for each fact, and ours.
const FACTS: [(&str, &str); 19] = [
    ("date", "date"),
    ("year", "year"),
    ("publicationInfo", "publication"),
    ("citedBy", "cited by"),
    ("publicationNumber", "number"),
    ("inventor", "inventor"),
    ("assignee", "assignee"),
    ("filingDate", "filed"),
    ("price", "price"),
    ("type", "type"),
    ("category", "type"),
    ("address", "address"),
    ("rating", "rating"),
    ("ratingCount", "ratings"),
    ("phoneNumber", "phone"),
    ("latitude", "latitude"),
    ("longitude", "longitude"),
    ("imageWidth", "width"),
    ("imageHeight", "height"),
];

pub fn hits(kind: &str, reply: &Value) -> Vec<Hit> {
    let list = |key: &str| reply[key].as_array().into_iter().flatten();
    let has_pictures = matches!(kind, "images" | LENS);
    let entries: Vec<&Value> = match kind {
        "images" | "news" | "shopping" => list(kind).collect(),
        "places" | "maps" => list("places").collect(),
        "search" => {
            // Stories follow the first pages, so that the limit cuts off neither kind.
            let mut entries = Vec::from_iter(list("organic"));
            let place = entries.len().min(MAX_HITS / 2);
            entries.splice(place..place, list("topStories").take(MAX_STORIES));
            [vec![&reply["answerBox"], &reply["knowledgeGraph"]], entries].concat()
        }
        _ => list("organic").collect(),
    };
    let mut links = HashSet::new();
    let hits = entries.into_iter().map(|entry| hit(entry, has_pictures));
    hits.filter(|hit| !(hit.title.is_empty() && hit.snippet.is_empty() && hit.url.is_empty()))
        .filter(|hit| kind != LENS || links.insert(hit.url.clone()))
        .take(MAX_HITS)
        .collect()
}

/// A page whose body a script writes may still describe itself.
pub fn page(url: &Url, reply: &Value) -> Page {
    let field = |value: &Value| plain(value.as_str().unwrap_or_default());
    let (metadata, mut text) = (&reply["metadata"], field(&reply["text"]));
    let description = field(&metadata["description"]);
    if !text.contains(&description) {
        text = format!("{description}\n{text}").trim_end().into();
    }
    Page::new(url.as_str(), &field(&metadata["title"]), text)
}

fn hit(entry: &Value, has_pictures: bool) -> Hit {
    let first = |keys: &[&str]| keys.iter().find_map(|key| text(&entry[key]));
    let link =
        |key: &&str| Some(one_line(entry[key].as_str()?, MAX_URL_BYTES)).filter(|l| !l.is_empty());
    let on_map = || Some(format!("https://maps.google.com/?cid={}", first(&["cid"])?));
    let own = FACTS.iter().map(|(key, name)| (*name, &entry[key]));
    let attributes = entry["attributes"].as_object().into_iter().flatten();
    let attributes = attributes.map(|(name, value)| (name.as_str(), value));
    let facts = (first(&["answer"]).map(|answer| ("answer".into(), answer.into())))
        .into_iter()
        .chain(
            own.chain(attributes.take(MAX_ATTRIBUTES))
                .filter_map(|(name, value)| Some((one_line(name, 100), text(value)?.into()))),
        );
    let pictures = ["imageUrl", "thumbnailUrl"].iter().filter(|_| has_pictures);
    Hit {
        title: first(&["title"]).unwrap_or_default(),
        url: (["link", "descriptionLink", "website"].iter().find_map(link))
            .or_else(on_map)
            .unwrap_or_default(),
        snippet: first(&["snippet", "description", "answer"]).unwrap_or_default(),
        source: first(&["source", "descriptionSource"]).unwrap_or_default(),
        facts: Map::from_iter(facts),
        picture_urls: pictures.filter_map(link).collect(),
        image: None,
    }
}

fn text(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => one_line(text, MAX_TEXT_CHARS),
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    (!text.is_empty()).then_some(text)
}
