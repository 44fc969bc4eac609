//! What the models are given of awkward media. The media crate's own tests cover more files.

use serde_json::Value;

use crate::support::{Run, Scratch, fixture};

#[test]
fn a_screen_recording_is_sampled_over_its_whole_length() {
    let scratch = Scratch::new();
    let keep = "select='gt(t,110)+not(mod(n,300))'";
    scratch.ffmpeg(&format!(
        "-f lavfi -i testsrc2=64x36:r=30:d=120 -vf {keep} -fps_mode vfr screen.mkv"
    ));
    // Qwen's frames run from the first to the last, and the tiny Gemma takes five.
    for (harness, model, count, step) in [
        ("uniform", "smolvlm", 8, 15.0),
        ("direct", "smolvlm", 8, 15.0),
        ("direct", "qwen3-vl", 8, 120.0 / 7.0),
        ("direct", "gemma4", 5, 24.0),
    ] {
        let model = fixture(&format!("tiny/{model}"));
        let flags = ["--harness", harness, "--model", &model, "--frames", "8"];
        let outcome = scratch.ask(&[&["screen.mkv", "Which?"], &flags[..]].concat());
        let outcome = outcome.json();
        let times = outcome["calls"][0]["frame_times"].as_array().unwrap();
        let times: Vec<_> = times.iter().filter_map(Value::as_f64).collect();
        let is_even = |[a, b]: &[f64; 2]| (b - a - step).abs() < 0.1;
        assert!(
            times.len() == count && times.array_windows().all(is_even),
            "{flags:?}: {times:?}"
        );
    }
}

#[test]
fn the_chosen_track_is_part_of_the_cache_key_and_of_the_run() {
    let scratch = Scratch::new();
    let inputs = "-f lavfi -i anullsrc=d=1 -f lavfi -i sine=d=1";
    scratch.ffmpeg(&format!("{inputs} -map 0 -map 1 two.mka"));
    let whisper = fixture("tiny/whisper");
    let transcribe = |track| {
        let command = [
            "transcribe",
            "two.mka",
            "--json",
            "--speech-model",
            &whisper,
        ];
        scratch.run(&[&command[..], &["--audio-track", track]].concat())
    };
    let cached = ["1", "2", "1"].map(|track| transcribe(track).json()["cached"].clone());
    assert_eq!(cached, [false, false, true]);
    transcribe("3").fails_with(1, &["two.mka", "no sound track 3"]);

    let is_silent = |track| {
        let command = ["frames", "two.mka", "--audio", "--json", "--out", track];
        (scratch.run(&[&command[..], &["--audio-track", track]].concat())).json();
        let sound = hound::WavReader::open(scratch.path(track).join("audio.wav"));
        sound.unwrap().samples::<i16>().all(|it| it.unwrap() == 0)
    };
    assert_eq!(["1", "2"].map(is_silent), [true, false]);

    scratch.write("a.js", "export const answer = () => 'yes';");
    scratch.write(
        "set.jsonl",
        r#"{"id": 1, "question": "Is it?", "answer": "yes"}"#,
    );
    let eval = |track| {
        let flags = ["--harness", "a.js", "--out", "run", "--audio-track", track];
        Run::of(&mut scratch.with_tiny_models(&["eval", "set.jsonl", "--json"], &[], &flags))
    };
    eval("1").json();
    let refused = eval("2");
    assert!(
        refused.stderr.contains("audio_track is 1, not 2"),
        "{refused:?}"
    );
}
