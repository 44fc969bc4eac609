//! `vlrig pull`: everything that a configuration needs, for a machine with no network.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;
use vlrig_models::{DeviceInfo, Pulled, Role};
use vlrig_runtime::Model;

use crate::config::{Config, FORMAT_VERSION};
use crate::output::{OutFolder, Terminal};

const CONFIG_FILE: &str = "models.toml";

#[derive(Args)]
pub struct Arguments {
    /// Hub ids to fetch [default: the configured models that the harness is known to need]
    #[arg(value_name = "MODEL")]
    names: Vec<String>,
    /// Also fetch the speech model and the text embedder, as happens anyway for the default harness and for those that are named
    #[arg(long)]
    speech: bool,
    /// Also fetch the perception tools' models, as happens anyway for those that are named
    #[arg(long)]
    perception: bool,
    /// Also copy them into this folder, to carry; it gets a models.toml for --config
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// The model that this machine's GPU would get by default. Without a GPU here, it is the largest.
fn main_model(config: &Config, terminal: &Terminal) -> String {
    let mut settings = config.engine.clone();
    let device =
        (settings.smaller_models.as_ref()).and_then(|_| DeviceInfo::of(settings.device).ok());
    if let Some(notice) = device.and_then(|device| settings.choose_model(device)) {
        terminal.note(&notice);
    }
    settings.model().into()
}

pub fn run(
    Arguments {
        names,
        speech,
        perception,
        out,
    }: Arguments,
    config: &Config,
    terminal: &Terminal,
) -> Result<()> {
    let configured = names.is_empty();
    let mut wanted = match configured {
        true => vec![
            (Some("model"), main_model(config, terminal)),
            (
                Some("embedder"),
                config.engine.model_name(Role::Embedder).to_owned(),
            ),
        ],
        false => names.into_iter().map(|name| (None, name)).collect(),
    };
    let engine = &config.engine;
    for role in [Role::SpeechModel, Role::TextEmbedder] {
        let is_wanted = speech || configured && config.needs(role);
        let name = engine.model_for(role).filter(|_| is_wanted);
        wanted.extend(name.map(|name| (Some(role.key()), name.to_owned())));
    }
    for role in Role::PERCEPTION {
        let is_wanted = perception || configured && !engine.optional_models.contains(&role);
        let name = engine.model_for(role).filter(|_| is_wanted);
        wanted.extend(name.map(|name| (Some(role.key()), name.to_owned())));
    }
    let summariser = &config.web.summariser;
    if configured && !summariser.is_empty() {
        wanted.push((Some("summariser"), summariser.clone()));
    }
    wanted.retain(|(key, name)| key.is_none() || !Model::is_hosted(name));
    let out = out.map(|out| OutFolder::open(&out, "--out", "pull", &[]));
    let out = out.transpose()?;
    let (mut entries, mut lines, mut carried) = (Vec::new(), Vec::new(), toml::Table::new());
    for (key, name) in wanted {
        let folder = Pulled::folder_name(&name);
        let copy_to = out.as_ref().map(|out| out.drafts().join(&folder));
        let mut pulled = vlrig_models::pull(
            &name,
            copy_to.as_deref(),
            config.engine.offline,
            &terminal.observer(),
        )?;
        if let Some(out) = &out {
            out.publish(false)?;
            pulled.folder = out.path().join(&folder);
        }
        carried.extend(key.map(|key| (key.to_string(), folder.into())));
        lines.push(format!(
            "{name} ({}): {}",
            HumanBytes(pulled.bytes),
            pulled.folder.display()
        ));
        entries.push(json!({"name": name, "revision": pulled.revision, "bytes": pulled.bytes, "path": pulled.folder.to_string_lossy()}));
    }
    // Otherwise the other machine would look for the default one.
    if configured && engine.model_for(Role::TextEmbedder).is_none() {
        carried.insert(Role::TextEmbedder.key().into(), "none".into());
    }
    if let Some(entry) = carried.remove_entry("summariser") {
        carried.insert("web".into(), toml::Table::from_iter([entry]).into());
    }
    let out = out.filter(|_| !carried.is_empty());
    let file = out.as_ref().map(|out| out.path().join(CONFIG_FILE));
    if let Some((out, file)) = out.as_ref().zip(file.as_ref()) {
        let text = format!("version = {FORMAT_VERSION}\noffline = true\n{carried}");
        fs::write(out.drafts().join(CONFIG_FILE), text)
            .with_context(|| format!("cannot write {}", file.display()))?;
        out.publish(false)?;
        lines.push(format!("Use them with --config {}", file.display()));
    }
    terminal.result(
        &json!({"models": entries, "config": file.as_ref().map(|file| file.to_string_lossy())}),
        &lines.join("\n"),
    )
}
