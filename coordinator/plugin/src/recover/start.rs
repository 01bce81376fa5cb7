//! The second half of a recovery: swapping the data in, and starting the control plane and muster on it.

use std::time::Duration;

use muster_common::address::Endpoint;
use muster_plan::rescue::{Seen, Sight};
use muster_proto::v1::GetStatusRequest;
use serde_json::json;
use tokio::time::timeout;

use super::{etcdutl, nodes, restore::staging};
use crate::{
    connect, disk,
    failure::{Exit, Failure, Result},
    flags::Global,
    host::{Machine, Program, Report, Scout, poll},
    print,
    watch::is_current,
};

const TIDYING: Duration = Duration::from_secs(30);
const MUSTER_RETURNS_IN: Duration = Duration::from_mins(2);

pub fn plan(machine: &Machine) -> [String; 3] {
    [
        format!("Move the old data to {}, and put the restored data in its place.", machine.data.kept().display()),
        "Start the control plane.".to_owned(),
        "Mark the control-plane Nodes that are off as such, and have muster's coordinators there replaced.".to_owned(),
    ]
}

pub async fn run(machine: &Machine, scout: &Scout, global: &Global, report: &Report<'_>) -> Result<Exit> {
    let restored = staging(&machine.data).join("member");
    if restored.exists() {
        report.step("moving the old data aside");
        if machine.pods.is_any_started() {
            machine.stop_control_plane().await?;
        }
        machine.data.set_aside()?;
        disk::rename(&restored, &machine.data.member())?;
    }
    etcdutl::discard_copies(machine);

    report.step("starting etcd");
    machine.pods.start(Program::Etcd)?;
    let etcd = poll(report, async || match scout.own().await {
        Sight::Seen(seen) if seen.has_quorum => Ok(seen),
        _ => Err(Failure::passing("etcd does not answer yet; its log is under /var/log/pods")),
    });
    let etcd = etcd.await?;
    // An alarm is part of the data, and the API cannot start under one.
    if let Some(alarm) = etcd.alarms.first() {
        machine.finish()?;
        let alarm = format!("But it has brought the alarm {alarm} with it, and takes no write. For what to do:");
        return Ok(end(machine, &etcd, report, Some(&format!("{alarm}\n$ kubectl muster status --direct"))));
    }

    report.step("starting kube-apiserver");
    machine.pods.start(Program::ApiServer)?;
    let api = poll(report, async || machine.own_api(global).await).await?;
    // Before the scheduler starts, which would take the lost Nodes for ready.
    report.step("the API serves; seeing to the lost Nodes");
    let tidied =
        timeout(TIDYING, poll(report, async || nodes::write_off_lost(&api, machine, global.deadline()).await)).await;
    machine.finish()?;
    let trouble = match tidied {
        Ok(Ok(false)) => None,
        Ok(Ok(true)) => wait_for_muster(&machine.through_own_api(global), report).await,
        Ok(Err(_)) | Err(_) => {
            print::note("warning: the lost Nodes could not be marked, so muster may take some minutes to come back");
            None
        }
    };
    Ok(end(machine, &etcd, report, trouble.as_deref()))
}

/// Returns why it is not back, if it is not.
async fn wait_for_muster(global: &Global, report: &Report<'_>) -> Option<String> {
    report.step("waiting for muster, which takes up to a minute");
    let leads = async || {
        let mut client =
            connect::client(global, connect::READ).await.map_err(|failure| Failure::passing(failure.message))?;
        let status = client.get_status(GetStatusRequest::default()).await?.into_inner().status;
        status.filter(is_current).ok_or_else(|| Failure::passing("no coordinator leads yet"))
    };
    let is_back = matches!(timeout(MUSTER_RETURNS_IN, poll(report, leads)).await, Ok(Ok(_)));
    let why = "But muster is not back, and rejoin needs it. If the kubelets reach the API at the address of a host that is \
               lost, see \"The API's address was on a lost host\" in muster's docs/recovery.md.";
    (!is_back).then(|| why.to_owned())
}

fn end(machine: &Machine, etcd: &Seen, report: &Report, trouble: Option<&str>) -> Exit {
    let (kept, others) = (machine.data.kept(), &machine.journal.work.others);
    let rejoin = format!("kubectl muster rejoin --etcd-endpoints {}", machine.etcd.client_url);
    let hosts: Vec<String> =
        others.iter().filter_map(|url| Some(url.parse::<Endpoint>().ok()?.host.to_string())).collect();
    let hosts = if hosts.is_empty() { String::new() } else { format!(" ({})", hosts.join(", ")) };
    let words = format!(
        "This host is now a control plane of one, cluster {}. Its old data is in {}. {}\n\n\
         The other hosts{hosts} still have the old cluster, and if two come back they will serve its API. Take them out \
         of the API's load balancer. Then, as root on each one that comes back:\n\
         $ {rejoin}\n\
         For each one that is lost for good:\n\
         $ kubectl delete node NODE",
        etcd.cluster,
        kept.display(),
        trouble.unwrap_or_default(),
    );
    let (cluster, member) = (etcd.cluster.to_string(), etcd.member.to_string());
    report.end(json!({ "done": true, "clusterId": cluster, "memberId": member, "oldData": kept, "others": others, "rejoin": rejoin }), &words);
    if trouble.is_some() { Exit::Held } else { Exit::Done }
}
