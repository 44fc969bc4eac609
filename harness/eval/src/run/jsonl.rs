//! JSONL files that survive a kill: only whole lines count.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::storage::write_error;

/// A kill loses nothing that was written. This bounds what a power cut loses.
const SYNC_EVERY: Duration = Duration::from_secs(5);

/// The values in a file, each with the offset of its line.
pub struct Lines<T> {
    pub values: Vec<(u64, T)>,
    /// Where the last whole value ends, before its newline.
    pub end: u64,
}

/// A missing file is empty. A last line that cannot be read is torn, and is left out.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Lines<T>> {
    let mut lines = Lines {
        values: Vec::new(),
        end: 0,
    };
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(lines),
        opened => BufReader::new(opened.map_err(|error| Error::file(path, error))?),
    };
    let (mut line, mut offset, mut damage) = (Vec::new(), 0, None);
    for number in 1.. {
        offset += line.len() as u64;
        line.clear();
        if file
            .read_until(b'\n', &mut line)
            .map_err(|error| Error::file(path, error))?
            == 0
        {
            break;
        }
        let text = line.trim_ascii_end();
        if text.is_empty() {
            continue;
        }
        if let Some((number, cause)) = damage {
            return Err(Error::Run(format!(
                "{}, line {number}: the line is damaged ({cause}); restore it, or delete it and run the command that made the run again",
                path.display()
            )));
        }
        match serde_json::from_slice(text) {
            Ok(value) => {
                lines.values.push((offset, value));
                lines.end = offset + text.len() as u64;
            }
            Err(cause) => damage = Some((number, cause)),
        }
    }
    Ok(lines)
}

/// The line at `offset`, without its newline.
pub fn line_at(mut file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    BufReader::new(file).read_until(b'\n', &mut line)?;
    line.truncate(line.trim_ascii_end().len());
    Ok(line)
}

pub fn write_line(file: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}

pub struct Appender {
    path: PathBuf,
    file: File,
    synced: Instant,
}

impl Appender {
    /// Goes on after [`Lines::end`], cutting off what follows it.
    pub fn open(path: PathBuf, end: u64) -> Result<Self> {
        let open = || {
            let mut file = File::options().create(true).append(true).open(&path)?;
            file.set_len(end)?;
            if end > 0 {
                writeln!(file)?;
            }
            Ok(file)
        };
        let file = open().map_err(|error| write_error(&path, error))?;
        Ok(Self {
            path,
            file,
            synced: Instant::now(),
        })
    }

    pub fn append(&mut self, value: &impl Serialize) -> Result<()> {
        write_line(&mut self.file, value).map_err(|error| write_error(&self.path, error))?;
        if self.synced.elapsed() > SYNC_EVERY {
            self.sync()?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        self.file
            .sync_data()
            .map_err(|error| write_error(&self.path, error))
    }
}
