//! The laptop's end of a relay: finds the recorder with the best copy, and talks to it.

use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::{core::v1::Pod, rbac::v1::ClusterRoleBinding};
use kube::{
    Api, Client, ResourceExt,
    api::{AttachParams, AttachedProcess, ListParams},
};
use muster_common::text::excerpt;
use muster_history::Extent;
use muster_kube::call;
use muster_plan::RECORDERS;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    time::{Instant, timeout, timeout_at},
};

use super::worker::{LONGEST_LINE, OfBackup, PROTOCOL, Request, json};
use crate::{
    failure::{Exit, Failure, Result},
    flags::Global,
    route,
};

const BUFFER_BYTES: usize = 256 << 10;
/// Once one recorder has answered, the others get this long. One may be on a node that has just died.
const FOR_THE_OTHERS: Duration = Duration::from_millis(700);
/// Copies that end within this long of one another count as equally fresh.
const EQUALLY_FRESH_MS: u64 = 5000;
const ON_A_HOST: &str = "Run it as root on a control-plane host with --direct";

pub struct Relay {
    pod: String,
    requests: Box<dyn AsyncWrite + Unpin>,
    answers: Box<dyn AsyncBufRead + Unpin>,
    process: AttachedProcess,
}

impl Relay {
    pub async fn to_best_recorder(global: &Global) -> Result<Self> {
        let (client, deadline) = (route::api_client(global).await?, global.deadline());
        let namespace = musters_namespace(&client, deadline).await;
        let pods: Api<Pod> = Api::namespaced(client, &namespace);
        let listed = call("list_pods", deadline, pods.list(&ListParams::default().labels(RECORDERS))).await;
        let running = listed.map_err(refusal)?.into_iter().filter(is_running);
        let mut attempts = FuturesUnordered::from_iter(running.map(|pod| Self::open(&pods, pod.name_any(), deadline)));
        let mut failure = Failure::new(
            Exit::Unknown,
            format!(
                "no recorder is running in the namespace {namespace}. {ON_A_HOST}. If there is no recording, save a snapshot, \
                 which holds every Secret, and add --from ./etcd-now.db to this command:\n$ kubectl muster snapshot save ./etcd-now.db"
            ),
        );
        let (mut opened, mut until): (Vec<(Self, Result<Extent>)>, Instant) =
            (Vec::new(), Instant::now() + 3 * deadline);
        while let Ok(Some(attempt)) = timeout_at(until, attempts.next()).await {
            match attempt {
                Ok((relay, extent)) => {
                    until = if extent.is_ok() { until.min(Instant::now() + FOR_THE_OTHERS) } else { until };
                    opened.push((relay, extent));
                }
                Err(why) => failure = why,
            }
        }
        let freshest = opened.iter().flat_map(|(_, extent)| extent).map(|extent| extent.last.time).max().unwrap_or(0);
        let rank = |Extent { first, last, is_sound }: &Extent| {
            (freshest - last.time < EQUALLY_FRESH_MS, *is_sound, last.time.saturating_sub(first.time))
        };
        let best = opened.into_iter().max_by_key(|(_, extent)| extent.as_ref().ok().map(rank));
        best.map(|(relay, _)| relay).ok_or(failure)
    }

    /// A recorder with nothing in its folder can still reach etcd.
    async fn open(pods: &Api<Pod>, pod: String, deadline: Duration) -> Result<(Self, Result<Extent>)> {
        let streams = AttachParams::default().container("recorder").stdin(true);
        let streams = streams.max_stdin_buf_size(BUFFER_BYTES).max_stdout_buf_size(BUFFER_BYTES);
        let command = ["/kubectl-muster".to_owned(), "relay".to_owned(), PROTOCOL.to_string()];
        let mut process = call("exec", deadline, pods.exec(&pod, command, &streams)).await.map_err(refusal)?;
        let (requests, answers) = process.stdin().zip(process.stdout()).context("the connection has no streams")?;
        let mut relay = Self { pod, requests: Box::new(requests), answers: Box::new(BufReader::new(answers)), process };
        let extent = timeout(deadline, relay.exchange(&Request::Backup(OfBackup::Extent))).await;
        let extent = extent.map_err(|_| Failure::passing(format!("{} does not answer. {ON_A_HOST}", relay.pod)))??;
        Ok((relay, extent.and_then(|json| decode(&json))))
    }

    pub async fn answer(&mut self, request: &Request) -> Result<String> {
        self.exchange(request).await?.map_err(|failure| {
            match failure.message.contains(muster_backup::IDENTITY_IS_NEEDED) {
                true => failure
                    .and(&format!("That key should never enter the cluster. {ON_A_HOST}, or give --from a copy.")),
                false => failure,
            }
        })
    }

    /// The outer result is the connection's.
    async fn exchange(&mut self, request: &Request) -> Result<Result<String>> {
        let (request, mut line) = (json(request)? + "\n", String::new());
        let talk = async {
            self.requests.write_all(request.as_bytes()).await?;
            (&mut self.answers).take(LONGEST_LINE).read_line(&mut line).await
        };
        match talk.await.ok().filter(|_| line.ends_with('\n')).and_then(|_| line.split_at_checked(1)) {
            Some(("+", answer)) => Ok(Ok(answer.to_owned())),
            Some(("-", failure)) => Ok(Err(decode(failure)?)),
            _ => Err(self.last_words().await),
        }
    }

    async fn last_words(&mut self) -> Failure {
        let mut said = String::new();
        if let Some(stderr) = self.process.stderr() {
            let _ = timeout(FOR_THE_OTHERS, stderr.take(1000).read_to_string(&mut said)).await;
        }
        let said = if said.is_empty() { "it may have been restarted".to_owned() } else { excerpt(said.trim(), 300) };
        Failure::new(
            Exit::Unknown,
            format!("lost the connection to {} ({said}). Run this again. {ON_A_HOST} if that fails", self.pod),
        )
    }
}

pub fn decode<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    // The parser's message is left out, because it could quote a Secret.
    Ok(serde_json::from_str(json)
        .map_err(|_| anyhow!("the recorder's answer is malformed; use its release's plugin"))?)
}

/// Only an administrator can write a ClusterRoleBinding. A Lease would not do here: a tenant could make one, run a Pod
/// that poses as a recorder, and be sent the Secrets that an undelete puts back.
async fn musters_namespace(client: &Client, deadline: Duration) -> String {
    let bindings: Api<ClusterRoleBinding> = Api::all(client.clone());
    let binding = call("get_binding", deadline, bindings.get("muster-coordinator")).await.ok();
    let namespace = binding.and_then(|binding| binding.subjects?.into_iter().next()?.namespace);
    namespace.unwrap_or(route::DEFAULT_NAMESPACE.to_owned())
}

fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
}

fn refusal(error: muster_kube::Error) -> Failure {
    match error.code() {
        Some(401) => error.into(),
        Some(403) => Failure::new(
            Exit::Refused,
            "this reads the backup, which has every Secret, so it is for those who may list Pods in muster's namespace and \
             exec in them. muster's own Roles may not. Ask a cluster administrator",
        ),
        _ => Failure::passing(format!("cannot reach a recorder: {error}. {ON_A_HOST}")),
    }
}
