//! Reads the file that `--config` names.

use std::io::Read;
use std::path::Path;
use std::{fs, io};

use super::layer::Layer;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Relative paths in a file are taken from its own folder.
pub fn read(path: &Path) -> Result<Layer, String> {
    let name = path.display();
    let text = read_small(path)
        .map_err(|error| format!("{name}: {error}; give --config a TOML file in UTF-8"))?;
    let mut layer: Layer = toml::from_str(&text).map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        let line = text.as_bytes()[..start.min(text.len())]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        format!(
            "{name}:{}: `{:.160}`: {}",
            line + 1,
            text.lines().nth(line).unwrap_or_default().trim(),
            error.message()
        )
    })?;
    layer
        .check()
        .map_err(|message| format!("{name}: {message}"))?;

    let folder = path.parent().unwrap_or(Path::new(""));
    layer.cache_dir = layer.cache_dir.map(|dir| folder.join(dir));
    (layer.eval.iter_mut()).for_each(|table| table.find_judges_in(folder));
    let web = layer.web_settings()?;
    layer.corpus = web.corpus.map(|dir| folder.join(dir));
    if !web.summariser.is_empty() && folder.join(&web.summariser).exists() {
        let path = folder.join(&web.summariser);
        layer
            .web
            .insert("summariser".into(), path.to_string_lossy().into());
    }
    for name in [
        &mut layer.harness,
        &mut layer.model,
        &mut layer.adapter,
        &mut layer.embedder,
        &mut layer.speech_model,
        &mut layer.grounder,
        &mut layer.segmenter,
        &mut layer.ocr_model,
        &mut layer.depth_model,
        &mut layer.camera_model,
    ]
    .into_iter()
    .flatten()
    {
        if !name.is_empty() && folder.join(&name).exists() {
            *name = folder.join(&name).to_string_lossy().into_owned();
        }
    }
    Ok(layer)
}

fn read_small(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    (fs::File::open(path)?.take(MAX_FILE_BYTES + 1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let mebibytes = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!(
            "it is larger than the limit of {mebibytes} MiB"
        )));
    }
    io::read_to_string(&bytes[..])
}
