//! Following a question, and giving it up.

use std::cell::RefCell;
use std::thread;
use std::time::Duration;

use vlrig_models::{CancellationToken, Role};
use vlrig_runtime::{Item, Outcome, Progress, Status, Watch};

use crate::runner::{path, runner_of, tiny_settings};

/// Answers with `body` about the clip, with no limit that could end it first.
fn watch(body: &str, watch: Watch) -> Outcome {
    let source = format!(
        r#"import {{ chat, generate, step }} from "vlrig";
export async function answer({{ media: [video] }}) {{ {body} }}"#
    );
    let mut settings = tiny_settings();
    settings.set_model(
        Role::Model,
        path("../../tests/fixtures/tiny/qwen3-vl")
            .display()
            .to_string(),
    );
    settings.protocol.script_timeout = Duration::from_secs(120);
    settings.protocol.max_tokens = 100_000;
    let runner = runner_of(&source, settings);
    let clip = runner.engine().open(&path("tests/fixtures/clip.mp4"));
    runner.answer_watched(&Item::new("Why?", Vec::new(), vec![clip.unwrap()]), &watch)
}

pub fn a_watcher_is_told_what_is_shown_and_then_what_was_said() {
    let told = RefCell::new(Vec::new());
    let observer = &|progress: Progress| {
        told.borrow_mut().push(match progress {
            Progress::Showing(images, _) => format!("{} images", images.len()),
            Progress::Called(call) => call.reply.clone(),
            _ => "something else".into(),
        })
    };
    let body = r#"await generate(video.frames([0, 9]), { schema: { const: 7 } });
        return (await chat([{ role: "user", content: video.frames([5]) }], { schema: { const: 9 } })).text;"#;
    let outcome = watch(
        body,
        Watch {
            observer,
            cancellation: None,
        },
    );
    assert_eq!(outcome.reply.as_deref(), Some("9"));
    assert_eq!(told.into_inner(), ["2 images", "7", "1 images", "9"]);
}

pub fn a_question_is_given_up_while_the_script_or_the_model_works() {
    for body in [
        "for (;;) {}",
        r#"await generate("Go", { schema: { type: "string", pattern: "^9{90000}$" } }).catch(() => {}); return "";"#,
    ] {
        let token = CancellationToken::new();
        // The script's step says that it has begun, and the work is under way a second later.
        let observer = &|progress: Progress| {
            if let Progress::Stepped(_) = progress {
                let token = token.clone();
                thread::spawn(move || {
                    thread::sleep(Duration::from_secs(1));
                    token.cancel();
                });
            }
        };
        let outcome = watch(
            &format!(r#"step({{ title: "Begun" }}); {body}"#),
            Watch {
                observer,
                cancellation: Some(&token),
            },
        );
        assert_eq!(
            (outcome.status, outcome.trace.calls().count()),
            (Status::Failed, 0)
        );
        assert_eq!(outcome.error.unwrap(), "the question was cancelled");
    }
}
