//! A conversation as token ids, with the places of its visual tokens and the keys of its KV blocks.

use std::collections::VecDeque;
use std::ops::Range;

use serde::Deserialize;

use super::dialect::Dialect;
use super::messages::Script;
use super::template::ChatTemplate;
use super::{CallFormat, Layout, Markers, Message, Syntax, Tokenizer, View};
use crate::checkpoint::{CONFIG, Checkpoint};
use crate::nn::decoder::BLOCK_TOKENS;
use crate::types::{Digest, Error, Result, Tool};

/// A piece of a message, with any images already laid out.
pub enum Piece {
    Text(String),
    Image(Layout),
    Video(Layout),
}

pub struct Prompt {
    pub ids: Vec<u32>,
    pub views: Vec<View>,
    /// In order. A view that is cut into tiles has several.
    pub runs: Vec<Run>,
    /// Whether it ends by opening a thought, which the reply must close.
    pub thinking: bool,
}

/// A prompt whose text alone is so far beyond the context that it was not tokenised.
pub struct Oversized {
    pub estimated_tokens: usize,
}

/// Consecutive visual tokens, all of one view.
pub struct Run {
    pub span: Range<usize>,
    pub view: usize,
    /// The first of the view's tokens that it holds.
    pub offset: usize,
}

impl Prompt {
    /// One digest for each block, the last perhaps partly filled. Each covers every token up to the
    /// block's end and the pixels behind those that are visual.
    pub fn block_keys(&self) -> Vec<Digest> {
        let mut chain = self.block_chain();
        (self.ids.chunks(BLOCK_TOKENS).map(|ids| chain.next_key(ids))).collect()
    }

    /// Continues [`Self::block_keys`] from the last full block, for the blocks that a reply fills.
    pub fn reply_chain(&self) -> BlockChain {
        let mut chain = self.block_chain();
        for ids in self.ids.chunks_exact(BLOCK_TOKENS) {
            chain.next_key(ids);
        }
        chain
    }

    fn block_chain(&self) -> BlockChain {
        let view = |run: &Run| {
            let view = &self.views[run.view];
            let later = |step: u32| view.key().and(step.to_le_bytes());
            (
                run.span.start,
                view.time_step.map_or_else(|| view.key(), later),
            )
        };
        BlockChain {
            key: Digest::of("prompt"),
            end: 0,
            views: self.runs.iter().map(view).collect(),
        }
    }

    pub fn visual_tokens(&self) -> usize {
        self.views.iter().map(View::tokens).sum()
    }
}

/// Gives a sequence's blocks their keys, in order.
pub struct BlockChain {
    key: Digest,
    end: usize,
    /// Where each run that is still to come starts, and its view's key.
    views: VecDeque<(usize, Digest)>,
}

impl BlockChain {
    pub fn next_key(&mut self, ids: &[u32]) -> Digest {
        self.end += BLOCK_TOKENS;
        self.key = (self.key).and(Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes())));
        while let Some((_, view)) = self.views.pop_front_if(|(start, _)| *start < self.end) {
            self.key = self.key.and(view.0);
        }
        self.key
    }
}

pub struct PromptFormat {
    pub tokenizer: Tokenizer,
    pub stop_tokens: Vec<u32>,
    pub calls: CallFormat,
    /// How many tokens open the reply.
    pub cue_tokens: usize,
    template: ChatTemplate,
    pub(super) dialect: Dialect,
    pub(super) markers: Markers,
}

#[derive(Deserialize)]
struct StopConfig {
    eos_token_id: Option<OneOrMany>,
    text_config: Option<Box<StopConfig>>,
}

impl StopConfig {
    fn ids(self) -> Vec<u32> {
        match self.eos_token_id {
            Some(OneOrMany::One(id)) => vec![id],
            Some(OneOrMany::Many(ids)) => ids,
            None => self.text_config.map(|text| text.ids()).unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany {
    One(u32),
    Many(Vec<u32>),
}

impl PromptFormat {
    /// `thinking` is the template's `enable_thinking`; `None` leaves it to the template.
    pub fn open(
        checkpoint: &Checkpoint,
        tokenizer: Tokenizer,
        markers: Markers,
        thinking: Option<bool>,
    ) -> Result<Self> {
        let file = if checkpoint.has("generation_config.json") {
            "generation_config.json"
        } else {
            CONFIG
        };
        let mut stop_tokens = checkpoint.json::<StopConfig>(file)?.ids();
        // Qwen3.5 names the token that ends a turn only here, so transformers runs past it.
        stop_tokens.extend(
            tokenizer
                .named_id("eos_token")
                .filter(|id| !stop_tokens.contains(id)),
        );
        let template = ChatTemplate::open(checkpoint, &tokenizer, thinking)?;
        let dialect = Dialect::of(&template, &markers.image);
        let control_id = |marker: &str| tokenizer.control_id(marker);
        Ok(Self {
            calls: CallFormat::new(dialect.syntax, control_id, &stop_tokens),
            cue_tokens: tokenizer.encode_prompt(&dialect.cue)?.len(),
            template,
            dialect,
            tokenizer,
            stop_tokens,
            markers,
        })
    }

    /// A conversation, followed by the cue for the reply.
    pub fn prompt(
        &self,
        messages: Vec<Message>,
        tools: &[Tool],
        variables: &serde_json::Map<String, serde_json::Value>,
        context: usize,
    ) -> Result<Result<Prompt, Oversized>> {
        let Script {
            messages,
            tools,
            layouts,
            ..
        } = Script::new(self, messages, tools);
        let mut rendered = self
            .template
            .render(&messages.into(), &tools, true, variables)?;
        // Gemma 4's template moves what was said before a call to after its result, and then
        // closes the turn without opening another.
        if self.dialect.syntax == Syntax::Gemma && rendered.ends_with("<turn|>\n") {
            rendered += &self.dialect.cue;
        }
        if let Some(estimated_tokens) = self.tokenizer.estimate_if_over(&rendered, context)? {
            return Ok(Err(Oversized { estimated_tokens }));
        }

        // Expanded before tokenising, because the text around an image can merge with its own.
        let (mut text, mut rest, mut views) = (String::new(), rendered.as_str(), Vec::new());
        for (placeholders, layout) in layouts {
            let found = placeholders
                .iter()
                .filter_map(|placeholder| rest.split_once(placeholder.as_str()));
            let (before, after) = found
                .min_by_key(|(before, _)| before.len())
                .ok_or_else(mismatch)?;
            text.extend([before, &layout.text]);
            views.extend(layout.views);
            rest = after;
        }
        text.push_str(rest);
        let ids = self.tokenizer.encode_prompt(&text)?;
        Ok(Ok(Prompt {
            runs: self.runs(&ids, &views).ok_or_else(mismatch)?,
            ids,
            views,
            thinking: ["<think>\n", "<|channel>thought\n"]
                .iter()
                .any(|start| text.ends_with(start)),
        }))
    }

    /// Deals the visual tokens out to the views, or gives `None` if their numbers differ.
    fn runs(&self, ids: &[u32], views: &[View]) -> Option<Vec<Run>> {
        let (mut runs, mut start, mut view, mut offset) = (Vec::new(), 0, 0, 0);
        for same in ids.chunk_by(|a, b| a == b) {
            let end = start + same.len();
            while start < end && self.markers.visual_ids.contains(&same[0]) {
                let len = (end - start).min(views.get(view)?.tokens() - offset);
                runs.push(Run {
                    span: start..start + len,
                    view,
                    offset,
                });
                (start, offset) = (start + len, offset + len);
                if offset == views[view].tokens() {
                    (view, offset) = (view + 1, 0);
                }
            }
            start = end;
        }
        (view == views.len()).then_some(runs)
    }
}

fn mismatch() -> Error {
    Error::Checkpoint("the prompt's image tokens do not match its images; check that the chat template and tokenizer belong to this model".into())
}
