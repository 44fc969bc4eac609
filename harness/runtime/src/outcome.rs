//! What came of a question: its status, its reply and the trace of how it was reached.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vlrig_models::Finish;

use crate::error::Fault;
use crate::trace::{Indexed, Recorder, Trace};

/// The result and trace of one question.
///
/// A video is ingested for the first question about it, and only that question's trace shows it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    pub status: Status,
    /// Present exactly when the status is `Ok`.
    pub reply: Option<String>,
    /// Present otherwise. The first line stands alone; any others quote the script.
    pub error: Option<String>,
    /// What the harness returned beside its reply, or null. [`Details`](crate::Details) reads it.
    pub details: Value,
    #[serde(flatten)]
    pub trace: Trace,
    /// The script's CPU time, without that of its calls to the engine.
    pub script_seconds: f64,
    /// Whether it failed because a model is missing or damaged, as other questions then will.
    #[serde(skip)]
    pub model_unusable: bool,
    /// Whether it failed because of the settings, and so would fail again under the same.
    #[serde(skip)]
    pub unworkable: bool,
    /// The media that the harness indexed or whose subtitles it read, by their positions in the item's.
    #[serde(skip)]
    pub indexed: BTreeMap<usize, Indexed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// The script threw or broke a limit. It scores as wrong.
    HarnessError,
    /// A device, a file, a service or the settings are at fault. It is not scored, and is asked again.
    Failed,
}

/// What `answer` returned.
#[derive(Default, Deserialize)]
pub(crate) struct Reply {
    reply: String,
    #[serde(default)]
    details: Value,
}

impl Outcome {
    pub(crate) fn new(result: Result<Reply, Fault>, mut recorder: Recorder) -> Self {
        let unworkable = matches!(result, Err(Fault::Settings(_)));
        let (status, reply, details, error) = match result {
            Ok(Reply { reply, details }) => (Status::Ok, Some(reply), details, None),
            Err(Fault::Script(error)) => (Status::HarnessError, None, Value::Null, Some(error)),
            Err(Fault::System(error) | Fault::Settings(error)) => {
                (Status::Failed, None, Value::Null, Some(error))
            }
        };
        let (script_seconds, model_unusable) = (recorder.script_seconds, recorder.model_unusable);
        let indexed = std::mem::take(&mut recorder.indexed);
        let trace = recorder.finish();
        Self {
            status,
            reply,
            error,
            details,
            trace,
            script_seconds,
            model_unusable,
            unworkable,
            indexed,
        }
    }

    /// Whether the reply is that of the last call to the model, and was cut at the token limit.
    pub fn is_truncated(&self) -> bool {
        self.trace.calls().next_back().is_some_and(|call| {
            call.finish_reason == Finish::Length && self.reply.as_ref() == Some(&call.reply)
        })
    }
}
