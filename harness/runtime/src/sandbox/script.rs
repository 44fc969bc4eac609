//! Runs each job on a fresh QuickJS runtime, and drives its promises to an end.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::mpsc::Receiver;

use rquickjs::context::intrinsic;
use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::promise::PromiseState;
use rquickjs::{
    Coerced, Context, Ctx, Error, Exception, Function, Module, Persistent, Promise, Result,
    Runtime, Value,
};
use vlrig_media::excerpt::shorten;

use super::bytecode;
use super::channel::Channel;
use super::heap::Heap;
use super::protocol::{GREETING, Job, MAX_MESSAGE_BYTES, StopReason};
use crate::program::embedded;
use crate::program::modules::Modules;

/// QuickJS throws a `RangeError` at this depth, some thousands of calls down.
const SCRIPT_STACK: usize = 2 << 20;
/// Ample room above that for the native code that does not check its depth.
pub const THREAD_STACK: usize = 16 << 20;

const MAX_REPORT_LENGTH: usize = 8000;

/// All but the clocks (`Date`, `performance`) and `WeakRef`, which shows when garbage is collected.
type Intrinsics = (
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

pub fn run_jobs(lines: Receiver<String>, heap_bytes: usize) {
    let channel = Rc::new(Channel::new(lines));
    channel.send(GREETING);
    loop {
        let Job { modules, input } =
            serde_json::from_str(&channel.receive()).expect("the host sends valid jobs");
        let script = Rc::new(Script {
            channel: Rc::clone(&channel),
            modules,
            heap_exhausted: Rc::default(),
            unhandled: RefCell::default(),
        });
        // Sent once the runtime is gone, so that tearing it down is never charged to the next job.
        match script.run(&input.to_string(), heap_bytes) {
            Ok(done) => channel.send(&done),
            // Setting up a runtime fails for no other reason.
            Err(_) => channel.stop(StopReason::OutOfMemory, String::new()),
        }
    }
}

/// The state of one job, shared with QuickJS's callbacks.
struct Script {
    channel: Rc<Channel>,
    modules: Modules,
    heap_exhausted: Rc<Cell<bool>>,
    /// Rejected promises that have no handler yet.
    unhandled: RefCell<Vec<Rejection>>,
}

struct Rejection {
    promise: Persistent<Value<'static>>,
    reason: Persistent<Value<'static>>,
}

impl Script {
    /// Gives the message that ends a job which went well, and otherwise stops the process.
    fn run(self: &Rc<Self>, input: &str, heap_bytes: usize) -> Result<String> {
        let runtime = Runtime::new_with_alloc(Heap::new(heap_bytes, self.heap_exhausted.clone()))?;
        runtime.set_max_stack_size(SCRIPT_STACK);
        runtime.set_loader(Imports(self.clone()), Imports(self.clone()));
        let script = self.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || script.broken_limit().is_some())));
        let script = self.clone();
        runtime.set_host_promise_rejection_tracker(Some(Box::new(
            move |ctx, promise, reason, handled| script.track(&ctx, promise, reason, handled),
        )));

        let context = Context::custom::<Intrinsics>(&runtime)?;
        Ok(context.with(|ctx| match self.drive(&ctx, input) {
            Ok(done) => self.cleared(&ctx, done),
            Err(Error::Exception) => self.fail(StopReason::Threw, &ctx.catch()),
            Err(error) => self.stop(StopReason::Threw(error.to_string()), String::new()),
        }))
    }

    /// Alternates between running the script as far as it can go and fetching what it waits for.
    fn drive<'js>(self: &Rc<Self>, ctx: &Ctx<'js>, input: &str) -> Result<String> {
        let script = self.clone();
        let exchange = move |ctx: Ctx<'js>, message: String| {
            script.channel.send(&script.cleared(&ctx, message));
            script.channel.receive()
        };
        ctx.globals()
            .set("exchange", Function::new(ctx.clone(), exchange)?)?;

        let (main, loaded) = Imports(self.clone())
            .load(ctx, embedded::MAIN, None)?
            .eval()?;
        loaded.finish::<()>()?;
        let flush: Function = main.get("flush")?;
        let entry = format!("./{}", self.modules.entry());
        let job: Promise = main.get::<_, Function>("start")?.call((entry, input))?;
        loop {
            if let Err(error) = ctx.drain_jobs() {
                self.fail(StopReason::Threw, &error.into_value(ctx)?);
            }
            if job.state() != PromiseState::Pending || !flush.call::<_, bool>(())? {
                break;
            }
        }

        let done = job.result().transpose()?;
        // Checked only now, since a script may start a call and await it much later.
        if let Some(Rejection { reason, .. }) = self.unhandled.take().into_iter().next() {
            self.fail(StopReason::UnhandledRejection, &reason.restore(ctx)?);
        }
        Ok(done.unwrap_or_else(|| self.stop(StopReason::NeverSettles, String::new())))
    }

    /// Nothing more leaves a script that has broken a limit, even if it caught the error.
    fn cleared(&self, ctx: &Ctx, message: String) -> String {
        let too_long = (message.len() > MAX_MESSAGE_BYTES).then_some(StopReason::MessageTooLong);
        if let Some(cause) = self.broken_limit().or(too_long) {
            let here = Exception::from_message(ctx.clone(), "").ok();
            self.stop(
                cause,
                here.and_then(|error| error.stack()).unwrap_or_default(),
            );
        }
        message
    }

    fn track<'js>(&self, ctx: &Ctx<'js>, promise: Value<'js>, reason: Value<'js>, handled: bool) {
        // `new Promise` turns even an interrupt into a rejection, and would carry on.
        if self.broken_limit().is_some() {
            self.fail(StopReason::Threw, &reason);
        }
        let promise = Persistent::save(ctx, promise);
        let mut unhandled = self.unhandled.borrow_mut();
        if !handled {
            unhandled.push(Rejection {
                promise,
                reason: Persistent::save(ctx, reason),
            });
        } else if let Some(index) = unhandled.iter().rposition(|known| known.promise == promise) {
            unhandled.remove(index);
        }
    }

    fn broken_limit(&self) -> Option<StopReason> {
        if self.heap_exhausted.get() {
            Some(StopReason::OutOfMemory)
        } else {
            self.channel.is_overdue().then_some(StopReason::OutOfTime)
        }
    }

    fn fail(&self, cause: fn(String) -> StopReason, thrown: &Value) -> ! {
        let stack = thrown
            .as_exception()
            .and_then(Exception::stack)
            .unwrap_or_default();
        self.stop(cause(describe(thrown)), stack)
    }

    /// A broken limit comes first, as whatever else went wrong followed from it.
    fn stop(&self, cause: StopReason, stack: String) -> ! {
        self.channel.stop(
            self.broken_limit().unwrap_or(cause),
            shorten(&stack, MAX_REPORT_LENGTH),
        )
    }
}

fn describe(thrown: &Value) -> String {
    let as_text = || thrown.get::<Coerced<String>>().ok().map(|text| text.0);
    let as_json = || thrown.ctx().json_stringify(thrown).ok()??.to_string().ok();
    let text = if thrown.is_error() {
        as_text()
    } else {
        as_json()
            .or_else(as_text)
            .map(|value| format!("the script threw {value}"))
    };
    match text.as_deref() {
        Some("RangeError: Maximum call stack size exceeded") => {
            "RangeError: stack overflow; look for endless recursion".into()
        }
        Some("InternalError: string too long") => {
            "InternalError: a string grew too long for the script's memory".into()
        }
        Some(text) => shorten(text, MAX_REPORT_LENGTH),
        None => "the script threw a value that cannot be shown".into(),
    }
}

struct Imports(Rc<Script>);

impl Resolver for Imports {
    fn resolve<'js>(
        &mut self,
        _: &Ctx<'js>,
        importer: &str,
        specifier: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<String> {
        self.0
            .modules
            .resolve(importer, specifier)
            .map_err(|reason| {
                let (importer, specifier) =
                    (importer.to_owned(), shorten(specifier, MAX_REPORT_LENGTH));
                self.0.stop(
                    StopReason::ImportRefused {
                        importer,
                        specifier,
                        reason,
                    },
                    String::new(),
                )
            })
    }
}

impl Loader for Imports {
    fn load<'js>(
        &mut self,
        ctx: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<Module<'js>> {
        let modules = &self.0.modules;
        let source = || {
            modules
                .javascript(name)
                .ok_or_else(|| Error::new_loading(name))
        };
        match modules.own(name) {
            Some(_) => Module::declare(ctx.clone(), name, source()?),
            None => bytecode::declare(ctx, name, source),
        }
    }
}
