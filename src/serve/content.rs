//! The texts and media of a request, as it gives them.

use serde_json::Value;

use super::failure::{Failure, Result};
use super::fields::Fields;
use super::limits;
use super::media::{Address, Reference};

pub enum Piece {
    Text(String),
    Medium(Reference),
}

/// Reads one request's content, and holds its sum to the limits.
#[derive(Default)]
pub struct Reader {
    text_bytes: usize,
    media: usize,
}

impl Reader {
    /// Counts text that the model will be shown.
    pub fn count(&mut self, text: &str) -> Result<()> {
        self.text_bytes += text.len();
        if self.text_bytes > limits::TEXT_BYTES {
            return Err(Failure::too_large(format_args!(
                "the request's text exceeds the limit of {} MiB; shorten it",
                limits::TEXT_BYTES >> 20
            )));
        }
        Ok(())
    }

    pub fn text(&mut self, text: String) -> Result<Piece> {
        self.count(&text).map(|()| Piece::Text(text))
    }

    /// A message's `content`: a text, or a list of parts.
    pub fn content(&mut self, message: &mut Fields) -> Result<Vec<Piece>> {
        match message.peek("content") {
            Some(Value::String(_)) => Ok(vec![self.text(message.required("content")?)?]),
            Some(Value::Array(_)) | None => {
                let parts = message.objects("content")?.into_iter();
                parts.map(|part| self.part(part)).collect()
            }
            Some(_) => Err(Failure::invalid(
                &message.name("content"),
                "must be a text or a list of parts",
            )),
        }
    }

    pub fn part(&mut self, mut part: Fields) -> Result<Piece> {
        let (kind, param) = (part.required::<String>("type")?, part.path().to_owned());
        let piece = match kind.as_str() {
            "text" | "refusal" => self.text(part.required(&kind)?)?,
            "image_url" | "video_url" | "audio_url" => {
                let url = if part.peek(&kind).is_some_and(Value::is_string) {
                    part.required(&kind)?
                } else {
                    let mut inner = part.required_object(&kind)?;
                    let url = inner.required("url")?;
                    // The model's own preprocessing chooses the size.
                    inner.ignore(&["detail"]);
                    inner.finish().map(|()| url)?
                };
                self.url(url, param)?
            }
            "input_audio" => {
                let mut inner = part.required_object(&kind)?;
                let data: String = inner.required("data")?;
                // A file's kind is told by its content.
                inner.ignore(&["format"]);
                inner.finish()?;
                self.medium(Address::base64(&data), param)?
            }
            _ => {
                return Err(Failure::unsupported(
                    &part.name("type"),
                    format_args!(
                        "{kind:?} is not supported; use text, image_url, video_url or input_audio"
                    ),
                ));
            }
        };
        part.ignore(&["cache_control", "prompt_cache_breakpoint"]);
        part.finish().map(|()| piece)
    }

    pub fn url(&mut self, url: String, param: String) -> Result<Piece> {
        self.medium(Address::parse(&url), param)
    }

    fn medium(&mut self, address: Result<Address, String>, param: String) -> Result<Piece> {
        self.media += 1;
        if self.media > limits::MEDIA {
            return Err(Failure::too_large(format_args!(
                "the request exceeds the limit of {} pictures, videos and sounds; send fewer",
                limits::MEDIA
            )));
        }
        let address = address.map_err(|problem| Failure::invalid(&param, problem))?;
        Ok(Piece::Medium(Reference { address, param }))
    }
}
