//! Snapshots in S3-compatible storage.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use muster_common::{files, text};
use object_store::{
    Certificate, ClientOptions, MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, Checksum},
    client::HttpError,
    path::Path,
};
use tokio::{sync::Mutex, time::timeout};

use crate::{aws::Settings, listing::Listed, progress::Progress, sidecar::Sidecar};

/// S3 takes up to 10,000 parts, of at least 5 MiB.
const PART: u64 = 8 << 20;
/// The read timeout. It is long enough to send one part over a slow link.
const LONGEST_SILENCE: Duration = Duration::from_mins(5);
/// The deadline for a call that transfers no snapshot data.
const ANSWERS_IN: Duration = Duration::from_secs(30);
const MOST_KEYS: usize = 100_000;

pub struct Bucket {
    store: AmazonS3,
    /// The same bucket, with a checksum on each upload.
    with_checksums: AmazonS3,
    name: String,
    prefix: Path,
    /// The upload in progress. Kept here so that it can be aborted after the future that began it is dropped.
    upload: Mutex<Option<Box<dyn MultipartUpload>>>,
}

impl Bucket {
    pub fn new(name: &str, prefix: &str) -> anyhow::Result<Self> {
        let settings = Settings::read()?;
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
        // Every provider can delete one object, and some refuse the call that deletes many.
        let builder = AmazonS3Builder::new()
            .with_client_options(client_options(settings.ca_bundle())?)
            .with_retry(retry)
            .with_disable_bulk_delete(true);
        let builder = settings.apply(builder)?.with_bucket_name(name);
        let build = |builder: AmazonS3Builder| builder.build().context("cannot use the AWS_ variables or the profile");
        Ok(Self {
            store: build(builder.clone())?,
            with_checksums: build(builder.with_checksum_algorithm(Checksum::SHA256))?,
            name: name.to_owned(),
            prefix: Path::parse(prefix)?,
            upload: Mutex::default(),
        })
    }

    pub fn locate(&self, name: &str) -> String {
        format!("s3://{}/{}", self.name, self.key(name))
    }

    pub async fn files(&self) -> anyhow::Result<Vec<Listed>> {
        let listed = promptly(self.store.list_with_delimiter(Some(&self.prefix))).await?.objects;
        ensure!(listed.len() <= MOST_KEYS, "it has over {MOST_KEYS} objects; give the snapshots a prefix of their own");
        let describe = |object: &object_store::ObjectMeta| {
            let modified = object.last_modified.timestamp().try_into().unwrap_or(0);
            Some(Listed { name: object.location.filename()?.to_owned(), size: object.size, modified })
        };
        Ok(listed.iter().filter_map(describe).collect())
    }

    pub async fn text(&self, name: &str) -> anyhow::Result<String> {
        let bytes = promptly(async { self.store.get(&self.key(name)).await?.bytes().await }).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Fails if the object exceeds `size`, which is its listed size and all that there is known to be room for.
    pub async fn download(&self, name: &str, size: u64, mut to: &File) -> anyhow::Result<()> {
        let mut pieces = promptly(self.store.get(&self.key(name))).await?.into_stream();
        while let Some(piece) = pieces.try_next().await? {
            to.write_all(&piece)?;
            ensure!(to.stream_position()? <= size, "it is longer than the server had said");
        }
        Ok(())
    }

    pub async fn publish(&self, name: &str, file: &File, sidecar: &str, progress: &Progress) -> anyhow::Result<()> {
        let Err(error) = self.upload(&self.store, name, file, sidecar, progress).await else { return Ok(()) };
        // Retry with checksums. A bucket with Object Lock requires them, but some providers reject them.
        let is_answered = !error.chain().any(|cause| cause.is::<HttpError>());
        match error.downcast_ref() {
            Some(object_store::Error::Generic { .. }) if is_answered => {
                let second = self.upload(&self.with_checksums, name, file, sidecar, progress).await;
                second.with_context(|| format!("{}; and then, with checksums", text::excerpt(&error.to_string(), 250)))
            }
            _ => Err(error),
        }
    }

    /// The object's size, or `None` if there is no such object.
    pub async fn size(&self, name: &str) -> anyhow::Result<Option<u64>> {
        promptly(async {
            match self.store.head(&self.key(name)).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                answer => answer.map(|object| Some(object.size)),
            }
        })
        .await
    }

    /// Aborts any unfinished upload. Its parts would otherwise stay in the bucket, unlisted but still billed.
    pub async fn abort_upload(&self) -> anyhow::Result<()> {
        let Some(mut upload) = self.upload.lock().await.take() else { return Ok(()) };
        promptly(upload.abort()).await
    }

    pub async fn remove(&self, name: &str) -> anyhow::Result<()> {
        promptly(self.store.delete(&self.key(name))).await
    }

    /// An object appears only when its upload is complete, and the server checks each part against its signed hash.
    async fn upload(
        &self,
        store: &AmazonS3,
        name: &str,
        mut file: &File,
        sidecar: &str,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        // Abort any upload left by an earlier try. If that fails, this try will fail too, and report the cause.
        let _ = self.abort_upload().await;
        let (mut slot, size) = (self.upload.lock().await, file.metadata()?.len());
        let upload = slot.insert(promptly(store.put_multipart(&self.key(name))).await?);
        file.rewind()?;
        while file.stream_position()? < size {
            let mut part: Vec<u8> = Vec::with_capacity(PART as usize);
            progress(file.take(PART).read_to_end(&mut part)? as u64);
            upload.put_part(part.into()).await?;
        }
        promptly(store.put(&self.key(&Sidecar::name_beside(name)), PutPayload::from(sidecar.to_owned()))).await?;
        upload.complete().await?;
        *slot = None;
        Ok(())
    }

    fn key(&self, name: &str) -> Path {
        Path::parse(format!("{}/{name}", self.prefix)).unwrap_or_else(|_| self.prefix.clone().join(name))
    }
}

async fn promptly<T>(call: impl Future<Output = object_store::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(ANSWERS_IN, call).await.with_context(|| format!("the server gave no answer in {ANSWERS_IN:?}"))??)
}

fn client_options(ca_bundle: Option<PathBuf>) -> anyhow::Result<ClientOptions> {
    // muster's image has no CA bundle of its own.
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root));
    let mut roots: Vec<Certificate> = public.collect::<Result<_, _>>()?;
    if let Some(path) = ca_bundle {
        let pem = files::read(&path).context("cannot read AWS_CA_BUNDLE")?;
        roots.extend(Certificate::from_pem_bundle(pem.as_bytes()).context("cannot use AWS_CA_BUNDLE")?);
    }
    // As in AWS's own tools, an endpoint that starts with http:// is enough to allow plain HTTP.
    let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(LONGEST_SILENCE);
    Ok(roots.into_iter().fold(options, ClientOptions::with_root_certificate))
}
