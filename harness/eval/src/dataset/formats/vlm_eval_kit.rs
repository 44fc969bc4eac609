//! VLMEvalKit's tables: `index`, `question`, `answer`, and pictures in `image` or at `image_path`.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Collector, media_name, named_tags, option_columns, picture_marks, scored};
use crate::dataset::benchmarks::Benchmark;
use crate::dataset::choices::{self, Tie};
use crate::dataset::inline::{self, Inline};
use crate::dataset::rows::{Row, plain_id};
use crate::dataset::{Answer, Question, Scorer};
use crate::error::Result;
use crate::text::quoted;

/// Up to this length, `image` is the index of the row whose pictures this one shares.
const MAX_REFERENCE_LENGTH: usize = 64;
/// No file's name is longer.
const MAX_PATH_LENGTH: usize = 4096;
const TAGS: [(&str, &str); 6] = [
    ("category", "category"),
    ("l2-category", "l2_category"),
    ("task", "task"),
    ("type", "question_type"),
    ("source", "data_source"),
    ("area", "area"),
];

/// Some of these files have an `id` too, as ours do. Their names or their pictures tell them apart.
pub(super) fn is_its_row(row: &Row) -> bool {
    let is_inline = || image_cell(row).is_ok_and(|cell| cell.len() > MAX_PATH_LENGTH);
    let has_pictures = row.has(inline::COLUMN) || row.has("image_path");
    let is_known = || Benchmark::of(row.place.file).is_some();
    row.has("index") && has_pictures && (!row.has("id") || is_known() || is_inline())
}

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    let benchmark = Benchmark::of(row.place.file);
    found.scorer = found.scorer.or(benchmark.map(|it| it.scorer));
    let (id, cell) = (row.id("index")?, image_cell(row)?);
    let is_empty = inline::texts(cell).is_empty();
    if is_empty && row.has(inline::COLUMN) {
        if found.published || benchmark.is_some_and(|it| it.needs_pictures) {
            found.warn(
                row,
                "`image` is empty, so the row is skipped, as it is in published scores",
            );
            return Ok(());
        }
        if row.list("image_path", &[])?.is_empty() {
            found.warn(
                row,
                "`image` is empty, so the question is asked without a picture",
            );
            found.without_picture += 1;
        }
    }
    let is_scrambled = benchmark.is_some_and(|it| it.is_scrambled) && row.has("canary");
    let plain = |text: String| match is_scrambled {
        true => unscrambled(row, &text),
        false => Ok(text),
    };

    let prompt = benchmark.map_or("question", |it| it.prompt);
    let prompt = row.either(&[prompt, "question"]);
    if found.skips(row, prompt)? {
        return Ok(());
    }
    let mut text = plain(row.text(prompt)?)?;
    let (mut hint, mut options) = (row.optional("hint")?, options(row)?);
    if let Some(indices) = row.value("visual_indices")?.filter(|_| !found.published) {
        picture_marks::insert(&mut text, &indices.to_string());
    }
    if found.published || !picture_marks::are_interleaved(&text, hint.iter().chain(&options)) {
        text = text.replace(picture_marks::MARK, "").trim().to_owned();
    }
    if choices::options_within(&text).len() >= options.len()
        && options.iter().all(|option| text.contains(option))
    {
        options.clear();
    }
    if !found.published {
        picture_marks::number(hint.iter_mut().chain([&mut text]).chain(&mut options));
    }

    let column = match found.scorer {
        Some(Scorer::Choice) if row.has("mcq_gt") => "mcq_gt",
        _ => row.either(&["answer", "gt"]),
    };
    // An unknown benchmark may write its options into the question too.
    let is_lettered = || choices::options_within(&text).len() > 1 && is_letter(row, column);
    let scorer = found.scorer.or(is_lettered().then_some(Scorer::Choice));
    let typed = match row.has(column) {
        true => scored::answer(row, column, scorer, (&text, &options))?,
        false => Some(super::own::hidden_answer(row)?),
    };
    let answer = match typed {
        Some(answer) => answer,
        None if options.is_empty() => {
            if found.scorer.is_none() {
                option_columns::check_open(row, &accepted(row, column)?[0])?;
                found.warn(row, "an open question is right only if the reply equals its answer; choose how to score it with --scorer");
            }
            let texts = accepted(row, column)?.into_iter().map(plain);
            Answer::Texts(texts.collect::<Result<_>>()?)
        }
        // VLMEvalKit leaves an empty option out, so no reply can choose it.
        None => match found.published_choice(row, column, &options, Tie::Letter)? {
            Answer::Choice(letter) if options[usize::from(letter as u8 - b'A')].is_empty() => found
                .unlisted(
                    row,
                    letter.into(),
                    format!("option {letter} is empty; fill it in"),
                ),
            answer => answer,
        },
    };

    let mut question = Question::new(id, text, answer);
    if matches!(
        question.answer,
        Answer::Choice(_) | Answer::Unlisted(_) | Answer::Hidden
    ) {
        question.options = options;
    }
    if let Some(hint) = hint {
        question.question = format!("Hint: {hint}\n{}", question.question);
    }
    let is_spar = found.scorer == Some(Scorer::Spar);
    if is_spar {
        let instructions = spar_instructions(&row.text("task")?, &question);
        question.question += &instructions;
    }
    question.tags = named_tags(row, &TAGS)?;
    question
        .tags
        .retain(|tag| !(is_spar && tag.starts_with("task:")));
    if is_empty {
        let paths = row.list("image_path", &[])?;
        question.media = paths.iter().map(|path| media_name(path)).collect();
    } else if cell.len() <= MAX_REFERENCE_LENGTH {
        let place = found.questions.len();
        found.references.push((place, plain_id(cell).into()));
    } else {
        question.media = note_pictures(row, cell, &mut found.inline)?;
    }
    question.group = question.media.first().cloned();
    found.add(row, question)
}

/// Gives each row that refers to another that row's pictures. It may come later in the file.
pub(super) fn resolve_references(found: &mut Collector) -> Result<()> {
    if found.references.is_empty() {
        return Ok(());
    }
    let owners = (found.questions.iter().enumerate()).filter(|(_, it)| !it.media.is_empty());
    let owners: HashMap<_, _> = owners.map(|(at, it)| (it.id.clone(), at)).collect();
    for (place, index) in &found.references {
        let Some(&owner) = owners.get(index) else {
            return Err(found.places[&found.questions[*place].id].error(format!(
                "`image` is {}, which is neither base64 nor the index of a row that holds a picture; \
                 name files in a column `image_path`",
                quoted(index)
            )));
        };
        let media = found.questions[owner].media.clone();
        let question = &mut found.questions[*place];
        question.group = question.group.take().or(media.first().cloned());
        question.media = media;
    }
    Ok(())
}

/// Without a copy, as it may be very long.
fn image_cell<'r>(row: &'r Row) -> Result<&'r str> {
    match row.value(inline::COLUMN)? {
        None => Ok(""),
        Some(Value::String(text)) => Ok(text.trim()),
        Some(_) => Err(not_a_table(row)),
    }
}

fn not_a_table(row: &Row) -> crate::Error {
    row.error(
        "pictures under `image` are read only from a TSV or CSV file in UTF-8 on disk; \
         save it so, or name files in a column `image_path`",
    )
}

fn note_pictures(row: &Row, cell: &str, all: &mut HashMap<String, Inline>) -> Result<Vec<String>> {
    let picture = Inline {
        file: row.place.file.into(),
        line: row.place.number,
        row: row.bookmark.ok_or_else(|| not_a_table(row))?,
    };
    let names: Vec<_> = inline::texts(cell).into_iter().map(inline::name).collect();
    for name in &names {
        all.entry(name.clone()).or_insert_with(|| picture.clone());
    }
    Ok(names)
}

fn options(row: &Row) -> Result<Vec<String>> {
    let mut options = option_columns::read(row)?;
    if options.is_empty() {
        options = row.items(row.either(&["options", "choices", "candidates"]), &[])?;
        // A cell that is no list repeats options from the question.
        if options.len() == 1 {
            options.clear();
        }
    }
    Ok(choices::unlettered(options))
}

fn is_letter(row: &Row, column: &str) -> bool {
    (row.text(column)).is_ok_and(|text| matches!(text.as_bytes(), [b'A'..=b'Z']))
}

/// The answer, which may be a list of quoted texts, and its alternatives.
fn accepted(row: &Row, column: &str) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for column in [column, "alternative_gt_answers", "answer_eval"] {
        let is_answer = texts.is_empty();
        match row.value(column)? {
            Some(Value::String(text)) if is_answer && !text.contains(['"', '\'']) => {
                texts.extend(row.optional(column)?);
            }
            // A list of objects, such as ranges, is for a judge to read as it stands.
            _ => match row.list(column, &[]) {
                Ok(items) => texts.extend(items),
                Err(_) => texts.extend(row.optional(column)?),
            },
        }
        if texts.is_empty() {
            return Err(row.missing(column));
        }
    }
    let mut seen = HashSet::new();
    texts.retain(|text| seen.insert(text.clone()));
    Ok(texts)
}

/// SPAR-Bench's rows leave it to the evaluator to say what form the reply takes.
fn spar_instructions(task: &str, question: &Question) -> String {
    let grid = match task {
        "position_matching" | "camera_motion_infer" => {
            "\nBox coordinates run from 0 to 1000, starting at the picture's top left corner."
        }
        _ => "",
    };
    let form = match question.answer {
        Answer::Choice(_) if question.options.is_empty() => "\nReply with the option's letter.",
        Answer::Measure(_) => "\nReply with one number.",
        _ => "",
    };
    format!("{grid}{form}")
}

/// The publisher's scheme: base64 of the text, XORed with the SHA-256 of the row's `canary`.
fn unscrambled(row: &Row, text: &str) -> Result<String> {
    let key = Sha256::digest(row.text("canary")?);
    let bytes = BASE64_STANDARD.decode(text).ok();
    let bytes =
        bytes.map(|it| Vec::from_iter(it.iter().zip(key.iter().cycle()).map(|(a, b)| a ^ b)));
    bytes.and_then(|it| String::from_utf8(it).ok()).ok_or_else(|| {
        row.error(format!(
            "{} is not scrambled with the row's `canary`; remove that column if the texts are plain",
            quoted(text)
        ))
    })
}
