//! Calls the readers of binary formats, which panic on some damage.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use crate::error::{Error, Result};

/// A panic in `call` becomes an error, and is not printed; panics elsewhere are reported as before.
pub fn guarded<T, E: Display>(
    path: &Path,
    kind: &str,
    remedy: &str,
    call: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                report(panic);
            }
        }));
    });
    GUARDED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    GUARDED.set(false);
    let cause = match result {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "damaged data or an unsupported column type".to_owned(),
    };
    let cause: String = cause
        .chars()
        .filter(|c| !c.is_control())
        .take(120)
        .collect();
    Err(Error::Input(format!(
        "{}: not a readable {kind} ({cause}); {remedy}",
        path.display()
    )))
}
