//! The manifests of the control plane's static Pods, which are moved out of the kubelet's sight and back.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_common::files;

use super::disk;
use crate::plan::Program;

pub struct Pods {
    pub manifests: PathBuf,
    pub parked: PathBuf,
}

impl Pods {
    pub fn under(root: &Path) -> Self {
        Self { manifests: root.join("etc/kubernetes/manifests"), parked: root.join("etc/kubernetes/muster/parked") }
    }

    /// The path of a program's manifest, whether it is live or parked.
    pub fn manifest(&self, program: Program) -> Option<PathBuf> {
        [&self.manifests, &self.parked].into_iter().map(|folder| folder.join(file(program))).find(|path| path.is_file())
    }

    pub fn text(&self, program: Program) -> anyhow::Result<Option<String>> {
        let read = |path: PathBuf| files::read(&path).with_context(|| format!("cannot read {}", path.display()));
        self.manifest(program).map(read).transpose()
    }

    /// Finds a stray copy such as `etcd.yaml.bak`. The kubelet runs that too, so the program would keep running.
    pub fn copy_of_a_manifest(&self) -> Option<PathBuf> {
        let is_copy = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_expected = name.starts_with('.') || Program::ALL.iter().any(|program| file(*program) == name);
            let pod = || muster_common::yaml::parse::<serde_json::Value>(&files::read(path).ok()?).ok()?;
            !is_expected
                && pod().is_some_and(|pod| Program::ALL.iter().any(|program| pod["metadata"]["name"] == program.name()))
        };
        fs::read_dir(&self.manifests).ok()?.flatten().map(|entry| entry.path()).find(is_copy)
    }

    pub fn park_all(&self) -> anyhow::Result<()> {
        disk::make_folder(&self.parked)?;
        for program in Program::ALL {
            let live = self.manifests.join(file(program));
            if live.exists() {
                disk::rename(&live, &self.parked.join(file(program)))?;
            }
        }
        Ok(())
    }

    /// Moves a parked manifest back. If someone has put another in its place meanwhile, that newer one stays.
    pub fn start(&self, program: Program) -> anyhow::Result<()> {
        let (parked, live) = (self.parked.join(file(program)), self.manifests.join(file(program)));
        match parked.exists() {
            true if live.exists() => disk::rename(&parked, &parked.with_extension("replaced")),
            true => disk::rename(&parked, &live),
            false => Ok(()),
        }
    }

    pub fn parked(&self) -> BTreeSet<Program> {
        let is_parked = |program: &Program| self.manifest(*program).is_some_and(|path| path.starts_with(&self.parked));
        Program::ALL.into_iter().filter(is_parked).collect()
    }

    pub fn is_any_started(&self) -> bool {
        Program::ALL.iter().any(|program| self.manifests.join(file(*program)).exists())
    }

    pub fn start_all(&self) -> anyhow::Result<()> {
        Program::ALL.into_iter().rev().try_for_each(|program| self.start(program))
    }
}

fn file(program: Program) -> String {
    format!("{}.yaml", program.name())
}
