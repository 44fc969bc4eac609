//! What the web settings come to, for `doctor` and for a run's manifest.

use serde_json::{Value, json};
use vlrig_models::Engine;

use super::corpus::Folder;
use super::routes::Route;
use super::{Web, WebSettings};

/// One line on which back end serves each web function, and why any is off. It is an error if one
/// that the settings ask for cannot work. This indexes the corpus, but opens no connection.
pub fn check_web(settings: &WebSettings, engine: &Engine) -> Result<String, String> {
    let web = Web::shared(settings, engine)?;
    let mut groups: Vec<(Vec<&str>, String)> = Vec::new();
    if web.routes.image_search == Route::Serper {
        web.bucket()?;
    }
    for (function, route) in web.routes.all() {
        let detail = match (route, &web.corpus) {
            (Route::Broken(reason), _) => return Err(reason.clone()),
            (Route::Off(reason), _) => format!("off ({reason})"),
            (Route::Corpus, Some(folder)) => {
                format!("the corpus {}", folder.current()?.describe(engine)?)
            }
            (Route::Fetch, _) => "fetched from this machine".into(),
            _ => "Serper (not tried, since that spends credit)".into(),
        };
        match groups.iter_mut().find(|(_, known)| *known == detail) {
            Some((functions, _)) => functions.push(function),
            None => groups.push((vec![function], detail)),
        }
    }
    let line = |(functions, detail): (Vec<&str>, _)| format!("{}: {detail}", functions.join(", "));
    Ok(Vec::from_iter(groups.into_iter().map(line)).join("; "))
}

impl Web {
    /// What results depend on, for the record of a run; null if nothing is configured. A key that
    /// merely lies in the environment counts only if `is_used`. This reads the corpus, unless its
    /// digest is cached, and from then on this process does not follow changes to it.
    pub fn identity(&self, is_used: impl FnOnce() -> bool) -> Value {
        let settings = &self.settings;
        let is_configured = settings.corpus.is_some()
            || settings.serper == Some(true)
            || settings.fetch
            || !settings.summariser.is_empty();
        if !(is_configured || self.routes.text_search == Route::Serper && is_used()) {
            return Value::Null;
        }
        let mut identity = json!({
            "summariser": Some(&settings.summariser).filter(|name| !name.is_empty()),
            "page_characters": settings.page_characters,
        });
        if let Some(address) = vlrig_providers::address(&settings.summariser) {
            identity["summariser_address"] = address.into();
        }
        let keys = ["text_search", "image_search", "visit"];
        for (key, (_, route)) in keys.into_iter().zip(self.routes.all()) {
            identity[key] = route.name().into();
        }
        // One that cannot be read fails the questions that use it, with the reason.
        let digest = |folder: &Folder| folder.pin().unwrap_or_else(|_| "unreadable".into());
        identity["corpus"] = json!(self.corpus.as_ref().map(digest));
        identity
    }
}
