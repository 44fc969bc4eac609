//! Reading the text in a picture, with a model made for it or with the vision-language model.

use super::context::Context;
use super::generate::{Generator, Ticket};
use crate::types::{Finish, Image, Part, Request, Result, Role};

/// As PaddleOCR-VL is run by its makers. Greedy decoding without it can repeat a line for ever.
const REPETITION_PENALTY: f32 = 1.05;

const INSTRUCTION: &str = "Write out all the text in this picture exactly as it appears, in reading \
                           order, and nothing else.";

/// The text in an image.
#[derive(Clone)]
#[non_exhaustive]
pub struct Writing {
    pub image: Image,
    pub text: String,
    /// Whether the limit on tokens cut it short.
    pub truncated: bool,
    pub cached: bool,
}

/// Uses the OCR model or, without one, the VLM `fallback`, which is the main one if it is `None`.
pub fn start(
    context: &Context,
    fallback: Option<&str>,
    image: &Image,
    max_tokens: usize,
) -> Result<Ticket<Writing>> {
    let own = context.settings.model_for(Role::OcrModel);
    let generator = Generator::open(context, own.or(fallback))?;
    let instruction = generator.vlm().family.ocr_prompt().unwrap_or(INSTRUCTION);
    if own.is_some() {
        context.note_use(Role::OcrModel);
    }
    let parts = vec![Part::Image(image.clone()), Part::Text(instruction.into())];
    let mut request = Request::new(parts, max_tokens);
    request.sampling.repetition_penalty = REPETITION_PENALTY;
    request.check()?;
    let image = image.clone();
    Ok(generator.generate(&request)?.map(|generation| {
        Ok(Writing {
            image,
            truncated: generation.finish == Finish::Length,
            cached: generation.usage.cached,
            text: generation.text,
        })
    }))
}
