//! `promote` and `update-address`. Each shows what it would do, asks, and follows the change to its end.

use std::ops::ControlFlow;

use muster_api::Target as _;
use muster_common::names::NodeName;
use muster_plan::{Subject, is_parking};
use muster_proto::v1::{self, Decision, promote_member_request::Target};

use crate::{
    connect::{self, Client},
    failure::{Exit, Failure, Result},
    flags::Global,
    operation::{Operation, out_of_time},
    print::{self, prose},
    render::{self, label},
    watch::Updates,
};

pub enum Change {
    Promotion(Subject),
    AddressUpdate(NodeName),
}

pub struct Request<'a> {
    global: &'a Global,
    client: Client,
    change: Change,
    /// The coordinator's last answer.
    decision: Decision,
}

impl<'a> Request<'a> {
    pub async fn new(global: &'a Global, change: Change) -> Result<Self> {
        Ok(Self {
            global,
            client: connect::client(global, connect::WRITE).await?,
            change,
            decision: Decision::default(),
        })
    }
}

impl Operation for Request<'_> {
    async fn preview(&mut self) -> Result<ControlFlow<Exit, String>> {
        self.decision = self.change.call(&mut self.client, None).await?;
        let Self { global, change, decision, .. } = self;
        if decision.already_done || !decision.holds.is_empty() {
            return change.finish(global, decision.clone()).map(ControlFlow::Break);
        }
        if !global.wants_json() {
            print::raw(&print::verdict(&format!("SAFE: {}", change.effect_in_words(decision)), Exit::Done));
        }
        Ok(ControlFlow::Continue(change.question(decision)))
    }

    async fn carry_out(&mut self) -> Result<Exit> {
        self.decision = self.change.call(&mut self.client, Some(&self.decision)).await?;
        let Decision { member_id, peer_url, recorded, .. } = &self.decision;
        let is_changed = |member: &v1::Member| match self.change {
            Change::Promotion(_) => !member.learner,
            Change::AddressUpdate(_) => member.peer_urls.contains(peer_url),
        };
        if *recorded {
            let mut updates = Updates::new(self.global, Some(self.client.clone()));
            let ended = updates.follow(|status| {
                status.changes.iter().find(|it| it.member_id == *member_id).map(|it| (&it.step, &it.holds))
            });
            if !ended.await?.members.iter().any(|member| member.id == *member_id && is_changed(member)) {
                let message = "the request was cancelled or dropped; see `kubectl muster status`";
                return Err(Failure::new(Exit::Refused, message));
            }
        }
        self.change.finish(self.global, self.decision.clone())
    }

    fn timed_out(&self) -> Failure {
        out_of_time(&Subject::Member(self.decision.member_id.parse().unwrap_or_default()), self.decision.recorded)
    }
}

impl Change {
    /// Makes a dry run if `shown` is `None`. Otherwise asks for exactly the change that the dry run showed.
    async fn call(&self, client: &mut Client, shown: Option<&Decision>) -> Result<Decision> {
        let dry_run = shown.is_none();
        let decision = match self {
            Self::Promotion(subject) => {
                let target = Some(shown.map_or(Target::of(subject), |shown| Target::MemberId(shown.member_id.clone())));
                client.promote_member(v1::PromoteMemberRequest { target, dry_run }).await?.into_inner().decision
            }
            Self::AddressUpdate(node) => {
                let peer_url = shown.map(|shown| shown.peer_url.clone()).unwrap_or_default();
                let request = v1::UpdateAddressRequest { node: node.to_string(), peer_url, dry_run };
                client.update_address(request).await?.into_inner().decision
            }
        };
        decision.ok_or_else(|| Failure::new(Exit::Unknown, "the coordinator's answer is empty"))
    }

    fn finish(&self, global: &Global, decision: Decision) -> Result<Exit> {
        let exit = if decision.holds.is_empty() { Exit::Done } else { Exit::Held };
        if global.wants_json() {
            let decision = Some(decision);
            match self {
                Self::Promotion(_) => print::message(&v1::PromoteMemberResponse { decision })?,
                Self::AddressUpdate(_) => print::message(&v1::UpdateAddressResponse { decision })?,
            }
        } else if exit == Exit::Done {
            print::raw(&prose(&self.outcome(&decision), ""));
        } else {
            print::raw(&(print::verdict("HELD: nothing was asked for", exit) + &render::holds(&decision.holds)));
        }
        Ok(exit)
    }

    fn effect_in_words(&self, decision: &Decision) -> String {
        let (who, old) = (who(decision), decision.old_peer_urls.join(", "));
        match self {
            Self::Promotion(_) => format!("{who} has caught up, and a majority would be healthy with it"),
            Self::AddressUpdate(_) => {
                format!("{who} answers at its Node's address, and would go from {old} to {}", decision.peer_url)
            }
        }
    }

    fn question(&self, Decision { member_id, peer_url, .. }: &Decision) -> String {
        match self {
            Self::Promotion(_) => format!("Promote member {member_id}? A join that is still running would fail."),
            Self::AddressUpdate(_) => format!("Give member {member_id} the peer URL {peer_url}?"),
        }
    }

    fn outcome(&self, decision: &Decision) -> String {
        let (id, old) = (&decision.member_id, decision.old_peer_urls.join(", "));
        match (self, decision.already_done) {
            (Self::Promotion(_), true) => format!("Member {id} is a voter already."),
            (Self::Promotion(_), false) => format!("\nMember {id} has been promoted."),
            (Self::AddressUpdate(_), true) => {
                format!("Member {id} is at {old} already, and its node has reported no other address.")
            }
            (Self::AddressUpdate(_), false) if decision.peer_url.parse().is_ok_and(|url| is_parking(&url)) => format!(
                "\nMember {id} had swapped addresses with another, and is parked so that {old} is free. It goes on working. \
                 Now update the other's address, and last this one's again. Status has the commands."
            ),
            (Self::AddressUpdate(_), false) => format!("\nMember {id} now has the peer URL {}.", decision.peer_url),
        }
    }
}

fn who(decision: &Decision) -> &str {
    label(&decision.node, &decision.member_name, &decision.member_id)
}
