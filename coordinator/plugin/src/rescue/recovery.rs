//! The steps and messages that only `recover` has.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use muster_common::{
    address::{Endpoint, Host},
    clock::unix_now,
    lineage,
};
use muster_etcd::{Client, Sight, fence::Admin};
use muster_host::{
    machine::{self, Programs, Source},
    plan::{self, Data, Step, Survey, lineage::Restored},
};
use muster_plan::Command;
use muster_proto::v1::GetStatusRequest;
use serde_json::json;
use tokio::time::timeout;

use super::{
    address, nodes,
    report::poll,
    session::{Session, Work},
    source::Stored,
};
use crate::{
    connect,
    failure::{Exit, Failure, Result, within},
    print,
    watch::is_current,
};

const TIDYING: Duration = Duration::from_secs(30);
const STORING: Duration = Duration::from_secs(20);
const MUSTER_RETURNS_IN: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Recovery<'a> {
    stored: Option<Stored<'a>>,
    source: Option<Source>,
    /// The snapshot's description for the report, once it has been read.
    about: Option<String>,
    programs: Option<Programs>,
    restored: Option<Restored>,
    has_coordinators: bool,
    lacks_lineage: bool,
    /// Where the API's address was, if it has been moved.
    lost_address: Option<Endpoint>,
}

impl<'a> Recovery<'a> {
    pub fn of(stored: Option<Stored<'a>>) -> Self {
        Self { stored, ..Self::default() }
    }

    async fn read_snapshot(&mut self, session: &mut Session<'_>) -> Result<()> {
        let stored = self.stored.as_mut().context("there is no snapshot")?;
        let cluster = stored.choice.base.sidecar.as_ref().map(|sidecar| sidecar.cluster_id);
        if let Some((sidecar, moment)) = stored.choice.base.sidecar.as_ref().zip(stored.choice.moment()) {
            session.run.snapshot = Some(Data { cluster, revision: moment.revision, ..Data::default() });
            session.widen(|discovery| discovery.add(sidecar.client_urls.iter().flat_map(|url| url.parse()))).await;
            session.next().await?;
        }
        let (folders, place) = (&session.machine.folders, stored.place());
        folders.check_room(stored.choice.base.size.saturating_mul(2))?;
        let (checked, mut about) = stored.read(&folders.data).await?;
        let mut data = machine::snapshot_data(&session.machine, &checked.contents, cluster)?;
        let mut source = Source::Snapshot(Box::new(checked));
        if let Some(member) = stored.whole_folder(folders) {
            data = member.read(true)?.context("the folder has gone")?;
            about =
                "It has no hash, because it is a copy of a member's data folder. Its log is restored too.".to_owned();
            source = Source::Member(member);
        }
        self.about = Some(format!("The snapshot is {place}. {about} Every write since then will be lost."));
        self.source = Some(source);
        session.widen(|discovery| discovery.add_members_of(&data)).await;
        session.run.snapshot = Some(data);
        Ok(())
    }

    async fn restore(&mut self, session: &Session<'_>) -> Result<()> {
        session.report.step(if self.stored.is_some() {
            "restoring the snapshot"
        } else {
            "restoring this host's member"
        });
        let (source, programs) = self.source.take().zip(self.programs.take()).context("nothing has been prepared")?;
        let journal = session.machine.journal.as_ref().context("the run has no journal")?;
        let beside = self.stored.as_ref().map_or(0, |stored| stored.choice.highest_revision);
        let highest = plan::lineage::highest_revision(journal, &session.survey).max(beside);
        self.restored = Some(machine::restore(&session.machine, &programs, source, highest).await?);
        Ok(())
    }

    fn seal(&self, session: &mut Session<'_>) -> Result<()> {
        let (journal, restored) =
            session.machine.journal.as_ref().zip(self.restored).context("nothing has been restored")?;
        let own_user =
            session.discovery.credentials.as_ref().and_then(|it| it.borrow().certificate.clone()?.common_name);
        let access = session.machine.fence_access(own_user)?;
        let lineage = plan::lineage::of(&session.run, journal, &session.survey, restored, unix_now(), access);
        Ok(session.machine.seal(&lineage)?)
    }

    async fn tidy(&mut self, session: &Session<'_>) -> Result<()> {
        session.report.step("the API serves; seeing to the lost Nodes");
        let (machine, deadline) = (&session.machine, session.global.deadline());
        let lost_address = address::find_lost(session, &other_hosts(&session.survey)).await;
        let tidy = async || {
            let api = session.own_api().await?;
            if let Some(kubeconfigs) = &lost_address {
                address::move_in_cluster(&api, &kubeconfigs.lost, &machine.own_api(), deadline).await?;
            }
            nodes::write_off_lost(&api, machine, deadline).await
        };
        match within(TIDYING, poll(&session.report, tidy)).await {
            Ok(has_coordinators) => self.has_coordinators = has_coordinators,
            Err(failure) if lost_address.is_some() => return Err(failure),
            Err(_) => {
                print::note("warning: the lost Nodes could not be marked, so muster may take some minutes to come back")
            }
        }
        if let Some(kubeconfigs) = lost_address {
            session.report.step("moving the API's address to this host");
            // Print this now as well as at the end. If this run is cut short, the next would find nothing to move, and
            // would never print it.
            print::note(&address::steps_elsewhere(&kubeconfigs.lost, &machine.own_api()));
            address::move_on_host(session, &kubeconfigs).await?;
            self.lost_address = Some(kubeconfigs.lost);
        }
        Ok(())
    }

    async fn end(&self, session: &mut Session<'_>) -> Result<Exit> {
        let kept = session.close().await?;
        let Sight::Seen(own) = &session.survey.own else { return Err(Failure::passing("etcd no longer answers")) };
        let trouble = match own.alarms.first() {
            Some(alarm) => Some(format!(
                "But it has brought the alarm {alarm} with it, and takes no write. Once that is mended, run `kubectl muster recover` \
                 again, which then takes the last steps. For what to do now:\n$ kubectl muster status --direct"
            )),
            None if self.has_coordinators => wait_for_muster(session).await,
            None => None,
        };
        let hosts: Vec<String> = other_hosts(&session.survey).iter().map(ToString::to_string).collect();
        let hosts = if hosts.is_empty() { String::new() } else { format!(" ({})", hosts.join(", ")) };
        let if_they_return = match self.has_coordinators && trouble.is_none() && !self.lacks_lineage {
            true => {
                "If a majority of them comes back, muster in enforce mode fences it, or status says why it has not."
            }
            false => {
                "If a majority of them comes back, it will serve its API, so take them out of the API's load balancer."
            }
        };
        let rejoin = Command::RejoinThrough(session.machine.etcd.client_url.clone()).to_string();
        let old_data = if kept.exists() { format!("Its old data is in {}. ", kept.display()) } else { String::new() };
        let mut words = format!(
            "This host is now a control plane of one, cluster {}. {old_data}{}\n\n\
             The other hosts{hosts} still have the old cluster. {if_they_return} As root on each one that comes back:\n\
             $ {rejoin}\n\
             For each one that is lost for good:\n\
             $ kubectl delete node NODE",
            own.cluster,
            trouble.as_deref().unwrap_or_default(),
        );
        words.extend(
            self.lost_address
                .iter()
                .map(|lost| format!("\n\n{}", address::steps_elsewhere(lost, &session.machine.own_api()))),
        );
        let (cluster, member, others) =
            (own.cluster.to_string(), own.member.to_string(), Vec::from_iter(session.survey.others.keys()));
        let fields = json!({ "done": true, "clusterId": cluster, "memberId": member, "oldData": kept, "others": others, "rejoin": rejoin });
        session.report.end(fields, &words);
        Ok(if trouble.is_some() { Exit::Held } else { Exit::Done })
    }
}

impl Work for Recovery<'_> {
    async fn prepare(&mut self, session: &mut Session<'_>, is_resuming: bool) -> Result<&'static str> {
        if is_resuming {
            let words = "An earlier run restored the data, and did not get to its end. This one finishes it.";
            session.report.findings.push(words.to_owned());
        } else {
            let data = session.run.snapshot.as_ref().or(session.survey.files.data.as_ref());
            let is_log_ahead = data.is_some_and(|data| data.is_log_ahead);
            let source = self.source.get_or_insert_with(|| Source::Member(session.machine.folders.own()));
            session.machine.folders.check_room(source.room(is_log_ahead))?;
            session.report.step("finding etcdutl");
            let programs = self.programs.insert(Programs::find(&session.machine, is_log_ahead).await?);
            let from = if programs.is_etcdutl_from_path { "PATH" } else { &session.machine.etcd.image };
            let what = if self.stored.is_some() { "the snapshot" } else { "this host's member" };
            let mut plan =
                [format!("Restore {what} as a new cluster of one, with etcdutl from {from}."), session.stopping()];
            // Stop first, because a member's own files are consistent only once it has stopped.
            if self.stored.is_none() {
                plan.reverse();
            }
            let archive = session.machine.folders.archive.display();
            session.report.plan.extend(plan);
            session.report.plan.push(format!("Put the restored data in place, and keep the old data in {archive}."));
            session.report.findings.extend(describe(&session.survey).into_iter().chain(self.about.take()));
        }
        session.report.plan.extend([
            "Start the control plane.".to_owned(),
            "Mark the control-plane Nodes that are off as such, and have muster's coordinators there replaced."
                .to_owned(),
        ]);
        if let Some(kubeconfigs) =
            machine::Kubeconfigs::leading_to(&session.machine, &other_hosts(&session.survey)).await
        {
            let (lost, own) = (kubeconfigs.lost, session.machine.own_api());
            session.report.plan.push(format!(
                "If no API is ready at {lost}, point this host's kubeconfigs, kube-proxy and kubeadm at {own}."
            ));
        }
        Ok("Make this host a cluster of one? The other members cannot follow it until they rejoin.")
    }

    async fn take(&mut self, session: &mut Session<'_>, step: Step) -> Result<Option<Exit>> {
        match step {
            Step::ReadSnapshot => self.read_snapshot(session).await?,
            Step::Restore => self.restore(session).await?,
            Step::SetAside => {
                self.seal(session)?;
                session.take_on_host(step).await?;
            }
            Step::PutInPlace => {
                session.machine.folders.put_in_place()?;
                session.machine.update_journal(|journal| journal.is_restored = false)?;
            }
            Step::AwaitEtcd => {
                let serves = async || match session.discovery.own().await {
                    Sight::Seen(own) if own.has_quorum => Ok(Sight::Seen(own)),
                    _ => Err(Failure::passing("etcd does not answer yet; its log is under /var/log/pods")),
                };
                session.survey.own = poll(&session.report, serves).await?;
            }
            Step::StoreLineage => {
                if let Err(failure) =
                    within(STORING, poll(&session.report, async || store_lineage(session).await)).await
                {
                    self.lacks_lineage = true;
                    print::note(&format!(
                        "warning: cannot store the lineage, so muster will not fence the old cluster: {}",
                        failure.message
                    ));
                }
            }
            Step::Tidy => self.tidy(session).await?,
            Step::Close => return self.end(session).await.map(Some),
            other => session.take_on_host(other).await?,
        }
        Ok(None)
    }
}

/// Stores the lineage before kube-apiserver starts, so that no coordinator ever sees the new cluster without it.
async fn store_lineage(session: &Session<'_>) -> Result<()> {
    let lineage = session.survey.files.data.as_ref().and_then(Data::own_lineage).context("the data has no lineage")?;
    let (own, credentials) = (&session.machine.etcd.client_url, &session.discovery.credentials);
    let store = async {
        // Data from a fenced cluster still has the fence, which would shut this host's kube-apiserver out.
        Admin::connect(own, credentials.clone(), Some(&lineage.fence)).await?.forget_fence().await?;
        let writes = [(lineage::KEY.to_owned(), Some(lineage.to_json()))].into();
        Client::new(own, credentials.clone()).await?.write(Vec::new(), &writes).await
    };
    store.await.map(drop).map_err(|error| match error {
        muster_etcd::Error::Denied(words) => Failure::new(Exit::Refused, words),
        other => Failure::passing(other.to_string()),
    })
}

/// Waits for a coordinator to lead. Returns what to tell the person if none does.
async fn wait_for_muster(session: &Session<'_>) -> Option<String> {
    let (global, report) = (&session.through(session.machine.own_api()), &session.report);
    // The recovery is done, so `--timeout` must not cut off what is printed after this.
    let patience = MUSTER_RETURNS_IN.min(session.limit().left().saturating_sub(Duration::from_secs(1)));
    report.step("waiting for muster");
    let leads = async || {
        let mut client =
            connect::client(global, connect::READ).await.map_err(|failure| Failure::passing(failure.message))?;
        let status = client.get_status(GetStatusRequest::default()).await?.into_inner().status;
        status.filter(is_current).ok_or_else(|| Failure::passing("no coordinator leads yet"))
    };
    let is_back = matches!(timeout(patience, poll(report, leads)).await, Ok(Ok(_)));
    let why = "But muster is not back, and rejoin needs it. See whether this host's kubelet can reach the API, and then \
               \"muster not working\" in muster's docs/runbooks.md.";
    (!is_back).then(|| why.to_owned())
}

fn other_hosts(survey: &Survey) -> BTreeSet<Host> {
    survey.others.keys().map(|endpoint| endpoint.host.clone()).collect()
}

fn describe(survey: &Survey) -> Vec<String> {
    let words = |sight: &Sight| match sight {
        Sight::Shut => "does not answer".to_owned(),
        Sight::Hung(error) => format!("takes connections, and does not answer ({error})"),
        Sight::Starting(_) => "has restarted, and waits for quorum".to_owned(),
        Sight::Refusing(error) => format!("runs, but does not say how far it is ({error})"),
        Sight::Seen(seen) if seen.is_empty => "has lost its data".to_owned(),
        Sight::Seen(seen) if seen.is_fenced => "is fenced".to_owned(),
        Sight::Seen(seen) if seen.has_quorum => format!("works, and is at revision {}", seen.revision),
        Sight::Seen(seen) => format!("has no quorum, and is at revision {}", seen.revision),
    };
    let on_disk = survey.files.data.iter().filter(|data| !data.is_empty).map(on_disk);
    let others = survey.others.iter().map(|(endpoint, sight)| format!("{endpoint} {}.", words(sight)));
    let caution = match survey.others.is_empty() {
        true => Some("This host knows of no other member. If there are any, name them with --etcd-endpoints."),
        false => (survey.others.values().any(|sight| matches!(sight, Sight::Shut | Sight::Hung(_))))
            .then_some("Make sure that those which do not answer are off, and not only cut off from this host."),
    };
    let own = format!("This host's member {}.", words(&survey.own));
    [own].into_iter().chain(on_disk).chain(others).chain(caution.map(str::to_owned)).collect()
}

fn on_disk(data: &Data) -> String {
    format!("Its log on disk is committed up to raft index {}.", data.committed_index)
}
