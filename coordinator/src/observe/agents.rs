//! The reports of the agents that are connected to this replica.

use std::collections::{BTreeMap, BTreeSet};

use muster_common::{
    names::{NodeName, NodeUid},
    report::Report,
};
use muster_plan::Node;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Agents {
    sessions: BTreeMap<NodeName, Session>,
    claimants: BTreeSet<NodeName>,
    opened: u64,
}

pub struct Agent {
    pub report: Report,
    pub version: String,
    /// The UID of the Node that the agent's certificate was issued for, if the certificate names one.
    pub uid: Option<NodeUid>,
}

struct Session {
    id: u64,
    agent: Agent,
    end: oneshot::Sender<End>,
}

/// Why a report no longer counts.
#[derive(Clone, Copy, Debug)]
pub enum End {
    NewerReport,
    NodeReplaced,
}

impl Agent {
    pub(super) fn is_void_for(&self, node: &Node) -> bool {
        self.uid.as_ref().is_some_and(|uid| *uid != node.uid)
    }
}

impl Agents {
    pub fn iter(&self) -> impl Iterator<Item = (&NodeName, &Agent)> {
        self.sessions.iter().map(|(node, session)| (node, &session.agent))
    }

    pub(super) fn report(&self, node: &NodeName) -> Option<&Report> {
        self.sessions.get(node).map(|session| &session.agent.report)
    }

    pub(super) fn claimants(&self) -> impl Iterator<Item = &NodeName> {
        self.claimants.iter()
    }

    pub(super) fn end_if_replaced(&mut self, node: &Node) {
        if self.sessions.get(&node.name).is_some_and(|session| session.agent.is_void_for(node)) {
            self.end(&node.name, End::NodeReplaced);
        }
    }

    pub(super) fn open(&mut self, node: NodeName, agent: Agent, end: oneshot::Sender<End>) -> u64 {
        self.end(&node, End::NewerReport);
        if agent.report.claims_anything() {
            self.claimants.insert(node.clone());
        }
        self.opened += 1;
        self.sessions.insert(node, Session { id: self.opened, agent, end });
        self.opened
    }

    /// Ends a session unless a newer one has replaced it. Returns whether a plan could now differ.
    pub(super) fn hang_up(&mut self, node: &NodeName, id: u64) -> bool {
        let is_latest = self.sessions.get(node).is_some_and(|session| session.id == id);
        is_latest && self.close(node).is_some_and(|session| session.agent.report.claims_anything())
    }

    fn end(&mut self, node: &NodeName, why: End) {
        if let Some(session) = self.close(node) {
            // Ignore the error: the agent's stream may have closed already.
            let _ = session.end.send(why);
        }
    }

    fn close(&mut self, node: &NodeName) -> Option<Session> {
        self.claimants.remove(node);
        self.sessions.remove(node)
    }
}
