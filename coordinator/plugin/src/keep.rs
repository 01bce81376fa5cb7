//! `keep`.

use std::time::Duration;

use muster_api::Target;
use muster_common::names::NodeName;
use muster_plan::{KindName, NEWCOMER, Remedy, Subject};
use muster_proto::v1::{GetStatusRequest, KeepMemberRequest, KeepMemberResponse};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    connect::{self, Client},
    failure::{Exit, Failure, Result},
    flags::Global,
    print,
};

struct Wanted {
    subject: Subject,
    /// The Node to name in advice.
    node: Option<NodeName>,
    /// Status shows no removal of this member, so print something only if the call cancels one.
    is_precaution: bool,
}

/// Keeps the named members. With no subjects it asks to keep every member, which cancels any change pending for one.
pub async fn run(global: &Global, subjects: Option<Vec<Subject>>, limit: Duration) -> Result<Exit> {
    let late = "timed out, and a removal may still stand; it is safe to repeat this";
    timeout(limit, keep_each(global, subjects)).await.map_err(|_| Failure::new(Exit::TimedOut, late))?
}

async fn keep_each(global: &Global, subjects: Option<Vec<Subject>>) -> Result<Exit> {
    let mut client = connect::client(global, connect::WRITE).await?;
    let is_single = subjects.as_ref().is_some_and(|subjects| subjects.len() == 1);
    let wanted: Vec<Wanted> = match subjects {
        Some(subjects) => subjects
            .into_iter()
            .map(|subject| Wanted { node: subject.node().cloned(), subject, is_precaution: false })
            .collect(),
        None => all(&mut client).await?,
    };
    let mut has_news = false;
    let (mut answers, mut failure): (Vec<Value>, Option<Failure>) = (Vec::new(), None);
    for Wanted { subject, node, is_precaution } in wanted {
        let target = Some(Target::of(&subject));
        let answer = client.keep_member(KeepMemberRequest { target }).await;
        if is_precaution && answer.as_ref().is_ok_and(|kept| !kept.get_ref().cancelled) {
            continue;
        }
        has_news = true;
        match answer {
            Ok(kept) if global.wants_json() => answers.push(print::to_json(kept.get_ref())?),
            Ok(kept) => _ = print::raw(&print::prose(&describe(kept.get_ref(), node), "")),
            // Carry on after a refusal: the other removals' delays are running out, and they must still be kept.
            Err(status) => {
                if let Some(earlier) = failure.replace(status.into()) {
                    print::note(&format!("error: {}", earlier.message));
                }
            }
        }
    }
    if global.wants_json() {
        let shown = if is_single { answers.pop() } else { Some(Value::Array(answers)) };
        shown.iter().for_each(print::json);
    } else if !has_news {
        print::raw("No removal is pending, so nothing has changed.");
    }
    failure.map_or(Ok(Exit::Done), Err)
}

/// Lists every member, pending removals first. The others are included because a lagging watch can hide a Node's
/// deletion from status, and only a keep call would find it.
async fn all(client: &mut Client) -> Result<Vec<Wanted>> {
    let answer = client.get_status(GetStatusRequest { local: false, cached: true }).await?;
    let status = answer.into_inner().status.unwrap_or_default();
    if status.members.is_empty() {
        return Err(Failure::new(Exit::Unknown, format!("cannot tell what is pending. {}", status.summary)));
    }
    let wanted = status.members.iter().filter_map(|member| {
        let removal = status.removals.iter().find(|removal| removal.member_id == member.id);
        let node = removal.map_or(&member.node, |removal| &removal.node).parse().ok();
        Some(Wanted { subject: Subject::Member(member.id.parse().ok()?), node, is_precaution: removal.is_none() })
    });
    // A learner that has been asked for is not among the members yet.
    let addition = status.changes.iter().find(|change| change.member_id == NEWCOMER.to_string());
    let addition = addition.map(|_| Wanted { subject: Subject::Member(NEWCOMER), node: None, is_precaution: false });
    let mut wanted: Vec<Wanted> = wanted.chain(addition).collect();
    wanted.sort_by_key(|one| one.is_precaution);
    Ok(wanted)
}

fn describe(kept: &KeepMemberResponse, node: Option<NodeName>) -> String {
    let id = &kept.member_id;
    if kept.node_released {
        format!("Member {id} stays in etcd, and the deleted Node goes.\n{}", Remedy::for_released_node(node))
    } else if *id == NEWCOMER.to_string() {
        "The addition of a learner is cancelled.".to_owned()
    } else if !kept.kind.is_empty() && kept.kind.parse() != Ok(KindName::Removal) {
        format!("The {} is cancelled. Member {id} stays as it is, until someone asks for a change.", kept.kind)
    } else if kept.cancelled {
        format!("The removal is cancelled. Member {id} stays in etcd.")
    } else {
        format!("No removal of member {id} is pending, so nothing has changed. {}", Remedy::for_nothing_to_keep(node))
    }
}
