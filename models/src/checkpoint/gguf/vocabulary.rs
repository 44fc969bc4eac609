//! `tokenizer.json`, from the vocabulary in GGUF's metadata.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{Family, Gguf};

const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;

/// How Qwen splits a text into words, given what counts as a letter.
fn word_pattern(letter: &str) -> String {
    format!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letter}]+|\p{{N}}| ?[^\s{letter}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
}

impl Gguf {
    fn list(&self, key: &str) -> &[Value] {
        let value = self.field(&format!("tokenizer.ggml.{key}"));
        value.as_array().map_or(&[], Vec::as_slice)
    }

    /// By id. Gemma 3's files lack the token that stands for a picture, which is never looked up.
    pub(super) fn tokens(&self) -> Result<Vec<&str>, String> {
        let mut tokens = Vec::from_iter(self.list("tokens").iter().map_while(Value::as_str));
        for (key, marker) in self.markers() {
            if !tokens.contains(marker) {
                if (self.family, *key) != (Family::Gemma3, "image_token_index") {
                    return Err(format!(
                        "its vocabulary lacks {marker}, so it is not the model that its mmproj file is for; give the vision-language one"
                    ));
                }
                tokens.push(marker);
            }
        }
        Ok(tokens)
    }

    pub(super) fn tokenizer(&self) -> Result<Value, String> {
        let (tokens, kinds) = (self.tokens()?, self.list("token_type"));
        let kind = |id: usize| kinds.get(id).and_then(Value::as_u64).unwrap_or(CONTROL);
        let mut vocab = Map::new();
        let mut added = Vec::new();
        for (id, token) in tokens.iter().enumerate() {
            // Of two that are spelled alike, the later one keeps its id under a name of its own.
            let is_new = !vocab.contains_key(*token);
            vocab.insert(
                if is_new {
                    token.to_string()
                } else {
                    format!("[PAD{id}]")
                },
                id.into(),
            );
            // The converter marks Gemma 4's tokens for calls as text, so that llama.cpp shows them.
            let is_marker = token.starts_with("<|") || token.ends_with("|>");
            if is_new && [UNKNOWN, CONTROL, USER_DEFINED].contains(&kind(id)) {
                added.push(json!({
                    "id": id, "content": token, "special": kind(id) != USER_DEFINED || is_marker,
                    "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
                }));
            }
        }
        let listed = || {
            let merges = self.list("merges").iter().filter_map(Value::as_str);
            Vec::from_iter(merges.filter_map(|merge| merge.split_once(' ')))
        };
        let word = |key: &str| self.field(&format!("tokenizer.ggml.{key}")).as_str();
        let (model, pre) = (
            word("model").unwrap_or("none"),
            word("pre").unwrap_or("default"),
        );
        let byte_level = |use_regex: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex});
        let split = |pattern: String| {
            let words = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
            json!({"type": "Sequence", "pretokenizers": [words, byte_level(false)]})
        };
        let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let composed = json!({"type": "NFC"});
        let (normalizer, pre_tokenizer, merges) = match (model, pre) {
            ("gpt2", "qwen2") => (composed, split(word_pattern(r"\p{L}")), listed()),
            ("gpt2", "qwen35") => (composed, split(word_pattern(r"\p{L}\p{M}")), listed()),
            // As transformers reads SmolVLM's own file.
            ("gpt2", "smollm") => (Value::Null, byte_level(true), listed()),
            ("gemma4", _) => (replace(" ", "▁"), Value::Null, listed()),
            ("llama", _) => (
                replace(" ", "▁"),
                Value::Null,
                self.merges_by_score(&tokens),
            ),
            _ => {
                return Err(format!(
                    "its tokenizer ({model}, {pre}) is not supported; give the model in transformers' format"
                ));
            }
        };
        let decoder = match model {
            "gpt2" => byte_level(true),
            _ => {
                json!({"type": "Sequence", "decoders": [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]})
            }
        };
        Ok(json!({
            "added_tokens": added, "normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "decoder": decoder,
            "model": {
                "type": "BPE", "vocab": vocab, "merges": merges,
                "byte_fallback": model != "gpt2",
            },
        }))
    }

    /// SentencePiece joins the neighbours that make the token with the highest score.
    fn merges_by_score<'a>(&self, tokens: &[&'a str]) -> Vec<(&'a str, &'a str)> {
        let ids = HashMap::<_, _>::from_iter(tokens.iter().copied().zip(0usize..));
        let (scores, kinds) = (self.list("scores"), self.list("token_type"));
        let score = |id: usize| scores.get(id).and_then(Value::as_f64).unwrap_or(0.0);
        let mut order =
            Vec::from_iter((0..kinds.len().min(tokens.len())).filter(|&id| kinds[id] == 1));
        order.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        let halves = order.into_iter().flat_map(|id| {
            let token = tokens[id];
            (token.char_indices().skip(1).take(256)).map(move |(at, _)| token.split_at(at))
        });
        halves
            .filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right))
            .collect()
    }
}
