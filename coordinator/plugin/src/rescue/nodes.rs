//! Tells Kubernetes at once which control-plane Nodes are off. Left alone, it takes minutes to move a Pod off such a
//! Node.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use muster_common::address::Host;
use muster_host::machine::Machine;
use muster_kube::{COORDINATORS, call};
use muster_plan::CONTROL_PLANE_LABEL;
use serde_json::json;
use tokio::{net::TcpStream, time::timeout};

use crate::failure::Result;

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const KUBELET_ANSWERS_IN: Duration = Duration::from_secs(2);

/// Marks the Nodes that are off, and deletes their coordinator Pods. Returns whether coordinators run as Pods here.
pub async fn write_off_lost(client: &Client, machine: &Machine, deadline: Duration) -> Result<bool> {
    let (nodes, pods) = (Api::<Node>::all(client.clone()), Api::<Pod>::all(client.clone()));
    let listed = call("list_nodes", deadline, nodes.list(&ListParams::default().labels(CONTROL_PLANE_LABEL))).await?;
    let coordinators = call("list_pods", deadline, pods.list(&ListParams::default().labels(COORDINATORS))).await?;
    let are_off = join_all(listed.iter().map(|node| is_off(node, machine))).await;
    let lost: Vec<&Node> = listed.iter().zip(are_off).filter(|(_, is_off)| *is_off).map(|(node, _)| node).collect();
    let stopped = lost.iter().copied().chain(listed.iter().filter(|node| is_here(node, machine)));
    end_elections(client, &stopped.map(ResourceExt::name_any).collect::<Vec<String>>(), deadline).await?;
    for node in lost {
        mark(&nodes, node, deadline).await?;
        let is_there = |pod: &&Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name == node.metadata.name);
        // Force-delete only muster's own Pods. Two copies of those are harmless, which may not be true of others.
        for pod in coordinators.iter().filter(is_there) {
            let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
            call("delete_pod", deadline, api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0))).await?;
        }
    }
    Ok(!coordinators.items.is_empty())
}

pub fn internal_addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(|address| address.type_ == "InternalIP").filter_map(|address| address.address.parse().ok())
}

/// Frees the controller manager's and scheduler's Leases if their holders have stopped. That saves a 15 s wait.
async fn end_elections(client: &Client, stopped: &[String], deadline: Duration) -> Result<()> {
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-system");
    for name in ["kube-controller-manager", "kube-scheduler"] {
        let Some(lease) = call("get_lease", deadline, leases.get_opt(name)).await? else { continue };
        // A holder's identity is its host name, an underscore and a random suffix.
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()?.rsplit_once('_'));
        if holder.is_some_and(|(host, _)| stopped.iter().any(|node| node.eq_ignore_ascii_case(host))) {
            let patch = json!({ "metadata": { "resourceVersion": lease.metadata.resource_version }, "spec": { "holderIdentity": "" } });
            call("patch_lease", deadline, leases.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        }
    }
    Ok(())
}

fn is_here(node: &Node, machine: &Machine) -> bool {
    internal_addresses(node).any(|address| Host::Ip(address) == machine.etcd.peer_url.host)
}

async fn is_off(node: &Node, machine: &Machine) -> bool {
    let port = node.status.as_ref().and_then(|status| status.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref());
    let port = port.and_then(|kubelet| u16::try_from(kubelet.port).ok());
    let Some((address, port)) = internal_addresses(node).next().zip(port).filter(|_| !is_here(node, machine)) else {
        return false;
    };
    !matches!(timeout(KUBELET_ANSWERS_IN, TcpStream::connect(SocketAddr::new(address, port))).await, Ok(Ok(_)))
}

/// Marks the Node unready and unreachable, as the node controller would a minute later. Both marks are cleared if its
/// kubelet returns.
async fn mark(nodes: &Api<Node>, node: &Node, deadline: Duration) -> Result<()> {
    let (name, options) = (node.name_any(), PatchParams::default());
    let ready = json!({ "type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "message": "It did not answer muster recover." });
    let status = Patch::Strategic(json!({ "status": { "conditions": [ready] } }));
    let node = call("patch_node", deadline, nodes.patch_status(&name, &options, &status)).await?;
    let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    if !taints.iter().any(|taint| taint.key == UNREACHABLE && taint.effect == "NoSchedule") {
        let taints: Vec<_> = taints
            .iter()
            .map(|taint| json!(taint))
            .chain([json!({ "key": UNREACHABLE, "effect": "NoSchedule" })])
            .collect();
        let patch =
            json!({ "metadata": { "resourceVersion": node.metadata.resource_version }, "spec": { "taints": taints } });
        call("patch_node", deadline, nodes.patch(&name, &options, &Patch::Merge(patch))).await?;
    }
    Ok(())
}
