//! What operators ask for by a call. A request only edits the records: the next plan takes it through the gate.

use muster_common::{
    names::{ClusterId, MemberId},
    time::Now,
};

use crate::{
    action::{Expected, RecordWrite, Unbinding},
    binding::claims,
    change::{Kind, NEWCOMER, Subject, Trigger},
    epoch,
    node::Node,
    policy::{Mode, Policy},
    quorum::Effect,
    records::Saved,
    view::{Draft, View},
    world::World,
};

mod check;
mod defrag;
mod order;
mod refusal;
mod resolve;
mod source;
mod stop;

pub use check::{Check, Checked, Removability, check};
pub use defrag::{Defrag, Outlook, Warning};
pub use order::{Offer, Order, Wanted};
pub use refusal::{Refusal, RefusalKind};
pub use source::{last_resort_source, snapshot_source};
pub use stop::check_stop;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Remove { subject: Subject, requester: String },
    Keep { subject: Subject },
    Order(Order),
    Defrag(Defrag),
    NoteSnapshot { cluster: ClusterId, saved: Saved, is_one_off: bool },
}

/// A request that was taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accepted {
    /// Absent if there is no such member.
    pub member: Option<MemberId>,
    /// What makes the request durable. Absent if there is nothing to do.
    pub write: Option<RecordWrite>,
    pub offer: Option<Offer>,
    pub outlook: Option<Outlook>,
    pub cancelled: Option<Kind>,
    pub node_released: bool,
    /// The answer is true only if the API has these Nodes as the watch has shown them.
    pub rests_on: Vec<Expected>,
}

impl Request {
    pub fn subject(&self) -> Option<&Subject> {
        match self {
            Self::Remove { subject, .. } | Self::Keep { subject } | Self::Order(Order { subject, .. }) => Some(subject),
            Self::Defrag(defrag) => defrag.subject.as_ref(),
            Self::NoteSnapshot { .. } => None,
        }
    }

    pub fn decide(&self, world: &World, policy: &Policy, now: Now) -> Result<Accepted, Refusal> {
        // Observe mode keeps its records in memory, and may as well know of a snapshot.
        let is_only_news = matches!(self, Self::NoteSnapshot { .. }) && policy.mode == Mode::Observe;
        if policy.mode != Mode::Enforce && !is_only_news {
            return Err(Refusal::Mode(policy.mode));
        }
        let view = writable(world, policy, now)?;
        match self {
            Self::NoteSnapshot { cluster, saved, is_one_off } => note_snapshot(&view, *cluster, saved, *is_one_off),
            Self::Keep { subject: Subject::Member(NEWCOMER) } => cancel_addition(&view),
            Self::Remove { subject, requester } => remove(&view, subject, requester),
            Self::Keep { subject } => keep(&view, subject),
            Self::Order(order) => {
                let (offer, write) = order.decide(&view)?;
                Ok(Accepted { member: Some(offer.member), write, offer: Some(offer), ..Accepted::default() })
            }
            Self::Defrag(defrag) => {
                let (outlook, write) = defrag.decide(&view)?;
                Ok(Accepted { write, outlook: Some(outlook), ..Accepted::default() })
            }
        }
    }
}

fn remove(view: &View, subject: &Subject, requester: &str) -> Result<Accepted, Refusal> {
    let Some(member) = resolve::member(view, subject)? else { return Ok(Accepted::default()) };
    if view.cluster.is_last_voter(member.id) {
        return Err(Refusal::LastVoter(member.id));
    }
    let change = view.new_change(view.stored, Kind::Removal, (member.id, &member.name), Trigger::Request);
    let write = order::record(view, member.id, change, requester)?;
    Ok(Accepted { member: Some(member.id), write: Some(write), ..Accepted::default() })
}

fn keep(view: &View, subject: &Subject) -> Result<Accepted, Refusal> {
    let member = resolve::member(view, subject)?.ok_or(Refusal::Gone)?;
    let id = member.id;
    // Saying "kept" about a member that may yet go would be worse than refusing.
    let in_flight = view.in_flight(view.stored).remove(&id);
    if in_flight == Some(Effect::Leaves) {
        return Err(Refusal::MayHaveBeenSent(id));
    }
    let mut draft = Draft::new(view.stored);
    let pending = view.stored.ledger().get(id).filter(|_| in_flight.is_none());
    if pending.is_some() {
        draft.records.cluster.ledger.cancel(id);
    }
    let mut node_released = false;
    if let Some((uid, record)) = view.stored.holder(id) {
        // A deletion cannot be taken back, and would ask again for as long as the binding lasted.
        node_released = view.node(&record.node, uid).is_none_or(|node| node.is_terminating());
        if node_released {
            draft.unbind(view, uid, Unbinding::Kept);
        } else {
            draft.void_annotation(view, uid);
        }
    }
    let cancelled = match pending {
        _ if node_released || draft.records.nodes != view.stored.nodes => Some(Kind::Removal),
        // A defragmentation leaves the member as it is.
        None if in_flight.is_some_and(|effect| effect != Effect::Pauses) => return Err(Refusal::Busy(id)),
        pending => pending.map(|change| change.kind.clone()),
    };
    // Or the timer would undo this with the next plan.
    draft.records.cluster.spared.extend((member.learner && cancelled.is_some()).then_some(id));
    // A deletion or an annotation that a late watch has yet to show would remove the member after all.
    let could_ask = |node: &&Node| match draft.records.binding(&node.uid) {
        Some(binding) => binding.member_id == id,
        None => !node.is_terminating() && claims::may_belong(view, member, node),
    };
    let rests_on = view.world.nodes.values().filter(could_ask).map(Expected::from).collect();
    // Written even if nothing changes: only a write proves that the records are what this leader thinks.
    Ok(Accepted {
        member: Some(id),
        write: Some(draft.into_write(view.store, view.raft_index())),
        cancelled,
        node_released,
        rests_on,
        ..Accepted::default()
    })
}

fn cancel_addition(view: &View) -> Result<Accepted, Refusal> {
    let cancelled = Some(view.stored.ledger().get(NEWCOMER).ok_or(Refusal::Gone)?.kind.clone());
    if view.in_flight(view.stored).contains_key(&NEWCOMER) {
        return Err(Refusal::Busy(NEWCOMER));
    }
    let mut draft = Draft::new(view.stored);
    draft.records.cluster.ledger.cancel(NEWCOMER);
    let write = Some(draft.into_write(view.store, view.raft_index()));
    Ok(Accepted { member: Some(NEWCOMER), write, cancelled, ..Accepted::default() })
}

fn note_snapshot(view: &View, cluster: ClusterId, saved: &Saved, is_one_off: bool) -> Result<Accepted, Refusal> {
    // Another cluster's snapshot would silence the alert, and restore nothing of this one.
    if cluster != view.cluster.id {
        return Err(Refusal::OtherCluster(cluster));
    }
    let mut draft = Draft::new(view.stored);
    let node_uid = saved.node.as_ref().and_then(|name| view.world.nodes.get(name)).map(|node| node.uid.clone());
    let (snapshots, saved) = (&mut draft.records.cluster.snapshots, Some(Saved { node_uid, ..saved.clone() }));
    if is_one_off {
        snapshots.one_off = saved;
    } else {
        (snapshots.last, snapshots.one_off) = (saved, None);
    }
    Ok(Accepted { write: Some(draft.into_write(view.store, view.raft_index())), ..Accepted::default() })
}

fn writable<'a>(world: &'a World, policy: &'a Policy, now: Now) -> Result<View<'a>, Refusal> {
    let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
    // A write before the records have caught up with a restore would wipe out the signs of it.
    let records_have_caught_up = view.stored.cluster.cluster_id.is_some() && !epoch::looks_restored(&view);
    match view.store.unreadable.keys().next() {
        Some(key) => Err(Refusal::UnreadableRecord { key: key.clone() }),
        None if !view.cluster.has_quorum(now) => Err(Refusal::NoQuorum),
        None if !view.is_current() || !records_have_caught_up => Err(Refusal::NotCurrent),
        None => Ok(view),
    }
}
