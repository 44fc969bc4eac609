//! A harness's own account of what it did, with pictures, for people to read.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vlrig_models::Image;

use crate::host::Host;
use crate::protocol::HandleId;
use crate::watch::Progress;

const MOST_STEPS: usize = 1000;
const MOST_STEP_BYTES: usize = 8 << 20;
const MOST_IMAGES_A_STEP: usize = 32;

/// One step of a trajectory, such as a tool call and what it showed.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Step {
    pub title: String,
    /// Such as a tool's arguments, or null.
    pub input: Value,
    pub text: String,
    pub failed: bool,
    /// How many calls to the model came before it.
    pub after_calls: usize,
    #[serde(skip)]
    pub images: Vec<Image>,
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}: {}", self.title, self.input, self.text)
    }
}

/// A step as a script reports it.
#[derive(Serialize, Deserialize)]
pub struct Reported {
    title: String,
    input: Value,
    text: String,
    failed: bool,
    images: Vec<HandleId>,
}

impl Host<'_> {
    pub fn step(&mut self, step: Reported) -> Result<Value, String> {
        self.trace.step_bytes += step.title.len() + step.input.to_string().len() + step.text.len();
        if self.trace.steps.len() >= MOST_STEPS
            || self.trace.step_bytes > MOST_STEP_BYTES
            || step.images.len() > MOST_IMAGES_A_STEP
        {
            return Err(format!(
                "step: a question has at most {MOST_STEPS} steps, of {} MiB together and \
                 {MOST_IMAGES_A_STEP} images each",
                MOST_STEP_BYTES >> 20
            ));
        }
        let step = self.trace.steps.push_mut(Step {
            images: self.handles.images(&step.images)?,
            after_calls: self.trace.calls.len(),
            title: step.title,
            input: step.input,
            text: step.text,
            failed: step.failed,
        });
        self.watch.tell(Progress::Stepped(step));
        Ok(Value::Null)
    }
}
