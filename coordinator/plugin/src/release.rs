//! `release`: takes the finalizers off after an uninstall. It needs no coordinator.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use muster_kube::{
    call,
    lease::{self, Replica},
    node::{DROP_FINALIZERS, FINALIZER, Slim},
};
use muster_plan::Mode;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    failure::{Exit, Failure, Result},
    flags::Global,
    print,
    route::Cluster,
};

const POLL: Duration = Duration::from_millis(250);

pub async fn run(global: &Global, dry_run: bool, limit: Duration) -> Result<Exit> {
    let cluster = Cluster::find(global).await?;
    if !dry_run {
        let running = "a coordinator is still enforcing, and would put the finalizers back; uninstall muster first";
        timeout(limit, until_nobody_enforces(&cluster)).await.map_err(|_| Failure::new(Exit::Refused, running))??;
    }
    let api: Api<Slim> = Api::all(cluster.client.clone());
    let mut names: Vec<String> = Vec::new();
    let mut page = ListParams::default().limit(500);
    loop {
        let list = call("list_nodes", Duration::from_secs(30), api.list(&page)).await?;
        for node in list.items.iter().filter(|node| node.finalizers().iter().any(|finalizer| finalizer == FINALIZER)) {
            let patch = Patch::Strategic(json!({ "metadata": { DROP_FINALIZERS: [FINALIZER] } }));
            let options = PatchParams { dry_run, ..PatchParams::default() };
            match call("patch_node", cluster.deadline, api.patch(&node.name_any(), &options, &patch)).await {
                Err(error) if error.code() != Some(404) => return Err(error.into()),
                _ => names.push(node.name_any()),
            }
        }
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            break;
        }
    }
    if global.wants_json() {
        print::json(&json!({ "nodes": names, "dryRun": dry_run }));
    } else if names.is_empty() {
        print::raw("No Node has muster's finalizer.");
    } else {
        let done = if dry_run { "would be released" } else { "released" };
        print::raw(&print::prose(&names.iter().map(|name| format!("node/{name} {done}\n")).collect::<String>(), ""));
    }
    Ok(Exit::Done)
}

/// Waits until no coordinator is enforcing. As a standby does, it watches whether the Lease changes, and ignores the
/// timestamps in it.
async fn until_nobody_enforces(cluster: &Cluster) -> Result<()> {
    let mut seen: Option<(Option<String>, Instant)> = None;
    loop {
        let lease = match cluster.lease().await {
            Ok(Some(lease)) => lease,
            Err(error) if error.code() != Some(403) => return Err(error.into()),
            _ => return Ok(()),
        };
        let enforcer = Replica::holding(&lease).filter(|holder| holder.mode == Some(Mode::Enforce));
        if let (Some(enforcer), None) = (&enforcer, &seen) {
            print::note(&format!("waiting for coordinator {} to stop", enforcer.identity));
        }
        // Wait one poll even if nobody enforces: a Lease that was just released may be about to pass to a standby.
        let quiet = if enforcer.is_some() { lease::DURATION + 4 * POLL } else { POLL };
        match &seen {
            Some((version, since)) if *version == lease.resource_version() && since.elapsed() >= quiet => return Ok(()),
            Some((version, _)) if *version == lease.resource_version() => {}
            _ => seen = Some((lease.resource_version(), Instant::now())),
        }
        sleep(POLL).await;
    }
}
