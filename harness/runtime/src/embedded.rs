//! The JavaScript that is compiled into the binary, by the name under which it is imported.

/// The prefix of the built-in harnesses' module names.
pub const HARNESSES: &str = "vlrig/harnesses/";
/// The prefix of the modules that implement `"vlrig"`, which harnesses cannot import.
pub const HOST: &str = "vlrig/host/";
/// The module that the sandbox starts.
pub const MAIN: &str = "vlrig/host/main";

macro_rules! modules {
    ($($name:literal => $path:literal,)*) => {
        &[$(($name, include_str!(concat!("../../programs/", $path)))),*]
    };
}

const MODULES: &[(&str, &str)] = modules! {
    "vlrig" => "host/api.js",
    "vlrig/math" => "library/math.js",
    "vlrig/prompt" => "library/prompt.js",
    "vlrig/video" => "library/video.js",
    "vlrig/harnesses/direct" => "harnesses/direct.js",
    "vlrig/harnesses/uniform" => "harnesses/uniform.js",
    "vlrig/harnesses/clip-knn" => "harnesses/clip-knn.js",
    "vlrig/harnesses/aks" => "harnesses/aks.js",
    "vlrig/host/channel" => "host/channel.js",
    "vlrig/host/check" => "host/check.js",
    "vlrig/host/globals" => "host/globals.js",
    "vlrig/host/handles" => "host/handles.js",
    "vlrig/host/main" => "host/main.js",
};

pub fn source(name: &str) -> Option<&'static str> {
    MODULES
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, source)| *source)
}

/// The names that a harness may import.
pub fn public_names() -> impl Iterator<Item = &'static str> {
    MODULES
        .iter()
        .map(|(name, _)| *name)
        .filter(|name| !name.starts_with(HOST))
}

/// Whether a module is part of the host API's implementation.
pub fn is_host(name: &str) -> bool {
    name == "vlrig" || (name.starts_with(HOST) && source(name).is_some())
}

/// The name and source of each built-in harness.
pub fn harnesses() -> impl Iterator<Item = (&'static str, &'static str)> {
    MODULES
        .iter()
        .filter_map(|(name, source)| Some((name.strip_prefix(HARNESSES)?, *source)))
}
