//! From a reply to its line in a run: by the rules, and then by the judge where there is need.

use serde_json::Value;
use vlrig_models::Engine;
use vlrig_runtime::Status;

use super::plan::Plan;
use super::record::{ItemResult, Line, Trace};
use crate::dataset::question::{counted, span_text};
use crate::dataset::{Answer, Question, Scorer};
use crate::error::{Error, Result};
use crate::scoring::judge::{CORRECT, Judge, NONE};
use crate::scoring::span::MIN_IOP;
use crate::scoring::{BoxScores, Grading, Predicted, average_precision};

pub struct Grader {
    grading: Grading,
    judge: Option<Judge>,
}

impl Grader {
    /// This loads nothing and opens no connection.
    pub fn new(plan: &Plan, engine: Option<&Engine>) -> Result<Self> {
        plan.check_judge()?;
        let open = |name| match engine {
            Some(engine) => Judge::open(engine, name),
            None => Err(Error::Usage(format!(
                "the judge {name} needs an engine; call rescore_with"
            ))),
        };
        Ok(Self {
            grading: plan.grading.clone(),
            judge: plan.judge().map(open).transpose()?,
        })
    }

    pub fn without_judge(plan: &Plan) -> Self {
        Self {
            grading: plan.grading.clone(),
            judge: None,
        }
    }

    /// Whether a judge would be asked about a reply of which the rules made `result`.
    pub fn wants_judge(&self, question: &Question, result: &ItemResult, reply: &str) -> bool {
        if question.needs_judge() {
            return result.prediction.is_some();
        }
        let is_open = self.grading.judge_all || result.prediction.is_none();
        question.judge_can_read() && is_open && !reply.trim().is_empty()
    }

    /// If the judge gives no verdict the item fails, and is marked so that its reply is kept.
    pub fn line(&self, question: &Question, status: Status, trace: Trace) -> Line<ItemResult> {
        let mut line = self.judged(question, status, trace);
        let Line { result, trace } = &mut line;
        if let Some(reply) = (trace.reply.as_ref())
            .filter(|_| result.status == Status::Ok && question.asks_for_span())
        {
            result.span = question.span_in(reply, &trace.details);
            let overlap = question.overlap(result.span);
            if question.scorer == Some(Scorer::Span) {
                result.prediction = result.span.map(|it| Predicted::One(span_text(it)));
                result.score = Some(overlap.iou);
            } else if overlap.iop < MIN_IOP {
                result.score = Some(0.0);
            }
        }
        result.score.take_if(|_| !question.has_answer());
        line
    }

    fn judged(&self, question: &Question, status: Status, trace: Trace) -> Line<ItemResult> {
        let result = ItemResult::graded(question, status, trace.reply.as_deref());
        let mut line = Line { result, trace };
        let Line { result, trace } = &mut line;
        let Some(reply) = trace.reply.as_deref().filter(|_| status == Status::Ok) else {
            return line;
        };
        if self.grading.published {
            let score;
            (result.prediction, score) = question.graded_as_published(reply);
            result.score = Some(score);
        }
        if let Answer::Boxes(truth) = &question.answer {
            let details = match self.grading.box_scores {
                BoxScores::Tools => &trace.details,
                BoxScores::Constant => &Value::Null,
            };
            if let Some(boxes) = truth.detections(reply, details) {
                result.prediction = Some(Predicted::One(counted(boxes.len())));
                result.score = Some(average_precision::of_one(truth, &boxes));
                result.boxes = boxes;
            }
        }

        let is_wanted = self.wants_judge(question, result, reply);
        let Some(judge) = self.judge.as_ref().filter(|_| is_wanted) else {
            return line;
        };
        match judge.judge(question, reply) {
            Ok(judgement) => {
                let verdict = judgement.verdict;
                if question.needs_judge() {
                    result.score = Some(f64::from(verdict == CORRECT));
                } else {
                    result.prediction = (verdict != NONE).then(|| Predicted::One(verdict.clone()));
                    result.score = Some(question.score(result.prediction.as_ref()));
                }
                (result.verdict, trace.judgement) = (Some(verdict), Some(judgement.text));
            }
            Err(cause) => {
                *result = ItemResult::graded(question, Status::Failed, None);
                (result.unjudged, trace.error) = (true, Some(cause));
            }
        }
        line
    }
}
