//! A model in llama.cpp's files, shown as the checkpoint that it was converted from.
//!
//! The metadata becomes transformers' config, tokenizer and processor files, and the tensors get
//! their names and layouts back. So no architecture knows of GGUF.

mod blocks;
mod config;
mod header;
mod layout;
mod locate;
mod tensor;
mod vocabulary;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use blocks::Encoding;
use header::Header;
use locate::{USUAL, Wanted, choose, is_gguf};
use serde_json::Value;
pub use tensor::GgufTensor;
use tensor::Shard;

use super::hub::Repository;
use super::{Access, CONFIG, TOKENIZER};
use crate::types::{Error, Observer, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Idefics3,
    Qwen25,
    Qwen3,
    Qwen35,
    Gemma3,
    Gemma4,
    PaddleOcr,
}

/// The decoder's architecture and the tower's projector, as llama.cpp names them, and `model_type`.
#[rustfmt::skip]
const FAMILIES: [(&str, &str, Family, &str); 9] = [
    ("llama", "idefics3", Family::Idefics3, "idefics3"),
    ("qwen2vl", "qwen2.5vl_merger", Family::Qwen25, "qwen2_5_vl"),
    ("qwen3vl", "qwen3vl_merger", Family::Qwen3, "qwen3_vl"),
    ("qwen3vlmoe", "qwen3vl_merger", Family::Qwen3, "qwen3_vl_moe"),
    ("qwen35", "qwen3vl_merger", Family::Qwen35, "qwen3_5"),
    ("qwen35moe", "qwen3vl_merger", Family::Qwen35, "qwen3_5_moe"),
    ("gemma3", "gemma3", Family::Gemma3, "gemma3"),
    ("gemma4", "gemma4v", Family::Gemma4, "gemma4"),
    ("paddleocr", "paddleocr", Family::PaddleOcr, "paddleocr_vl"),
];

pub struct Gguf {
    /// The model's shards, and last its `mmproj`, within the checkpoint's folder.
    pub files: Vec<String>,
    headers: Vec<Header>,
    family: Family,
    /// transformers' files, but for the tokenizer, which is slow to make.
    settings: BTreeMap<&'static str, String>,
}

/// The folder of the files that `name` stands for, and their repository if they are the Hub's.
pub struct Located {
    pub gguf: Gguf,
    pub folder: PathBuf,
    pub origin: Option<Repository>,
}

fn files_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder.join("."))
        .into_iter()
        .flatten()
        .flatten();
    (entries.filter_map(|entry| entry.file_name().into_string().ok())).collect()
}

/// `None` unless `name` is a GGUF file, a folder of such files, or a Hub id with a quantisation or
/// with GGUF at its end.
pub fn locate(name: &str, access: Access, observer: &Observer) -> Result<Option<Located>> {
    let fail = |cause: String| Error::Checkpoint(format!("{name}: {cause}"));
    let path = Path::new(name);
    let (place, wanted) = match name.rsplit_once(':').filter(|_| !path.exists()) {
        Some((place, quantisation)) if place.contains('/') || Path::new(place).is_dir() => {
            (Path::new(place), Wanted::Quantisation(quantisation))
        }
        _ if path.is_file() && is_gguf(name) => {
            let file = path.file_name().and_then(|it| it.to_str()).unwrap_or(name);
            (path.parent().unwrap_or(path), Wanted::File(file))
        }
        _ if path.is_dir() && path.join(CONFIG).is_file() => return Ok(None),
        _ if path.is_dir() && files_in(path).iter().any(|it| is_gguf(it)) => (path, Wanted::Any),
        _ if path.is_dir() => return Ok(None),
        _ if is_gguf(name) => return Err(fail("no such file".into())),
        _ if (name.split('@').next()).is_some_and(|id| id.to_lowercase().ends_with("gguf")) => {
            (path, Wanted::Any)
        }
        _ => return Ok(None),
    };
    let (origin, listed) = match place.join(".").is_dir() {
        true => (None, files_in(place)),
        false => {
            // Whatever else happens to be in the cache must not stand in for the usual one.
            let cached = match wanted {
                Wanted::Any if access != Access::Offline => &Wanted::Quantisation(USUAL),
                _ => &wanted,
            };
            let suffice = |files: &[String]| choose(files, cached).is_ok();
            let id = place.to_string_lossy();
            let (origin, files) = Repository::open_listed((&id, name), suffice, access, observer)?;
            (Some(origin), files)
        }
    };
    let folder = origin.as_ref().map_or(place.into(), Repository::folder);
    let files = choose(&listed, &wanted).map_err(fail)?;
    let read = |file: &String| match (&origin, folder.join(file)) {
        // Only its start, so that a model that cannot run is refused before it is downloaded.
        (Some(origin), path) if !path.is_file() => origin.peek(file, Header::read),
        (_, path) => File::open(&path)
            .and_then(|mut file| {
                let size = file.metadata()?.len();
                Header::read(&mut file, size)
            })
            .map_err(|error| Error::damaged(&path, error)),
    };
    let headers = files.iter().map(read).collect::<Result<_>>()?;
    let gguf = Gguf::new(files, headers).map_err(fail)?;
    gguf.tensors(&folder, origin.is_none())?;
    Ok(Some(Located {
        gguf,
        folder,
        origin,
    }))
}

impl Gguf {
    fn new(files: Vec<String>, headers: Vec<Header>) -> Result<Self, String> {
        let mut gguf = Self {
            files,
            headers,
            family: Family::Idefics3,
            settings: BTreeMap::new(),
        };
        let text = |value: &Value| value.as_str().unwrap_or("unknown").to_string();
        let architecture = text(gguf.field("general.architecture"));
        let projector = match gguf.vision("projector_type") {
            Value::Null => text(
                gguf.tower()
                    .metadata
                    .get("clip.projector_type")
                    .unwrap_or_default(),
            ),
            own => text(own),
        };
        let known = Vec::from_iter(FAMILIES.iter().filter(|it| it.0 == architecture));
        let tower = &gguf.files[gguf.files.len() - 1];
        let Some(&&(.., family, model_type)) = known.iter().find(|it| it.1 == projector) else {
            let names = Vec::from_iter(FAMILIES.iter().map(|it| it.3)).join(", ");
            return Err(format!(
                "a {architecture:?} decoder with the {projector:?} vision tower of {tower} is not supported; choose the files of one of: {names}, or run it in llama.cpp's server and give --model openai:NAME"
            ));
        };
        let widths = [
            gguf.decoder("embedding_length"),
            gguf.vision("projection_dim"),
        ];
        if widths[0] != widths[1] && !widths[1].is_null() {
            return Err(format!(
                "it has a width of {}, but {tower} is for a model of {}; put its own mmproj file beside it",
                widths[0], widths[1]
            ));
        }
        gguf.family = family;
        gguf.settings = gguf.transformers_files(model_type)?;
        Ok(gguf)
    }

    fn tower(&self) -> &Header {
        &self.headers[self.headers.len() - 1]
    }

    /// Null if the model's metadata lacks it, as with the next two.
    fn field(&self, key: &str) -> &Value {
        self.headers[0].metadata.get(key).unwrap_or_default()
    }

    fn decoder(&self, key: &str) -> &Value {
        let architecture = self
            .field("general.architecture")
            .as_str()
            .unwrap_or_default();
        self.field(&format!("{architecture}.{key}"))
    }

    fn vision(&self, key: &str) -> &Value {
        (self.tower().metadata.get(&format!("clip.vision.{key}"))).unwrap_or_default()
    }

    /// Of the tensor `name`, as llama.cpp names it.
    fn shape(&self, name: &str) -> Option<&[usize]> {
        let mut tensors = self.headers.iter().flat_map(|header| &header.tensors);
        tensors.find(|it| it.name == name).map(|it| &it.shape[..])
    }

    pub fn has(&self, file: &str) -> bool {
        file == TOKENIZER || self.settings.contains_key(file)
    }

    /// One of transformers' files, which it must [have](Self::has).
    pub fn text(&self, file: &str) -> Result<String, String> {
        match self.settings.get(file) {
            Some(text) => Ok(text.clone()),
            None => self.tokenizer().map(|it| it.to_string()),
        }
    }

    /// By their names in transformers.
    pub fn tensors(&self, folder: &Path, may_change: bool) -> Result<Vec<(String, GgufTensor)>> {
        let mut stored = BTreeMap::new();
        for (file, header) in self.files.iter().zip(&self.headers) {
            let shard = Arc::new(Shard {
                path: folder.join(file),
                may_change,
                file: OnceLock::new(),
            });
            for info in &header.tensors {
                stored.insert(
                    info.name.clone(),
                    GgufTensor::new(info, &shard, header.size)?,
                );
            }
        }
        self.restore_layout(stored)
    }
}

/// Zero for what is absent or no such number, which no size of a model is.
fn count(value: &Value) -> usize {
    value.as_u64().filter(|it| *it < 1 << 24).unwrap_or(0) as usize
}
