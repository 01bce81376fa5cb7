//! Running the recorder in the lab, and opening what it has recorded with etcd's own programs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use etcd_client::{Client, GetOptions, KeyValue};
use serde_json::Value;

use crate::{
    Lab, Output, Process, eventually, flag,
    process::{built, tool},
    snapshots::{files, offline},
    until,
};

/// A key, its value, its two revisions, its version and its lease.
pub type Row = (Vec<u8>, Vec<u8>, [i64; 4]);

/// A stock etcd, started from a snapshot that stock etcdutl has restored.
pub struct Opened {
    pub client: Client,
    _process: Process,
}

/// `snapshot list -o json`. Null while there is no such folder.
pub async fn listed(place: &Path) -> Value {
    serde_json::from_str(&offline(&["list", "-o=json"], place).await.stdout).unwrap_or_default()
}

/// Oldest first.
pub fn log_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = files(&folder.join("log"));
    files.retain(|file| file.extension().is_some_and(|end| end == "log"));
    files.sort_by_key(|file| file.metadata().and_then(|file| file.modified()).ok());
    files
}

pub fn export_command(source: impl AsRef<Path>, file: &Path, flags: &[&str]) -> Command {
    let _ = fs::remove_file(file);
    let mut command = built("kubectl-muster");
    command.args(["snapshot", "export"]).arg(source.as_ref()).arg(file).args(flags);
    command
}

/// Every key, and the revision that they are at.
pub async fn everything(client: &Client) -> Option<(i64, Vec<Row>)> {
    let answer = client
        .kv_client()
        .max_decoding_message_size(usize::MAX)
        .get("", Some(GetOptions::new().with_all_keys()))
        .await
        .ok()?;
    let row = |kv: &KeyValue| {
        (kv.key().to_vec(), kv.value().to_vec(), [kv.create_revision(), kv.mod_revision(), kv.version(), kv.lease()])
    };
    Some((answer.header()?.revision(), answer.kvs().iter().map(row).collect()))
}

impl Lab {
    /// `snapshot record` beside a node's member. It knows of no coordinator and no API.
    pub fn record_command(&self, node: &str, folder: &Path, flags: &[&str]) -> Command {
        let mut command = built("kubectl-muster");
        command.args(["snapshot", "record"]).arg(folder).arg(format!("--etcd-endpoints={}", self.client_url(node)));
        command.args(self.cluster_ca.issue(&format!("recorder-{node}"), &[]).flags("etcd"));
        command.arg(flag("host-root", self.root(node))).args(flags);
        command
    }

    pub fn record(&self, node: &str, folder: &Path, flags: &[&str]) -> Process {
        Process::spawn(&mut self.record_command(node, folder, flags), self.path(format!("recorder-{node}.log")))
    }

    /// The same, and it reports to the coordinators.
    pub fn record_and_report(&self, node: &str, folder: &Path, flags: &[&str]) -> Process {
        let mut command = self.record_command(node, folder, flags);
        command.args([format!("--coordinator={},{}", self.url("two"), self.url("one")), format!("--on-node={node}")]);
        match self.setup.built_in_ca {
            true => command.env("KUBECONFIG", self.kubeconfig("admin")),
            false => command.args(self.muster_ca.identity(&format!("backup/recorder-{node}"), &[]).flags("tls")),
        };
        Process::spawn(&mut command, self.path(format!("recorder-{node}.log")))
    }

    pub async fn revision(&self) -> i64 {
        let read = async || Some(self.healthy().await.get("ready", None).await.ok()?.header()?.revision());
        eventually("etcd gives its revision", read).await
    }

    /// Waits until a folder can restore etcd as it is now. Returns that revision.
    pub async fn recorded(&self, folder: &Path) -> i64 {
        let revision = self.revision().await;
        let has_it = async || listed(folder).await["spans"][0]["toRevision"].as_i64() >= Some(revision);
        until(&format!("revision {revision} is recorded"), has_it).await;
        revision
    }

    pub async fn export(&self, source: impl AsRef<Path>, flags: &[&str]) -> Output {
        Output::of(&mut export_command(source, &self.path("exported.db"), flags)).await
    }

    /// Opens the last export. Drop one before opening the next.
    pub async fn open_export(&self) -> Opened {
        let (data, [url, peer]) =
            (self.path("opened"), [22_479, 22_480].map(|port| format!("http://{}", self.address("opened", port))));
        let _ = fs::remove_dir_all(&data);
        let member = [
            flag("data-dir", &data),
            format!("--initial-cluster=default={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
        ];
        let mut restore = tool(if self.setup.etcd == "etcd-3.4" { "etcdctl-3.4" } else { "etcdutl-3.5" });
        Output::of(restore.args(["snapshot", "restore"]).arg(self.path("exported.db")).args(&member)).await.ok();
        let mut etcd = tool(self.setup.etcd);
        etcd.args(member).args([
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--logger=zap",
            "--log-level=warn",
        ]);
        etcd.args([
            format!("--listen-peer-urls={peer}"),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
        ]);
        let mut process = Process::spawn(&mut etcd, self.path("opened.log"));
        let client = eventually("the restored etcd serves", async || {
            assert!(process.is_running(), "{}", process.log());
            let mut client = Client::connect([&url], None).await.ok()?;
            client.get("ready", None).await.ok().map(|_| client)
        });
        Opened { client: client.await, _process: process }
    }
}
