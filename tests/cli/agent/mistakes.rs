//! A model's mistakes go back to it, and the loop always ends.

use super::*;
use crate::mock::respond;

#[test]
fn each_bad_call_gets_an_error_that_names_the_remedy() {
    let zoom = |corners: Value| json!({"image": "image_1", "box": corners});
    let cases = [
        (
            "zoom",
            zoom(json!([500, 0, 100, 900])),
            "empty or inverted; give x1 < x2",
        ),
        (
            "zoom",
            zoom(json!([0, 0, 1200, 900])),
            "each an integer from 0 to 1000, not [0,0,1200,900]",
        ),
        ("zoom", zoom(json!("0,0,5,5")), "must be a list of 4 values"),
        ("zoom", json!({"image": "image_1"}), "zoom needs \"box\""),
        (
            "ocr",
            json!({"image": "image_1", "lang": "en"}),
            "no argument \"lang\"; its arguments are image",
        ),
        (
            "ocr",
            json!({"image": "image_9"}),
            "no picture \"image_9\"; use a name from the inventory",
        ),
        (
            "ground",
            json!({"image": "image_1", "query": " "}),
            "\"query\" must be a text",
        ),
        (
            "camera",
            json!({"images": ["image_1"]}),
            "a list of 2 to 32 values",
        ),
        (
            "camera",
            json!({"images": ["image_1", "image_1"]}),
            "different views",
        ),
        ("constructor", json!({}), "there is no tool"),
    ];
    let calls = cases
        .iter()
        .map(|(name, arguments, _)| call(name, arguments.clone()));
    let asking = Asking::unaided(calls.chain([say("<answer>B</answer>")]).collect());
    let outcome = asking.ask(&["tall.png", "--option", "left", "--option", "right"]);
    assert_eq!(outcome["answer"], "B");
    assert_eq!(asking.observations().len(), cases.len());
    for (index, (seen, (.., remedy))) in asking.observations().iter().zip(cases).enumerate() {
        assert_holds(
            seen,
            &["Error: ", remedy, "Inventory:\nimage_1: given, 150 x 67"],
        );
        assert_eq!(outcome["steps"][index]["failed"], true);
    }
    assert_eq!(
        field(&outcome["details"]["memory"], "name"),
        ["image_1", "image_2"]
    );
}

#[test]
fn surplus_calls_a_broken_call_and_a_cut_reply_are_each_explained() {
    let reply = |message: Value, finish: &str| {
        respond(
            200,
            &[],
            json!({"choices": [{"message": message, "finish_reason": finish}]}),
        )
    };
    let broken = json!({"id": "x", "function": {"name": "zoom", "arguments": "{\"image\": "}});
    let ocr = ("ocr", json!({"image": "image_1"}));
    let asking = Asking::unaided(vec![
        completion("", &[ocr.clone(), ocr]),
        reply(json!({"tool_calls": [broken]}), "tool_calls"),
        reply(json!({"content": "Let me think about"}), "length"),
        say("The left one."),
    ]);
    let outcome = asking.ask(&[]);
    assert_eq!(outcome["answer"], "The left one.");
    assert_eq!(field(&outcome["perceived"], "call"), ["ocr"]);
    let last = asking.agent_requests().pop().unwrap().body.to_string();
    assert_holds(&last, &["Only the first of your calls was taken"]);
    assert_holds(
        &last,
        &[
            "the arguments of zoom are not one JSON object",
            "your reply was cut off",
        ],
    );
}

#[test]
fn the_last_turn_forbids_calls_and_a_repeated_call_is_not_run_again() {
    let zoom = call(
        "zoom",
        json!({"image": "the picture", "box": [0, 0, 500, 500]}),
    );
    let stubborn = Asking::unaided(vec![zoom.clone()]);
    let outcome = stubborn.ask(&["--param", "iterations=3"]);
    assert_eq!(outcome["answer"], "Unanswered.");
    assert_eq!(
        field(&outcome["details"]["memory"], "name"),
        ["image_1", "image_2"]
    );
    let choices = stubborn
        .agent_requests()
        .into_iter()
        .map(|request| request.body["tool_choice"].clone());
    assert_eq!(Vec::from_iter(choices), ["auto", "auto", "auto", "none"]);
    assert_holds(
        &stubborn.observations()[1],
        &["made this call before", "your last turn"],
    );
    assert_holds(&stubborn.observations()[2], &["No calls are left"]);

    let yielding = Asking::unaided(vec![zoom, say("Six?</think>Seven")]);
    let flags = ["--param", "iterations=1", "--param", "tagged=true"];
    assert_eq!(yielding.ask(&flags)["answer"], "Seven");
}

#[test]
fn a_backbone_that_goes_down_fails_the_question() {
    let zoom = call("zoom", json!({"image": "image_1", "box": [0, 0, 500, 500]}));
    let refusal =
        json!({"error": {"message": "Incorrect API key provided", "code": "invalid_api_key"}});
    let run = Asking::unaided(vec![zoom, respond(401, &[], refusal)]).run(&[]);
    let outcome: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!((run.code, &outcome["status"]), (Some(1), &json!("failed")));
    assert_eq!(field(&outcome["steps"], "title"), ["zoom"]);
}

#[test]
fn old_results_are_dropped_when_the_context_is_full() {
    let compute = |number: u32| call("code", json!({"objective": format!("step {number}")}));
    let turns = (1..=12).map(compute).chain([say("A")]).collect();
    let flood = "for (let i = 0; i < 16; i++) print('word '.repeat(790));";
    let asking = Asking::new(turns, move |_| script(flood));
    assert_eq!(asking.ask(&[])["answer"], "A");
    let seen = asking.observations();
    let dropped = seen
        .iter()
        .take_while(|text| text.contains("Removed to save room"))
        .count();
    assert!((1..11).contains(&dropped), "{dropped}");
    assert!(seen[dropped..].iter().all(|text| text.len() > 60_000));
    assert_holds(
        &asking.agent_requests().pop().unwrap().body["messages"][1].to_string(),
        &[QUESTION],
    );
}
