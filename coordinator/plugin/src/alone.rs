//! `remove`, `promote` and `update-address` with `--direct`: the coordinator's own checks and calls, made from here.

use std::{ops::ControlFlow, slice};

use muster_api::{refusal, wire};
use muster_common::clock;
use muster_plan::{Kind, Policy, Subject, Target, Unrecorded, belief::Belief};
use muster_proto::v1;

use crate::{
    direct::{self, Etcd},
    failure::{Exit, Failure, Result},
    flags::{Direct, Global},
    operation::Operation,
    print::{self, prose},
    render,
};

pub struct Alone<'a> {
    global: &'a Global,
    direct: &'a Direct,
    etcd: Etcd,
    subject: Subject,
    kind: Kind,
    /// What the preview showed.
    decision: v1::Decision,
    change: Option<Unrecorded>,
}

impl<'a> Alone<'a> {
    pub async fn new(global: &'a Global, direct: &'a Direct, subject: Subject, kind: Kind) -> Result<Self> {
        let (etcd, decision) = (Etcd::reach(direct).await?, v1::Decision::default());
        Ok(Self { global, direct, etcd, subject, kind, decision, change: None })
    }

    fn finish(&self, already_done: bool) -> Result<Exit> {
        let decision = v1::Decision { already_done, ..self.decision.clone() };
        let (id, exit) = (&decision.member_id, if decision.holds.is_empty() { Exit::Done } else { Exit::Held });
        match self.kind {
            Kind::Promotion if self.global.wants_json() => {
                print::message(&v1::PromoteMemberResponse { decision: Some(decision) })?
            }
            Kind::AddressUpdate { .. } if self.global.wants_json() => {
                print::message(&v1::UpdateAddressResponse { decision: Some(decision) })?;
            }
            _ if exit == Exit::Held => {
                let words = print::verdict("HELD: nothing was done", exit) + &render::holds(&decision.holds);
                if self.global.wants_json() { print::note(&words) } else { _ = print::raw(&words) }
            }
            _ if self.global.wants_json() => {
                print::message(&v1::RemoveMemberResponse {
                    member_id: id.clone(),
                    already_gone: already_done,
                    ..Default::default()
                })?;
            }
            _ if already_done => _ = print::raw("etcd is already as it was asked to be."),
            _ => {
                _ = print::raw(&prose(&format!("\nThe {} of member {id} is done.{}", self.kind, self.next_step()), ""))
            }
        }
        Ok(exit)
    }

    fn next_step(&self) -> String {
        let mut words = match self.etcd.belief.borrow().is_full() {
            Some(true) => " etcd is still out of space:\n$ kubectl muster defrag --direct".to_owned(),
            _ => String::new(),
        };
        direct::repeat_flags(self.direct, [&mut words]);
        words
    }
}

impl Operation for Alone<'_> {
    async fn preview(&mut self) -> Result<ControlFlow<Exit, String>> {
        let Some(target) = preview(&self.etcd, &self.subject, &self.kind).await? else {
            return self.finish(true).map(ControlFlow::Break);
        };
        self.decision = wire::decision(&target, false);
        if self.decision.already_done || !self.decision.holds.is_empty() {
            return self.finish(self.decision.already_done).map(ControlFlow::Break);
        }
        let (member, kind) = (target.member.unwrap_or_default(), &self.kind);
        self.subject = Subject::Member(member.id);
        let mut words = print::verdict(
            &format!("SAFE: etcd keeps its quorum through the {kind} of member {}", member.id),
            Exit::Done,
        );
        if kind.removes() {
            let check = muster_plan::check_removal(
                &self.etcd.world(),
                &Policy::default(),
                clock::now(),
                slice::from_ref(&self.subject),
            );
            let mut warnings = check.map(|check| check.warnings).unwrap_or_default();
            let blind = "it is running, and --direct cannot see whether its machine has the last kube-apiserver";
            warnings.extend((member.is_alive(clock::now()) && !member.learner).then(|| blind.to_owned()));
            words += &render::warnings(&warnings);
        }
        if !self.global.wants_json() {
            print::raw(&words);
        }
        let undo = if kind.removes() { " This cannot be undone." } else { "" };
        Ok(ControlFlow::Continue(format!("Go on with the {kind} of member {}?{undo}", member.id)))
    }

    async fn carry_out(&mut self) -> Result<Exit> {
        let member = self.decision.member_id.parse().unwrap_or_default();
        make(&self.etcd, self.change.insert(Unrecorded::new(member, self.kind.clone(), clock::time()))).await?;
        self.finish(false)
    }

    fn timed_out(&self) -> Failure {
        let why = self.change.as_ref().and_then(Unrecorded::fault).map(|fault| format!(" after: {fault}"));
        let message = format!("timed out{}. It may or may not be done, and is safe to repeat", why.unwrap_or_default());
        Failure::new(Exit::TimedOut, message)
    }
}

/// `None` for the removal of a member that is not there.
pub async fn preview(etcd: &Etcd, subject: &Subject, kind: &Kind) -> Result<Option<Target>> {
    let began = clock::time();
    loop {
        let target =
            muster_plan::preview_unrecorded(&etcd.world(), &Policy::default(), clock::now(), (subject, kind.clone()));
        let target = target.map_err(refusal::to_status)?;
        if target.as_ref().is_none_or(|target| target.holds.is_empty()) || !etcd.look_again(began).await {
            return Ok(target);
        }
    }
}

pub async fn make(etcd: &Etcd, change: &mut Unrecorded) -> Result<()> {
    Ok(etcd.prober.make_unrecorded(change, &Policy::default(), Belief::world).await.map_err(refusal::to_status)?)
}
