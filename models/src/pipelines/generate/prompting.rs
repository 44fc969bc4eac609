//! From turns to a prompt that fits the context.

use super::Generator;
use crate::engine::Vlm;
use crate::text::{Message, Oversized, Piece, Prompt, Treatment};
use crate::types::{Error, Image, Part, Request, Result, Turn};

/// The length of a prompt, visual tokens included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenCount {
    pub tokens: usize,
    /// Only a long text that exceeds the context is estimated.
    pub exact: bool,
}

/// The refusal of `what`, such as "the prompt", which was too long to tokenise.
pub(super) fn oversized(vlm: &Vlm, what: &str, estimated_tokens: usize) -> Error {
    Error::Request(format!(
        "{what} has about {estimated_tokens} tokens of text but the context of {} is {}; shorten the text",
        vlm.checkpoint.name,
        vlm.family.decoder().context
    ))
}

impl Generator<'_> {
    /// `request` has passed its check.
    pub fn count_tokens(&self, request: &Request) -> Result<TokenCount> {
        let prompt = self.lay_out(request)?;
        Ok(TokenCount {
            exact: prompt.is_ok(),
            tokens: prompt.map_or_else(|it| it.estimated_tokens, |it| it.ids.len()),
        })
    }

    /// Tokenises a conversation, and refuses it unless `room` more tokens fit in the context.
    pub(super) fn prompt(&self, request: &Request, room: usize) -> Result<Prompt> {
        let vlm = self.vlm();
        let prompt = (self.lay_out(request)?)
            .map_err(|it| oversized(vlm, "the prompt", it.estimated_tokens))?;
        let context = vlm.family.decoder().context;
        if prompt.ids.len() + room > context {
            return Err(Error::Request(format!(
                "the prompt has {} tokens ({} of them visual) but the context of {} is {context}; lower --frames or shorten the text",
                prompt.ids.len(),
                prompt.visual_tokens(),
                vlm.checkpoint.name
            )));
        }
        Ok(prompt)
    }

    fn lay_out(&self, request: &Request) -> Result<Result<Prompt, Oversized>> {
        let vlm = self.vlm();
        let message = |turn: &Turn| {
            Ok(match turn {
                Turn::System(text) => Message::System(text.clone()),
                Turn::User(parts) if parts.is_empty() => {
                    return Err(Error::Request(
                        "a request needs some text or an image".into(),
                    ));
                }
                Turn::User(parts) => Message::User(self.pieces(parts)?),
                Turn::Assistant { text, calls } => Message::Assistant(text.clone(), calls.clone()),
                Turn::Tool {
                    call_id,
                    name,
                    parts,
                } => Message::Tool {
                    call_id: call_id.clone(),
                    name: name.clone(),
                    pieces: self.pieces(parts)?,
                },
            })
        };
        let messages = request.turns().iter().map(message).collect::<Result<_>>()?;
        let (tools, variables) = (&request.tools, &request.template_variables);
        let prompt = vlm
            .format
            .prompt(messages, tools, variables, vlm.family.decoder().context)?;
        if prompt.as_ref().is_ok_and(|prompt| prompt.ids.is_empty()) {
            return Err(vlm.checkpoint.error(
                "the chat template gave an empty prompt; compare it with the published one",
            ));
        }
        Ok(prompt)
    }

    fn pieces(&self, parts: &[Part]) -> Result<Vec<Piece>> {
        let vlm = self.vlm();
        let image_piece = |image: &Image| {
            let treatment =
                match image.time().is_some() && !self.context.settings.protocol.tile_frames {
                    true => Treatment::OneTile,
                    false => Treatment::Picture,
                };
            Piece::Image(vlm.family.image_layout(image, treatment))
        };
        let mut pieces = Vec::new();
        for part in parts {
            match part {
                Part::Text(text) => pieces.push(Piece::Text(text.clone())),
                Part::Image(image) => pieces.push(image_piece(image)),
                Part::Video(frames) if frames.is_empty() => {
                    return Err(Error::Request("a video needs at least one frame".into()));
                }
                Part::Video(frames) => match vlm.family.video_layout(frames) {
                    Some(layout) => pieces.push(Piece::Video(layout)),
                    None => pieces.extend(frames.iter().map(image_piece)),
                },
            }
        }
        Ok(pieces)
    }
}
