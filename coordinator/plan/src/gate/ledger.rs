//! The pending changes and their intents, and the last few changes that are over.
//!
//! Any code may read the ledger. The fields are private, and the methods that edit it are visible only inside `gate`,
//! so no change can begin, move or end without passing the gate. A member has at most one change at a time.

use std::collections::BTreeMap;

use muster_common::names::MemberId;

use crate::model::{Approval, Change, Epoch, Kind, Past, Quorum};

const HISTORY: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pending: BTreeMap<MemberId, Change>,
    /// Newest first.
    history: Vec<Past>,
}

impl Ledger {
    /// Rebuilds a ledger from its stored form.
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

    /// The member's pending change, only if it is a removal that a person asked for.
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

    /// Enters a change. One that is already pending stays as it is, with its holds and its original time.
    pub(super) fn open(&mut self, member: MemberId, change: Change) {
        self.pending.entry(member).or_insert(change);
    }

    pub(super) fn approve(&mut self, member: MemberId, requester: &str) {
        self.edit(member, |change| _ = change.requester.get_or_insert_with(|| requester.to_owned()));
    }

    pub(super) fn revoke_approval(&mut self, member: MemberId) {
        self.edit(member, |change| change.requester = None);
    }

    /// Places an approval hold, or updates its figures. No method takes one off, on purpose: otherwise a mistaken
    /// deletion could become a removal just by waiting.
    pub(super) fn hold(&mut self, member: MemberId, hold: Approval) {
        self.edit(member, |change| match change.holds.iter_mut().find(|placed| placed.has_same_reason(&hold)) {
            Some(placed) => *placed = hold,
            None => change.holds.push(hold),
        });
    }

    pub(super) fn note_silence(&mut self, member: MemberId) {
        self.edit(member, |change| change.was_silent = true);
    }

    /// Moves a change from an earlier epoch into this one, where it is held until a person approves it again. Its
    /// intent is dropped, because a call made before the restore cannot commit after it.
    pub(super) fn carry_into(&mut self, member: MemberId, epoch: Epoch) {
        if self.get(member).is_some_and(|change| change.epoch < epoch) {
            self.edit(member, |change| (change.epoch, change.requester, change.intent) = (epoch, None, None));
            self.hold(member, Approval::Restored);
        }
    }

    /// Records the intent. An existing intent is left alone, with the voter count that it was first decided on.
    pub(super) fn intend(&mut self, member: MemberId, afterwards: Quorum) {
        self.edit(member, |change| _ = change.intent.get_or_insert(afterwards));
    }

    /// The caller must know that no call to etcd was sent for this intent.
    pub(super) fn withdraw_intent(&mut self, member: MemberId) {
        self.edit(member, |change| change.intent = None);
    }

    /// The caller must know that no call sent for this change can still commit.
    pub(super) fn cancel(&mut self, member: MemberId) {
        self.pending.remove(&member);
    }

    /// Moves a change to the history. `member` is its key in `pending`, which is `NEWCOMER` for an addition.
    pub(super) fn close(&mut self, member: MemberId, past: Past) {
        self.pending.remove(&member);
        // Defragmentations recur, and would push everything else out of the history. So keep only the last for each
        // member, and count them against a separate limit.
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
