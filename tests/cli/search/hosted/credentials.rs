//! Keys go to the server that was named, and nowhere else.

use serde_json::json;

use super::{
    ANTHROPIC, BETTER, KEY, OPENAI, Search, assert_fails, error, improves, proposal, says,
};
use crate::mock::{Server, respond};
use crate::search::everything_in;
use crate::support::Run;

/// Looks at the output, the archive and the caches.
#[track_caller]
fn assert_hidden(search: &Search, run: &Run, secrets: &[&str]) {
    let everything = everything_in(&search.scratch.path("")) + &run.stdout + &run.stderr;
    assert!(everything.contains("[redacted]"), "{run:?}");
    for secret in secrets {
        assert!(!everything.contains(secret), "{secret} leaked: {run:?}");
    }
}

#[test]
fn a_key_that_a_server_echoes_is_never_shown_or_stored() {
    let escaped = json!({"unexpected": KEY})
        .to_string()
        .replace('-', "\\u002d");
    let server = Server::start([
        says(&format!("Your key is {KEY}.")),
        respond(200, &[], escaped),
        // The quotation's end falls inside the key.
        respond(200, &[], format!("{}{KEY}", "x".repeat(385))),
        error(400, &[], "content_filter", KEY),
        error(500, &["x-should-retry: false"], "", KEY),
        says(&proposal("better", &format!("// {KEY}\n{BETTER}"))),
    ]);
    let search = Search::new();
    let run = search.run(OPENAI, &server, &["--generations", "6"]);
    assert_eq!(run.json()["champion"], "better");
    assert_hidden(&search, &run, &[&KEY[..14], &KEY[14..]]);

    let server = Server::start([error(401, &[], "", &format!("{KEY}\n\u{1b}[2Jis wrong"))]);
    let search = Search::new();
    let run = search.run(ANTHROPIC, &server, &[]);
    assert_fails(&run, 1, &["401", "is wrong"]);
    assert_hidden(&search, &run, &[KEY]);
    assert!(!run.stderr.contains('\u{1b}'));
}

#[test]
fn credentials_in_the_base_url_are_sent_and_hidden() {
    let basic = "bWU6b3BlbkBzZXNhbWU=";
    let secrets = ["open%40sesame", "open@sesame", basic, "query-token", KEY];
    let server = Server::start([error(401, &[], "", &secrets.join(" "))]);
    let url = server.url.replace("//", "//me:open%40sesame@") + "/v1?key=query-token";
    let search = Search::new();
    let run = Run::of(&mut search.command(OPENAI, &url, &[]));
    assert_fails(&run, 1, &["401", &server.url]);
    assert_hidden(&search, &run, &secrets);
    let request = &server.requests()[0];
    assert_eq!(request.target, "POST /v1/chat/completions?key=query-token");
    assert_eq!(request.headers["authorization"], format!("Basic {basic}"));
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Server::start([improves()]);
    let location = format!("Location: {}/chat/completions", elsewhere.url);
    let server = Server::start([respond(307, &[&location], "")]);
    let run = Search::new().run(OPENAI, &server, &[]);
    assert_fails(&run, 1, &["307", "OPENAI_BASE_URL"]);
    assert_eq!(elsewhere.requests().len(), 0);
}

#[test]
fn a_local_server_needs_no_key_and_is_reached_without_the_proxy() {
    let (server, proxy) = (Server::start([improves()]), Server::start([improves()]));
    // The stand-in key is a word in the proposed source, which must arrive whole.
    for key in ["", "answer"] {
        let search = Search::new();
        let mut command = search.command(OPENAI, &server.url, &[]);
        command.env("OPENAI_API_KEY", key);
        command.env("HTTP_PROXY", &proxy.url);
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        assert_eq!(Run::of(&mut command).json()["champion"], "better");
    }
    assert!(!server.requests()[0].headers.contains_key("authorization"));
    assert_eq!(proxy.requests().len(), 0);
}

#[test]
fn a_mistyped_key_or_name_is_refused_before_any_request() {
    let (search, server) = (Search::new(), Server::start([improves()]));
    for stray in ["\n", "\r", "\nX-More: 1", "\u{201d}"] {
        let mut command = search.command(OPENAI, &server.url, &[]);
        let run = Run::of(command.env("OPENAI_API_KEY", format!("{KEY}{stray}")));
        run.fails_with(2, &["OPENAI_API_KEY", "line break"]);
        assert!(!run.stderr.contains(KEY));
    }
    for name in ["a-model", "openai:", "other:a-model"] {
        let run = search.run(name, &server, &[]);
        run.fails_with(2, &[name, "openai:MODEL"]);
    }
    assert_eq!(server.requests().len(), 0);
}
