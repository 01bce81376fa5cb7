//! Reads the host's files, and keeps using a file's last text while the file is briefly missing.

use std::{
    collections::HashMap,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use muster_common::{files, yaml};
use serde::de::DeserializeOwned;

/// How long a missing or blank file keeps its last text. kubeadm moves manifests away during an upgrade, and editors
/// empty a file before they write it.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Problem {
    path: PathBuf,
    problem: String,
}

impl Problem {
    pub fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

#[derive(Default)]
pub struct Disk {
    last_seen: HashMap<PathBuf, (Instant, String)>,
}

impl Disk {
    /// A file's text, or `None` once the file has been missing or blank for `GRACE`.
    pub fn text(&mut self, path: &Path) -> Result<Option<String>, Problem> {
        self.last_seen.retain(|_, (at, _)| at.elapsed() < GRACE);
        if let Some(text) = read_now(path)?.filter(|text| !text.trim().is_empty()) {
            self.last_seen.insert(path.to_owned(), (Instant::now(), text));
        }
        Ok(self.last_seen.get(path).map(|(_, text)| text.clone()))
    }

    pub fn yaml<T: DeserializeOwned>(&mut self, path: &Path) -> Result<Option<T>, Problem> {
        self.text(path)?.map_or(Ok(None), |text| parse_yaml(path, &text))
    }
}

pub fn read_now(path: &Path) -> Result<Option<String>, Problem> {
    match files::read(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(Problem::new(path, error)),
    }
}

pub fn parse_yaml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Option<T>, Problem> {
    yaml::parse(text).map_err(|error| Problem::new(path, error))
}
