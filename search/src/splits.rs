//! The three splits, disjoint by group. Only `sealed.rs` opens the third.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use vlrig_eval::{Error, Plan, Question, Result};

/// A split's questions, and the shuffled order in which every candidate meets them.
pub struct Split {
    pub name: &'static str,
    pub plan: Plan,
    pub order: Vec<Question>,
}

pub struct Splits {
    pub feedback: Split,
    pub selection: Split,
    pub sealed: Split,
}

impl Splits {
    pub fn new(plan: &Plan, shares: [f64; 3], seed: u64) -> Result<Self> {
        let questions: Vec<_> = plan.questions().cloned().collect();
        if let Some(Question { id, .. }) = questions.iter().find(|it| !it.has_answer()) {
            return Err(Error::Usage(format!(
                "a search needs answers, and the question {id:?} has none; add them, or choose the questions that have one with --ids"
            )));
        }
        let parts = plan.partition(&shares, seed);
        let split = |part, name| {
            let own = questions
                .iter()
                .zip(&parts)
                .filter(|(_, own)| **own == part);
            let mut order: Vec<_> = own.map(|(question, _)| question.clone()).collect();
            if order.is_empty() {
                return Err(Error::Usage(
                    "a search needs at least three videos or groups, one for each split, and copies of a file count as one; give more questions, or a finer `group`".into(),
                ));
            }
            let plan = plan.with_questions(order.clone());
            order.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
            Ok(Split { name, plan, order })
        };
        Ok(Self {
            feedback: split(0, "feedback")?,
            selection: split(1, "selection")?,
            sealed: split(2, "sealed")?,
        })
    }

    pub fn ids(&self) -> Value {
        let ids = |split: &Split| {
            split
                .plan
                .questions()
                .map(|question| question.id.clone())
                .collect::<Vec<_>>()
        };
        json!({ "feedback": ids(&self.feedback), "selection": ids(&self.selection), "sealed": ids(&self.sealed) })
    }
}
