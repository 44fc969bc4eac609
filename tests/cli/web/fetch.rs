//! Fetching what a model or a search result chose.

use std::io::Cursor;

use serde_json::json;

use super::*;
use crate::mock::{Step, respond, respond_with_bytes};

const HTML: &[&str] = &["Content-Type: text/html"];

fn host(server: &Server) -> &str {
    server.url.trim_start_matches("http://")
}

fn allowing(server: &Server, more: &str) -> Browser {
    Browser::new(&format!(
        "fetch = true\nallow_private = ['{}']\n{more}",
        host(server)
    ))
}

fn visits(urls: &[String]) -> String {
    format!("Promise.all({}.map(visit).map(tried))", json!(urls))
}

#[test]
fn loopback_is_refused_however_it_is_spelt_and_whatever_the_proxy() {
    let (inner, proxy) = (
        Server::start([respond(200, HTML, "Secret")]),
        Server::start([respond(200, HTML, "Proxied")]),
    );
    let port = inner.url.rsplit(':').next().unwrap();
    let hosts = [
        "127.0.0.1",
        "localhost",
        "2130706433",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
    ];
    let mut browser = Browser::new("fetch = true");
    for variable in ["http_proxy", "HTTP_PROXY", "ALL_PROXY"] {
        browser = browser.setting(variable, &proxy.url);
    }
    let refusals = browser.value(&visits(&hosts.map(|host| format!("http://{host}:{port}/"))));
    (0..hosts.len()).for_each(|i| assert_says(&refusals[i], "not a public address"));
    assert!(inner.requests().is_empty() && proxy.requests().is_empty());

    let pages = Browser::new("fetch = true\nallow_private = true").value(&visits(&[inner.url]));
    assert_eq!(pages[0]["text"], "Secret");
}

#[test]
fn each_redirect_is_checked() {
    let inner = Server::start([respond(200, HTML, "Secret")]);
    let by_name = inner.url.replace("127.0.0.1", "localhost");
    let by_number = inner.url.clone();
    let outer = Server::answering(move |request| {
        let to = |place: &str| respond(302, &[&format!("Location: {place}")], "");
        match request.path() {
            "/number" => to(&by_number),
            "/name" => to(&by_name),
            "/file" => to("file:///nothing"),
            "/loop" => to("loop"),
            "/moved" => to("/page"),
            _ => respond(200, HTML, "<title>Here</title>Arrived"),
        }
    });
    let urls =
        ["number", "name", "file", "loop", "moved"].map(|path| format!("{}/{path}", outer.url));
    let pages = allowing(&outer, "").value(&visits(&urls));
    for (i, words) in ["not a public", "not a public", "only http", "more than 5"]
        .iter()
        .enumerate()
    {
        assert_says(&pages[i], words);
    }
    let url = format!("{}/page", outer.url);
    assert_eq!(
        pages[4],
        json!({"url": url, "title": "Here", "text": "Arrived", "truncated": false})
    );
    assert!(inner.requests().is_empty());
}

#[test]
fn pages_are_read_within_limits() {
    let site = Server::answering(|request| match request.path() {
        "/latin" => respond_with_bytes(
            200,
            &["Content-Type: text/plain; Charset=\"ISO-8859-1\""],
            *b"caf\xe9 au lait",
        ),
        "/large" => respond(200, HTML, "a".repeat((8 << 20) + 1)),
        "/packed" => respond(200, &["Content-Encoding: gzip"], "a"),
        "/paper" => respond(200, &["Content-Type: application/pdf"], "%PDF"),
        "/wall" => respond(
            200,
            HTML,
            "<title>Just a moment...</title><script>run()</script>",
        ),
        "/blank" => respond(200, HTML, "<script>run()</script>"),
        "/slow" => Step::Trickle,
        _ => respond(404, HTML, "Gone"),
    });
    let url = |path: &str| format!("{}/{path}", site.url);
    let urls = ["latin", "large", "packed", "paper", "wall", "blank", "gone"].map(url);
    let pages = allowing(&site, "page_characters = 4").value(&visits(&urls));
    assert_eq!(
        (&pages[0]["text"], &pages[0]["truncated"]),
        (&json!("café"), &json!(true))
    );
    for (i, words) in [
        "8 MiB",
        "compressed",
        "application/pdf",
        "bot challenge",
        "no text",
        "404",
    ]
    .iter()
    .enumerate()
    {
        assert_says(&pages[i + 1], words);
    }
    let slow = allowing(&site, "page_timeout = 0.3").value(&visits(&[url("slow")]));
    assert_says(&slow[0], "timed out after 0.3 s");
}

#[test]
fn result_pictures_are_guarded_shrunk_or_dropped() {
    let png = |width, height| {
        let mut bytes = Cursor::new(Vec::new());
        let blank = image::GrayImage::new(width, height);
        blank.write_to(&mut bytes, image::ImageFormat::Png).unwrap();
        bytes.into_inner()
    };
    let (wide, vast) = (png(2048, 100), png(5001, 5000));
    let inner = Server::start([respond_with_bytes(200, &[], wide.clone())]);
    let site = Server::answering(move |request| match request.path() {
        "/wide" => respond_with_bytes(200, &[], wide.clone()),
        "/vast" => respond_with_bytes(200, &[], vast.clone()),
        "/heavy" => respond(200, &[], "a".repeat((2 << 20) + 1)),
        _ => respond(200, HTML, "No picture"),
    });
    let url = |path: &str| format!("{}/{path}", site.url);
    let entries = [
        url("wide"),
        url("vast"),
        url("heavy"),
        url("text"),
        inner.url.clone(),
        url("text"),
    ];
    let mut entries = entries.map(|url| json!({"title": "A picture", "imageUrl": url}));
    entries[5]["thumbnailUrl"] = url("wide").into();
    let serper = Server::start([respond(200, &[], json!({"images": entries}))]);
    let settings = format!("allow_private = ['{}']\npicture_timeout = 60", host(&site));
    let result = Browser::with_serper(&serper, &settings)
        .run("textSearch('a', { type: 'images' }).then(({ hits }) => hits.map(({ image }) => image?.height))", &[])
        .json();
    assert_eq!(result["details"], json!([50, null, null, null, null, 50]));
    for (i, words) in ["pixels", "2 MiB", "no readable", "not a public"]
        .iter()
        .enumerate()
    {
        assert_says(&result["web"][0]["dropped_pictures"][i], words);
    }
    assert!(inner.requests().is_empty());
    assert!(
        site.requests()
            .iter()
            .all(|request| !request.headers.contains_key("x-api-key"))
    );
}
