//! Where requests go and with which credentials, from the variables that the services' SDKs read.
//!
//! No message here repeats a value: a misplaced key could be in any of them.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::effort::Effort;
use crate::http::{self, Secrets};
use crate::wire::{ANTHROPIC_VERSION, Api};

/// The variables that choose whom OpenAI bills, and their headers.
const OPENAI_ACCOUNT: [(&str, &str); 2] = [
    ("OPENAI_ORG_ID", "openai-organization"),
    ("OPENAI_PROJECT_ID", "openai-project"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    OpenAi,
    Anthropic,
}

impl Protocol {
    pub fn url_variable(self) -> &'static str {
        match self {
            Self::OpenAi => "OPENAI_BASE_URL",
            Self::Anthropic => "ANTHROPIC_BASE_URL",
        }
    }

    pub fn api(self) -> Api {
        match self {
            Self::OpenAi => Api::Chat,
            Self::Anthropic => Api::Messages,
        }
    }

    /// The first that is set holds the key.
    fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::OpenAi => &["OPENAI_API_KEY"],
            Self::Anthropic => &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        }
    }

    pub fn official_url(self) -> &'static str {
        match self {
            Self::OpenAi => "https://api.openai.com/v1",
            Self::Anthropic => "https://api.anthropic.com",
        }
    }

    /// Completes the path of a base URL, which users often give with more of it than SDKs expect.
    fn path(self, base: &str) -> String {
        let base = base.trim_end_matches('/');
        let without = |suffix| base.strip_suffix(suffix);
        match self {
            Self::OpenAi => {
                let base = without("/chat/completions").unwrap_or(base);
                format!("{base}/chat/completions")
            }
            Self::Anthropic => {
                let base = without("/v1/messages").or(without("/v1")).unwrap_or(base);
                format!("{base}/v1/messages")
            }
        }
    }
}

pub struct Endpoint {
    pub protocol: Protocol,
    pub model: String,
    pub effort: Option<Effort>,
    /// Of Chat Completions or Messages.
    pub url: Url,
    pub is_official: bool,
    pub headers: HeaderMap,
    pub secrets: Secrets,
    /// The variables to check if the server does not know the caller.
    pub account_variables: Vec<&'static str>,
}

impl Endpoint {
    pub fn from_env(name: &str) -> Result<Self, String> {
        Self::new(name, |variable| {
            std::env::var_os(variable).map(|value| value.to_string_lossy().into_owned())
        })
    }

    fn new(name: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let (bare_name, effort) = Effort::split(name.trim_end());
        let (protocol, model) = match bare_name.split_once(':') {
            Some(("openai", model)) if !model.trim().is_empty() => (Protocol::OpenAi, model),
            Some(("anthropic", model)) if !model.trim().is_empty() => (Protocol::Anthropic, model),
            _ => {
                return Err(format!(
                    "{name:?} names no hosted model; write openai:MODEL or anthropic:MODEL"
                ));
            }
        };
        let variable = |name| variable(name).filter(|value| !value.trim().is_empty());
        let (url_variable, key_variables) = (protocol.url_variable(), protocol.key_variables());
        let set = key_variables.iter().find(|name| variable(name).is_some());
        let key_variable = *set.unwrap_or(&key_variables[0]);

        let official = protocol.official_url();
        let mut url = Url::parse(variable(url_variable).as_deref().unwrap_or(official))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                format!("{url_variable} is not an http or https URL; write it like {official}")
            })?;
        url.set_path(&protocol.path(url.path()));
        // OpenAI has a host for each region too.
        let is_official = Url::parse(official).is_ok_and(|official| official.host() == url.host())
            || (url.host_str()).is_some_and(|host| host.ends_with(".api.openai.com"));

        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::new();
        let mut account_variables = vec![key_variable];
        if protocol == Protocol::Anthropic {
            let version = HeaderValue::from_static(ANTHROPIC_VERSION);
            headers.insert("anthropic-version", version);
        }
        for (name, header) in OPENAI_ACCOUNT {
            if let Some(id) = variable(name).filter(|_| protocol == Protocol::OpenAi) {
                headers.insert(header, header_value("", &id, name)?);
                account_variables.push(name);
            }
        }
        match variable(key_variable) {
            Some(key) => {
                let bearer = header_value("Bearer ", &key, key_variable)?;
                // A user and password in the URL need the same header, and win as in the SDKs.
                if url.username().is_empty() && url.password().is_none() {
                    headers.insert(AUTHORIZATION, bearer);
                }
                secrets.add(&key);
            }
            None if is_official => {
                return Err(format!(
                    "{name} needs a key; set {key_variable}, or set {url_variable} to a server \
                     that needs none"
                ));
            }
            None => {}
        }
        add_credentials(&url, &mut secrets);
        Ok(Self {
            protocol,
            model: model.trim().to_owned(),
            effort,
            url,
            is_official,
            headers,
            secrets,
            account_variables,
        })
    }

    pub fn url_of(&self, api: Api) -> Url {
        let mut url = self.url.clone();
        if api == Api::Responses {
            let base = self.url.path().trim_end_matches("/chat/completions");
            url.set_path(&format!("{base}/responses"));
        }
        url
    }

    /// A server on this machine needs no network, so it serves offline too.
    pub fn check_reach(&self, offline: bool) -> Result<(), String> {
        if offline && !self.is_loopback() {
            return Err(format!(
                "the hosted model {} needs the network, which --offline or HF_HUB_OFFLINE forbids; \
                 name a local model, or set {} to a server on this machine",
                self.model,
                self.protocol.url_variable()
            ));
        }
        Ok(())
    }

    /// Without the user, the password and the query, any of which may be a credential.
    fn address(&self) -> String {
        let path = self.secrets.redact_reply(self.url.path());
        self.url.origin().ascii_serialization() + &path
    }

    fn is_loopback(&self) -> bool {
        http::is_loopback(&self.url)
    }
}

/// Where a hosted model's requests go, without credentials. `None` for any other model, and for
/// one that cannot be asked.
pub fn address(name: &str) -> Option<String> {
    Some(Endpoint::from_env(name).ok()?.address())
}

/// `word` is the value of `variable`.
fn header_value(prefix: &str, word: &str, variable: &str) -> Result<HeaderValue, String> {
    let value = HeaderValue::from_str(&format!("{prefix}{word}")).ok();
    let mut value = (value.filter(|_| word.bytes().all(|byte| byte.is_ascii_graphic())))
        .ok_or_else(|| {
            format!(
                "{variable} holds a line break, a space or another character that no key or id \
                 has; set it to that alone"
            )
        })?;
    value.set_sensitive(true);
    Ok(value)
}

/// Adds whatever in a URL may be a credential, in each spelling that a server could echo.
fn add_credentials(url: &Url, secrets: &mut Secrets) {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let (user, password) = (url.username(), url.password().unwrap_or_default());
    if !user.is_empty() || !password.is_empty() {
        let basic = format!("{}:{}", decoded(user), decoded(password));
        secrets.add(&BASE64_STANDARD.encode(basic));
    }
    let query = url.query().unwrap_or_default().split('&');
    // A version is often a date, which a reply may hold for reasons of its own.
    let values = (query.filter_map(|pair| pair.split_once('=')))
        .filter(|(name, _)| !name.to_ascii_lowercase().ends_with("version"))
        .map(|(_, value)| value);
    // A user with no password is a token.
    for value in values.chain([if password.is_empty() { user } else { password }]) {
        secrets.add(value);
        secrets.add(&decoded(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(name: &str, url: &str, key: &str) -> Result<Endpoint, String> {
        let value = |variable: &str| if variable.ends_with("URL") { url } else { key };
        Endpoint::new(name, |variable| Some(value(variable).to_owned()))
    }

    #[test]
    fn base_urls_are_completed_however_they_are_typed() {
        let url = |name, base| endpoint(name, base, "key").unwrap().url.to_string();
        let official = "https://api.openai.com/v1/chat/completions";
        assert_eq!(url("openai:m", ""), official);
        assert_eq!(url("openai:m", official), official);
        assert_eq!(
            url("openai:m", " http://localhost:1/v1/?version=2\r\n"),
            "http://localhost:1/v1/chat/completions?version=2"
        );
        let official = "https://api.anthropic.com/v1/messages";
        for base in ["", "https://api.anthropic.com/v1/", official] {
            assert_eq!(url("anthropic:m", base), official);
        }
    }

    #[test]
    fn an_address_holds_no_credential() {
        let url = "https://me:password@gateway.example:8443/sk-in-the-path/v1/?code=secret#part";
        assert_eq!(
            endpoint("openai:m", url, "sk-in-the-path")
                .unwrap()
                .address(),
            "https://gateway.example:8443/[redacted]/v1/chat/completions"
        );
    }

    #[test]
    fn a_urls_version_is_no_secret() {
        let url = "http://localhost:1/v1?api-version=2024-10-21&code=abcdefgh";
        let secrets = endpoint("openai:m", url, "").unwrap().secrets;
        assert_eq!(
            secrets.redact_reply("abcdefgh on 2024-10-21"),
            "[redacted] on 2024-10-21"
        );
    }

    #[test]
    fn only_the_official_services_need_a_key() {
        let error = endpoint("anthropic:m", "", "").err().unwrap();
        assert!(error.contains("set ANTHROPIC_API_KEY"), "{error}");
        for url in ["", "https://eu.api.openai.com/v1"] {
            assert!(endpoint("openai:m", url, "key").unwrap().is_official);
        }
        let local = endpoint("openai:qwen3:8b", "http://[::1]:1/v1", "").unwrap();
        assert!(local.headers.is_empty() && local.is_loopback() && !local.is_official);
        assert_eq!(local.model, "qwen3:8b");
    }

    #[test]
    fn offline_only_a_server_on_this_machine_is_within_reach() {
        let reach = |url, offline| {
            endpoint("openai:m", url, "key")
                .unwrap()
                .check_reach(offline)
        };
        for url in ["", "http://10.0.0.1/v1", "http://localhost.example/v1"] {
            assert!(reach(url, true).unwrap_err().contains("--offline"));
            assert_eq!(reach(url, false), Ok(()));
        }
        assert_eq!(reach("http://127.0.0.1:1/v1", true), Ok(()));
    }

    #[test]
    fn a_bad_url_is_named_but_not_repeated() {
        for base in ["localhost:8000/hidden", "http://me:hidden@", "sk-hidden"] {
            let error = endpoint("openai:m", base, "key").err().unwrap();
            assert!(error.starts_with("OPENAI_BASE_URL") && !error.contains("hidden"));
        }
    }
}
