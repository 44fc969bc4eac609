//! From a reply's tokens to its text and its tool calls: parsed at its end, or detokenized as they
//! come.

use std::sync::Arc;

use super::{Call, PromptFormat, TOKEN_MARK, clear_of};
use crate::types::{Finish, Request, Result, Tool, ToolCall, ToolChoice};

const STOPPED: &str =
    "The tool call was cut off by a stop string, so it did not run. Make it again in other words.";

/// Where a reply's calls can begin.
#[derive(Clone, Copy, PartialEq)]
enum Calls {
    Nowhere,
    AfterText,
    /// The reply is calls or an answer in JSON, whose strings can hold anything.
    AtTheStart,
    /// The reply is calls, after what the grammar puts before them.
    Forced,
}

#[derive(Clone)]
pub struct OutputParser {
    format: Arc<PromptFormat>,
    stops: Vec<String>,
    tools: Arc<[Tool]>,
    calls: Calls,
    /// The tokens that open and close what is left out of the text.
    hidden: Option<[u32; 2]>,
    is_hiding: bool,
}

pub struct ParsedOutput {
    pub text: String,
    pub calls: Vec<Call>,
    pub malformed: Option<String>,
}

impl OutputParser {
    /// With `thinking`, the prompt has opened a thought.
    pub fn new(format: &Arc<PromptFormat>, request: &Request, thinking: bool) -> Self {
        let hidden = (format.calls.unseen_thought()).filter(|_| request.goes_on());
        Self {
            format: format.clone(),
            hidden,
            is_hiding: thinking && hidden.is_some(),
            stops: request.sampling.stop.clone(),
            tools: request.tools.as_slice().into(),
            calls: match request.tool_choice {
                _ if request.tools.is_empty() => Calls::Nowhere,
                ToolChoice::None => Calls::Nowhere,
                ToolChoice::Auto if request.sampling.schema.is_some() => Calls::AtTheStart,
                ToolChoice::Auto => Calls::AfterText,
                ToolChoice::Required | ToolChoice::Named(_) => Calls::Forced,
            },
        }
    }

    pub fn parse(mut self, tokens: &[u32], finish: Finish) -> Result<ParsedOutput> {
        let said = tokens
            .split_last()
            .filter(|(last, _)| self.format.stop_tokens.contains(last))
            .map_or(tokens, |(_, said)| said);
        let said = Vec::from_iter(said.iter().copied().filter(|&token| self.shows(token)));
        let (format, transcript) = (&self.format, self.transcript(&said)?);
        let (text, rest) =
            transcript.split_at(self.calls_start(&transcript).unwrap_or(transcript.len()));
        let (text, rest) = self
            .stop(text)
            .map_or((text, rest), |stop| (&text[..stop], ""));
        let (calls, mut problem) = format.calls.parse(rest, &self.tools);
        if self.calls == Calls::Forced && calls.is_empty() {
            problem.get_or_insert_default();
        }
        let malformed = match problem {
            None => None,
            Some(_) if finish == Finish::Length => Some(ToolCall::CUT_OFF.into()),
            // Not in the transcript, whose markers no stop string can match.
            Some(_) if self.stop(&format.tokenizer.decode(&said)?).is_some() => {
                Some(STOPPED.into())
            }
            Some(problem) => Some(ToolCall::unreadable(&problem)),
        };
        Ok(ParsedOutput {
            text: text.trim().into(),
            calls,
            malformed,
        })
    }

    /// Must see each token once, in order.
    fn shows(&mut self, token: u32) -> bool {
        match self.hidden {
            Some([open, close]) if token == open || token == close => {
                self.is_hiding = token == open;
                false
            }
            // A model can go straight from a thought to a call.
            Some(_) if self.format.calls.transcribe(token).is_some() => {
                self.is_hiding = false;
                true
            }
            _ => !self.is_hiding,
        }
    }

    fn transcript(&self, tokens: &[u32]) -> Result<String> {
        let format = &self.format;
        if self.calls == Calls::Nowhere {
            return format.tokenizer.decode(tokens);
        }
        let marker = |token: &u32| format.calls.transcribe(*token);
        let mut transcript = String::new();
        for run in tokens.split_inclusive(|token| marker(token).is_some()) {
            transcript += &format
                .tokenizer
                .decode(run)?
                .replace(TOKEN_MARK, "\u{FFFD}");
            transcript.extend(run.last().and_then(marker));
        }
        Ok(transcript)
    }

    fn stop(&self, transcript: &str) -> Option<usize> {
        (self
            .stops
            .iter()
            .filter_map(|stop| transcript.find(stop.as_str())))
        .min()
    }

    fn calls_start(&self, transcript: &str) -> Option<usize> {
        let opening = || Some(self.format.calls.opening(transcript)?.start);
        match self.calls {
            Calls::Nowhere => None,
            Calls::AfterText => opening(),
            Calls::AtTheStart => opening().filter(|&start| start == 0),
            Calls::Forced => Some(0),
        }
    }
}

/// Gives out a reply's text as soon as no later token can take it back.
pub struct IncrementalDetokenizer {
    parser: OutputParser,
    tokens: usize,
    /// Those whose text the next token may still change.
    undecoded: Vec<u32>,
    /// Blank space, or what may be the start of a stop string or a call.
    held: String,
    given: usize,
    over: bool,
}

impl IncrementalDetokenizer {
    pub fn new(parser: OutputParser) -> Self {
        Self {
            parser,
            tokens: 0,
            undecoded: Vec::new(),
            held: String::new(),
            given: 0,
            over: false,
        }
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// The text that is settled by `token`, which is not the reply's last.
    pub fn add(&mut self, token: u32) -> Result<String> {
        self.tokens += 1;
        if self.over || !self.parser.shows(token) {
            return Ok(String::new());
        }
        self.undecoded.push(token);
        let parser = &mut self.parser;
        let piece = parser.transcript(&self.undecoded)?;
        if piece.ends_with('\u{FFFD}') || parser.format.tokenizer.joins_next(token) {
            return Ok(String::new());
        }
        self.undecoded.clear();
        self.held += &piece;

        let ends = [parser.stop(&self.held), parser.calls_start(&self.held)];
        let end = ends.into_iter().flatten().min();
        self.over = end.is_some();
        let text = &self.held[..end.unwrap_or(self.held.len())];
        let stops = parser.stops.iter().map(|stop| clear_of(text, stop));
        let opening = (parser.calls != Calls::Nowhere && !self.over)
            .then(|| parser.format.calls.clear_of_opening(text));
        let clear = text[..stops.chain(opening).min().unwrap_or(text.len())].trim_end();
        let given = match self.given {
            0 => clear.trim_start().to_owned(),
            _ => clear.to_owned(),
        };
        self.held.drain(..clear.len());
        self.given += given.len();
        if self.given > 0 && parser.calls == Calls::AtTheStart {
            parser.calls = Calls::Nowhere;
        }
        Ok(given)
    }

    /// What has not been given of the whole reply's text.
    pub fn rest_of<'a>(&self, text: &'a str) -> &'a str {
        text.get(self.given..).unwrap_or_default()
    }
}
