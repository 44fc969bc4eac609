//! Following a reply token by token, and giving it up.

use std::thread;
use std::time::Duration;

use serde_json::json;
use vlrig_models::{
    CancellationToken, Delta, Engine, Error, Generation, Part, Request, ToolChoice,
};

use crate::batching::with_room_for;
use crate::conversations::{FAMILIES, offering, settings};

/// The reply, after checking that its pieces add up to it.
#[track_caller]
fn follow(engine: &Engine, request: &Request) -> (Generation, Vec<Delta>) {
    let (ticket, mut deltas) = (engine.start_generating(request).unwrap(), Vec::new());
    let reply = ticket.follow(&mut |delta| deltas.push(delta)).unwrap();
    let joined = String::from_iter(deltas.iter().map(|delta| delta.text.as_str()));
    assert_eq!(joined, reply.text, "{}", engine.settings().model());
    let tokens = deltas.iter().map(|delta| (delta.token_id, delta.logprob));
    assert_eq!(
        tokens.unzip(),
        (reply.token_ids.clone(), reply.logprobs.clone())
    );
    (reply, deltas)
}

fn question(max_tokens: usize) -> Request {
    Request::new(vec![Part::Text("What is it?".into())], max_tokens)
}

#[test]
fn the_pieces_add_up_to_the_reply_whatever_it_holds() {
    for name in FAMILIES.into_iter().chain(["paddleocr-vl"]) {
        let (engine, mut calls) = (Engine::new(settings(name)).unwrap(), 0);
        for seed in 0..36 {
            let mut request = match seed % 3 {
                0 => question(60),
                1 => offering(ToolChoice::Auto),
                _ => offering(ToolChoice::Required),
            };
            (request.sampling.temperature, request.sampling.seed) = (5.0, seed);
            request.max_tokens = request.max_tokens.min(200);
            request.tools.truncate(1);
            let (whole, _) = follow(&engine, &request);
            calls += whole.calls.len();
            assert!(
                seed % 3 == 0 || !whole.text.contains("<tool_call>"),
                "{}",
                whole.text
            );
            // One stop string that the reply holds, and one that it only begins.
            let letters = Vec::from_iter(whole.text.chars());
            if let Some(middle) = letters.get(12..15).filter(|_| seed < 12) {
                let stop = String::from_iter(middle);
                request.sampling.stop = vec![stop.clone(), format!("{}never", letters[3])];
                assert!(!follow(&engine, &request).0.text.contains(&stop));
            }
        }
        assert!(calls > 0, "{name}");
    }
}

#[test]
fn text_comes_as_soon_as_its_characters_are_whole_and_begin_no_stop_string() {
    let engine = Engine::new(settings("smolvlm")).unwrap();
    let mut request = question(60);
    request.sampling.schema = Some(json!({"const": "9猫 07🦜0079"}));
    request.sampling.stop = vec!["007".into()];
    let (_, deltas) = follow(&engine, &request);
    let pieces = deltas.iter().map(|delta| delta.text.as_str());
    let pieces = Vec::from_iter(pieces.filter(|text| !text.is_empty()));
    assert_eq!(pieces, ["\"", "9", "猫", " 07", "🦜"]);
}

#[test]
fn a_cached_reply_streams_as_it_first_did_with_its_alternatives() {
    let (cache, mut settings) = (tempfile::tempdir().unwrap(), settings("qwen3-vl-tools"));
    settings.cache_dir = Some(cache.path().into());
    let (engine, mut request) = (Engine::new(settings).unwrap(), offering(ToolChoice::Auto));
    (request.max_tokens, request.sampling.top_logprobs) = (20, 3);
    let ((fresh, live), (again, replayed)) = (follow(&engine, &request), follow(&engine, &request));
    assert_eq!((fresh.usage.cached, again.usage.cached), (false, true));
    assert_eq!(format!("{live:?}"), format!("{replayed:?}"));
    let alternatives = Vec::from_iter(live.into_iter().map(|delta| delta.top_logprobs));
    assert!(
        alternatives
            .iter()
            .all(|top| top.len() == 3 && top[0].1 >= top[2].1)
    );
    assert_eq!(alternatives, fresh.top_logprobs);
}

#[test]
fn a_reply_that_is_given_up_leaves_its_place_and_its_pages_to_the_next() {
    let endless = |start: usize, words: usize| {
        let mut request = Request::new(
            vec![Part::Text(format!("{start}{}", " 9".repeat(words)))],
            usize::MAX,
        );
        request.sampling.schema = Some(json!({"type": "string", "pattern": "^9{100000}$"}));
        request
    };
    let start = |engine: &Engine, request: &Request| {
        let token = CancellationToken::new();
        let engine = engine.with_cancellation(token.clone());
        (engine.start_generating(request).unwrap(), token)
    };
    // This gives up where the test would otherwise hang.
    let answer = |engine: &Engine, mut request: Request| {
        request.max_tokens = 2;
        let (ticket, token) = start(engine, &request);
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(60));
            token.cancel();
        });
        ticket.wait().unwrap()
    };
    let mut settings = settings("qwen3-vl");
    settings.max_batch = Some(1);
    let engine = Engine::new(settings).unwrap();
    let ((ticket, token), mut tokens) = (start(&engine, &endless(0, 1)), 0);
    let reply = ticket.follow(&mut |_| {
        tokens += 1;
        if tokens > 3 {
            token.cancel();
        }
    });
    assert!(matches!(reply, Err(Error::Cancelled)));
    assert_eq!(tokens, 4);
    let (ticket, token) = start(&engine, &endless(1, 1));
    token.cancel();
    assert!(matches!(ticket.wait(), Err(Error::Cancelled)));
    answer(&engine, endless(2, 1));

    // No two of these prompts fit in the pool together.
    let engine = Engine::new(with_room_for("qwen3-vl", 600)).unwrap();
    let words = engine.kv_cache_tokens().unwrap() * 3 / 10;
    for round in 0..4 {
        let ticket = engine.start_generating(&endless(round, words)).unwrap();
        // Jobs run in order, with a step between, so the reply now holds its pages.
        (0..2).for_each(|_| drop(engine.device_info()));
        drop(ticket);
        answer(&engine, endless(round + 5, words));
    }
}

#[test]
fn a_token_ends_the_calls_of_its_own_handle_only() {
    let engine = Engine::new(settings("qwen3-vl")).unwrap();
    let cancelled = engine.with_cancellation(CancellationToken::new());
    cancelled.cancellation().cancel();
    let same_model = cancelled.with_model(engine.settings().model());
    for handle in [cancelled, same_model] {
        assert!(matches!(
            handle.generate(&question(2)),
            Err(Error::Cancelled)
        ));
        assert!(matches!(handle.device_info(), Err(Error::Cancelled)));
    }
    engine.generate(&question(2)).unwrap();
}
