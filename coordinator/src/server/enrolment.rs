//! Trades a service-account token for a certificate.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use kube::{Api, api::PostParams};
use muster_common::{
    enrol::AUDIENCE,
    identity::Identity,
    names::{NodeName, NodeUid},
    text::excerpt,
};
use muster_kube::{DEADLINE, ca, call, node::Slim};
use muster_proto::v1::{EnrolRequest, EnrolResponse, enrolment_server::Enrolment};
use rcgen::CertificateSigningRequestParams;
use tonic::{Request, Response, Status};

use super::shared::{Shared, Trust, invalid};
use crate::ca::Ca;

const NODE_NAME: &str = "authentication.kubernetes.io/node-name";
const NODE_UID: &str = "authentication.kubernetes.io/node-uid";

pub struct Service(pub Arc<Shared>);

#[tonic::async_trait]
impl Enrolment for Service {
    async fn enrol(&self, request: Request<EnrolRequest>) -> Result<Response<EnrolResponse>, Status> {
        let Trust::BuiltIn(ca) = &self.0.trust else {
            return Err(Status::failed_precondition(
                "this coordinator uses certificate files and has no CA; give --tls-cert and --tls-key",
            ));
        };
        let request = request.into_inner();
        let ttl = request
            .ttl
            .map(Duration::try_from)
            .transpose()
            .map_err(|_| Status::invalid_argument("the ttl is negative"))?;
        let csr = CertificateSigningRequestParams::from_pem(&request.csr)
            .map_err(|_| Status::invalid_argument("the CSR is not a validly signed PKCS#10 request in PEM"))?;
        let user = review(ca, &request.token).await?;

        let username = user.username.as_deref().unwrap_or_default();
        let account = username.strip_prefix(&format!("system:serviceaccount:{}:", ca.namespace));
        let (identity, uid) = match account {
            Some(ca::AGENT) => {
                node(ca, &user, &request.name).await.map(|(name, uid)| (Identity::Node(name), Some(uid)))?
            }
            Some(ca::OPERATOR) => (Identity::Operator(request.name.parse().map_err(invalid)?), None),
            Some(ca::VIEWER) => (Identity::Viewer(request.name.parse().map_err(invalid)?), None),
            Some(ca::BACKUP) => (Identity::Backup(request.name.parse().map_err(invalid)?), None),
            _ => {
                let (who, namespace) = (excerpt(username, 200), &ca.namespace);
                return Err(Status::permission_denied(format!(
                    "the token is for {who}; use the service account {}, {}, {} or {} in the namespace {namespace}",
                    ca::AGENT,
                    ca::OPERATOR,
                    ca::VIEWER,
                    ca::BACKUP,
                )));
            }
        };
        let certificate = ca.issue(&csr.public_key, &identity, uid.as_ref(), ttl);
        let certificate = certificate.map_err(|error| Status::internal(format!("cannot sign: {error}")))?;
        match identity {
            Identity::Node(_) => tracing::debug!(%identity, "enrolled"),
            _ => tracing::info!(%identity, "enrolled"),
        }
        Ok(Response::new(EnrolResponse { certificate }))
    }
}

async fn review(ca: &Ca, token: &str) -> Result<UserInfo, Status> {
    let refused = |why: &str| {
        Status::unauthenticated(format!(
            "the token was refused ({why}); use a current service-account token for the audience `{AUDIENCE}`"
        ))
    };
    if token.is_empty() {
        return Err(refused("it is empty"));
    }
    let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.to_owned()]), token: Some(token.to_owned()) };
    let (api, review) =
        (Api::<TokenReview>::all(ca.kubernetes.client()), TokenReview { spec, ..TokenReview::default() });
    let answer =
        call("review_token", DEADLINE, api.create(&PostParams::default(), &review)).await.map_err(unavailable)?;
    let status = answer.status.unwrap_or_default();
    // Check the audience here: an authenticator that ignores audiences accepts the token, but lists none.
    let is_ours = status.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
    let why = excerpt(status.error.as_deref().unwrap_or("it is not valid"), 200);
    status.user.filter(|_| status.authenticated == Some(true) && is_ours).ok_or_else(|| refused(&why))
}

async fn node(ca: &Ca, user: &UserInfo, claimed: &str) -> Result<(NodeName, NodeUid), Status> {
    let extra = |key: &str| user.extra.as_ref()?.get(key)?.first().cloned();
    let Some((name, uid)) = extra(NODE_NAME).zip(extra(NODE_UID)) else {
        return Err(Status::permission_denied(
            "the token names no Node; use a running Pod's projected token, on Kubernetes 1.30 or later",
        ));
    };
    let (name, uid): (NodeName, NodeUid) = (name.parse().map_err(invalid)?, uid.parse().map_err(invalid)?);
    if claimed.parse::<NodeName>().map_err(invalid)? != name {
        return Err(Status::permission_denied(format!("the token is from node {name}; give that as --node-name")));
    }
    // Check the Node's UID here, because kube-apiserver only copies it out of the token.
    let live = call("get_node", DEADLINE, Api::<Slim>::all(ca.kubernetes.client()).get_opt(name.as_str())).await;
    if live.map_err(unavailable)?.and_then(|node| node.metadata.uid).as_deref() != Some(uid.as_str()) {
        return Err(Status::permission_denied(format!(
            "the token is from an earlier Node named {name}; wait for the kubelet to renew it, or delete this Pod"
        )));
    }
    Ok((name, uid))
}

fn unavailable(error: muster_kube::Error) -> Status {
    Status::unavailable(format!("cannot check the token: {error}"))
}
