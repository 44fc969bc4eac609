//! The embedding and visual-token caches, and nearest neighbours.

use vlrig_media::Media;
use vlrig_models::{Engine, Image, Part, Request, Role};

use crate::support::{fixture, image, model, tiny};

#[test]
fn embeddings_come_back_from_disk_unchanged_and_only_for_the_same_pixels() {
    let cache = tempfile::tempdir().unwrap();
    let start = || {
        let mut settings = tiny();
        settings.cache_dir = Some(cache.path().into());
        Engine::new(settings).unwrap()
    };
    let frames = |engine: &Engine, indices: &[usize]| {
        indices
            .iter()
            .map(|&index| image(engine, "sample.mp4", index))
            .collect::<Vec<_>>()
    };
    let first = start();
    let fresh = first
        .embed_images(&frames(&first, &[500, 10, 250, 10, 130, 370]))
        .unwrap();
    assert_eq!((fresh.len(), fresh.computed()), (6, 5));

    let second = start();
    let again = second
        .embed_images(&frames(&second, &[500, 10, 250, 10, 130, 370]))
        .unwrap();
    assert_eq!((again.computed(), second.timings().embed), (0, 0.0));
    assert_eq!(
        second.vectors(&again).unwrap(),
        first.vectors(&fresh).unwrap()
    );
    let others = [
        image(&second, "sample.mp4", 11),
        image(&second, "sample.mp4", 10).shrunk_to(100),
    ];
    assert_eq!(second.embed_images(&others).unwrap().computed(), 2);

    let uncached = Engine::new(tiny()).unwrap();
    let alone = uncached.embed_images(&frames(&uncached, &[250])).unwrap();
    assert_eq!(
        uncached.vectors(&alone).unwrap()[0],
        first.vectors(&fresh).unwrap()[2]
    );
}

#[test]
fn nearest_ranks_by_cosine_and_breaks_ties_towards_the_earlier() {
    let engine = Engine::new(tiny()).unwrap();
    let embed = |texts: &[&str]| {
        engine
            .embed_texts(
                &texts
                    .iter()
                    .map(|text| text.to_string())
                    .collect::<Vec<_>>(),
            )
            .unwrap()
    };
    let (queries, keys) = (
        embed(&["cat", "cup"]),
        embed(&["rocket", "cup", "cat", "cup"]),
    );
    let nearest = engine.nearest(&queries, &keys, 2).unwrap();
    assert_eq!(
        (
            nearest[0][0].0,
            nearest[1][0].0,
            nearest[1][1].0,
            nearest[1].len()
        ),
        (2, 1, 3, 2)
    );
    assert!((nearest[0][0].1 - 1.0).abs() < 1e-5 && nearest[0][1].1 < 0.999);
    assert_eq!(engine.nearest(&queries, &embed(&[]), 2).unwrap(), [[], []]);
}

#[test]
fn visual_tokens_are_reused_and_a_full_cache_changes_no_answer() {
    let ask = |engine: &Engine, frames: &[usize]| {
        let images = frames
            .iter()
            .map(|&index| Part::Image(image(engine, "sample.mp4", index)));
        engine
            .generate(&Request::new(
                images.chain([Part::Text("Which?".into())]).collect(),
                6,
            ))
            .unwrap()
    };
    let roomy = Engine::new(tiny()).unwrap();
    let first = ask(&roomy, &[10, 300, 10]);
    let second = ask(&roomy, &[300, 500, 10]);
    assert_eq!(
        (first.usage.images_encoded, second.usage.images_encoded),
        (2, 1)
    );
    assert_ne!(first.logprobs, second.logprobs);

    let mut settings = tiny();
    // One frame: 4 tokens of 48 values.
    settings.visual_cache_bytes = Some(4 * 48 * 4);
    let cramped = Engine::new(settings).unwrap();
    ask(&cramped, &[10, 300, 10]);
    let evicted = ask(&cramped, &[300, 500, 10]);
    assert_eq!(
        (evicted.usage.images_encoded, &evicted.logprobs),
        (2, &second.logprobs)
    );
}

#[test]
fn frames_that_retrieval_has_seen_are_not_decoded_again() {
    for (budget, kept) in [(1 << 26, true), (0, false)] {
        let (folder, mut settings) = (tempfile::tempdir().unwrap(), tiny());
        settings.set_model(Role::SpeechModel, model("tiny/whisper"));
        settings.set_model(Role::TextEmbedder, "none");
        let path = folder.path().join("video.mp4");
        std::fs::copy(fixture("sample.mp4"), &path).unwrap();
        settings.frame_cache_bytes = budget;
        let engine = Engine::new(settings).unwrap();
        let video = engine.open(&path).unwrap();
        let (pooled, index) = (video.image(77).unwrap(), engine.index(&video).unwrap());
        let Media::Video(frames) = video.media() else {
            unreachable!()
        };
        let indexed = video
            .image(frames.index_at(index.entries().unwrap()[1].time))
            .unwrap();
        engine.embed_images(std::slice::from_ref(&pooled)).unwrap();
        let expected = [&pooled, &indexed].map(|it| {
            image(&Engine::new(tiny()).unwrap(), "sample.mp4", it.index())
                .pixels()
                .ok()
        });

        std::fs::remove_file(path).unwrap();
        let again = [pooled, indexed].map(|frame| frame.pixels().ok());
        assert!(again == if kept { expected } else { [None, None] });
    }
}

#[test]
fn questions_that_come_together_share_one_pass() {
    let (cache, mut settings) = (tempfile::tempdir().unwrap(), tiny());
    settings.cache_dir = Some(cache.path().into());
    let engine = Engine::new(settings).unwrap();
    let pool = Vec::from_iter((0..20).map(|nth| image(&engine, "sample.mp4", 25 * nth)));
    let computed = std::thread::scope(|scope| {
        let ask = |_| scope.spawn(|| engine.embed_images(&pool).unwrap().computed());
        [(); 4].map(ask).map(|question| question.join().unwrap())
    });
    assert_eq!(computed.iter().sum::<usize>(), pool.len());
}

#[test]
fn frames_decoded_on_all_cores_equal_those_decoded_one_by_one() {
    let mut settings = tiny();
    settings.frame_cache_bytes = 0;
    let engine = Engine::new(settings).unwrap();
    let video = engine.open(&fixture("sample.mp4")).unwrap();
    let indices = (0..).step_by(23).map_while(|index| video.image(index));
    let frames = Vec::from_iter(indices.chain(video.image(5)).map(|it| it.shrunk_to(200)));
    let together = Image::read_all(&frames, |read| Vec::from_iter(read.map(Result::unwrap)));
    assert!(
        together
            .into_iter()
            .eq(frames.iter().map(|it| it.pixels().unwrap()))
    );
}
