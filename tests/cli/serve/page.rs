//! The page, in a browser.

use serde_json::{Value, json};

use super::rig::{Served, bytes_of, data_url};
use crate::processes::wait_for;
use crate::report::browser::Browser;
use crate::support::{Scratch, fixture};

/// Shows frames twice and takes a step. It then gives the question back, or does what that says.
const SCRIPTED: &str = r#"
import { generate, step } from "vlrig";
export async function answer({ question, options, media: [medium] }) {
  const images = medium.kind === "video" ? medium.framesAt([2, 6]) : [medium];
  await generate([...images, question], { maxTokens: 2 });
  step({ title: question, input: question, text: question, images: images.slice(-1) });
  await generate([images.at(-1), question], { maxTokens: 2 });
  if (question.startsWith("throw")) throw new Error(question);
  if (question === "go on") await generate("Count.", { schema: { type: "array", items: { const: 1 }, minItems: 50000 } });
  return { reply: options.length > 0 ? "B" : question, details: { question } };
}
"#;
const MARKUP: &str = r#"<img src=x onerror=alert(1)><b>&amp; "bold"</b>"#;

fn open(served: &Served) -> Browser {
    // Until then `/health` answers 503, which the browser would log.
    served.health_when("/status", "ok");
    let mut page = Browser::visit(&format!("{}/", served.url), "");
    until(
        &mut page,
        "document.querySelector('#harness option, #unlock:not([hidden])')",
    );
    page
}

#[track_caller]
fn until(page: &mut Browser, condition: &str) {
    wait_for(condition, || {
        (page.eval(&format!("Boolean({condition})")) == true).then_some(())
    });
}

fn until_state(page: &mut Browser, start: &str) {
    until(
        page,
        &format!("document.querySelector('#state').textContent.startsWith('{start}')"),
    );
}

/// A real key press, with its default action. `modifiers` is 2 for Ctrl.
fn press(page: &mut Browser, key: &str, modifiers: u8) {
    let (code, text) = match (key, modifiers) {
        ("Tab", _) => (9, ""),
        (_, 0) => (13, "\r"),
        _ => (13, ""),
    };
    for kind in ["keyDown", "keyUp"] {
        let event = json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code, "modifiers": modifiers });
        page.call("Input.dispatchKeyEvent", event);
    }
}

fn tab_to(page: &mut Browser, selector: &str) {
    let arrived = format!("document.activeElement.matches({})", json!(selector));
    let mut tab = |_| {
        press(page, "Tab", 0);
        page.eval(&arrived) == true
    };
    assert!((0..30).any(&mut tab), "Tab does not reach {selector}");
}

fn type_text(page: &mut Browser, text: &str) {
    page.call("Input.insertText", json!({ "text": text }));
}

fn ask(page: &mut Browser, question: &str) {
    page.eval(
        "{ const field = document.querySelector('#question'); field.focus(); field.select(); }",
    );
    type_text(page, question);
    press(page, "Enter", 2);
}

fn drop_file(page: &mut Browser, name: &str, bytes: &[u8]) {
    let (name, url) = (json!(name), data_url("any", bytes));
    page.call("Runtime.evaluate", json!({ "expression": format!(
        "{{ const dataTransfer = new DataTransfer(), bytes = atob('{url}'.split(',')[1]); \
         dataTransfer.items.add(new File([Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))], {name})); \
         document.body.dispatchEvent(new DragEvent('drop', {{ dataTransfer, bubbles: true }})); }}"
    ) }));
}

/// As [`until`], for a step in which the server refuses something, which the browser logs.
fn until_refused(page: &mut Browser, condition: &str) {
    wait_for(condition, || {
        let (holds, complaints) = page.attempt(&format!("Boolean({condition})"));
        assert!(
            complaints
                .iter()
                .all(|line| line.contains("responded with a status of 4")),
            "{complaints:#?}"
        );
        (holds == true).then_some(())
    });
}

#[test]
fn a_video_is_asked_about_by_keyboard_and_its_frames_and_steps_appear() {
    let served = Served::with_harness(SCRIPTED, &[]);
    let mut page = open(&served);
    tab_to(&mut page, "#files");
    let picker = page.call(
        "Runtime.evaluate",
        json!({ "expression": "document.activeElement" }),
    );
    let chosen =
        json!({ "files": [fixture("clip.mp4")], "objectId": picker["result"]["objectId"] });
    page.call("DOM.setFileInputFiles", chosen);
    until(
        &mut page,
        "document.querySelector('#media video')?.readyState",
    );
    assert_eq!(page.texts("#media .row > span"), ["clip.mp4 0:09.5"]);
    tab_to(&mut page, "#harness");
    tab_to(&mut page, "#question");
    type_text(&mut page, "Which?\nA. cat\nB. dog");
    tab_to(&mut page, "#send");
    press(&mut page, "Enter", 0);
    until_state(&mut page, "Answered");

    assert_eq!(page.texts("#answer"), ["B. dog"]);
    assert_eq!(
        page.eval(
            "Array.from(document.querySelectorAll('#trace h2'), (title) => title.firstChild.data)"
        ),
        json!([
            "Showing the model 2 frames",
            "The model replied",
            "Which?",
            "Showing the model 1 frame",
            "The model replied"
        ])
    );
    assert_eq!(
        page.texts(".images button"),
        ["0:02.0", "0:06.0", "0:06.0", "0:06.0"]
    );
    let widths =
        "Array.from(document.querySelectorAll('.images img'), (image) => image.naturalWidth)";
    assert_eq!(page.eval(widths), json!(vec![104; 4]));
    let latest = "Array.from(document.querySelectorAll('#track .latest'), (mark) => parseInt(mark.style.left))";
    assert_eq!(page.eval(latest), json!([63]));

    tab_to(&mut page, ".images button");
    press(&mut page, "Enter", 0);
    let sought =
        "[document.querySelector('video').currentTime, document.activeElement.ariaPressed]";
    assert_eq!(page.eval(sought), json!([2, "true"]));
    page.unfold();
    page.resize(360);
    assert_eq!(
        page.eval("document.documentElement.scrollWidth <= innerWidth"),
        true
    );

    page.eval("document.querySelector('#harness').value = 'direct'");
    ask(&mut page, "What?");
    until_state(&mut page, "Answered");
    assert_eq!(page.texts("#trace h2"), ["Showing the model 4 frames"]);
}

#[test]
fn steps_appear_while_the_work_goes_on_and_stop_abandons_it() {
    let model = fixture("tiny/qwen3-vl");
    let served = Served::with_harness(SCRIPTED, &["--model", &model, "--max-tokens", "100000"]);
    let mut page = open(&served);
    drop_file(&mut page, "clip.mp4", &bytes_of("clip.mp4"));
    ask(&mut page, "go on");
    until(
        &mut page,
        "document.querySelectorAll('#trace > li').length === 5",
    );
    assert_eq!(page.texts("#state, #answer"), ["Working…", ""]);
    tab_to(&mut page, "#stop");
    press(&mut page, "Enter", 0);
    until_state(&mut page, "Stopped");
    assert_eq!(page.eval("document.activeElement.id"), "question");
    served.health_when(
        "/requests",
        json!({ "running": 0, "waiting": 0, "abandoned": 1 }),
    );
}

#[test]
fn text_stays_text() {
    let served = Served::with_harness(SCRIPTED, &[]);
    let mut page = open(&served);
    drop_file(&mut page, MARKUP, &bytes_of("pictures/wide.png"));
    ask(&mut page, MARKUP);
    until_state(&mut page, "Answered");
    page.unfold();
    assert_eq!(
        page.texts("#answer, .step h2, .step pre, .step .said"),
        [MARKUP; 4]
    );
    assert_eq!(
        page.texts("#media .row > span"),
        [format!("{MARKUP} picture")]
    );
    assert!(page.texts(".called details pre")[0].ends_with(MARKUP));
    let details: Value = serde_json::from_str(&page.texts("#extras pre")[0]).unwrap();
    assert_eq!(details["question"], MARKUP);

    ask(&mut page, &format!("throw {MARKUP}"));
    until_state(&mut page, "No answer");
    assert!(page.texts("#problem")[0].contains(MARKUP));
    assert_eq!(page.texts("b, img:not([src^='data:image/jpeg'])"), [""; 0]);
    // The policy is a second defence.
    let (thrown, _) =
        page.attempt("try { document.body.innerHTML = '<b>' } catch (error) { error.name }");
    assert_eq!(thrown, "TypeError");
}

#[test]
fn it_asks_for_the_key_and_says_what_is_wrong_with_a_file() {
    let scratch = Scratch::new();
    scratch.write("key", "secret");
    let served = Served::within(scratch, &["--key-file", "key", "--harness", "uniform"]);
    let mut page = open(&served);
    until(&mut page, "document.activeElement.id === 'key'");
    type_text(&mut page, "secre");
    press(&mut page, "Enter", 0);
    until(
        &mut page,
        "document.querySelector('#key-problem').textContent",
    );
    type_text(&mut page, "t");
    press(&mut page, "Enter", 0);
    until(&mut page, "document.activeElement.id === 'files'");

    drop_file(&mut page, "notes.txt", b"not a video");
    until_refused(&mut page, "document.querySelector('#media .problem')");
    assert!(page.texts("#media .problem")[0].starts_with("the file"));
    tab_to(&mut page, "#media button");
    press(&mut page, "Enter", 0);
    drop_file(&mut page, "tall.png", &bytes_of("pictures/tall.png"));
    until(&mut page, "document.querySelector('#media img')");

    // Other clients' uploads push this one out, and the page sends it again.
    for number in 0..16 {
        let other = [bytes_of("pictures/tall.png"), vec![number]].concat();
        served
            .begin("POST /uploads", &["Authorization: Bearer secret"], &other)
            .finish()
            .ok();
    }
    ask(&mut page, "What?");
    until_refused(
        &mut page,
        "document.querySelector('#state').textContent.startsWith('Answered')",
    );
    assert_eq!(
        page.texts("#trace .showing h2"),
        ["Showing the model 1 image"]
    );
}
