//! `remove`.

use muster_plan::Subject;
use muster_proto::v1::{self, Removability, RemoveMemberRequest, remove_member_request};
use tokio::time::timeout;

use crate::{
    check::request,
    confirm::confirm,
    connect,
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::Global,
    print, render,
    watch::{PATIENCE, Steps, Updates, is_current, out_of_time},
};

pub async fn remove(global: &Global, subject: &Subject, is_confirmed: bool) -> Result<Exit> {
    let preflight = async {
        let mut client = connect::client(global, connect::WRITE).await?;
        let check = client.check_removal(request([subject.clone()])).await?.into_inner();
        Ok((client, check))
    };
    let (mut client, check) = within(global.timeout.unwrap_or(TIMEOUT), preflight).await?;
    if !global.wants_json() {
        print::raw(&render::check(&check));
    }
    let id = check.members.first().map(|member| member.member_id.clone()).unwrap_or_default();
    match check.removability() {
        Removability::NoMember => return finish(global, "", true),
        Removability::Safe | Removability::NeedsApproval => {}
        refusal => {
            let holds = check.members.iter().flat_map(|member| &member.holds);
            let holds: Vec<&str> = holds.filter(|hold| !hold.needs_approval).map(|hold| hold.reason.as_str()).collect();
            let message = format!(
                "nothing was asked for, and nothing overrides {}; see `kubectl muster status`",
                holds.join(" or ")
            );
            return Err(Failure::new(refusal.into(), message));
        }
    }
    if !is_confirmed {
        confirm(&format!("Remove member {id} from etcd? This cannot be undone.")).await?;
    }

    let mut updates = Updates::new(global, Some(client.clone()));
    let mut is_recorded = false;
    let work = async {
        // By ID, so that the member removed is the one that was shown.
        let target = Some(remove_member_request::Target::MemberId(id.clone()));
        client.remove_member(RemoveMemberRequest { target }).await?;
        is_recorded = true;
        follow(&mut updates, &id).await
    };
    match timeout(global.timeout.unwrap_or(PATIENCE), work).await {
        Ok(Ok(())) => finish(global, &id, false),
        Ok(Err(failure)) => Err(failure),
        Err(_) => Err(out_of_time(subject, is_recorded)),
    }
}

async fn follow(updates: &mut Updates<'_>, id: &str) -> Result<()> {
    let mut steps = Steps::default();
    loop {
        let status = updates.next().await?;
        match status.removals.iter().find(|removal| removal.member_id == id) {
            Some(removal) => steps.show(&removal.step, &removal.holds),
            None if !is_current(&status) => {}
            None if status.members.iter().any(|member| member.id == id) => {
                return Err(Failure::new(Exit::Refused, "the request was cancelled or dropped, and the member stays"));
            }
            None => return Ok(()),
        }
    }
}

fn finish(global: &Global, id: &str, already_gone: bool) -> Result<Exit> {
    if global.wants_json() {
        print::json(&print::to_json(
            "RemoveMemberResponse",
            &v1::RemoveMemberResponse { member_id: id.to_owned(), already_gone },
        )?);
    } else if !already_gone {
        print::raw(&print::prose(&format!("\nMember {id} has been removed."), ""));
    }
    Ok(Exit::Done)
}
