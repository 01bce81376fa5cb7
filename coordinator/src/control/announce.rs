//! Log lines, Events and counters for what the leader has done or is holding back.

use std::collections::BTreeSet;

use muster_common::names::MemberId;
use muster_plan::{Action, Change, Event, Kind, Mode, NodeRef, Notice, Past, Pending};
use tokio::sync::mpsc;

use crate::metrics;

const QUEUE: usize = 256;

pub struct Announcer {
    mode: Mode,
    events: mpsc::Sender<Event>,
    held: BTreeSet<(MemberId, &'static str)>,
}

impl Announcer {
    pub fn new(mode: Mode) -> (Self, mpsc::Receiver<Event>) {
        let (events, queue) = mpsc::channel(QUEUE);
        (Self { mode, events, held: BTreeSet::new() }, queue)
    }

    pub(super) fn forget(&mut self) {
        self.held.clear();
    }

    /// Announces each hold when it begins.
    pub(super) fn holds(&mut self, all: &[Pending]) {
        let before = std::mem::take(&mut self.held);
        for pending in all {
            for hold in &pending.holds {
                let (member, reason) = (pending.member, hold.reason());
                self.held.insert((member, reason));
                if !before.contains(&(member, reason)) {
                    let node = name(pending.change.node.as_ref());
                    tracing::warn!(%member, node, reason, "{} held: {hold}", pending.change.kind);
                    self.send(Event::of_hold(pending, hold));
                }
            }
        }
    }

    pub(super) fn done(&self, action: &Action) {
        match action {
            Action::Record(write) if self.mode == Mode::Enforce => {
                for notice in &write.notices {
                    log(notice);
                    self.send(Event::of_notice(notice));
                }
            }
            Action::Record(_) | Action::ConfirmGone { .. } | Action::ConfirmNodes(_) => {
                tracing::debug!("did: {action}")
            }
            _ => tracing::info!("did: {action}"),
        }
    }

    fn send(&self, event: Option<Event>) {
        if let Some(event) = event.filter(|_| self.mode == Mode::Enforce) {
            // Drop the Event if the queue is full. The log has the same information.
            let _ = self.events.try_send(event);
        }
    }
}

fn log(notice: &Notice) {
    match notice {
        Notice::Bound { node, member, name, adopted } => {
            tracing::info!(%member, member_name = name, node = %node.name, adopted, "bound");
        }
        Notice::Unbound { node, member, why } => {
            tracing::info!(%member, node = %node.name, why = why.to_string(), "unbound");
        }
        Notice::LastVoterRefused { node, member } => {
            tracing::warn!(%member, node = name(node.as_ref()), "refused to remove the last voter");
        }
        Notice::StaleAnnotation { node, member } => {
            tracing::warn!(%member, node = %node.name, "dropped a remove annotation that is older than the binding");
        }
        Notice::RequestLapsed { node, member } => {
            tracing::warn!(%member, node = name(node.as_ref()), "dropped a request from before muster stopped enforcing");
        }
        Notice::Restored => tracing::warn!("etcd looks restored; older requests for removal are void"),
        Notice::Dropped { member, change } => {
            tracing::warn!(%member, node = name(change.node.as_ref()), "{} dropped: it no longer applies", change.kind);
        }
        Notice::Closed(past) => closed(past),
    }
}

fn closed(Past { member, change, .. }: &Past) {
    let done = match change.kind {
        Kind::Removal | Kind::LearnerRemoval => "removed",
        Kind::LearnerAddition { .. } => "added",
        Kind::Promotion => "promoted",
        Kind::AddressUpdate { .. } => "moved",
        Kind::Defragmentation => return defragmented(*member, change),
    };
    let (trigger, remaining): (&str, _) = (change.trigger.into(), change.intent);
    tracing::info!(
        %member,
        member_name = change.member_name,
        node = name(change.node.as_ref()),
        trigger,
        requester = change.requester.as_deref().unwrap_or("none"),
        voters = remaining.map(|quorum| quorum.voters),
        healthy = remaining.map(|quorum| quorum.healthy),
        needed = remaining.map(|quorum| quorum.needed()),
        peer_url = change.kind.peer_url().map(ToString::to_string),
        "{}",
        if remaining.is_some() { format!("member {done}") } else { format!("member was {done} by something else") },
    );
    metrics::closed(change);
}

fn defragmented(member: MemberId, change: &Change) {
    let (node, trigger): (&str, &str) = (name(change.node.as_ref()), change.trigger.into());
    let requester = change.requester.as_deref().unwrap_or("none");
    let (before, after) = (change.sizes.map(|sizes| sizes.before), change.sizes.and_then(|sizes| sizes.after));
    if change.has_failed() {
        tracing::warn!(%member, node, trigger, requester, before, "defragmentation was not seen to finish");
    } else {
        tracing::info!(%member, node, trigger, requester, before, after, "member defragmented");
        metrics::closed(change);
    }
}

fn name(node: Option<&NodeRef>) -> &str {
    node.map_or("none", |node| node.name.as_str())
}
