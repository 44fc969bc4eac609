//! Search by words: BM25 over the pages' titles and texts.

use tantivy::collector::TopDocs;
use tantivy::directory::{Directory, RamDirectory};
use tantivy::query::{BooleanQuery, BoostQuery, PhraseQuery, Query, TermQuery};
use tantivy::schema::{
    Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions, Value as _,
};
use tantivy::snippet::SnippetGenerator;
use tantivy::tokenizer::{
    AsciiFoldingFilter, Language, LowerCaser, RegexTokenizer, RemoveLongFilter, Stemmer,
    TextAnalyzer, TokenizerManager,
};
use tantivy::{
    DocAddress, Index, ReloadPolicy, Result, Searcher, SingleSegmentIndexWriter, TantivyDocument,
    Term,
};
use unicode_normalization::UnicodeNormalization;

use super::cache::Contents;
use crate::results::MAX_HITS;
use crate::text::one_line;

const TITLE: Field = Field::from_field_id(0);
const TEXT: Field = Field::from_field_id(1);
/// What the pictures on a page are labelled, which finds the page but is not its text.
const LABELS: Field = Field::from_field_id(2);
const WEIGHTS: [(Field, f32); 3] = [(TITLE, 3.0), (TEXT, 1.0), (LABELS, 1.0)];
/// For two words of the query that also stand together in a page, as a name's do.
const PAIR_WEIGHT: f32 = 0.5;

pub const SNIPPET_LENGTH: usize = 300;
const ANALYSER: &str = "words";
/// Scripts that are written without spaces are indexed by characters, and matched by pairs.
const UNSPACED: &str = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}";

fn analysers() -> Result<TokenizerManager> {
    let pattern = format!(r"[{UNSPACED}]|[\p{{L}}\p{{N}}\p{{M}}--[{UNSPACED}]]+");
    let analyser = TextAnalyzer::builder(RegexTokenizer::new(&pattern)?)
        .filter(RemoveLongFilter::limit(100))
        .filter(LowerCaser)
        .filter(AsciiFoldingFilter)
        .filter(Stemmer::new(Language::English));
    let analysers = TokenizerManager::new();
    analysers.register(ANALYSER, analyser.build());
    Ok(analysers)
}

/// Writes one segment, in which a page's number is its place in the order of adding. Ties then
/// break the same way on every machine.
pub struct Indexer {
    writer: SingleSegmentIndexWriter,
    directory: RamDirectory,
}

impl Indexer {
    pub fn new() -> Result<Self> {
        let indexing = TextFieldIndexing::default()
            .set_tokenizer(ANALYSER)
            .set_index_option(IndexRecordOption::WithFreqsAndPositions);
        let indexed = TextOptions::default().set_indexing_options(indexing);
        let mut schema = Schema::builder();
        schema.add_text_field("title", indexed.clone());
        schema.add_text_field("text", indexed.clone().set_stored());
        schema.add_text_field("labels", indexed);
        let builder = Index::builder().schema(schema.build());
        let builder = builder.tokenizers(analysers()?);
        let directory = RamDirectory::create();
        let writer = builder.single_segment_index_writer(directory.clone(), 32 << 20)?;
        Ok(Self { writer, directory })
    }

    pub fn add(&mut self, title: &str, text: &str, labels: &str) -> Result<()> {
        (self.writer).add_document(tantivy::doc!(TITLE => title, TEXT => text, LABELS => labels))
    }

    /// The files of the index.
    pub fn finish(self) -> Result<Contents> {
        let mut contents = Contents::new();
        for name in self.writer.finalize()?.directory().list_managed_files() {
            if self.directory.exists(&name)? {
                contents.insert(name.clone(), self.directory.atomic_read(&name)?);
            }
        }
        Ok(contents)
    }
}

pub struct TextIndex(Searcher);

impl TextIndex {
    pub fn open(contents: Contents) -> Result<Self> {
        let directory = RamDirectory::create();
        for (name, bytes) in contents {
            directory.atomic_write(&name, &bytes)?;
        }
        let mut index = Index::open(directory)?;
        index.set_tokenizers(analysers()?);
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual);
        Ok(Self(reader.try_into()?.searcher()))
    }

    pub fn text(&self, page: usize) -> Result<String> {
        let stored: TantivyDocument = self.0.doc(DocAddress::new(0, page as u32))?;
        let text = stored.get_first(TEXT).and_then(|value| value.as_str());
        Ok(text.unwrap_or_default().into())
    }

    /// The best pages' numbers, each with the passage that matches best.
    pub fn search(&self, query: &str) -> Result<Vec<(usize, String)>> {
        let query = self.any_of(query)?;
        let mut snippets = SnippetGenerator::create(&self.0, &query, TEXT)?;
        snippets.set_max_num_chars(SNIPPET_LENGTH);
        let best = TopDocs::with_limit(MAX_HITS).order_by_score();
        let describe = |(_, address): (f32, DocAddress)| {
            let page = address.doc_id as usize;
            let text = self.text(page)?;
            let snippet = snippets.snippet(&text);
            // A passage ends with a word, and reads better with the stop that follows it.
            let start = snippet.fragment_range().start;
            Ok((page, one_line(&text[start..], SNIPPET_LENGTH + 20)))
        };
        let found = self.0.search(&query, &best)?;
        found.into_iter().map(describe).collect()
    }

    /// Built from the query's words alone, so that nothing in it is syntax.
    fn any_of(&self, query: &str) -> Result<BooleanQuery> {
        let (query, mut words) = (String::from_iter(query.nfc()), Vec::new());
        let mut analyser = self.0.index().tokenizer_for_field(TEXT)?;
        (analyser.token_stream(&query)).process(&mut |token| words.push(token.text.clone()));
        let mut clauses: Vec<Box<dyn Query>> = Vec::new();
        for (field, weight) in WEIGHTS {
            let terms = Vec::from_iter(words.iter().map(|word| Term::from_field_text(field, word)));
            for term in &terms {
                let word = TermQuery::new(term.clone(), IndexRecordOption::WithFreqs);
                clauses.push(Box::new(BoostQuery::new(Box::new(word), weight)));
            }
            for pair in terms.windows(2) {
                let pair = Box::new(PhraseQuery::new(pair.to_vec()));
                clauses.push(Box::new(BoostQuery::new(pair, weight * PAIR_WEIGHT)));
            }
        }
        Ok(BooleanQuery::union(clauses))
    }
}
