//! Which of the passages that a script was given stand in a prompt.
//!
//! Texts are compared word by word, so case, punctuation and spacing may differ. A search costs one
//! lookup for each passage, whatever the prompt's length.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;
use std::sync::Arc;

use vlrig_models::Channel;

use crate::trace::Quote;

/// A passage with fewer words, or fewer bytes, could be a part of the harness's own wording.
const MIN_WORDS: usize = 2;
const MIN_BYTES: usize = 7;
/// How far apart two neighbours may be in their medium, and in a prompt, which may label each.
const MAX_GAP_SECONDS: f64 = 5.0;
const MAX_GAP_WORDS: usize = 12;

/// A word's hash.
type Word = u64;
/// A stretch of a prompt, in words.
type Place = Range<usize>;

struct Passage {
    start: f64,
    end: f64,
    text: String,
    words: Vec<Word>,
}

/// The medium, the channel, the bits of the start, which sort as it does, and the text's hash.
type Key = (usize, Channel, u64, u64);

/// The speech and subtitles that the host has given a script.
#[derive(Clone, Default)]
pub struct Passages(BTreeMap<Key, Arc<Passage>>);

/// A passage whose words stand in the prompt.
struct Candidate<'a> {
    medium: usize,
    source: Channel,
    passage: &'a Passage,
    places: Vec<Place>,
    is_quoted: bool,
}

impl Passages {
    pub fn add(&mut self, medium: usize, source: Channel, [start, end]: [f64; 2], text: &str) {
        if text.is_empty() {
            return;
        }
        let key = (medium, source, start.max(0.0).abs().to_bits(), hash(text));
        self.0.entry(key).or_insert_with(|| {
            Arc::new(Passage {
                start,
                end,
                text: text.trim().into(),
                words: words(text),
            })
        });
    }

    /// Takes in those of an `ingest`, whose video is at `medium`.
    pub fn append(&mut self, other: &Self, medium: usize) {
        for (&(_, source, start, text), passage) in &other.0 {
            self.0
                .insert((medium, source, start, text), passage.clone());
        }
    }

    /// Those that `prompt` quotes. `asked` are the item's own texts, such as its question, whose
    /// words are no quote.
    pub fn quoted_in(&self, prompt: impl FnOnce() -> String, asked: &[&str]) -> Vec<Quote> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let mut candidates = self.candidates(&Prompt::new(&prompt()), asked);
        accept_distinct(&mut candidates);
        accept_neighbours(&mut candidates);
        let quoted = candidates.into_iter().filter(|it| it.is_quoted);
        Vec::from_iter(quoted.map(|it| Quote {
            medium: it.medium,
            source: it.source,
            start: it.passage.start,
            end: it.passage.end,
            text: it.passage.text.clone(),
        }))
    }

    /// Each passage with its places, but for those within a longer passage or one of `asked`.
    fn candidates(&self, prompt: &Prompt, asked: &[&str]) -> Vec<Candidate<'_>> {
        let found = self
            .0
            .iter()
            .map(|(&(medium, source, ..), passage)| Candidate {
                medium,
                source,
                passage,
                places: prompt.places(&passage.words),
                is_quoted: false,
            });
        let mut found = Vec::from_iter(found.filter(|it| !it.places.is_empty()));
        let asked = Vec::from_iter(asked.iter().map(|text| prompt.places(&words(text))));

        // For each word, the furthest end of a text that starts at it, and of one that starts before.
        let mut ends = vec![0; prompt.words.len()];
        let all = found.iter().map(|it| &it.places).chain(&asked).flatten();
        all.for_each(|place| ends[place.start] = place.end.max(ends[place.start]));
        let furthest =
            |before: &mut usize, &end: &usize| Some(std::mem::replace(before, end.max(*before)));
        let ends_before = Vec::from_iter(ends.iter().scan(0, furthest));

        found.retain_mut(|it| {
            it.places.retain(|place| {
                let is_part =
                    ends[place.start] > place.end || ends_before[place.start] >= place.end;
                // An option may be a whole passage, which is then quoted if it stands there twice.
                !is_part && !asked.iter().any(|own| own.last() == Some(place))
            });
            !it.places.is_empty()
        });
        found
    }
}

/// Accepts a passage that is long enough, unless its medium says the same more often than the prompt.
fn accept_distinct(candidates: &mut [Candidate]) {
    let mut said = HashMap::<_, Vec<&Passage>>::new();
    for it in &*candidates {
        let passage: &Passage = it.passage;
        let earlier = said.entry((it.medium, &passage.words)).or_default();
        // Speech and its subtitle are one saying.
        let is_same = |other: &&Passage| other.start < passage.end && passage.start < other.end;
        if !earlier.iter().any(is_same) {
            earlier.push(passage);
        }
    }
    for it in candidates {
        let Passage { words, text, .. } = it.passage;
        it.is_quoted = words.len() >= MIN_WORDS
            && text.len() >= MIN_BYTES
            && said[&(it.medium, words)].len() <= it.places.len();
    }
}

/// Accepts a short or repeated passage that adjoins a quote, both in its medium and in the prompt.
fn accept_neighbours(candidates: &mut [Candidate]) {
    let adjoin = |first: &Candidate, second: &Candidate| {
        let is_followed = |place: &Place| {
            let next = place.end..=place.end + MAX_GAP_WORDS;
            second.places.iter().any(|it| next.contains(&it.start))
        };
        (first.medium, first.source) == (second.medium, second.source)
            && second.passage.start - first.passage.end <= MAX_GAP_SECONDS
            && first.places.iter().any(is_followed)
    };
    let seconds = 1..candidates.len();
    for second in seconds.clone().chain(seconds.rev()) {
        let [a, b] = [&candidates[second - 1], &candidates[second]];
        if a.is_quoted != b.is_quoted && adjoin(a, b) {
            (
                candidates[second - 1].is_quoted,
                candidates[second].is_quoted,
            ) = (true, true);
        }
    }
}

struct Prompt {
    words: Vec<Word>,
    /// Where each word stands.
    positions: HashMap<Word, Vec<usize>>,
}

impl Prompt {
    fn new(text: &str) -> Self {
        let (words, mut positions) = (words(text), HashMap::<_, Vec<_>>::new());
        for (position, &word) in words.iter().enumerate() {
            positions.entry(word).or_default().push(position);
        }
        Self { words, positions }
    }

    fn places(&self, words: &[Word]) -> Vec<Place> {
        let starts = words.first().and_then(|first| self.positions.get(first));
        let starts = starts.into_iter().flatten().copied();
        let starts = starts.filter(|&start| self.words[start..].starts_with(words));
        starts.map(|start| start..start + words.len()).collect()
    }
}

/// Runs of letters and digits, in lower case. In a script without spaces, each character is a word.
fn words(text: &str) -> Vec<Word> {
    // Thai to Burmese, Khmer, and Chinese and Japanese.
    let is_unspaced = |it: char| matches!(it, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..='\u{9fff}');
    let (lower, mut words) = (text.to_lowercase(), Vec::new());
    for run in lower.split(|it: char| !it.is_alphanumeric()) {
        for part in run.split_inclusive(is_unspaced) {
            let spaced = part.trim_end_matches(is_unspaced);
            let both = [spaced, &part[spaced.len()..]].into_iter();
            words.extend(both.filter(|word| !word.is_empty()).map(hash));
        }
    }
    words
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The starts of what `prompt` quotes of these passages, which last two seconds each.
    fn quoted(said: &[(u16, &str)], prompt: &str, asked: &[&str]) -> Vec<u16> {
        let mut passages = Passages::default();
        for &(start, text) in said {
            let start = f64::from(start);
            passages.add(0, Channel::Speech, [start, start + 2.0], text);
        }
        let quotes = passages.quoted_in(|| prompt.into(), asked);
        quotes.iter().map(|quote| quote.start as u16).collect()
    }

    #[test]
    fn a_quote_is_all_the_words_in_any_case_and_spacing() {
        let said = [
            (0, " The budget is late."),
            (50, "It is red"),
            (90, "预算晚了。"),
        ];
        assert_eq!(quoted(&said, "Speech: \"the budget\nis late\"", &[]), [0]);
        assert_eq!(quoted(&said, "他说预算晚了吗", &[]), [90]);
        assert!(quoted(&said, "The budget is. It is reduced.", &[]).is_empty());
    }

    #[test]
    fn a_short_or_repeated_passage_counts_only_beside_its_neighbour() {
        let said = [
            (0, "Yes."),
            (20, "Yes."),
            (22, "Is the gate open?"),
            (24, "Yes."),
            (40, "Thanks for watching."),
            (60, "Thanks for watching."),
        ];
        assert!(quoted(&said[..1], "Answer yes or no.", &[]).is_empty());
        assert!(quoted(&said, "Yes. Thanks for watching.", &[]).is_empty());
        assert_eq!(
            quoted(&said, "[0:22] Is the gate open? [0:24] Yes.", &[]),
            [22, 24]
        );
        assert_eq!(quoted(&said, "Yes. Is the gate open?", &[]), [20, 22]);
        assert_eq!(
            quoted(&said, &"Thanks for watching. ".repeat(2), &[]),
            [40, 60]
        );
    }

    #[test]
    fn words_of_the_question_the_options_or_a_longer_passage_are_no_quote() {
        let said = [
            (0, "The blue door"),
            (30, "Open the gate"),
            (60, "Open the gate at noon"),
        ];
        let asked = ["Who says open the gate?", "the blue door"];
        let question = "Who says open the gate?\nA. the blue door";
        assert!(quoted(&said, question, &asked).is_empty());
        assert_eq!(
            quoted(&said, &format!("The blue door\n{question}"), &asked),
            [0]
        );
        assert_eq!(quoted(&said, "Open the gate at noon", &[]), [60]);
    }

    #[test]
    fn speech_and_its_subtitle_are_both_quoted_under_the_medium_of_their_memory() {
        let (mut ingested, mut passages) = (Passages::default(), Passages::default());
        ingested.add(0, Channel::Speech, [1.0, 3.0], "The gate is open");
        ingested.add(0, Channel::Subtitle, [1.2, 3.5], "The gate is open.");
        passages.append(&ingested, 2);
        let quotes = passages.quoted_in(|| "The gate is open.".into(), &[]);
        let found = Vec::from_iter(quotes.iter().map(|it| (it.medium, it.source)));
        assert_eq!(found, [(2, Channel::Speech), (2, Channel::Subtitle)]);
    }
}
