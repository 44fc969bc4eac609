//! A checkpoint's tokenizer, with the settings that transformers lays over `tokenizer.json`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use llguidance::toktrie::TokTrie;
use serde_json::Value;
use tokenizers::AddedToken;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::clear_of;
use crate::checkpoint::{Checkpoint, TOKENIZER};
use crate::types::{Error, Result};

/// A Unicode noncharacter. It passes through a template untouched, and no token spans it.
const SEAM: char = '\u{FDD0}';

/// Tokenising takes some 300 bytes of memory for each byte, so a long text is first tried in pieces.
const PIECE_BYTES: usize = 16 << 10;
/// More tokens than a cut adds. It spoils only the word or the control token that it falls in.
const MAX_TOKENS_PER_CUT: usize = 64;
/// Far more than the few dozen tokens that an embedder or a detector reads.
const MAX_SENTENCE_BYTES: usize = 64 << 10;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    settings: BTreeMap<String, Value>,
    control_tokens: Vec<String>,
    bytes: OnceLock<Result<Vec<Vec<u8>>, String>>,
}

impl Tokenizer {
    pub fn open(checkpoint: &Checkpoint) -> Result<Self> {
        let damaged = |error| match checkpoint.path(TOKENIZER) {
            Ok(path) => Error::damaged(&path, error),
            Err(_) => checkpoint.error(format!(
                "its vocabulary is damaged: {error}; download or copy the file again"
            )),
        };
        let inner = checkpoint.text(TOKENIZER)?.parse().map_err(damaged)?;
        Self::around(inner, checkpoint)
    }

    /// Lays the checkpoint's settings over `inner`.
    pub fn around(mut inner: tokenizers::Tokenizer, checkpoint: &Checkpoint) -> Result<Self> {
        inner
            .with_padding(None)
            .with_truncation(None)
            .map_err(failure)?;
        let added = inner.get_added_tokens_decoder().into_values();
        let control_tokens = added
            .filter(|token| token.special)
            .map(|token| token.content)
            .collect();
        let mut tokenizer = Self {
            inner,
            settings: checkpoint.json_or_default("tokenizer_config.json")?,
            control_tokens,
            bytes: OnceLock::new(),
        };
        // transformers 5 rebuilds this class's pre-tokenizer, which drops the digit splitting in
        // SmolVLM's file. That changes the ids of blank space before a digit.
        if tokenizer.is_class("GPT2Tokenizer") {
            let prefix_space = tokenizer.setting("add_prefix_space") == Some(&Value::Bool(true));
            tokenizer
                .inner
                .with_pre_tokenizer(Some(ByteLevel::new(prefix_space, true, true)));
        }
        Ok(tokenizer)
    }

    /// Makes `token` a control token, which only a template can write, and gives its id.
    pub fn add_control_token(&mut self, token: &str) -> Result<u32> {
        if !self.control_tokens.iter().any(|known| known == token) {
            self.control_tokens.push(token.into());
            self.inner
                .add_special_tokens([AddedToken::from(token, true)])
                .map_err(failure)?;
        }
        self.inner
            .token_to_id(token)
            .ok_or_else(|| failure(format!("it has no id for {token}").into()))
    }

    /// The spelling of a control token that `config.json` names by id.
    pub fn control_token(&mut self, checkpoint: &Checkpoint, id: u32) -> Result<String> {
        let token = self.inner.id_to_token(id).ok_or_else(|| checkpoint.error(format!("config.json names token {id}, which {TOKENIZER} lacks; check that the two belong together")))?;
        self.add_control_token(&token).map(|_| token)
    }

    /// The bytes of each token, with control tokens marked as llguidance marks them.
    pub fn token_bytes(&self) -> Result<Vec<Vec<u8>>> {
        let description =
            serde_json::to_value(&self.inner).map_err(|error| failure(error.into()))?;
        llguidance::token_bytes_from_tokenizer_json(&description)
            .map_err(|error| failure(error.into()))
    }

    /// One token's bytes; none for an id that is not in use.
    pub fn bytes_of(&self, id: u32) -> Result<Vec<u8>> {
        let read = || self.token_bytes().map_err(|error| error.to_string());
        let all = self.bytes.get_or_init(read).as_ref();
        let all = all.map_err(|message| Error::Checkpoint(message.clone()))?;
        Ok(match all.get(id as usize).map_or(&[][..], Vec::as_slice) {
            [TokTrie::SPECIAL_TOKEN_MARKER, spelling @ ..] if !spelling.is_empty() => {
                spelling.into()
            }
            bytes => bytes.into(),
        })
    }

    pub fn is_token(&self, text: &str) -> bool {
        self.inner.token_to_id(text).is_some()
    }

    pub fn control_id(&self, text: &str) -> Option<u32> {
        let id = self.inner.token_to_id(text);
        id.filter(|_| self.control_tokens.iter().any(|token| token == text))
    }

    /// Whether the next token can change how the text up to this one decodes. A run of single
    /// bytes stands or falls as a whole, and a token that decoding drops does not end it.
    pub fn joins_next(&self, id: u32) -> bool {
        (self.inner.id_to_token(id))
            .is_none_or(|token| token.starts_with("<0x") || self.control_tokens.contains(&token))
    }

    /// A value from `tokenizer_config.json`.
    pub fn setting(&self, key: &str) -> Option<&Value> {
        self.settings.get(key)
    }

    pub fn is_class(&self, class: &str) -> bool {
        self.setting("tokenizer_class")
            .and_then(Value::as_str)
            .is_some_and(|name| name.starts_with(class))
    }

    /// Tokens by role, such as `("bos_token", "<s>")`.
    pub fn named_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        let named = self
            .settings
            .iter()
            .filter(|(key, _)| key.ends_with("_token"));
        named.filter_map(|(key, value)| {
            Some((
                key.as_str(),
                value.get("content").unwrap_or(value).as_str()?,
            ))
        })
    }

    pub fn named_id(&self, role: &str) -> Option<u32> {
        self.inner
            .token_to_id(self.named_tokens().find(|(key, _)| *key == role)?.1)
    }

    /// Marks control tokens in untrusted text so that [`Self::encode_prompt`] reads them as
    /// ordinary characters. A question can then mention `<image>`, and cannot end its own turn.
    pub fn defuse(&self, text: &str) -> String {
        self.defuse_with(text, &[])
    }

    /// Also marks `markers`, which need not be control tokens.
    pub fn defuse_with(&self, text: &str, markers: &[&str]) -> String {
        let mut text = text.to_string();
        for token in self.control_tokens_and(markers) {
            if let Some((second, _)) = token.char_indices().nth(1)
                && text.contains(token)
            {
                let defused = format!("{}{SEAM}{}", &token[..second], &token[second..]);
                text = text.replace(token, &defused);
            }
        }
        text
    }

    /// For text whose end could make a token with what a template writes next, as the key
    /// `<|im_end|` would in `<parameter=KEY>`.
    pub fn defuse_fragment(&self, text: &str, markers: &[&str]) -> String {
        let end = text.trim_end();
        let mut tokens = self.control_tokens_and(markers);
        let is_open = tokens.any(|token| clear_of(end, token) < end.len());
        let mut text = self.defuse_with(text, markers);
        text.extend(is_open.then_some(SEAM));
        text
    }

    fn control_tokens_and<'a>(&'a self, markers: &'a [&str]) -> impl Iterator<Item = &'a str> {
        (self.control_tokens.iter().map(String::as_str)).chain(markers.iter().copied())
    }

    /// Adds no tokens: a chat template writes those that it wants.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for piece in text.split(SEAM) {
            ids.extend_from_slice(
                self.inner
                    .encode_fast(piece, false)
                    .map_err(failure)?
                    .get_ids(),
            );
        }
        Ok(ids)
    }

    /// About how many tokens a long text has, if that is surely more than `limit`. It reads no
    /// further than it must, in little memory.
    pub fn estimate_if_over(&self, text: &str, limit: usize) -> Result<Option<usize>> {
        if text.len() <= limit.max(4 * PIECE_BYTES) {
            return Ok(None);
        }
        let (mut read, mut tokens, mut allowed) = (0, 0, limit);
        while read < text.len() {
            let end = text.floor_char_boundary(read + PIECE_BYTES);
            tokens += self.encode_prompt(&text[read..end])?.len();
            (read, allowed) = (end, allowed + MAX_TOKENS_PER_CUT);
            if tokens > allowed {
                return Ok(Some(tokens * text.len() / read));
            }
        }
        Ok(None)
    }

    /// With the tokenizer's own opening and closing tokens, cut to at most `limit` ids in all.
    pub fn encode_sentence(&self, text: &str, limit: usize) -> Result<Vec<u32>> {
        let finish = |encoding| {
            self.inner
                .post_process(encoding, None, true)
                .map_err(failure)
        };
        let text = &text[..text.floor_char_boundary(MAX_SENTENCE_BYTES)];
        let mut encoding = self.inner.encode_fast(text, false).map_err(failure)?;
        let added = finish(tokenizers::Encoding::default())?.len();
        encoding.truncate(
            limit.saturating_sub(added),
            0,
            tokenizers::TruncationDirection::Right,
        );
        Ok(finish(encoding)?.get_ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(failure)
    }
}

fn failure(error: tokenizers::Error) -> Error {
    Error::Checkpoint(format!("the tokenizer failed: {error}"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::checkpoint::Access;
    use crate::types::Observer;

    #[test]
    fn a_long_text_is_refused_only_if_it_does_not_fit() {
        let observer: Observer = Arc::new(|_| {});
        for model in ["qwen3-vl", "gemma3", "smolvlm"] {
            let folder = format!(
                "{}/../tests/fixtures/tiny/{model}",
                env!("CARGO_MANIFEST_DIR")
            );
            let checkpoint = Checkpoint::locate(&folder, Access::Offline, &observer).unwrap();
            let tokenizer = Tokenizer::open(&checkpoint).unwrap();
            let longest = tokenizer.control_tokens.iter().max_by_key(|it| it.len());
            for unit in [
                "a photo of a cat, ",
                " ",
                "猫 café",
                longest.unwrap().as_str(),
            ] {
                let text = unit.repeat(100_000 / unit.len());
                let tokens = tokenizer.encode_prompt(&text).unwrap().len();
                let over = |limit| tokenizer.estimate_if_over(&text, limit).unwrap();
                assert_eq!(over(tokens), None, "{model}: {unit:?}");
                let ratio = over(tokens / 2).unwrap() as f64 / tokens as f64;
                assert!((0.95..1.05).contains(&ratio), "{model}: {unit:?}: {ratio}");
            }
        }
    }
}
