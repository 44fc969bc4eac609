//! A Unigram vocabulary that is quick to load.
//!
//! The library's model builds a trie with a hash table for each byte of each piece, which a command
//! that embeds one question would pay for on all 250,000 pieces of a multilingual vocabulary. Only the
//! pieces that occur in a word can be chosen for it, so the library is given just those, word by word.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tokenizers::models::unigram::{Unigram, UnigramTrainer};
use tokenizers::{Model, Result, Token};

#[derive(Deserialize)]
struct Saved {
    vocab: Vec<(String, f64)>,
    unk_id: usize,
    #[serde(default)]
    byte_fallback: bool,
}

#[derive(Deserialize)]
#[serde(try_from = "Saved")]
pub struct LazyUnigram {
    /// Each piece's id and score.
    pieces: HashMap<String, (u32, f64)>,
    vocab_size: usize,
    unknown: (String, f64),
    unknown_id: u32,
    /// Of the whole vocabulary, since it sets the score of an unknown character.
    min_score: f64,
    max_piece_chars: usize,
}

impl TryFrom<Saved> for LazyUnigram {
    type Error = &'static str;

    fn try_from(saved: Saved) -> std::result::Result<Self, Self::Error> {
        if saved.byte_fallback {
            return Err("pieces for single bytes do not occur in a word");
        }
        let vocab = saved.vocab;
        let lengths = vocab.iter().map(|(piece, _)| piece.chars().count());
        Ok(Self {
            vocab_size: vocab.len(),
            unknown: vocab.get(saved.unk_id).ok_or("no such unk_id")?.clone(),
            unknown_id: saved.unk_id as u32,
            min_score: (vocab.iter()).fold(f64::INFINITY, |least, (_, score)| least.min(*score)),
            max_piece_chars: lengths.max().unwrap_or(0),
            pieces: (vocab.into_iter().enumerate())
                .map(|(id, (piece, score))| (piece, (id as u32, score)))
                .collect(),
        })
    }
}

impl Model for LazyUnigram {
    type Trainer = UnigramTrainer;

    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        let mut found = vec![self.unknown.clone()];
        for (start, _) in word.char_indices() {
            for (at, last) in word[start..].char_indices().take(self.max_piece_chars) {
                let piece = &word[start..start + at + last.len_utf8()];
                let known = self.pieces.get(piece);
                let known = known.filter(|(id, _)| *id != self.unknown_id);
                found.extend(known.map(|&(_, score)| (piece.to_owned(), score)));
            }
        }
        let mut model = Unigram::from(found, Some(0), false)?;
        model.min_score = self.min_score;
        let mut tokens = model.tokenize(word)?;
        for token in &mut tokens {
            token.id = self.token_to_id(&token.value).unwrap_or(self.unknown_id);
        }
        Ok(tokens)
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.pieces.get(token).map(|&(id, _)| id)
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        let found = self.pieces.iter().find(|(_, (known, _))| *known == id);
        found.map(|(piece, _)| piece.clone())
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        let pieces = self.pieces.iter();
        pieces
            .map(|(piece, &(id, _))| (piece.clone(), id))
            .collect()
    }

    fn get_vocab_size(&self) -> usize {
        self.vocab_size
    }

    fn save(&self, _: &Path, _: Option<&str>) -> Result<Vec<PathBuf>> {
        Err("this vocabulary is only read".into())
    }

    fn get_trainer(&self) -> UnigramTrainer {
        UnigramTrainer::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_is_split_as_by_the_whole_vocabulary() {
        // "é" is a piece only with its neighbours, and "ab" ties with "a" and "b".
        let json = r#"{"type": "Unigram", "unk_id": 2, "vocab": [
            ["a", -1.0], ["b", -2.0], ["?", 0.0], ["ab", -3.0], ["aé", -14.0], ["éb", -9.0],
            ["猫猫", -4.0], ["bab", -4.5], ["a", -1.0], ["rare", -30.0]
        ]}"#;
        let whole: Unigram = serde_json::from_str(json).unwrap();
        let lazy: LazyUnigram = serde_json::from_str(json).unwrap();
        let mut words = vec![String::new()];
        for _ in 0..4 {
            let longer = |word: &String| ['a', 'b', 'é', '猫', '?'].map(|c| format!("{word}{c}"));
            words = words.iter().flat_map(longer).collect();
            for word in &words {
                assert_eq!(lazy.tokenize(word).unwrap(), whole.tokenize(word).unwrap());
            }
        }
    }
}
