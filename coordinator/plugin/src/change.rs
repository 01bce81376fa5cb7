//! `promote` and `update-address`. Each shows what it would do, asks, and follows the change to its end.

use muster_common::names::NodeName;
use muster_plan::Subject;
use muster_proto::v1::{self, Decision, promote_member_request::Target};
use tokio::time::timeout;

use crate::{
    confirm::confirm,
    connect::{self, Client},
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::Global,
    print::{self, prose},
    render::{self, label},
    watch::{PATIENCE, Steps, Updates, is_current, out_of_time},
};

pub enum Change {
    Promotion(Subject),
    AddressUpdate(NodeName),
}

pub async fn run(global: &Global, change: &Change, is_confirmed: bool) -> Result<Exit> {
    let preflight = async {
        let mut client = connect::client(global, connect::WRITE).await?;
        let shown = change.call(&mut client, None).await?;
        Ok((client, shown))
    };
    let (mut client, shown) = within(global.timeout.unwrap_or(TIMEOUT), preflight).await?;
    if shown.already_done || !shown.holds.is_empty() {
        return change.finish(global, shown);
    }
    if !global.wants_json() {
        print::raw(&print::verdict(&format!("SAFE: {}", change.outlook(&shown)), Exit::Done));
    }
    if !is_confirmed {
        confirm(&change.question(&shown)).await?;
    }

    let mut updates = Updates::new(global, Some(client.clone()));
    let mut is_recorded = false;
    let work = async {
        let decision = change.call(&mut client, Some(&shown)).await?;
        is_recorded = decision.recorded;
        if is_recorded {
            change.follow(&mut updates, &decision).await?;
        }
        change.finish(global, decision)
    };
    let ended = timeout(global.timeout.unwrap_or(PATIENCE), work).await;
    ended.map_err(|_| out_of_time(&Subject::Member(shown.member_id.parse().unwrap_or_default()), is_recorded))?
}

impl Change {
    /// A dry run, unless it is given what one showed. Then it asks for just that.
    async fn call(&self, client: &mut Client, shown: Option<&Decision>) -> Result<Decision> {
        let dry_run = shown.is_none();
        let decision = match self {
            Self::Promotion(subject) => {
                let target = Some(match (shown, subject) {
                    (Some(shown), _) => Target::MemberId(shown.member_id.clone()),
                    (None, Subject::Node(name)) => Target::Node(name.to_string()),
                    (None, Subject::Member(id)) => Target::MemberId(id.to_string()),
                });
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

    async fn follow(&self, updates: &mut Updates<'_>, asked: &Decision) -> Result<()> {
        let mut steps = Steps::default();
        let is_changed = |member: &v1::Member| match self {
            Self::Promotion(_) => !member.learner,
            Self::AddressUpdate(_) => member.peer_urls.contains(&asked.peer_url),
        };
        loop {
            let status = updates.next().await?;
            match status.changes.iter().find(|change| change.member_id == asked.member_id) {
                Some(change) => steps.show(&change.step, &change.holds),
                None if !is_current(&status) => {}
                None if status.members.iter().any(|member| member.id == asked.member_id && is_changed(member)) => {
                    return Ok(());
                }
                None => {
                    let message = "the request was cancelled or dropped; see `kubectl muster status`";
                    return Err(Failure::new(Exit::Refused, message));
                }
            }
        }
    }

    fn finish(&self, global: &Global, decision: Decision) -> Result<Exit> {
        let exit = if decision.holds.is_empty() { Exit::Done } else { Exit::Held };
        if global.wants_json() {
            let decision = Some(decision);
            print::json(&match self {
                Self::Promotion(_) => print::to_json("PromoteMemberResponse", &v1::PromoteMemberResponse { decision }),
                Self::AddressUpdate(_) => {
                    print::to_json("UpdateAddressResponse", &v1::UpdateAddressResponse { decision })
                }
            }?);
        } else if exit == Exit::Done {
            print::raw(&prose(&self.outcome(&decision), ""));
        } else {
            print::raw(&(print::verdict("HELD: nothing was asked for", exit) + &render::holds(&decision.holds)));
        }
        Ok(exit)
    }

    fn outlook(&self, decision: &Decision) -> String {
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
            (Self::AddressUpdate(_), false) => format!("\nMember {id} now has the peer URL {}.", decision.peer_url),
        }
    }
}

fn who(decision: &Decision) -> &str {
    label(&decision.node, &decision.member_name, &decision.member_id)
}
