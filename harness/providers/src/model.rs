//! A hosted model in a local one's place: it takes the engine's requests, several at a time.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use vlrig_models::{
    Error, Event, Finish, Observer, Request, Result, Settings, ToolCall, ToolChoice,
};

use super::conversation::{self, estimate_prompt, estimate_reply};
use super::{Client, Completion, Ending, Failure, Remedies, Shape, openai};
use crate::http::{POLL, Secrets};
use crate::semaphore::Semaphore;

const TIMEOUT: Duration = Duration::from_secs(600);
/// More would mostly meet rate limits, and each holds its pictures in memory.
const MOST_AT_ONCE: usize = 16;
const REMEDIES: Remedies = Remedies {
    timed_out: "try again later, or lower --max-tokens",
    too_long: "lower --frames or --max-tokens, or shorten the text",
};

pub struct HostedModel {
    client: Client,
    /// What the server last accepted, so that it rejects each field once and not in every request.
    shape: Mutex<Shape>,
    turns: Semaphore,
}

/// A hosted model's reply, in the engine's terms.
#[derive(Clone, Debug)]
pub struct Reply {
    pub text: String,
    /// They can name any tool, and need not follow its schema.
    pub calls: Vec<ToolCall>,
    /// What to tell the model about a call that could not be used.
    pub malformed: Option<String>,
    pub prompt_tokens: usize,
    pub reply_tokens: usize,
    pub finish: Finish,
}

/// A request under way. Dropping it hangs up.
pub struct PendingReply {
    result: Receiver<Result<Reply>>,
    _interest: Arc<()>,
}

impl HostedModel {
    /// One for each name in the process, since they share the server's limits. Opens no connection.
    pub fn named(name: &str, settings: &Settings) -> Result<Arc<Self>> {
        static OPENED: Mutex<BTreeMap<String, Arc<HostedModel>>> = Mutex::new(BTreeMap::new());
        let mut opened = lock(&OPENED);
        if !opened.contains_key(name) {
            let client = Client::open(name, TIMEOUT, REMEDIES).map_err(Error::Checkpoint)?;
            let backbone = Self {
                shape: Mutex::new(Shape::first(&client.endpoint, false)),
                client,
                turns: Semaphore::new(MOST_AT_ONCE),
            };
            opened.insert(name.into(), Arc::new(backbone));
        }
        let backbone = opened[name].clone();
        (backbone.client.endpoint.check_reach(settings.offline)).map_err(Error::Checkpoint)?;
        Ok(backbone)
    }

    pub fn estimate_tokens(request: &Request) -> usize {
        estimate_prompt(request) as usize
    }

    pub fn start(self: &Arc<Self>, request: &Request, observer: &Observer) -> Result<PendingReply> {
        request.check()?;
        let (backbone, request, observer) = (self.clone(), request.clone(), observer.clone());
        let ((sender, result), interest) = (mpsc::channel(), Arc::new(()));
        let wanted = Arc::downgrade(&interest);
        let ask = move || {
            let _turn = backbone.turns.acquire();
            let is_wanted = || wanted.strong_count() > 0;
            if is_wanted() {
                let _ = sender.send(backbone.ask(&request, &observer, &is_wanted));
            }
        };
        (thread::Builder::new().name("hosted".into()).spawn(ask))
            .map_err(|error| Error::Service(format!("cannot start a thread: {error}")))?;
        Ok(PendingReply {
            result,
            _interest: interest,
        })
    }

    fn ask(
        &self,
        request: &Request,
        observer: &Observer,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Reply> {
        let endpoint = &self.client.endpoint;
        let body = conversation::body(&endpoint.model, request, endpoint.is_official)?;
        let mut shape = *lock(&self.shape);
        shape.sent_fields = conversation::SAMPLING_FIELDS.map(|field| body.get(field).is_some());
        let write = |shape| conversation::shaped(&body, request.max_tokens, shape);
        let (completion, reply) =
            (self
                .client
                .send(&mut shape, &write, openai::completion, is_wanted))?;

        let mut known = lock(&self.shape);
        let before = *known;
        known.learn(shape);
        drop(known);
        for field in (shape.refused_fields())
            .filter(|field| before.refused_fields().all(|old| old != *field))
        {
            let warning = format!("{} refuses {field}, so it is asked without", endpoint.model);
            observer(Event::Warning(&warning));
        }
        let choice = &reply["choices"][0];
        if reply.is_null() {
            let problem = format!("filtered the request out: {}", completion.text);
            return Err(Error::Request(self.client.failure(&problem, false).message));
        }
        // What vLLM and OpenRouter say of a reply that a fault of their own cut short.
        if matches!(choice["finish_reason"].as_str(), Some("abort" | "error")) {
            let problem = "broke off its reply; try again later";
            return Err(self.client.failure(problem, false).into());
        }
        Ok(answered(
            request,
            completion,
            &choice["message"],
            &endpoint.secrets,
        ))
    }
}

const SURPLUS_CALLS: &str = "Only the first of your calls was taken; make one call a turn.";

/// The calls that the request allows, since not every server heeds it, and what went wrong.
fn allowed_calls(request: &Request, message: &Value, cut: bool) -> (Vec<ToolCall>, Option<String>) {
    if request.tools.is_empty() || request.tool_choice == ToolChoice::None {
        return (Vec::new(), None);
    }
    let (mut calls, mut problem) = conversation::calls(message, request.history.len());
    // The start of a call can read as one without arguments.
    let is_bare = |call: &mut ToolCall| call.arguments == serde_json::json!({});
    let lost = calls.pop_if(|call| cut && is_bare(call)).is_some();
    let allows_one = !request.parallel_calls || matches!(request.tool_choice, ToolChoice::Named(_));
    if allows_one && calls.len() > 1 {
        calls.truncate(1);
        return (calls, Some(SURPLUS_CALLS.into()));
    }
    if calls.is_empty() && request.tool_choice != ToolChoice::Auto {
        problem.get_or_insert("the reply holds none, and one is required".into());
    }
    let malformed = match problem {
        problem if cut && (lost || problem.is_some()) => Some(ToolCall::CUT_OFF.into()),
        problem => problem.map(|problem| ToolCall::unreadable(&problem)),
    };
    (calls, malformed)
}

fn answered(
    request: &Request,
    completion: Completion,
    message: &Value,
    secrets: &Secrets,
) -> Reply {
    let cut = completion.ending == Ending::Truncated;
    let (mut calls, malformed) = allowed_calls(request, message, cut);
    // Only now, since arguments come as JSON within JSON, which has many ways to spell a key.
    for call in &mut calls {
        (call.id, call.name) = (
            secrets.redact_reply(&call.id),
            secrets.redact_reply(&call.name),
        );
        secrets.redact_json(&mut call.arguments);
    }
    let malformed = malformed.map(|problem| secrets.redact_reply(&problem));
    // Not every server takes stop strings, and OpenAI takes only a few.
    let stops = request.sampling.stop.iter();
    let stop = stops
        .filter_map(|stop| completion.text.find(stop.as_str()))
        .min();
    let text = completion.text[..stop.unwrap_or(completion.text.len())].trim();
    let counted = |count: u64, estimate: u64| (if count > 0 { count } else { estimate }) as usize;
    Reply {
        prompt_tokens: counted(completion.input_tokens, estimate_prompt(request)),
        reply_tokens: counted(completion.output_tokens, estimate_reply(text, &calls)),
        text: text.into(),
        calls,
        malformed,
        finish: if cut && stop.is_none() {
            Finish::Length
        } else {
            Finish::Stop
        },
    }
}

impl PendingReply {
    pub fn wait_or_cancel(self, cancelled: &dyn Fn() -> bool) -> Result<Option<Reply>> {
        loop {
            match self.result.recv_timeout(POLL) {
                Ok(result) => return result.map(Some),
                Err(RecvTimeoutError::Timeout) if cancelled() => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let message =
                        "the request stopped after an internal error; run the command again";
                    return Err(Error::Service(message.into()));
                }
            }
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            _ if failure.permanent => Self::Checkpoint(failure.message),
            _ if failure.refused => Self::Request(failure.message),
            _ => Self::Service(failure.message),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
