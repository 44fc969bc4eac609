use std::collections::BTreeSet;

use super::super::MAX_SECONDS;
use super::super::plan::SLOT_SECONDS;
use super::*;

/// A shot or an inset with a word, as a viewer meets it.
struct Seen {
    frames: Range<u32>,
    subject: Option<&'static str>,
    mark: Mark,
    is_inset: bool,
}

fn watch(plan: &Plan) -> Vec<Seen> {
    let mut seen = Vec::new();
    for shot in &plan.shots {
        let start = shot.frames.start;
        seen.extend(shot.mark.map(|mark| Seen {
            frames: shot.frames.clone(),
            subject: shot.subject.map(|subject| subject.name),
            mark,
            is_inset: false,
        }));
        seen.extend(shot.insets.iter().map(|inset| Seen {
            frames: start + inset.frames.start..start + inset.frames.end,
            subject: Some(inset.subject.name),
            mark: inset.mark,
            is_inset: true,
        }));
    }
    seen.sort_by_key(|it| it.frames.start);
    seen
}

fn sized(seconds: u32, questions: u32) -> Recipe {
    Recipe {
        seconds,
        questions,
        ..Recipe::default()
    }
}

fn only<T>(items: impl Iterator<Item = T>) -> T {
    let mut items = Vec::from_iter(items);
    assert_eq!(items.len(), 1);
    items.remove(0)
}

/// Follows a question's text through the video, with no look at its evidence.
fn solve<'a>(needle: &Needle, seen: &'a [Seen], cues: &[Cue]) -> &'a Seen {
    let names = |text: &str, name: &str| text.contains(&format!("the {name}"));
    let is_named = |it: &&Seen| it.subject.is_some_and(|name| names(&needle.question, name));
    let showing = |first: u32, last: u32| {
        only(
            seen.iter()
                .filter(|it| it.frames.contains(&first) && it.frames.contains(&last)),
        )
    };
    match needle.tags[..] {
        ["subject" | "inset"] => only(seen.iter().filter(is_named)),
        ["after"] => {
            let cut = only(seen.iter().filter(is_named)).frames.end;
            showing(cut, cut)
        }
        ["subtitle"] => {
            let topic = only(TOPICS.into_iter().filter(|it| names(&needle.question, it)));
            let cue = only(cues.iter().filter(|cue| names(&cue.text, topic)));
            showing(cue.frames.start, cue.frames.end)
        }
        _ => {
            let fields = needle.question.split(|it: char| !it.is_ascii_digit());
            let fields = fields.filter_map(|field| field.parse::<u32>().ok());
            let frame = FPS * fields.fold(0, |total, field| total * 60 + field);
            showing(frame - 2, frame + 2)
        }
    }
}

#[test]
fn each_question_leads_to_its_needle_at_any_allowed_size() {
    let crowded = (10..220)
        .chain([MAX_SECONDS])
        .map(|it| (it, it / SLOT_SECONDS));
    let roomy = [(900, 1), (900, 6), (900, 20), (3600, 48), (MAX_SECONDS, 6)];
    for (seconds, questions) in crowded.chain(roomy) {
        let alone = Kind::ALL.map(|kind| vec![kind]);
        for kinds in alone.into_iter().chain([Kind::ALL.into()]) {
            if check(&kinds, questions).is_err() {
                continue;
            }
            let plan = draw(&sized(seconds, questions), &kinds, seconds);
            let mut reached = 0;
            for shot in &plan.shots {
                let length = shot.frames.end - shot.frames.start;
                assert_eq!(shot.frames.start, reached);
                assert_eq!(shot.mark.is_some(), shot.insets.is_empty());
                assert!(shot.mark.is_none() || (MIN_SHOT..=MAX_SHOT).contains(&length));
                assert!(shot.insets.iter().all(|inset| inset.frames.end < length));
                reached = shot.frames.end;
            }
            assert_eq!(reached, seconds * FPS);
            assert!(!plan.cues.is_empty());

            let seen = watch(&plan);
            assert!(seen.is_sorted_by(|a, b| a.frames.end <= b.frames.start));
            assert_eq!(plan.needles.len(), questions as usize);
            for needle in &plan.needles {
                let found = solve(needle, &seen, &plan.cues);
                assert_eq!(found.frames, needle.frames, "{}", needle.question);
                assert!(found.mark == needle.options[needle.answer]);
                assert_eq!(found.is_inset, needle.tags == ["inset"]);
                assert!(kinds.iter().any(|kind| needle.tags == [kind.name()]));
            }
        }
    }
}

#[test]
fn each_option_is_on_screen_once_and_a_cut_changes_the_word() {
    for (video, questions) in (0..200).zip([6, 20].into_iter().cycle()) {
        let plan = draw(&sized(900, questions), &Kind::ALL, video);
        let seen = watch(&plan);
        for option in plan.needles.iter().flat_map(|needle| &needle.options) {
            assert_eq!(seen.iter().filter(|it| it.mark == *option).count(), 1);
        }
        let is_new = |pair: &[Shot]| pair[0].mark.is_none() || pair[0].mark != pair[1].mark;
        assert!(plan.shots.windows(2).all(is_new));
    }
}

/// Each rule is tried on 6,000 questions, where chance is 1,500 with a deviation of 34.
#[test]
fn neither_an_option_nor_its_place_gives_the_answer_away() {
    let mut right = [0; 4];
    for video in 0..1000 {
        let plan = draw(&Recipe::default(), &Kind::ALL, video);
        let seen = watch(&plan);
        for needle in &plan.needles {
            let place = |&i: &usize| seen.iter().position(|it| it.mark == needle.options[i]);
            let guesses = [
                Some(0),
                (0..4).min_by_key(|&i| needle.options[i].to_string()),
                (0..4).min_by_key(place),
                (0..4).max_by_key(place),
            ];
            for (count, guess) in right.iter_mut().zip(guesses) {
                *count += usize::from(guess == Some(needle.answer));
            }
        }
    }
    assert!(right.iter().all(|n| n.abs_diff(1500) < 120), "{right:?}");
}

#[test]
fn by_default_an_even_pool_misses_most_needles_among_hundreds_of_shots() {
    let recipe = Recipe::default();
    let pool = Vec::from_iter((0..128).map(|step| step * recipe.seconds * FPS / 128));
    let (mut hits, mut wordings) = (0, BTreeSet::new());
    for video in 0..100 {
        let plan = draw(&recipe, &Kind::ALL, video);
        assert!(plan.shots.len() > 200 && plan.cues.len() > 100);
        let subjects = watch(&plan).into_iter().filter_map(|it| it.subject);
        assert_eq!(subjects.count(), MAX_DISTINCT);
        for take in plan.shots.iter().filter(|shot| shot.mark.is_none()) {
            assert!(take.frames.len() as u32 > 100 * FPS && take.insets.len() == 4);
        }
        for needle in &plan.needles {
            hits += usize::from(pool.iter().any(|frame| needle.frames.contains(frame)));
            wordings.extend(needle.about.map(|about| needle.question.replace(about, "")));
        }
    }
    assert!(hits < 300, "{hits} of 600");
    assert_eq!(wordings.len(), 8);
}

#[test]
fn a_row_has_its_tag_its_phrase_and_a_window_of_only_its_own_frames() {
    let plan = draw(&sized(900, 5), &Kind::ALL, 0);
    let record = plan.record("key");
    for (index, tag) in ["subject", "inset", "after", "subtitle", "time"]
        .into_iter()
        .enumerate()
    {
        let (row, needle) = (&record["qa"][index], &plan.needles[index]);
        assert_eq!(row["question_type"], serde_json::json!([tag]));
        let about = row.get("about").and_then(|about| about.as_str());
        assert_eq!(about.is_none(), ["after", "time"].contains(&tag));
        assert!(about.is_none_or(|about| needle.question.contains(about)));
        let [start, end] = [0, 1].map(|side| row["window_s"][side].as_f64().unwrap());
        let inside = (0..900 * FPS).filter(|&it| (start..=end).contains(&(f64::from(it) / 5.0)));
        assert!(inside.eq(needle.frames.clone()));
    }
}

#[test]
fn the_order_of_the_kinds_and_their_repeats_change_nothing() {
    let record = |kinds: &[Kind]| draw(&Recipe::default(), kinds, 0).record("key");
    assert_eq!(
        record(&[Kind::Time, Kind::Inset, Kind::Time]),
        record(&[Kind::Inset, Kind::Time])
    );
    assert!(check(&[], 1).is_err());
}
