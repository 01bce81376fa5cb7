//! Snapshots in S3-compatible storage.

use std::{
    fs::File,
    io::Write,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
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
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};

use crate::{aws::Settings, listing::Listed, outgoing::Outgoing, progress::Progress, sidecar::Sidecar};

/// The read timeout. It is long enough to send one part over a slow link.
const LONGEST_SILENCE: Duration = Duration::from_mins(5);
/// The deadline for a call that transfers no snapshot data.
const ANSWERS_IN: Duration = Duration::from_secs(30);
/// With keys that may not delete, the log adds over 20,000 objects a day.
const MOST_KEYS: usize = 1_000_000;

pub struct Bucket {
    store: AmazonS3,
    /// The same bucket, with a checksum on each upload.
    with_checksums: AmazonS3,
    /// An upload has been refused without checksums, and taken with them.
    needs_checksums: Arc<AtomicBool>,
    name: String,
    prefix: Path,
    /// The deadline for all the pages of a listing together.
    lists_in: Duration,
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
            needs_checksums: Arc::default(),
            name: name.to_owned(),
            prefix: Path::parse(prefix)?,
            lists_in: ANSWERS_IN,
            upload: Mutex::default(),
        })
    }

    /// A longer prefix in the same bucket, which may have very many objects.
    pub fn inside(&self, folder: &str) -> Self {
        Self {
            store: self.store.clone(),
            with_checksums: self.with_checksums.clone(),
            needs_checksums: self.needs_checksums.clone(),
            name: self.name.clone(),
            prefix: self.key(folder),
            lists_in: LONGEST_SILENCE,
            upload: Mutex::default(),
        }
    }

    pub fn locate(&self, name: &str) -> String {
        format!("s3://{}/{}", self.name, self.key(name))
    }

    pub async fn files(&self) -> anyhow::Result<Vec<Listed>> {
        let listed = within(self.lists_in, self.store.list_with_delimiter(Some(&self.prefix))).await?.objects;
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

    /// A small object, or `None` if there is no such object.
    pub async fn get(&self, name: &str, most: u64) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(object) = promptly(if_found(self.store.get(&self.key(name)))).await? else { return Ok(None) };
        ensure!(object.meta.size <= most, "it has over {most} bytes");
        Ok(Some(promptly(object.bytes()).await?.into()))
    }

    /// Appends to `to`. Fails if the object exceeds `size`, which is its listed size and all that there is room for.
    pub async fn download(&self, name: &str, mut size: u64, mut to: &File) -> anyhow::Result<()> {
        let mut pieces = promptly(self.store.get(&self.key(name))).await?.into_stream();
        while let Some(piece) = pieces.try_next().await? {
            size = size.checked_sub(piece.len() as u64).context("it is longer than the server had said")?;
            to.write_all(&piece)?;
        }
        Ok(())
    }

    /// Stores a snapshot and its sidecar, and returns that. `open` is called again if a second try is needed.
    pub async fn publish(
        &self,
        name: &str,
        open: impl Fn() -> anyhow::Result<Outgoing>,
        progress: &Progress,
    ) -> anyhow::Result<Sidecar> {
        self.with_checksums_if_needed(async |store| self.upload(store, name, open()?, progress).await).await
    }

    /// Stores an object of a few megabytes at most, in one call.
    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        let (key, payload) = (self.key(name), PutPayload::from(bytes));
        self.with_checksums_if_needed(async |store| promptly(store.put(&key, payload.clone())).await.map(drop)).await
    }

    /// A bucket with Object Lock requires checksums, but some providers reject them.
    async fn with_checksums_if_needed<T>(
        &self,
        send: impl AsyncFn(&AmazonS3) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if self.needs_checksums.load(Ordering::Relaxed) {
            // The first refusal may have had another cause, so do not stay with checksums once they fail.
            return send(&self.with_checksums)
                .await
                .inspect_err(|_| self.needs_checksums.store(false, Ordering::Relaxed));
        }
        let error = match send(&self.store).await {
            Ok(sent) => return Ok(sent),
            Err(error) => error,
        };
        let is_answered = !error.chain().any(|cause| cause.is::<HttpError>());
        match error.downcast_ref() {
            Some(object_store::Error::Generic { .. }) if is_answered => {
                let second = send(&self.with_checksums).await;
                self.needs_checksums.store(second.is_ok(), Ordering::Relaxed);
                second.with_context(|| format!("{}; and then, with checksums", text::excerpt(&error.to_string(), 250)))
            }
            _ => Err(error),
        }
    }

    /// The object's size, or `None` if there is no such object.
    pub async fn size(&self, name: &str) -> anyhow::Result<Option<u64>> {
        Ok(promptly(if_found(self.store.head(&self.key(name)))).await?.map(|object| object.size))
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
        mut outgoing: Outgoing,
        progress: &Progress,
    ) -> anyhow::Result<Sidecar> {
        // Abort any upload left by an earlier try. If that fails, this try will fail too, and report the cause.
        let _ = self.abort_upload().await;
        let mut slot = self.upload.lock().await;
        let upload = slot.insert(promptly(store.put_multipart(&self.key(name))).await?);
        let sidecar = loop {
            let part: Vec<u8>;
            (part, outgoing) = spawn_blocking(move || outgoing.next_part().map(|part| (part, outgoing))).await??;
            if part.is_empty() {
                break outgoing.finish()?;
            }
            progress(part.len() as u64);
            upload.put_part(part.into()).await?;
        };
        promptly(store.put(&self.key(&Sidecar::name_beside(name)), PutPayload::from(sidecar.to_json()?))).await?;
        upload.complete().await?;
        *slot = None;
        Ok(sidecar)
    }

    fn key(&self, name: &str) -> Path {
        Path::parse(format!("{}/{name}", self.prefix)).unwrap_or_else(|_| self.prefix.clone().join(name))
    }
}

async fn promptly<T>(call: impl Future<Output = object_store::Result<T>>) -> anyhow::Result<T> {
    within(ANSWERS_IN, call).await
}

async fn within<T>(limit: Duration, call: impl Future<Output = object_store::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(limit, call).await.with_context(|| format!("the server gave no answer in {limit:?}"))??)
}

async fn if_found<T>(call: impl Future<Output = object_store::Result<T>>) -> object_store::Result<Option<T>> {
    match call.await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Whether a call failed because the keys may not make it.
pub fn is_denied(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(object_store::Error::PermissionDenied { .. }))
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
