//! `vlrig doctor`: tries each configured part on a small input, and says what is broken.

mod perception;
mod plan;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};
use vlrig_media::{RgbImage, SAMPLE_RATE};
use vlrig_models::{Engine, Image, Part, Request, Role, SpeechOptions};
use vlrig_runtime::{Harness, Model, Runner};

use crate::config::Config;
use crate::output::Terminal;

#[derive(Args)]
pub struct Arguments {
    /// Print what each model is granted of the device's memory, and load none
    #[arg(long)]
    plan: bool,
    /// Plan for a GPU with this much memory, which need not be in this machine
    #[arg(long, value_name = "N", requires = "plan", value_parser = plan::gibibytes)]
    pub gpu_gib: Option<f64>,
}

#[derive(Default)]
struct Report {
    checks: Vec<Value>,
    lines: Vec<String>,
    broken: Vec<&'static str>,
    /// The default models that are neither named nor downloaded.
    untried: Vec<String>,
}

impl Report {
    fn add(&mut self, name: &'static str, result: Result<String>) {
        let (ok, detail) = (
            result.is_ok(),
            result.unwrap_or_else(|error| format!("{error:#}")),
        );
        self.lines.push(format!(
            "{name:8}  {:6}  {detail}",
            if ok { "ok" } else { "BROKEN" }
        ));
        self.checks
            .push(json!({"name": name, "ok": ok, "detail": detail}));
        self.broken.extend((!ok).then_some(name));
    }
}

pub fn run(arguments: Arguments, config: &Config, terminal: &Terminal) -> Result<()> {
    if arguments.plan {
        return plan::run(arguments.gpu_gib, config, terminal);
    }
    let mut report = Report::default();
    let mut settings = config.engine.clone();
    // A cached result would prove nothing about the model, and a video's frame is the quickest input.
    let cache_dir = settings.cache_dir.take();
    settings.protocol.tile_frames = false;
    settings.observer = terminal.observer();
    let mut device = None;
    match Engine::new(settings).and_then(|engine| Ok((engine.device_info()?, engine))) {
        Err(error) => report.add("device", Err(error.into())),
        Ok((info, engine)) => {
            let memory = format!(
                "{} of {} free",
                HumanBytes(info.free_bytes),
                HumanBytes(info.total_bytes)
            );
            report.add(
                "device",
                Ok(format!(
                    "{} ({}), {memory}",
                    config.engine.device, info.name
                )),
            );
            device = Some(info);
            check_engine(&engine, config, &mut report);
            perception::check(&engine, &mut report);
        }
    }
    report.add("cache", check_cache(cache_dir.as_deref()));
    if !report.untried.is_empty() {
        report.lines.push(format!(
            "Not downloaded, so not tried: {}. `vlrig pull --perception` fetches them.",
            report.untried.join(", ")
        ));
    }

    let object = json!({"ok": report.broken.is_empty(), "version": env!("CARGO_PKG_VERSION"), "device": device, "checks": report.checks, "untried": report.untried});
    terminal.result(&object, &report.lines.join("\n"))?;
    ensure!(
        report.broken.is_empty(),
        "broken: {}",
        report.broken.join(", ")
    );
    Ok(())
}

fn check_engine(engine: &Engine, config: &Config, report: &mut Report) {
    report.add("kernels", check_kernels(engine));
    report.add("harness", check_harness(engine, config));
    let web = vlrig_web::check_web(&config.web, engine);
    report.add("web", web.map_err(anyhow::Error::msg));
    let scratch = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR");
    // The folder must outlive the frame, which is decoded only when a model needs it.
    match scratch.and_then(|scratch| Ok((test_frame(engine, scratch.path())?, scratch))) {
        Err(error) => report.add("media", Err(error)),
        Ok((frame, scratch)) => {
            report.add("media", Ok("opened a video".into()));
            report.add(
                "embedder",
                check_embedder(engine, &frame).map(|detail| {
                    format!("{}: {detail}", config.engine.model_name(Role::Embedder))
                }),
            );
            report.add(
                "model",
                check_model(engine, frame)
                    .map(|detail| format!("{}: {detail}", engine.settings().model())),
            );
            if should_try(engine, config, Role::SpeechModel) {
                report.add(
                    "speech",
                    check_speech(engine, scratch.path()).map(|detail| {
                        format!("{}: {detail}", config.engine.model_name(Role::SpeechModel))
                    }),
                );
            }
        }
    }
    if should_try(engine, config, Role::TextEmbedder) {
        let name = config.engine.model_name(Role::TextEmbedder);
        let result = check_text_embedder(engine);
        report.add("sentence", result.map(|detail| format!("{name}: {detail}")));
    }
}

fn check_kernels(engine: &Engine) -> Result<String> {
    match engine.faulty_kernels()?.as_slice() {
        [] => Ok("all agree with their references".into()),
        faulty => bail!(
            "{} disagree with their references; reference_kernels = true runs without them",
            faulty.join(", ")
        ),
    }
}

fn check_harness(engine: &Engine, config: &Config) -> Result<String> {
    Runner::new(
        engine.clone(),
        Harness::load(&config.harness)?,
        &config.params,
        config.web.clone(),
    )?;
    Ok(format!("{} loads in the sandbox", config.harness))
}

/// A frame of a red video, which is an animated GIF because we can write one.
fn test_frame(engine: &Engine, folder: &Path) -> Result<Image> {
    let path = folder.join("red.gif");
    let red = image::DynamicImage::from(RgbImage::from_pixel(96, 64, image::Rgb([220, 20, 20])))
        .into_rgba8();
    image::codecs::gif::GifEncoder::new(fs::File::create(&path)?)
        .encode_frames(vec![image::Frame::new(red); 2])?;
    engine
        .open(&path)?
        .image(0)
        .context("the test video has no frame")
}

fn check_embedder(engine: &Engine, frame: &Image) -> Result<String> {
    let texts = engine.embed_texts(&["a red square".into(), "a blue square".into()])?;
    let cosines = engine
        .similarities(&engine.embed_images(std::slice::from_ref(frame))?, &texts)?
        .concat();
    Ok(format!(
        "a red frame scores {:.2} for red and {:.2} for blue",
        cosines[0], cosines[1]
    ))
}

fn check_model(engine: &Engine, frame: Image) -> Result<String> {
    let parts = vec![Part::Image(frame), Part::Text("What color is this?".into())];
    let reply = Model::named(engine, "")?.generate(&Request::new(parts, 12))?;
    let said = format!("calls a red frame {:?}", reply.text);
    if Model::is_hosted(engine.settings().model()) {
        return Ok(said);
    }
    let tokens = engine.kv_cache_tokens()?;
    Ok(format!("{said}; the KV cache holds {tokens} tokens"))
}

/// A model that the harness may never use is not downloaded just to be tried.
fn should_try(engine: &Engine, config: &Config, role: Role) -> bool {
    engine.model_for(role).is_some() && config.needs(role) || engine.is_downloaded(role)
}

fn check_text_embedder(engine: &Engine) -> Result<String> {
    let texts = [
        "What does it cost?",
        "The price is ten euros.",
        "It may rain.",
    ];
    let vectors = engine.embed_sentences(&texts.map(String::from))?;
    let vectors = vectors.context("it is turned off")?;
    let cosines = engine.similarities(&vectors, &vectors)?.concat();
    Ok(format!(
        "a question about cost scores {:.2} for a price and {:.2} for the weather",
        cosines[1], cosines[2]
    ))
}

/// Silence would never reach the model, so this is a buzz that comes and goes as syllables do.
fn check_speech(engine: &Engine, folder: &Path) -> Result<String> {
    let buzz = Vec::from_iter((0..2 * SAMPLE_RATE).map(|at| (at % 100 * (at / 3200 % 2)) as u8));
    let [rate, size, file_size] =
        [SAMPLE_RATE, buzz.len() as u32, buzz.len() as u32 + 36].map(u32::to_le_bytes);
    // PCM in one channel, a byte a sample.
    let format = [
        &b"WAVEfmt \x10\0\0\0\x01\0\x01\0"[..],
        &rate,
        &rate,
        b"\x01\0\x08\0",
    ]
    .concat();
    let path = folder.join("buzz.wav");
    fs::write(
        &path,
        [&b"RIFF"[..], &file_size, &format, b"data", &size, &buzz].concat(),
    )?;
    let transcript = engine.transcribe(&engine.open(&path)?, &SpeechOptions::default())?;
    ensure!(engine.timings().transcribe > 0.0, "the model did not run");
    let words = transcript
        .segments
        .iter()
        .flat_map(|segment| &segment.words);
    Ok(format!("hears {} words in a buzz", words.count()))
}

fn check_cache(folder: Option<&Path>) -> Result<String> {
    let Some(folder) = folder else {
        return Ok("off".into());
    };
    let written = fs::create_dir_all(folder)
        .and_then(|()| fs::write(tempfile::NamedTempFile::new_in(folder)?, "test"));
    written.with_context(|| {
        format!(
            "cannot write to {}; choose another --cache-dir",
            folder.display()
        )
    })?;
    Ok(format!("{} is writable", folder.display()))
}
