//! A program that can restore a snapshot for this host's etcd.
//!
//! etcd's image may have no shell, and a host may have no client for its runtime. So the program is copied out of a
//! running container's root, which /proc shows.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, ensure};
use muster_common::text::excerpt;
use serde_json::json;
use tokio::{process::Command, time::timeout};

use crate::{
    disk,
    failure::{Exit, Failure, Result},
    host::{Machine, Report, own_etcd, poll, processes},
};

/// Older images have only the second, and from etcd 3.6 it cannot restore.
const PROGRAMS: [&str; 2] = ["etcdutl", "etcdctl"];
const HELPER: &str = "muster-etcdutl";
/// Marks the helper's process. It forwards to a port where nothing is, and nothing calls it.
const HELPER_ARGS: [&str; 4] = ["gateway", "start", "--listen-addr=127.0.0.1:0", "--endpoints=127.0.0.1:1"];
const HELPER_STARTS_IN: Duration = Duration::from_mins(2);
const ANSWERS_IN: Duration = Duration::from_secs(10);

pub struct Etcdutl(PathBuf);

impl Etcdutl {
    /// Only one of etcd's own minor version: a later one writes what this etcd may not read.
    pub async fn on_path(machine: &Machine) -> Option<Self> {
        let wanted = minor(machine.etcd.version()?)?;
        for program in env::split_paths(&env::var_os("PATH")?).map(|folder| Self(folder.join(PROGRAMS[0]))) {
            let said = program.ask(["version"]).await.unwrap_or_default();
            if said.split_whitespace().find_map(minor) == Some(wanted) && program.can_restore().await {
                return Some(program);
            }
        }
        None
    }

    pub async fn from_image(machine: &Machine, report: &Report<'_>) -> Result<Self> {
        for container in own_etcd(machine.data_folder()) {
            if let Some(program) = Self::copy_from(&container, machine).await {
                return Ok(program);
            }
        }
        let container = timeout(HELPER_STARTS_IN, start_helper(machine, report)).await;
        let program = match &container {
            Ok(Ok(container)) => Self::copy_from(container, machine).await,
            _ => None,
        };
        dismiss_helper(machine);
        let none = |why: String| {
            let remedy = "Put an etcdutl of the same minor version as etcd on PATH, from 3.5.10 or later";
            Failure::new(Exit::Refused, format!("there is no way to restore: {why}. {remedy}"))
        };
        container.map_err(|_| none(format!("the kubelet did not start {} in two minutes", machine.etcd.image)))??;
        program.ok_or_else(|| {
            none(format!("{} has no program that runs here and takes --bump-revision", machine.etcd.image))
        })
    }

    pub async fn restore(&self, database: &Path, to: &Path, flags: &[String]) -> anyhow::Result<()> {
        let words =
            ["snapshot".as_ref(), "restore".as_ref(), database.as_os_str(), "--data-dir".as_ref(), to.as_os_str()];
        self.run(words.into_iter().chain(flags.iter().map(OsStr::new))).await.map(drop).context("the restore failed")
    }

    async fn copy_from(container: &Path, machine: &Machine) -> Option<Self> {
        let beside_etcd = fs::read_link(container.join("exe")).ok()?;
        disk::make_folder(&machine.folder).ok()?;
        for name in PROGRAMS {
            let (inside, copy) = (beside_etcd.with_file_name(name), Self(machine.folder.join(name)));
            let is_copied = fs::copy(container.join("root").join(inside.strip_prefix("/").ok()?), &copy.0).is_ok();
            if is_copied && copy.can_restore().await {
                return Some(copy);
            }
        }
        None
    }

    /// Without that flag, Kubernetes' watchers would miss changes for hours.
    async fn can_restore(&self) -> bool {
        self.ask(["snapshot", "restore", "--help"]).await.is_some_and(|help| help.contains("--bump-revision"))
    }

    async fn ask<const N: usize>(&self, words: [&str; N]) -> Option<String> {
        timeout(ANSWERS_IN, self.run(words.map(OsStr::new))).await.ok()?.ok()
    }

    async fn run(&self, words: impl IntoIterator<Item = &OsStr>) -> anyhow::Result<String> {
        // Both programs refuse a flag that a variable also gives.
        let mut command = Command::new(&self.0);
        let output = command.args(words).env_clear().stdin(Stdio::null()).kill_on_drop(true).output().await?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let cause =
            said.lines().find(|line| line.starts_with("Error") || line.starts_with("panic")).or(said.lines().last());
        ensure!(output.status.success(), "{}", excerpt(cause.unwrap_or("it said nothing"), 400));
        Ok(said)
    }
}

/// Of a version such as 3.5.16.
pub fn minor(version: &str) -> Option<(u32, u32)> {
    let mut parts = version.split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

async fn start_helper(machine: &Machine, report: &Report<'_>) -> Result<PathBuf> {
    let command: Vec<&str> = ["etcd"].into_iter().chain(HELPER_ARGS).collect();
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": HELPER, "namespace": "kube-system" },
        "spec": {
            "hostNetwork": true,
            "terminationGracePeriodSeconds": 1,
            "priorityClassName": "system-node-critical",
            "containers": [{ "name": "etcd", "image": machine.etcd.image, "imagePullPolicy": "IfNotPresent", "command": command }],
        },
    });
    machine.journal.save()?;
    disk::write(&helper_manifest(machine), &pod.to_string())?;
    let running = || processes("etcd", |words| words.get(1..=HELPER_ARGS.len()) == Some(&HELPER_ARGS)).pop();
    poll(report, async || running().ok_or_else(|| Failure::passing("waiting for the kubelet; is it running?"))).await
}

pub fn dismiss_helper(machine: &Machine) {
    let _ = fs::remove_file(helper_manifest(machine));
}

pub fn discard_copies(machine: &Machine) {
    PROGRAMS.iter().for_each(|name| _ = fs::remove_file(machine.folder.join(name)));
}

fn helper_manifest(machine: &Machine) -> PathBuf {
    machine.pods.manifests.join(format!("{HELPER}.json"))
}
