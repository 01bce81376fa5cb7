//! Takes agents' reports, or sends them to the leader.

use std::{future::ready, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use muster_common::{identity::Identity, names::NodeName, report::Report, text::excerpt};
use muster_proto::v1::{ReportRequest, ReportResponse, agent_server, report_response::Outcome};
use tonic::{Request, Response, Status};

use super::{
    layers::Caller,
    shared::{Leader, Shared, invalid},
};
use crate::{
    elect::LeaseHolder,
    observe::{Agent, End},
};

pub struct Service(pub Arc<Shared>);

#[tonic::async_trait]
impl agent_server::Agent for Service {
    type ReportStream = BoxStream<'static, Result<ReportResponse, Status>>;

    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<Self::ReportStream>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let node: NodeName = request.node_name.parse().map_err(invalid)?;
        if caller.identity != Identity::Node(node.clone()) {
            return Err(Status::permission_denied(format!("{} may not report for node {node}", caller.identity)));
        }
        let report = Report::try_from(&request).map_err(invalid)?;
        let answer = |outcome: Outcome| stream::once(ready(Ok(ReportResponse { outcome: Some(outcome) })));
        if let Leader::At(url) = self.0.leader().await? {
            return Ok(Response::new(answer(Outcome::LeaderUrl(url.to_string())).boxed()));
        }

        let agent = Agent { report, version: excerpt(&request.version, 40), uid: caller.node_uid };
        let mut live = self.0.observer.take_report(node, agent).map_err(ended)?;
        let mut holder = self.0.holder.clone();
        let end = async move {
            let end = tokio::select! {
                end = &mut live.ended => end.ok(),
                _ = holder.wait_for(|holder| *holder != LeaseHolder::Me) => None,
            };
            drop(live);
            end.map(|end| Err(ended(end)))
        };
        Ok(Response::new(
            answer(Outcome::AcceptedBy(self.0.me.identity.clone())).chain(stream::once(end).filter_map(ready)).boxed(),
        ))
    }
}

fn ended(why: End) -> Status {
    match why {
        End::NewerReport => Status::aborted("another agent has reported for this node; run only one"),
        End::NodeReplaced => {
            Status::unauthenticated("the certificate is for an earlier Node of this name; enrol again")
        }
    }
}
