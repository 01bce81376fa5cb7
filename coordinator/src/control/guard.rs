//! Carries out the drain guard's actions. Each has a precondition, so one from a stale view does nothing.

use k8s_openapi::api::{
    core::v1::{Pod, PodTemplate},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use muster_common::names::{MemberId, Program};
use muster_kube::{
    DEADLINE, Error, call,
    guard::{self, NAME, pod_name},
    node::{Keys, Slim},
};
use muster_plan::{Fault, GuardAction, NodeRef, Outcome};
use serde_json::json;

pub(super) struct GuardWriter<'a> {
    pub client: Client,
    pub namespace: &'a str,
    pub program: &'a Program,
    pub template: Option<PodTemplate>,
}

impl GuardWriter<'_> {
    pub async fn apply(&self, action: GuardAction) -> Outcome {
        let (pods, options) =
            (self.pods(), PatchParams { field_manager: Some("muster".to_owned()), ..PatchParams::default() });
        let budgets: Api<PodDisruptionBudget> = Api::namespaced(self.client.clone(), self.namespace);
        let result = match action {
            GuardAction::Place { member, node, is_cordoned } => return self.place(member, &node, is_cordoned).await,
            GuardAction::Vouch { member, uid, is_vouched_for } => {
                let patch = Patch::Strategic(guard::vouch(&uid, is_vouched_for));
                call("patch_guard", DEADLINE, pods.patch_status(&pod_name(member), &options, &patch)).await.map(drop)
            }
            GuardAction::Protect { member, uid, is_protected } => {
                let patch = Patch::Merge(guard::protect(&uid, is_protected));
                call("patch_guard", DEADLINE, pods.patch(&pod_name(member), &options, &patch)).await.map(drop)
            }
            GuardAction::Remove { member, uid } => {
                let only_this =
                    DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: None });
                call("delete_guard", DEADLINE, pods.delete(&pod_name(member), &only_this)).await.map(drop)
            }
            GuardAction::SetMinimum { version, minimum } => {
                let patch =
                    Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": guard::spec(minimum)}));
                call("patch_budget", DEADLINE, budgets.patch(NAME, &options, &patch)).await.map(drop)
            }
            GuardAction::Spend { version, healthy, allowed } => {
                let status = json!({"currentHealthy": healthy, "disruptionsAllowed": allowed});
                let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
                call("patch_budget", DEADLINE, budgets.patch_status(NAME, &options, &patch)).await.map(drop)
            }
        };
        outcome(result)
    }

    /// Creates a guard Pod, after reading the Node afresh. The watches can show an eviction before the cordon that
    /// preceded it, and a new guard Pod would then undo the drain.
    async fn place(&self, member: MemberId, node: &NodeRef, is_cordoned: bool) -> Outcome {
        let live = match call("get_node", DEADLINE, Api::<Slim>::all(self.client.clone()).get(node.name.as_str())).await
        {
            Ok(live) => Keys::new(self.program).read(live),
            Err(error) => return outcome(Err(error)),
        };
        let is_as_seen = live.is_some_and(|live| live.uid == node.uid && live.cordoned == is_cordoned);
        let Some(template) = self.template.as_ref().filter(|_| is_as_seen) else { return Outcome::OVERTAKEN };
        let pod = guard::new_pod(template, member, &node.name);
        outcome(call("create_guard", DEADLINE, self.pods().create(&PostParams::default(), &pod)).await.map(drop))
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), self.namespace)
    }
}

pub(super) fn outcome(result: Result<(), Error>) -> Outcome {
    match result {
        Ok(()) => Outcome::Done,
        Err(error) if error.is_race() => Outcome::OVERTAKEN,
        Err(error) => Outcome::Unknown(Fault::Outside(error.to_string())),
    }
}
