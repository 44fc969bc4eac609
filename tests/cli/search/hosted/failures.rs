//! Servers that are busy, broken, particular or absent.

use std::time::Duration;

use serde_json::json;

use super::{ANTHROPIC, OPENAI, Search, assert_fails, assert_survives, error, improves};
use crate::mock::{ClosedPort, Server, Step, respond};
use crate::support::Run;

const AT_ONCE: &str = "retry-after-ms: 1";

/// Asserts that one generation gets its proposal after `steps`.
#[track_caller]
fn recovers_from(steps: &[Step]) -> Server {
    let server = Server::start([steps, &[improves()]].concat());
    let result = Search::new().run(OPENAI, &server, &[]).json();
    assert_eq!(result["champion"], "better");
    assert_eq!(server.requests().len(), steps.len() + 1);
    server
}

#[test]
fn passing_faults_are_retried_with_the_same_request() {
    let busy = |status| error(status, &[AT_ONCE], "busy", "Not now.");
    let told_to = error(400, &[AT_ONCE, "x-should-retry: true"], "", "Again.");
    let in_the_body = respond(200, &[AT_ONCE], json!({"error": {"code": 502}}));
    recovers_from(&[408, 409, 429, 529].map(busy));
    let requests = recovers_from(&[Step::BreakOff, busy(500), in_the_body, told_to]).requests();
    assert!((requests.iter()).all(|request| request.body == requests[0].body));
}

#[test]
fn a_retry_waits_as_long_as_the_server_asks() {
    let dated = [
        "Date: Sun, 06 Nov 1994 08:49:37 GMT",
        "Retry-After: Sun, 06 Nov 1994 08:49:39 GMT",
    ];
    // Each is a first retry, which unasked would wait half a second at most.
    for (headers, milliseconds) in [
        (&["retry-after-ms: 1200"][..], 1200),
        (&["Retry-After: 1"], 1000),
        (&dated, 2000),
    ] {
        let requests = recovers_from(&[error(429, headers, "", "Slow down.")]).requests();
        assert!(requests[1].arrived - requests[0].arrived >= Duration::from_millis(milliseconds));
    }
}

#[test]
fn retries_end() {
    let server = Server::start([error(503, &[AT_ONCE], "", "Overloaded.")]);
    let run = Search::new().run(ANTHROPIC, &server, &[]);
    assert_fails(&run, 1, &["no proposal", "5 tries", "503: Overloaded"]);
    assert_eq!(server.requests().len(), 5);
}

#[test]
fn a_failed_request_costs_one_generation() {
    let steps = [
        (error(500, &["x-should-retry: false"], "", "No."), "500: No"),
        (respond(422, &[], json!({"detail": "Odd."})), "422: Odd"),
        (
            error(400, &[], "context_length_exceeded", "Too long."),
            "lower --proposer-context",
        ),
    ];
    // Too small for a picture, which would earn a second request.
    assert_survives(OPENAI, &steps, &["--proposer-context", "100"]);
}

#[test]
fn a_server_that_hangs_or_trickles_times_out() {
    for step in [Step::Hang, Step::Trickle] {
        let server = Server::start([step]);
        let run = Search::new().run(OPENAI, &server, &["--proposer-timeout", "1"]);
        assert_fails(&run, 1, &["no proposal", "timed out", "--proposer-timeout"]);
        assert!(server.requests().len() <= 1);
    }
}

#[test]
fn what_no_later_request_can_pass_stops_the_search_at_once() {
    let capped = json!({"type": "error", "error": {
        "type": "rate_limit_error",
        "message": "Capped.",
        "details": {"error_code": "enforced_spend_limit_reached"},
    }});
    let own_limit = "You have reached your specified API usage limits.";
    let pinned = json!({"detail": "Server is pinned to 'other'; requested 'a-model'."});
    let tomorrow = ["Retry-After: 86400"];
    for (proposer, step, remedy) in [
        (OPENAI, error(401, &[], "", "Who?"), "OPENAI_API_KEY"),
        (OPENAI, error(404, &[], "", "What?"), "model's name"),
        (OPENAI, respond(400, &[], pinned), "model's name"),
        (OPENAI, error(429, &[], "insufficient_quota", "-"), "credit"),
        (OPENAI, error(429, &tomorrow, "", "Later."), "86400 s"),
        (ANTHROPIC, error(403, &[], "", "No."), "ANTHROPIC_API_KEY"),
        (ANTHROPIC, error(402, &[], "", "Pay."), "credit"),
        (ANTHROPIC, respond(429, &[], capped), "spending limit"),
        (ANTHROPIC, error(400, &[], "", own_limit), "spending limit"),
    ] {
        let server = Server::start([step]);
        let run = Search::new().run(proposer, &server, &["--generations", "3"]);
        assert_fails(&run, 1, &[remedy]);
        assert_eq!(server.requests().len(), 1, "{run:?}");
    }
}

#[test]
fn a_server_that_is_not_there_stops_the_search() {
    let (search, port) = (Search::new(), ClosedPort::new());
    let run = Run::of(&mut search.command(OPENAI, &port.url, &["--generations", "3"]));
    assert_fails(
        &run,
        1,
        &["cannot be reached", "OPENAI_BASE_URL", &port.url],
    );
    assert_eq!(run.stderr.matches("cannot be reached").count(), 1);
}

#[test]
fn a_text_only_model_is_asked_again_without_pictures() {
    for refusal in [
        error(400, &[], "", "messages[1].content must be a string"),
        error(404, &[], "", "No endpoint takes image input"),
        error(500, &[], "", "image input is not supported"),
    ] {
        let requests = recovers_from(&[refusal]).requests();
        let [with, without] = [0, 1].map(|index| &requests[index].body["messages"][1]["content"]);
        let text = without.as_str().unwrap();
        assert!(with.to_string().contains("base64,") && !text.contains("base64,"));
        let blocks = with.as_array().unwrap().iter();
        assert!(
            (blocks.filter_map(|block| block["text"].as_str())).all(|part| text.contains(part))
        );
    }
}

#[test]
fn a_reasoning_model_gets_the_limit_under_its_newer_name() {
    let message = "'max_tokens' is not supported. Use 'max_completion_tokens' instead.";
    let requests = recovers_from(&[error(400, &[], "unsupported_parameter", message)]).requests();
    let (first, second) = (&requests[0].body, &requests[1].body);
    assert!(first["max_tokens"].is_u64() && second["max_tokens"].is_null());
    assert_eq!(second["max_completion_tokens"], first["max_tokens"]);
    assert_eq!(second["messages"], first["messages"]);
}
