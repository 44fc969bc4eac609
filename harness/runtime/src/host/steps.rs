//! `console` and `step`: a harness's own account of what it did, for people to read.

use serde::Deserialize;
use serde_json::Value;

use super::Host;
use super::api::Api;
use super::handles::HandleId;
use crate::trace::{Event, Step};
use crate::watch::Progress;

const MAX_STEPS: usize = 1000;
const MAX_STEP_BYTES: usize = 8 << 20;
const MAX_IMAGES_PER_STEP: usize = 32;

pub fn register(api: &mut Api) {
    api.immediate("log", log);
    api.immediate("step", step);
}

fn log(host: &mut Host, line: String) -> Result<(), String> {
    host.recorder.log(line);
    Ok(())
}

#[derive(Deserialize)]
struct StepArgs {
    title: String,
    input: Value,
    text: String,
    failed: bool,
    images: Vec<HandleId>,
}

fn step(host: &mut Host, args: StepArgs) -> Result<(), String> {
    host.recorder.step_bytes += args.title.len() + args.input.to_string().len() + args.text.len();
    if host.recorder.trace().steps().count() >= MAX_STEPS
        || host.recorder.step_bytes > MAX_STEP_BYTES
        || args.images.len() > MAX_IMAGES_PER_STEP
    {
        return Err(format!(
            "step: a question has at most {MAX_STEPS} steps, of {} MiB together and \
             {MAX_IMAGES_PER_STEP} images each",
            MAX_STEP_BYTES >> 20
        ));
    }
    let step = Step {
        title: args.title,
        input: args.input,
        text: args.text,
        failed: args.failed,
        after_calls: host.recorder.trace().calls().count(),
        images: host.handles.images(&args.images)?,
        image_media: host.handles.media(&args.images),
        pictures: None,
    };
    host.watch.tell(Progress::Stepped(&step));
    host.recorder.push(Event::Step(step));
    Ok(())
}
