//! `defrag` through a coordinator. The work itself may stall that coordinator, or cost it the leadership.

use std::time::Duration;

use muster_api::Target as _;
use muster_plan::{Alarm, KindName, Subject};
use muster_proto::v1::{self, DefragmentResponse, Verdict, defragment_request::Target};
use tokio::time::{sleep, timeout};

use super::progress::{End, has_a_voter_down, show_sweep, take_present_sizes};
use crate::{
    connect::{self, Client},
    failure::{Result, TIMEOUT, within},
    flags::Global,
    render::label,
    watch::{Steps, Updates, is_current},
};

/// How long to wait for a result. A change disappears from status a moment before its result is stored.
const RESULT_FOLLOWS_IN: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Follower<'a> {
    global: &'a Global,
    client: Client,
    target: Option<Target>,
    steps: Steps,
}

impl<'a> Follower<'a> {
    pub async fn new(global: &'a Global, subject: Option<Subject>) -> Result<Self> {
        let target = subject.as_ref().map(Target::of);
        Ok(Self { global, client: connect::client(global, connect::WRITE).await?, target, steps: Steps::default() })
    }

    pub async fn ask(&mut self, dry_run: bool) -> Result<DefragmentResponse> {
        let request = v1::DefragmentRequest { target: self.target.clone(), dry_run };
        Ok(self.client.defragment(request).await?.into_inner())
    }

    pub async fn work(&mut self, report: &mut DefragmentResponse) -> Result<End> {
        *report = self.ask(false).await?;
        if !report.accepted {
            return Ok(End::Held(report.holds.clone()));
        }
        let end = if report.is_recovery { None } else { self.follow_changes(report).await? };
        match end {
            Some(end) => Ok(end),
            None => self.follow_recovery(report).await,
        }
    }

    /// Follows the defragmentations in the ledger. `None` if etcd runs out of space meanwhile.
    async fn follow_changes(&mut self, report: &mut DefragmentResponse) -> Result<Option<End>> {
        let mut updates = Updates::new(self.global, Some(self.client.clone()));
        let mut status = updates.next().await?;
        while !is_full(&status) {
            take_results(report, &status);
            let is_ours = |change: &&v1::Change| {
                is_defragmentation(&change.kind) && report.members.iter().any(|one| one.member_id == change.member_id)
            };
            let place = |change: &&v1::Change| report.members.iter().position(|one| one.member_id == change.member_id);
            let pending = status.changes.iter().filter(is_ours);
            let current = pending.min_by_key(|change| (!change.may_have_been_sent, place(change)));
            if let Some(change) = current {
                let who = label(&change.node, &change.member_name, &change.member_id);
                self.steps.show(&format!("{who}: {}", change.step), &change.holds);
            } else if report.members.iter().all(|one| one.size_after_bytes > 0) {
                return Ok(Some(End::Done));
            }
            status = match current.is_none() && is_current(&status) {
                false => updates.next().await?,
                true => match timeout(RESULT_FOLLOWS_IN, updates.next()).await {
                    Ok(next) => next?,
                    Err(_) if has_a_voter_down(&status) => return Ok(Some(End::Held(Vec::new()))),
                    Err(_) => return Ok(Some(End::Done)),
                },
            };
        }
        report.is_recovery = true;
        Ok(None)
    }

    async fn follow_recovery(&mut self, report: &mut DefragmentResponse) -> Result<End> {
        let mut updates = Updates::new(self.global, Some(self.client.clone()));
        loop {
            let status = updates.next().await?;
            let has_quorum = matches!(status.verdict(), Verdict::Healthy | Verdict::Degraded);
            let end = match status.recovery.clone() {
                _ if has_quorum && !is_full(&status) => Some(End::Done),
                Some(recovery) => show_sweep(&mut self.steps, recovery, &status),
                // No sweep is running: the request was only in the memory of a coordinator that has gone.
                None => {
                    let holds = self.ask_again().await?;
                    updates = Updates::new(self.global, Some(self.client.clone()));
                    (!holds.is_empty() && has_a_voter_down(&status)).then_some(End::Held(holds))
                }
            };
            if let Some(end) = end {
                take_present_sizes(report, &status, matches!(end, End::Done));
                return Ok(end);
            }
        }
    }

    /// Repeats the request. Returns the holds if it was turned down.
    async fn ask_again(&mut self) -> Result<Vec<v1::Hold>> {
        sleep(ASK_AGAIN_AFTER).await;
        let ask = async {
            self.client = connect::client(self.global, connect::WRITE).await?;
            // Make a dry run first. If the alarm has just ended, the same request would start a whole new round.
            let shown = self.ask(true).await?;
            if shown.is_recovery && shown.holds.is_empty() { self.ask(false).await } else { Ok(shown) }
        };
        match within(TIMEOUT, ask).await {
            Ok(answer) => Ok(answer.holds),
            Err(failure) if failure.may_pass => Ok(Vec::new()),
            Err(failure) => Err(failure),
        }
    }
}

fn take_results(report: &mut DefragmentResponse, status: &v1::Status) {
    let since = report.asked_at.map(|at| at.seconds);
    let is_result =
        |past: &&v1::PastChange| is_defragmentation(&past.kind) && past.asked_at.map(|at| at.seconds) >= since;
    for one in &mut report.members {
        let result = status.past_changes.iter().filter(is_result).find(|past| past.member_id == one.member_id);
        one.size_after_bytes = result.map_or(0, |past| past.size_after_bytes);
    }
}

fn is_defragmentation(kind: &str) -> bool {
    kind.parse() == Ok(KindName::Defragmentation)
}

fn is_full(status: &v1::Status) -> bool {
    let mut alarms = status.members.iter().flat_map(|member| &member.alarms).chain(&status.alarms);
    alarms.any(|alarm| alarm.parse() == Ok(Alarm::NoSpace))
}
