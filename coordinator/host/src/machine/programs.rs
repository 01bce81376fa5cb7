//! The programs that a recovery runs: etcdutl to restore, and etcd itself to replay a log.
//!
//! etcd's image may have no shell, and a host may have no client for its runtime. So they are copied out of a running
//! container's root, which /proc shows.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::ensure;
use muster_common::text::excerpt;
use serde_json::json;
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::{
    disk,
    error::{Error, Result},
    host::Machine,
    running::{own_etcd, processes},
};

/// The programs that can restore. Older images have only etcdctl, and from etcd 3.6 etcdctl cannot restore.
const RESTORERS: [&str; 2] = ["etcdutl", "etcdctl"];
const HELPER: &str = "muster-etcdutl";
/// The helper Pod runs etcd as an idle gateway to a closed port. These arguments also identify its process.
const HELPER_ARGS: [&str; 4] = ["gateway", "start", "--listen-addr=127.0.0.1:0", "--endpoints=127.0.0.1:1"];
const HELPER_STARTS_IN: Duration = Duration::from_mins(1);
const ANSWERS_IN: Duration = Duration::from_secs(10);
const PACE: Duration = Duration::from_millis(200);

/// The programs that were found. Dropping this deletes the copies and the helper Pod's manifest.
pub struct Programs {
    pub(super) etcdutl: Option<PathBuf>,
    pub(super) etcd: Option<PathBuf>,
    pub is_etcdutl_from_path: bool,
    copies: PathBuf,
    helper: PathBuf,
}

impl Programs {
    /// Finds etcdutl and etcd, on PATH or in etcd's image. A missing etcd is an error only if `needs_etcd`.
    pub async fn find(machine: &Machine, needs_etcd: bool) -> Result<Self> {
        Self::remove_leftovers(machine);
        // Accept only etcd's own minor version from PATH: a later one may write data that this etcd cannot read.
        let wanted = machine.etcd.version().and_then(minor);
        let mut found = Self::none(machine);
        for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute()) {
            let (etcdutl, etcd) = (folder.join(RESTORERS[0]), folder.join("etcd"));
            if found.etcdutl.is_none() && is_version(&etcdutl, "version", wanted).await && can_restore(&etcdutl).await {
                (found.etcdutl, found.is_etcdutl_from_path) = (Some(etcdutl), true);
            }
            if found.etcd.is_none() && is_version(&etcd, "--version", wanted).await {
                found.etcd = Some(etcd);
            }
        }
        for container in own_etcd(machine.data_folder()) {
            found.copy_from(&container).await?;
        }
        let is_enough = |found: &Self| found.etcdutl.is_some() && (found.etcd.is_some() || !needs_etcd);
        let image = &machine.etcd.image;
        let mut why = format!("{image} has none that runs here and takes --bump-revision");
        // Start the helper Pod only if etcd is not running. A running etcd's image was searched above.
        if !is_enough(&found) && own_etcd(machine.data_folder()).is_empty() {
            match timeout(HELPER_STARTS_IN, found.start_helper(image)).await {
                Ok(container) => found.copy_from(&container?).await?,
                Err(_) => why = format!("the kubelet did not start {image} in a minute; see whether it runs"),
            }
            let _ = fs::remove_file(&found.helper);
        }
        if found.etcdutl.is_none() {
            return Err(Error::Refused(format!(
                "there is no etcdutl to restore with: {why}. Put one on PATH, of the same minor version as etcd and from \
                 3.5.10 or later. Each release of etcd has one"
            )));
        }
        if is_enough(&found) { Ok(found) } else { Err(no_etcd()) }
    }

    async fn copy_from(&mut self, container: &Path) -> anyhow::Result<()> {
        let Ok(etcd) = fs::read_link(container.join("exe")) else { return Ok(()) };
        disk::make_folder(&self.copies)?;
        let copy = |name: &str| {
            let inside = container.join("root").join(etcd.with_file_name(name).strip_prefix("/").ok()?);
            fs::copy(inside, self.copies.join(name)).ok().map(|_| self.copies.join(name))
        };
        for name in RESTORERS {
            if self.etcdutl.is_none()
                && let Some(program) = copy(name)
                && can_restore(&program).await
            {
                self.etcdutl = Some(program);
            }
        }
        if self.etcd.is_none()
            && let Some(program) = copy("etcd")
            && ask(&program, &["--version"]).await.is_some()
        {
            self.etcd = Some(program);
        }
        Ok(())
    }

    /// Starts a static Pod from etcd's image, so that its files can be copied. Returns its process's folder in /proc.
    async fn start_helper(&self, image: &str) -> anyhow::Result<PathBuf> {
        let command: Vec<&str> = ["etcd"].into_iter().chain(HELPER_ARGS).collect();
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": HELPER, "namespace": "kube-system" },
            "spec": {
                "hostNetwork": true,
                "terminationGracePeriodSeconds": 1,
                "priorityClassName": "system-node-critical",
                "containers": [{ "name": "etcd", "image": image, "imagePullPolicy": "IfNotPresent", "command": command }],
            },
        });
        disk::write(&self.helper, &pod.to_string())?;
        loop {
            match processes("etcd", |words| words.get(1..=HELPER_ARGS.len()) == Some(&HELPER_ARGS)).pop() {
                Some(process) => return Ok(process),
                None => sleep(PACE).await,
            }
        }
    }

    /// Deletes the copies and the helper's manifest of a killed run. A failure is harmless, and the next run retries.
    pub fn remove_leftovers(machine: &Machine) {
        drop(Self::none(machine));
    }

    fn none(machine: &Machine) -> Self {
        let (copies, helper) = (machine.folder.join("programs"), machine.pods.manifests.join(format!("{HELPER}.json")));
        Self { etcdutl: None, etcd: None, is_etcdutl_from_path: false, copies, helper }
    }
}

impl Drop for Programs {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.helper);
        let _ = fs::remove_dir_all(&self.copies);
        // This removes muster's folder only if it is empty, as it is after a dry run.
        let _ = self.copies.parent().map(fs::remove_dir);
    }
}

pub(super) fn no_etcd() -> Error {
    Error::Refused(
        "the member's log has writes that its database lacks, and there is no etcd to replay them with. Put one of the \
         same minor version on PATH, or get the kubelet running, so that muster can take it from etcd's image"
            .to_owned(),
    )
}

/// Runs a program to its end, in a folder. Returns what it printed.
pub(super) async fn run(program: &Path, words: &[impl AsRef<OsStr>], folder: &Path) -> anyhow::Result<String> {
    run_to_end(command(program, folder).args(words)).await
}

pub(super) async fn run_to_end(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().await?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let cause = said
        .lines()
        .find(|line| ["Error", "error", "panic"].iter().any(|word| line.starts_with(word)))
        .or(said.lines().last());
    ensure!(output.status.success(), "{}", excerpt(cause.unwrap_or("it said nothing"), 400));
    Ok(said)
}

pub(super) fn command(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    // Clear the environment: etcd's programs refuse a flag that an environment variable also sets.
    command.env_clear().current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// The major and minor numbers of a version such as 3.5.16.
pub fn minor(version: &str) -> Option<(u32, u32)> {
    let mut parts = version.split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

async fn is_version(program: &Path, word: &str, wanted: Option<(u32, u32)>) -> bool {
    wanted.is_some()
        && ask(program, &[word]).await.is_some_and(|said| said.split_whitespace().find_map(minor) == wanted)
}

/// Whether the program has `--bump-revision`. Without it, Kubernetes' watchers would miss changes for hours.
async fn can_restore(program: &Path) -> bool {
    ask(program, &["snapshot", "restore", "--help"]).await.is_some_and(|help| help.contains("--bump-revision"))
}

async fn ask(program: &Path, words: &[&str]) -> Option<String> {
    timeout(ANSWERS_IN, run(program, words, Path::new("/"))).await.ok()?.ok()
}
