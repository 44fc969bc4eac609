//! What a scorer needs of a row, in any format: a typed answer, a task, and sets of rows.

use serde::Deserialize;
use serde_json::Value;

use crate::dataset::choices::{self, Tie};
use crate::dataset::question::whole;
use crate::dataset::rows::{Row, plain_id, scalar};
use crate::dataset::{Answer, Boxes, Question, Scorer, Task, boxes, evidence, motion};
use crate::error::Result;
use crate::text::{decimal, quoted};

/// The answer in `column`, unless the scorer takes it as the format gives it.
pub fn answer(
    row: &Row,
    column: &str,
    scorer: Option<Scorer>,
    (question, options): (&str, &[String]),
) -> Result<Option<Answer>> {
    let read = |wanted: &str, parse: &dyn Fn(&str) -> Option<Answer>| {
        let text = row.text(column)?;
        parse(&text).map(Some).ok_or_else(|| {
            row.error(format!(
                "`{column}` is {}; give {wanted}, or choose another --scorer",
                quoted(&text)
            ))
        })
    };
    let letter = || match options {
        [] => read("an option's letter", &|text| letter(text, question)),
        _ => Ok(None),
    };
    match scorer {
        Some(Scorer::Ap) => Ok(Some(Answer::Boxes(true_boxes(row, column)?))),
        Some(Scorer::Count) => read("a whole number, such as 12", &count),
        Some(Scorer::YesNo | Scorer::Hallusion) => read("yes or no", &yes_or_no),
        Some(Scorer::Choice | Scorer::Grounded) => letter(),
        Some(Scorer::Span) => match evidence::read(row, column)? {
            spans if !spans.is_empty() && spans.iter().all(|[start, end]| start < end) => {
                Ok(Some(Answer::Spans(spans)))
            }
            _ => Err(row.error(format!(
                "`{column}` has no start and end; write it as 12.5-18, or choose another --scorer"
            ))),
        },
        Some(Scorer::Spar) => match row.text("task")?.to_lowercase() {
            task if task.starts_with("view_change") => {
                read("motions such as move_left:0.3,rotate_up:15", &|text| {
                    motion::parse(text).map(Answer::Motion)
                })
            }
            task if task.contains("_prediction") => read("a number, such as 2.5", &|text| {
                decimal(text).map(Answer::Measure)
            }),
            _ => letter(),
        },
        _ => Ok(None),
    }
}

/// The answer to a question whose options are part of its text.
fn letter(answer: &str, question: &str) -> Option<Answer> {
    let letter = match *answer.as_bytes() {
        [letter] if letter.is_ascii_alphabetic() => char::from(letter.to_ascii_uppercase()),
        _ => choices::choose(answer, &choices::options_within(question), Tie::Letter).ok()?,
    };
    Some(Answer::Choice(letter))
}

/// A spreadsheet may write 12 as 12.0 or 1.2E+01, but 1.000 could be a thousand.
fn count(text: &str) -> Option<Answer> {
    let number = decimal(text).filter(|_| !text.ends_with(".000"))?;
    whole(number).map(Answer::Count)
}

fn yes_or_no(text: &str) -> Option<Answer> {
    match plain_id(text).trim_end_matches('.').to_lowercase().as_str() {
        "yes" | "true" | "1" => Some(Answer::YesNo(true)),
        "no" | "false" | "0" => Some(Answer::YesNo(false)),
        _ => None,
    }
}

/// A JSON list, or a cell that holds one.
fn json_list(row: &Row, column: &str, example: &str) -> Result<Vec<Value>> {
    let value = row.value(column)?.ok_or_else(|| row.missing(column))?;
    let list = match value {
        Value::String(text) => serde_json::from_str(text),
        other => Vec::deserialize(other),
    };
    list.map_err(|cause| {
        row.error(format!(
            "`{column}` is no JSON list ({cause}); write it as {example}"
        ))
    })
}

fn true_boxes(row: &Row, column: &str) -> Result<Boxes> {
    const EXAMPLE: &str =
        r#"[[x1, y1, x2, y2]] or [{"bbox_2d": [x1, y1, x2, y2], "label": "cat"}], on 0-1000"#;
    let field =
        |object: &Value, names: &[&str]| names.iter().find_map(|it| object.get(it).cloned());
    let listed = json_list(row, column, EXAMPLE)?;
    let mut truth = Boxes {
        classes: Vec::new(),
        objects: Vec::new(),
    };
    if row.value("dataset_classes")?.is_some() {
        let classes = json_list(row, "dataset_classes", r#"[{"name": "cat"}]"#)?;
        let name = |class: &Value| scalar(class.get("name").unwrap_or(class));
        truth.classes = classes.iter().filter_map(name).collect();
    } else if let Some(class) = row
        .optional("category_id")?
        .or(row.optional("category_name")?)
    {
        truth.classes.push(plain_id(&class).into());
    } else if !listed.is_empty() && listed.iter().all(Value::is_array) {
        truth.classes.push(String::new());
    }
    for object in &listed {
        let refuse = |cause: &str| {
            let object = quoted(&object.to_string());
            row.error(format!("`{column}` holds {object}, which {cause}"))
        };
        let corners = field(object, &["bbox_norm1k", "bbox_2d"]);
        let corners = Deserialize::deserialize(corners.as_ref().unwrap_or(object))
            .map_err(|_| refuse(&format!("is no box; write it as {EXAMPLE}")))?;
        let label = field(object, &["category_name", "label"]);
        let label = label.as_ref().and_then(scalar).unwrap_or_default();
        let class = (truth.class_of(&label))
            .ok_or_else(|| refuse("has no class of `dataset_classes`; add it there"))?;
        truth
            .objects
            .extend(boxes::clip_box(corners).map(|it| (class, it)));
    }
    Ok(truth)
}

/// A row with nothing to find does not show that the dataset's boxes have no labels, and its false
/// detections would otherwise count for no class.
pub fn share_unnamed_class(questions: &mut [Question]) {
    let is_unnamed = |it: &Question| matches!(&it.answer, Answer::Boxes(it) if it.classes == [""]);
    if !questions.iter().any(is_unnamed) {
        return;
    }
    for question in questions {
        if let Answer::Boxes(Boxes { classes, objects }) = &mut question.answer
            && classes.is_empty()
            && objects.is_empty()
        {
            classes.push(String::new());
        }
    }
}

/// Gives a question its scorer, if its answer suits that, and what else the scorer reads.
pub fn complete(row: &Row, question: &mut Question, scorer: Scorer) -> Result<()> {
    let suits = match (&question.answer, scorer) {
        (Answer::Hidden, _) => true,
        (Answer::Choice(_) | Answer::Unlisted(_), Scorer::Grounded) => true,
        (answer, Scorer::Span | Scorer::Grounded) => {
            matches!(answer, Answer::Spans(_)) && scorer == Scorer::Span
        }
        (Answer::Spans(_), _) => false,
        (_, Scorer::Exact) => true,
        (Answer::Choice(_), Scorer::Choice | Scorer::Spar) => true,
        (Answer::Choice(_) | Answer::Texts(_), _) => scorer.needs_judge(),
        (Answer::Labels(_), _) => false,
        _ => true,
    };
    if !suits {
        return Err(row.error(format!(
            "the scorer {scorer} cannot score this kind of question; choose another --scorer"
        )));
    }
    let task = |name| Task { name, seen: false };
    match scorer {
        Scorer::Span => question.question += "\nReply with the start and the end, in seconds.",
        Scorer::Grounded if question.evidence.is_empty() => {
            return Err(row.error("the scorer grounded needs the times that show the answer; add `evidence`, or choose another --scorer"));
        }
        Scorer::Grounded => {
            question.question += "\nAfter the letter, give the start and the end of the part that shows it, in seconds."
        }
        Scorer::Ap => question.task = row.optional("domain")?.map(task),
        Scorer::Spar => question.task = Some(task(row.text("task")?)),
        Scorer::Hallusion => {
            let [set, figure, asked] = hallusion_numbers(row, &question.id)?;
            let set = format!("{}/{set}", row.optional("l2_category")?.unwrap_or_default());
            question.sets = vec![
                format!("{set}/figure {figure}"),
                format!("{set}/question {asked}"),
            ];
            question.group = Some(set);
        }
        _ => {}
    }
    question.scorer = Some(scorer);
    Ok(())
}

/// The numbers of a row's set, figure and question, from their columns or else from its id.
fn hallusion_numbers(row: &Row, id: &str) -> Result<[String; 3]> {
    if row.has("set_id") {
        return Ok([
            row.id("set_id")?,
            row.id("figure_id")?,
            row.id("question_id")?,
        ]);
    }
    match Vec::from_iter(id.split('_'))[..] {
        [_, _, _, set, figure, question, ..] => Ok([set, figure, question].map(String::from)),
        _ => Err(row.error(format!(
            "the id {} does not tell its set, figure and question as its parts 4 to 6 between underscores; \
             add the columns `set_id`, `figure_id` and `question_id`, or give --scorer yes-no",
            quoted(id)
        ))),
    }
}
