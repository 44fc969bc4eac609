//! `runCode`: runs code that a model wrote, in a sandbox process of its own. It can measure the
//! results that it is given and print; it cannot reach a model or the web, and its faults are only
//! text.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Map;
use vlrig_media::excerpt::shorten;

use super::Host;
use super::api::{Api, Pending};
use super::error::HostError;
use super::job::{Input, Packed, Task, random_state};
use super::supervisor::supervise;
use crate::error::Fault;
use crate::program::modules::Modules;
use crate::sandbox::Sandbox;
use crate::trace::Recorder;

const MAX_SOURCE_BYTES: usize = 256 << 10;
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// All of a question's code together may take this many script time-outs, so that a harness cannot
/// use it to get round its own.
const TIMEOUTS_PER_QUESTION: u32 = 6;

pub fn register(api: &mut Api) {
    api.awaited("run_code", run_code);
    #[cfg(test)]
    api.types.add::<CodeResult>();
}

#[derive(Deserialize)]
struct CodeArgs {
    source: String,
    /// Packed as a memory is. Its handles are this host's.
    bindings: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct CodeResult {
    output: String,
    error: Option<String>,
}

/// The code runs on this thread, while the script's other calls are under way.
fn run_code(_: &mut Host, args: CodeArgs) -> Result<Pending<CodeResult>, HostError> {
    Ok(Pending::deferred(move |host| run(host, &args)))
}

fn run(host: &mut Host, CodeArgs { source, bindings }: &CodeArgs) -> Result<CodeResult, HostError> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(HostError::Refused(format!(
            "the code is longer than the limit of {} KiB",
            MAX_SOURCE_BYTES >> 10
        )));
    }
    let timeout = host.protocol.script_timeout;
    let time_left = timeout
        .saturating_mul(TIMEOUTS_PER_QUESTION)
        .saturating_sub(host.code_time);
    if time_left == Duration::ZERO {
        let cause = "the code of this question has used up its time";
        return Err(HostError::Refused(cause.into()));
    }
    let mut protocol = host.protocol.clone();
    protocol.script_timeout = timeout.min(time_left);
    let modules = Modules::single("code.js", source);
    let bindings = Packed {
        json: bindings,
        first_handle: 0,
    };
    let input = Input {
        limits: None,
        settings: &Map::new(),
        seed: random_state(protocol.seed, source.as_bytes()),
        task: Task::Code { bindings },
    };

    let mut recorder = Recorder::default();
    let mut inner = Host::new(host.engine, host.web, host.phase, &mut recorder);
    inner.protocol = &protocol;
    (inner.handles, inner.serves_code) = (host.handles.clone(), true);
    let result = Sandbox::start(protocol.script_memory_mib << 20)
        .and_then(|mut sandbox| supervise::<()>(&mut sandbox, &modules, &input, &mut inner));
    host.code_time += Duration::from_secs_f64(recorder.script_seconds);
    let error = match result {
        Ok(()) => None,
        Err(Fault::Script(error) | Fault::Settings(error)) => Some(error),
        Err(Fault::System(error)) => return Err(HostError::Failed(error)),
    };
    let printed = Vec::from_iter(recorder.finish().logs()).join("\n");
    let output = shorten(&printed, MAX_OUTPUT_BYTES);
    Ok(CodeResult { output, error })
}
