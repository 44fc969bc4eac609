//! The table of host calls. Each is declared once, by a name and a function whose signature gives
//! the types of its arguments and its result. They are JSON only on their way to and from a sandbox.

use std::collections::HashMap;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Value, json};
use vlrig_models::Engine;

use super::Host;
use super::background::{self, Work};
use super::error::HostError;
use crate::sandbox::protocol::Request;

/// A call with its arguments, ready to be served.
pub type Bound<T> = Box<dyn FnOnce(&mut Host) -> T>;

type Binder<T> = Box<dyn Fn(&str) -> serde_json::Result<Bound<T>> + Send + Sync>;

/// The calls of one kind, by name.
pub struct Calls<T>(HashMap<&'static str, Binder<T>>);

impl<T> Default for Calls<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Calls<T> {
    fn add<A: DeserializeOwned + 'static>(
        &mut self,
        name: &'static str,
        serve: impl Fn(&mut Host, A) -> T + Copy + Send + Sync + 'static,
    ) {
        let binder: Binder<T> = Box::new(move |json| {
            let arguments = serde_json::from_str(json)?;
            Ok(Box::new(move |host| serve(host, arguments)))
        });
        let earlier = self.0.insert(name, binder);
        assert!(earlier.is_none(), "two host calls are named {name}");
    }

    /// Finds the call that `request` names, and parses its arguments.
    pub fn bind(&self, Request { name, args, .. }: &Request) -> serde_json::Result<Bound<T>> {
        let unknown = || serde_json::Error::custom(format_args!("there is no call \"{name}\""));
        self.0.get(name.as_str()).ok_or_else(unknown)?(args)
    }
}

/// Every host call. The script's side of each kind is in `programs/host/channel.js`.
#[derive(Default)]
pub struct Api {
    pub immediate: Calls<Result<Value, HostError>>,
    pub awaited: Calls<Result<Started, HostError>>,
    /// The results that `vlrig.d.ts` declares.
    #[cfg(test)]
    pub types: crate::typescript::Declarations,
}

impl Api {
    /// Declares a call for `ask`: it returns at once, and its error ends the script.
    pub fn immediate<A, R, E>(
        &mut self,
        name: &'static str,
        serve: fn(&mut Host, A) -> Result<R, E>,
    ) where
        A: DeserializeOwned + 'static,
        R: Serialize + 'static,
        E: Into<HostError> + 'static,
    {
        let serve = move |host: &mut Host, arguments| {
            let result = serve(host, arguments).map_err(E::into);
            result.map(|result| json!(result))
        };
        self.immediate.add(name, serve);
    }

    /// Declares a call for `attempt`: it returns at once, and its error is thrown as a `RangeError`.
    pub fn fallible<A: DeserializeOwned + 'static, R: Serialize + 'static>(
        &mut self,
        name: &'static str,
        serve: fn(&mut Host, A) -> Result<R, String>,
    ) {
        let serve = move |host: &mut Host, arguments| Ok(json!(serve(host, arguments)));
        self.immediate.add(name, serve);
    }

    /// Declares a call for `call`: the script awaits it, and it counts towards `max_calls`.
    pub fn awaited<A: DeserializeOwned + 'static, R: Serialize + 'static>(
        &mut self,
        name: &'static str,
        start: fn(&mut Host, A) -> Result<Pending<R>, HostError>,
    ) {
        let start = move |host: &mut Host, arguments| Ok(start(host, arguments)?.0);
        self.awaited.add(name, start);
    }
}

/// An awaited call that has begun and will give an `R`. All the calls that a script is waiting for
/// begin before any is finished, which lets the engine batch them. Dropping one cancels it.
pub struct Pending<R>(Started, PhantomData<R>);

/// A [`Pending`] call of any type.
pub enum Started {
    Deferred(Bound<Result<Value, HostError>>),
    /// It has yet to begin: on this thread if it is the script's only call.
    Blocking(Work),
}

impl<R: Serialize + 'static> Pending<R> {
    pub fn ready(result: R) -> Self {
        Self::deferred(|_| Ok(result))
    }

    /// For work that is under way elsewhere. `finish` waits for it, in the script's order.
    pub fn deferred(finish: impl FnOnce(&mut Host) -> Result<R, HostError> + 'static) -> Self {
        let finish = |host: &mut Host| Ok(json!(finish(host)?));
        Self(Started::Deferred(Box::new(finish)), PhantomData)
    }

    /// For `work` that blocks, and may get a thread of its own. `finish` is given its result and
    /// the seconds that it took, in the script's order.
    pub fn blocking<T: Send + 'static>(
        work: impl FnOnce(&Engine) -> vlrig_models::Result<T> + Send + 'static,
        finish: impl FnOnce(&mut Host, T, f64) -> Result<R, HostError> + Send + 'static,
    ) -> Self {
        let work = background::work(work, |host, result, seconds| {
            Ok(json!(finish(host, result, seconds)?))
        });
        Self(Started::Blocking(work), PhantomData)
    }
}

#[cfg(test)]
mod tests {
    use super::super::API;
    use super::*;
    use crate::typescript::assert_current;

    #[test]
    fn the_typescript_of_the_results_is_current() {
        assert_current("../programs/vlrig.d.ts", |text| API.types.update(text));
    }

    #[test]
    fn a_request_needs_a_known_name_and_arguments_of_its_type() {
        let problem = |name: &str, args: &str| {
            let (name, args, stack) = (name.into(), args.into(), None);
            let bound = API.awaited.bind(&Request { name, args, stack });
            bound.err().map(|error| error.to_string())
        };
        assert_eq!(problem("transcribe", "0"), None);
        assert!(
            problem("transcribe", "[]")
                .unwrap()
                .contains("invalid type")
        );
        assert_eq!(problem("log", "\"\"").unwrap(), "there is no call \"log\"");
    }
}
