//! Decoding under a JSON schema, through llguidance.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use crate::error::first_line;
use crate::prompt::PromptFormat;
use crate::{Error, Result};

/// A model's vocabulary, indexed for matching. It is slow to build and serves every schema.
pub struct Schemas(ParserFactory);

impl Schemas {
    /// `vocabulary` is the number of logits, which can differ from the tokenizer's size.
    pub fn new(format: &PromptFormat, vocabulary: usize) -> Result<Self> {
        let mut words = format.tokenizer.token_bytes()?;
        words.resize(vocabulary, Vec::new());
        let stops: Vec<_> = format
            .stop_tokens
            .iter()
            .copied()
            .filter(|&id| (id as usize) < vocabulary)
            .collect();
        let &stop = stops.first().ok_or_else(|| Error::Checkpoint("the model names no stop token, which a schema needs; add eos_token_id to generation_config.json".into()))?;
        let trie =
            TokTrie::from(&TokRxInfo::new(vocabulary as u32, stop), &words).with_eos_tokens(&stops);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment).map_err(|error| {
            Error::Checkpoint(format!(
                "cannot index the vocabulary: {}",
                first_line(&error)
            ))
        })?;
        factory.quiet();
        Ok(Self(factory))
    }

    pub fn constraint(&self, schema: &Value) -> Result<Constraint> {
        let mut schema = schema.clone();
        // Left free, blank space lets a small model pad for ever instead of going on.
        if let Some(fields) = schema.as_object_mut() {
            fields.entry("x-guidance").or_insert(json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "}));
        }
        let parser = self
            .0
            .create_parser(TopLevelGrammar::from_json_schema(schema))
            .map_err(refusal)?;
        Ok(Constraint(Matcher::new(Ok(parser))))
    }
}

/// One reply's progress through its schema.
pub struct Constraint(Matcher);

impl Constraint {
    /// Rules out the tokens that cannot come next.
    pub fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let allowed = self.0.compute_mask_or_eos().map_err(refusal)?;
        for (_, logit) in (0..).zip(logits).filter(|(id, _)| !allowed.is_allowed(*id)) {
            *logit = f32::NEG_INFINITY;
        }
        Ok(())
    }

    /// Says whether the value is now complete.
    pub fn take(&mut self, token: u32) -> Result<bool> {
        self.0.consume_token(token).map_err(refusal)?;
        Ok(self.0.is_stopped())
    }
}

fn refusal(error: impl std::fmt::Display) -> Error {
    Error::Request(format!(
        "the JSON schema cannot be used: {}; correct or simplify it",
        first_line(&error)
    ))
}
