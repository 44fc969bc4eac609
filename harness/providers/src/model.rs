//! A hosted model in a local one's place: it takes the engine's requests, several at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;
use vlrig_models::{
    Error, Event, Finish, Observer, Request, Result, Settings, ToolCall, ToolChoice, wait_for,
};

use crate::client::{Client, Outcome};
use crate::conversation::{self, estimate_prompt, estimate_reply};
use crate::error::{Failure, Refusal, Remedies};
use crate::http::Secrets;
use crate::semaphore::Semaphore;
use crate::signatures::Signatures;
use crate::wire::quirks::Attempt;
use crate::wire::{AssistantTurn, ChatResponse, Ending, Original, Prompt, read_calls};

/// On a silence, and on a stream that goes on.
const TIMEOUTS: [Duration; 2] = [Duration::from_secs(600), Duration::from_secs(3600)];
/// More would mostly meet rate limits, and each holds its pictures in memory.
const MAX_CONCURRENCY: usize = 16;
const REMEDIES: Remedies = Remedies {
    timed_out: "try again later, or lower --max-tokens",
    too_long: "lower --frames or --max-tokens, or shorten the text",
};

/// A model behind a service or another server.
pub struct HostedModel {
    client: Client,
    permits: Semaphore,
}

/// A hosted model's reply, in the engine's terms.
#[derive(Clone, Debug)]
pub struct Reply {
    /// Without the reasoning, and cut at the first stop string.
    pub text: String,
    /// They can name any tool, and need not follow its schema.
    pub calls: Vec<ToolCall>,
    /// What to tell the model about a call that could not be used.
    pub malformed: Option<String>,
    /// The server's count, or an estimate if it gives none.
    pub prompt_tokens: usize,
    /// Counted likewise, reasoning included.
    pub reply_tokens: usize,
    /// Whether the reply ended or met the limit on its length.
    pub finish: Finish,
}

/// A request under way. Dropping it hangs up.
pub struct PendingReply {
    result: oneshot::Receiver<Result<Result<Reply, Failure>>>,
    cancellation: DropGuard,
}

impl HostedModel {
    /// One for each name in the process, since they share the server's limits. Opens no connection.
    pub fn named(name: &str, settings: &Settings) -> Result<Arc<Self>> {
        static OPENED: Mutex<BTreeMap<String, Arc<HostedModel>>> = Mutex::new(BTreeMap::new());
        let mut opened = OPENED.lock();
        if !opened.contains_key(name) {
            let client = Client::open(name, TIMEOUTS, REMEDIES).map_err(Error::Checkpoint)?;
            let model = Self {
                client,
                permits: Semaphore::new(MAX_CONCURRENCY),
            };
            opened.insert(name.into(), Arc::new(model));
        }
        let model = opened[name].clone();
        (model.client.endpoint.check_reach(settings.offline)).map_err(Error::Checkpoint)?;
        Ok(model)
    }

    /// A guess at the size of the prompt, since services do not count one ahead of time.
    pub fn estimate_tokens(request: &Request) -> usize {
        estimate_prompt(request) as usize
    }

    /// Asks on a thread of its own. `observer` is warned of each field that the server refuses.
    /// `signatures` supplies the reasoning of earlier turns, and gains this one's. Cancelling hangs up.
    pub fn start(
        self: &Arc<Self>,
        request: &Request,
        signatures: &Signatures,
        observer: &Observer,
        cancellation: &CancellationToken,
    ) -> Result<PendingReply> {
        request.check()?;
        let (model, request, observer) = (self.clone(), request.clone(), observer.clone());
        let ((sender, result), cancellation) = (oneshot::channel(), cancellation.child_token());
        let guard = cancellation.clone().drop_guard();
        let (signatures, span) = (signatures.clone(), Span::current());
        let ask = move || {
            let _permit = model.permits.acquire();
            if !cancellation.is_cancelled() {
                let entered = span.entered();
                let prompt = conversation::prompt(&request, &model.client.endpoint, &signatures);
                let reply = prompt.map(|prompt| {
                    model.ask(&request, &prompt, &signatures, &observer, &cancellation)
                });
                // First, so that the call is logged before its caller goes on.
                drop(entered);
                _ = sender.send(reply);
            }
        };
        (thread::Builder::new().name("hosted".into()).spawn(ask))
            .map_err(|error| Error::Service(format!("cannot start a thread: {error}")))?;
        Ok(PendingReply {
            result,
            cancellation: guard,
        })
    }

    fn ask(
        &self,
        request: &Request,
        prompt: &Prompt,
        signatures: &Signatures,
        observer: &Observer,
        cancellation: &CancellationToken,
    ) -> Result<Reply, Failure> {
        let (client, endpoint) = (&self.client, &self.client.endpoint);
        let warn = |field: &str| {
            let warning = format!("{} refuses {field}, so it is asked without", endpoint.model);
            observer(Event::Warning(&warning));
        };
        let mut attempt = client.attempt(prompt);
        let (response, discarded) = match client.send(&mut attempt, &warn, cancellation)? {
            Outcome::Replied(response, discarded) => (response, discarded),
            Outcome::Filtered(explanation) => return Err(self.filtered(&explanation)),
        };
        self.check(&response, &attempt)?;

        let mut reply = reply(request, &response, &endpoint.secrets);
        reply.reply_tokens += discarded.map_or(0, |it| it.output_tokens as usize);
        let listed = response.tool_calls.iter().map(|call| call["id"].as_str());
        let original = Original {
            api: attempt.api(),
            is_whole: reply.text == response.completion.text.trim()
                && listed.eq(reply.calls.iter().map(|call| Some(call.id.as_str()))),
            items: response.items,
        };
        let turn = AssistantTurn {
            text: reply.text.clone(),
            calls: reply.calls.clone(),
            original: Some(original),
        };
        signatures.keep(prompt.turns.len(), turn);
        Ok(reply)
    }

    /// Fails on a reply that is not the model's answer, which would be scored as a wrong one.
    fn check(&self, response: &ChatResponse, attempt: &Attempt) -> Result<(), Failure> {
        let (endpoint, limit) = (&self.client.endpoint, attempt.limit());
        let room = limit.saturating_sub(attempt.prompt.max_tokens) as u64;
        let problem = match response.completion.ending {
            Ending::Refused => {
                return Err(self.filtered(&endpoint.secrets.quote(&response.completion.text)));
            }
            _ if response.is_aborted => "broke off its reply; try again later".into(),
            Ending::Truncated if response.is_empty() || response.reasoning_tokens > room => {
                format!(
                    "had no room left to reply, since reasoning used up the limit of {limit} tokens; \
                     name a lower effort, as in {}@low, or raise --max-tokens",
                    endpoint.model
                )
            }
            _ => return Ok(()),
        };
        Err(self.client.failure(&problem, false))
    }

    fn filtered(&self, explanation: &str) -> Failure {
        let problem = format!("declined the request or filtered it out: {explanation}");
        Failure {
            refusal: Some(Refusal::Content),
            ..self.client.failure(&problem, false)
        }
    }
}

const SURPLUS_CALLS: &str = "Only the first of your calls was taken; make one call a turn.";

/// The calls that the request allows, since not every server heeds it, and what went wrong.
fn allowed_calls(
    request: &Request,
    listed: &[Value],
    cut: bool,
) -> (Vec<ToolCall>, Option<String>) {
    if request.tools.is_empty() || request.tool_choice == ToolChoice::None {
        return (Vec::new(), None);
    }
    let (mut calls, mut problem) = read_calls(listed, request.history.len());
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

fn reply(request: &Request, response: &ChatResponse, secrets: &Secrets) -> Reply {
    let completion = &response.completion;
    let cut = completion.ending == Ending::Truncated;
    let (mut calls, malformed) = allowed_calls(request, &response.tool_calls, cut);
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
    /// Fails with [`Error::Cancelled`] as soon as the token that it was started with is cancelled.
    /// The inner error is the server's.
    pub fn wait(self) -> Result<Result<Reply, Failure>> {
        wait_for(self.result, self.cancellation.token())?.map_err(|_| {
            let message = "the request stopped after an internal error; run the command again";
            Error::Service(message.into())
        })?
    }
}
