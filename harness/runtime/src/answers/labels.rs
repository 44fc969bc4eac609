//! Finding which labels a reply names, where it may name several.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::choice::{affirmed_texts, parse_choice, tidy, without_thoughts};
use super::spelling::{normal_label, spellings};

/// "B", "(B)" or "B. joy".
static LETTERED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\(?([A-Z])(?:\)?$|[.):] )").expect("the pattern is valid"));

/// What opens an item of a Markdown list.
static BULLET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^(?:[-+•]|\d+[.)]) ").expect("the pattern is valid"));

/// The indices of the labels that `reply` names, in its order and without repeats. Empty if it
/// names none.
///
/// The last `<answer>` block is read first, and failing that the whole reply: as a list of labels
/// or their letters, or else as running text, in which labels count as whole words unless denied.
///
/// ```
/// let labels = ["anger", "happiness", "fear"].map(String::from);
/// assert_eq!(vlrig_runtime::parse_labels("Not anger. <answer>Fear; happy</answer>", &labels), [2, 1]);
/// assert!(vlrig_runtime::parse_labels("A fearless stranger.", &labels).is_empty());
/// ```
pub fn parse_labels(reply: &str, labels: &[String]) -> Vec<usize> {
    let tidied: Vec<_> = labels.iter().map(|label| tidy(label)).collect();
    let reply: String = reply.nfkc().collect();
    let reply = without_thoughts(&reply);
    let in_block = answer_block(reply).and_then(|block| {
        let block = tidy(block);
        let listed = list(&block, &tidied).into_iter().flatten().collect();
        some(listed).or_else(|| some(scan(&block, &tidied)))
    });
    let named = in_block.or_else(|| {
        // Outside a block, a comma is no sign of a list unless every part is a label.
        let text = tidy(reply);
        let listed: Option<Vec<_>> = list(&text, &tidied).into_iter().collect();
        listed.and_then(some).or_else(|| some(scan(&text, &tidied)))
    });
    let by_letter = || parse_choice(reply, labels).map(|letter| letter as usize - 'A' as usize);
    let mut distinct = Vec::new();
    for index in named.unwrap_or_else(|| by_letter().into_iter().collect()) {
        if !distinct.contains(&index) {
            distinct.push(index);
        }
    }
    distinct
}

/// Whether `reply` gives labels as a list, and not in running text that may go on to discuss others.
///
/// ```
/// let labels = ["anger", "joy", "fear"].map(String::from);
/// assert!(vlrig_runtime::lists_labels("Fear, joy or anger.", &labels));
/// assert!(!vlrig_runtime::lists_labels("Fear, with a hint of anger.", &labels));
/// ```
pub fn lists_labels(reply: &str, labels: &[String]) -> bool {
    let tidied: Vec<_> = labels.iter().map(|label| tidy(label)).collect();
    let reply = without_thoughts(reply);
    let text = tidy(answer_block(reply).unwrap_or(reply));
    let is_in_label = |joiner: &&str| tidied.iter().any(|label| label.contains(joiner));
    let joiners = [" and ", " or ", "/", "|", "&"]
        .into_iter()
        .filter(|it| !is_in_label(it));
    let text = BULLET.replace_all(&text, "").into_owned();
    let parts = list(
        &joiners.fold(text, |text, it| text.replace(it, ",")),
        &tidied,
    );
    // The first part may lead in, as "I see fear" does.
    parts.len() > 1 && parts[1..].iter().all(Option::is_some)
}

fn some(indices: Vec<usize>) -> Option<Vec<usize>> {
    (!indices.is_empty()).then_some(indices)
}

/// What follows the last opening tag. The closing one may have been cut off by the token limit.
fn answer_block(reply: &str) -> Option<&str> {
    let folded = reply.to_ascii_lowercase();
    let start = folded.rfind("<answer>")? + "<answer>".len();
    let length = folded[start..].find("</answer>");
    Some(&reply[start..length.map_or(reply.len(), |length| start + length)])
}

/// The label that each part of a list names, if any.
fn list(text: &str, labels: &[String]) -> Vec<Option<usize>> {
    // A label may itself hold a comma.
    if let Some(whole) = spelled(text, labels) {
        return vec![Some(whole)];
    }
    let parts = text.split([',', ';', '、', '\n']).map(str::trim);
    parts
        .filter(|part| !part.is_empty())
        .map(|part| spelled(part, labels).or_else(|| lettered(part, labels)))
        .collect()
}

/// The exact spelling wins, in case a set holds both "happy" and "happiness".
fn spelled(text: &str, labels: &[String]) -> Option<usize> {
    let bare = text.trim_matches(['.', '!', '。', '"', '\'', '[', ']', ' ']);
    let normal = normal_label(bare);
    let exact = labels.iter().position(|label| label == text);
    exact
        .or_else(|| labels.iter().position(|l| normal_label(l) == normal))
        .filter(|&index| !labels[index].is_empty())
}

fn lettered(part: &str, labels: &[String]) -> Option<usize> {
    let letter = LETTERED.captures(part.trim_end_matches('.'))?[1].as_bytes()[0];
    Some(usize::from(letter - b'A')).filter(|&index| index < labels.len())
}

fn scan(text: &str, labels: &[String]) -> Vec<usize> {
    let (owners, wanted): (Vec<_>, Vec<_>) = labels
        .iter()
        .enumerate()
        .flat_map(|(index, label)| spellings(label).into_iter().map(move |s| (index, s)))
        .unzip();
    let found = affirmed_texts(&text.to_lowercase(), wanted);
    found.into_iter().map(|spelling| owners[spelling]).collect()
}

#[cfg(test)]
mod tests {
    use super::{lists_labels, parse_labels};

    #[test]
    fn a_list_is_a_list_however_it_is_written() {
        let labels = ["sad", "happy", "angry"].map(String::from);
        for reply in [
            "sad/happy",
            "sad | happy",
            "- sad\n- happy",
            "* sad\n* happy",
            "1. Sad\n2. Happy",
        ] {
            assert!(lists_labels(reply, &labels), "{reply}");
        }
        assert!(!lists_labels("- sad\n- She does not look happy", &labels));
        let labels = ["doubt/confusion", "doubt", "confusion"].map(String::from);
        assert!(!lists_labels("doubt/confusion", &labels));
    }

    #[test]
    fn replies_name_their_labels() {
        let labels = [
            "anger",
            "happy",
            "Doubt/Confusion",
            "positive",
            "very positive",
            "sad, tired",
            "愤怒",
        ]
        .map(String::from);
        let cases: &[(&str, &[usize])] = &[
            (
                "<answer>anger</answer> no: <ANSWER> Happiness </ANSWER>",
                &[1],
            ),
            (
                "<answer>happy; ANGRY, happiness, contempt</answer>",
                &[1, 0],
            ),
            ("<answer>**doubt/confusion**.</answer>", &[2]),
            ("<answer>sad, tired</answer>", &[5]),
            ("<answer>愤怒，happy</answer>", &[6, 1]),
            ("Anger? <answer>She is very positive and happy", &[4, 1]),
            ("<answer>B. happy, A. anger</answer>", &[1, 0]),
            ("<answer>C, A</answer>", &[2, 0]),
            ("It is anger. <answer>unsure</answer>", &[0]),
            ("<think><answer>anger</answer></think>happy", &[1]),
            ("Not anger, but happiness.", &[1]),
            ("She is happy. Nothing in her voice suggests anger.", &[1]),
            ("他很愤怒。", &[6]),
            ("B", &[1]),
            ("The answer is (D).", &[3]),
            ("An unhappy stranger in danger.", &[]),
            ("<answer>Z</answer>", &[]),
            ("", &[]),
        ];
        for (reply, wanted) in cases {
            assert_eq!(parse_labels(reply, &labels), *wanted, "{reply}");
        }
    }
}
