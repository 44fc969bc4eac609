//! `chosen`: the parser that scores replies, for a script's own use.

use serde::Deserialize;

use super::Host;
use super::api::Api;
use crate::answers::parse_choice;

/// Bounds the time of one call, which runs in the host and so cannot be interrupted.
const MAX_CHOICE_BYTES: usize = 256 << 10;

pub fn register(api: &mut Api) {
    api.immediate("chosen", chosen);
}

#[derive(Deserialize)]
struct ChosenArgs {
    reply: String,
    options: Vec<String>,
}

/// The position of the option that the reply chooses.
fn chosen(_: &mut Host, ChosenArgs { reply, options }: ChosenArgs) -> Result<Option<u8>, String> {
    if reply.len() + options.iter().map(String::len).sum::<usize>() > MAX_CHOICE_BYTES {
        return Err(format!(
            "chosen: the reply and the options exceed the limit of {} KiB; pass the reply's end",
            MAX_CHOICE_BYTES >> 10
        ));
    }
    Ok(parse_choice(&reply, &options).map(|letter| letter as u8 - b'A'))
}
