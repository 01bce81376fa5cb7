//! Whether anything at an endpoint speaks TLS. etcd does so even while it is defragmenting, or rejects muster's certificate.

use std::time::Duration;

use muster_common::{
    address::Endpoint,
    tls::{self, Server},
};
use muster_plan::belief::Handshake;
use tokio::{net::TcpStream, time::timeout};

/// Long enough for two round trips to a member that is well over a second away.
const DEADLINE: Duration = Duration::from_secs(4);

/// Tries a handshake on a new connection, because an old one stays open even after the machine loses power.
pub async fn try_handshake(endpoint: &Endpoint, credentials: Option<&tls::Source>) -> Handshake {
    // Without TLS there is no test: the kernel accepts connections even for a hung process.
    let Some(credentials) = credentials.filter(|_| endpoint.tls) else { return Handshake::Failed };
    let handshake = async {
        let tcp = TcpStream::connect(endpoint.authority()).await?;
        tls::handshake(tcp, &endpoint.host, credentials, Server::Etcd).await
    };
    match timeout(DEADLINE, handshake).await {
        Ok(Ok(_)) => Handshake::SpeaksTls,
        Ok(Err(error)) if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => Handshake::SpeaksTls,
        _ => Handshake::Failed,
    }
}
