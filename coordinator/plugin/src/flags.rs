//! The plugin's command line.

use std::{path::PathBuf, time::Duration};

use muster_backup::{At, Place};
use muster_common::{
    Invalid,
    address::Endpoint,
    flags::duration,
    names::{MemberId, Namespace, NodeName, Program},
    text::tidy,
};
use muster_etcd::EtcdTls;
use muster_plan::Subject;

mod history;
mod snapshot;

pub use history::{History, Reach, Top, Undelete};
pub use snapshot::{Encryption, Export, Key, Record, Save, SnapshotCommand};

pub const OWN_MEMBER: &str = "https://127.0.0.1:2379";

const EXIT_CODES: &str = "Exit codes:
  0  healthy, safe or done           4  refused, or needs approval
  1  could not find out              5  no quorum
  2  wrong usage, or unknown Node    6  timed out
  3  degraded, or held";

/// Looks after etcd: its members, its backup, and the objects that were deleted from it.
#[derive(Debug, clap::Parser)]
#[command(name = "kubectl-muster", bin_name = "kubectl muster", version, after_help = EXIT_CODES)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Kubeconfig to use instead of KUBECONFIG
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Kubeconfig cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Kubeconfig user to use
    #[arg(long, global = true, value_name = "NAME")]
    pub user: Option<String>,
    /// User to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// Group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// UID to impersonate
    #[arg(long, global = true, value_name = "UID", requires = "as_user")]
    pub as_uid: Option<String>,
    /// How long each call to kube-apiserver, and reaching a coordinator, may take; 5s if unset or 0
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration_or_seconds)]
    pub request_timeout: Option<Duration>,
    /// muster's namespace, which by default is looked for; in history, undelete and top, the objects' namespace
    #[arg(short, long, global = true, value_name = "NS")]
    pub namespace: Option<Namespace>,
    /// Output format
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub output: Option<Output>,
    /// When to give up; by default 5m for a change and for wait, 30m for defrag and whatever reads a backup, never for --watch, and otherwise 30s
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Coordinators to call, instead of port-forwarding to their Pods
    #[arg(long, global = true, value_name = "URL,...", value_delimiter = ',', value_parser = Endpoint::parse_https)]
    pub coordinator: Vec<Endpoint>,
    /// CA bundle that the coordinators' certificates chain to
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// An operator's, viewer's or backup certificate, instead of enrolling
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// The kube-apiserver to use instead of the kubeconfig's, which may be on a host that is lost.
    #[arg(skip)]
    pub server: Option<Endpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Wide,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show the cluster's health, and what to do about it
    Status {
        /// Show it again after each change
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// Say whether these Nodes' members could all be removed from etcd safely
    Check {
        /// Say instead whether their machines could be switched off, as for a reboot
        #[arg(long)]
        stop: bool,
        /// Nodes to check, as one set
        #[arg(value_name = "NODE", required_unless_present = "id", value_parser = node)]
        nodes: Vec<NodeName>,
        /// A member to check, by ID; may be repeated
        #[arg(long, value_name = "HEX")]
        id: Vec<MemberId>,
    },
    /// Remove a member from etcd, or approve a removal that is held
    Remove {
        #[command(flatten)]
        target: Target,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// Give a learner that has caught up its vote
    Promote {
        #[command(flatten)]
        target: Target,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// Give a voter's peer URL the address that its node now has
    UpdateAddress {
        /// The member's Node
        #[arg(value_name = "NODE", value_parser = node, required_unless_present = "id")]
        node: Option<NodeName>,
        /// With --direct, the member's ID instead
        #[arg(long, value_name = "HEX", conflicts_with = "node", requires = "direct")]
        id: Option<MemberId>,
        /// With --direct, the new peer URL; the member must answer on that host
        #[arg(long, value_name = "URL", requires = "direct", required_if_eq("direct", "true"))]
        peer_url: Option<Endpoint>,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// Give the free space in etcd's files back, one voter at a time, and end a NOSPACE alarm
    Defrag {
        /// Only this Node's member
        #[arg(value_name = "NODE", value_parser = node)]
        node: Option<NodeName>,
        /// Only the member with this ID
        #[arg(long, value_name = "HEX", conflicts_with = "node")]
        id: Option<MemberId>,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// End a CORRUPT alarm if every voter has the same data, or a NOSPACE alarm if there is any room
    Disarm {
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// Drop etcd's history up to now, if kube-apiserver does not
    Compact {
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// Save, record, export, list and verify backups of etcd
    Snapshot {
        #[command(subcommand)]
        command: SnapshotCommand,
    },
    /// Show what was deleted, or each version of an object
    History(History),
    /// Bring a deleted object back as it was, with all that went with it; it never overwrites
    Undelete(Undelete),
    /// Show what fills etcd, and what writes to it most
    Top(Top),
    /// What those three run in a recorder's Pod
    #[command(hide = true)]
    Relay { protocol: u32 },
    /// After quorum is lost for good, make this kubeadm host a control plane of one; as root
    Recover {
        /// Restore this file, or the latest moment in this folder or s3://BUCKET/PREFIX, instead of this host's member
        #[arg(long, value_name = "SOURCE")]
        snapshot: Option<Place>,
        /// The recorded moment to go back to: a revision, a time, or an age such as 10m
        #[arg(long, value_name = "TIME|REVISION", requires = "snapshot")]
        at: Option<At>,
        #[command(flatten)]
        key: Key,
        #[command(flatten)]
        host: OnHost,
    },
    /// Bring this kubeadm host's wiped, removed or left-behind member back into the cluster; as root
    Rejoin {
        /// Give up this host's cluster, as `recover` made it, and all that was written to it, for the one at --etcd-endpoints
        #[arg(long, requires = "etcd_endpoints")]
        abandon_recovery: bool,
        #[command(flatten)]
        host: OnHost,
    },
    /// Make the cluster that a recovery replaced refuse its kube-apiservers; no data is touched
    Fence {
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
    },
    /// Let that old cluster serve its kube-apiservers again
    Unfence {
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// Cancel pending changes, and keep the members in etcd as they are
    Keep {
        /// The members' Nodes
        #[arg(value_name = "NODE", required_unless_present_any = ["id", "all"], value_parser = node)]
        nodes: Vec<NodeName>,
        /// A member's ID, as status and etcdctl print it; may be repeated
        #[arg(long, value_name = "HEX", conflicts_with = "nodes")]
        id: Vec<MemberId>,
        /// Every member with a change pending
        #[arg(long, conflicts_with_all = ["nodes", "id"])]
        all: bool,
    },
    /// Wait until a condition holds
    #[command(group = clap::ArgGroup::new("condition").required(true).multiple(true))]
    Wait {
        /// Until at least this many voters are healthy
        #[arg(long, value_name = "N", group = "condition", value_parser = clap::value_parser!(u32).range(1..))]
        healthy_voters: Option<u32>,
        /// Until this Node's member has left etcd
        #[arg(long, value_name = "NODE", group = "condition", value_parser = node)]
        removed: Option<NodeName>,
        /// Until this Node's machine could be switched off safely
        #[arg(long, value_name = "NODE", group = "condition", value_parser = node)]
        can_stop: Option<NodeName>,
    },
    /// Switch the drain guard off, or on again; it needs no coordinator
    Guard {
        /// Off lets every drain through
        state: Switch,
    },
    /// Write certificate files for grpcurl
    Credentials {
        /// Folder to write ca.crt, client.crt and client.key in
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Get a certificate that can only read
        #[arg(long)]
        viewer: bool,
        /// Get a certificate that can take snapshots
        #[arg(long, conflicts_with = "viewer")]
        backup: bool,
        /// How long it should last, up to the coordinator's --certificate-lifetime
        #[arg(long, value_name = "DURATION", default_value = "8h", value_parser = duration)]
        ttl: Duration,
    },
    /// Take muster's finalizers off all Nodes, after an uninstall
    Release {
        /// Only list the Nodes
        #[arg(long)]
        dry_run: bool,
    },
    /// Show the versions of this plugin, the coordinators and the agents
    Version {
        /// Only this plugin's
        #[arg(long)]
        client: bool,
    },
    /// Print a completion script for the command kubectl-muster
    Completion { shell: clap_complete::Shell },
}

#[derive(Debug, clap::Args)]
pub struct OnHost {
    /// Only check, and show the plan
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
    /// Other hosts' members, besides those that this host knows of
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub etcd_endpoints: Vec<Endpoint>,
    #[command(flatten)]
    pub tls: EtcdTls,
    /// Where the host's files are
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// The member's Node
    #[arg(value_name = "NODE", value_parser = node)]
    node: Option<NodeName>,
    /// The member's ID, as status and etcdctl print it
    #[arg(long, value_name = "HEX")]
    id: Option<MemberId>,
}

#[derive(Debug, clap::Args)]
pub struct Direct {
    /// Ask etcd alone, for when the API is down; on a control-plane host its certificates are found
    #[arg(long)]
    pub direct: bool,
    /// With --direct, members to start from
    #[arg(long, value_name = "URL,...", value_delimiter = ',', default_value = OWN_MEMBER)]
    pub etcd_endpoints: Vec<Endpoint>,
    #[command(flatten)]
    pub tls: EtcdTls,
    /// With --direct, the coordinator's --program
    #[arg(long, value_name = "P", default_value = "k3s")]
    pub program: Program,
}

/// Flags and their values, quoted for a shell, each after a space.
pub fn as_typed<'a>(flags: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    // Only a NUL cannot be quoted, and no argument can hold one.
    flags.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", shlex::try_quote(&value?).ok()?))).collect()
}

/// The flags that reach an etcd, for [`as_typed`]. An empty list of endpoints is left out.
pub fn etcd_flags(endpoints: &[Endpoint], tls: &EtcdTls) -> [(&'static str, Option<String>); 4] {
    let list = Vec::from_iter(endpoints.iter().map(ToString::to_string)).join(",");
    [
        ("--etcd-endpoints", Some(list).filter(|list| !list.is_empty())),
        ("--etcd-ca", path_as_text(&tls.etcd_ca)),
        ("--etcd-cert", path_as_text(&tls.etcd_cert)),
        ("--etcd-key", path_as_text(&tls.etcd_key)),
    ]
}

pub fn path_as_text(path: &Option<PathBuf>) -> Option<String> {
    path.as_ref().map(|path| path.display().to_string())
}

pub fn subjects(nodes: Vec<NodeName>, ids: Vec<MemberId>) -> Vec<Subject> {
    nodes.into_iter().map(Subject::Node).chain(ids.into_iter().map(Subject::Member)).collect()
}

impl Target {
    pub fn subject(self) -> Subject {
        self.node.map_or(Subject::Member(self.id.unwrap_or_default()), Subject::Node)
    }
}

impl Global {
    pub fn deadline(&self) -> Duration {
        self.request_timeout.filter(|deadline| !deadline.is_zero()).unwrap_or(muster_kube::DEADLINE)
    }

    pub fn wants_json(&self) -> bool {
        self.output == Some(Output::Json)
    }
}

/// Parses a Node's name. It also accepts `node/NAME`, as `kubectl get nodes -o name` prints it.
fn node(typed: &str) -> Result<NodeName, Invalid> {
    let is_kind = |kind: &str| ["node", "nodes", "no"].iter().any(|known| kind.eq_ignore_ascii_case(known));
    tidy(typed).split_once('/').filter(|(kind, _)| is_kind(kind)).map_or(typed, |(_, name)| name).parse()
}

/// Parses a duration. A bare number means seconds, as it does in kubectl.
fn duration_or_seconds(typed: &str) -> Result<Duration, Invalid> {
    tidy(typed).parse::<u16>().map(|seconds| Duration::from_secs(seconds.into())).or_else(|_| duration(typed))
}
