//! The first half of a recovery: the checks, and making the new data beside the old.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_backup::{Checked, Contents, Entry, Error, Pick, Place, Storage, catalogue};
use muster_plan::rescue::{self, Origin, Sight, Survey};
use tokio::task::spawn_blocking;

use super::etcdutl::{self, Etcdutl};
use crate::{
    disk,
    failure::{Exit, Failure, Result},
    flags::Key,
    host::{Data, Machine, Report, Scout},
    snapshot::inspect,
};

/// Only a snapshot has a hash, and a member's own file does not.
const NO_HASH: &str = "--skip-hash-check";

pub enum Source<'a> {
    OwnMember,
    Snapshot(Box<Stored<'a>>),
}

pub struct Stored<'a> {
    storage: Storage,
    entry: Entry,
    identity: Option<&'a Path>,
    /// The highest among the snapshots beside it.
    last_revision: Option<i64>,
}

pub struct Restore {
    /// Absent for this host's own member.
    snapshot: Option<Snapshot>,
    on_path: Option<Etcdutl>,
}

struct Snapshot {
    checked: Checked,
    last_revision: Option<i64>,
}

impl<'a> Source<'a> {
    pub async fn find(snapshot: Option<&Place>, key: &'a Key) -> Result<Self> {
        let Some(place) = snapshot else { return Ok(Self::OwnMember) };
        let (storage, name) = Storage::of_source(place)?;
        let entry = catalogue::pick(&storage, name.as_deref(), Pick::Unmistakable).await?;
        let neighbours = catalogue::list(&storage, None).await.unwrap_or_default();
        let last_revision = neighbours.into_iter().filter_map(|entry| Some(entry.sidecar?.revision)).max();
        Ok(Self::Snapshot(Box::new(Stored { storage, entry, identity: key.identity.as_deref(), last_revision })))
    }
}

impl Restore {
    /// Nothing if there is nothing to recover from. It changes nothing on the host.
    pub async fn prepare(
        source: Source<'_>,
        machine: &mut Machine,
        scout: &mut Scout,
        report: &mut Report<'_>,
    ) -> Result<Option<Self>> {
        let snapshot = match source {
            Source::OwnMember => {
                let survey = scout.survey(machine).await;
                if survey.own.working().is_some() && survey.working().next().is_none() {
                    return Ok(None);
                }
                judge(&survey, origin(None, machine))?;
                report.findings.extend(describe(&survey));
                machine.data.check_room(own_size(machine)?)?;
                // A running etcd may reuse a page while it is being read. Its file is read once it has stopped.
                if machine.data.check_is_idle().is_ok() {
                    check_own_database(&machine.data).await?;
                }
                None
            }
            Source::Snapshot(stored) => Some(read_snapshot(*stored, machine, scout, report).await?),
        };
        let on_path = Etcdutl::on_path(machine).await;
        let what = if snapshot.is_some() { "the snapshot" } else { "this host's member" };
        let from = if on_path.is_some() { "PATH" } else { &machine.etcd.image };
        report.plan.push(format!("Restore {what} as a new cluster of one, with etcdutl from {from}."));
        report.plan.push(machine.stopping());
        // A member's own file is whole only once it has stopped.
        if snapshot.is_none() {
            report.plan.reverse();
        }
        Ok(Some(Self { snapshot, on_path }))
    }

    pub async fn run(self, machine: &mut Machine, scout: &mut Scout, report: &Report<'_>) -> Result<()> {
        let Self { snapshot, on_path } = self;
        let revision = snapshot.as_ref().map(|snapshot| snapshot.checked.contents.revision);
        (machine.journal.work.is_restored, machine.journal.work.learner) = (false, None);
        machine.journal.save()?;
        machine.data.clear_scratch()?;
        disk::make_folder(&machine.data.scratch())?;
        report.step("finding etcdutl");
        etcdutl::dismiss_helper(machine);
        let program = match on_path {
            Some(program) => program,
            None => Etcdutl::from_image(machine, report).await?,
        };
        if let Some(Snapshot { checked, last_revision }) = snapshot {
            report.step("copying the snapshot");
            let mut flags = flags(machine, origin(revision, machine), last_revision.max(machine.journal.work.revision));
            flags.extend((!checked.has_hash).then(|| NO_HASH.to_owned()));
            let copy = machine.data.scratch().join("snapshot.db");
            checked.copy_to(&copy).await?;
            report.step("restoring it");
            program.restore(&copy, &staging(&machine.data), &flags).await?;
        }
        // A person may have taken a while to answer, and a stop can take a minute. Members may have come back in either.
        judge(&scout.survey(machine).await, origin(revision, machine))?;
        report.step("stopping the control plane, which can take a minute");
        machine.stop_control_plane().await?;
        if revision.is_none() {
            report.step("restoring this host's member");
            check_own_database(&machine.data).await?;
            let flags = [flags(machine, origin(None, machine), None), vec![NO_HASH.to_owned()]].concat();
            program.restore(&machine.data.database(), &staging(&machine.data), &flags).await?;
        }
        judge(&scout.survey(machine).await, origin(revision, machine))?;
        // etcdutl leaves some of it unflushed.
        rustix::fs::syncfs(File::open(machine.data.scratch()).context("cannot flush the data")?)
            .context("cannot flush the data")?;
        machine.journal.work.is_restored = true;
        Ok(machine.journal.save()?)
    }
}

/// The members, the revision and the version that count are those inside the file.
async fn read_snapshot(
    stored: Stored<'_>,
    machine: &mut Machine,
    scout: &mut Scout,
    report: &mut Report<'_>,
) -> Result<Snapshot> {
    let Stored { storage, entry, identity, last_revision } = stored;
    // Reading a large snapshot takes minutes, and its sidecar may be enough to show that it must not be restored.
    if let Some(sidecar) = &entry.sidecar {
        scout.add_urls(&sidecar.client_urls);
        judge(&scout.survey(machine).await, origin(Some(sidecar.revision), machine))?;
    }
    machine.data.check_room(entry.size.saturating_mul(2))?;
    let checked = inspect::check(&storage, &entry, identity, &machine.data.folder).await;
    let checked = checked
        .map_err(|failure| Failure { message: format!("{}\nThis host is as it was.", failure.message), ..failure })?;
    machine.data.check_room(checked.size.saturating_mul(2).saturating_sub(checked.scratch_bytes))?;
    check_version(
        checked.contents.version.as_ref().or(entry.sidecar.as_ref().map(|sidecar| &sidecar.etcd_version)),
        machine,
    )?;
    scout.add_peer_urls(&checked.contents.peer_urls);
    let survey = scout.survey(machine).await;
    judge(&survey, origin(Some(checked.contents.revision), machine))?;
    report.findings.extend(describe(&survey));
    let (place, about) = (storage.locate(&entry.name), inspect::describe(&entry, &checked));
    report.findings.push(format!("The snapshot is {place}. {about} Every write since then will be lost."));
    Ok(Snapshot { checked, last_revision })
}

async fn check_own_database(data: &Data) -> Result<()> {
    let path = data.database();
    let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    match spawn_blocking(move || Contents::read(file)).await.context("the check was cut short")? {
        Err(Error::Damaged(why)) => Err(Failure::new(
            Exit::Refused,
            format!(
                "{} is damaged: {why}. Run this on another host that has the data, or give --snapshot",
                path.display()
            ),
        )),
        read => Ok(read.map(drop)?),
    }
}

/// `snapshot` is a snapshot's revision. Without one, it is this host's member that is restored.
fn origin(snapshot: Option<i64>, machine: &Machine) -> Origin {
    snapshot
        .map_or(Origin::OwnMember { revision: machine.journal.work.revision }, |revision| Origin::Snapshot { revision })
}

fn judge(survey: &Survey, origin: Origin) -> Result<()> {
    rescue::check_recovery(survey, origin).map_err(|why| Failure::new(Exit::Refused, why.to_string()))
}

/// Where the restored `member` folder waits.
pub fn staging(data: &Data) -> PathBuf {
    data.scratch().join("restored")
}

/// Whether an earlier run has begun to swap the data.
pub fn is_past_return(machine: &Machine) -> bool {
    let has_begun = machine.data.kept().exists() || !staging(&machine.data).join("member").exists();
    machine.journal.work.is_restored && has_begun
}

fn flags(machine: &Machine, origin: Origin, seen_before: Option<i64>) -> Vec<String> {
    let (name, peer_url) = (&machine.etcd.name, &machine.etcd.peer_url);
    vec![
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        // A new token gives new IDs, and so shuts the old members out.
        format!("--initial-cluster-token=muster-{}", machine.data.stamp),
        format!("--bump-revision={}", rescue::revision_bump(origin, seen_before)),
        "--mark-compacted".to_owned(),
    ]
}

fn own_size(machine: &Machine) -> Result<u64> {
    let size =
        machine.data.database().metadata().ok().map(|file| file.len()).filter(|_| !machine.journal.work.is_empty);
    size.ok_or_else(|| {
        let folder = machine.data.folder.display();
        let remedy = "Run this on a host whose member has the data, or give --snapshot";
        Failure::new(
            Exit::Refused,
            format!("this host's member, in {folder}, has none of the cluster's data. {remedy}"),
        )
    })
}

/// etcd reads no later minor version's data, and would find that out only after the swap.
fn check_version(version: Option<&String>, machine: &Machine) -> Result<()> {
    let taken_on = version.and_then(|version| etcdutl::minor(version));
    match taken_on.zip(machine.etcd.version().and_then(etcdutl::minor)) {
        Some((taken_on @ (major, minor), own)) if taken_on > own => Err(Failure::new(
            Exit::Refused,
            format!(
                "the snapshot is from etcd {major}.{minor}, and this host has {}; give its manifest that version first",
                machine.etcd.image
            ),
        )),
        _ => Ok(()),
    }
}

fn describe(survey: &Survey) -> Vec<String> {
    let words = |sight: &Sight| match sight {
        Sight::Shut => "does not answer".to_owned(),
        Sight::Mute(error) => format!("runs, but does not say how far it is ({error})"),
        Sight::Seen(seen) if seen.is_empty => "has lost its data".to_owned(),
        Sight::Seen(seen) if seen.has_quorum => format!("works, and is at revision {}", seen.revision),
        Sight::Seen(seen) => format!("has no quorum, and is at revision {}", seen.revision),
    };
    let others = survey.others.iter().map(|(endpoint, sight)| format!("{endpoint} {}.", words(sight)));
    let caution = match survey.others.is_empty() {
        true => Some("This host knows of no other member. If there are any, name them with --etcd-endpoints."),
        false => survey
            .others
            .values()
            .any(|sight| *sight == Sight::Shut)
            .then_some("Make sure that those which do not answer are off, and not only cut off from this host."),
    };
    [format!("This host's member {}.", words(&survey.own))]
        .into_iter()
        .chain(others)
        .chain(caution.map(str::to_owned))
        .collect()
}
