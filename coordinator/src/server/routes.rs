//! The services, and what they are served behind.

use std::{net::TcpListener, sync::Arc};

use muster_common::limits::MESSAGE_BYTES;
use muster_proto::{
    DESCRIPTOR,
    v1::{
        agent_server::AgentServer, cluster_server::ClusterServer, enrolment_server::EnrolmentServer,
        snapshots_server::SnapshotsServer,
    },
};
use tonic::service::Routes;

use super::{
    accept, agents, cluster, enrolment,
    forward::Forwarder,
    http, layers,
    shared::{Shared, Trust},
    snapshots,
};

/// Returns only if it cannot start.
pub async fn serve(shared: Arc<Shared>, grpc: TcpListener, http: Option<TcpListener>) -> anyhow::Result<()> {
    if let Some(listener) = http {
        let shared = shared.clone();
        tokio::spawn(muster_common::http::serve(listener.try_into()?, move |path| http::answer(&shared, path)));
    }
    let credentials = match &shared.trust {
        Trust::Files(source) => source.clone(),
        Trust::BuiltIn(ca) => ca.ready().await,
    };

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ClusterServer<cluster::Service>>().await;
    reporter.set_serving::<AgentServer<agents::Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let forwarder = Arc::new(Forwarder::new(credentials.clone()));
    let cluster = cluster::Service::new(shared.clone(), forwarder.clone());
    let snapshots = snapshots::Service::new(shared.clone(), forwarder);
    let routes = Routes::new(ClusterServer::new(cluster).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(AgentServer::new(agents::Service(shared.clone())).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(SnapshotsServer::new(snapshots).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(EnrolmentServer::new(enrolment::Service(shared)).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(health.max_decoding_message_size(MESSAGE_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MESSAGE_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MESSAGE_BYTES));
    accept::serve(grpc.try_into()?, credentials, layers::around(routes.prepare())).await;
    Ok(())
}
