//! VLMEvalKit's tables.

use std::fs::{self, File};

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use vlrig_eval::dataset::{Dataset, Format, Selection};
use vlrig_eval::{Answer, EvalOptions, Plan, ReportOptions, Run, Scorer, report, rescore};

use crate::common::{Folder, assert_starts, dataset, refusal, stored};

/// A PNG of its own for each number.
fn picture(number: u8) -> String {
    let (pixels, mut png) = (
        image::RgbImage::from_pixel(2, 2, [number; 3].into()),
        Vec::new(),
    );
    (pixels.write_with_encoder(image::codecs::png::PngEncoder::new(&mut png))).unwrap();
    BASE64_STANDARD.encode(png)
}

fn unreadable(dataset: Dataset) -> Vec<String> {
    let plan = Plan::new(dataset, Selection::default(), false).unwrap();
    plan.unreadable_media(&EvalOptions::default()).unwrap()
}

/// One field of each question.
fn all(dataset: &Dataset, field: &str) -> Value {
    let questions = stored(dataset);
    (questions.as_array().unwrap().iter())
        .map(|it| it[field].clone())
        .collect()
}

#[test]
fn pictures_are_inline_listed_or_another_rows() {
    let (one, two) = (picture(1), picture(2));
    let table = format!(
        "index\tquestion\thint\tA\tB\tC\tanswer\tcategory\tl2-category\timage\n\
         1\tEarly?\t\tNone\tNA\t\tB\t\t\t3.0\n\
         2\tNo picture?\t\tx\ty\t\tA\t\t\t\n\
         3\t\"Two\nlines?\"\tLook closely\tx\ty\tz\tC\tocr\tsigns\t['{one}', '{two}']\n\
         4\tAgain?\t\tx\ty\t\tA\t\t\t{two}\n"
    );
    let folder = Folder::new();
    let read = Dataset::read(&folder.write("mine.tsv", table)).unwrap();
    assert_eq!(read.format, Format::VlmEvalKit);
    assert_eq!(all(&read, "id"), json!(["1", "2", "3", "4"]));
    assert_eq!(read.questions[0].options, ["None", "NA"]);
    assert!(read.questions[1].media.is_empty());
    let listed = &read.questions[2];
    assert_eq!(listed.question, "Hint: Look closely\nTwo\nlines?");
    assert_eq!(listed.tags, ["category:ocr", "l2-category:signs"]);
    assert_eq!(listed.answer, Answer::Choice('C'));
    assert_ne!(listed.media[0], listed.media[1]);
    assert_eq!(read.questions[0].media, listed.media);
    assert_eq!(read.questions[0].group, listed.group);
    assert_eq!(read.questions[3].media, listed.media[1..]);
    assert_eq!(
        Vec::from_iter(read.warnings.iter().map(|it| folder.relative(it))),
        ["mine.tsv, line 3: `image` is empty, so the question is asked without a picture"]
    );
    assert_eq!(unreadable(read), [""; 0]);
}

#[test]
fn a_row_without_a_picture_is_skipped_only_where_published_scores_skip_it() {
    let table = format!(
        "index\tquestion\tanswer\timage_path\timage\n1\tQ\t1\t\t{}\n2\tQ\t1\t\t\n3\tQ\t1\t\t[]\n4\tQ\t1\ta.png\t\n",
        picture(1)
    );
    let folder = Folder::new();
    for (name, published, wanted) in [
        ("mine.tsv", false, &[1, 0, 0, 1][..]),
        ("hle.tsv", false, &[1, 0, 0, 1]),
        ("hle.tsv", true, &[1]),
        ("CountQA.tsv", false, &[1]),
    ] {
        let read = Dataset::read_for(&folder.write(name, &table), None, published).unwrap();
        let pictures = Vec::from_iter(read.questions.iter().map(|it| it.media.len()));
        assert_eq!(pictures, wanted, "{name}");
    }
    let message = refusal("mine.tsv", format!("{table}5\tQ\t1\t\t2\n"));
    assert_starts(
        &message,
        "mine.tsv, line 6: `image` is \"2\", which is neither",
    );
}

#[test]
fn interleaved_pictures_are_numbered_unless_as_published() {
    let table = "index\timage_path\tquestion\tA\tB\thint\tvisual_indices\tanswer\n\
                 1\ta.png\tModel: <image> Copy: <image> Alike?\tx\ty\t\t\tA\n\
                 2\ta.png\t<image> Which is like it?\t<image>\t<image>\t\t\tB\n\
                 3\ta.png\tAnd <image>?\tx\ty\tSee <image>\t\tA\n\
                 4\ta.png\tCafé:  Inn:  Alike?\tx\ty\t\t[12, 6]\tA\n\
                 5\ta.png\t<image><image> Alike?\tx\ty\t\t\tA\n\
                 6\ta.png\tAlike? <image>\tx\ty\t\t\tA\n\
                 7\ta.png\tIs <image 2> red?\tx\ty\t\t[0 0]\tA\n";
    let folder = Folder::new();
    let path = folder.write("ERQA.tsv", table);
    let [read, published] = [false, true].map(|it| Dataset::read_for(&path, None, it).unwrap());
    let wanted = [
        "Model: [picture 1] Copy: [picture 2] Alike?",
        "[picture 1] Which is like it?",
        "Hint: See [picture 1]\nAnd [picture 2]?",
        "Café: [picture 2] Inn: [picture 1] Alike?",
        "Alike?",
        "Alike?",
        "Is <image 2> red?",
    ];
    assert_eq!(all(&read, "question"), json!(wanted));
    assert_eq!(read.questions[1].options, ["[picture 2]", "[picture 3]"]);
    assert_eq!(published.questions[0].question, "Model:  Copy:  Alike?");
    assert_eq!(published.questions[3].question, "Café:  Inn:  Alike?");
    assert_eq!(published.questions[4..], read.questions[4..]);

    let own = "id,media,question,answer\n1,a.png|b.png,Is <image> in <image>?,no\n\
               2,a.png,What does <image> do in SVG?,embeds\n";
    assert_eq!(
        all(&dataset("q.csv", own), "question"),
        json!([
            "Is [picture 1] in [picture 2]?",
            "What does <image> do in SVG?"
        ])
    );
}

#[test]
fn a_picture_that_is_damaged_or_changed_names_its_line() {
    let (folder, whole) = (Folder::new(), picture(1));
    let table = |first: &str| {
        format!(
            "index\tquestion\tanswer\timage\n1\tQ\ta\t{first}\n2\tQ\ta\t{}\n3\tQ\ta\t{}\n",
            "?".repeat(80),
            "QUJD".repeat(20)
        )
    };
    let read = Dataset::read(&folder.write("q.tsv", table(&whole))).unwrap();
    folder.write("q.tsv", table(&picture(2)));
    let faults = Vec::from_iter(unreadable(read).iter().map(|it| folder.relative(it)));
    assert_starts(&faults[0], "q.tsv, line 2: the file has changed");
    assert_starts(&faults[1], "q.tsv, line 3: `image` is not base64");
    assert_starts(&faults[2], "q.tsv, line 4: ");
}

#[test]
fn paths_are_found_where_the_benchmark_unpacks_them() {
    let (folder, png) = (Folder::new(), BASE64_STANDARD.decode(picture(1)).unwrap());
    for name in ["images/FSC147/a.png", "images/FSC147_val/b.png", "c.png"] {
        folder.write(name, &png);
    }
    let absolute = folder.write("far/d.png", &png);
    let table = format!(
        "index\timage_path\tquestion\tanswer\n1\t/a.png\tQ\t1.2E+01\n2\t['b.png', 'c.png']\tQ\t8.0\n3\t{}\tQ\t0\n4\t[]\tQ\t1\n5\te.png\tQ\t1\n",
        absolute.display()
    );
    let read = Dataset::read(&folder.write("FSC147_val.tsv", table)).unwrap();
    assert_eq!(read.questions[0].answer, Answer::Count(12));
    assert_eq!(read.questions[1].answer, Answer::Count(8));
    assert_eq!(
        Vec::from_iter(unreadable(read).iter().map(|it| folder.relative(it))),
        ["\"e.png\" is not at e.png or under images/FSC147; give its folder with --media"]
    );
}

#[test]
fn a_name_chooses_the_scorer_unless_one_is_given() {
    let table = "index\tid\timage_path\tquestion\tanswer\nx\t1\ta.png\tQ\t7\n";
    let names = [
        ("CountQA.tsv", Some(Scorer::Count)),
        ("hle.tsv", Some(Scorer::Search)),
        ("MMSearchPlus_local.tsv", Some(Scorer::Search)),
        ("SimpleVQA.tsv", Some(Scorer::Simplevqa)),
        ("FREAK_VQA.tsv", Some(Scorer::Judge)),
        ("hlebars.tsv", None),
    ];
    for (name, scorer) in names {
        let read = dataset(name, table);
        assert_eq!(read.questions[0].scorer, scorer, "{name}");
        // With an `id` and an unknown name it is one of our own files, as it always was.
        assert_eq!(read.format == Format::Vlrig, scorer.is_none());
    }
    let folder = Folder::new();
    let given = Dataset::read_for(&folder.write("hle.tsv", table), Some(Scorer::Count), false);
    assert_eq!(given.unwrap().questions[0].answer, Answer::Count(7));
}

#[test]
fn benchmarks_keep_their_texts_in_columns_of_their_own() {
    let freak = dataset(
        "FREAK_MCQ.tsv",
        "index,image_path,question,prompt,choices,GT,mcq_GT\n\
         1,a.png,Q,\"Which?\nA. red\nB. tan\",\"[\"\"red\"\", \"\"tan\"\"]\",tan,B\n",
    );
    assert_eq!(all(&freak, "question"), json!(["Which?\nA. red\nB. tan"]));
    assert_eq!(all(&freak, "options"), json!([null]));
    assert_eq!(freak.questions[0].answer, Answer::Choice('B'));

    let listed = "index\timage_path\tquestion\toptions\tanswer\n1\ta.png\tQ\t['up', 'down']\tB\n";
    let options = all(&dataset("EmbSpatialBench.tsv", listed), "options");
    assert_eq!(options, json!([["up", "down"]]));

    let several = "index\timage_path\tquestion\tanswer\talternative_gt_answers\n\
                   1\ta.png\tQ\tO'Hare\t['ORD', \"O'Hare\"]\n2\ta.png\tQ\t[1, 2]\t[]\n";
    assert_eq!(
        all(&dataset("FVQA_test.tsv", several), "answer"),
        json!([{"texts": ["O'Hare", "ORD"]}, {"texts": ["[1, 2]"]}])
    );

    let scrambled = "index\timage_path\tquestion\tanswer\talternative_gt_answers\tcanary\n\
                     1\ta.png\t5Xnz25nD/I42D9qJdgmSemuawvSznDoWc2KzTnfmSfbBeP3WlIe+lStU\t4n70zJQ=\t[\"8GNZBJKI+w==\"]\tfinch\n";
    let read = dataset("MMSearchPlus.tsv", scrambled);
    assert_eq!(
        read.questions[0].question,
        "Which bridge is this, and who designed it?"
    );
    assert_eq!(
        all(&read, "answer"),
        json!([{"texts": ["Ponte", "Brücke"]}])
    );
    // HLE has a canary and plain texts.
    assert!(scrambled.contains(&dataset("hle.tsv", scrambled).questions[0].question));
}

#[test]
fn a_run_and_its_report_carry_the_canary_of_their_questions() {
    let files = [
        (
            "MMSearchPlus.tsv",
            "index\timage_path\tquestion\tanswer\tcanary\n1\ta.png\t4n70zJQ=\t4n70zJQ=\tfinch\n",
        ),
        ("q.csv", "id,question,answer,canary\n1,Ponte,a,finch\n"),
    ];
    for (name, content) in files {
        let folder = Folder::new();
        let read = Dataset::read_for(&folder.write(name, content), Some(Scorer::Exact), false);
        let plan = Plan::new(read.unwrap(), Selection::default(), false).unwrap();
        let (out, page) = (folder.path().join("run"), folder.path().join("r.html"));
        rescore(&plan, &folder.write("p.csv", "id,reply\n1,a\n"), &out).unwrap();
        let runs = [Run::open(&out).unwrap()];
        report(&runs, &ReportOptions::default(), &page, &mut |_, _| {}).unwrap();
        for file in [out.join("questions.jsonl"), page] {
            let text = fs::read_to_string(file).unwrap();
            assert!(text.contains("Ponte") && text.contains(r#""canary":"finch""#));
        }
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    let cases = [
        (
            "q.tsv",
            "image\n1\tQ\0\ta\t1",
            "q.tsv, line 2: it holds a NUL",
        ),
        (
            "CountQA.tsv",
            "image_path\n1\tQ\t1.000\ta",
            "CountQA.tsv, line 2: `answer` is \"1.000\"",
        ),
        (
            "q.tsv",
            "image\n1\tQ\ta\tcat.jpg",
            "q.tsv, line 2: `image` is \"cat.jpg\", which is neither",
        ),
        (
            "q.tsv",
            "image\n1\tQ\ta\t2\n2\tQ\ta\t1",
            "q.tsv, line 2: `image` is \"2\", which is neither",
        ),
        (
            "q.tsv",
            "image\n1\tQ\ta\t",
            "q.tsv: `image` is empty in every row",
        ),
        (
            "q.tsv",
            "image\r\n\r\n1\t\"Q\ta\t1\r\n2\tQ\ta\t1",
            "q.tsv, line 3: a quote does not enclose",
        ),
        (
            "CountQA.tsv",
            "image_path\n1\tQ\tmany\ta",
            "CountQA.tsv, line 2: `answer` is \"many\"; give a whole number",
        ),
        (
            "FSCD_147.tsv",
            "image_path\n1\tQ\t[[1, 2]]\ta",
            "FSCD_147.tsv, line 2: `answer` holds \"[1,2]\", which is no box",
        ),
        (
            "HallusionBench.tsv",
            "image_path\n1\tQ\tYes\ta",
            "HallusionBench.tsv, line 2: the id \"1\" does not tell",
        ),
        (
            "SparBench.tsv",
            "image_path\n1\tQ\tA\ta",
            "SparBench.tsv, line 2: there is no `task`",
        ),
    ];
    for (name, rest, start) in cases {
        assert_starts(
            &refusal(name, format!("index\tquestion\tanswer\t{rest}")),
            start,
        );
    }
    let json = json!({"index": 1, "question": "Q", "answer": "a", "image": picture(1)});
    let message = refusal("q.jsonl", json.to_string());
    assert_starts(
        &message,
        "q.jsonl, line 1: pictures under `image` are read only from a TSV",
    );
}

#[test]
fn a_row_has_a_limit_for_its_pictures_and_a_lower_one_for_its_texts() {
    let header = "index\tanswer\tquestion\timage\n1\ta\t";
    let long = "QUJD".repeat((1 << 20) + 1);
    assert_eq!(
        dataset("q.tsv", format!("{header}Q\t{long}"))
            .questions
            .len(),
        1
    );
    assert_starts(
        &refusal("q.tsv", format!("{header}{long}\t{}", picture(1))),
        "q.tsv, line 2: the row is longer than the limit of 4 MiB",
    );
    // Refused long before the end of a file that no memory would hold.
    let folder = Folder::new();
    let path = folder.write("q.tsv", header);
    let file = File::options().write(true).open(&path).unwrap();
    file.set_len(1 << 40).unwrap();
    assert_starts(
        &folder.relative(Dataset::read(&path).unwrap_err()),
        "q.tsv, line 2: the row is longer than the limit of 128 MiB",
    );
}

#[test]
fn a_subset_is_the_one_that_pandas_draws_whatever_else_is_chosen() {
    let rows = String::from_iter((0..1800).map(|n| format!("{n}\t{n}.png\tQ\t1\n")));
    let read = dataset(
        "q.tsv",
        format!("index\timage_path\tquestion\tanswer\n{rows}"),
    );
    let ids = |size, shard: Option<&str>| {
        let selection = Selection {
            shard: shard.map(|shard| shard.parse().unwrap()),
            ..Selection::default()
        };
        let plan = Plan::of_subset(read.clone(), Some(size), selection, false).unwrap();
        Vec::from_iter(plan.questions().map(|it| it.id.parse::<usize>().unwrap()))
    };
    assert_eq!(ids(4, None), [162, 869, 943, 1591]);
    let mut joined = [ids(300, Some("1/2")), ids(300, Some("2/2"))].concat();
    joined.sort_unstable();
    assert_eq!((joined.len(), joined), (300, ids(300, None)));
    assert_eq!(ids(5000, None).len(), 1800);
}

/// How a row gives its pictures.
#[derive(Clone, Debug)]
enum Cell {
    One(u8),
    Uri(u8),
    Wrapped(u8),
    Python(Vec<u8>),
    Json(Vec<u8>),
    /// Those of the first row.
    Shared,
}

fn cell() -> impl Strategy<Value = Cell> {
    let several = || prop::collection::vec(0..5u8, 1..4);
    prop_oneof![
        (0..5u8).prop_map(Cell::One),
        (0..5u8).prop_map(Cell::Uri),
        (0..5u8).prop_map(Cell::Wrapped),
        several().prop_map(Cell::Python),
        several().prop_map(Cell::Json),
        Just(Cell::Shared),
    ]
}

impl Cell {
    /// Its text, and how many pictures that stands for.
    fn written(&self) -> (String, usize) {
        let texts = |numbers: &[u8]| Vec::from_iter(numbers.iter().copied().map(picture));
        match self {
            Self::One(number) => (picture(*number), 1),
            Self::Uri(number) => (format!("data:image/png;base64,{}", picture(*number)), 1),
            Self::Wrapped(number) => {
                let text = picture(*number);
                (format!("{}\r\n{}", &text[..40], &text[40..]), 1)
            }
            Self::Python(all) => (format!("['{}']", texts(all).join("', '")), all.len()),
            Self::Json(all) => (json!(texts(all)).to_string(), all.len()),
            Self::Shared => ("0".into(), 2),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_rows_come_back_with_pictures_that_open(
        rows in prop::collection::vec(("Q[a-zé猫\"',;\t\n ]{0,30}\\?", cell()), 0..6),
        columns in Just(vec![0, 1, 2, 3]).prop_shuffle(),
        separator in prop::sample::select(b"\t,;".to_vec()),
        above in prop::sample::select(vec!["", "\u{feff}", "My questions\n\n", "\u{feff}Café\r\n"]),
        (is_crlf, quotes_all) in any::<(bool, bool)>(),
    ) {
        let rows = [vec![("First?".to_owned(), Cell::Python(vec![0, 1]))], rows].concat();
        let mut writer = csv::WriterBuilder::new()
            .delimiter(separator)
            .terminator(if is_crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') })
            .quote_style(if quotes_all { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary })
            .from_writer(above.as_bytes().to_vec());
        let mut write = |cells: [&str; 4]| {
            writer.write_record(columns.iter().map(|&column: &usize| cells[column])).unwrap();
        };
        write(["index", "Question", "answer", "image"]);
        for (index, (question, cell)) in rows.iter().enumerate() {
            write([&index.to_string(), question, "it", &cell.written().0]);
        }
        let folder = Folder::new();
        let read = Dataset::read(&folder.write("q.tsv", writer.into_inner().unwrap())).unwrap();

        let got = read.questions.iter().map(|it| (it.question.clone(), it.media.len()));
        let wanted = rows.iter().map(|(question, cell)| (question.clone(), cell.written().1));
        prop_assert_eq!(Vec::from_iter(got), Vec::from_iter(wanted));
        prop_assert_eq!(unreadable(read), Vec::<String>::new());
    }

    #[test]
    fn any_damage_gives_questions_or_one_line_that_names_the_file(
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), prop::sample::select(b"\t\n\r\"'[],A0\0\xff".to_vec())),
            1..5,
        ),
    ) {
        let (one, two) = (picture(1), picture(2));
        let mut table = format!(
            "index\tquestion\tA\tB\tanswer\timage\n1\tQ\tx\ty\tA\t['{one}', '{two}']\n2\t\"Q\"\tx\ty\tB\t1\n"
        )
        .into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut table) = byte;
        }
        let folder = Folder::new();
        let messages = match Dataset::read(&folder.write("q.tsv", table)) {
            Ok(read) => unreadable(read),
            Err(error) => vec![error.to_string()],
        };
        for message in messages {
            assert_starts(&folder.relative(message), "q.tsv");
        }
    }
}
