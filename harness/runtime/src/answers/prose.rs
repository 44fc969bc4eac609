//! What the words around a place in a reply make of it: part of a longer word, a denial, a
//! supposition or a conclusion.

use std::ops::Range;

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $pattern:expr;)*) => {$(
        $(#[$doc])*
        static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
    )*};
}
pub(crate) use patterns;

patterns! {
    SENTENCE_END = r"[.!?]\s|[\n。]";
    CLAUSE_END = r"(?i)[,;:(，]\s| [-–—] |\b(?:but|because|since|so|and|which|therefore|thus)\b";
    /// What joins alternatives, as in "B or C".
    JOINER = r#"(?i)^[\s)\]"']*(?:,?\s*(?:or|and|或者?|和)|[/&,、])[\s(\["']*(?:maybe |perhaps |option )?$"#;
    LIST_GOES_ON = r"(?i)^(?:,? (?:or|nor|and)\b|,)";
    DENIED_BEFORE = r"(?i)(?:\bnot|n't|\bnever|\bneither|\bnor|\bno|rather than|instead of|不是)(?: be)?(?: (?:an?|the|option))?[\s(]*$";
    /// These deny the rest of their clause, up to a verb that begins a statement of its own.
    NEGATION = r"(?i)\b(?:not|cannot|never|neither|nor|no|nothing|rules? out)\b(?: doubt| only)?|n't";
    STATEMENT = r"(?i)\b(?:is|are|was|were)\b";
    /// These open a clause that is not what the reply holds.
    ASIDE = r"(?i)\b(?:if|whether|unless|although|though|while|whereas|unlike|at first)\b";
    /// What takes up the sentence again, in "the one to starve if it froze would be the pike".
    RESUMPTION = r"(?i)\b(?:would|will) be\b";
    PREMISE = r"(?i)\b(?:given|since|because|we (?:know|have|can see)|let)\b|=";
    DENIED_AFTER = concat!(
        r#"(?i)^[)"']? (?:(?:is|was|are|were) (?:not|never|wrong|incorrect|unlikely|ruled out)|"#,
        r"(?:does|do|did|would|can|could) ?not|(?:is|was|are|does|do|would|ca|could)n't)\b",
    );
    CONCLUSION = concat!(
        r"(?i)^\W*(?:therefore|thus|hence|so|overall|in (?:conclusion|summary|fact)|actually|wait|on reflection|",
        r"no, )|\b(?:but|however,) (?:it|this|that)(?: is|'s) (?:\w+ )?$|所以|因此",
    );
}

/// How far context is sought, in bytes. It keeps the work linear in the reply's length.
pub(crate) const VICINITY: usize = 200;

pub(crate) fn vicinity(before: &str) -> &str {
    &before[before.floor_char_boundary(before.len().saturating_sub(VICINITY))..]
}

fn after_last<'a>(boundary: &regex::Regex, text: &'a str) -> &'a str {
    &text[boundary.find_iter(text).last().map_or(0, |it| it.end())..]
}

/// The sentence that is under way at the end of `before`.
pub(crate) fn last_sentence(before: &str) -> &str {
    after_last(&SENTENCE_END, vicinity(before))
}

pub(crate) fn is_one_sentence(text: &str) -> bool {
    !SENTENCE_END.is_match(text)
}

/// Whether a sentence that begins so sums up or corrects what came before.
pub(crate) fn concludes(beginning: &str) -> bool {
    CONCLUSION.is_match(beginning)
}

/// Whether a sentence that begins so states what a calculation starts from.
pub(crate) fn gives(beginning: &str) -> bool {
    PREMISE.is_match(beginning)
}

pub(crate) fn joins(between: &str) -> bool {
    JOINER.is_match(between)
}

/// Tells "not fear, joy or anger" from "not fear, joy".
pub(crate) fn is_in_list(text: &str, span: &Range<usize>) -> bool {
    !text[..span.start].ends_with(", ") || LIST_GOES_ON.is_match(&text[span.end..])
}

/// Whether these words reject what stands before them.
pub(crate) fn is_rejected(after: &str) -> bool {
    DENIED_AFTER.is_match(after)
}

/// Whether the text denies what stands at `span`, or only supposes it.
pub(crate) fn is_denied(text: &str, span: &Range<usize>) -> bool {
    let sentence = last_sentence(&text[..span.start]);
    let clause = after_last(&CLAUSE_END, sentence);
    let is_negated = NEGATION.find_iter(clause).last().is_some_and(|word| {
        let is_idiom = word.as_str().ends_with(" doubt") || word.as_str().ends_with(" only");
        !is_idiom && !STATEMENT.is_match(&clause[word.end()..])
    });
    let is_aside = ASIDE
        .find_iter(clause)
        .last()
        .is_some_and(|word| word.as_str() != "if" || !RESUMPTION.is_match(&clause[word.end()..]));
    is_negated || is_aside || DENIED_BEFORE.is_match(sentence) || is_rejected(&text[span.end..])
}

/// Whether a span is not part of a longer word or number, such as "I'm", "X-ray", "C#" or "12.5".
pub(crate) fn stands_alone(text: &str, span: &Range<usize>) -> bool {
    fn continues(mut outwards: impl Iterator<Item = char>, edge: Option<char>) -> bool {
        // Scripts from U+2E80 on (Chinese, Japanese) put no spaces between words.
        let in_word = |c: char| c.is_alphanumeric() && c < '\u{2e80}';
        edge.is_some_and(in_word)
            && match (outwards.next(), outwards.next()) {
                (Some('\'' | '-' | '.' | '*' | '^'), Some(beyond)) => in_word(beyond),
                (Some(':' | ',' | '/'), Some(beyond)) => {
                    beyond.is_ascii_digit() && edge.is_some_and(|c| c.is_ascii_digit())
                }
                (next, _) => next.is_some_and(in_word),
            }
    }
    let (before, inside, after) = (&text[..span.start], &text[span.clone()], &text[span.end..]);
    let is_signed = before.ends_with('-') && inside.starts_with(|c: char| c.is_ascii_digit());
    let is_marked = after.starts_with(['#', '+', '♭']) && inside.ends_with(char::is_alphabetic);
    !is_signed
        && !is_marked
        && !continues(before.chars().rev(), inside.chars().next())
        && !continues(after.chars(), inside.chars().next_back())
}
