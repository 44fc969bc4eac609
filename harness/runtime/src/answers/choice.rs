//! Finding which option a model's reply chooses.
//!
//! The rules run from the most explicit form to the least. They prefer no answer to a guess: a
//! reply that names two options, or whose only "A" is an article, chooses nothing.

use std::ops::Range;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::prose::{self, VICINITY, patterns, stands_alone, vicinity};

patterns! {
    FINAL_FIELD = r#"(?i)["']final[_ ]?answer["']\s*:\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s,}]+))"#;
    ENCLOSED = r"(?is)<answer>(.*?)</answer>|\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|<\|begin_of_box\|>(.*?)<\|end_of_box\|>";
    MARKUP = r"\\(?:text\w*|math\w*)|\\[()\[\]]|</?[a-z]{2,}>|__|[`${}]|(?m:^\s*#+)";
    /// Emphasis, and the products and stars that are not.
    STARS = r"(?<product>[\w)](?:\*| \* )[\w(])|\*+";
    /// Words after which the answer follows.
    ANNOUNCEMENT = concat!(
        r#"(?i)(?:answer|\b(?:option|choice|letter))["']?"#,
        r"(?:(?: (?:to|for) (?:the|this|your) question| here)? (?:is|(?:would|should|must|will) be|(?:seems|appears) to be)\b",
        r"(?: (?:most likely|likely|probably|clearly|therefore))?\s*:?|\s*[:=]| -)",
        r"|(?m:^\W*(?:final |correct )?answer\b)",
        r"|\bI(?:'d|'ll| would| will)? (?:choose|chose|pick|select|say|go with)\b:?",
        r"|(?:答案|选项|选择|选)\s*(?:应该)?[是为:]?:?",
    );
    /// Words before which the answer stands.
    VERDICT = r"\b([A-Z])\)? is (?:the )?(?:correct|right|best|answer)\b";
    /// What confines a verdict to some other case.
    PROVISO = r"^(?: answer| option| choice)? (?:only|if|unless)\b";
    LONE_LETTER = r#"^[\s(\["'>-]*(?i:(?:option|choice) \(?)?([A-Za-z])[\s)\]"'.:!。]*$"#;
    LABELLED = r"^\s*[(\[]?([A-Za-z])(?:[)\]:、]|\.(?:\s|$)| -)";
    OPENING = r#"^[\s(\["':]*(?i:(?:option|choice|letter) \(?)?"#;
    /// What makes a statement one about a rival of the answer.
    RIVAL = r"(?i)\b(?:another|other|incorrect|wrong|tempting|second(?:[- ]best)?) (?:\w+ )?(?:answer|option|choice)|\b(?:if|otherwise)\b[^.\n]*\bwould be";
    REJECTION = r"(?i)\b(?:no|not|never|wrong|incorrect|false|unlikely)\b|n't";
    /// Words that a letter completes as a name, as in "vitamin C".
    NAMED_BY_LETTER = concat!(
        r"(?i)(?:\b(?:vitamin|plan|type|class|grade|group|gate|block|section|exhibit|hepatitis|key of|",
        r"angle|point|vertex|line|side|circle|triangle|let|from)s? |[∠△⊙°])$",
    );
    /// Words that lead to a letter, even if the sentence goes on after it.
    BEFORE_LETTER = concat!(
        r"(?i)(?:^|\W|\b(?:is|was|be|s|so|thus|hence|therefore|or|and|nor|not|but|then|that|only|either|options?|",
        r"choice|letter|answer|choose|pick|select|with|say|think|believe|maybe|perhaps|\w+ly))$",
    );
    /// What shows that a letter is an option's.
    MARKED_BEFORE = r"(?i)(?:\b(?:option|choice|(?:it|this|that)(?: is|'s)|so|thus|therefore,?) |(?:^|\s)\()$";
    /// All that stands before a letter that a sentence is about.
    SUBJECT = r"(?i)^\W*(?:(?:option|choice) \(?)?$";
    APPROVAL = r"(?i)^[^.\n]{0,40}\b(?:fits|matches|best|closest|correct|most likely)\b|^\)?\.?$";
    /// Words that follow a letter, but not the article "a" or the pronoun "I".
    AFTER_LETTER = r"^ (?:because|since|as|is|was|and|or|but|which|based|given|seems|fits|matches)\b";
}

/// The letter of the option that `reply` chooses, where `options[0]` is A.
///
/// ```
/// let options = ["A red bicycle".to_owned(), "A wooden ladder".to_owned()];
/// assert_eq!(vlrig_runtime::parse_choice("The answer is a wooden ladder.", &options), Some('B'));
/// assert_eq!(vlrig_runtime::parse_choice("Either A or B.", &options), None);
/// ```
pub fn parse_choice(reply: &str, options: &[String]) -> Option<char> {
    // Options may differ only in what tidying and folding remove, as "A*" and "A" do.
    let said = without_thoughts(reply).trim();
    let mut verbatim = ('A'..='Z').zip(options);
    if let Some((letter, _)) = verbatim.find(|(_, option)| *option == said)
        && !LONE_LETTER.is_match(said)
        && !said.is_empty()
    {
        return Some(letter);
    }
    let options = Options(
        options
            .iter()
            .take(26)
            .map(|text| fold(&tidy(text)))
            .collect(),
    );
    let reply: String = reply.nfkc().collect();
    let reply = without_thoughts(&reply);
    let marked = [&FINAL_FIELD, &ENCLOSED].into_iter().find_map(|pattern| {
        let content = pattern
            .captures_iter(reply)
            .last()?
            .iter()
            .skip(1)
            .flatten()
            .next()?;
        options.read(&tidy(content.as_str()))
    });
    let index = marked.or_else(|| options.read(&tidy(reply)))?;
    ('A'..='Z').nth(index)
}

/// What follows the model's thinking. The opening tag may have been part of the prompt.
pub(crate) fn without_thoughts(reply: &str) -> &str {
    let after = reply.rsplit("</think>").next().unwrap_or(reply);
    after.split("<think>").next().unwrap_or(after)
}

/// Plain text, with single spaces within lines and no empty lines.
pub(crate) fn tidy(text: &str) -> String {
    let text = text.nfkc().collect::<String>().replace('’', "'");
    let text = text.replace('−', "-").replace('♯', "#");
    let text = MARKUP.replace_all(&text, "");
    let text = STARS.replace_all(&text, "$product");
    let lines = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Text for comparison with an option's.
fn fold(text: &str) -> String {
    lower_case(text.trim_end_matches(['.', '!', '。']))
}

/// Keeps byte offsets, by leaving the few capitals whose small form has another length.
fn lower_case(text: &str) -> String {
    let lower = |c: char| {
        let small = c.to_lowercase().next();
        small
            .filter(|it| it.len_utf8() == c.len_utf8())
            .unwrap_or(c)
    };
    text.chars().map(lower).collect()
}

/// A place where the reply names an option, by letter or by text.
#[derive(Clone)]
struct Mention {
    option: usize,
    span: Range<usize>,
}

/// The mentions that are neither denied nor supposed. "No sign of fear, joy or anger" denies all.
fn affirmed(text: &str, mentions: Vec<Mention>) -> Vec<Mention> {
    let (mut kept, mut denied) = (Vec::new(), None);
    for mention in mentions {
        let is_listed = |end| text.get(end..mention.span.start).is_some_and(prose::joins);
        let follows_denied =
            denied.is_some_and(is_listed) && prose::is_in_list(text, &mention.span);
        denied =
            (follows_denied || prose::is_denied(text, &mention.span)).then_some(mention.span.end);
        if denied.is_none() {
            kept.push(mention);
        }
    }
    kept
}

/// Which of the lower-case `wanted` stand in `text` as whole words and are not denied, in order.
pub(crate) fn affirmed_texts(text: &str, wanted: Vec<String>) -> Vec<usize> {
    let mentions = affirmed(text, Options(wanted).texts(text));
    mentions.iter().map(|mention| mention.option).collect()
}

/// The options' folded texts.
struct Options(Vec<String>);

impl Options {
    fn read(&self, text: &str) -> Option<usize> {
        let whole = fold(text).to_lowercase();
        let verbatim = || {
            self.0
                .iter()
                .position(|o| !o.is_empty() && o.to_lowercase() == whole)
        };
        if let Some(option) = self.lone_letter(text).or_else(verbatim) {
            return Some(option);
        }
        if let Some(statement) = self.last_statement(text) {
            return statement;
        }
        self.labelled(text).unwrap_or_else(|| self.mentioned(text))
    }

    /// What lines such as "C) A blue umbrella" choose. `Some(None)` if they only go through the
    /// options.
    fn labelled(&self, text: &str) -> Option<Option<usize>> {
        let last_line = text.lines().count().checked_sub(1)?;
        // Each line's number, its option, and what it says beyond that option's text.
        let labels = text.lines().enumerate().filter_map(|(number, line)| {
            let option = self.letter_in(&LABELLED, line)?;
            let rest = fold(LABELLED.replace(line, "").trim());
            Some((number, option, rest.replacen(&self.0[option], "", 1)))
        });
        let labels: Vec<_> = labels.collect();
        let kept = Vec::from_iter(labels.iter().filter(|it| !REJECTION.is_match(&it.2)));
        let (first, last) = (labels.first()?, labels.last()?);
        let (opens, closes) = (first.0 == 0, last.0 == last_line);
        let is_remarked = labels[1..].iter().all(|it| !it.2.is_empty());
        match (&labels[..], &kept[..]) {
            _ if labels.iter().all(|it| it.1 == first.1) => {
                let is_announced = (text.lines().nth_back(1)).is_some_and(|it| it.ends_with(':'));
                let concludes = closes && is_announced && !kept.is_empty();
                (opens || concludes || first.2.is_empty()).then_some(Some(first.1))
            }
            ([.., before, _], _) if closes && last.1 <= before.1 && last.2.is_empty() => {
                Some(Some(last.1))
            }
            _ if opens && first.2.is_empty() && is_remarked => Some(Some(first.1)),
            (_, [only]) if labels.len() == self.0.len() => Some(Some(only.1)),
            _ => opens.then_some(None),
        }
    }

    /// What the last outright statement chooses, so that a correction wins. `Some(None)` if that
    /// statement hedges between options.
    fn last_statement(&self, text: &str) -> Option<Option<usize>> {
        let announced = ANNOUNCEMENT
            .find_iter(text)
            .filter(|cue| !RIVAL.is_match(prose::last_sentence(&text[..cue.end()])))
            .filter_map(|cue| Some((cue.end(), self.opening(&text[cue.end()..])?)));
        let verdicts = VERDICT.captures_iter(text).filter_map(|found| {
            let letter = found.get(1)?;
            let option = self.letter(letter.as_str())?;
            let before = &text[..letter.start()];
            let is_confined = PROVISO.is_match(&text[found.get(0)?.end()..]);
            let hedged =
                is_confined || before.ends_with(" or ") || prose::is_denied(text, &letter.range());
            (!hedged).then_some((letter.start(), Some(option)))
        });
        let mut line_start = 0;
        let lone = text.split_inclusive('\n').filter_map(|line| {
            let start = line_start;
            line_start += line.len();
            Some((start, Some(self.lone_letter(line)?)))
        });
        // Letters on lines of their own count only if they agree: "A\nB\nC" is a list.
        let lone: Vec<_> = lone.collect();
        let agreed = lone
            .last()
            .filter(|last| lone.iter().all(|other| other.1 == last.1));
        let statements = agreed.copied().into_iter().chain(announced).chain(verdicts);
        statements
            .max_by_key(|(position, _)| *position)
            .map(|(_, option)| option)
    }

    /// The option with which `text` begins; `Some(None)` if it begins with alternatives.
    fn opening(&self, text: &str) -> Option<Option<usize>> {
        let start = OPENING.find(text).map_or(0, |opening| opening.end());
        let longest = self.0.iter().map(String::len).max().unwrap_or(0);
        let text = &text[start..text.ceil_char_boundary(start + 2 * longest + VICINITY)];
        let mut lines = text.lines();
        let line = lines.next()?;
        let lists_options = self.letter_in(&LABELLED, line).is_some_and(|first| {
            lines
                .next()
                .and_then(|next| self.letter_in(&LABELLED, next))
                == Some(first + 1)
        });
        if lists_options {
            return None;
        }

        let texts = self.texts(line);
        let mut mentions = self.letters(line, &texts);
        // A small letter counts only here, and only where it cannot be a word.
        if let Some(option) = line.get(..1).and_then(|first| self.letter(first))
            && stands_alone(line, &(0..1))
            && !line[1..].starts_with(' ')
            && mentions
                .iter()
                .chain(&texts)
                .all(|mention| mention.span.start > 0)
        {
            mentions.push(Mention { option, span: 0..1 });
        }
        mentions.extend(texts);
        mentions.sort_by_key(|mention| mention.span.start);
        let first = mentions
            .first()
            .filter(|first| ["", "a ", "an ", "the "].contains(&&line[..first.span.start]))?;
        let hedged = mentions
            .get(1)
            .is_some_and(|next| are_alternatives(line, first, next));
        Some((!hedged).then_some(first.option))
    }

    /// The option that running text names, by its letter or else by its text. Of several, that
    /// is the one it concludes with or, failing that, the one it opens with.
    fn mentioned(&self, text: &str) -> Option<usize> {
        let (all, is_lettered) = self.candidates(text);
        let first = all.first()?;
        if all.iter().all(|other| other.option == first.option) {
            return Some(first.option);
        }
        let sentence = |it: &Mention| prose::last_sentence(&text[..it.span.start]);
        let share_sentence = |one: &Mention, next: &Mention| {
            prose::is_one_sentence(&text[one.span.start..next.span.start])
        };
        // A calculation quotes its givens first and its result last.
        let is_number = text[first.span.start..].starts_with(|c: char| c.is_ascii_digit());
        let is_working = is_number && prose::gives(sentence(first));
        let opens = !is_working && prose::is_one_sentence(&text[..first.span.start]);
        let place = match all.iter().rposition(|it| prose::concludes(sentence(it))) {
            Some(last) if is_working => last,
            Some(last) => (1..=last)
                .rfind(|&at| !share_sentence(&all[at - 1], &all[at]))
                .unwrap_or(0),
            // Letters that share a sentence are more likely a figure's than a verdict.
            None if is_lettered && (!opens || share_sentence(first, &all[1])) => return None,
            None if text[first.span.end..all[1].span.start].trim().is_empty() && is_lettered => {
                return None;
            }
            None if opens => 0,
            None => all.len() - 1,
        };
        let neighbours = &all[place.saturating_sub(1)..all.len().min(place + 2)];
        let hedges = (neighbours.windows(2)).any(|pair| are_alternatives(text, &pair[0], &pair[1]));
        (!hedges).then_some(all[place].option)
    }

    /// The affirmed mentions of the most telling kind, and whether those are letters.
    fn candidates(&self, text: &str) -> (Vec<Mention>, bool) {
        let texts = self.texts(text);
        let mut letters = self.letters(text, &texts);
        let texts = affirmed(text, texts);
        // Options without a text of their own may stand for what a figure letters.
        let has_text = |it: &Mention| !matches!(self.0[it.option].as_bytes(), [] | [b'a'..=b'z']);
        let mut last_name: Option<Mention> = None;
        letters.retain(|it| {
            let is_name = has_text(it) && is_name(text, &it.span, !texts.is_empty())
                || last_name
                    .as_ref()
                    .is_some_and(|name| are_alternatives(text, name, it));
            last_name = is_name.then(|| it.clone());
            !is_name
        });
        let mut letters = affirmed(text, letters);
        let is_marked = |it: &Mention| MARKED_BEFORE.is_match(vicinity(&text[..it.span.start]));
        let hedges =
            |pair: &[Mention]| is_marked(&pair[0]) && are_alternatives(text, &pair[0], &pair[1]);
        if letters.iter().any(is_marked)
            && letters[0].span.start > 0
            && !letters.windows(2).any(hedges)
        {
            letters.retain(is_marked);
        }
        // "The car is blue. Option A is the truck's colour" goes on to discuss a rival.
        if let Some(first) = texts
            .first()
            .filter(|it| prose::is_one_sentence(&text[..it.span.start]))
        {
            letters.retain(|it| {
                it.span.start < first.span.start
                    || !SUBJECT.is_match(prose::last_sentence(&text[..it.span.start]))
                    || APPROVAL.is_match(&text[it.span.end..])
            });
        }
        match letters.is_empty() {
            true => (texts, false),
            false => (letters, true),
        }
    }

    /// Where options are quoted, in order. "Red and white" is not also a mention of "Red".
    fn texts(&self, text: &str) -> Vec<Mention> {
        let folded = lower_case(text);
        let mut found = Vec::new();
        for (option, wanted) in self.0.iter().enumerate() {
            if wanted.is_empty() || self.letter(wanted).is_some() {
                continue;
            }
            let spans = folded
                .match_indices(wanted)
                .map(|(at, _)| at..at + wanted.len());
            found.extend(
                spans
                    .filter(|s| stands_alone(text, s))
                    .map(|span| Mention { option, span }),
            );
        }
        found.sort_by_key(|mention| (mention.span.start, std::cmp::Reverse(mention.span.end)));
        found.dedup_by(|later, earlier| later.span.start < earlier.span.end);
        found
    }

    /// Capitals that name an option, leaving out words and those within `texts`.
    fn letters(&self, text: &str, texts: &[Mention]) -> Vec<Mention> {
        let capitals = text.match_indices(|c: char| c.is_ascii_uppercase());
        let mentions = capitals.filter_map(|(at, letter)| {
            let span = at..at + 1;
            let option = self.letter(letter).filter(|_| stands_alone(text, &span))?;
            let enclosing = texts.get(texts.partition_point(|quote| quote.span.end <= at));
            let quoted = enclosing.is_some_and(|quote| quote.span.contains(&at));
            (!quoted && !is_word(&text[..at], letter, &text[at + 1..]))
                .then_some(Mention { option, span })
        });
        mentions.collect()
    }

    fn lone_letter(&self, line: &str) -> Option<usize> {
        self.letter_in(&LONE_LETTER, line)
    }

    fn letter_in(&self, pattern: &Regex, text: &str) -> Option<usize> {
        self.letter(&pattern.captures(text)?[1])
    }

    fn letter(&self, text: &str) -> Option<usize> {
        let &[letter] = text.as_bytes() else {
            return None;
        };
        let index = usize::from(letter.to_ascii_uppercase().checked_sub(b'A')?);
        (index < self.0.len()).then_some(index)
    }
}

fn are_alternatives(text: &str, one: &Mention, other: &Mention) -> bool {
    let between = text.get(one.span.end..other.span.start).unwrap_or_default();
    // "B, and C is never shown" goes on to another clause.
    let goes_on = prose::is_rejected(&text[other.span.end..]);
    one.option != other.option && prose::joins(between) && !goes_on
}

/// Whether a capital is the article "A" or the pronoun "I".
fn is_word(before: &str, letter: &str, after: &str) -> bool {
    let introduced = ["option ", "Option ", "choice ", "letter "]
        .iter()
        .any(|w| before.ends_with(w));
    let leads_on = after
        .strip_prefix(' ')
        .is_some_and(|next| next.starts_with(char::is_alphanumeric));
    matches!(letter, "A" | "I") && !introduced && leads_on && !AFTER_LETTER.is_match(after)
}

/// Whether a capital in running text is part of a name, as in "the vitamin C tablets". Less is
/// needed to think so if the reply also quotes an option.
fn is_name(text: &str, span: &Range<usize>, quotes_option: bool) -> bool {
    let (before, after) = (vicinity(&text[..span.start]), &text[span.end..]);
    let next = after.strip_prefix(' ').unwrap_or_default();
    let follows_word = before
        .strip_suffix(' ')
        .is_some_and(|it| !BEFORE_LETTER.is_match(it));
    let goes_on = next.starts_with(char::is_alphanumeric) && !AFTER_LETTER.is_match(after);
    let is_amid_words = follows_word && (goes_on || quotes_option && !after.starts_with(')'));
    is_amid_words || next.starts_with('=') || NAMED_BY_LETTER.is_match(before)
}
