//! A folder or a bucket's prefix, behind one set of calls.

use std::{
    env,
    fs::{self, File},
    io::ErrorKind,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail};
use muster_common::{files, limits::FILE_BYTES, text};
use tempfile::NamedTempFile;

use crate::{
    bucket::Bucket,
    encryption::Recipients,
    error::{Error, Result},
    folder,
    listing::Listed,
    outgoing::Outgoing,
    place::Place,
    progress::Progress,
    room,
    sidecar::Sidecar,
};

pub const LOG_FOLDER: &str = "log";
const BUCKET_HINT: &str = "check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the keys";
/// How snapshots' names end, whichever tool saved them.
const ENDINGS: [&str; 4] = [".db", ".age", ".gz", ".zip"];
/// Where the database is in a copy of etcd's data folder. The backups of `kubeadm upgrade` use the last layout.
const IN_A_DATA_FOLDER: [&str; 3] = ["snap/db", "member/snap/db", "etcd/member/snap/db"];

pub enum Storage {
    Folder(PathBuf),
    Bucket(Box<Bucket>),
}

/// How sure it is that a snapshot has arrived.
pub enum Stored {
    Confirmed,
    /// The server accepted the upload but would not confirm it. This happens with write-only credentials.
    Unconfirmed(String),
}

pub(crate) fn is_named_as_a_snapshot(name: &str) -> bool {
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

impl Storage {
    /// Splits a place into its folder or bucket prefix and, if the place names a file, that file's name.
    pub fn at(place: &Place) -> anyhow::Result<(Self, Option<String>)> {
        match place {
            Place::Local(typed) => {
                let path = path::absolute(typed)?;
                let is_folder = path.is_dir() || typed.to_string_lossy().ends_with('/');
                Ok(match path.parent().zip(path.file_name()).filter(|_| !is_folder) {
                    Some((folder, name)) => (Self::Folder(folder.into()), Some(name.to_string_lossy().into_owned())),
                    None => (Self::Folder(path), None),
                })
            }
            Place::Bucket { bucket, key } => {
                let is_object = is_named_as_a_snapshot(key);
                let (prefix, name) =
                    if is_object { key.rsplit_once('/').unwrap_or(("", key)) } else { (key.as_str(), "") };
                Ok((Self::Bucket(Box::new(Bucket::new(bucket, prefix)?)), is_object.then(|| name.to_owned())))
            }
        }
    }

    /// Like `at`, for reading. A copy of etcd's data folder resolves to its database, unless it holds snapshots too.
    pub fn of_source(place: &Place) -> anyhow::Result<(Self, Option<String>)> {
        let Place::Local(folder) = place else { return Self::at(place) };
        let has_snapshots =
            folder::files(folder).is_ok_and(|files| files.iter().any(|file| is_named_as_a_snapshot(&file.name)));
        let database = IN_A_DATA_FOLDER.iter().map(|inside| folder.join(inside)).find(|path| path.is_file());
        Self::at(&Place::Local(database.filter(|_| !has_snapshots).unwrap_or(folder.clone())))
    }

    pub fn locate(&self, name: &str) -> String {
        match self {
            Self::Folder(folder) => folder.join(name).display().to_string(),
            Self::Bucket(bucket) => bucket.locate(name),
        }
    }

    pub(crate) async fn files(&self) -> anyhow::Result<Vec<Listed>> {
        match self {
            Self::Folder(folder) => folder::files(folder).with_context(|| format!("cannot list {}", folder.display())),
            Self::Bucket(bucket) => {
                bucket.files().await.with_context(|| format!("cannot list {} ({BUCKET_HINT})", self.locate("")))
            }
        }
    }

    /// Where the change log is kept. Its many files have a folder of their own, so that they do not slow a listing.
    pub fn log(&self) -> Self {
        match self {
            Self::Folder(folder) => Self::Folder(folder.join(LOG_FOLDER)),
            Self::Bucket(bucket) => Self::Bucket(Box::new(bucket.inside(LOG_FOLDER))),
        }
    }

    /// Like `files`, where the folder need not exist.
    pub(crate) async fn files_if_any(&self) -> anyhow::Result<Vec<Listed>> {
        match self {
            Self::Folder(folder) if !folder.is_dir() => Ok(Vec::new()),
            _ => self.files().await,
        }
    }

    /// Reads a sidecar. Returns `None` if the file is not one.
    pub(crate) async fn sidecar(&self, file: &Listed) -> anyhow::Result<Option<Sidecar>> {
        let text = match self {
            _ if file.size > FILE_BYTES => return Ok(None),
            Self::Folder(folder) => match files::read(&folder.join(&file.name)) {
                // It has been pruned since the listing.
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                read => read.map_err(Into::into),
            },
            Self::Bucket(bucket) => bucket.text(&file.name).await,
        };
        Ok(Sidecar::parse(&text.with_context(|| format!("cannot read {}", self.locate(&file.name)))?))
    }

    /// The file itself, or a copy in `scratch` that has no name.
    pub(crate) async fn fetch(&self, name: &str, size: u64, scratch: &Path) -> anyhow::Result<File> {
        let file = async {
            match self {
                Self::Folder(folder) => Ok(File::open(folder.join(name))?),
                Self::Bucket(bucket) => {
                    let copy = room::nameless_file(scratch, size)?;
                    bucket.download(name, size, &copy).await.map(|()| copy)
                }
            }
        };
        file.await.with_context(|| format!("cannot read {}", self.locate(name)))
    }

    /// Prepares for a save: deletes leftover spools, and creates a missing folder if `may_create` is set.
    pub fn prepare(&self, may_create: bool) -> anyhow::Result<()> {
        let spools = self.spools();
        if may_create {
            folder::make(&spools).with_context(|| format!("cannot make the folder {}", spools.display()))?;
        }
        folder::sweep(&spools);
        Ok(())
    }

    /// Fails if saving under this name would replace anything but a sidecar whose snapshot has gone.
    pub async fn check_is_free(&self, name: &str) -> Result<()> {
        let beside = Sidecar::name_beside(name);
        for file in self.files().await? {
            if file.name == name || (file.name == beside && self.sidecar(&file).await?.is_none()) {
                return Err(Error::Usage(format!(
                    "{} exists, and is left as it is; give another name",
                    self.locate(&file.name)
                )));
            }
        }
        Ok(())
    }

    /// The folder where a snapshot is written until it has been checked.
    pub fn spools(&self) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.clone(),
            Self::Bucket(_) => env::temp_dir(),
        }
    }

    pub fn spool(&self) -> anyhow::Result<NamedTempFile> {
        let folder = self.spools();
        folder::spool(&folder).with_context(|| format!("cannot write in {}", folder.display()))
    }

    pub async fn publish(
        &self,
        name: &str,
        spool: NamedTempFile,
        sidecar: &Sidecar,
        progress: Progress,
    ) -> anyhow::Result<()> {
        let (beside, place) = (sidecar.to_json()?, self.locate(name));
        match self {
            Self::Folder(folder) => {
                folder::publish(folder, name, spool, &beside).with_context(|| format!("cannot store {place}"))
            }
            Self::Bucket(bucket) => {
                let open = || Outgoing::new(spool.as_file().try_clone()?, sidecar.clone(), &Recipients::default());
                let uploaded = bucket.publish(name, open, &progress).await;
                uploaded.map(drop).with_context(|| format!("cannot store {place} ({BUCKET_HINT})"))
            }
        }
    }

    /// Uploads a base from a folder, and encrypts it on the way if there are recipients. Returns the copy's sidecar.
    pub async fn copy_base(&self, from: &Path, base: &Sidecar, recipients: &Recipients) -> anyhow::Result<Sidecar> {
        let Self::Bucket(bucket) = self else { bail!("{} is no bucket", self.locate("")) };
        let name = Sidecar { encrypted: base.encrypted || recipients.encrypt(), ..base.clone() }.name_of_copy();
        let open = || Outgoing::new(File::open(from.join(base.file_name()))?, base.clone(), recipients);
        let uploaded = bucket.publish(&name, open, &(Arc::new(|_| {}) as Progress)).await;
        uploaded.with_context(|| format!("cannot store {} ({BUCKET_HINT})", self.locate(&name)))
    }

    /// Stores a small file, which appears whole or not at all.
    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        let place = self.locate(name);
        match self {
            Self::Folder(folder) => folder::put(folder, name, &bytes).with_context(|| format!("cannot store {place}")),
            Self::Bucket(bucket) => {
                bucket.put(name, bytes).await.with_context(|| format!("cannot store {place} ({BUCKET_HINT})"))
            }
        }
    }

    /// Reads a file of up to `most` bytes. `None` if a bucket has no such object.
    pub async fn get(&self, name: &str, most: u64) -> anyhow::Result<Option<Vec<u8>>> {
        let bytes = match self {
            Self::Folder(folder) => folder::get(&folder.join(name), most).map(Some).map_err(Into::into),
            Self::Bucket(bucket) => bucket.get(name, most).await,
        };
        bytes.with_context(|| format!("cannot read {}", self.locate(name)))
    }

    /// After an upload, checks that the bucket has the object, at the right size.
    pub async fn confirm(&self, name: &str, size: u64) -> anyhow::Result<Stored> {
        let Self::Bucket(bucket) = self else { return Ok(Stored::Confirmed) };
        let place = self.locate(name);
        match bucket.size(name).await {
            Ok(Some(stored)) if stored == size => Ok(Stored::Confirmed),
            Ok(Some(stored)) => {
                Err(anyhow!("{place} cannot be relied on: it has {stored} bytes of the {size} that were sent"))
            }
            Ok(None) => Err(anyhow!("the server took {place}, and then said that there is no such object")),
            Err(error) => Ok(Stored::Unconfirmed(text::causes(error.as_ref()))),
        }
    }

    /// Call after a [`Self::publish`] that failed or was dropped.
    pub async fn abort_upload(&self) -> anyhow::Result<()> {
        match self {
            Self::Folder(_) => Ok(()),
            Self::Bucket(bucket) => bucket.abort_upload().await,
        }
    }

    /// Deletes the snapshot before its sidecar, so that an interruption never leaves a snapshot without one.
    pub(crate) async fn remove(&self, snapshot: &str) -> anyhow::Result<()> {
        self.delete(snapshot).await?;
        self.delete(&Sidecar::name_beside(snapshot)).await
    }

    pub async fn delete(&self, name: &str) -> anyhow::Result<()> {
        let deleted = match self {
            Self::Folder(folder) => fs::remove_file(folder.join(name)).map_err(Into::into),
            Self::Bucket(bucket) => bucket.remove(name).await,
        };
        deleted.with_context(|| format!("cannot delete {}", self.locate(name)))
    }
}
