use std::path::{Path, PathBuf};

use vlrig_models::{Engine, Image, Settings};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/fixtures")
        .join(name)
}

/// A fixture's path, or else a Hub id as it is.
pub fn model(name: &str) -> String {
    if fixture(name).exists() {
        fixture(name).display().to_string()
    } else {
        name.into()
    }
}

pub fn tiny_model(name: &str) -> Settings {
    Settings::new(model(&format!("tiny/{name}")), model("tiny/siglip"))
}

pub fn tiny() -> Settings {
    tiny_model("smolvlm")
}

pub fn image(engine: &Engine, file: &str, index: usize) -> Image {
    engine.open(&fixture(file)).unwrap().image(index).unwrap()
}
