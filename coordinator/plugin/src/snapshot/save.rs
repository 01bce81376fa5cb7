//! `snapshot save`. The order is what keeps the older snapshots safe: spool, check, name, and only then prune.

use std::{iter, time::Duration};

use anyhow::{Context, ensure};
use muster_common::text::printable;
use muster_etcd::Currency;
use muster_proto::v1::{RecordSnapshotRequest, SavedSnapshot, snapshots_client::SnapshotsClient};
use tempfile::NamedTempFile;
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tonic::transport::Channel;

use super::{
    inspect,
    source::{Source, Stream},
};
use crate::{
    archive::{self, Entry, Place, Recipients, Shelf, Sidecar},
    connect,
    failure::{Exit, Failure, Result, TIMEOUT},
    flags::{Global, Save},
    print, render,
};

const QUEUED_PIECES: usize = 64;
const TELL_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub async fn run(global: &Global, flags: &Save) -> Result<Exit> {
    let recipients = recipients(flags)?;
    let (shelf, given_name) = Shelf::at(&flags.place)?;
    if given_name.is_some() && flags.keep.is_some() {
        return Err(Failure::new(
            Exit::Usage,
            "--keep needs a folder, and DEST is not one; if it should be, end it with /",
        ));
    }
    shelf.prepare(given_name.is_none())?;
    // Also shows, before etcd is troubled, that the shelf can be reached.
    let present = shelf.files().await?;
    let check_is_free = |name: &String| match present.iter().any(|(taken, _)| taken == name) {
        true => Err(Failure::new(
            Exit::Usage,
            format!("{} exists, and is left as it is; give another name", shelf.locate(name)),
        )),
        false => Ok(()),
    };
    given_name.iter().try_for_each(check_is_free)?;

    let Source { about, currency, mut stream } = Source::open(global, &flags.direct).await?;
    let cluster = about.cluster_id.parse().context("the coordinator's answer is malformed")?;
    let mut sidecar = Sidecar {
        encrypted: recipients.encrypt(),
        may_be_behind: currency == Currency::MayBeBehind,
        client_urls: about.client_urls,
        ..Sidecar::new(cluster, about.revision, about.etcd_version)
    };
    let name = given_name.unwrap_or_else(|| sidecar.file_name());
    check_is_free(&name)?;
    let store = async {
        let (spool, sha256) =
            receive(&mut stream, about.size_bytes, recipients, shelf.spool(about.size_bytes)?).await?;
        (sidecar.sha256, sidecar.size_bytes) = (sha256, spool.as_file().metadata()?.len());
        shelf.publish(&name, spool, &sidecar).await
    };
    store.await.context("nothing was saved, and nothing was deleted")?;

    let place = shelf.locate(&name);
    if !global.wants_json() {
        print::raw(&printable(&format!(
            "Saved revision {} ({}) to {place}",
            sidecar.revision,
            render::size(sidecar.size_bytes)
        )));
    }
    let told = match stream {
        Stream::Coordinator(client, _) => tell(global, client, notice(flags, &sidecar, &place)).await,
        Stream::Member(_) => Ok(()),
    };
    let pruned = match flags.keep.filter(|_| !sidecar.may_be_behind) {
        Some(keep) => {
            archive::prune(&shelf, &sidecar, keep as usize).await.context("it is saved, but the pruning failed")?
        }
        None => Vec::new(),
    };
    if sidecar.may_be_behind {
        print::note(
            "warning: no member could prove itself current and sound, so this snapshot may be behind. None was pruned.",
        );
    }
    if global.wants_json() {
        let mut saved = inspect::to_json(&shelf, &Entry { name, size: sidecar.size_bytes, sidecar: Some(sidecar) });
        saved["pruned"] = pruned.into();
        print::json(&saved);
    } else {
        pruned.iter().for_each(|place| _ = print::raw(&printable(&format!("Pruned {place}"))));
    }
    // To fail would have a Job take another, and push a good one out.
    if let Err(failure) = told {
        print::note(&format!("warning: it is saved, but status will not show it: {}", failure.message));
    }
    Ok(Exit::Done)
}

/// A snapshot holds every Secret, so it goes to a bucket in the clear only if someone has said so.
fn recipients(flags: &Save) -> Result<Recipients> {
    let recipients = Recipients::parse(&flags.encrypt_to)?;
    let is_for_bucket = matches!(flags.place, Place::Bucket { .. });
    let refusal = match (recipients.encrypt(), flags.no_encrypt) {
        (true, true) => "give only one of --encrypt-to and --no-encrypt",
        (false, false) if is_for_bucket => {
            "a snapshot holds every Secret, so saving to a bucket needs --encrypt-to with an age public key. \
             `age-keygen -o age.key` makes one. To save in the clear all the same, give --no-encrypt"
        }
        _ => return Ok(recipients),
    };
    Err(Failure::new(Exit::Usage, refusal))
}

/// The hashing and the disk have a thread of their own, so that they overlap with the network.
async fn receive(
    stream: &mut Stream,
    size: u64,
    recipients: Recipients,
    spool: NamedTempFile,
) -> anyhow::Result<(NamedTempFile, String)> {
    let (pieces, mut queue) = mpsc::channel::<Vec<u8>>(QUEUED_PIECES);
    let packed = spawn_blocking(move || {
        let sha256 = archive::pack(iter::from_fn(|| queue.blocking_recv()), &recipients, spool.as_file());
        let sha256 =
            sha256.with_context(|| format!("cannot keep it in {}", spool.path().with_file_name("").display()))?;
        anyhow::Ok((spool, sha256))
    });
    let progress = print::progress("Saving", size);
    let received = async move {
        while let Some(piece) = stream.next().await.context("the stream was cut")? {
            progress.inc(piece.len() as u64);
            ensure!(progress.position() <= size, "the stream is longer than was said");
            if pieces.send(piece).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let (received, packed) = (received.await, packed.await?);
    received.and(packed)
}

fn notice(flags: &Save, sidecar: &Sidecar, place: &str) -> RecordSnapshotRequest {
    let node = muster_status::wire::text(flags.on_node.as_ref());
    let (revision, size_bytes) = (sidecar.revision, sidecar.size_bytes);
    let snapshot = SavedSnapshot { saved_at: None, revision, size_bytes, place: place.to_owned(), node };
    RecordSnapshotRequest { cluster_id: sidecar.cluster_id.to_string(), snapshot: Some(snapshot) }
}

/// An upload can outlast a coordinator, or its leadership.
async fn tell(global: &Global, client: SnapshotsClient<Channel>, notice: RecordSnapshotRequest) -> Result<()> {
    let (mut client, mut last) = (Some(client), Failure::passing("the coordinator did not answer"));
    let mut once = async || {
        let mut client = match client.take() {
            Some(client) => client,
            None => SnapshotsClient::new(connect::channel(global, connect::BACKUP).await?),
        };
        Result::Ok(client.record_snapshot(notice.clone()).await.map(drop)?)
    };
    let keep_trying = async {
        loop {
            match once().await {
                Err(failure) if failure.may_pass => last = failure,
                ended => return ended,
            }
            sleep(TELL_AGAIN_AFTER).await;
        }
    };
    timeout(TIMEOUT, keep_trying).await.unwrap_or(Err(last))
}
