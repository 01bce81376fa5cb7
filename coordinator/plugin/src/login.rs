//! Runs a kubeconfig's credential plugin once. The `kube` crate would run it three times for each client, and each run
//! may open a browser.

use std::{
    io::{IsTerminal, stdin},
    process::Stdio,
};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{process::Command, sync::Mutex};

/// The cached credential. One is enough, because a command has only one kubeconfig.
static LAST: Mutex<Option<Credential>> = Mutex::const_new(None);

#[derive(Deserialize)]
struct Answer {
    status: Credential,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces the credential plugin in `user` with the credential that it returns.
pub async fn resolve(user: &mut AuthInfo) -> anyhow::Result<()> {
    let has_another_way = user.token.is_some() || user.token_file.is_some();
    let Some(plugin) = user.exec.take().filter(|_| !has_another_way) else { return Ok(()) };
    let mut last = LAST.lock().await;
    let credential = match last.take().filter(|last| last.expiration_timestamp.is_none_or(|at| at > Timestamp::now())) {
        Some(credential) => credential,
        None => run(&plugin).await?,
    };
    let Credential { token, client_certificate_data, client_key_data, .. } = last.insert(credential).clone();
    user.token = token.map(Into::into);
    if let Some((certificate, key)) = client_certificate_data.zip(client_key_data) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(())
}

async fn run(plugin: &ExecConfig) -> anyhow::Result<Credential> {
    let program = plugin.command.as_deref().context("the kubeconfig's credential plugin has no command")?;
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let spec = json!({ "interactive": is_interactive, "cluster": cluster });
    let request = json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec });
    let variables = plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let output = async { child?.wait_with_output().await };
    let output = output.await.with_context(|| format!("cannot run the kubeconfig's credential plugin, {program}"))?;
    ensure!(output.status.success(), "the kubeconfig's credential plugin, {program}, failed with {}", output.status);
    // Leave out the parser's error, which could quote the token.
    let answer: Answer = serde_json::from_slice(&output.stdout)
        .map_err(|_| anyhow!("the kubeconfig's credential plugin, {program}, printed no ExecCredential"))?;
    Ok(answer.status)
}
