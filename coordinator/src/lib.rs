//! muster's coordinator. Data moves one way: `observe` → `muster_plan` → `control::apply`.
//! Internal: not a stable API.
#![doc(hidden)]

use std::sync::Arc;

use anyhow::{Context, bail};
use futures::FutureExt;
use muster_common::{VERSION, address::Endpoint, http::listen, names::Principal, shutdown, tls};
use muster_kube::lease::Replica;
use muster_plan::Policy;
use tokio::sync::{mpsc, watch};

mod ca;
mod control;
mod elect;
mod fencing;
mod flags;
mod kubernetes;
mod metrics;
mod observe;
mod server;
mod spread;
mod status;
mod sweeping;

use control::{Announcer, Applier, Control, Pulse};
use elect::{Elector, lease};
use fencing::Fencing;
pub use flags::Flags;
use kubernetes::Kubernetes;
use observe::Observer;
use spread::Spread;
use sweeping::Sweeping;

const WAITING_COMMANDS: usize = 16;

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let stop = shutdown::on_signal().context("cannot listen for signals")?;
    let pair = flags.tls_cert.clone().zip(flags.tls_key.clone());
    let files =
        flags.tls_ca.clone().map(|ca| tls::Files { flag: "tls", ca, pair, identity: None }.watch()).transpose()?;
    let etcd_credentials = flags.etcd_tls.watch(&flags.etcd_endpoints).map_err(advise_on_owner)?;
    let grpc = listen("--listen", flags.listen)?;
    let http = flags.http_listen.map(|address| listen("--http-listen", address)).transpose()?;
    let kubernetes = Kubernetes::new(flags.kubeconfig.clone()).await?;

    let policy = Policy::from(&flags.policy);
    let identity = flags.identity.clone().map_or_else(host_name, Ok)?;
    let url = flags.advertise.clone().unwrap_or(Endpoint::https(grpc.local_addr()?));
    let namespace =
        flags.namespace.as_ref().map_or(kubernetes.client().default_namespace().to_owned(), ToString::to_string);
    tracing::info!(version = VERSION, %identity, %url, namespace, mode = %policy.mode, "starting");
    if flags.advertise.is_none() && flags.listen.ip().is_unspecified() {
        tracing::warn!("other machines cannot reach {url}; give --advertise");
    }
    let me = Replica {
        identity: identity.to_string(),
        url: Some(url),
        version: VERSION.to_owned(),
        mode: Some(policy.mode),
    };

    let observer = Observer::new(&flags.program, flags.etcd_endpoints.clone(), policy.steady_delay);
    let (holder, (commands, queue), pulse) =
        (watch::Sender::default(), mpsc::channel(WAITING_COMMANDS), Pulse::default());
    let trust = match files {
        Some(files) => server::Trust::Files(files),
        None => server::Trust::BuiltIn(ca::Ca::start(&kubernetes, &namespace, identity, &flags)),
    };
    let fencing = Fencing::new(observer.clone(), etcd_credentials.clone());
    tokio::spawn(fencing.clone().run(policy.clone()));
    let shared = Arc::new(server::Shared {
        fencing,
        observer: observer.clone(),
        kubernetes: kubernetes.clone(),
        policy: policy.clone(),
        me: me.clone(),
        holder: holder.subscribe(),
        commands,
        pulse: pulse.clone(),
        trust,
        etcd_credentials: etcd_credentials.clone(),
    });
    let mut server = server::Thread::start(shared, grpc, http)?;

    if flags.drain_guard {
        observer.start_guard(kubernetes.clone(), namespace.clone());
    }
    if flags.spread_replicas {
        let spread = Spread::new(observer.clone(), kubernetes.clone(), namespace.clone(), me.identity.clone());
        tokio::spawn(spread.run());
    }
    let lease_key = muster_kube::lease::key(&namespace);
    let lease = lease::Handle::new(kubernetes.clone(), observer.clone(), namespace.clone(), me);
    let mut elector = Elector::new(lease, observer.clone(), policy.mode, holder);
    let (announcer, events) = Announcer::new(policy.mode);
    let applier = Arc::new(Applier {
        observer: observer.clone(),
        kubernetes: kubernetes.clone(),
        namespace,
        program: flags.program,
        mode: policy.mode,
    });
    let apply = Box::new(move |action, token| applier.clone().apply(action, token).boxed());
    let sweeping = Sweeping::new(observer.clone(), policy.clone());
    let control = Control::new(observer.clone(), policy, apply, announcer);
    tokio::spawn(control::send_events(kubernetes.clone(), events));
    observer.start(kubernetes, etcd_credentials, lease_key);
    tokio::select! {
        () = stop.cancelled() => {}
        _ = async { tokio::join!(elector.run(), control.run(queue, pulse), sweeping.run()) } => {}
        failure = server.failure() => bail!("the server has stopped: {failure}"),
    }
    // Work has stopped, because its future has been dropped.
    elector.resign().await;
    Ok(())
}

fn host_name() -> anyhow::Result<Principal> {
    rustix::system::uname().nodename().to_string_lossy().parse().context("the host name will not do; give --identity")
}

/// Adds advice to a permission error. Without capabilities even root cannot read another user's file, and RKE2's CIS
/// profile gives etcd's files to the user `etcd`.
fn advise_on_owner(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<muster_common::tls::FileError>() {
        Some(file) if file.is_denied => {
            anyhow::anyhow!("{file}. If it is another user's, set the chart's readAnyOwner, or etcd.secretName")
        }
        _ => error,
    }
}
