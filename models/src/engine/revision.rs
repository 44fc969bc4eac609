//! Which weights an engine runs, for the record of a run.

use std::sync::PoisonError;

use super::Engine;
use crate::types::{Result, Role};

impl Engine {
    /// `OWNER/NAME@COMMIT` for a model from the Hub, and `blake3:DIGEST` of its files for a folder.
    /// This downloads the model if it is missing, but does not load it.
    pub fn revision(&self, role: Role) -> Result<String> {
        let checkpoint = self.shared.locate(role)?;
        checkpoint.complete()?;
        checkpoint.revision(&self.shared.disk)
    }

    /// As [`Engine::revision`], for a model that has no role.
    pub fn revision_of(&self, name: &str) -> Result<String> {
        let checkpoint = self.shared.find(name)?;
        checkpoint.complete()?;
        checkpoint.revision(&self.shared.disk)
    }

    /// The name of the model that has `role`; `None` if the settings turn it off.
    pub fn model_for(&self, role: Role) -> Option<&str> {
        self.shared.settings.model_for(role)
    }

    /// Whether all the files of the model that has `role` are on this machine. Nothing is downloaded.
    pub fn is_downloaded(&self, role: Role) -> bool {
        let observer = &self.shared.settings.observer;
        self.model_for(role)
            .is_some_and(|name| crate::pull(name, None, true, observer).is_ok())
    }

    /// Why the tool that needs `role` cannot be offered, if it cannot. The answer holds for the
    /// engine's life, so that all of a run's questions get the same tools.
    pub fn why_unavailable(&self, role: Role) -> Option<String> {
        let settings = &self.shared.settings;
        let Some(name) = self.model_for(role) else {
            return Some(format!("{} is none", role.key()));
        };
        if !settings.optional_models.contains(&role) {
            return None;
        }
        let find_out = || match settings.offline {
            _ if self.is_downloaded(role) => None,
            true => Some(format!("{name} is not downloaded, and vlrig is offline")),
            false => self
                .shared
                .locate(role)
                .err()
                .map(|error| error.to_string()),
        };
        let known = self.shared.unavailable.lock();
        let mut known = known.unwrap_or_else(PoisonError::into_inner);
        known.entry(role).or_insert_with(find_out).clone()
    }

    /// The roles whose models some request has needed so far, if only to find a cached result.
    pub fn roles_used(&self) -> Vec<Role> {
        let used = self.shared.roles_used.lock();
        used.unwrap_or_else(PoisonError::into_inner)
            .iter()
            .copied()
            .collect()
    }

    /// The number format of activations, such as `f32` or `bf16`.
    pub fn precision(&self) -> &'static str {
        self.shared.precision()
    }

    /// The digest that [`Engine::open`] would give the file, without reading it as media.
    pub fn digest(&self, path: &std::path::Path) -> Result<crate::types::Digest> {
        self.shared.disk.file_digest(path)
    }
}
