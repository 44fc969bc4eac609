//! When two spellings are the same label.

/// Emotion datasets name these by the adjective or by the noun, and so do models.
const SYNONYMS: [(&str, &str); 5] = [
    ("angry", "anger"),
    ("disgusted", "disgust"),
    ("happy", "happiness"),
    ("sad", "sadness"),
    ("surprised", "surprise"),
];

/// The spelling by which labels are compared: lower case, single spaces, and the noun for the five
/// emotions that also go by an adjective.
///
/// ```
/// assert_eq!(vlrig_runtime::normal_label(" Happy "), "happiness");
/// assert_eq!(vlrig_runtime::normal_label("Very  Negative"), "very negative");
/// ```
pub fn normal_label(label: &str) -> String {
    let words: Vec<_> = label.split_whitespace().collect();
    let label = words.join(" ").to_lowercase();
    let synonym = SYNONYMS.iter().find(|(adjective, _)| *adjective == label);
    synonym.map_or(label, |(_, noun)| (*noun).to_owned())
}

/// Every lower-case spelling that has the same [`normal_label`] as `label`.
pub(crate) fn spellings(label: &str) -> Vec<String> {
    let normal = normal_label(label);
    let synonym = SYNONYMS.iter().find(|(_, noun)| *noun == normal);
    let adjective = synonym.map(|(adjective, _)| (*adjective).to_owned());
    std::iter::once(normal).chain(adjective).collect()
}
