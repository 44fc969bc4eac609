//! From a message to token ids, as the checkpoint's processor would do it, and back to text.

mod template;
mod tokenizer;

use std::ops::Range;

use serde::Deserialize;
use serde_json::json;
use template::ChatTemplate;
pub use tokenizer::Tokenizer;

use crate::checkpoint::{CONFIG, Checkpoint};
use crate::decoder::PAGE_TOKENS;
use crate::family::{Layout, Markers, View};
use crate::{Digest, Error, Result};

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
}

/// Consecutive visual tokens, all of one view.
pub struct Run {
    pub span: Range<usize>,
    pub view: usize,
    /// The first of the view's tokens that it holds.
    pub offset: usize,
}

impl Prompt {
    /// One digest for each page, the last perhaps partly filled. Each covers every token up to the
    /// page's end and the pixels behind those that are visual.
    pub fn page_keys(&self) -> Vec<Digest> {
        let (mut key, mut runs) = (Digest::of("prompt"), self.runs.iter().peekable());
        let page_key = |(page, ids): (usize, &[u32])| {
            key = key.and(
                ids.iter()
                    .flat_map(|id| id.to_le_bytes())
                    .collect::<Vec<_>>(),
            );
            while let Some(run) = runs.next_if(|run| run.span.start < (page + 1) * PAGE_TOKENS) {
                key = key.and(self.views[run.view].key().0);
            }
            key
        };
        self.ids
            .chunks(PAGE_TOKENS)
            .enumerate()
            .map(page_key)
            .collect()
    }

    pub fn visual_tokens(&self) -> usize {
        self.views.iter().map(View::tokens).sum()
    }
}

pub struct PromptFormat {
    pub tokenizer: Tokenizer,
    pub stop_tokens: Vec<u32>,
    template: ChatTemplate,
    markers: Markers,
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
        Ok(Self {
            template: ChatTemplate::open(checkpoint, &tokenizer, thinking)?,
            tokenizer,
            stop_tokens,
            markers,
        })
    }

    /// One user message, followed by the cue for the reply.
    pub fn user_message(&self, pieces: Vec<Piece>) -> Result<Prompt> {
        let (mut content, mut layouts) = (Vec::new(), Vec::new());
        for piece in pieces {
            match piece {
                Piece::Text(text) => {
                    content.push(json!({"type": "text", "text": self.tokenizer.defuse(&text)}))
                }
                Piece::Image(layout) => {
                    content.push(json!({"type": "image"}));
                    layouts.push((std::slice::from_ref(&self.markers.image), layout));
                }
                Piece::Video(layout) => {
                    content.push(json!({"type": "video"}));
                    layouts.push((&self.markers.video, layout));
                }
            }
        }
        let rendered = self
            .template
            .render(&json!([{"role": "user", "content": content}]))?;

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
        Ok(Prompt {
            runs: self.runs(&ids, &views).ok_or_else(mismatch)?,
            ids,
            views,
        })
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
