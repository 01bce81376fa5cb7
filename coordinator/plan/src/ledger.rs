//! The pending changes and their intents, and the last few that are over.
//!
//! The fields are private, so these methods are the only ways in which a change begins, moves or ends. The gate calls
//! them in each plan, and an operator's commands between plans. A member has at most one change at a time.

use std::collections::BTreeMap;

use muster_common::names::MemberId;

use crate::{
    change::{Change, Epoch, Kind, Past},
    hold::Approval,
    quorum::Quorum,
};

const HISTORY: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pending: BTreeMap<MemberId, Change>,
    /// Newest first.
    history: Vec<Past>,
}

impl Ledger {
    /// As it was stored.
    pub fn new(pending: BTreeMap<MemberId, Change>, history: Vec<Past>) -> Self {
        Self { pending, history }
    }

    pub fn pending(&self) -> &BTreeMap<MemberId, Change> {
        &self.pending
    }

    pub fn history(&self) -> &[Past] {
        &self.history
    }

    pub fn get(&self, member: MemberId) -> Option<&Change> {
        self.pending.get(&member)
    }

    /// The removal that a person has asked for, and no other kind of change.
    pub fn removal(&self, member: MemberId) -> Option<&Change> {
        self.get(member).filter(|change| change.kind == Kind::Removal)
    }

    pub fn last_defragmentation(&self, member: MemberId) -> Option<&Past> {
        self.history.iter().find(|past| past.member == member && past.change.kind == Kind::Defragmentation)
    }

    pub fn is_leaving(&self, member: MemberId) -> bool {
        self.get(member).is_some_and(|change| change.kind.removes())
    }

    pub fn has_intent(&self, member: MemberId) -> bool {
        self.get(member).is_some_and(|change| change.intent.is_some())
    }

    /// A change that is already pending stays as it is, with its holds and the time at which it was first asked for.
    pub(crate) fn open(&mut self, member: MemberId, change: Change) {
        self.pending.entry(member).or_insert(change);
    }

    pub(crate) fn approve(&mut self, member: MemberId, requester: &str) {
        self.edit(member, |change| _ = change.requester.get_or_insert_with(|| requester.to_owned()));
    }

    pub(crate) fn revoke_approval(&mut self, member: MemberId) {
        self.edit(member, |change| change.requester = None);
    }

    /// Places a hold, or brings its figures up to date. There is no method to take one off: waiting must never turn a
    /// mistake into a removal.
    pub(crate) fn hold(&mut self, member: MemberId, hold: Approval) {
        self.edit(member, |change| match change.holds.iter_mut().find(|placed| placed.has_same_reason(&hold)) {
            Some(placed) => *placed = hold,
            None => change.holds.push(hold),
        });
    }

    pub(crate) fn note_silence(&mut self, member: MemberId) {
        self.edit(member, |change| change.was_silent = true);
    }

    /// Brings a change from an earlier epoch into this one, in which only a person's new word lets it go ahead. Its
    /// intent goes too, since a call to the etcd of before cannot commit in this one.
    pub(crate) fn carry_into(&mut self, member: MemberId, epoch: Epoch) {
        if self.get(member).is_some_and(|change| change.epoch < epoch) {
            self.edit(member, |change| (change.epoch, change.requester, change.intent) = (epoch, None, None));
            self.hold(member, Approval::Restored);
        }
    }

    /// An intent that is already there keeps the count of voters that it was first decided on.
    pub(crate) fn intend(&mut self, member: MemberId, afterwards: Quorum) {
        self.edit(member, |change| _ = change.intent.get_or_insert(afterwards));
    }

    /// The caller must know that nothing was sent for it.
    pub(crate) fn withdraw_intent(&mut self, member: MemberId) {
        self.edit(member, |change| change.intent = None);
    }

    /// The caller must know that nothing that was sent for it can still commit.
    pub(crate) fn cancel(&mut self, member: MemberId) {
        self.pending.remove(&member);
    }

    /// `member` is what it was pending under.
    pub(crate) fn close(&mut self, member: MemberId, past: Past) {
        self.pending.remove(&member);
        // Defragmentations recur, so each member has one and they are counted apart, or they would push all else out.
        let is_routine = |past: &Past| past.change.kind == Kind::Defragmentation;
        if is_routine(&past) {
            self.history.retain(|old| !(is_routine(old) && old.member == past.member));
        }
        let alike: Vec<usize> =
            (0..self.history.len()).filter(|&at| is_routine(&self.history[at]) == is_routine(&past)).collect();
        for &surplus in alike.iter().skip(HISTORY - 1).rev() {
            self.history.remove(surplus);
        }
        self.history.insert(0, past);
    }

    fn edit(&mut self, member: MemberId, edit: impl FnOnce(&mut Change)) {
        if let Some(change) = self.pending.get_mut(&member) {
            edit(change);
        }
    }
}
