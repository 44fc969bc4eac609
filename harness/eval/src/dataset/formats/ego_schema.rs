//! EgoSchema: `questions.json`, with the 500 public answers in a file beside it, or lmms-eval's table.

use std::collections::HashMap;

use super::Collector;
use super::odd_rows::{at_position, five_options};
use crate::dataset::rows::{self, Row};
use crate::dataset::{Answer, Question, choices};
use crate::error::Result;

const ANSWERS: &str = "subset_answers.json";

pub(super) fn read<'a>(row: &Row<'a>, found: &mut Collector<'a>) -> Result<()> {
    if found.skips(row, "question")? {
        return Ok(());
    }
    let id = row.id(row.either(&["q_uid", "video_idx"]))?;
    let options = match row.has("option") {
        true => choices::unlettered(row.items("option", &[])?),
        false => five_options(row, "option_")?,
    };
    let column = row.either(&["answer", "correct_answer"]);
    let answer = match row.optional(column)? {
        Some(_) => at_position(row, column, &options)?,
        None => match public_answers(row, found)?.get(&id) {
            None => Answer::Hidden,
            Some(&position) if position < 5 => Answer::Choice(choices::letter(position)),
            Some(position) => return Err(row.error(format!("{ANSWERS} gives it the answer {position}, which is not from 0 to 4; download it again"))),
        },
    };
    let mut question = Question::new(&id, row.text("question")?, answer);
    question.options = options;
    question.media = vec![format!("{id}.mp4")];
    question.group = Some(id);
    found.add(row, question)
}

fn public_answers<'f>(row: &Row, found: &'f mut Collector) -> Result<&'f HashMap<String, usize>> {
    if found.public_answers.is_none() {
        let file = row.place.file.with_file_name(ANSWERS);
        found.public_answers = file.is_file().then(|| rows::read_json(&file)).transpose()?;
    }
    Ok(found.public_answers.get_or_insert_default())
}
