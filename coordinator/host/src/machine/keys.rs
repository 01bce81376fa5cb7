//! The host's PKI and the API's encryption configuration: gathering them for a backup, and putting back what is lacking.
//!
//! Nothing here overwrites a file, and every step is safe to repeat, so a run that is killed needs no journal.

use std::{
    collections::BTreeMap,
    env, fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use muster_backup::keys::Keys;
use muster_common::{address::Host, limits::FILE_BYTES, yaml};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::{
    disk, distribution,
    error::{Error, Result},
    host::{read, under},
    manifest::{ApiServer, Etcd},
    pods::Pods,
    programs,
};
use crate::plan::Program;

const PKI: &str = "/etc/kubernetes/pki";
/// These make a cluster what it is. Every host has the same ones.
const AUTHORITIES: [&str; 4] = ["ca.crt", "etcd/ca.crt", "front-proxy-ca.crt", "sa.pub"];
/// These name one host's addresses, so they are of no use on another.
const FOR_ONE_HOST: [&str; 3] = ["apiserver", "etcd/server", "etcd/peer"];
const MOST_FILES: usize = 200;
/// kubeadm's input. While it exists, a blank machine is still being set up.
const KUBEADM_CONFIG: &str = "etc/kubernetes/muster/kubeadm.yaml";

pub struct Gathered {
    pub keys: Keys,
    /// Why each file that a restore would need is not among them.
    pub unread: Vec<String>,
    pub etcd_prefix: String,
    /// False while kube-apiserver's manifest is away, as for a restart. The files that it names are then unknown.
    pub is_complete: bool,
}

/// `None` if this is no kubeadm control-plane host.
pub fn gather_keys(root: &Path) -> anyhow::Result<Option<Gathered>> {
    let (pods, pki) = (Pods::under(root), under(root, Path::new(PKI)));
    if !pki.join(AUTHORITIES[0]).exists() {
        return Ok(None);
    }
    let api_server = ApiServer::read(&pods.text(Program::ApiServer)?.unwrap_or_default())?;
    let mut wanted: Vec<PathBuf> = api_server.iter().flat_map(|it| it.configuration_files.clone()).collect();
    for entry in WalkDir::new(&pki).follow_links(true).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        wanted.push(Path::new(PKI).join(entry.path().strip_prefix(&pki)?));
        ensure!(wanted.len() <= MOST_FILES, "{PKI} has over {MOST_FILES} files");
    }
    let (mut files, mut unread): (BTreeMap<PathBuf, String>, Vec<String>) = Default::default();
    for path in wanted {
        match read_exactly(&under(root, &path)) {
            Ok(text) => _ = files.insert(path, text),
            // Keys and certificates are text. Whatever else lies among them is not the cluster's.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData && path.starts_with(PKI) => {}
            Err(error) => unread.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    let peer_url = etcd_of(root, &pods).map(|etcd| etcd.peer_url.to_string()).unwrap_or_default();
    let is_complete = api_server.is_some();
    let etcd_prefix = api_server.and_then(|it| it.setting("etcd-prefix")).unwrap_or("/registry".to_owned());
    Ok(Some(Gathered { keys: Keys::new(peer_url, files), unread, etcd_prefix, is_complete }))
}

/// Whether the host has no control plane, or muster was cut short while it gave it one. A host whose etcd runs
/// elsewhere, or under another distribution, has no manifest of etcd either, and must be left alone.
pub fn is_blank(root: &Path) -> bool {
    let has_no_manifest = Program::ALL.into_iter().all(|program| Pods::under(root).manifest(program).is_none());
    (has_no_manifest && !distribution::is_another(root)) || root.join(KUBEADM_CONFIG).exists()
}

/// What a host lacks of a backup's keys, and of the files that kubeadm makes from them.
pub struct Lacking<'a> {
    root: &'a Path,
    keys: &'a Keys,
    /// By their paths on the host. A key comes before its certificate.
    pub files: Vec<&'a Path>,
    /// The host has a CA or a service-account key that is not the backup's. Nothing is then added to its PKI.
    pub other_authority: Option<PathBuf>,
    pub is_blank: bool,
    /// The backup is from another host, so kubeadm must issue this one's serving certificates.
    pub needs_certificates: bool,
}

impl<'a> Lacking<'a> {
    pub fn find(root: &'a Path, keys: &'a Keys) -> Self {
        let exists = |path: &Path| under(root, path).symlink_metadata().is_ok();
        let differs = |path: &Path| {
            let own = read_exactly(&under(root, path)).ok();
            own.zip(keys.files.get(path))
                .is_some_and(|(own, saved)| !own.split_whitespace().eq(saved.split_whitespace()))
        };
        // A certificate and its key belong together, so neither goes beside a stranger.
        let is_of_other_pair = |path: &Path| ["crt", "key", "pub"].iter().any(|it| differs(&path.with_extension(it)));
        let other_authority = AUTHORITIES.iter().map(|name| Path::new(PKI).join(name)).find(|it| is_of_other_pair(it));
        let (is_blank, etcd) = (is_blank(root), etcd_of(root, &Pods::under(root)));
        let is_same_host = !is_blank && etcd.is_some_and(|etcd| etcd.peer_url.to_string() == keys.peer_url);
        let is_for_one_host =
            |path: &Path| FOR_ONE_HOST.iter().any(|name| path.with_extension("") == Path::new(PKI).join(name));

        let absent = keys.files.keys().map(PathBuf::as_path).filter(|path| !exists(path));
        let absent = absent.filter(|path| other_authority.is_none() || !path.starts_with(PKI));
        let (mut files, left): (Vec<&Path>, Vec<&Path>) =
            absent.partition(|path| !is_of_other_pair(path) && (is_same_host || !is_for_one_host(path)));
        files.reverse();
        let needs_certificates = left.iter().any(|path| is_for_one_host(path));
        Self { root, keys, files, other_authority, is_blank, needs_certificates }
    }

    pub fn is_nothing(&self) -> bool {
        self.files.is_empty() && !self.is_blank && !self.needs_certificates
    }

    /// `has_data` says whether this host's member holds any. If not, the control plane is stopped first: with its
    /// certificates back it would serve an empty cluster, and kubelets that reached it would stop all their Pods.
    pub async fn put_back(&self, has_data: bool) -> Result<()> {
        let pods = Pods::under(self.root);
        if !has_data {
            pods.park_all()?;
        }
        for &path in &self.files {
            create(&under(self.root, path), self.keys.files.get(path).map_or("", String::as_str))?;
        }
        if self.is_blank {
            self.set_up(&pods).await
        } else if self.needs_certificates {
            let config = NamedTempFile::new().context("cannot write a temporary file")?;
            fs::write(&config, self.kubeadm_config(etcd_of(self.root, &pods))?)
                .context("cannot write a temporary file")?;
            self.kubeadm(&["certs", "all"], config.path()).await
        } else {
            Ok(())
        }
    }

    /// The manifests come before the certificates, so that nothing can start until they have been parked.
    async fn set_up(&self, pods: &Pods) -> Result<()> {
        let config = self.root.join(KUBEADM_CONFIG);
        if !config.exists() {
            create(&config, &self.kubeadm_config(None)?)?;
        }
        for program in Program::ALL.into_iter().filter(|program| pods.manifest(*program).is_none()) {
            let component = program.name().trim_start_matches("kube-");
            let phase = if program == Program::Etcd { ["etcd", "local"] } else { ["control-plane", component] };
            self.kubeadm(&phase, &config).await?;
        }
        pods.park_all()?;
        // These two keep every file that is there already.
        self.kubeadm(&["certs", "all"], &config).await?;
        self.kubeadm(&["kubeconfig", "all"], &config).await?;
        if !self.root.join("var/lib/kubelet/config.yaml").exists() {
            self.kubeadm(&["kubelet-start"], &config).await?;
        }
        Ok(fs::remove_file(&config).with_context(|| format!("cannot delete {}", config.display()))?)
    }

    /// The cluster's own configuration, with this host's name and address if its manifest gives them.
    fn kubeadm_config(&self, etcd: Option<Etcd>) -> Result<String> {
        let documents = self.keys.kubeadm.iter().filter_map(|text| yaml::parse::<Value>(text).ok()?);
        let Some(cluster) = documents.into_iter().find(|document| document["kind"] == "ClusterConfiguration") else {
            return Err(by_hand("the backup lacks kubeadm's configuration"));
        };
        let mut init = json!({ "apiVersion": cluster["apiVersion"], "kind": "InitConfiguration" });
        if let Some(Etcd { name, peer_url, .. }) = etcd {
            init["nodeRegistration"] = json!({ "name": name.as_str() });
            if let Host::Ip(address) = peer_url.host {
                init["localAPIEndpoint"] = json!({ "advertiseAddress": address });
            }
        }
        Ok(format!("{}\n---\n{init}\n", self.keys.kubeadm.join("\n---\n")))
    }

    async fn kubeadm(&self, phase: &[&str], config: &Path) -> Result<()> {
        // kubeadm writes to this machine's own /etc, whatever --host-root says.
        if self.root != Path::new("/") {
            return Err(by_hand("kubeadm cannot be run under --host-root"));
        }
        let mut command = programs::command(Path::new("kubeadm"), Path::new("/"));
        command.envs(env::vars_os()).args(["init", "phase"]).args(phase).arg("--config").arg(config);
        let failed =
            |error: anyhow::Error| by_hand(&format!("`kubeadm init phase {}` failed ({error:#})", phase.join(" ")));
        programs::run_to_end(&mut command).await.map(drop).map_err(failed)
    }
}

fn by_hand(why: &str) -> Error {
    Error::Refused(format!(
        "the cluster's CAs are in {PKI}, but this host's own files are still to be made, and {why}. Follow \"A blank \
         machine\" in muster's docs/backup.md, and then run this again"
    ))
}

fn etcd_of(root: &Path, pods: &Pods) -> Option<Etcd> {
    Etcd::read(&pods.text(Program::Etcd).ok()??, |path| read(&under(root, path))).ok()
}

/// Byte for byte, so that the file is put back as it was.
fn read_exactly(path: &Path) -> std::io::Result<String> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > FILE_BYTES {
        return Err(std::io::ErrorKind::InvalidData.into());
    }
    fs::read_to_string(path)
}

/// Writes a new file of mode 0600, whole or not at all. It fails if the file exists.
fn create(path: &Path, text: &str) -> anyhow::Result<()> {
    let folder = path.parent().unwrap_or(path);
    disk::make_folder(folder)?;
    let write = || {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
