//! The words of a text as numbers, in any language, with no list of words to ignore.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// A word counts by its start, which drops most endings in most languages.
const STEM_CHARACTERS: usize = 6;

pub fn terms(text: &str) -> Vec<u32> {
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let folded = text.nfkd().filter(|c| !is_accent(c)).nfc();
    let folded = Vec::from_iter(folded.flat_map(char::to_lowercase));
    let words = folded.split(|&c| !c.is_alphanumeric() && !is_combining_mark(c));
    let mut terms = Vec::new();
    for run in words.flat_map(|word| word.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b))) {
        if is_unspaced(run[0]) {
            terms.extend(run.windows(run.len().min(2)).map(hash));
        } else if run.iter().any(|c| c.is_numeric()) {
            terms.push(hash(run));
        } else {
            terms.push(hash(&run[..run.len().min(STEM_CHARACTERS)]));
        }
    }
    terms
}

/// Thai, Lao, Myanmar, Khmer, kana and Han, where each pair of neighbours stands in for a word.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'
        | '\u{3000}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{323af}')
}

fn hash(characters: &[char]) -> u32 {
    let digest = blake3::hash(String::from_iter(characters).as_bytes());
    u32::from_le_bytes(digest.as_bytes().as_chunks().0[0])
}

#[cfg(test)]
mod tests {
    use super::terms;

    #[test]
    fn case_accents_width_and_endings_do_not_matter() {
        assert_eq!(terms("Les BUDGETS, l'été"), terms("les budget l ete"));
        assert_eq!(terms("Ｔｏｋｙｏ"), terms("tokyo"));
        assert_eq!(terms("правительства"), terms("Правительство"));
        assert_ne!(terms("1000000"), terms("1000001"));
    }

    #[test]
    fn a_word_is_found_in_a_script_without_spaces() {
        let sentence = terms("明天讨论2027年的预算问题。");
        for word in ["预算", "2027"] {
            assert!(terms(word).iter().all(|term| sentence.contains(term)));
        }
        assert_eq!((terms("猫").len(), terms("… !").len()), (1, 0));
    }
}
