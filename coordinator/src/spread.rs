//! Keeps the replicas on different Nodes.
//!
//! The scheduler spreads Pods only as it places them. Replicas that began on a cluster's first Node, or that left a Node
//! while it was down, would stay together, and one power cut would take them all. So the leader evicts a standby that
//! shares a Node, and the Deployment's spread constraint sends its replacement to a Node that has none.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Taint, Toleration};
use kube::{
    Api, ResourceExt,
    api::{EvictParams, ListParams},
};
use muster_common::{clock, names::NodeName, retry::Retry, time::Time};
use muster_kube::{COORDINATORS, DEADLINE, Error, call};
use tokio::time::sleep;

use crate::{kubernetes::Kubernetes, observe::Observer};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_hours(6);

pub struct Spread {
    observer: Observer,
    kubernetes: Kubernetes,
    namespace: String,
    /// The name of this replica's Pod.
    own_name: String,
    last: Option<Eviction>,
}

struct Eviction {
    /// The Node that had no replica.
    vacant: NodeName,
    at: Time,
    /// How long to wait before another eviction for the same Node.
    pause: Duration,
}

impl Spread {
    pub fn new(observer: Observer, kubernetes: Kubernetes, namespace: String, own_name: String) -> Self {
        Self { observer, kubernetes, namespace, own_name, last: None }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let mut retry = Retry::unpaced("spread the coordinators over the Nodes");
        loop {
            sleep(LOOK_EVERY).await;
            if self.observer.facts.borrow().leadership().is_some() {
                match self.look().await {
                    Ok(()) => retry.succeeded(),
                    Err(error) => _ = retry.failed(error),
                }
            }
        }
    }

    /// Evicts one standby, if that is due. It is safe to repeat, since an outgoing leader may do it too.
    async fn look(&mut self) -> Result<(), Error> {
        let servers = self.servers();
        if servers.len() < 2 {
            return Ok(());
        }
        let pods: Api<Pod> = Api::namespaced(self.kubernetes.client(), &self.namespace);
        let listed = call("list_pods", DEADLINE, pods.list(&ListParams::default().labels(COORDINATORS))).await?;
        let replicas: Vec<&Pod> = listed.iter().filter(|pod| !has_ended(pod)).collect();
        let Some(standby) = crowded_standby(&replicas, &self.own_name) else { return Ok(()) };
        let is_vacant = |name: &NodeName| replicas.iter().all(|pod| node_of(pod) != Some(name.as_str()));
        let Some(vacant) = self.first_fit(standby, servers.into_iter().filter(is_vacant)).await? else { return Ok(()) };
        let Some(pause) = self.pause_after_evicting_for(&vacant) else { return Ok(()) };

        // An eviction, unlike a deletion, respects the coordinators' disruption budget.
        call("evict_replica", DEADLINE, pods.evict(&standby.name_any(), &EvictParams::default())).await?;
        tracing::info!(pod = standby.name_any(), node = %vacant, "evicted a standby, so that a Node with none gets one");
        self.last = Some(Eviction { vacant, at: clock::time(), pause });
        Ok(())
    }

    /// The control-plane and etcd Nodes that are in service. A connected agent shows that muster's Pods can run there.
    fn servers(&self) -> Vec<NodeName> {
        let world = self.observer.facts.borrow().world(&[]);
        let in_service = world.nodes.values().filter(|node| !node.cordoned && !node.is_terminating());
        let servers = in_service.filter(|node| node.marks.has_role_label() && world.reports.contains_key(&node.name));
        servers.map(|node| node.name.clone()).collect()
    }

    async fn first_fit(&self, pod: &Pod, names: impl Iterator<Item = NodeName>) -> Result<Option<NodeName>, Error> {
        let nodes: Api<Node> = Api::all(self.kubernetes.client());
        for name in names {
            let node = call("get_node", DEADLINE, nodes.get(name.as_str())).await?;
            if pod.spec.as_ref().is_some_and(|spec| could_run_on(spec, &node)) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The next pause, or `None` while the last one still runs. The pause doubles with each try for the same Node: the
    /// scheduler may avoid it for a reason that muster cannot see, and standbys must not be evicted every few seconds.
    fn pause_after_evicting_for(&self, vacant: &NodeName) -> Option<Duration> {
        match self.last.as_ref().filter(|last| last.vacant == *vacant) {
            Some(last) => (clock::time() >= last.at + last.pause).then(|| LONGEST_PAUSE.min(2 * last.pause)),
            None => Some(FIRST_PAUSE),
        }
    }
}

/// A standby that shares a Node with another replica. `None` unless all are ready, so at most one is ever missing.
fn crowded_standby<'a>(replicas: &[&'a Pod], leader: &str) -> Option<&'a Pod> {
    let is_crowded = |pod: &Pod| replicas.iter().filter(|other| node_of(other) == node_of(pod)).count() > 1;
    let standby = replicas.iter().copied().find(|pod| pod.name_any() != leader && is_crowded(pod));
    standby.filter(|_| replicas.iter().all(|pod| is_ready(pod)))
}

/// Whether the Node's taints, labels and images allow the Pod. The taints also cover a Node that is not ready.
fn could_run_on(pod: &PodSpec, node: &Node) -> bool {
    let is_tolerated = |taint: &Taint| pod.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint));
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let is_selected = pod.node_selector.iter().flatten().all(|(key, value)| node.labels().get(key) == Some(value));
    // An image under localhost/ was loaded by hand and cannot be pulled. A replica that waited for it would block drains.
    let present = || {
        node.status
            .iter()
            .flat_map(|status| status.images.iter().flatten())
            .flat_map(|image| image.names.iter().flatten())
    };
    let mut by_hand =
        pod.containers.iter().flat_map(|container| &container.image).filter(|image| image.starts_with("localhost/"));
    let has_images = by_hand.all(|image| present().any(|name| name == image));
    is_selected && has_images && taints.all(|taint| taint.effect == "PreferNoSchedule" || is_tolerated(taint))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let is_any_or =
        |own: &Option<String>, wanted: &str| own.as_deref().is_none_or(|own| own.is_empty() || own == wanted);
    let takes_any_value = toleration.operator.as_deref() == Some("Exists");
    is_any_or(&toleration.key, &taint.key)
        && is_any_or(&toleration.effect, &taint.effect)
        && (takes_any_value || toleration.value == taint.value)
}

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// Counts a terminating Pod as ended. On a dead Node it stays terminating long after it has been replaced.
fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_some() || matches!(phase, Some("Succeeded" | "Failed"))
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
