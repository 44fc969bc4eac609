//! The one blocking wait, which a [`CancellationToken`] ends.
//!
//! A caller passes its token down. Work that goes on elsewhere gets a child token, and whoever waits
//! for that work holds the child's drop guard, so the work also ends when nobody wants it.

use tokio_util::sync::CancellationToken;

use crate::types::{Error, Result};

/// Blocks until `future` is ready, or gives [`Error::Cancelled`] as soon as `cancellation` is. The
/// future must need no runtime, as a channel's receiver does not.
pub fn wait_for<F: Future>(future: F, cancellation: &CancellationToken) -> Result<F::Output> {
    let output = futures_executor::block_on(cancellation.run_until_cancelled(future));
    // Cancelled work closes its channel, which must not be taken for a crash.
    (output.filter(|_| !cancellation.is_cancelled())).ok_or(Error::Cancelled)
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::thread;

    use super::*;

    #[test]
    fn a_wait_ends_when_a_parent_is_cancelled_and_a_late_result_is_dropped() {
        let parent = CancellationToken::new();
        let child = parent.child_token();
        assert_eq!(wait_for(ready(7), &child).unwrap(), 7);
        let endless = async {
            thread::spawn(move || parent.cancel());
            pending::<()>().await;
        };
        assert!(matches!(wait_for(endless, &child), Err(Error::Cancelled)));

        let token = CancellationToken::new();
        let late = wait_for(async { token.cancel() }, &token);
        assert!(matches!(late, Err(Error::Cancelled)));
    }
}
