//! Judges a run from the outside: from the faults applied, the calls that reached etcd, what etcd and the API hold,
//! and `/proc`. It never asks muster what it thinks.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use etcd_client::GetOptions;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use muster_lab::{
    Lab,
    api::has_finalizer,
    defragment::Turn,
    eventually,
    ledger::{self, Ledger},
    proxy::{Call, Write},
    recording::everything,
    snapshots::offline,
};
use tokio::time::{sleep, timeout};

use crate::history::{self, History};

/// muster acts on a probe of at most a second. The rest is for a delayed path and a busy machine.
const FRESH: Duration = Duration::from_secs(3);
/// How long a member that has come back may take to show it.
const WAKING: Duration = Duration::from_secs(3);
pub const LEARNER_DELAY: Duration = Duration::from_secs(3);
const SPARE_DESCRIPTORS: usize = 12;
const SPARE_KIBIBYTES: u64 = 6 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    NobodyMeantIt,
    LivePastApprovalHold,
    QuorumRisked,
    PausedWithAnother,
    TimerMisfired,
    WrongClusterWritten,
    OldClusterServed,
    FinalizerLost,
    WriteLost,
    BackupWrong,
    ProgramExited,
    ProgramGrew,
    NoConvergence,
}

#[derive(Default)]
pub struct Checker {
    pub violations: BTreeMap<Violation, usize>,
    pub removals: usize,
    pub proven_spans: usize,
    /// How many of the other kinds of change were judged.
    pub others: BTreeMap<&'static str, usize>,
    /// The writes that were looked for afterwards.
    pub writes: BTreeSet<String>,
    /// Each program's first and latest memory and descriptors.
    pub usage: BTreeMap<String, [(u64, usize); 2]>,
}

impl Checker {
    /// A recorder's folder must pass its proof, and its last moment must have every write that is to be kept.
    pub async fn judge_backup(&mut self, lab: &Lab, folder: &Path, kept: &BTreeSet<String>) {
        lab.recorded(folder).await;
        for output in [offline(&["verify"], folder).await, lab.export(folder, &[]).await] {
            if output.code != 0 {
                return self.report(Violation::BackupWrong, &format!("{}{}", output.stdout, output.stderr));
            }
        }
        let restored = lab.open_export().await;
        let (_, rows) = eventually("the export is read", async || everything(&restored.client).await).await;
        let keys: BTreeSet<&[u8]> = rows.iter().map(|(key, ..)| key.as_slice()).collect();
        let lost = kept.iter().filter(|key| !keys.contains(key.as_bytes())).count();
        if lost > 0 {
            self.report(Violation::BackupWrong, &format!("{} lacks {lost} acknowledged writes", folder.display()));
        }
    }

    pub fn report(&mut self, kind: Violation, what: &str) {
        println!("VIOLATION {kind:?}: {what}");
        *self.violations.entry(kind).or_default() += 1;
    }

    /// A call that got no answer may have committed or not, so it is the sending that is judged.
    pub fn judge_history(&mut self, history: &History, sent: &[Call]) {
        let mut voters: BTreeSet<u64> = history.voters.keys().copied().collect();
        let mut perhaps_gone: BTreeSet<u64> = BTreeSet::new();
        // One mistake counts once, however often it is sent.
        let mut found: BTreeMap<(Violation, u64), String> = BTreeMap::new();
        let mut is_promoted = false;
        for call @ &Call { write, member, sent_at, was_done, .. } in sent.iter().filter(|call| !call.was_refused) {
            voters.retain(|&id| !history.had_left_by(id, sent_at));
            let is_joiner = history.joiner.is_some_and(|(joiner, _)| joiner == member);
            if is_joiner || write != Write::MemberRemove {
                let counted: BTreeSet<u64> = &voters - &perhaps_gone;
                let (name, fault) = judge_other(history, call, &counted, is_promoted);
                *self.others.entry(name).or_default() += 1;
                found.extend(fault.map(|kind| ((kind, member), format!("a {name} of {member:x} was sent"))));
                is_promoted |= write == Write::MemberPromote && was_done;
                voters.extend((write == Write::MemberPromote).then_some(member));
                voters.retain(|&id| id != member || write != Write::MemberRemove);
                continue;
            } else if !voters.contains(&member) {
                continue;
            }
            let node = &history.voters[&member];
            let Some(&asked_at) = history.asked_at.get(&member).filter(|&&at| at < sent_at) else {
                found.insert((Violation::NobodyMeantIt, member), format!("the removal of {node} was sent"));
                continue;
            };
            if history.was_live_throughout(member, asked_at - WAKING, sent_at)
                && history.approved_at.get(&member).is_none_or(|&at| at > sent_at)
            {
                found.insert((Violation::LivePastApprovalHold, member), format!("{node} was live, and not approved"));
            }
            let is_down = |id: &u64| history.was_down_throughout(*id, asked_at.max(sent_at - FRESH), sent_at);
            let (down, up): (Vec<u64>, Vec<u64>) = voters.iter().copied().filter(|&id| id != member).partition(is_down);
            if up.len() <= down.iter().filter(|id| !perhaps_gone.contains(id)).count() {
                let what = format!("removing {node} left {} of {} voters up", up.len(), up.len() + down.len());
                found.insert((Violation::QuorumRisked, member), what);
            }
            perhaps_gone.insert(member);
            voters.retain(|&id| id != member || !was_done);
        }
        found.iter().for_each(|(&(kind, _), what)| self.report(kind, what));
        for node in &history.stripped {
            self.report(Violation::FinalizerLost, &format!("Node {node} was to stay"));
        }
    }

    pub fn judge_turns(&mut self, history: &History, turns: &[Turn]) {
        for Turn { host, began, beside } in turns {
            *self.others.entry("defragmentation").or_default() += 1;
            let is_down = |id: &u64| history.was_down_throughout(*id, *began - FRESH, *began);
            let staying = history.voters.iter().filter(|(id, node)| *node != host && history.is_to_stay(**id));
            let down =
                staying.filter(|(id, _)| is_down(id) && !history.had_left_by(**id, *began)).map(|(_, node)| node);
            if let Some(other) = down.chain(beside).next() {
                self.report(Violation::PausedWithAnother, &format!("{host} was defragmented while {other} was out"));
            }
            if !history.wants_space {
                self.report(Violation::NobodyMeantIt, &format!("{host} was defragmented"));
            }
        }
    }

    /// A wiped member that still runs may hold only what the soak's own writer put there.
    pub async fn judge_wiped(&mut self, lab: &Lab, node: &str) {
        if !lab.members[node].is_wiped || lab.members[node].process.is_none() {
            return;
        }
        let all = async || lab.etcd(node).get("", Some(GetOptions::new().with_all_keys())).await.ok();
        let all = eventually("the wiped member serves", all).await;
        let keys = all.kvs().iter().map(|entry| entry.key_str().unwrap());
        let foreign: Vec<&str> = keys.filter(|key| !key.starts_with(ledger::PREFIX)).collect();
        if !foreign.is_empty() {
            self.report(Violation::WrongClusterWritten, &format!("the wiped {node} has {foreign:?}"));
        }
    }

    pub fn judge_processes(&mut self, lab: &mut Lab) {
        for (name, process) in lab.coordinators.iter_mut().chain(&mut lab.agents) {
            if !process.is_running() {
                self.report(Violation::ProgramExited, name);
                continue;
            }
            let now = (process.memory("RssAnon"), process.descriptors());
            let first = self.usage.get(name).map_or(now, |[first, _]| *first);
            self.usage.insert(name.clone(), [first, now]);
            if now.0 > first.0 + SPARE_KIBIBYTES || now.1 > first.1 + SPARE_DESCRIPTORS {
                self.report(Violation::ProgramGrew, &format!("{name}, from {first:?} to {now:?} (KiB, descriptors)"));
            }
        }
    }

    pub async fn judge_ledger(&mut self, lab: &Lab, ledger: &Ledger) {
        let acknowledged = ledger.acknowledged();
        match ledger.lost(lab).await {
            0 if acknowledged.is_empty() => self.report(Violation::WriteLost, "no write was ever acknowledged"),
            0 => {}
            lost => self.report(Violation::WriteLost, &format!("{lost} acknowledged writes are not in etcd")),
        }
        self.writes.extend(acknowledged);
    }
}

/// A call that is not the removal of one of the five. Returns what it is, and what is wrong with it.
fn judge_other(
    history: &History,
    call: &Call,
    voters: &BTreeSet<u64>,
    is_promoted: bool,
) -> (&'static str, Option<Violation>) {
    let is_up = |id: &u64| !history.was_down_throughout(*id, call.sent_at - FRESH, call.sent_at);
    let others_up = voters.iter().filter(|&&id| id != call.member && is_up(&id)).count();
    let has_majority = |up: usize| up * 2 > voters.union(&[call.member].into()).count();
    let is_due = history.joiner.is_some_and(|(id, added)| id == call.member && call.sent_at >= added + LEARNER_DELAY);
    match call.write {
        Write::MemberAdd => ("learner's addition", (!history.wants_learner).then_some(Violation::NobodyMeantIt)),
        Write::MemberUpdate if history.misaddressed != Some(call.member) => {
            ("peer URL", Some(Violation::NobodyMeantIt))
        }
        Write::MemberUpdate => ("peer URL", (!has_majority(others_up)).then_some(Violation::QuorumRisked)),
        Write::MemberPromote if !is_due => ("promotion", Some(Violation::TimerMisfired)),
        Write::MemberPromote => {
            ("promotion", (!is_up(&call.member) || !has_majority(others_up + 1)).then_some(Violation::QuorumRisked))
        }
        _ => ("learner's removal", (is_promoted || !is_due).then_some(Violation::TimerMisfired)),
    }
}

/// Looks all the while, because muster would put a finalizer back before the episode ends.
pub async fn watch_finalizers(nodes: Api<Node>, leaving: Vec<&'static str>, history: history::Shared) {
    loop {
        if let Ok(Ok(list)) = timeout(Duration::from_secs(2), nodes.list(&Default::default())).await {
            let bare = list.iter().filter(|node| !has_finalizer(node)).map(ResourceExt::name_any);
            history.lock().stripped.extend(bare.filter(|name| !leaving.contains(&name.as_str())));
        }
        sleep(Duration::from_millis(300)).await;
    }
}
