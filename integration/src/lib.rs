//! Real etcd and kube-apiserver on loopback, with muster's built binaries beside them.
//! The tests, the benchmarks, the soak and the demo all start here.
//!
//! Nothing returns an error: whatever goes wrong panics, and the panic prints the logs.

use std::{
    collections::BTreeMap,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::LazyLock,
    thread,
};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

pub mod api;
pub mod bucket;
mod builds;
pub mod clock;
pub mod defragment;
pub mod disks;
pub mod etcd;
pub mod gateway;
pub mod host;
mod joins;
pub mod ledger;
pub mod muster;
pub mod objects;
pub mod partition;
pub mod path;
pub mod pki;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod recording;
mod scratch;
pub mod shown;
pub mod snapshots;
pub mod space;
pub mod wait;
mod wipe;

pub use builds::Build;
pub use process::{Output, Process};
pub use scratch::{Scratch, scratch};
pub use wait::{eventually, until};

pub const NAMESPACE: &str = "muster-system";
pub const FINALIZER: &str = "etcd-muster.dev/member";
pub const KEEP: &str = "etcd-muster.dev/keep-member";
pub const ETCD_LABEL: &str = "node-role.kubernetes.io/etcd";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const MASTER: &str = "node-role.kubernetes.io/master";
pub const NODE_NAME: &str = "etcd.k3s.cattle.io/node-name";
pub const NODE_ADDRESS: &str = "etcd.k3s.cattle.io/node-address";
pub const REMOVE: &str = "etcd.k3s.cattle.io/remove";
pub const REMOVED: &str = "etcd.k3s.cattle.io/removed-node-name";
pub const API_ADDRESSES: &str = "k3s/apiaddresses";
pub const ENDPOINTS: &str = "muster/v1/controlplane-endpoints";

/// Starting a cluster takes a whole core, and a starved one would miss real deadlines.
static STARTING: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1))));

#[derive(Clone)]
pub struct Setup {
    /// The nodes that start with a voter. kube-apiserver uses only the first, as on kubeadm.
    pub voters: Vec<&'static str>,
    /// Nodes whose voters are in the first member list too.
    pub never_started: Vec<&'static str>,
    /// Of whichever of muster's programs start next.
    pub build: Build,
    /// The etcd program to run. `LAB_ETCD` changes the default.
    pub etcd: &'static str,
    pub etcd_flags: Vec<&'static str>,
    /// For the coordinators.
    pub flags: Vec<&'static str>,
    /// The coordinators run with their own defaults. Otherwise they remove members as readily as flags allow, so that
    /// only the rule under test stands in the way, and no test waits 5 minutes for a death.
    pub has_defaults: bool,
    pub built_in_ca: bool,
    /// For kube-apiserver, whenever it next starts.
    pub api_flags: Vec<String>,
    /// kube-apiserver leaves the Service `kubernetes` without endpoints, for the test to write.
    pub own_slices: bool,
    /// The coordinators reach etcd and the API through [`proxy`].
    pub proxied: bool,
    /// Members reach each other through [`partition`].
    pub partitionable: bool,
    /// The coordinators reach etcd and the API over a [`path`] each, in front of any proxy.
    pub relayed: bool,
    /// Its files are on a real disk, and not in memory.
    pub on_disk: bool,
    /// The members run so that [`Lab::slow_disk`] can delay their flushes.
    pub has_slow_disks: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            voters: vec!["a", "b", "c"],
            never_started: Vec::new(),
            build: Build::Current,
            etcd: std::env::var("LAB_ETCD").map_or("etcd-3.5", |program| program.leak()),
            etcd_flags: Vec::new(),
            flags: Vec::new(),
            has_defaults: false,
            built_in_ca: false,
            api_flags: Vec::new(),
            own_slices: false,
            proxied: false,
            partitionable: false,
            relayed: false,
            on_disk: false,
            has_slow_disks: false,
        }
    }
}

impl Setup {
    pub fn voters(voters: &[&'static str]) -> Self {
        Self { voters: voters.to_vec(), ..Self::default() }
    }

    pub fn with_defaults(self) -> Self {
        Self { has_defaults: true, ..self }
    }

    pub fn flags(flags: &[&'static str]) -> Self {
        Self { flags: flags.to_vec(), ..Self::default() }
    }

    /// etcd then accepts any change of membership at once, so only muster's checks stand in the way.
    pub fn without_etcds_own_check(mut self) -> Self {
        self.etcd_flags.push("--strict-reconfig-check=false");
        self
    }
}

pub struct Lab {
    pub coordinators: BTreeMap<String, Process>,
    pub agents: BTreeMap<String, Process>,
    pub api_server: Option<Process>,
    /// By node.
    pub members: BTreeMap<String, etcd::Member>,
    pub setup: Setup,
    /// Signs for etcd and Kubernetes.
    pub cluster_ca: pki::Authority,
    /// Signs for muster, unless it runs its own CA.
    pub muster_ca: pki::Authority,
    pub trap: proxy::Trap,
    pub partition: partition::Partition,
    pub paths: path::Paths,
    pub defragmenting: defragment::Defragmenting,
    kube: Option<kube::Client>,
    kubelets: host::Kubelets,
    hosts: Mutex<Vec<String>>,
    /// Holding a port at the first address keeps other labs out of the subnet.
    subnet: TcpListener,
    dir: Scratch,
}

impl Lab {
    /// etcd, kube-apiserver and muster's manifests, with no Node and nothing of muster's running.
    pub async fn bare(setup: Setup) -> Self {
        let _turn: SemaphorePermit = STARTING.acquire().await.unwrap();
        let dir = if setup.on_disk { Scratch::inside(std::env::temp_dir()) } else { scratch() };
        let subnet = std::iter::repeat_with(|| Ipv4Addr::new(127, fastrand::u8(2..255), fastrand::u8(..), 1))
            .take(20)
            .find_map(|first| TcpListener::bind((first, 22_000)).ok())
            .expect("the lab needs all of 127.0.0.0/8 on loopback, as Linux has it");
        let mut lab = Self {
            coordinators: BTreeMap::new(),
            agents: BTreeMap::new(),
            api_server: None,
            members: BTreeMap::new(),
            cluster_ca: pki::Authority::new(dir.path(), "cluster-ca"),
            muster_ca: pki::Authority::new(dir.path(), "muster-ca"),
            trap: proxy::Trap::default(),
            partition: partition::Partition::default(),
            paths: path::Paths::default(),
            defragmenting: defragment::Defragmenting::default(),
            kube: None,
            kubelets: host::Kubelets::default(),
            hosts: Mutex::default(),
            setup,
            subnet,
            dir,
        };
        lab.bootstrap_etcd().await;
        lab.start_api(lab.setup.voters[0]).await;
        lab.install().await;
        // A write in flight when etcd's leader fails is lost, so a test must not strike the leader by chance.
        lab.make_etcd_leader(lab.setup.voters[0]).await;
        lab
    }

    /// A Node and an agent for each voter, and two coordinators, once every Node is bound.
    pub async fn start(setup: Setup) -> Self {
        let mut lab = Self::bare(setup).await;
        lab.start_coordinator("one").await;
        lab.start_coordinator("two").await;
        for node in lab.setup.voters.clone() {
            lab.create_node(node).await;
            lab.start_agent(node, &["--role=control-plane"]).await;
        }
        for node in &lab.setup.voters {
            lab.bound(node).await;
        }
        lab
    }

    /// Two control-plane nodes, an etcd-only node and a worker, with the built-in CA and a small quota.
    /// The coordinators have their defaults, and `--defragment`, which the chart gives by default.
    pub async fn demo() -> Self {
        let setup = Setup {
            etcd: "etcd",
            built_in_ca: true,
            flags: vec!["--defragment"],
            ..Setup::voters(&["cp-1", "cp-2", "etcd-1"]).with_small_quota().with_defaults()
        };
        let mut lab = Self::bare(setup).await;
        lab.start_coordinator("one").await;
        lab.start_coordinator("two").await;
        for (node, role) in
            [("cp-1", "control-plane"), ("cp-2", "control-plane"), ("etcd-1", "etcd-only"), ("worker-1", "worker")]
        {
            lab.create_node(node).await;
            lab.start_agent(node, &["--role", role]).await;
        }
        lab.settled_when("every agent has reported", |status| status.agents.len() == 4).await;
        lab
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A host's address. The first three end in 2, 21 and 22, so that one is a prefix of the others.
    pub fn ip(&self, host: &str) -> IpAddr {
        let mut hosts = self.hosts.lock();
        if !hosts.iter().any(|known| known == host) {
            hosts.push(host.to_owned());
        }
        let at = hosts.iter().position(|known| known == host).unwrap();
        let SocketAddr::V4(first) = self.subnet.local_addr().unwrap() else { unreachable!() };
        let [a, b, c, _] = first.ip().octets();
        IpAddr::from([a, b, c, if at == 0 { 2 } else { u8::try_from(20 + at).unwrap() }])
    }

    pub fn address(&self, host: &str, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip(host), port)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            let members = self.members.values().filter_map(|member| member.process.as_ref());
            members.chain(&self.api_server).for_each(|process| process.show_log(4));
            let is_recorders = |file: &PathBuf| file.file_name().unwrap().to_string_lossy().starts_with("recorder");
            let logs = snapshots::files(self.dir.path())
                .into_iter()
                .filter(|file| file.extension().is_some_and(|end| end == "log"));
            logs.filter(is_recorders).for_each(|log| process::show_log(&log, 20));
            self.agents.values().for_each(|process| process.show_log(8));
            self.coordinators.values().for_each(|process| process.show_log(40));
        }
    }
}

/// For holding thousands of connections.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The command in `docs/runbooks.md` that starts so, for running what people will paste.
pub fn runbook_command(start: &str) -> String {
    let runbooks = fs::read_to_string(repository().join("docs/runbooks.md")).unwrap();
    let mut lines = runbooks.lines().skip_while(|line| !line.starts_with(start));
    let mut command = lines.next().unwrap().to_owned();
    while command.ends_with("&&") {
        command += lines.next().unwrap();
    }
    command
}

/// The same, to the end of its block.
pub fn runbook_block(start: &str) -> String {
    let runbooks = fs::read_to_string(repository().join("docs/runbooks.md")).unwrap();
    let lines = runbooks.lines().skip_while(|line| !line.starts_with(start)).take_while(|line| *line != "```");
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|block| !block.is_empty()).unwrap()
}

/// Replaces a file in one step, and makes its folder if need be.
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
    let (path, draft) = (path.as_ref(), path.as_ref().with_extension("draft"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&draft, contents).unwrap();
    fs::rename(draft, path).unwrap();
    path.to_owned()
}

/// `--name=value`, for a path.
pub fn flag(name: &str, path: impl AsRef<Path>) -> String {
    format!("--{name}={}", path.as_ref().display())
}
