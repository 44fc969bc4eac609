//! `textSearch`, `imageSearch` and `visit`. Each is traced, whatever comes of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vlrig_web::{Found, Request, Web, one_line};

use super::Host;
use super::api::{Api, Pending};
use super::error::HostError;
use super::handles::{Handle, HandleId, MediaInfo, Origin};
use crate::trace::{Event, WebCall};

/// Each leaves up to ten decoded pictures in the host, where the script's limit does not reach.
const MAX_PICTURE_SEARCHES: usize = 32;

pub fn register(api: &mut Api) {
    api.immediate("web_services", web_services);
    api.awaited("text_search", text_search);
    api.awaited("image_search", image_search);
    api.awaited("visit", visit);
    #[cfg(test)]
    api.types.add::<WebServices>().add::<Hits>().add::<Page>();
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
struct WebServices {
    text_search: WebService,
    image_search: WebService,
    visit: WebService,
    /// The values that `textSearch` takes as its `type`; none if it is not available.
    search_types: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
struct WebService {
    available: bool,
    /// Why not, and what the user can do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn web_services(host: &mut Host, _: ()) -> Result<WebServices, String> {
    let services = Web::shared(host.web, host.engine)?.services();
    serde_json::from_value(services).map_err(|error| error.to_string())
}

#[derive(Deserialize)]
struct TextSearchArgs {
    query: String,
    kind: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct Hits {
    /// Up to ten, best first; none if nothing was found.
    hits: Vec<Hit>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
struct Hit {
    title: String,
    /// For `visit`. A corpus's begin with "corpus:///". Empty for an answer that has no page.
    url: String,
    snippet: String,
    /// The site or publisher.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    /// Such as `date`, `price` or `address`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[cfg_attr(test, ts(type = "Record<string, string>"))]
    facts: Map<String, Value>,
    /// At most 1,024 pixels a side. Absent if it could not be fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(type = "Picture"))]
    image: Option<Handle<MediaInfo>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct Page {
    /// After redirects.
    url: String,
    title: String,
    text: String,
    /// Whether the text was cut, by default at 120,000 characters.
    truncated: bool,
}

fn text_search(host: &mut Host, args: TextSearchArgs) -> Result<Pending<Hits>, HostError> {
    let TextSearchArgs { query, kind } = args;
    start(host, Request::TextSearch { query, kind }, hits)
}

fn image_search(host: &mut Host, image: HandleId) -> Result<Pending<Hits>, HostError> {
    let image = host.handles.image(image)?.clone();
    start(host, Request::ImageSearch(image), hits)
}

fn visit(host: &mut Host, url: String) -> Result<Pending<Page>, HostError> {
    start(host, Request::Visit(url), page)
}

/// `convert` makes the script's result of what was found, and adds that to the record.
fn start<R: Serialize + 'static>(
    host: &mut Host,
    request: Request,
    convert: fn(&mut Host, Found, &mut WebCall) -> Result<R, HostError>,
) -> Result<Pending<R>, HostError> {
    let web = Web::shared(host.web, host.engine).map_err(HostError::Unusable)?;
    let (call, input, search_type, gives_pictures) = match &request {
        Request::TextSearch { query, kind } => (
            "text_search",
            query.clone(),
            Some(one_line(kind, 40)),
            kind == "images",
        ),
        Request::ImageSearch(image) => {
            let (width, height) = image.size();
            ("image_search", format!("{width}x{height}"), None, true)
        }
        Request::Visit(url) => ("visit", url.clone(), None, false),
    };
    let mut record = WebCall {
        phase: host.phase,
        call: call.into(),
        backend: web.backend(&request).into(),
        input: one_line(&input, 2000),
        search_type,
        urls: Vec::new(),
        characters: None,
        dropped_pictures: Vec::new(),
        error: None,
        seconds: 0.0,
    };
    host.picture_searches += usize::from(gives_pictures);
    // A call that is refused at once is still traced in its turn.
    let call = if gives_pictures && host.picture_searches > MAX_PICTURE_SEARCHES {
        Err(HostError::Refused(format!(
            "a question may make {MAX_PICTURE_SEARCHES} searches that give pictures"
        )))
    } else {
        Ok(web.start(request, host.engine)?)
    };
    Ok(Pending::deferred(move |host| {
        let (found, time) = match call {
            Ok(call) => {
                let (found, time) = call.wait()?;
                (found.map_err(HostError::from), time)
            }
            Err(error) => (Err(error), Duration::ZERO),
        };
        let result = found.and_then(|found| convert(host, found, &mut record));
        record.seconds = time.as_secs_f64();
        record.error = result.as_ref().err().map(HostError::to_string);
        host.recorder.push(Event::Web(record));
        result
    }))
}

fn hits(host: &mut Host, found: Found, record: &mut WebCall) -> Result<Hits, HostError> {
    let Found::Hits { hits, dropped } = found else {
        return Err(HostError::Failed("a search gave a page".into()));
    };
    record.dropped_pictures = dropped;
    let convert = |hit: vlrig_web::Hit| {
        let image = hit
            .image
            .map(|image| host.handles.add_pixels(Origin::Elsewhere, image));
        let image = image.transpose()?;
        record.urls.push(hit.url.clone());
        Ok(Hit {
            title: hit.title,
            url: hit.url,
            snippet: hit.snippet,
            source: Some(hit.source).filter(|source| !source.is_empty()),
            facts: hit.facts,
            image,
        })
    };
    let hits: Result<_, HostError> = hits.into_iter().map(convert).collect();
    Ok(Hits { hits: hits? })
}

fn page(_: &mut Host, found: Found, record: &mut WebCall) -> Result<Page, HostError> {
    let Found::Page(page) = found else {
        return Err(HostError::Failed("a visit gave no page".into()));
    };
    if page.is_from_corpus() {
        record.backend = "corpus".into();
    }
    record.urls.push(page.url.clone());
    record.characters = Some(page.text.chars().count());
    Ok(Page {
        url: page.url,
        title: page.title,
        text: page.text,
        truncated: page.truncated,
    })
}
