//! Serper's text search and scraping, against a stand-in.

use std::sync::Barrier;

use serde_json::json;

use super::*;
use crate::mock::{Step, respond};

pub fn error(status: u16, message: &str) -> Step {
    respond(
        status,
        &[],
        json!({"message": message, "statusCode": status}),
    )
}

#[test]
fn a_search_sends_the_key_and_gives_answers_pages_and_stories() {
    let page = |n| json!({"title": format!("Page {n}"), "link": format!("https://a.example/{n}"), "snippet": "Text\nhere"});
    let server = Server::start([respond(
        200,
        &[],
        json!({
            "answerBox": {"title": "Cat lifespan", "answer": "15 years"},
            "knowledgeGraph": {"title": "Cat", "type": "Animal", "description": format!("Not {KEY}"),
                "descriptionLink": "https://b.example/cat", "attributes": {"Mass": "4 kg"}},
            "organic": Value::from_iter((0..10).map(page)),
            "topStories": [{"title": "Story", "link": "https://c.example/", "source": "Daily", "date": "1 day ago"}],
        }),
    )]);
    let run = Browser::with_serper(&server, "").run("textSearch('cat \"age\"')", &[]);
    let result = run.json();
    let [request] = &server.requests()[..] else {
        panic!()
    };
    assert_eq!(request.target, "POST /search");
    assert_eq!(request.headers["x-api-key"], KEY);
    assert_eq!(request.body, json!({"q": "cat \"age\"", "num": 10}));

    let found = &result["details"];
    assert_eq!(
        each(found, "title").join(","),
        "Cat lifespan,Cat,Page 0,Page 1,Page 2,Page 3,Page 4,Story,Page 5,Page 6"
    );
    assert_eq!(
        each(found, "snippet")[..3],
        ["15 years", "Not [redacted]", "Text here"]
    );
    assert_eq!(
        found["hits"][1]["facts"],
        json!({"type": "Animal", "Mass": "4 kg"})
    );
    assert_eq!(found["hits"][7]["source"], "Daily");
    let call = &result["web"][0];
    assert_eq!(
        ["call", "backend", "input", "type"].map(|key| call[key].as_str().unwrap()),
        ["text_search", "serper", "cat \"age\"", "search"]
    );
    assert_eq!(call["urls"], json!(each(found, "url")));
}

#[test]
fn each_type_has_its_endpoint_and_fields_and_calls_run_together() {
    // No request is answered until all have arrived.
    let all = Barrier::new(7);
    let server = Server::answering(move |request| {
        all.wait();
        let body = match request.path() {
            "/images" => {
                json!({"images": [{"title": "I", "link": "https://i.example/", "imageWidth": 8}]})
            }
            "/news" => json!({"news": [{"title": "N", "date": "today"}]}),
            "/scholar" => json!({"organic": [{"title": "S", "year": 1999}]}),
            "/patents" => json!({"organic": [{"title": "P", "assignee": "Acme"}, 7]}),
            "/places" => json!({"places": [{"title": "L", "category": "Cafe", "cid": "12"}]}),
            "/maps" => {
                json!({"places": [{"title": "M", "rating": 4.5, "website": "https://m.example/"}]})
            }
            _ => json!({"shopping": [{"title": "B", "price": "$3", "rating": null}]}),
        };
        respond(200, &[], body)
    });
    let hits = Browser::with_serper(&server, "").value(
        "Promise.all(webServices().searchTypes.slice(1).map(async (type) => (await textSearch('a', { type })).hits.map((hit) => [hit.title, hit.url, hit.facts])))",
    );
    assert_eq!(
        hits,
        json!([
            [["I", "https://i.example/", {"width": "8"}]],
            [["N", "", {"date": "today"}]],
            [["S", "", {"year": "1999"}]],
            [["P", "", {"assignee": "Acme"}]],
            [["L", "https://maps.google.com/?cid=12", {"type": "Cafe"}]],
            [["M", "https://m.example/", {"rating": "4.5"}]],
            [["B", "", {"price": "$3"}]],
        ])
    );
}

#[test]
fn a_service_that_is_down_fails_the_question() {
    let cases: [(Step, usize, &[&str]); 8] = [
        (
            error(403, &format!("Unauthorized: {KEY}")),
            1,
            &["403", "SERPER_API_KEY", "[redacted]"],
        ),
        (
            error(400, "Not enough credits"),
            1,
            &["Not enough credits", "top up"],
        ),
        (error(429, "Too many requests"), 3, &["3 tries", "429"]),
        (error(503, "Down"), 3, &["3 tries", "503"]),
        (Step::Hang, 3, &["3 tries", "timed out"]),
        (Step::BreakOff, 3, &["3 tries", "broke off"]),
        (respond(200, &[], "<html>Sign in"), 1, &["Sign in", "_url"]),
        (respond(404, &[], "Not here"), 1, &["404", "_url"]),
    ];
    for (step, requests, words) in cases {
        for call in ["textSearch('a')", "visit('https://a.example/')"] {
            let is_hanging = matches!(step, Step::Hang);
            let times = if is_hanging {
                "search_timeout = 0.3\npage_timeout = 0.3"
            } else {
                ""
            };
            let server = Server::start([step.clone()]);
            Browser::with_serper(&server, times).fails(call, words);
            // A busy machine may time a request out before it is sent.
            assert!(
                is_hanging || server.requests().len() == requests,
                "{words:?}"
            );
        }
    }
    let unreachable = Browser::new("").setting("SERPER_API_KEY", KEY);
    unreachable.fails("textSearch('a')", &["cannot be reached"]);
}

#[test]
fn a_busy_service_is_tried_again_and_finding_nothing_is_no_failure() {
    let nothing = respond(200, &[], json!({"organic": [], "credits": 1}));
    let server = Server::start([error(429, "Slow down"), error(502, ""), nothing]);
    let found = Browser::with_serper(&server, "").value("textSearch('a')");
    assert_eq!((found, server.requests().len()), (json!({"hits": []}), 3));
}

#[test]
fn a_bad_query_goes_back_to_the_script() {
    let server = Server::start([error(400, "Query not allowed")]);
    let refusals = Browser::with_serper(&server, "").value(
        "Promise.all([textSearch(' '), textSearch('a'.repeat(2001)), textSearch('a', { type: '../account' }), textSearch('site:a')].map(tried))",
    );
    for (i, words) in ["from 1 to 2000", "from 1 to 2000", "scholar", "not allowed"]
        .iter()
        .enumerate()
    {
        assert_says(&refusals[i], words);
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn pages_are_scraped_cut_and_checked() {
    let server = Server::answering(|request| {
        let page = |text: &str| {
            respond(
                200,
                &[],
                json!({"text": text, "metadata": {"title": "Title"}}),
            )
        };
        match request.body["url"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap()
        {
            "long" => page(&"é".repeat(120_001)),
            "challenge" => page("Just a moment…\nEnable JavaScript"),
            "essay" => page(&"Sites ask: are you a robot? ".repeat(200)),
            "missing" => error(404, "Page not found."),
            _ => error(500, "Scraping failed."),
        }
    });
    let pages = Browser::with_serper(&server, "").value(
        "Promise.all([...['long#part', 'challenge', 'essay', 'missing', 'walled'].map((name) => `https://a.example/${name}`), 'file:///a'].map(visit).map(tried))",
    );
    assert_eq!(
        pages[0],
        json!({"url": "https://a.example/long", "title": "Title", "text": "é".repeat(120_000), "truncated": true})
    );
    assert_eq!(pages[2]["truncated"], false);
    for (i, words) in [
        (1, "bot challenge"),
        (3, "not found"),
        (4, "Scraping failed"),
        (5, "only http"),
    ] {
        assert_says(&pages[i], words);
    }
    let requests = server.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.target == "POST /scrape")
    );
    assert_eq!(requests.len(), 4 + 3);
}

#[test]
fn only_a_call_made_online_reaches_the_service() {
    let server = Server::start([respond(200, &[], "{}")]);
    let browser = Browser::with_serper(&server, "fetch = true\nallow_private = true");
    assert_eq!(
        browser.value("webServices()")["textSearch"],
        json!({"available": true})
    );
    let calls = format!(
        "Promise.all([textSearch('a'), visit('{}')].map(tried))",
        server.url
    );
    let refusals = browser.run(&calls, &["--offline"]).json()["details"].take();
    (0..2).for_each(|i| assert_says(&refusals[i], "--offline"));
    assert!(server.requests().is_empty());
}

#[test]
fn calls_count_towards_the_limit_and_their_waits_are_not_the_scripts_time() {
    let server = Server::answering(|_| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        respond(200, &[], "{}")
    });
    let browser = Browser::with_serper(&server, "");
    let result = browser.run("textSearch('a')", &[]).json();
    let seconds = [
        &result["timings"]["script"],
        &result["web"][0]["seconds"],
        &result["timings"]["total"],
    ];
    let [script, web, total] = seconds.map(|value| value.as_f64().unwrap());
    assert!(web >= 0.5 && script + web <= total, "{result}");

    let settings = fs::read_to_string(browser.scratch.path("web.toml")).unwrap();
    browser
        .scratch
        .write("web.toml", format!("max_calls = 1\n{settings}"));
    let run = browser.run("textSearch('a').then(() => textSearch('b'))", &[]);
    assert!(run.stdout.contains("harness_error") && run.stderr.contains("limit of 1 calls"));
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_wait_that_the_service_asks_for_is_kept_unless_it_is_long() {
    let busy = |wait| respond(429, &[wait], json!({"message": "Slow down"}));
    let server = Server::start([busy("Retry-After: 1"), busy("Retry-After: 3600")]);
    Browser::with_serper(&server, "").fails("textSearch('a')", &["3600 s", "later"]);
    let [first, second] = &server.requests()[..] else {
        panic!()
    };
    assert!((second.arrived - first.arrived).as_secs() >= 1);
}

#[test]
fn the_key_follows_no_redirect_and_no_private_page_is_scraped() {
    let other = Server::start([respond(200, &[], "{}")]);
    let server = Server::start([respond(307, &[&format!("Location: {}", other.url)], "")]);
    let browser = Browser::with_serper(&server, "");
    assert_says(
        &browser.value(&format!("tried(visit('{}'))", other.url)),
        "not a public",
    );
    assert!(server.requests().is_empty());
    browser.fails("textSearch('a')", &["307", "serper_url"]);
    assert!(other.requests().is_empty());
}

#[test]
fn a_key_may_end_a_line_but_not_hold_a_space() {
    let server = Server::start([respond(200, &[], "{}")]);
    let with = |key: &str| Browser::with_serper(&server, "").setting("SERPER_API_KEY", key);
    with(&format!("{KEY}\r\n")).value("textSearch('a')");
    assert_eq!(server.requests()[0].headers["x-api-key"], KEY);
    with(&format!("key: {KEY}")).fails("textSearch('a')", &["SERPER_API_KEY holds a space"]);
}
