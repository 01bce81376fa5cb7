//! This host, as its files describe it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use kube::Client;
use muster_common::{
    address::{Endpoint, Host},
    pod::{NodeFacts, Pod},
    yaml,
};
use muster_kube::call;

use super::{
    data::Data,
    distribution::{self, Purpose},
    journal::Journal,
    manifest::{self, Etcd},
    pods::{Pods, Program},
    running::{self, DataFolder},
};
use crate::{
    disk,
    failure::{Exit, Failure, Result},
    flags::Global,
    route,
};

const API_PORT: u16 = 6443;

pub struct Machine {
    pub root: PathBuf,
    /// muster's own on this host.
    pub folder: PathBuf,
    pub pods: Pods,
    pub etcd: Etcd,
    pub data: Data,
    pub journal: Journal,
    api_server: Pod,
}

impl Machine {
    pub fn find(root: &Path, purpose: Purpose) -> Result<Self> {
        if root == Path::new("/") && !rustix::process::geteuid().is_root() {
            return Err(Failure::new(Exit::Usage, "this must run as root, on the control-plane host itself"));
        }
        let folder = root.join("etc/kubernetes/muster");
        let pods = Pods { manifests: root.join("etc/kubernetes/manifests"), parked: folder.join("parked") };
        let refused = |message: String| Failure::new(Exit::Refused, message);
        let path = pods.manifest(Program::Etcd).ok_or_else(|| refused(distribution::own_steps(root, purpose)))?;
        let journal = Journal::open(&folder)?;
        let etcd = Etcd::read(&pods.text(Program::Etcd)?.unwrap_or_default());
        let etcd = etcd.map_err(|error| refused(format!("cannot use {}: {error:#}", path.display())))?;
        if let Some(copy) = pods.copy_of_a_manifest() {
            return Err(refused(format!(
                "the kubelet would go on running {}; move it out of that folder",
                copy.display()
            )));
        }
        let api_server = yaml::parse(&pods.text(Program::ApiServer)?.unwrap_or_default());
        let api_server = api_server.context("cannot use kube-apiserver's manifest")?;
        let api_server = api_server.ok_or_else(|| {
            refused(format!("there is no kube-apiserver.yaml in {}; put it back", pods.manifests.display()))
        })?;
        let on_host = root.join(etcd.data_dir.strip_prefix("/").unwrap_or(&etcd.data_dir));
        let data = Data { folder: on_host, stamp: journal.work.stamp.clone() };
        Ok(Self { root: root.to_owned(), folder, pods, etcd, data, journal, api_server })
    }

    /// What [`Self::stop_control_plane`] does, as a line of a plan.
    pub fn stopping(&self) -> String {
        let programs = "this host's etcd, kube-apiserver, controller manager and scheduler";
        match self.may_signal() {
            true => format!("Stop {programs}, and restart its kubelet."),
            false => format!("Have the kubelet stop {programs}."),
        }
    }

    pub async fn stop_control_plane(&self) -> anyhow::Result<()> {
        self.journal.save()?;
        self.pods.park_all()?;
        match self.may_signal() {
            true => running::stop(self.data_folder()).await,
            false => running::until_gone(self.data_folder(), |_, _| {}).await,
        }
        self.data.check_is_idle()
    }

    pub fn data_folder(&self) -> DataFolder<'_> {
        DataFolder { in_container: Path::new(&self.etcd.data_dir_flag), on_host: &self.data.folder }
    }

    /// Starts whatever is still stopped, and ends the run.
    pub fn finish(&self) -> anyhow::Result<()> {
        self.pods.start_all()?;
        self.journal.close()?;
        self.data.clear_scratch()
    }

    /// Edits etcd's manifest where it is, and keeps the one from before.
    pub fn set_etcd(&self, settings: &[(&str, String)]) -> anyhow::Result<()> {
        let path = self.pods.manifest(Program::Etcd).context("etcd's manifest has gone")?;
        let text = self.pods.text(Program::Etcd)?.unwrap_or_default();
        let kept = self.data.kept().join("etcd.yaml");
        if !kept.exists() {
            disk::write(&kept, &text)?;
        }
        disk::write(
            &path,
            &manifest::with_settings(&text, settings).with_context(|| format!("cannot edit {}", path.display()))?,
        )
    }

    pub fn etcd_prefix(&self) -> String {
        self.api_setting("etcd-prefix").unwrap_or("/registry".to_owned())
    }

    /// The flags as given, with the administrator's kubeconfig unless another was named: root's own may be for any cluster.
    pub fn as_admin(&self, global: &Global) -> Global {
        let kubeconfig = global.kubeconfig.clone().unwrap_or(self.root.join("etc/kubernetes/admin.conf"));
        Global { kubeconfig: Some(kubeconfig), ..global.clone() }
    }

    /// The same, through the kube-apiserver on one host. A kubeconfig that was named is used as it is.
    pub fn through(&self, host: &Host, global: &Global) -> Global {
        let port = self.api_setting("secure-port").and_then(|port| port.parse().ok()).unwrap_or(API_PORT);
        let server = Some(Endpoint { tls: true, host: host.clone(), port }).filter(|_| global.kubeconfig.is_none());
        Global { server, ..self.as_admin(global) }
    }

    pub fn through_own_api(&self, global: &Global) -> Global {
        let advertised = self.api_setting("advertise-address").and_then(|address| address.parse().ok());
        self.through(&advertised.map_or(self.etcd.client_url.host.clone(), Host::Ip), global)
    }

    /// A client of this host's kube-apiserver, if that is ready.
    pub async fn own_api(&self, global: &Global) -> Result<Client> {
        let client = route::api_client(&self.through_own_api(global)).await?;
        let request = http::Request::get("/readyz").body(Vec::new()).context("cannot ask for /readyz")?;
        let ready = call("ready", global.deadline(), client.request_text(request)).await;
        ready.map_err(|error| Failure::passing(error.to_string()))?;
        Ok(client)
    }

    /// Under another root, the processes in sight may not be that host's.
    fn may_signal(&self) -> bool {
        self.root == Path::new("/")
    }

    fn api_setting(&self, flag: &str) -> Option<String> {
        let (_, container) = self.api_server.container("kube-apiserver")?;
        self.api_server.launch(container, &NodeFacts::default()).setting(flag).ok()?
    }
}
