//! Getting one sound snapshot into a spool file. A member whose database is damaged is passed over for another.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use muster_backup::{
    Error, Recipients, Sidecar, Storage,
    prune::{self, Room},
    room::Disk,
};
use muster_common::names::MemberId;
use muster_etcd::Currency;
use tempfile::NamedTempFile;

use super::source::Source;
use crate::{
    failure::{Exit, Failure, Result},
    flags::{Global, Save},
    print,
};

pub struct Taken {
    pub spool: NamedTempFile,
    pub sidecar: Sidecar,
    pub source: Source,
}

/// What a save reports besides its snapshot, whether or not it succeeds.
#[derive(Default)]
pub struct Account {
    pub pruned: Vec<String>,
    pub warnings: Vec<String>,
}

pub async fn take(global: &Global, flags: &Save, storage: &Storage, account: &mut Account) -> Result<Taken> {
    let (mut damaged, mut has_made_room, mut has_seen_damage) = (Vec::<MemberId>::new(), false, false);
    loop {
        let mut source =
            Source::open(global, &flags.direct, &damaged).await.map_err(|failure| match damaged.is_empty() {
                true => failure,
                false => Failure::new(Exit::Refused, format!("no member gave a sound snapshot: {}", failure.message)),
            })?;
        let recipients = Recipients::parse(&flags.encryption.encrypt_to)?;
        let (expected, size) = (expected(&source, &recipients)?, source.about.size_bytes);
        let disk = Disk::of(&storage.spools())?;
        // After pruning, ignore the kubelet's eviction threshold. It counts only when the free space is above it, so
        // pruning could bring it into play, and cause the save to be refused.
        let needed = disk.needed_to_save(size, flags.on_node.is_some() && !has_made_room);
        if disk.free < needed {
            // Close the stream first, because an open one keeps the member from reusing its pages.
            drop(source);
            let room = match flags
                .keep
                .filter(|_| matches!(storage, Storage::Folder(_)) && !has_made_room && !expected.may_be_behind)
            {
                Some(keep) => {
                    prune::before_save(storage, &expected, (keep as usize, needed - disk.free), &mut account.pruned)
                        .await?
                }
                None => Room::None,
            };
            has_made_room = room == Room::Made;
            if has_made_room {
                continue;
            }
            return Err(no_room(storage, (disk.free, needed), &room));
        }
        let progress = print::progress("Saving", size);
        let next = async || {
            let piece = source.stream.next().await?;
            progress.inc(piece.as_ref().map_or(0, Vec::len) as u64);
            ensure!(progress.position() <= size, "it is longer than was said");
            Ok(piece)
        };
        let why = match muster_backup::receive(next, expected, Arc::new(recipients), storage.spool()?).await {
            // Hashing would crash a member that has a damaged page, so compare only if none has shown one.
            Ok(_) if !has_seen_damage && source.has_diverged().await => {
                "its data has diverged from the others'. See \"Members have diverged\"".to_owned()
            }
            Ok((spool, sidecar)) => return Ok(Taken { spool, sidecar, source }),
            Err(Error::Damaged(why)) => {
                has_seen_damage = true;
                format!("{why}. It may not survive a restart. See \"A damaged member\"")
            }
            Err(error) => return Err(error.into()),
        };
        let member: MemberId = source.about.member_id.parse().context("the coordinator's answer is malformed")?;
        ensure_is_new(member, &damaged)?;
        damaged.push(member);
        account
            .warnings
            .push(format!("the database of member {member} is damaged: {why} in muster's docs/runbooks.md"));
    }
}

/// Fails if the coordinator chooses a damaged member again, which would otherwise loop for ever.
fn ensure_is_new(member: MemberId, damaged: &[MemberId]) -> anyhow::Result<()> {
    ensure!(!damaged.contains(&member), "the coordinator gave member {member} again");
    Ok(())
}

/// The sidecar as the source describes the snapshot, before any of it is received.
fn expected(source: &Source, recipients: &Recipients) -> anyhow::Result<Sidecar> {
    let about = source.about.clone();
    let cluster = about.cluster_id.parse().context("the coordinator's answer is malformed")?;
    Ok(Sidecar {
        encrypted: recipients.encrypt(),
        may_be_behind: source.currency == Currency::MayBeBehind,
        client_urls: about.client_urls,
        kubernetes_uid: Some(about.kubernetes_uid).filter(|uid| !uid.is_empty()),
        ..Sidecar::new(cluster, about.revision, about.etcd_version)
    })
}

fn no_room(storage: &Storage, (free, needed): (u64, u64), room: &Room) -> Failure {
    let remedy = match storage {
        Storage::Bucket(_) => "Make room there, or set TMPDIR to a folder on another disk",
        Storage::Folder(_) if *room == Room::WithLowerKeep => {
            "Make room there, or lower --keep: with --keep 2 the older snapshots are deleted first, and that is enough"
        }
        Storage::Folder(_) => "Make room there, or save to another disk",
    };
    let (folder, free, needed) = (storage.spools(), ByteSize(free), ByteSize(needed));
    let why = "so that etcd and the kubelet, which may share the disk, are left enough";
    Failure::new(
        Exit::Unknown,
        format!("{} has {free} free, and a save needs {needed}, {why}. {remedy}", folder.display()),
    )
}
