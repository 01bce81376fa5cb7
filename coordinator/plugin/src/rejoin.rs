//! `rejoin`. It never starts again what it has stopped until the member is back, since this host's kube-apiserver would
//! serve an empty or an old cluster.

use muster_common::names::MemberId;
use muster_plan::rescue::{self, Survey, Unjoinable};
use muster_proto::v1::{self, Health};
use serde_json::json;

use crate::{
    failure::{Exit, Failure, Result},
    flags::{Global, OnHost},
    host::{Machine, Program, Purpose, Report, Scout, poll},
};

mod coordinator;

use coordinator::Coordinator;

pub async fn run(global: &Global, flags: &OnHost) -> Result<Exit> {
    let (mut machine, mut report) = (Machine::find(&flags.host_root, Purpose::Rejoin)?, Report::new(global));
    let survey = Scout::new(&machine, global, flags).await?.survey(&mut machine).await;
    let target = rescue::cluster_to_join(&survey).map_err(refused)?;
    let hosts = survey.working().filter(|(_, seen)| seen.cluster == target.cluster).map(|(endpoint, _)| &endpoint.host);
    let mut coordinator = Coordinator::new(hosts.map(|host| machine.through(host, global)).collect(), target.cluster);
    let is_own_cluster = survey.own.working().is_some_and(|own| own.cluster == target.cluster);
    let is_begun = machine.journal.work.learner.is_some();
    // Without the coordinator's word, a member that works is taken to be sound.
    let status = coordinator.first_status().await;
    let status =
        status.map_err(|failure| if is_own_cluster && !is_begun { refused(Unjoinable::Healthy) } else { failure })?;

    let own: Vec<&v1::Member> = status.members.iter().filter(|member| is_this_hosts(member, &machine)).collect();
    let learner = machine.journal.work.learner.filter(|id| own.iter().any(|member| member.id == id.to_string()));
    let stale = if learner.is_some() { Vec::new() } else { stale_members(&own, &status, &survey)? };
    if learner.is_none() {
        machine.data.check_room(target.size)?;
        coordinator.rehearse(&stale, &machine.etcd.peer_url).await?;
    }
    describe(&mut report, &machine, &status, &stale, learner);
    report.show_plan();
    if flags.dry_run {
        report.end(json!({ "done": false }), "This was a dry run, and nothing was changed.");
        return Ok(Exit::Done);
    }
    report.confirm(flags, "Replace this host's member with a new one?").await?;

    let work = async {
        let learner = match learner {
            Some(learner) => learner,
            None => replace(&mut machine, &mut coordinator, &stale, &report).await?,
        };
        start(&machine, &mut coordinator, learner, global, &report).await.map(|()| learner)
    };
    let member = report.within_timeout(work).await.map_err(|failure| Failure {
        message: format!("{}\nThis host's control plane may be stopped. Run this again to carry on.", failure.message),
        ..failure
    })?;
    let kept = machine.data.kept();
    report.end(
        json!({ "done": true, "clusterId": status.cluster_id, "memberId": member.to_string(), "oldData": kept }),
        &format!("This host is back as the voter {member}, and its API serves. Its old data is in {}.", kept.display()),
    );
    Ok(Exit::Done)
}

async fn replace(
    machine: &mut Machine,
    coordinator: &mut Coordinator,
    stale: &[MemberId],
    report: &Report<'_>,
) -> Result<MemberId> {
    (machine.journal.work.is_restored, machine.journal.work.learner) = (false, None);
    // A person may have taken a while to answer, and the cluster may have come to need this member.
    coordinator.rehearse(stale, &machine.etcd.peer_url).await?;
    report.step("stopping the control plane, which can take a minute");
    machine.stop_control_plane().await?;
    for &member in stale {
        report.step(&format!("removing member {member}"));
        poll(report, async || coordinator.remove(member).await).await?;
    }
    report.step("moving the old data aside");
    machine.data.set_aside()?;
    report.step("adding a learner");
    let learner = poll(report, async || coordinator.add(&machine.etcd.peer_url).await).await?;
    machine.journal.work.learner = Some(learner);
    machine.journal.save()?;
    Ok(learner)
}

async fn start(
    machine: &Machine,
    coordinator: &mut Coordinator,
    learner: MemberId,
    global: &Global,
    report: &Report<'_>,
) -> Result<()> {
    report.step("starting etcd");
    let members = poll(report, async || coordinator.status().await).await?.members;
    // etcd insists on every member, and matches them by peer URL. One that has never started has no name.
    let name = |member: &v1::Member| match member.name.as_str() {
        _ if member.id == learner.to_string() => machine.etcd.name.to_string(),
        name if name.is_empty() || name == machine.etcd.name.as_str() => member.id.clone(),
        name => name.to_owned(),
    };
    let peers =
        members.iter().flat_map(|member| member.peer_urls.iter().map(move |url| format!("{}={url}", name(member))));
    let peers = peers.collect::<Vec<_>>().join(",");
    if !machine.pods.is_any_started() {
        machine.set_etcd(&[("initial-cluster", peers), ("initial-cluster-state", "existing".to_owned())])?;
    }
    machine.pods.start(Program::Etcd)?;
    report.step("promoting the learner once it has caught up");
    poll(report, async || coordinator.promote(learner).await).await?;
    report.step("starting the rest of the control plane");
    machine.pods.start_all()?;
    poll(report, async || machine.own_api(global).await).await?;
    Ok(machine.finish()?)
}

/// By peer URL alone. A name is not unique, and another host's member must never be removed.
fn is_this_hosts(member: &v1::Member, machine: &Machine) -> bool {
    member.peer_urls.iter().any(|url| url.parse().as_ref() == Ok(&machine.etcd.peer_url))
}

fn stale_members(own: &[&v1::Member], status: &v1::Status, survey: &Survey) -> Result<Vec<MemberId>> {
    let is_unsound = |member: &v1::Member| {
        let has_diverged =
            status.findings.iter().any(|finding| finding.kind == "Diverged" && finding.member_id == member.id);
        has_diverged || matches!(&survey.own, rescue::Sight::Seen(own) if own.is_empty)
    };
    match own.iter().find(|member| member.health() == Health::Healthy && !is_unsound(member)) {
        Some(learner) if learner.learner => Err(Failure::new(
            Exit::Refused,
            format!(
                "this host's member is a healthy learner. To give it its vote:\n$ kubectl muster promote --id {}",
                learner.id
            ),
        )),
        Some(_) => Err(refused(Unjoinable::Healthy)),
        None => Ok(own.iter().filter_map(|member| member.id.parse().ok()).collect()),
    }
}

fn describe(
    report: &mut Report,
    machine: &Machine,
    status: &v1::Status,
    stale: &[MemberId],
    learner: Option<MemberId>,
) {
    report.findings.push(format!("Cluster {} is {}.", status.cluster_id, status.summary));
    if let Some(learner) = learner {
        report
            .findings
            .push(format!("An earlier run had member {learner} added, and was cut short. This one finishes it."));
    } else {
        report.plan.push(machine.stopping());
        report.plan.extend(
            stale.iter().map(|member| format!("Have the coordinator remove this host's old member, {member}.")),
        );
        report.plan.push(format!("Move the old data to {}.", machine.data.kept().display()));
        report.plan.push(format!("Have the coordinator add a learner at {}.", machine.etcd.peer_url));
    }
    report.plan.push("Start etcd, have it promoted once it has caught up, and start the rest.".to_owned());
}

fn refused(why: Unjoinable) -> Failure {
    let exit =
        if matches!(&why, Unjoinable::NoQuorum(asked) if !asked.is_empty()) { Exit::NoQuorum } else { Exit::Refused };
    Failure::new(exit, why.to_string())
}
