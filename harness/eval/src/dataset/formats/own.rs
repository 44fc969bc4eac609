//! Our own format: `question`, and optional columns.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use vlrig_runtime::Labelling;

use super::whole_file::Numbered;
use super::{Collector, context_columns, media_columns, option_columns, picture_marks, scored};
use crate::dataset::choices::{self, Tie};
use crate::dataset::rows::{Row, plain_id};
use crate::dataset::{Answer, Question, Scorer, evidence, labels};
use crate::error::Result;
use crate::text::{decimal, pattern, quoted};

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    // pandas may write an empty cell as NaN, but that can also be the right option.
    let emptied = row
        .without_nan()
        .and_then(|it| Some((question(&it, found).ok()?, it)));
    let (question, row) = match &emptied {
        Some((question, emptied)) => {
            found.warn(row, "a cell that reads NaN is taken as empty");
            (question.clone(), emptied)
        }
        None => (question(row, found)?, row),
    };
    let doubts = &mut found.doubts;
    if !row.has("id") {
        let other = row.optional(row.either(&["question_id", "qid", "uid", "index"]));
        doubts
            .other_ids
            .extend(other.ok().flatten().map(|id| plain_id(&id).to_owned()));
    }
    if row.optional("group")?.is_some() {
        doubts.grouped.push(found.questions.len());
    }
    match numbered(row, &question).filter(|_| found.scorer.is_none_or(|it| it == Scorer::Choice)) {
        Some(numbered) => doubts.numbered.push(numbered),
        None if !question.has_answer() => {
            _ = doubts
                .first_unanswered
                .get_or_insert_with(|| row.missing("answer"))
        }
        None => {}
    }
    found.add(row, question)
}

fn question(row: &Row, found: &mut Collector) -> Result<Question> {
    let id = match row.has("id") {
        true => row.id("id")?,
        false => (found.questions.len() + 1).to_string(),
    };
    let mut text = row.text("question")?;
    let mut options = choices::unlettered(options(row)?);
    if let Some((stem, written)) = choices::options_in_lines(&text)
        && (options.is_empty() || options == written)
    {
        (text, options) = (stem.to_owned(), written);
    }

    let labelling = labelling(row, &options)?;
    let written = row.value("answer")?;
    if written.is_some_and(|it| it.get("start").is_some()) {
        found.scorer.get_or_insert(Scorer::Span);
    }
    let is_given = written.is_some_and(|it| it.as_str().is_none_or(|text| !text.trim().is_empty()));
    // Where a span is asked for, a start and an end are the answer and not the bounds.
    let [start, end] = context_columns::bound_columns(row);
    let span = match found.scorer == Some(Scorer::Span) && !is_given {
        true => evidence::moment(row, start)?.zip(evidence::moment(row, end)?),
        false => None,
    };
    let typed = match span {
        Some((start, end)) if start < end => Some(Answer::Spans(vec![[start, end]])),
        Some(_) => return Err(row.error(format!("`{end}` is not after `{start}`; correct it"))),
        None if is_given => scored::answer(row, "answer", found.scorer, (&text, &options))?,
        None => {
            if labelling.is_none() && !options.is_empty() {
                choices::check(&options).map_err(|cause| row.error(cause))?;
            }
            Some(hidden_answer(row)?)
        }
    };
    if let (Some(Answer::Choice(letter)), []) = (&typed, &options[..])
        && choices::options_within(&text).len() < 2
    {
        option_columns::check_open(row, &letter.to_string())?;
    }
    let answer = match (typed, &labelling) {
        (Some(typed), _) => typed,
        (_, Some(labelling)) => {
            let labels = true_labels(row, &options)?;
            if labels.len() > labelling.most {
                found.warn(
                    row,
                    "the answer has more labels than `labels` lets a reply name",
                );
            }
            Answer::Labels(labels)
        }
        _ if options.is_empty() => {
            let texts = accepted_texts(row)?;
            let written = choices::options_within(&text).len();
            match *texts[0].as_bytes() {
                [letter @ b'A'..=b'Z']
                    if texts.len() == 1 && written > usize::from(letter - b'A').max(1) =>
                {
                    Answer::Choice(letter.into())
                }
                _ => {
                    option_columns::check_open(row, &texts[0])?;
                    if matches!(texts[0].as_bytes(), [b'A'..=b'E']) {
                        found.warn(row, "the answer is a letter, but no options were found, so the question is read as open; name their columns A, B, ...");
                    }
                    Answer::Texts(texts)
                }
            }
        }
        _ => match choice(row, &options) {
            // The whole file will tell.
            Err(_)
                if position(row, &options).is_some()
                    && found.scorer.is_none_or(|it| it == Scorer::Choice) =>
            {
                Answer::Hidden
            }
            Err(error) => {
                let written = row
                    .optional("answer")
                    .ok()
                    .flatten()
                    .filter(|it| is_letter(it));
                match written.and_then(|it| choices::choose(&it, &options, Tie::Letter).ok()) {
                    Some(letter) => {
                        found.doubts.ties.push(error);
                        Answer::Choice(letter)
                    }
                    None => return Err(error),
                }
            }
            Ok(letter) => {
                found.doubts.has_text_answer |= !row.text("answer").is_ok_and(|it| is_letter(&it));
                Answer::Choice(letter)
            }
        },
    };

    let mut question = Question::new(id, text, answer);
    question.media = media_columns::read(row, &options, found)?;
    let is_encoded = |name: &String| name.len() > 64 && !name.contains(['.', ' ']);
    if !row.has("id") && row.has("image") && question.media.iter().any(is_encoded) {
        return Err(row.error("`image` seems to hold a picture itself, which needs a column `index` too; add it, or name a file"));
    }
    question.options = options;
    question.labelling = labelling;
    question.group = match row.optional("group")? {
        Some(group) => Some(plain_id(&group).to_owned()),
        None => question.media.first().cloned(),
    };
    question.tags = row.list(row.either(&["tags", "tag"]), &[';', '|', '\n', ','])?;
    question.evidence = evidence::read(row, "evidence")?;
    if let (Answer::Spans(spans), []) = (&question.answer, &question.evidence[..]) {
        question.evidence.clone_from(spans);
    }
    if span.is_none() {
        context_columns::read_clip(row, &mut question)?;
    }
    context_columns::prepend_texts(row, &mut question)?;
    number_pictures(&mut question);
    Ok(question)
}

/// A row without an answer gets a reply and no score, unless its answer seems to be misnamed.
pub(super) fn hidden_answer(row: &Row) -> Result<Answer> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"answer|^(?:correct|ground_?truth|gt|gold|expected|reference|solution|target)(?:_|$)|^(?:label|ans|truth)$",
        )
    });
    match row.columns().find(|it| NAME.is_match(it)).filter(|_| !row.has("answer")) {
        Some(column) => Err(row.error(format!(
            "there is no `answer`; rename {} if it holds the answers, or else add an empty `answer` column",
            quoted(column)
        ))),
        None => Ok(Answer::Hidden),
    }
}

fn is_letter(answer: &str) -> bool {
    matches!(answer.as_bytes(), [b'A'..=b'Z'])
}

/// The answer, if it could be the position of one of these sound options.
fn position(row: &Row, options: &[String]) -> Option<usize> {
    choices::check(options).ok()?;
    row.id("answer")
        .ok()?
        .parse()
        .ok()
        .filter(|&it| it <= options.len())
}

fn numbered(row: &Row, question: &Question) -> Option<Numbered> {
    let (stem, options) = match (&question.answer, &question.options[..]) {
        // A whole prompt has an instruction after its options.
        (Answer::Texts(_), []) if !row.has("options") => {
            let (above, instruction) = question.question.rsplit_once('\n')?;
            let (stem, options) = choices::options_in_lines(above.trim_end())?;
            (format!("{stem}\n{instruction}"), options)
        }
        (Answer::Choice(_) | Answer::Hidden, options) => (String::new(), options.to_vec()),
        _ => return None,
    };
    Some(Numbered {
        number: position(row, &options)?,
        refusal: choice(row, &options).err(),
        stem,
        options,
    })
}

/// Here `<image>` may be just text, so it is a mark only if each of several pictures has one.
fn number_pictures(question: &mut Question) {
    let (text, options) = (&mut question.question, &mut question.options);
    let all = options.iter().chain([&*text]);
    let marks: usize = all.map(|it| it.matches(picture_marks::MARK).count()).sum();
    if marks > 1
        && marks == question.media.len()
        && picture_marks::are_interleaved(text, options.iter())
    {
        picture_marks::number([text].into_iter().chain(options));
    }
}

/// The options from a list or from a column each. Unused places may be left blank at the end.
fn options(row: &Row) -> Result<Vec<String>> {
    let column = row.either(&["options", "choices", "candidates"]);
    let mut listed = match row.value(column)? {
        Some(Value::Object(by_letter))
            if by_letter.keys().any(|key| key.eq_ignore_ascii_case("a")) =>
        {
            option_columns::read(&row.inner(by_letter)?)?
        }
        _ => row.items(column, &['\n', '|', ';'])?,
    };
    while listed.pop_if(|option| option.is_empty()).is_some() {}
    let spread = option_columns::read(row)?;
    if listed.len() == 1 {
        return Err(row.error(format!(
            "`{column}` holds the one option {}; give a list, or put `|` between options",
            quoted(&listed[0])
        )));
    }
    match (listed.is_empty(), spread.is_empty()) {
        (true, _) => Ok(spread),
        (false, false) if listed != spread => Err(row.error(format!(
            "`{column}` and the columns A, B, ... give different options; keep one of them"
        ))),
        _ => Ok(listed),
    }
}

fn choice(row: &Row, options: &[String]) -> Result<char> {
    let answer = match row.value("answer")? {
        Some(Value::Array(_)) => match &row.list("answer", &[])?[..] {
            [answer] => answer.clone(),
            _ => {
                return Err(row.error(
                    "a lettered question takes one answer; for several, add a `noun` column",
                ));
            }
        },
        _ => row.text("answer")?,
    };
    choices::choose(&answer, options, Tie::Refuse).map_err(|cause| row.error(cause))
}

fn accepted_texts(row: &Row) -> Result<Vec<String>> {
    // An answer such as "[1, 2]" is text: in a cell, only quoted items make a list.
    let texts = match row
        .value("answer")?
        .and_then(|value| value.as_str())
        .map(str::trim)
    {
        Some(text) if !row.is_text || text.starts_with('[') && !text.contains(['"', '\'']) => {
            vec![row.text("answer")?]
        }
        // A spreadsheet writes 2.5 as 2,5 in many countries.
        Some(text) if text.contains(',') && decimal(text).is_some() => {
            vec![text.replace(',', "."), text.into()]
        }
        Some(text) if is_formula(text) => row.list("answer", &[])?,
        _ => row.list("answer", &['|'])?,
    };
    match texts.is_empty() {
        true => Err(row.missing("answer")),
        false => Ok(texts),
    }
}

/// Whether the bars in a cell are those of `|x|`, `P(A|B)` or `a || b`, which separate nothing.
fn is_formula(text: &str) -> bool {
    static ANY: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\||[(\[{⟨][^)\]}⟩]*\|[^(\[{⟨]*[)\]}⟩]"));
    static PAIRED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\|(?:\pL|[^|]*[-+][^|\pL]*\pL?)\|$|\|\||(?:[=<>≤≥]|\s[-+*/])\s*\||\|\s*(?:[=<>≤≥^]|[-+*/](?:\s|\pL\b))",
        )
    });
    ANY.is_match(text) || text.matches('|').count().is_multiple_of(2) && PAIRED.is_match(text)
}

fn labelling(row: &Row, options: &[String]) -> Result<Option<Labelling>> {
    let Some(noun) = row.optional("noun")? else {
        return Ok(None);
    };
    if options.is_empty() || options.iter().any(String::is_empty) {
        return Err(
            row.error("a question with a `noun` needs its labels in `options`, none of them empty")
        );
    }
    let written = row.list("labels", &[])?.join("-");
    let range = if written.is_empty() { "1" } else { &written };
    let (fewest, most) = (range.split_once(['-', '–']))
        .or_else(|| range.split_once(" to "))
        .unwrap_or((range, range));
    let count = |text: &str| plain_id(text.trim()).parse::<usize>().ok();
    match (count(fewest), count(most)) {
        (Some(fewest), Some(most)) if (1..=most.min(options.len())).contains(&fewest) => {
            let most = most.min(options.len());
            Ok(Some(Labelling { noun, fewest, most }))
        }
        _ => Err(row.error(format!(
            "`labels` is {}; give how many of the {} options a reply names, such as 1 or \"1 to 3\"",
            quoted(range),
            options.len()
        ))),
    }
}

fn true_labels(row: &Row, options: &[String]) -> Result<Vec<String>> {
    let labels = labels::read(row, "answer", options)?;
    match labels::first_unknown(&labels, options) {
        Some(label) => Err(row.error(format!(
            "the label {} is not among the options; spell it as they do, or add it to them",
            quoted(label)
        ))),
        None => Ok(labels),
    }
}
