//! The server has a thread of its own, so that thousands of handshakes cannot delay the Lease or a removal.

use std::{net::TcpListener, sync::Arc, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::oneshot;

use super::{routes, shared::Shared};

/// The server's thread. Dropping this ends the thread.
pub struct Thread {
    failure: oneshot::Receiver<String>,
    handle: Option<thread::JoinHandle<()>>,
}

impl Thread {
    pub fn start(shared: Arc<Shared>, grpc: TcpListener, http: Option<TcpListener>) -> anyhow::Result<Self> {
        // Each agent takes a descriptor, and the soft limit is often 1,024.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut report, failure) = oneshot::channel();
        let handle = thread::Builder::new().name("server".to_owned()).spawn(move || {
            let served = runtime.block_on(async {
                tokio::select! {
                    served = routes::serve(shared, grpc, http) => served,
                    () = report.closed() => Ok(()),
                }
            });
            if let Err(error) = served {
                let _ = report.send(format!("{error:#}"));
            }
            runtime.shutdown_background();
        })?;
        Ok(Self { failure, handle: Some(handle) })
    }

    /// Waits until the server has stopped, and returns why.
    pub async fn failure(&mut self) -> String {
        (&mut self.failure).await.unwrap_or_default()
    }
}

impl Drop for Thread {
    /// The TLS library frees its state as the process exits, so no handshake may be running by then.
    fn drop(&mut self) {
        self.failure.close();
        let _ = self.handle.take().map(thread::JoinHandle::join);
    }
}
