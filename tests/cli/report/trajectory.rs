//! Steps, boxes and withheld tools, in a browser.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::browser::Browser;
use super::{eval, report};
use crate::support::{Scratch, fixture};

const MARKUP: &str = "</script><img src=x onerror=alert(1)><b>bold</b>";

#[test]
fn a_trajectory_shows_its_pictures_without_the_dataset_and_its_text_stays_text() {
    let scratch = Scratch::new();
    let harness = r#"import { step, zoom } from "vlrig";
export function answer({ question: text, media: [picture] }) {
  step({ title: text, input: { text }, text, images: [picture, zoom(picture.box({ pixels: [0, 0, 20, 10] }), { padding: 0 })] });
  step({ title: "ocr", text: "no such image", failed: true });
  const reply = JSON.stringify([{ bbox_2d: [100, 100, 500, 400], label: text }]);
  return { reply, details: { tools: { offered: [], withheld: { [text]: text } } } };
}"#;
    scratch.write("stepping.js", harness);
    let cat = BASE64_STANDARD.encode(fs::read(fixture("pictures/cat.jpg")).unwrap());
    let answer = "[[100, 100, 500, 400], [600, 600, 900, 900]]";
    let table = format!("index\tquestion\tanswer\timage\n1\t{MARKUP}\t{answer}\t{cat}\n");
    scratch.write("FSCD_147.tsv", table);
    eval(&scratch, "FSCD_147.tsv", "stepping.js", "run");
    fs::remove_file(scratch.path("FSCD_147.tsv")).unwrap();
    let written = report(&scratch, &["run"]);
    assert_eq!(
        (&written["thumbnails"], &written["warnings"]),
        (&json!(2), &json!([]))
    );

    let mut page = Browser::open(&scratch.path("run/report.html"), "");
    assert_eq!(page.texts("section:nth-of-type(1) strong"), ["50.5%"]);
    let withheld = format!("run ran without {MARKUP} ({MARKUP}).");
    assert_eq!(page.texts(".warning"), [withheld]);
    page.go("item=1");
    page.unfold();
    assert_eq!(page.texts(".steps strong"), [MARKUP, "ocr"]);
    assert_eq!(
        page.texts(".steps code"),
        [json!({ "text": MARKUP }).to_string()]
    );
    assert_eq!(page.texts(".steps pre"), [MARKUP, "no such image"]);
    assert_eq!(page.texts(".steps .failed strong"), ["ocr"]);
    assert_eq!(page.texts(".detail b, [onerror]"), [""; 0]);
    let widths = "Promise.all(Array.from(document.querySelectorAll('.steps img, .boxes img'), \
                  (image) => image.decode().then(() => image.naturalWidth)))";
    let whole = image::open(fixture("pictures/cat.jpg"))
        .unwrap()
        .width()
        .min(448);
    assert_eq!(page.eval(widths), json!([whole, whole, 20]));
    let outlines = [".boxes .truth", ".boxes .given"].map(|kind| page.texts(kind).len());
    assert_eq!(outlines, [2, 1]);
    page.resize(380);
    let overflow =
        "{ const it = document.querySelector('.detail'); it.scrollWidth - it.clientWidth }";
    assert_eq!(page.eval(overflow), 0);
    drop(page);

    assert_eq!(
        report(&scratch, &["run", "--thumbnails", "1"])["thumbnails_left_out"],
        1
    );
    let mut page = Browser::open(&scratch.path("run/report.html"), "item=1");
    assert!(page.texts(".steps .note")[0].starts_with("1 picture left out"));
}
