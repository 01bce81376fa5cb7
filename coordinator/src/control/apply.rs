//! The last stage: carries out one action, and makes no choices.

use std::sync::Arc;

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use muster_common::{
    clock,
    names::{MemberId, Program},
};
use muster_etcd::{Client, Condition};
use muster_kube::{
    DEADLINE, call,
    node::{Keys, Slim},
};
use muster_plan::{
    Action, Expected, Fault, Mode, NodeRef, Outcome, RecordWrite,
    store::{self, CLUSTER_KEY, RECORDS_PREFIX, Writes},
};
use serde_json::Value;

use super::guard::{GuardWriter, outcome};
use crate::{
    kubernetes::{self, Kubernetes},
    observe::Observer,
};

pub struct Applier {
    pub observer: Observer,
    pub kubernetes: Kubernetes,
    pub namespace: String,
    pub program: Program,
    pub mode: Mode,
}

impl Applier {
    /// Carries out an action. `token` belongs to the leadership under which the action was planned.
    pub async fn apply(self: Arc<Self>, action: Action, token: String) -> Outcome {
        match action {
            Action::Record(write) if self.mode == Mode::Observe => {
                self.observer.note(|facts| facts.keep_in_memory(write.to));
                Outcome::Done
            }
            Action::Record(RecordWrite { revisions, from, to, .. }) => {
                // Write only if no record has changed since the plan was made, by hand or otherwise.
                let conditions = vec![
                    Condition::Unchanged { key: CLUSTER_KEY.to_owned(), revision: revisions.cluster },
                    Condition::NothingNewer { prefix: RECORDS_PREFIX, revision: revisions.newest },
                ];
                self.write(token, conditions, store::writes(&from, &to)).await
            }
            Action::Put { list, revision, value } => {
                let key = list.key(&self.program);
                // The condition stops one of this leader's own earlier writes from landing late.
                let unchanged = Condition::Unchanged { key: key.clone(), revision };
                self.write(token, vec![unchanged], [(key, Some(value))].into()).await
            }
            Action::Patch { node, version, from, to } => {
                self.patch(&node, Keys::new(&self.program).patch(node.uid.as_str(), &version, &from, &to)).await
            }
            Action::ConfirmGone { node } => self.confirm_gone(node).await,
            Action::ConfirmNodes(nodes) => self.confirm_nodes(&nodes).await,
            Action::MoveLeader { from, to } => {
                self.call_unconditionally(from, async |etcd| etcd.move_leader(to).await).await
            }
            Action::Send { kind, member, through } => {
                let prober = self.observer.prober.clone();
                let send = async move |etcd: Client| prober.send(&etcd, &kind, member).await;
                self.call_unconditionally(through, send).await
            }
            Action::Guard(action) => {
                let template = self.observer.facts.borrow().guard.as_ref().and_then(|guard| guard.template().cloned());
                let (client, namespace, program) = (self.kubernetes.client(), &self.namespace, &self.program);
                GuardWriter { client, namespace, program, template }.apply(action).await
            }
            Action::Probe { since } => {
                self.observer.prober.probe(since);
                Outcome::Done
            }
        }
    }

    async fn write(&self, token: String, mut conditions: Vec<Condition>, writes: Writes) -> Outcome {
        let is_leading = self.observer.facts.borrow().leadership().is_some();
        let Some(client) = self.observer.writer().filter(|_| is_leading) else {
            return Outcome::Refused(Fault::NoMemberWithQuorum);
        };
        conditions.push(Condition::HasToken(token));
        let failure = match client.write(conditions, &writes).await {
            Ok(Some(revision)) => {
                self.observer.note(|facts| facts.wrote(writes, revision));
                return Outcome::Done;
            }
            Ok(None) => Outcome::OVERTAKEN,
            Err(error) => error.into(),
        };
        self.observer.probe_now();
        failure
    }

    async fn patch(&self, node: &NodeRef, patch: Value) -> Outcome {
        let options = PatchParams { field_manager: Some("muster".to_owned()), ..PatchParams::default() };
        let (nodes, patch) = (self.nodes(), Patch::Strategic(patch));
        outcome(call("patch_node", DEADLINE, nodes.patch(node.name.as_str(), &options, &patch)).await.map(drop))
    }

    async fn confirm_gone(&self, node: NodeRef) -> Outcome {
        match call("get_node", DEADLINE, self.nodes().get_opt(node.name.as_str())).await {
            Ok(Some(live)) if live.metadata.uid.as_deref() == Some(node.uid.as_str()) => Outcome::OVERTAKEN,
            Ok(_) => {
                self.observer.note(|facts| _ = facts.vanished.insert(node.uid, clock::time()));
                Outcome::Done
            }
            Err(error) => Outcome::Unknown(Fault::Outside(error.to_string())),
        }
    }

    async fn confirm_nodes(&self, expected: &[Expected]) -> Outcome {
        let began = clock::time();
        let outcome = kubernetes::confirm(self.kubernetes.client(), &self.program, expected).await;
        if outcome == Outcome::Done {
            self.observer.note(|facts| facts.nodes_confirmed_at = Some(began));
        }
        outcome
    }

    /// etcd cannot make these calls conditional, so the leadership is checked at the last possible moment.
    async fn call_unconditionally(
        &self,
        through: MemberId,
        call: impl AsyncFnOnce(Client) -> Result<(), muster_etcd::Error>,
    ) -> Outcome {
        let client = {
            let facts = self.observer.facts.borrow();
            let endpoint =
                facts.etcd.endpoint_of(through).filter(|_| facts.leadership().is_some() && facts.holds_token());
            endpoint.and_then(|endpoint| self.observer.prober.client(endpoint))
        };
        let Some(client) = client else { return Outcome::OVERTAKEN };
        call(client).await.map_or_else(Outcome::from, |()| Outcome::Done)
    }

    fn nodes(&self) -> Api<Slim> {
        Api::all(self.kubernetes.client())
    }
}
