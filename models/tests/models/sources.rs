//! What is cached from a file is of that file, and comes with its warnings.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use vlrig_models::{Engine, Part, Request, Settings, Source};

use crate::support::{fixture, tiny};

fn engine(cache: Option<&Path>) -> Engine {
    let mut settings = tiny();
    settings.cache_dir = cache.map(Path::to_owned);
    Engine::new(settings).unwrap()
}

/// Twenty frames of one grey. Every such file has the same length.
fn grey_video(level: u8) -> Vec<u8> {
    let frame = [&b"FRAME\n"[..], &[level; 32 * 32]].concat();
    [&b"YUV4MPEG2 W32 H32 F10:1 Cmono\n"[..], &frame.repeat(20)].concat()
}

fn embed(engine: &Engine, source: &Source, index: usize) -> vlrig_models::Result<Vec<Vec<f32>>> {
    engine.vectors(&engine.embed_images(&[source.image(index).unwrap()])?)
}

/// In place, and keeping the time of modification, as `cp -p` may.
fn overwrite(path: &Path, bytes: &[u8]) {
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    fs::write(path, bytes).unwrap();
    File::open(path).unwrap().set_modified(modified).unwrap();
}

fn replace(path: &Path, bytes: &[u8]) {
    fs::write(path.with_extension("part"), bytes).unwrap();
    fs::rename(path.with_extension("part"), path).unwrap();
}

#[test]
fn an_overwritten_video_fails_and_leaves_nothing_in_the_cache() {
    for write in [overwrite, replace] {
        let folder = tempfile::tempdir().unwrap();
        let (path, cached) = (folder.path().join("a.y4m"), engine(Some(folder.path())));
        fs::write(&path, grey_video(40)).unwrap();
        let source = cached.open(&path).unwrap();
        let expected = embed(&cached, &source, 0).unwrap();

        write(&path, &grey_video(200));
        let error = embed(&cached, &source, 1).unwrap_err().to_string();
        assert!(error.contains("a.y4m: changed after"), "{error}");

        // The same bytes will do, however they came back.
        write(&path, &grey_video(40));
        assert_eq!(embed(&cached, &source, 1).unwrap(), expected);
    }
}

/// A generator's and an embedder's result for `text`.
const USES: [(&str, Use); 2] = [
    ("tiny/smolvlm", |engine, text| {
        let request = Request::new(vec![Part::Text(text.into())], 4);
        Ok(engine.generate(&request)?.logprobs)
    }),
    ("tiny/siglip", |engine, text| {
        let embeddings = engine.embed_texts(&[text.into()])?;
        Ok(engine.vectors(&embeddings)?.concat())
    }),
];
type Use = fn(&Engine, &str) -> vlrig_models::Result<Vec<f32>>;

/// An engine on a copy of `model` in `folder`, with the path of its weights.
fn engine_on_copy(model: &str, folder: &Path, is_cached: bool) -> (Engine, PathBuf) {
    for entry in fs::read_dir(fixture(model)).unwrap().flatten() {
        let bytes = fs::read(entry.path()).unwrap();
        fs::write(folder.join(entry.file_name()), bytes).unwrap();
    }
    let name = folder.display().to_string();
    let mut settings = Settings::new(name.clone(), name);
    settings.cache_dir = is_cached.then(|| folder.join("cache"));
    let weights = folder.join("model.safetensors");
    (Engine::new(settings).unwrap(), weights)
}

/// A safetensors file with the same header, and with other values.
fn trained(weights: &[u8]) -> Vec<u8> {
    let start = 8 + u64::from_le_bytes(weights[..8].try_into().unwrap()) as usize;
    let mut trained = weights.to_vec();
    (trained[start..].iter_mut().step_by(4)).for_each(|byte| *byte ^= 1);
    trained
}

#[test]
fn weights_that_are_overwritten_after_loading_fail_and_leave_nothing_in_the_cache() {
    for (model, run) in USES {
        let [folder, untouched] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let expected = run(&engine_on_copy(model, untouched.path(), false).0, "dog").unwrap();
        for is_cached in [false, true] {
            let (engine, path) = engine_on_copy(model, folder.path(), is_cached);
            let original = fs::read(&path).unwrap();
            run(&engine, "cat").unwrap();
            for bytes in [trained(&original), Vec::new()] {
                overwrite(&path, &bytes);
                let error = run(&engine, "dog").unwrap_err().to_string();
                assert!(error.contains("model.safetensors changed after"), "{error}");
            }
            overwrite(&path, &original);
            assert_eq!(run(&engine, "dog").unwrap(), expected, "{model}");
        }
    }
}

#[test]
fn a_loaded_model_outlives_weights_that_are_replaced_or_deleted() {
    for (model, run) in USES {
        let [folder, untouched] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (engine, path) = engine_on_copy(model, folder.path(), false);
        let (other, _) = engine_on_copy(model, untouched.path(), false);
        let agree = |text| assert_eq!(run(&engine, text).unwrap(), run(&other, text).unwrap());
        agree("cat");
        replace(&path, &trained(&fs::read(&path).unwrap()));
        agree("dog");
        fs::remove_file(&path).unwrap();
        agree("bird");
    }
}

#[test]
fn overwritten_sound_is_not_measured() {
    let folder = tempfile::tempdir().unwrap();
    let (path, engine) = (folder.path().join("a.opus"), engine(Some(folder.path())));
    let mut bytes = fs::read(fixture("speech/short.opus")).unwrap();
    fs::write(&path, &bytes).unwrap();
    let source = engine.open(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    replace(&path, &bytes);
    let error = engine.prosody(&source).unwrap_err().to_string();
    assert!(error.contains("changed after"), "{error}");
}

#[test]
fn a_warning_of_damage_reaches_those_who_decode_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut bytes = fs::read(fixture("sample.mp4")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 30_000].fill(0);
    let paths = ["first.mp4", "copy.mp4"].map(|name| folder.path().join(name));
    (paths.iter()).for_each(|path| fs::write(path, &bytes).unwrap());

    for cache in [None, Some(folder.path())] {
        let first = engine(cache);
        let source = first.open(&paths[0]).unwrap();
        assert_eq!(source.media().warnings(), [""; 0]);
        let frames = (0..).step_by(10).map_while(|index| source.image(index));
        frames.for_each(|frame| drop(frame.pixels().unwrap()));

        let later = cache.map_or(first, |cache| engine(Some(cache)));
        let warnings = later.open(&paths[1]).unwrap().media().warnings();
        assert!(
            matches!(&warnings[..], [only] if only.contains("copy.mp4: its video is damaged")),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_trimmed_source_is_a_file_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (path, engine) = (folder.path().join("a.y4m"), engine(None));
    fs::write(&path, grey_video(40)).unwrap();
    let whole = engine.open(&path).unwrap();
    let digest = |start, end| whole.trimmed(start, end).unwrap().digest();
    assert_eq!(
        [digest(0.0, None), digest(0.0, Some(9.0))],
        [whole.digest(); 2]
    );
    assert_eq!(digest(0.5, None), digest(0.5, Some(9.0)));
    assert_ne!(digest(0.0, Some(1.0)), whole.digest());
    assert_ne!(digest(0.0, Some(1.0)), digest(1.0, None));

    let view = whole.trimmed(0.5, None).unwrap();
    assert_eq!((view.start(), view.duration()), (0.5, 1.5));
    let frame = view.image(0).unwrap();
    assert!(frame.time() == Some(0.0) && view.image(15).is_none());
    let crop = frame.crop([0.0, 0.0, 4.0, 4.0].into()).unwrap();
    assert_eq!(crop.source().unwrap().digest(), view.digest());
    // The view knows the file again by the file's own digest.
    replace(&path, &grey_video(40));
    frame.pixels().unwrap();

    for (start, end, expected) in [
        (2.0, None, "a.y4m: lasts 2.00 s"),
        (-1.0, None, "nothing at -1 s"),
        (1.0, Some(1.0), "give a later end"),
    ] {
        let error = whole.trimmed(start, end).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
