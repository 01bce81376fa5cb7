//! Stopping and starting the control plane's static Pods, by moving their manifests out of the kubelet's sight and back.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use muster_common::{files, launch};
use tokio::time::{Instant, sleep};

use crate::disk;

/// A container that was about to be restarted may still start once.
const QUIET: Duration = Duration::from_secs(3);
const PACE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Program {
    /// All of them cache what etcd held, and none notices a restore. The clients come first.
    pub const ALL: [Self; 4] = [Self::Scheduler, Self::ControllerManager, Self::ApiServer, Self::Etcd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    fn file(self) -> String {
        format!("{}.yaml", self.name())
    }
}

pub struct Pods {
    pub manifests: PathBuf,
    pub parked: PathBuf,
}

impl Pods {
    /// Wherever it is now.
    pub fn manifest(&self, program: Program) -> Option<PathBuf> {
        [&self.manifests, &self.parked]
            .into_iter()
            .map(|folder| folder.join(program.file()))
            .find(|path| path.is_file())
    }

    pub fn text(&self, program: Program) -> anyhow::Result<Option<String>> {
        let read = |path: PathBuf| files::read(&path).with_context(|| format!("cannot read {}", path.display()));
        self.manifest(program).map(read).transpose()
    }

    /// The kubelet runs every file in its folder, so a copy such as `etcd.yaml.bak` would keep the program running.
    pub fn copy_of_a_manifest(&self) -> Option<PathBuf> {
        let is_copy = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_expected = name.starts_with('.') || Program::ALL.iter().any(|program| program.file() == name);
            let pod = || muster_common::yaml::parse::<serde_json::Value>(&files::read(path).ok()?).ok()?;
            !is_expected
                && pod().is_some_and(|pod| Program::ALL.iter().any(|program| pod["metadata"]["name"] == program.name()))
        };
        fs::read_dir(&self.manifests).ok()?.flatten().map(|entry| entry.path()).find(is_copy)
    }

    /// Returns when none of them runs. `data_dir` tells this member from any other etcd on the host.
    pub async fn stop_all(&self, data_dir: &str) -> anyhow::Result<()> {
        disk::make_folder(&self.parked)?;
        for program in Program::ALL {
            let live = self.manifests.join(program.file());
            if live.exists() {
                disk::rename(&live, &self.parked.join(program.file()))?;
            }
        }
        let is_ours = |words: &[&str]| launch::flag_value(words, "data-dir").is_none_or(|own| own == data_dir);
        let mut last_seen = Instant::now();
        while last_seen.elapsed() < QUIET {
            sleep(PACE).await;
            if Program::ALL.iter().any(|program| !processes(program.name(), is_ours).is_empty()) {
                last_seen = Instant::now();
            }
        }
        Ok(())
    }

    /// A manifest that somebody has put in its place meanwhile is the newer, and stays.
    pub fn start(&self, program: Program) -> anyhow::Result<()> {
        let (parked, live) = (self.parked.join(program.file()), self.manifests.join(program.file()));
        match parked.exists() {
            true if live.exists() => disk::rename(&parked, &parked.with_extension("replaced")),
            true => disk::rename(&parked, &live),
            false => Ok(()),
        }
    }

    pub fn is_any_started(&self) -> bool {
        Program::ALL.iter().any(|program| self.manifests.join(program.file()).exists())
    }

    pub fn start_all(&self) -> anyhow::Result<()> {
        Program::ALL.into_iter().rev().try_for_each(|program| self.start(program))
    }
}

/// Their folders in /proc. Only those on the host's network count: a Pod may run a control plane of its own.
pub fn processes(program: &str, will_do: impl Fn(&[&str]) -> bool) -> Vec<PathBuf> {
    let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    let own = network(Path::new("/proc/self"));
    let is_wanted = |process: &PathBuf| {
        let line = fs::read(process.join("cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let words: Vec<&str> = line.split('\0').collect();
        words.first().is_some_and(|first| first.rsplit('/').next() == Some(program))
            && network(process) == own
            && will_do(&words)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_wanted).collect()
}
