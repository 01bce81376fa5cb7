//! A folder or a bucket's prefix, behind one set of calls.

use std::{
    env,
    fs::{self, File},
    io::Read,
    path::{self, PathBuf},
};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use muster_common::files;
use tempfile::NamedTempFile;

use super::{bucket::Bucket, folder, place::Place, sidecar::Sidecar};
use crate::disk;

const BUCKET_HINT: &str = "check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the keys";

pub enum Shelf {
    Folder(PathBuf),
    Bucket(Box<Bucket>),
}

impl Shelf {
    /// The shelf that a place is or is on, and in the second case its name there.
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
                let is_object = key.ends_with(".db") || key.ends_with(".age");
                let (prefix, name) =
                    if is_object { key.rsplit_once('/').unwrap_or(("", key)) } else { (key.as_str(), "") };
                Ok((Self::Bucket(Box::new(Bucket::new(bucket, prefix)?)), is_object.then(|| name.to_owned())))
            }
        }
    }

    pub fn locate(&self, name: &str) -> String {
        match self {
            Self::Folder(folder) => folder.join(name).display().to_string(),
            Self::Bucket(bucket) => bucket.locate(name),
        }
    }

    /// The files, and their sizes.
    pub async fn files(&self) -> anyhow::Result<Vec<(String, u64)>> {
        match self {
            Self::Folder(folder) => folder::files(folder).with_context(|| format!("cannot list {}", folder.display())),
            Self::Bucket(bucket) => {
                bucket.files().await.with_context(|| format!("cannot list {} ({BUCKET_HINT})", self.locate("")))
            }
        }
    }

    pub async fn text(&self, name: &str) -> anyhow::Result<String> {
        let text = match self {
            Self::Folder(folder) => files::read(&folder.join(name)).map_err(Into::into),
            Self::Bucket(bucket) => bucket.text(name).await,
        };
        text.with_context(|| format!("cannot read {}", self.locate(name)))
    }

    pub async fn open(&self, name: &str) -> anyhow::Result<Box<dyn Read + Send>> {
        let opened: anyhow::Result<Box<dyn Read + Send>> = match self {
            Self::Folder(folder) => File::open(folder.join(name)).map(|file| Box::new(file) as _).map_err(Into::into),
            Self::Bucket(bucket) => bucket.open(name).await.map(|object| Box::new(object) as _),
        };
        opened.with_context(|| format!("cannot read {}", self.locate(name)))
    }

    /// Makes it ready for a save. `may_create` is for a folder that is not there.
    pub fn prepare(&self, may_create: bool) -> anyhow::Result<()> {
        let spools = self.spools();
        if may_create {
            disk::make_folder(&spools)?;
        }
        folder::sweep(&spools);
        Ok(())
    }

    /// Where a snapshot of this size is written until it has been checked.
    pub fn spool(&self, size: u64) -> anyhow::Result<NamedTempFile> {
        let folder = self.spools();
        let free = disk::free(&folder)?;
        // The disk may be etcd's own or the kubelet's, and to fill it would stop the node.
        ensure!(
            free / 2 >= size,
            "{} has {} free, and a snapshot of {} must leave as much again; make room, or lower --keep",
            folder.display(),
            ByteSize(free),
            ByteSize(size)
        );
        folder::spool(&folder).with_context(|| format!("cannot write in {}", folder.display()))
    }

    pub async fn publish(&self, name: &str, spool: NamedTempFile, sidecar: &Sidecar) -> anyhow::Result<()> {
        let sidecar = serde_json::to_string_pretty(sidecar)? + "\n";
        let published = match self {
            Self::Folder(folder) => folder::publish(folder, name, spool, &sidecar).map_err(Into::into),
            Self::Bucket(bucket) => bucket.publish(name, spool.as_file(), &sidecar).await,
        };
        published.with_context(|| format!("cannot store {}", self.locate(name)))
    }

    pub async fn remove(&self, name: &str) -> anyhow::Result<()> {
        let removed = match self {
            Self::Folder(folder) => fs::remove_file(folder.join(name)).map_err(Into::into),
            Self::Bucket(bucket) => bucket.remove(name).await,
        };
        removed.with_context(|| format!("cannot delete {}", self.locate(name)))
    }

    fn spools(&self) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.clone(),
            Self::Bucket(_) => env::temp_dir(),
        }
    }
}
