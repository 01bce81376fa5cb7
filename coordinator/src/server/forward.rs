//! How a standby passes a call to the leader.

use std::time::Duration;

use muster_common::{
    address::Endpoint,
    tls::{self, Server},
};
use muster_proto::v1::cluster_client::ClusterClient;
use parking_lot::Mutex;
use tonic::{Request, Status, transport::Channel};

use super::layers::{Caller, ON_BEHALF_OF};

pub struct Forwarder {
    credentials: tls::Source,
    last: Mutex<Option<(Endpoint, Channel)>>,
}

impl Forwarder {
    pub fn new(credentials: tls::Source) -> Self {
        Self { credentials, last: Mutex::new(None) }
    }

    pub async fn call<T, R, F>(
        &self,
        leader: &Endpoint,
        caller: &Caller,
        message: T,
        call: impl FnOnce(ClusterClient<Channel>, Request<T>) -> F,
    ) -> Result<R, Status>
    where
        F: Future<Output = Result<R, Status>>,
    {
        self.send(leader, caller, message, |channel, request| call(ClusterClient::new(channel), request)).await
    }

    /// For a call to any service.
    pub async fn send<T, R, F>(
        &self,
        leader: &Endpoint,
        caller: &Caller,
        message: T,
        call: impl FnOnce(Channel, Request<T>) -> F,
    ) -> Result<R, Status>
    where
        F: Future<Output = Result<R, Status>>,
    {
        if caller.forwarded {
            return Err(Status::unavailable("the leader is changing; try again"));
        }
        let mut request = Request::new(message);
        let identity = caller.identity.uri().parse().map_err(|_| Status::internal("the identity is not ASCII"))?;
        request.metadata_mut().insert(ON_BEHALF_OF, identity);
        call(self.channel(leader)?, request).await.map_err(|status| {
            // A status with a source was made here, by the transport, and not by the leader.
            match std::error::Error::source(&status) {
                Some(_) => {
                    Status::unavailable(format!("cannot reach the leader at {leader}: {}", tls::describe(&status)))
                }
                None => Status::with_details(status.code(), status.message(), status.details().to_vec().into()),
            }
        })
    }

    fn channel(&self, leader: &Endpoint) -> std::io::Result<Channel> {
        let mut last = self.last.lock();
        if let Some((_, channel)) = last.as_ref().filter(|(url, _)| url == leader) {
            return Ok(channel.clone());
        }
        let channel =
            tls::channel(leader, Some(self.credentials.clone()), Server::Coordinator { ping: Duration::from_secs(3) })?;
        *last = Some((leader.clone(), channel.clone()));
        Ok(channel)
    }
}
