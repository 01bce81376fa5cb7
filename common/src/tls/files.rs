//! Credentials from files, reloaded when they change.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::watch;

use super::credentials::{Credentials, Error, Source};
use crate::{files, identity::Identity, retry::Retry};

#[derive(Clone, Debug)]
pub struct Files {
    /// What the flags start with, such as `tls` or `etcd`, for error messages.
    pub flag: &'static str,
    pub ca: PathBuf,
    /// The certificate and its key.
    pub pair: Option<(PathBuf, PathBuf)>,
    /// Who the certificate must be for.
    pub identity: Option<Identity>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use --{flag} {}: {problem}", path.display())]
pub struct FileError {
    flag: String,
    path: PathBuf,
    problem: String,
    /// The file is there, and this user may not read it.
    pub is_denied: bool,
}

#[derive(PartialEq)]
struct Contents {
    ca: String,
    pair: Option<(String, String)>,
}

impl Files {
    pub fn load(&self) -> Result<Credentials, FileError> {
        self.validate(&self.read()?)
    }

    /// Loads the files, then follows them. A bad or half-written set leaves the last good one in use.
    pub fn watch(self) -> Result<Source, FileError> {
        let pair = self.pair.iter().flat_map(|(certificate, key)| [certificate.clone(), key.clone()]);
        let mut changes = files::Changes::new(pair.chain([self.ca.clone()]));
        let mut in_use = self.read()?;
        let (publish, source) = watch::channel(Arc::new(self.validate(&in_use)?));
        tokio::spawn(async move {
            let mut retry = Retry::unpaced(format!("reload the --{} files", self.flag));
            while !publish.is_closed() {
                changes.next().await;
                let reloaded = self.read().and_then(|contents| {
                    if contents != in_use {
                        publish.send_replace(Arc::new(self.validate(&contents)?));
                        tracing::info!("reloaded the --{} files", self.flag);
                        in_use = contents;
                    }
                    Ok(())
                });
                match reloaded {
                    Ok(()) => retry.succeeded(),
                    Err(error) => _ = retry.failed(format!("{error}; the last good files stay in use")),
                }
            }
        });
        Ok(source)
    }

    fn read(&self) -> Result<Contents, FileError> {
        let read = |part: &str, path: &Path| {
            files::read(path).map_err(|error| FileError {
                is_denied: error.kind() == ErrorKind::PermissionDenied,
                ..self.error(part, path, error)
            })
        };
        let pair = match &self.pair {
            Some((certificate, key)) => Some((read("cert", certificate)?, read("key", key)?)),
            None => None,
        };
        Ok(Contents { ca: read("ca", &self.ca)?, pair })
    }

    fn validate(&self, contents: &Contents) -> Result<Credentials, FileError> {
        let pair = contents.pair.as_ref().map(|(certificate, key)| (certificate.as_str(), key.as_str()));
        let credentials = Credentials::new(&contents.ca, pair).map_err(|error| match (&error, &self.pair) {
            (Error::Ca, _) | (_, None) => self.error("ca", &self.ca, error),
            (Error::Key | Error::Mismatch, Some((_, key))) => self.error("key", key, error),
            (_, Some((certificate, _))) => self.error("cert", certificate, error),
        })?;
        if let (Some(wanted), Some(leaf), Some((path, _))) = (&self.identity, &credentials.certificate, &self.pair)
            && leaf.identity.as_ref() != Some(wanted)
        {
            let found = leaf.identity.as_ref().map_or("no muster identity".to_owned(), Identity::uri);
            return Err(self.error("cert", path, format!("it has {found}; it needs the URI SAN {}", wanted.uri())));
        }
        Ok(credentials)
    }

    fn error(&self, part: &str, path: &Path, problem: impl ToString) -> FileError {
        FileError {
            flag: format!("{}-{part}", self.flag),
            path: path.to_owned(),
            problem: problem.to_string(),
            is_denied: false,
        }
    }
}
