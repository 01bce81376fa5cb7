//! Snapshots in S3-compatible storage.

use std::{
    env,
    fs::File,
    io::{Read, Seek},
    path::Path as FilePath,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use muster_common::{files, text::tidy};
use object_store::{
    Certificate, ClientOptions, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    path::Path,
};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::sidecar::Sidecar;
use crate::print;

/// S3 takes up to 10,000 parts, of at least 5 MiB.
const PART: u64 = 8 << 20;
const LONGEST_SILENCE: Duration = Duration::from_mins(5);
const MOST_KEYS: usize = 100_000;

pub struct Bucket {
    store: AmazonS3,
    name: String,
    prefix: Path,
}

impl Bucket {
    pub fn new(name: &str, prefix: &str) -> anyhow::Result<Self> {
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new().with_client_options(client_options()?).with_retry(retry);
        for (key, value) in settings() {
            builder = builder.with_config(key, value);
        }
        let store = builder.with_bucket_name(name).build().context("cannot use the AWS_ variables")?;
        Ok(Self { store, name: name.to_owned(), prefix: Path::parse(prefix)? })
    }

    pub fn locate(&self, name: &str) -> String {
        format!("s3://{}/{}", self.name, self.key(name))
    }

    pub async fn files(&self) -> anyhow::Result<Vec<(String, u64)>> {
        let listed = self.store.list_with_delimiter(Some(&self.prefix)).await?.objects;
        ensure!(listed.len() <= MOST_KEYS, "it has over {MOST_KEYS} objects; give the snapshots a prefix of their own");
        Ok(listed.iter().filter_map(|object| Some((object.location.filename()?.to_owned(), object.size))).collect())
    }

    pub async fn text(&self, name: &str) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.store.get(&self.key(name)).await?.bytes().await?).into_owned())
    }

    /// To be read on a thread that may block.
    pub async fn open(&self, name: &str) -> anyhow::Result<impl Read + Send + use<>> {
        let pieces = self.store.get(&self.key(name)).await?.into_stream().map_err(std::io::Error::other);
        Ok(SyncIoBridge::new(StreamReader::new(pieces)))
    }

    /// An object appears only when its upload is complete, and the server checks each part against its signed hash.
    pub async fn publish(&self, name: &str, mut file: &File, sidecar: &str) -> anyhow::Result<()> {
        let (key, size) = (self.key(name), file.metadata()?.len());
        let (mut upload, progress) = (self.store.put_multipart(&key).await?, print::progress("Uploading", size));
        let send = async {
            file.rewind()?;
            while file.stream_position()? < size {
                let mut part: Vec<u8> = Vec::with_capacity(PART as usize);
                progress.inc(file.take(PART).read_to_end(&mut part)? as u64);
                upload.put_part(part.into()).await?;
            }
            self.store
                .put(&self.key(&(name.to_owned() + Sidecar::SUFFIX)), PutPayload::from(sidecar.to_owned()))
                .await?;
            anyhow::Ok(upload.complete().await?)
        };
        if let Err(error) = send.await {
            // Parts that are left are hidden, and are paid for.
            let _ = upload.abort().await;
            return Err(error);
        }
        let stored = self.store.head(&key).await?.size;
        ensure!(stored == size, "the server has {stored} bytes of the {size} that were sent");
        Ok(())
    }

    pub async fn remove(&self, name: &str) -> anyhow::Result<()> {
        Ok(self.store.delete(&self.key(name)).await?)
    }

    fn key(&self, name: &str) -> Path {
        Path::parse(format!("{}/{name}", self.prefix)).unwrap_or_else(|_| self.prefix.clone().join(name))
    }
}

/// Tidied, since a Secret that was made from a file usually ends in a newline.
fn settings() -> impl Iterator<Item = (AmazonS3ConfigKey, String)> {
    env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase().parse().ok()?;
        Some((key, tidy(value.to_str()?).to_owned())).filter(|(_, value)| !value.is_empty())
    })
}

fn client_options() -> anyhow::Result<ClientOptions> {
    // muster's image has no CA bundle of its own.
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root));
    let mut roots: Vec<Certificate> = public.collect::<Result<_, _>>()?;
    if let Some(path) = env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
        let pem = files::read(FilePath::new(&path)).context("cannot read AWS_CA_BUNDLE")?;
        roots.extend(Certificate::from_pem_bundle(pem.as_bytes()).context("cannot use AWS_CA_BUNDLE")?);
    }
    // As in AWS's own tools, to write http:// in the endpoint is to ask for it.
    let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(LONGEST_SILENCE);
    Ok(roots.into_iter().fold(options, ClientOptions::with_root_certificate))
}
