//! CLIP's tokenizer from `vocab.json` and `merges.txt`, for checkpoints published with no
//! `tokenizer.json`. Its other parts are those that transformers' `CLIPTokenizer` puts around them.

use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{Lowercase, NFC};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{SplitDelimiterBehavior, normalizers, pre_tokenizers};

use crate::checkpoint::{Checkpoint, TOKENIZER, VOCABULARY_AND_MERGES};
use crate::text::Tokenizer;
use crate::types::Result;

const START: &str = "<|startoftext|>";
const END: &str = "<|endoftext|>";
/// Endings, words, single digits and runs of anything else. Blank space is dropped.
const PIECES: &str = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";

pub fn open_tokenizer(checkpoint: &Checkpoint) -> Result<Tokenizer> {
    if checkpoint.has(TOKENIZER) || !checkpoint.has(VOCABULARY_AND_MERGES[0]) {
        return Tokenizer::open(checkpoint);
    }
    let [vocabulary, merges] = VOCABULARY_AND_MERGES.map(|file| checkpoint.path(file));
    let built =
        build(&vocabulary?.to_string_lossy(), &merges?.to_string_lossy()).map_err(|error| {
            checkpoint.error(format!(
                "cannot use vocab.json and merges.txt: {error}; download or copy them again"
            ))
        })?;
    let mut tokenizer = Tokenizer::around(built, checkpoint)?;
    // OWLv2 pads with `!`, which transformers then takes as that token wherever a text has it.
    let padding = tokenizer
        .named_tokens()
        .find(|&(role, token)| role == "pad_token" && token != END)
        .map(|(_, token)| token.to_string());
    if let Some(token) = padding {
        tokenizer.add_control_token(&token)?;
    }
    Ok(tokenizer)
}

fn build(vocabulary: &str, merges: &str) -> tokenizers::Result<tokenizers::Tokenizer> {
    let (vocabulary, merges) = BPE::read_file(vocabulary, merges)?;
    // Every text would still encode, letter by letter, and mean nothing to the model.
    if merges.is_empty() {
        return Err("there are no merges".into());
    }
    let model = BPE::builder()
        .vocab_and_merges(vocabulary, merges)
        .end_of_word_suffix("</w>".into())
        .unk_token(END.into())
        .build()?;
    let mut tokenizer = tokenizers::Tokenizer::new(model);
    let [start, end] = [START, END].map(|token| {
        let id = tokenizer.token_to_id(token);
        id.map(|id| (token.to_string(), id))
            .ok_or_else(|| format!("{token} is missing"))
    });
    let pieces = Split::new(
        SplitPattern::Regex(PIECES.into()),
        SplitDelimiterBehavior::Removed,
        true,
    )?;
    tokenizer
        .with_normalizer(Some(normalizers::Sequence::new(vec![
            NFC.into(),
            Lowercase.into(),
        ])))?
        .with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(vec![
            pieces.into(),
            ByteLevel::new(false, true, true).into(),
        ])))
        .with_post_processor(Some(RobertaProcessing::new(end?, start?)));
    Ok(tokenizer)
}
