//! The first half of a recovery: the checks, and making the new data beside the old.

use std::{
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_plan::rescue::{self, Origin, Sight, Survey};

use super::etcdutl::{self, Etcdutl};
use crate::{
    archive::{self, Entry, Pick, Place, Shelf, Sidecar},
    disk,
    failure::{Exit, Failure, Result},
    flags::Key,
    host::{Data, Machine, Report, Scout},
};

pub enum Source<'a> {
    OwnMember,
    Snapshot(Box<Stored<'a>>),
}

pub struct Stored<'a> {
    shelf: Shelf,
    entry: Entry,
    identity: Option<&'a Path>,
    /// The highest on its shelf.
    last_revision: Option<i64>,
}

pub struct Restore<'a> {
    source: Source<'a>,
    on_path: Option<Etcdutl>,
}

impl<'a> Source<'a> {
    pub async fn find(snapshot: Option<&Place>, key: &'a Key) -> Result<Self> {
        let Some(place) = snapshot else { return Ok(Self::OwnMember) };
        let (shelf, name) = Shelf::at(place)?;
        let entry = archive::pick(&shelf, name.as_deref(), Pick::Unmistakable).await?;
        let neighbours = archive::list(&shelf, None).await.unwrap_or_default();
        let last_revision = neighbours.into_iter().filter_map(|entry| Some(entry.sidecar?.revision)).max();
        Ok(Self::Snapshot(Box::new(Stored { shelf, entry, identity: key.identity.as_deref(), last_revision })))
    }

    fn sidecar(&self) -> Option<&Sidecar> {
        if let Self::Snapshot(stored) = self { stored.entry.sidecar.as_ref() } else { None }
    }

    fn origin(&self, machine: &Machine) -> Origin {
        match self {
            Self::OwnMember => Origin::OwnMember { revision: machine.journal.work.revision },
            Self::Snapshot(_) => Origin::Snapshot { revision: self.sidecar().map(|sidecar| sidecar.revision) },
        }
    }

    async fn look_again(&self, machine: &mut Machine, scout: &mut Scout) -> Result<()> {
        let survey = scout.survey(machine).await;
        self.judge(&survey, machine)
    }

    fn judge(&self, survey: &Survey, machine: &Machine) -> Result<()> {
        rescue::check_recovery(survey, self.origin(machine)).map_err(|why| Failure::new(Exit::Refused, why.to_string()))
    }
}

impl<'a> Restore<'a> {
    /// Nothing if there is nothing to recover from.
    pub async fn prepare(
        source: Source<'a>,
        machine: &mut Machine,
        scout: &mut Scout,
        report: &mut Report<'_>,
    ) -> Result<Option<Self>> {
        scout.add_urls(source.sidecar().iter().flat_map(|sidecar| &sidecar.client_urls));
        let survey = scout.survey(machine).await;
        if matches!(source, Source::OwnMember) && survey.own.working().is_some() && survey.working().next().is_none() {
            return Ok(None);
        }
        source.judge(&survey, machine)?;
        report.findings.extend(describe(&survey));
        let what = match &source {
            Source::OwnMember => {
                machine.data.check_room(own_size(machine)?)?;
                "this host's member".to_owned()
            }
            Source::Snapshot(stored) => {
                check_version(source.sidecar(), machine)?;
                machine.data.check_room(stored.entry.size.saturating_mul(2))?;
                let place = stored.shelf.locate(&stored.entry.name);
                report.findings.push(format!(
                    "The snapshot is {place}. {} Every write since then will be lost.",
                    stored.entry.describe()
                ));
                "the snapshot".to_owned()
            }
        };
        let on_path = Etcdutl::on_path(machine).await;
        let from = if on_path.is_some() { "PATH" } else { &machine.etcd.image };
        report.plan.push(format!("Restore {what} as a new cluster of one, with etcdutl from {from}."));
        report.plan.push(machine.stopping());
        // A member's own file is whole only once it has stopped.
        if matches!(source, Source::OwnMember) {
            report.plan.reverse();
        }
        Ok(Some(Self { source, on_path }))
    }

    pub async fn rehearse(&self) -> Result<()> {
        match &self.source {
            Source::OwnMember => Ok(()),
            Source::Snapshot(stored) => {
                archive::unpack(&stored.shelf, &stored.entry, stored.identity, io::sink()).await.map(drop)
            }
        }
    }

    pub async fn run(self, machine: &mut Machine, scout: &mut Scout, report: &Report<'_>) -> Result<()> {
        let Self { source, on_path } = self;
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
        if let Source::Snapshot(stored) = &source {
            report.step("checking the snapshot");
            let copy = machine.data.scratch().join("snapshot.db");
            let file = File::options().write(true).create_new(true).mode(0o600).open(&copy);
            let file = file.with_context(|| format!("cannot write {}", copy.display()))?;
            archive::unpack(&stored.shelf, &stored.entry, stored.identity, file).await?;
            report.step("restoring it");
            let seen_before = stored.last_revision.max(machine.journal.work.revision);
            program
                .restore(&copy, &staging(&machine.data), &flags(machine, source.origin(machine), seen_before))
                .await?;
        }
        // A person may have taken a while to answer, and a stop can take a minute. Members may have come back in either.
        source.look_again(machine, scout).await?;
        report.step("stopping the control plane, which can take a minute");
        machine.stop_control_plane().await?;
        if matches!(source, Source::OwnMember) {
            report.step("restoring this host's member");
            let mut flags = flags(machine, source.origin(machine), None);
            // Only a snapshot has a hash.
            flags.push("--skip-hash-check".to_owned());
            program.restore(&machine.data.database(), &staging(&machine.data), &flags).await?;
        }
        source.look_again(machine, scout).await?;
        // etcdutl leaves some of it unflushed.
        rustix::fs::syncfs(File::open(machine.data.scratch()).context("cannot flush the data")?)
            .context("cannot flush the data")?;
        machine.journal.work.is_restored = true;
        Ok(machine.journal.save()?)
    }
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
fn check_version(sidecar: Option<&Sidecar>, machine: &Machine) -> Result<()> {
    let taken_on = sidecar.and_then(|sidecar| etcdutl::minor(&sidecar.etcd_version));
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
