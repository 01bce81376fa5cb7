//! `remove`.

use std::ops::ControlFlow;

use muster_plan::Subject;
use muster_proto::v1::{self, Removability, RemoveMemberRequest, remove_member_request::Target};

use crate::{
    check::request,
    connect::{self, Client},
    failure::{Exit, Failure, Result},
    flags::Global,
    operation::{Operation, out_of_time},
    print, render,
    watch::Updates,
};

pub struct Removal<'a> {
    global: &'a Global,
    client: Client,
    subject: Subject,
    /// The member that the preview showed. The request names it by ID, so that no other member can be removed.
    id: String,
    is_recorded: bool,
}

impl<'a> Removal<'a> {
    pub async fn new(global: &'a Global, subject: Subject) -> Result<Self> {
        let client = connect::client(global, connect::WRITE).await?;
        Ok(Self { global, client, subject, id: String::new(), is_recorded: false })
    }

    fn finish(&self, answer: v1::RemoveMemberResponse) -> Result<Exit> {
        if self.global.wants_json() {
            print::message(&v1::RemoveMemberResponse { member_id: self.id.clone(), ..answer })?;
        } else if !answer.already_gone {
            let next = if answer.removed_under_alarm { " To follow the alarm:\n$ kubectl muster status" } else { "" };
            print::raw(&print::prose(&format!("\nMember {} has been removed.{next}", self.id), ""));
        }
        Ok(Exit::Done)
    }
}

impl Operation for Removal<'_> {
    async fn preview(&mut self) -> Result<ControlFlow<Exit, String>> {
        let check = self.client.check_removal(request([self.subject.clone()])).await?.into_inner();
        if !self.global.wants_json() {
            print::raw(&render::check(&check));
        }
        match check.removability() {
            Removability::NoMember => self
                .finish(v1::RemoveMemberResponse { already_gone: true, ..Default::default() })
                .map(ControlFlow::Break),
            Removability::Safe | Removability::NeedsApproval => {
                self.id = check.members.first().map(|member| member.member_id.clone()).unwrap_or_default();
                Ok(ControlFlow::Continue(format!("Remove member {} from etcd? This cannot be undone.", self.id)))
            }
            refusal => {
                let holds = check.members.iter().flat_map(|member| &member.holds).filter(|hold| !hold.needs_approval);
                let holds = holds.map(|hold| hold.reason.as_str()).collect::<Vec<&str>>().join(" or ");
                let message =
                    format!("nothing was asked for, and nothing overrides {holds}; see `kubectl muster status`");
                Err(Failure::new(refusal.into(), message))
            }
        }
    }

    async fn carry_out(&mut self) -> Result<Exit> {
        let request = RemoveMemberRequest { target: Some(Target::MemberId(self.id.clone())) };
        let answer = self.client.remove_member(request).await?.into_inner();
        // Under an alarm no coordinator leads, so there would be no status to follow.
        if answer.removed_under_alarm || answer.already_gone {
            return self.finish(v1::RemoveMemberResponse { already_gone: false, ..answer });
        }
        self.is_recorded = true;
        let mut updates = Updates::new(self.global, Some(self.client.clone()));
        let ended = updates
            .follow(|status| status.removals.iter().find(|it| it.member_id == self.id).map(|it| (&it.step, &it.holds)));
        if ended.await?.members.iter().any(|member| member.id == self.id) {
            return Err(Failure::new(Exit::Refused, "the request was cancelled or dropped, and the member stays"));
        }
        self.finish(answer)
    }

    fn timed_out(&self) -> Failure {
        out_of_time(&self.subject, self.is_recorded)
    }
}
