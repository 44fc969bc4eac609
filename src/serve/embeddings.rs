//! `POST /v1/embeddings`: texts and pictures, in the one space that the embedder gives them.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_media::Media;

use super::body::json_response;
use super::content::{Piece, Reader};
use super::failure::{Failure, Result};
use super::fields::Fields;
use super::media::Shelf;
use super::models::{EMBEDDER, Models};
use super::{Server, limits};

struct Wanted {
    model: String,
    inputs: Vec<Piece>,
    encoding: Encoding,
    dimensions: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Float,
    /// Of little-endian f32.
    Base64,
}

pub async fn post(State(server): State<Arc<Server>>, request: Request) -> Result<Response> {
    let shared = server.clone();
    let read = move |fields| read(fields, &shared.models);
    let (place, wanted) = server.queue.admit(request, read).await?;
    let shared = server.clone();
    let mut results = server.queue.run(place, move |outlet| {
        let list = embed(&shared, wanted);
        if !outlet.is_abandoned() {
            shared.note(EMBEDDER, list.as_ref().err());
        }
        Ok(json_response(&list?))
    });
    results.next().await
}

fn read(mut fields: Fields, models: &Models) -> Result<Wanted> {
    let model: String = fields.required("model")?;
    models.check_embedder(&model)?;
    let inputs = match fields
        .take("input")
        .ok_or_else(|| fields.missing("input"))?
    {
        Value::Array(inputs) => inputs,
        one => vec![one],
    };
    if !(1..=limits::EMBEDDING_INPUTS).contains(&inputs.len()) {
        let (count, most) = (inputs.len(), limits::EMBEDDING_INPUTS);
        let problem = format!("there are {count} inputs; give 1 to {most}");
        return Err(Failure::invalid("input", problem));
    }
    let mut reader = Reader::default();
    let piece = |(index, input)| {
        let param = format!("input[{index}]");
        match input {
            Value::String(text) if text.is_empty() => Err(Failure::invalid(&param, "is empty")),
            // Clients' types allow only strings here.
            Value::String(url) if url.starts_with("data:image/") => reader.url(url, param),
            Value::String(text) => reader.text(text),
            Value::Object(_) => reader.part(Fields::of(input, param)?),
            _ => Err(Failure::unsupported(
                &param,
                "token ids are not supported; give a text, or an image_url part",
            )),
        }
    };
    let wanted = Wanted {
        model,
        inputs: inputs
            .into_iter()
            .enumerate()
            .map(piece)
            .collect::<Result<_>>()?,
        encoding: fields
            .optional("encoding_format")?
            .unwrap_or(Encoding::Float),
        dimensions: fields.optional("dimensions")?,
    };
    fields.ignore(&["user"]);
    fields.finish().map(|()| wanted)
}

fn embed(server: &Server, wanted: Wanted) -> Result<Value> {
    let (engine, mut shelf) = (&server.engine, Shelf::new(server));
    let (mut texts, mut pictures) = (Vec::new(), Vec::new());
    for input in &wanted.inputs {
        match input {
            Piece::Text(text) => texts.push(text.clone()),
            Piece::Medium(reference) => {
                let source = shelf.open(reference)?;
                if !matches!(source.media(), Media::Picture(_)) {
                    let problem = "is not a picture; for a video, embed what `vlrig frames` saves";
                    return Err(Failure::invalid(&reference.param, problem));
                }
                pictures.extend(source.image(0));
            }
        }
    }
    let mut of_texts = engine.vectors(&engine.embed_texts(&texts)?)?.into_iter();
    let mut of_pictures = engine
        .vectors(&engine.embed_images(&pictures)?)?
        .into_iter();
    let in_order = wanted.inputs.iter().filter_map(|input| match input {
        Piece::Text(_) => of_texts.next(),
        Piece::Medium(_) => of_pictures.next(),
    });

    let mut data = Vec::new();
    for (index, vector) in in_order.enumerate() {
        if wanted.dimensions.is_some_and(|count| count != vector.len()) {
            let problem = format!("this embedder gives only {}; leave it out", vector.len());
            return Err(Failure::unsupported("dimensions", problem));
        }
        let embedding = match wanted.encoding {
            Encoding::Float => json!(vector),
            Encoding::Base64 => {
                let bytes = vector.iter().flat_map(|value| value.to_le_bytes());
                json!(BASE64_STANDARD.encode(Vec::from_iter(bytes)))
            }
        };
        data.push(json!({ "object": "embedding", "index": index, "embedding": embedding }));
    }
    let tokens = engine.embedder_tokens(&texts)?;
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    Ok(json!({ "object": "list", "data": data, "model": wanted.model, "usage": usage }))
}
