//! The user's own program, such as a coding agent, run in a scratch folder. It is not sandboxed.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use vlrig_eval::{Error, Result};
use walkdir::WalkDir;

use super::{Exchange, Proposal};
use crate::brief::Brief;

const HOW_TO_DELIVER: &str = "
## Handing in

For each candidate make a folder `candidates/NAME/` here. Its files replace the parent's files of the same
paths, and the parent's other files stay. Put the hypothesis, in a sentence or two, in `candidates/NAME/hypothesis.md`.
To build on another harness than `parent/`, put its name in `candidates/NAME/parent.txt`.
Work only in this folder. You cannot run a candidate: the search does that.
";

/// Kills the process group when its standard input closes, which it does however vlrig ends. An
/// agent left running would go on spending.
const SUPERVISOR: &str =
    r#"exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL 0) & exec 3<&-; sh -c "$1""#;

/// Likewise removes a folder, since Ctrl-C runs no destructor.
const SWEEPER: &str = r#"read -r _; rm -rf -- "$1""#;
const KEPT_OUTPUT: u64 = 256 << 10;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 64;
const MAX_FOLDERS: usize = 64;

pub struct Command {
    pub line: String,
    pub timeout: Duration,
}

impl Command {
    pub fn ask(&self, brief: &Brief) -> Result<Exchange> {
        self.try_ask(brief).map_err(|error| Error::File(format!("cannot run the proposer in a temporary folder: {error}; check TMPDIR and its free space")))
    }

    fn try_ask(&self, brief: &Brief) -> io::Result<Exchange> {
        let scratch = Scratch::new()?;
        let instructions = format!("{}{HOW_TO_DELIVER}", brief.instructions);
        let files = brief
            .files
            .iter()
            .map(|(path, content)| (path.as_str(), content.bytes()));
        for (path, bytes) in files.chain([("INSTRUCTIONS.md", instructions.as_bytes())]) {
            let path = scratch.path().join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, bytes)?;
        }
        let delivered = scratch.path().join("candidates");
        fs::create_dir(&delivered)?;

        let mut output = tempfile::tempfile()?;
        let status = self.run(brief, scratch.path(), &output)?;
        let (said, proposals) = (tail(&mut output)?, collect(&delivered));
        let last_words = said
            .lines()
            .rfind(|line| !line.trim().is_empty())
            .map(|line| format!(": {line:.300}"))
            .unwrap_or_default();
        let problem = match status {
            None => Some(format!(
                "the proposer command timed out after {} s",
                self.timeout.as_secs()
            )),
            // The shell's status for a program that it cannot find.
            Some(status) if status.code() == Some(127) => Some(format!(
                "the proposer command was not found{last_words}; it runs in a scratch folder, so give paths in full"
            )),
            Some(status) if !status.success() => Some(format!(
                "the proposer command failed ({status}){last_words}"
            )),
            _ => proposals
                .is_empty()
                .then(|| "the proposer command wrote nothing under candidates/".into()),
        };
        // Its text may hold a key, so it is not recorded.
        Ok(Exchange {
            proposer: "command".into(),
            said,
            proposals,
            problem,
            ..Exchange::default()
        })
    }

    /// `None` if it ran out of time. Nothing that it started is left running.
    fn run(&self, brief: &Brief, folder: &Path, output: &File) -> io::Result<Option<ExitStatus>> {
        let mut child = process::Command::new("sh")
            .args(["-c", SUPERVISOR, "sh", &self.line])
            .current_dir(folder)
            .env(
                "VLRIG_TASK",
                if brief.is_repair { "repair" } else { "propose" },
            )
            .env("VLRIG_GENERATION", brief.generation.to_string())
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .process_group(0)
            .spawn()?;
        let (lifeline, (sender, ended)) = (child.stdin.take(), mpsc::channel());
        thread::spawn(move || sender.send(child.wait()));
        let status = ended.recv_timeout(self.timeout).ok();
        drop(lifeline);
        status.transpose()
    }
}

/// A temporary folder that goes however vlrig ends. It lies outside the archive, whose files tell of
/// the other splits.
struct Scratch {
    folder: TempDir,
    sweeper: Child,
}

impl Scratch {
    fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("vlrig-proposer-")
            // It holds the user's frames, questions and answers, and other users share TMPDIR.
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let sweeper = process::Command::new("sh")
            .args(["-c", SWEEPER, "sh"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A terminal sends Ctrl-C to vlrig's whole group.
            .process_group(0)
            .spawn()?;
        Ok(Self { folder, sweeper })
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting first closes its standard input.
        _ = self.sweeper.wait();
    }
}

/// The end of the output, without the value of any variable that is named like a secret.
fn tail(output: &mut File) -> io::Result<String> {
    let mut bytes = Vec::new();
    output.seek(SeekFrom::Start(
        output.metadata()?.len().saturating_sub(KEPT_OUTPUT),
    ))?;
    output.take(KEPT_OUTPUT).read_to_end(&mut bytes)?;
    let is_secret = |name: &str| {
        ["KEY", "TOKEN", "SECRET", "PASSWORD"]
            .iter()
            .any(|word| name.to_uppercase().contains(word))
    };
    let secrets = std::env::vars_os()
        .filter(|(name, value)| is_secret(&name.to_string_lossy()) && value.len() >= 8);
    Ok(secrets.fold(
        String::from_utf8_lossy(&bytes).into_owned(),
        |text, (_, value)| text.replace(&*value.to_string_lossy(), "[secret]"),
    ))
}

fn collect(delivered: &Path) -> Vec<Proposal> {
    let folders = WalkDir::new(delivered)
        .min_depth(1)
        .max_depth(1)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    let read = |folder: walkdir::DirEntry| {
        let mut proposal = Proposal {
            name: folder.file_name().to_string_lossy().into(),
            ..Proposal::default()
        };
        proposal.defect = read_files(folder.path(), &mut proposal).err();
        proposal
    };
    folders
        .filter(|folder| folder.file_type().is_dir())
        .take(MAX_FOLDERS)
        .map(read)
        .collect()
}

fn read_files(folder: &Path, proposal: &mut Proposal) -> Result<(), String> {
    let visible = |file: &walkdir::DirEntry| !file.file_name().as_encoded_bytes().starts_with(b".");
    for file in WalkDir::new(folder)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(visible)
    {
        let file = file.map_err(|error| error.to_string())?;
        if file.file_type().is_dir() {
            continue;
        }
        let name = file
            .path()
            .strip_prefix(folder)
            .unwrap_or(file.path())
            .to_string_lossy();
        if !file
            .metadata()
            .is_ok_and(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)
        {
            return Err(format!(
                "{name} is not a plain file of at most {} MiB",
                MAX_FILE_BYTES >> 20
            ));
        }
        if proposal.files.0.len() >= MAX_FILES {
            return Err(format!("it has more than {MAX_FILES} files"));
        }
        let text = fs::read_to_string(file.path()).map_err(|error| format!("{name}: {error}"))?;
        match name.to_lowercase().as_str() {
            "hypothesis.md" | "hypothesis.txt" => proposal.hypothesis = text.trim().into(),
            "parent.txt" => proposal.parent = Some(text.trim().into()),
            _ => drop(proposal.files.0.insert(name.into(), text)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_owner_can_enter_the_scratch_folder() {
        let scratch = Scratch::new().unwrap();
        let mode = fs::metadata(scratch.path()).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
    }
}
