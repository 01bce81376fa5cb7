//! The drain guard's objects as the API has them, to and from the planner's values.

use k8s_openapi::{
    api::{
        core::v1::{Pod, PodReadinessGate, PodTemplate},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::util::intstr::IntOrString,
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};
use muster_common::{
    clock,
    names::{MemberId, NodeName},
};
use muster_plan::{Budget, GuardPod, Phase, Template};
use serde_json::{Value, json};

/// The name of the PodDisruptionBudget and of the PodTemplate. The chart creates both.
pub const NAME: &str = "muster-guard";
/// Every guard Pod has this label. The budget selects the Pods where its value is `true`.
pub const LABEL: &str = "etcd-muster.dev/guard";
const TEMPLATE: &str = "etcd-muster.dev/template";
const LIFTED: &str = "etcd-muster.dev/lifted";
const GATE: &str = "etcd-muster.dev/steady";
const ALWAYS_ALLOW: &str = "AlwaysAllow";

pub fn pod_name(member: MemberId) -> String {
    format!("{NAME}-{member}")
}

pub fn member_of(pod: &Pod) -> Option<MemberId> {
    pod.metadata.name.as_ref()?.strip_prefix(NAME)?.strip_prefix('-')?.parse().ok()
}

/// Converts a guard Pod, with `seen_at` set to now. Returns `None` if the Pod is being deleted.
pub fn read_pod(pod: &Pod) -> Option<GuardPod> {
    let status = pod.status.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    let is_true = |kind: &str| status.conditions.iter().flatten().any(|one| one.type_ == kind && one.status == "True");
    let (install, generation) =
        pod.annotations().get(TEMPLATE).and_then(|text| text.split_once('/')).unwrap_or_default();
    Some(GuardPod {
        uid: pod.uid()?,
        node: pod.spec.as_ref()?.node_name.as_ref()?.parse().ok()?,
        template: Template { install: install.to_owned(), generation: generation.to_owned() },
        phase: match status.phase.as_deref() {
            Some("Succeeded" | "Failed") => Phase::Ended,
            Some("Pending") => Phase::Starting,
            _ => Phase::Running,
        },
        is_vouched_for: is_true(GATE),
        is_ready: is_true("Ready"),
        is_protected: pod.labels().get(LABEL).is_some_and(|value| value == "true"),
        seen_at: clock::time(),
    })
}

pub fn read_budget(budget: &PodDisruptionBudget) -> Budget {
    let count = |number: i32| usize::try_from(number).unwrap_or(0);
    let (spec, status) = (budget.spec.clone().unwrap_or_default(), budget.status.clone().unwrap_or_default());
    let lets_the_unready_go = spec.unhealthy_pod_eviction_policy.as_deref() == Some(ALWAYS_ALLOW);
    Budget {
        version: budget.resource_version().unwrap_or_default(),
        minimum: match spec.min_available {
            Some(IntOrString::Int(minimum)) if lets_the_unready_go == (minimum == 0) => Some(count(minimum)),
            _ => None,
        },
        is_lifted: budget.annotations().contains_key(LIFTED),
        healthy: count(status.current_healthy),
        allowed: count(status.disruptions_allowed),
    }
}

pub fn read_template(template: &PodTemplate) -> Template {
    let generation = template.metadata.generation.unwrap_or_default().to_string();
    Template { install: template.uid().unwrap_or_default(), generation }
}

/// Builds a guard Pod. It names its Node directly, because the scheduler would not place it on a cordoned Node.
pub fn new_pod(template: &PodTemplate, member: MemberId, node: &NodeName) -> Pod {
    let pattern = template.template.clone().unwrap_or_default();
    let mut pod = Pod { metadata: pattern.metadata.unwrap_or_default(), spec: pattern.spec, status: None };
    pod.metadata.name = Some(pod_name(member));
    // A drain refuses a Pod that has no controller, and the Pods must go when the chart does.
    pod.owner_references_mut().extend(template.controller_owner_ref(&()));
    pod.labels_mut().insert(LABEL.to_owned(), "true".to_owned());
    let Template { install, generation } = read_template(template);
    pod.annotations_mut().insert(TEMPLATE.to_owned(), format!("{install}/{generation}"));
    let spec = pod.spec.get_or_insert_default();
    spec.node_name = Some(node.to_string());
    spec.readiness_gates = Some(vec![PodReadinessGate { condition_type: GATE.to_owned() }]);
    pod
}

/// A strategic merge patch that sets the Pod's readiness gate. Closing the gate also clears `Ready`, because a dead
/// kubelet would never do so. Only the kubelet sets `Ready` to true.
pub fn vouch(uid: &str, is_vouched_for: bool) -> Value {
    let condition = |kind: &str, status: &str| json!({"type": kind, "status": status, "lastTransitionTime": Timestamp::now().to_string()});
    let conditions = match is_vouched_for {
        true => vec![condition(GATE, "True")],
        false => vec![condition(GATE, "False"), condition("Ready", "False")],
    };
    json!({"metadata": {"uid": uid}, "status": {"conditions": conditions}})
}

pub fn protect(uid: &str, is_protected: bool) -> Value {
    json!({"metadata": {"uid": uid, "labels": {LABEL: is_protected.to_string()}}})
}

/// The budget's spec for a minimum. The chart sets neither field, so applying the chart again does not undo them.
pub fn spec(minimum: usize) -> Value {
    // Use `AlwaysAllow` only at zero, where an unready Pod could not otherwise be evicted. At any other minimum it
    // would let every drain through after an election, when no voter is steady for a while.
    let policy = if minimum == 0 { ALWAYS_ALLOW } else { "IfHealthyBudget" };
    json!({"minAvailable": minimum, "unhealthyPodEvictionPolicy": policy})
}

/// A patch that lifts or restores the guard. Lifting needs no coordinator, but only one can restore the minimum.
pub fn lift(is_lifted: bool) -> Value {
    match is_lifted {
        true => json!({"metadata": {"annotations": {LIFTED: "true"}}, "spec": spec(0)}),
        false => json!({"metadata": {"annotations": {LIFTED: null}}}),
    }
}
