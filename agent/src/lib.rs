//! muster's agent: finds this node's facts ([`discover`]) and keeps the leading
//! coordinator told ([`session`]). Internal: not a stable API.
#![doc(hidden)]

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use muster_common::{
    VERSION,
    files::Changes,
    http::{self, Answer},
    identity::Identity,
    report::Report,
    shutdown, tls,
};
use tokio::sync::{Notify, watch};

pub mod discover;
mod enrol;
mod flags;
pub mod session;

pub use flags::Flags;

/// Runs the drain guard's Pod, which only has to exist. It waits for a signal and does nothing else.
pub async fn guard() -> anyhow::Result<()> {
    shutdown::on_signal().context("cannot listen for signals")?.cancelled().await;
    Ok(())
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let stop = shutdown::on_signal().context("cannot listen for signals")?;
    let files = tls::Files {
        flag: "tls",
        ca: flags.tls_ca.clone(),
        pair: flags.tls_cert.clone().zip(flags.tls_key.clone()),
        identity: Some(Identity::Node(flags.node_name.clone())),
    }
    .watch()?;
    let enrolment = flags.tls_cert.is_none().then(|| enrol::Enrolment::new(&flags, files.clone())).transpose()?;

    let has_credentials = Arc::new(AtomicBool::new(false));
    if let Some(address) = flags.http_listen {
        let is_ready = has_credentials.clone();
        // The probe server shares the agent's only thread, so any answer shows that nothing is stuck.
        tokio::spawn(http::serve(http::listen("--http-listen", address)?.try_into()?, move |path| match path {
            "/readyz" if !is_ready.load(Ordering::Relaxed) => Answer::Unwell("not enrolled yet"),
            "/livez" | "/readyz" => Answer::Well,
            _ => Answer::NotFound,
        }));
    }

    // The chart sets HOST_IP. On the host's network, the runtime gives this Pod the same HOSTNAME as etcd's.
    let [host_name, host_ip] = ["HOSTNAME", "HOST_IP"].map(|name| std::env::var(name).ok());
    let node = muster_common::pod::NodeFacts { node_name: Some(flags.node_name.to_string()), host_name, host_ip };
    let mut discovery = discover::Discovery::new(flags.facts.clone(), node)?;
    let mut changes = Changes::new(discovery.paths());
    tracing::info!(version = VERSION, node = %flags.node_name, "starting");
    let (publish, reports) = watch::channel(discovery.report());
    log(&reports.borrow());

    let rejected = Arc::new(Notify::new());
    let report = async {
        let credentials = match enrolment {
            Some(enrolment) => enrolment.start(rejected.clone()).await,
            None => files,
        };
        has_credentials.store(true, Ordering::Relaxed);
        session::Session { node: flags.node_name, coordinators: flags.coordinator, credentials, reports, rejected }
            .run()
            .await;
    };
    let follow = async {
        loop {
            changes.next().await;
            let report = discovery.report();
            if report != *publish.borrow() {
                log(&report);
                publish.send_replace(report);
            }
        }
    };
    stop.run_until_cancelled(async { tokio::join!(report, follow) }).await;
    Ok(())
}

fn log(report: &Report) {
    let (role, addresses) = (report.role, &report.addresses);
    match &report.member {
        Some(claim) => {
            tracing::info!(?role, etcd_name = %claim.name, etcd_address = %claim.address, ?addresses, "found")
        }
        None if let Some(why) = &report.unseen => tracing::warn!(?role, ?addresses, why, "cannot see etcd's settings"),
        None => tracing::info!(?role, ?addresses, "found no etcd member here; watching for one"),
    }
}
