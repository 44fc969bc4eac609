//! The limits that `docs/reference/server.md` states.

use serde_json::json;

use super::rig::{CHAT, Served, asking, part, with};

#[test]
fn a_body_that_announces_too_much_is_refused_before_it_is_sent() {
    let served = Served::start(&[]);
    for (path, most, words) in [
        (CHAT, 256u64 << 20, "256 MiB"),
        ("/uploads", 4 << 30, "4096 MiB"),
    ] {
        let length = format!("Content-Length: {}", most + 1);
        let refused = served
            .begin(&format!("POST {path}"), &[&length], b"")
            .finish();
        refused.fails_with(413, "request_too_large", words);
    }
}

#[test]
fn a_client_that_sends_all_before_it_listens_still_hears_why() {
    let served = Served::start(&[]);
    served
        .post("/nowhere", vec![b' '; 32 << 20])
        .fails_with(404, "unknown_url", "/nowhere");
}

#[test]
fn nesting_values_text_and_media_have_limits() {
    let served = Served::start(&[]);
    let request = asking("direct", &[], "Hello");
    let nested = |depth: usize| (1..depth).fold(json!(0), |inner, _| json!([inner]));
    served
        .chat(&with(&request, json!({ "metadata": nested(64) })))
        .ok();
    served
        .chat(&with(&request, json!({ "metadata": nested(65) })))
        .fails_with(400, "invalid_value", "64 levels");
    served
        .post(CHAT, "[".repeat(1_000_000))
        .fails_with(400, "invalid_value", "64 levels");

    let too_large = |request, words| {
        served
            .chat(&request)
            .fails_with(413, "request_too_large", words)
    };
    too_large(
        with(&request, json!({ "metadata": vec![0; 500_001] })),
        "500000 JSON values",
    );
    too_large(asking("direct", &[], &"a".repeat((4 << 20) + 1)), "4 MiB");
    served
        .chat(&asking("direct", &[], &"word ".repeat(800_000)))
        .fails_with(400, "context_length_exceeded", "tokens of text");
    too_large(
        asking("direct", &vec![part("image", "a.png"); 1025], "What?"),
        "1024 pictures",
    );

    for body in [&b""[..], b"{", b"model=direct", b"{\"model\": \"\xff\"}"] {
        served
            .post(CHAT, body)
            .fails_with(400, "invalid_json", "not valid JSON");
    }
    served
        .post(CHAT, "[]")
        .fails_with(400, "invalid_value", "must be a JSON object");
    served.post(CHAT, format!("\u{feff}{request:#}\r\n")).ok();
}

#[test]
fn a_body_that_stops_or_breaks_is_answered_and_loses_its_place() {
    let served = Served::start(&[]);
    let target = format!("POST {CHAT}");
    let stalled = served.begin(&target, &["Content-Length: 100"], b"{");
    served
        .begin(&target, &["Transfer-Encoding: chunked"], b"no size\r\n")
        .finish()
        .fails_with(400, "broken_body", "broke off");
    stalled
        .finish()
        .fails_with(408, "request_timeout", "stopped arriving");
    served.health_when("/requests/waiting", 0);
}
