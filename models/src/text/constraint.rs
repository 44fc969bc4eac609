//! Constrained decoding, under a JSON schema or a grammar of tool calls, through llguidance.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use super::{CallFormat, PromptFormat, on_one_line};
use crate::types::{Error, Request, Result, Tool, ToolChoice, first_line};

/// A model's vocabulary, indexed for matching. It is slow to build and serves every schema.
pub struct GrammarCompiler(ParserFactory);

impl GrammarCompiler {
    /// `vocab_size` is the number of logits, which can differ from the tokenizer's size.
    pub fn new(format: &PromptFormat, vocab_size: usize) -> Result<Self> {
        let mut words = format.tokenizer.token_bytes()?;
        words.resize(vocab_size, Vec::new());
        let stops: Vec<_> = format
            .stop_tokens
            .iter()
            .copied()
            .filter(|&id| (id as usize) < vocab_size)
            .collect();
        let &stop = stops.first().ok_or_else(|| Error::Checkpoint("the model names no stop token, which a schema needs; add eos_token_id to generation_config.json".into()))?;
        let trie =
            TokTrie::from(&TokRxInfo::new(vocab_size as u32, stop), &words).with_eos_tokens(&stops);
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
        let grammar = TopLevelGrammar::from_json_schema(on_one_line(schema));
        self.compile(grammar, false).map_err(refusal)
    }

    /// `lark` is the grammar that `format` gave for `request`.
    pub fn call_constraint(
        &self,
        lark: String,
        format: &CallFormat,
        request: &Request,
    ) -> Result<Constraint> {
        let compile = |lark| self.compile(TopLevelGrammar::from_lark(lark), true);
        // llguidance names a line of our grammar, so each tool is tried alone to find the culprit.
        let blame = |tool: &Tool| {
            let mut alone = Request::new(Vec::new(), 1);
            (alone.tools, alone.tool_choice) = (vec![tool.clone()], ToolChoice::Required);
            let problem = compile(format.grammar(&alone, false).ok()?).err()?;
            Some(tool.refusal(&problem))
        };
        compile(lark).map_err(|problem| {
            (request.tools.iter().find_map(blame)).unwrap_or_else(|| refusal(problem))
        })
    }

    fn compile(&self, grammar: TopLevelGrammar, optimistic: bool) -> Result<Constraint, String> {
        let parser = self.0.create_parser(grammar).map_err(|error| {
            let line = first_line(&error);
            let cause = line
                .strip_prefix("at ")
                .and_then(|rest| rest.split_once("): "));
            cause.map_or(line.as_str(), |(_, cause)| cause).to_owned()
        })?;
        Ok(Constraint {
            matcher: Matcher::new(Ok(parser)),
            optimistic,
        })
    }
}

/// One reply's progress through its grammar.
pub struct Constraint {
    matcher: Matcher,
    /// Whether a token is first drawn freely, and again under the mask only if it is not allowed.
    /// A model that knows its format then pays for no mask, and its logits stay on the device.
    pub optimistic: bool,
}

impl Constraint {
    pub fn allows(&mut self, token: u32) -> Result<bool> {
        let vocabulary = self.matcher.tok_env().map_err(refusal)?;
        let trie = vocabulary.tok_trie();
        if trie.eos_tokens().contains(&token) {
            return self.matcher.is_accepting().map_err(refusal);
        }
        // A spare row of the embeddings spells nothing, which would fit anywhere.
        Ok(!trie.token(token).is_empty()
            && self.matcher.validate_tokens(&[token]).map_err(refusal)? == 1)
    }

    /// Rules out the tokens that cannot come next.
    pub fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let allowed = self.matcher.compute_mask_or_eos().map_err(refusal)?;
        for (_, logit) in (0..).zip(logits).filter(|(id, _)| !allowed.is_allowed(*id)) {
            *logit = f32::NEG_INFINITY;
        }
        Ok(())
    }

    /// Says whether the value is now complete.
    pub fn take(&mut self, token: u32) -> Result<bool> {
        self.matcher.consume_token(token).map_err(refusal)?;
        Ok(self.matcher.is_stopped())
    }
}

fn refusal(error: impl std::fmt::Display) -> Error {
    Error::Request(format!(
        "the JSON schema cannot be used: {}; correct or simplify it",
        first_line(&error)
    ))
}
