//! From a conversation to token ids, as the checkpoint's processor would do it, and back to text.

mod calls;
mod constraint;
mod dialect;
mod excerpts;
mod layout;
mod messages;
mod output_parser;
mod prompt;
mod template;
mod tokenizer;

pub use calls::{Call, CallFormat, Syntax, TOKEN_MARK, clear_of, on_one_line};
pub use constraint::{Constraint, GrammarCompiler};
pub use excerpts::excerpts;
pub use layout::{Layout, Markers, Treatment, View};
pub use messages::Message;
pub use output_parser::{IncrementalDetokenizer, OutputParser, ParsedOutput};
pub use prompt::{BlockChain, Oversized, Piece, Prompt, PromptFormat, Run};
pub use tokenizer::Tokenizer;
