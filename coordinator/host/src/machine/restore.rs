//! Making the new cluster's data in the scratch folder. Nothing here touches the data that it is made from.

use std::{
    ffi::OsString,
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
    time::SystemTime,
};

use anyhow::{Context, anyhow, ensure};
use muster_backup::{Checked, Contents, wal::Log};
use muster_common::{names::ClusterId, text::excerpt};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    task::spawn_blocking,
};

use super::{
    disk,
    error::{Error, Result},
    host::Machine,
    member::MemberFolder,
    programs::{self, Programs},
};
use crate::plan::{
    Data,
    lineage::{self, Restored},
};

/// etcd logs this once it has applied its whole log.
const READY: &str = "ready to serve client requests";

pub enum Source {
    Snapshot(Box<Checked>),
    /// This host's member folder, or a copy of a member's folder.
    Member(MemberFolder),
}

impl Source {
    /// How much room the restore takes in etcd's data folder.
    pub fn room(&self, is_log_ahead: bool) -> u64 {
        match self {
            Self::Snapshot(checked) => checked.size.saturating_mul(2).saturating_sub(checked.scratch_bytes),
            Self::Member(member) => {
                let database = member.database().metadata().map_or(0, |file| file.len());
                database + if is_log_ahead { database + disk::size_of(&member.log) } else { 0 }
            }
        }
    }
}

/// Describes a snapshot from its contents. The cluster ID is passed in, because only the sidecar has it.
pub fn snapshot_data(machine: &Machine, contents: &Contents, cluster: Option<ClusterId>) -> Result<Data> {
    let taken_on = contents.version.as_deref().and_then(programs::minor);
    // etcd cannot read a later minor version's data. Check now, or that would show only after the swap.
    if let Some((taken_on @ (major, minor), own)) = taken_on.zip(machine.etcd.version().and_then(programs::minor))
        && taken_on > own
    {
        return Err(Error::Refused(format!(
            "the snapshot is from etcd {major}.{minor}, and this host has {}; give its manifest that version first",
            machine.etcd.image
        )));
    }
    Ok(Data {
        cluster,
        member_ids: contents.member_ids.clone(),
        peer_urls: contents.peer_urls.iter().flat_map(|url| url.parse()).collect(),
        revision: contents.revision,
        lineage: contents.lineage.clone(),
        ..Data::default()
    })
}

/// `highest_known` is the highest revision that any client is known to have seen.
pub async fn restore(machine: &Machine, programs: &Programs, source: Source, highest_known: i64) -> Result<Restored> {
    let (scratch, staged) = (machine.folders.scratch(), machine.folders.staged());
    machine.clear_scratch()?;
    disk::make_folder(&scratch)?;
    let (database, contents, has_hash) = match source {
        Source::Snapshot(checked) => {
            let (copy, contents, has_hash) = (scratch.join("snapshot.db"), checked.contents.clone(), checked.has_hash);
            checked.copy_to(&copy).await?;
            (copy, contents, has_hash)
        }
        Source::Member(member) => {
            let (database, contents) = with_its_log(member, machine, programs).await?;
            (database, contents, false)
        }
    };
    let highest_revision_seen = highest_known.max(contents.revision);
    let first_revision =
        lineage::first_revision(highest_revision_seen, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let (name, peer_url) = (&machine.etcd.name, &machine.etcd.peer_url);
    let flags = [
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        // A new token gives new cluster and member IDs, which shuts the old members out.
        format!("--initial-cluster-token=muster-{}", machine.stamp()),
        // etcdutl adds the bump to the last record's revision, which can be below the database's revision.
        format!("--bump-revision={}", first_revision - contents.last_record),
        "--mark-compacted".to_owned(),
        format!("--skip-hash-check={}", !has_hash),
    ];
    let paths = [
        database.into(),
        "--data-dir".into(),
        scratch.join("restored").into(),
        "--wal-dir".into(),
        staged.log.clone().into(),
    ];
    let words: Vec<OsString> =
        ["snapshot".into(), "restore".into()].into_iter().chain(paths).chain(flags.map(Into::into)).collect();
    let etcdutl = programs.etcdutl.as_ref().context("there is no etcdutl")?;
    programs::run(etcdutl, &words, &scratch).await.context("the restore failed")?;
    // Flush now, to keep the time short between the last check of the other members and the swap.
    disk::flush(&scratch)?;
    let (cluster, _) = Log::read(&staged.log)?.owner.context("the restore has made no log")?;
    Ok(Restored { cluster, from_revision: contents.revision, highest_revision_seen, first_revision })
}

/// A database with every write in the member's log: its own, or a replayed copy if the log is ahead.
async fn with_its_log(member: MemberFolder, machine: &Machine, programs: &Programs) -> Result<(PathBuf, Contents)> {
    let (log, contents) = (Log::read(&member.log)?, read(member.database()).await?);
    if !log.is_ahead_of(contents.applied_index) {
        return Ok((member.database(), contents));
    }
    let etcd = programs.etcd.as_ref().ok_or_else(programs::no_etcd)?;
    machine.folders.check_room(Source::Member(member.clone()).room(true))?;
    let (scratch, copy) =
        (machine.folders.scratch(), MemberFolder::at(machine.folders.scratch().join("replay/member")));
    disk::copy_folder(&member.folder.join("snap"), &copy.folder.join("snap"))?;
    disk::copy_folder(&member.log, &copy.log)?;
    log.commit_all_in(&copy.log)?;
    let replayed = async {
        replay(etcd, &scratch).await?;
        let contents = read(copy.database()).await?;
        ensure!(!log.is_ahead_of(contents.applied_index), "etcd stopped before the end of it");
        Ok(contents)
    };
    let contents = replayed.await.map_err(|error| {
        Error::Refused(format!(
            "the member's log cannot be replayed: {error:#}. Run this on another host that has the data. Or, to lose the \
             writes that are only in the log, give --snapshot the file {}",
            member.database().display()
        ))
    })?;
    Ok((copy.database(), contents))
}

/// Runs etcd alone on the copy until it has applied the log. Only etcd knows exactly what each request does.
async fn replay(etcd: &Path, scratch: &Path) -> anyhow::Result<()> {
    let mut command = programs::command(etcd, scratch);
    // This etcd checks no certificates, so it listens only on Unix sockets in the root-only scratch folder.
    command.args(["--listen-peer-urls=unix://peer:0", "--listen-client-urls=unix://client:0"]);
    command.args(["--advertise-client-urls=unix://client:0", "--data-dir=replay", "--force-new-cluster"]);
    // Turn the quota off. The default may be below the real one, and the new cluster would inherit the alarm.
    command.args(["--quota-backend-bytes=-1", "--heartbeat-interval=20", "--election-timeout=200"]);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("it ended at once")?;
    let mut lines = BufReader::new(child.stderr.take().context("it has no log")?).split(b'\n');
    let (mut is_ready, mut cause): (bool, Option<String>) = (false, None);
    while let Some(line) = lines.next_segment().await? {
        let line = String::from_utf8_lossy(&line);
        if !is_ready && line.contains(READY) {
            is_ready = true;
            kill_process(pid, Signal::TERM)?;
        } else if ["panic", "fatal", " C | "].iter().any(|word| line.contains(word)) {
            cause.get_or_insert_with(|| excerpt(&line, 400));
        }
    }
    let status = child.wait().await?;
    is_ready.then_some(()).ok_or_else(|| anyhow!("etcd ended with {}", cause.unwrap_or(status.to_string())))
}

async fn read(path: PathBuf) -> anyhow::Result<Contents> {
    let cannot_read = format!("cannot read {}", path.display());
    spawn_blocking(move || anyhow::Ok(Contents::read(File::open(path)?)?)).await?.context(cannot_read)
}
