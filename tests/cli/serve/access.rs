//! Who is served.

use super::rig::{CHAT, Served, asking, command};
use crate::support::{Run, Scratch};

#[test]
fn any_address_but_loopback_needs_a_key() {
    let scratch = Scratch::new();
    scratch.write("key", "\u{feff}secret\r\n");
    scratch.write("blank", "\n");
    // The missing folder stops whatever passes the check, so that nothing here ever listens.
    let start = |host, more: &[&str]| {
        command(
            &scratch,
            &[&["--host", host, "--media-root", "nowhere"], more].concat(),
        )
    };
    let passes = |mut command| Run::of(&mut command).fails_with(2, &["nowhere is not a folder"]);
    for host in ["0.0.0.0", "::", "[::]", "::ffff:0.0.0.0"] {
        Run::of(start(host, &[]).env("VLRIG_API_KEY", ""))
            .fails_with(2, &["needs a key", "VLRIG_API_KEY"]);
        passes(start(host, &["--key-file", "key"]));
    }
    for host in ["localhost", "127.0.0.1", "::1"] {
        passes(start(host, &[]));
    }
    for file in ["blank", "absent"] {
        Run::of(&mut start("0.0.0.0", &["--key-file", file]))
            .fails_with(2, &[file, "the key alone"]);
    }
}

#[test]
fn it_listens_on_loopback_and_says_if_its_port_is_taken() {
    let served = Served::start(&[]);
    let port = served.url.strip_prefix("http://127.0.0.1:").unwrap();
    Run::of(&mut command(&served.scratch, &["--port", port])).fails_with(1, &[port, "--port"]);
}

#[test]
fn with_a_key_only_the_page_and_a_bare_status_are_open() {
    let scratch = Scratch::new();
    let served = Served::spawn(
        command(&scratch, &[]).env("VLRIG_API_KEY", "secret"),
        scratch,
    );
    let body = asking("direct", &[], "Hello").to_string();
    let send =
        |target: &str, headers: &[&str]| served.begin(target, headers, body.as_bytes()).finish();
    let chat = format!("POST {CHAT}");
    for target in [
        &chat,
        "GET /v1/models",
        "GET /v1/models/direct",
        "POST /v1/embeddings",
        "POST /uploads",
    ] {
        for wrong in [
            &[][..],
            &["Authorization: Bearer secre"],
            &["Authorization: Basic secret"],
        ] {
            send(target, wrong).fails_with(401, "invalid_api_key", "Bearer KEY");
        }
    }
    // Behind a proxy it goes by any name.
    send(&chat, &["Authorization: bearer secret", "Host: box.test"]).ok();
    assert_eq!(served.get("/").status, 200);
    assert_eq!(
        served.health_when("/status", "ok").body,
        r#"{"status":"ok"}"#
    );
    assert!(send("GET /health", &["Authorization: Bearer secret"]).ok()["model"].is_string());
    assert!(!served.log().contains("secret"));
}

#[test]
fn without_a_key_other_sites_pages_are_refused() {
    let served = Served::start(&[]);
    let send = |target: &str, headers: &[&str]| served.begin(target, headers, b"").finish();
    for header in [
        "Host: site.test",
        "Host: localhost.site.test:8000",
        "Host: 127.0.0.1.site.test",
        "Origin: http://site.test",
        "Origin: http://127.0.0.1",
        "Origin: null",
    ] {
        for target in [
            "GET /",
            "GET /health",
            "POST /uploads",
            &format!("OPTIONS {CHAT}"),
        ] {
            let refused = send(target, &[header]);
            refused.fails_with(403, "foreign_request", "VLRIG_API_KEY");
            assert!(!refused.head.contains("access-control"));
        }
    }
    let own = format!("Origin: {}", served.url);
    // The last is a tunnel's end.
    for headers in [
        &[own.as_str()][..],
        &["Host: [::1]:1"],
        &["Host: LocalHost:9", "Origin: http://localhost:9"],
    ] {
        send("GET /v1/models", headers).ok();
    }
}
