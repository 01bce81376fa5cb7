//! The requests that operators make through muster's API. A request only edits the records, and the next plan takes it
//! through the gate.

use muster_common::{address::Endpoint, names::ClusterId, time::Now};

use crate::{
    belief::looks_restored,
    features::{
        address, backup,
        learners::{self},
        removal,
        space::Defrag,
    },
    gate::{self, Accepted, unrecorded},
    model::{Kind, Mode, NEWCOMER, Policy, Refusal, Saved, Subject, Target, View, World},
    nodes::resolve,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Remove { subject: Subject, requester: String },
    Keep { subject: Subject },
    Order(Order),
    Defrag(Defrag),
    NoteSnapshot { cluster: ClusterId, saved: Saved, is_one_off: bool },
}

/// A request for a new learner, a promotion or a new address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub wanted: Wanted,
    pub subject: Subject,
    pub requester: String,
    pub is_dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    Promotion,
    /// `expected` is the peer URL that the caller was shown, if any.
    AddressUpdate {
        expected: Option<Endpoint>,
    },
    /// Its subject is [`NEWCOMER`].
    Learner {
        peer_url: Endpoint,
    },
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
        // Observe mode accepts the report of a snapshot, because it keeps its records in memory and writes nothing.
        let is_only_news = matches!(self, Self::NoteSnapshot { .. }) && policy.mode == Mode::Observe;
        if policy.mode != Mode::Enforce && !is_only_news {
            return Err(Refusal::Mode(policy.mode));
        }
        let view = writable(world, policy, now)?;
        match self {
            Self::NoteSnapshot { cluster, saved, is_one_off } => {
                backup::note_snapshot(&view, *cluster, saved, *is_one_off)
            }
            Self::Keep { subject: Subject::Member(NEWCOMER) } => learners::cancel_addition(&view),
            Self::Keep { subject } => removal::keep(&view, subject),
            Self::Remove { subject, requester } => removal::remove(&view, subject, requester),
            Self::Defrag(defrag) => defrag.decide(&view),
            Self::Order(Order { wanted, subject, requester, is_dry_run }) => {
                let asked = match wanted {
                    Wanted::Learner { peer_url } => learners::addition(&view, peer_url),
                    Wanted::Promotion => learners::promotion(&view, subject),
                    Wanted::AddressUpdate { expected } => address::update(&view, subject, expected.as_ref()),
                };
                gate::order(&view, subject, asked?, requester, *is_dry_run)
            }
        }
    }
}

/// Previews a change that will be made without the ledger. `None` for the removal of a member that is not there.
pub fn preview_unrecorded(
    world: &World,
    policy: &Policy,
    now: Now,
    (subject, kind): (&Subject, Kind),
) -> Result<Option<Target>, Refusal> {
    let view = unrecorded::view(world, policy, now)?;
    if !view.cluster.has_quorum(now) {
        return Err(Refusal::NoQuorum);
    }
    match resolve::member(&view, subject)? {
        Some(member) => unrecorded::target(&view, member, kind).map(Some),
        None if kind.removes() => Ok(None),
        None => Err(Refusal::NoMember(subject.clone())),
    }
}

fn writable<'a>(world: &'a World, policy: &'a Policy, now: Now) -> Result<View<'a>, Refusal> {
    let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
    // Refuse requests until a plan has recorded any restore. Writing the records before that would erase the signs of
    // it.
    let records_have_caught_up = view.stored.cluster.cluster_id.is_some() && !looks_restored(&view);
    match view.store.unreadable.keys().next() {
        Some(key) => Err(Refusal::UnreadableRecord { key: key.clone() }),
        None if !view.cluster.has_quorum(now) => Err(Refusal::NoQuorum),
        None if !view.is_current() || !records_have_caught_up => Err(Refusal::NotCurrent),
        None => Ok(view),
    }
}
