//! From a text to the ids that the encoder reads.

use serde::de::DeserializeOwned;
use tokenizers::{
    DecoderWrapper, Model, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, TokenizerImpl, TruncationParams,
};

use super::config::Pipeline;
use super::unigram::LazyUnigram;
use crate::checkpoint::{Checkpoint, TOKENIZER};
use crate::types::{Error, Result};

/// Far more than the few hundred tokens that are read of a text.
const MAX_TEXT_BYTES: usize = 64 << 10;

type Tokenizer<M> =
    TokenizerImpl<M, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;
type Encode = Box<dyn Fn(&str) -> tokenizers::Result<Vec<u32>> + Send + Sync>;

pub struct SentenceTokenizer {
    model: String,
    encode: Encode,
    lower_case: bool,
    vocab_size: usize,
}

impl SentenceTokenizer {
    pub fn open(checkpoint: &Checkpoint, pipeline: &Pipeline, vocab_size: usize) -> Result<Self> {
        let (json, limit) = (checkpoint.text(TOKENIZER)?, pipeline.max_tokens);
        let encode = parse::<LazyUnigram>(&json, limit)
            .or_else(|_| parse::<ModelWrapper>(&json, limit))
            .map_err(|error| {
                checkpoint.error(format!(
                    "cannot use {TOKENIZER}: {error}; compare it with the published one"
                ))
            })?;
        Ok(Self {
            model: checkpoint.name.clone(),
            encode,
            lower_case: pipeline.lower_case,
            vocab_size,
        })
    }

    /// At least one id, each with a row in the model's table. A text that is too long is cut.
    pub fn encode(&self, prompt: &str, text: &str) -> Result<Vec<u32>> {
        let mut text = [prompt, &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]].concat();
        if self.lower_case {
            text = text.to_lowercase();
        }
        let failure = |what: String| Error::Checkpoint(format!("{}: {what}", self.model));
        let ids = (self.encode)(text.trim())
            .map_err(|error| failure(format!("the tokenizer failed: {error}")))?;
        match ids.iter().find(|&&id| id as usize >= self.vocab_size) {
            Some(id) => Err(failure(format!(
                "{TOKENIZER} gives token {id}, which the model lacks; check that the two belong together"
            ))),
            None => Ok(ids),
        }
    }
}

fn parse<M>(json: &str, max_length: usize) -> tokenizers::Result<Encode>
where
    M: Model + DeserializeOwned + Send + Sync + 'static,
{
    let mut tokenizer: Tokenizer<M> = serde_json::from_str(json)?;
    tokenizer.with_padding(None).with_truncation(None)?;
    let added = tokenizer.encode_fast("", true)?.len();
    if !(1..max_length).contains(&added) {
        return Err(format!(
            "it puts {added} tokens around a text, but the model needs some, and reads {max_length} in all"
        )
        .into());
    }
    tokenizer.with_truncation(Some(TruncationParams {
        max_length,
        ..TruncationParams::default()
    }))?;
    Ok(Box::new(move |text| {
        Ok(tokenizer.encode_fast(text, true)?.get_ids().to_vec())
    }))
}
