//! From a message to token ids, as the checkpoint's processor would do it, and back to text.

mod template;
mod tokenizer;

use std::ops::Range;

use serde::Deserialize;
use serde_json::json;
use template::ChatTemplate;
pub use tokenizer::Tokenizer;

use crate::checkpoint::Checkpoint;
use crate::family::{ImagePrompt, VlmFamily};
use crate::{Error, Result};

/// A piece of a message, with any image already laid out.
pub enum Piece {
    Text(String),
    Image(ImagePrompt),
}

pub struct Prompt {
    pub ids: Vec<u32>,
    /// The runs of image tokens, in order. An image that is cut into tiles has several.
    pub image_runs: Vec<Range<usize>>,
}

pub struct PromptFormat {
    pub tokenizer: Tokenizer,
    pub stop_tokens: Vec<u32>,
    template: ChatTemplate,
}

#[derive(Default, Deserialize)]
struct GenerationConfig {
    eos_token_id: Option<OneOrMany>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany {
    One(u32),
    Many(Vec<u32>),
}

impl PromptFormat {
    pub fn open(checkpoint: &Checkpoint) -> Result<Self> {
        let tokenizer = Tokenizer::open(checkpoint)?;
        let generation: GenerationConfig = checkpoint.json_or_default("generation_config.json")?;
        let stop_tokens = match generation.eos_token_id {
            Some(OneOrMany::One(id)) => vec![id],
            Some(OneOrMany::Many(ids)) => ids,
            None => tokenizer.named_id("eos_token").into_iter().collect(),
        };
        Ok(Self {
            template: ChatTemplate::open(checkpoint, &tokenizer)?,
            tokenizer,
            stop_tokens,
        })
    }

    /// One user message, followed by the cue for the reply.
    pub fn user_message(&self, pieces: &[Piece], family: &dyn VlmFamily) -> Result<Prompt> {
        let (mut content, mut images) = (Vec::new(), Vec::new());
        for piece in pieces {
            content.push(match piece {
                Piece::Text(text) => json!({"type": "text", "text": self.tokenizer.defuse(text)}),
                Piece::Image(image) => {
                    images.push(image);
                    json!({"type": "image"})
                }
            });
        }
        let rendered = self
            .template
            .render(&json!([{"role": "user", "content": content}]))?;

        // Expanded before tokenising, because the text around an image can merge with its own.
        let mut text = String::new();
        for (index, between) in rendered.split(family.image_placeholder()).enumerate() {
            if let Some(image) = index.checked_sub(1).and_then(|index| images.get(index)) {
                text.push_str(&image.text);
            }
            text.push_str(between);
        }
        let ids = self.tokenizer.encode_prompt(&text)?;

        let (mut image_runs, mut start) = (Vec::new(), 0);
        for run in ids.chunk_by(|a, b| a == b) {
            if run[0] == family.image_token_id() {
                image_runs.push(start..start + run.len());
            }
            start += run.len();
        }
        let (found, expected) = (
            image_runs.iter().map(Range::len).sum::<usize>(),
            images.iter().map(|image| image.tokens).sum::<usize>(),
        );
        if found != expected {
            return Err(Error::Checkpoint(format!(
                "the prompt has {found} image tokens for {expected} visual tokens; check that the chat template and tokenizer belong to this model"
            )));
        }
        Ok(Prompt { ids, image_runs })
    }
}
