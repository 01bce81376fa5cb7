//! `status` and `version`.

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use muster_common::{VERSION, text::printable};
use muster_proto::v1::{self, GetStatusRequest};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    connect,
    direct::{self, Etcd},
    failure::{Exit, Failure, Result},
    flags::{Direct, Global, Output},
    print, render,
    route::Cluster,
    watch::Updates,
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn status(global: &Global, direct: &Direct) -> Result<Exit> {
    let status = if direct.direct {
        to_paste_from(&Etcd::probe(direct, Duration::ZERO)?, direct).await
    } else {
        fetch(global, false).await?
    };
    if global.wants_json() {
        print::message(&status)?;
    } else {
        print::raw(&render::status(&status, global.output == Some(Output::Wide)));
    }
    Ok(status.verdict().into())
}

/// `status --watch`. It ends at `--timeout` or when stdout is closed, and exits with the last verdict.
pub async fn watch(global: &Global, direct: &Direct) -> Result<Exit> {
    let etcd = direct.direct.then(|| Etcd::probe(direct, Duration::ZERO)).transpose()?;
    let mut updates = Updates::new(global, None);
    let mut shown: Option<v1::Status> = None;
    let follow = async {
        loop {
            let status = match &etcd {
                Some(etcd) => to_paste_from(etcd, direct).await,
                None => updates.next().await?,
            };
            let before = shown.replace(muster_api::steady(&status));
            if before == shown {
                sleep(Duration::from_millis(500)).await;
                continue;
            }
            let text = match global.output {
                Some(Output::Json) => printable(&print::to_json(&status)?.to_string()),
                output => {
                    let divider = if stdout().is_terminal() { CLEAR_SCREEN } else { "---\n" };
                    divider.to_owned() + &render::status(&status, output.is_some())
                }
            };
            if !print::raw(&text) {
                return Ok::<(), Failure>(());
            }
        }
    };
    timeout(global.timeout.unwrap_or(Duration::MAX), follow).await.unwrap_or(Ok(()))?;
    let last = shown.filter(|_| updates.trouble.is_none());
    last.map(|status| status.verdict().into()).ok_or_else(|| Failure::new(Exit::Unknown, updates.state()))
}

async fn to_paste_from(etcd: &Etcd, direct: &Direct) -> v1::Status {
    let mut status = etcd.status().await;
    direct::repeat_flags(direct, status.findings.iter_mut().map(|finding| &mut finding.remedy));
    status
}

pub async fn version(global: &Global, client_only: bool) -> Result<Exit> {
    let mut lines: Vec<String> = vec![format!("Client: {VERSION}")];
    let mut all = json!({ "client": VERSION });
    let status = if client_only { None } else { Some(fetch(global, true).await) };
    if let Some(Ok(status)) = &status {
        let coordinators = coordinators(global, status).await;
        lines.extend(coordinators.iter().map(|(identity, version)| format!("Coordinator {identity}: {version}")));
        lines.extend(status.agent_versions.iter().map(|(version, count)| format!("Agents: {count} at {version}")));
        (all["coordinators"], all["agents"]) = (json!(coordinators), json!(status.agent_versions));
    }
    if global.wants_json() {
        print::json(&all);
    } else {
        print::raw(&print::prose(&lines.join("\n"), ""));
    }
    status.transpose().map(|_| Exit::Done)
}

/// The leader's version is in the status. The standbys' are on their Pods.
async fn coordinators(global: &Global, status: &v1::Status) -> std::collections::BTreeMap<String, String> {
    let mut versions = match Cluster::find(global).await {
        Ok(cluster) => cluster.versions().await,
        Err(_) => [].into(),
    };
    versions.extend(
        status
            .leader
            .iter()
            .chain(&status.answered_by)
            .map(|replica| (replica.identity.clone(), replica.version.clone())),
    );
    versions
}

async fn fetch(global: &Global, cached: bool) -> Result<v1::Status> {
    let mut client = connect::client(global, connect::READ).await?;
    Ok(client.get_status(GetStatusRequest { local: false, cached }).await?.into_inner().status.unwrap_or_default())
}
