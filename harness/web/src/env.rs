//! Credentials, which come from the environment and never from a config file.

pub const SERPER_KEY: &str = "SERPER_API_KEY";

/// A variable that is set to something, less the line end that a file may have left on it.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// A variable that is fit to send in a header. The error does not repeat it.
pub fn credential(name: &str) -> Result<Option<String>, String> {
    match variable(name) {
        Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => Err(format!(
            "{name} holds a space or another character that no key has; set it to the key alone"
        )),
        value => Ok(value),
    }
}
