//! This host, as its files describe it, and the steps that change those files.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Context;
use muster_common::{
    address::{Endpoint, Host},
    clock::unix_now,
    files,
    lineage::{FenceAccess, Lineage},
    tls::Certificate,
};
use tokio::task::spawn_blocking;

use super::{
    disk,
    distribution::{self, Purpose},
    error::{Error, Result},
    folders::Folders,
    manifest::{self, ApiServer, Etcd},
    member::{Fingerprint, MemberFolder},
    pods::Pods,
    running::{self, DataFolder},
};
use crate::plan::{Data, Files, Journal, Program};

const API_PORT: u16 = 6443;

pub struct Machine {
    pub root: PathBuf,
    pub etcd: Etcd,
    pub folders: Folders,
    /// The journal of this run, or of an earlier run that did not finish.
    pub journal: Option<Journal>,
    /// muster's own folder on this host, `/etc/kubernetes/muster`.
    pub(super) folder: PathBuf,
    pub(super) pods: Pods,
    api_server: ApiServer,
    /// The last reading of the data in place, and of what was set aside.
    read: [Option<(Fingerprint, Option<Data>)>; 2],
    _lock: File,
}

impl Machine {
    /// Reads the host's setup, and locks out other runs. Writes nothing, because a dry run calls it too.
    pub fn find(root: &Path, purpose: Purpose) -> Result<Self> {
        if root == Path::new("/") && !rustix::process::geteuid().is_root() {
            return Err(Error::Usage("this must run as root, on the control-plane host itself".to_owned()));
        }
        let root = &std::path::absolute(root).context("cannot use --host-root")?;
        let (kubernetes, folder) = (root.join("etc/kubernetes"), root.join("etc/kubernetes/muster"));
        let pods = Pods::under(root);
        let path =
            pods.manifest(Program::Etcd).ok_or_else(|| Error::Refused(distribution::own_steps(root, purpose)))?;
        let lock = File::open(&kubernetes).with_context(|| format!("cannot open {}", kubernetes.display()))?;
        lock.try_lock().map_err(|_| Error::Refused("another recover or rejoin is running on this host".to_owned()))?;

        let etcd = Etcd::read(&pods.text(Program::Etcd)?.unwrap_or_default(), |path| read(&under(root, path)));
        let etcd = etcd.map_err(|error| Error::Refused(format!("cannot use {}: {error:#}", path.display())))?;
        if let Some(copy) = pods.copy_of_a_manifest() {
            let copy = copy.display();
            return Err(Error::Refused(format!("the kubelet would go on running {copy}; move it out of that folder")));
        }
        let api_server = ApiServer::read(&pods.text(Program::ApiServer)?.unwrap_or_default());
        let api_server = api_server.context("cannot use kube-apiserver's manifest")?.ok_or_else(|| {
            Error::Refused(format!("there is no kube-apiserver.yaml in {}; put it back", pods.manifests.display()))
        })?;
        let folders = Folders {
            data: under(root, &etcd.data_dir),
            log: etcd.wal_dir.as_ref().map(|path| under(root, path)),
            archive: root.join("var/lib/muster/old-data"),
        };
        let path = folder.join("journal.json");
        let journal = path.exists().then(|| anyhow::Ok(serde_json::from_str::<Journal>(&files::read(&path)?)?));
        let journal = journal
            .transpose()
            .with_context(|| format!("cannot read {}; move it away to start afresh", path.display()))?;
        Ok(Self {
            root: root.clone(),
            etcd,
            folders,
            journal,
            folder,
            pods,
            api_server,
            read: [None, None],
            _lock: lock,
        })
    }

    /// A member is read again only if it has changed. See [`MemberFolder::read`] for `is_thorough`.
    pub async fn files(&mut self, is_thorough: bool) -> anyhow::Result<Files> {
        let swapping = self.journal.as_ref().filter(|journal| journal.is_restored);
        let aside = swapping.map(|journal| self.folders.set_aside_by(&journal.stamp)).filter(|it| it.folder.exists());
        let [in_place, set_aside] = &mut self.read;
        Ok(Files {
            parked: self.pods.parked(),
            is_any_started: self.pods.is_any_started(),
            data: read_if_changed(Some(self.folders.own()), in_place, is_thorough).await?,
            set_aside: read_if_changed(aside, set_aside, is_thorough).await?,
        })
    }

    /// Clears the cache, so that the next [`Self::files`] reads everything again.
    pub fn forget_files(&mut self) {
        self.read = [None, None];
    }

    /// Refuses if a certificate has expired. An expired certificate looks like lost quorum, and the control plane would
    /// still not start with it after a recovery.
    pub fn check_certificates(&self) -> Result<()> {
        let api_server = [&self.api_server.etcd_certificate, &self.api_server.serving_certificate];
        let all = self.etcd.certificates.iter().chain(api_server.into_iter().flatten());
        let has_expired = |path: &&PathBuf| self.certificate(path).is_some_and(|it| it.not_after < unix_now());
        let expired: Vec<String> = all.filter(has_expired).map(|path| path.display().to_string()).collect();
        if expired.is_empty() {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{} expired, and the control plane cannot work with that, whatever its data. Renew, restart \
             kube-apiserver, and see whether anything is still wrong:\n$ kubeadm certs renew all",
            expired.join(" and ") + if expired.len() == 1 { " has" } else { " have" }
        )))
    }

    /// Names a run that begins now.
    pub fn new_stamp() -> String {
        humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(['-', ':'], "")
    }

    pub fn write_journal(&mut self, journal: Journal) -> anyhow::Result<()> {
        disk::make_folder(&self.folder)?;
        disk::write(&self.folder.join("journal.json"), &serde_json::to_string_pretty(&journal)?)?;
        self.journal = Some(journal);
        Ok(())
    }

    pub fn update_journal(&mut self, change: impl FnOnce(&mut Journal)) -> anyhow::Result<()> {
        let mut journal = self.journal.clone().context("the run has no journal")?;
        change(&mut journal);
        self.write_journal(journal)
    }

    pub fn stamp(&self) -> &str {
        self.journal.as_ref().map_or("", |journal| &journal.stamp)
    }

    /// Whether processes may be signalled. Under another `--host-root`, the visible ones may not be that host's.
    pub fn may_signal(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Stops the control plane. Returns false if the kubelet needed a restart and that failed.
    pub async fn stop(&self) -> anyhow::Result<bool> {
        self.pods.park_all()?;
        let is_restarted = self.restart_kubelet().await;
        if self.may_signal() {
            running::stop(self.data_folder()).await;
        } else {
            let address =
                ["bind-address", "advertise-address"].into_iter().find_map(|flag| self.api_server.setting(flag));
            let is_ours = |words: &[&str]| {
                address.as_ref().is_some_and(|it| words.iter().any(|word| word.ends_with(&format!("-address={it}"))))
            };
            let api_runs = || !running::processes(Program::ApiServer.name(), is_ours).is_empty();
            running::until_gone(|| self.folders.own().is_in_use() || api_runs()).await;
        }
        self.folders.check_is_idle().map(|()| is_restarted)
    }

    /// Returns false if the restart failed. Does nothing under a `--host-root` other than `/`.
    pub async fn restart_kubelet(&self) -> bool {
        !self.may_signal() || running::restart_kubelet().await
    }

    pub fn start(&self, program: Program) -> anyhow::Result<()> {
        self.pods.start(program)
    }

    pub fn start_the_rest(&self) -> anyhow::Result<()> {
        self.pods.start_all()
    }

    /// The last step before the swap. Writes the lineage beside the new data, so the data names the run that made it.
    pub fn seal(&mut self, lineage: &Lineage) -> anyhow::Result<()> {
        let (staged, own) = (self.folders.staged(), self.folders.own());
        disk::write(&staged.lineage_file(), &lineage.to_json())?;
        // etcd may not run as root, so give the new data the same owner as the old.
        let like =
            [own.database(), own.folder].into_iter().find(|path| path.exists()).unwrap_or(self.folders.data.clone());
        for folder in [&staged.folder, &staged.log] {
            disk::give(folder, &like)?;
            // etcdutl does not flush everything that it writes.
            disk::flush(folder)?;
        }
        self.update_journal(|journal| journal.is_restored = true)
    }

    /// Ends the run. Returns the old data that there was no room to move out of etcd's folder.
    pub fn close(&mut self) -> anyhow::Result<Vec<PathBuf>> {
        let path = self.folder.join("journal.json");
        fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
        self.journal = None;
        self.clear_scratch()?;
        self.folders.archive_old_data()
    }

    pub(super) fn clear_scratch(&self) -> anyhow::Result<()> {
        running::stop_leftovers(&self.folders.scratch());
        self.folders.clear_scratch()
    }

    /// Changes etcd's settings in its config file, or else in its manifest. Keeps a copy of the original file.
    pub fn set_etcd(&self, settings: &[(&str, String)]) -> anyhow::Result<()> {
        let config_file = self.etcd.config_file.as_ref().map(|path| under(&self.root, path));
        let edit = if config_file.is_some() { manifest::config_with_settings } else { manifest::with_settings };
        let path = config_file.or(self.pods.manifest(Program::Etcd)).context("etcd's manifest has gone")?;
        let (text, kept) = (read(&path)?, self.folders.kept(self.stamp()));
        let copy = kept.join(path.file_name().unwrap_or_default());
        if !copy.exists() {
            disk::make_folder(&kept)?;
            disk::write(&copy, &text)?;
        }
        disk::write(&path, &edit(&text, settings).with_context(|| format!("cannot edit {}", path.display()))?)
    }

    /// The users that a fence lets in and shuts out, with a new random password for etcd's `root`.
    pub fn fence_access(&self, host_user: Option<String>) -> anyhow::Result<FenceAccess> {
        let mut secret = [0_u8; 24];
        aws_lc_rs::rand::fill(&mut secret).ok().context("cannot get random bytes")?;
        let api_server = self.api_server.etcd_certificate.as_ref().and_then(|path| self.certificate(path));
        let api_server_user = api_server.and_then(|certificate| certificate.common_name);
        Ok(FenceAccess { password: base16ct::lower::encode_string(&secret), host_user, api_server_user })
    }

    pub fn etcd_prefix(&self) -> String {
        self.api_server.setting("etcd-prefix").unwrap_or("/registry".to_owned())
    }

    /// The API endpoint on another host. kubeadm gives every host's kube-apiserver the same port.
    pub fn api_at(&self, host: &Host) -> Endpoint {
        let port = self.api_server.setting("secure-port").and_then(|port| port.parse().ok()).unwrap_or(API_PORT);
        Endpoint { tls: true, host: host.clone(), port }
    }

    pub fn own_api(&self) -> Endpoint {
        let advertised = self.api_server.setting("advertise-address").and_then(|address| address.parse().ok());
        self.api_at(&advertised.map_or(self.etcd.client_url.host.clone(), Host::Ip))
    }

    pub(super) fn data_folder(&self) -> DataFolder<'_> {
        DataFolder { in_container: &self.etcd.data_dir_inside, on_host: &self.folders.data }
    }

    fn certificate(&self, path: &Path) -> Option<Certificate> {
        Certificate::from_pem(&files::read(&under(&self.root, path)).ok()?)
    }
}

async fn read_if_changed(
    member: Option<MemberFolder>,
    last: &mut Option<(Fingerprint, Option<Data>)>,
    is_thorough: bool,
) -> anyhow::Result<Option<Data>> {
    let Some(member) = member else { return Ok(None) };
    let fingerprint = member.fingerprint();
    if last.as_ref().is_none_or(|(read, _)| *read != fingerprint) {
        *last = Some((fingerprint, spawn_blocking(move || member.read(is_thorough)).await??));
    }
    Ok(last.as_ref().and_then(|(_, data)| data.clone()))
}

pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

pub(super) fn read(path: &Path) -> anyhow::Result<String> {
    files::read(path).with_context(|| format!("cannot read {}", path.display()))
}
