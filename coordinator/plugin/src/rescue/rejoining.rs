//! The steps and messages that only `rejoin` has.

use std::collections::BTreeSet;

use anyhow::Context;
use muster_common::{
    address::{Endpoint, Host},
    names::{ClusterId, MemberId},
};
use muster_etcd::Seen;
use muster_host::plan::{Listed, Program, Refusal, Step};
use muster_plan::Alarm;
use muster_proto::v1::{self, Health};
use serde_json::json;

use super::{
    address,
    coordinator::Coordinator,
    corrupt::Corrupt,
    report::poll,
    session::{Session, Work},
};
use crate::failure::{Exit, Result};

#[derive(Default)]
pub struct Rejoining {
    coordinator: Option<Coordinator>,
    /// Present until a CORRUPT alarm has been seen to end. It then stands in for the coordinator.
    corrupt: Option<Corrupt>,
    /// The last status that either gave.
    status: v1::Status,
}

impl Rejoining {
    async fn ask(&mut self, session: &mut Session<'_>, cluster: ClusterId) -> Result<()> {
        if self.coordinator.is_none() && members_of(session, cluster).any(|(_, it)| it.alarms.contains(&Alarm::Corrupt))
        {
            let members = members_of(session, cluster).map(|(endpoint, _)| endpoint.clone()).collect();
            self.corrupt = Some(Corrupt::new(members, session.credentials.clone()));
        }
        let under_alarm = match &self.corrupt {
            Some(corrupt) => poll(&session.report, async || corrupt.status(cluster).await).await?,
            None => None,
        };
        self.corrupt.take_if(|_| under_alarm.is_none());
        let coordinator = self.coordinator.get_or_insert_with(|| {
            let hosts = members_of(session, cluster).map(|(endpoint, _)| &endpoint.host);
            Coordinator::new(hosts.map(|host| session.through(session.machine.api_at(host))).collect(), cluster)
        });
        self.status = match session.run.has_begun() {
            _ if let Some(status) = under_alarm => status,
            true => poll(&session.report, async || coordinator.status().await).await?,
            false => coordinator.first_status().await.map_err(|failure| {
                // No coordinator answers. If this host's member works in that cluster, and nothing is parked, report it
                // as healthy.
                let is_in_it = session.survey.own.working().is_some_and(|own| own.cluster == cluster);
                if is_in_it && session.survey.files.parked.is_empty() { Refusal::Healthy.into() } else { failure }
            })?,
        };
        session.survey.listed = Some(listed_at(&self.status, &session.machine.etcd.peer_url));
        Ok(())
    }

    fn coordinator(&mut self) -> Result<&mut Coordinator> {
        Ok(self.coordinator.as_mut().context("the coordinator has not been asked")?)
    }

    async fn rehearse(&mut self, session: &Session<'_>) -> Result<()> {
        match &self.corrupt {
            Some(corrupt) => corrupt.rehearse(&stale(session)).await,
            None => self.coordinator()?.rehearse(&stale(session), &session.machine.etcd.peer_url).await,
        }
    }

    /// The value of `--initial-cluster`. etcd needs every member listed, but matches them by peer URL, so an ID can
    /// stand in for a name that is missing or clashes.
    fn initial_cluster(&self, learner: MemberId, own_name: &str) -> String {
        let name = |member: &v1::Member| match member.name.as_str() {
            _ if member.id == learner.to_string() => own_name.to_owned(),
            name if name.is_empty() || name == own_name => member.id.clone(),
            name => name.to_owned(),
        };
        let members = self.status.members.iter();
        let peers =
            members.flat_map(|member| member.peer_urls.iter().map(move |url| format!("{}={url}", name(member))));
        peers.collect::<Vec<_>>().join(",")
    }

    /// The hosts of the old cluster that have not rejoined.
    fn lost_hosts(&self, session: &Session<'_>) -> BTreeSet<Host> {
        let lineage =
            session.run.target.and_then(|target| members_of(session, target).find_map(|(_, it)| it.lineage.as_ref()));
        let listed: Vec<Endpoint> =
            self.status.members.iter().flat_map(|it| &it.client_urls).flat_map(|url| url.parse()).collect();
        let old = lineage.iter().flat_map(|lineage| lineage.old_members.keys());
        old.filter(|old| !listed.contains(old) && **old != session.machine.etcd.client_url)
            .map(|old| old.host.clone())
            .collect()
    }

    async fn end(&self, session: &mut Session<'_>) -> Result<Exit> {
        let member = session.machine.journal.as_ref().and_then(|journal| journal.learner).unwrap_or_default();
        let kept = session.close().await?;
        session.report.end(
            json!({ "done": true, "clusterId": self.status.cluster_id, "memberId": member.to_string(), "oldData": kept }),
            &format!("This host is back as the voter {member}, and its API serves. Its old data is in {}.", kept.display()),
        );
        Ok(Exit::Done)
    }
}

impl Work for Rejoining {
    async fn prepare(&mut self, session: &mut Session<'_>, is_resuming: bool) -> Result<&'static str> {
        if self.coordinator.is_some() {
            session.report.findings.push(format!("Cluster {} is {}.", self.status.cluster_id, self.status.summary));
        }
        if is_resuming {
            let words = "An earlier run had a learner added, and was cut short. This one finishes it.";
            session.report.findings.push(words.to_owned());
        } else {
            let size = session.run.target.and_then(|target| members_of(session, target).map(|(_, it)| it.size).max());
            session.machine.folders.check_room(size.unwrap_or(0))?;
            self.rehearse(session).await?;
            let removal = |id: MemberId| match self.corrupt {
                Some(_) => {
                    format!("Remove this host's old member, {id}, and disarm CORRUPT if the others' hashes agree.")
                }
                None => format!("Have the coordinator remove this host's old member, {id}."),
            };
            let removals = stale(session).into_iter().map(removal);
            let rest = [
                format!("Move the old data aside, to be kept in {}.", session.machine.folders.archive.display()),
                format!("Have the coordinator add a learner at {}.", session.machine.etcd.peer_url),
            ];
            session.report.plan = [session.stopping()].into_iter().chain(removals).chain(rest).collect();
        }
        session.report.plan.push("Start etcd, have it promoted once it has caught up, and start the rest.".to_owned());
        Ok("Replace this host's member with a new one?")
    }

    async fn take(&mut self, session: &mut Session<'_>, step: Step) -> Result<Option<Exit>> {
        match step {
            Step::AskCoordinator(cluster) => self.ask(session, cluster).await?,
            Step::Stop => {
                // Check again. While the person was answering, the cluster may have come to need this member.
                self.rehearse(session).await?;
                session.take_on_host(step).await?;
            }
            Step::Remove(member) if let Some(corrupt) = &self.corrupt => {
                session.report.step(&format!("removing member {member}"));
                poll(&session.report, async || corrupt.remove(member).await).await?;
            }
            Step::Remove(member) => {
                session.report.step(&format!("removing member {member}"));
                let coordinator = self.coordinator()?;
                poll(&session.report, async || coordinator.remove(member).await).await?;
            }
            Step::AddLearner => {
                if let Some(corrupt) = &self.corrupt {
                    session.report.step("disarming CORRUPT");
                    poll(&session.report, async || corrupt.disarm().await).await?;
                }
                session.report.step("adding a learner");
                let coordinator = self.coordinator()?;
                let learner =
                    poll(&session.report, async || coordinator.add(&session.machine.etcd.peer_url).await).await?;
                session.machine.update_journal(|journal| journal.learner = Some(learner))?;
            }
            Step::StartLearner(learner) => {
                let peers = self.initial_cluster(learner, session.machine.etcd.name.as_str());
                session
                    .machine
                    .set_etcd(&[("initial-cluster", peers), ("initial-cluster-state", "existing".to_owned())])?;
                session.take_on_host(Step::Start(Program::Etcd)).await?;
            }
            Step::Promote(learner) => {
                session.report.step("promoting the learner once it has caught up");
                let coordinator = self.coordinator()?;
                poll(&session.report, async || coordinator.promote(learner).await).await?;
            }
            Step::Tidy => {
                if let Some(kubeconfigs) = address::find_lost(session, &self.lost_hosts(session)).await {
                    session.report.step(&format!(
                        "pointing this host's kubeconfigs away from {}, which is lost",
                        kubeconfigs.lost
                    ));
                    address::move_on_host(session, &kubeconfigs).await?;
                }
            }
            Step::Close => return self.end(session).await.map(Some),
            other => session.take_on_host(other).await?,
        }
        Ok(None)
    }
}

fn members_of<'a>(session: &'a Session<'_>, cluster: ClusterId) -> impl Iterator<Item = (&'a Endpoint, &'a Seen)> {
    session.survey.working().filter(move |(_, seen)| seen.cluster == cluster)
}

fn stale(session: &Session<'_>) -> Vec<MemberId> {
    session.survey.listed.iter().flatten().map(|member| member.id).collect()
}

/// This host's members, matched only by peer URL. Names are not unique, and another host's member must never be
/// removed.
fn listed_at(status: &v1::Status, peer_url: &Endpoint) -> Vec<Listed> {
    let is_here = |member: &&v1::Member| member.peer_urls.iter().any(|url| url.parse().as_ref() == Ok(peer_url));
    let listed = |member: &v1::Member| {
        let is_sound = member.health() == Health::Healthy && !member.diverged;
        Some(Listed {
            id: member.id.parse().ok()?,
            is_learner: member.learner,
            has_started: !member.name.is_empty(),
            is_sound,
        })
    };
    status.members.iter().filter(is_here).filter_map(listed).collect()
}
