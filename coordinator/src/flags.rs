//! The coordinator's command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use clap::{Arg, ArgAction, builder::BoolishValueParser};
use muster_common::{
    Invalid,
    address::{Endpoint, parse_socket},
    flags::duration,
    log,
    names::{Namespace, Principal, Program},
};
use muster_etcd::EtcdTls;
use muster_plan::{Mode, Policy};

/// Keeps a Kubernetes cluster's Nodes and its etcd members in step.
#[derive(Debug, clap::Parser)]
#[command(name = "muster-coordinator", version)]
pub struct Flags {
    /// Kubeconfig to use instead of KUBECONFIG or the Pod's service account
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Namespace of the Lease and the built-in CA; by default the Pod's or the kubeconfig's
    #[arg(long, value_name = "NS")]
    pub namespace: Option<Namespace>,
    /// This replica's name in the Lease; by default the host name
    #[arg(long, value_name = "NAME")]
    pub identity: Option<Principal>,
    /// The distribution's name in annotations and keys
    #[arg(long, value_name = "P", default_value = "k3s")]
    pub program: Program,
    /// Where to serve gRPC
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_socket)]
    pub listen: SocketAddr,
    /// Where agents and other replicas reach this one; by default https:// and --listen
    #[arg(long, value_name = "URL", value_parser = Endpoint::parse_https)]
    pub advertise: Option<Endpoint>,
    /// Where to serve /livez, /readyz and /metrics
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_socket)]
    pub http_listen: Option<SocketAddr>,
    /// etcd members to start from; the rest are found
    #[arg(long, value_name = "URL,...", required = true, value_delimiter = ',')]
    pub etcd_endpoints: Vec<Endpoint>,
    #[command(flatten)]
    pub etcd_tls: EtcdTls,
    /// CA bundle that clients' certificates chain to
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_ca: Option<PathBuf>,
    /// This replica's certificate; without it muster runs its own CA
    #[arg(long, value_name = "FILE", requires_all = ["tls_ca", "tls_key"])]
    pub tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Where the built-in CA's Secret is mounted, for starting while the API is down
    #[arg(long, value_name = "DIR", conflicts_with = "tls_cert")]
    pub ca_dir: Option<PathBuf>,
    /// How long the built-in CA's certificates last
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
    pub certificate_lifetime: Duration,
    /// Keep a guard Pod on each voter's Node, so that a drain waits until etcd can spare it; needs the chart's objects
    #[arg(long, switch(false))]
    pub drain_guard: bool,
    /// Evict a standby that shares its Node with another replica, when a control-plane Node has none
    #[arg(long, switch(false))]
    pub spread_replicas: bool,
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub log: log::Flags,
}

#[derive(Debug, clap::Args)]
pub struct PolicyFlags {
    /// enforce; observe, which writes nothing; or release, which uninstalls
    #[arg(long, value_name = "MODE", default_value = "enforce")]
    mode: Mode,
    /// Manage the old node-role.kubernetes.io/master label too
    #[arg(long, switch(true))]
    master_label: bool,
    /// Take the annotation etcd.P.cattle.io/remove as a request for removal, from anyone who may patch the Node
    #[arg(long, switch(false))]
    remove_annotation: bool,
    /// How long a deletion waits if the member answers, so that a batch is seen as one
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    live_member_delay: Duration,
    /// How long a member must have been silent to count as dead; keep it longer than a reboot takes
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    dead_member_delay: Duration,
    /// How long a voter that has failed must be healthy before a live member may go; each relapse doubles it
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    steady_delay: Duration,
    /// Ask for approval before a deletion leaves fewer voters than this
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    min_voters: u8,
    /// Ask for approval before a deletion removes any member that answers
    #[arg(long, switch(true))]
    hold_live_members: bool,
    /// Promote a learner that is ready, and remove one that has stalled
    #[arg(long, switch(false))]
    manage_learners: bool,
    /// How long a learner must have been ready or stalled; keep it longer than any join takes
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = learner_delay)]
    learner_delay: Duration,
    /// Defragment a voter when it is due, and recover from NOSPACE
    #[arg(long, switch(false))]
    defragment: bool,
    /// A smaller database is due only when it is near its quota
    #[arg(long, value_name = "SIZE", default_value = "100MiB", value_parser = size)]
    defragment_min_size: u64,
    /// Call the cluster degraded while it has fewer voters than this; by default 3, once it has had 3
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    expected_voters: Option<u8>,
    /// Call the cluster degraded when the last good snapshot is older than this, or lies only on a node that has gone
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    snapshot_max_age: Option<Duration>,
    /// Expect recorders, and call the cluster degraded when their best folder, or their bucket, is further behind than this
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    backup_max_lag: Option<Duration>,
}

impl From<&PolicyFlags> for Policy {
    fn from(flags: &PolicyFlags) -> Self {
        Self {
            mode: flags.mode,
            master_label: flags.master_label,
            remove_annotation: flags.remove_annotation,
            live_member_delay: flags.live_member_delay,
            dead_member_delay: flags.dead_member_delay,
            steady_delay: flags.steady_delay,
            min_voters: flags.min_voters.into(),
            hold_live_members: flags.hold_live_members,
            manage_learners: flags.manage_learners,
            learner_delay: flags.learner_delay,
            defragment: flags.defragment,
            defragment_min_size: flags.defragment_min_size,
            snapshot_max_age: flags.snapshot_max_age.filter(|age| !age.is_zero()),
            backup_max_lag: flags.backup_max_lag.filter(|lag| !lag.is_zero()),
            expected_voters: flags.expected_voters.map(usize::from),
        }
    }
}

/// A trait, because clap's attributes can only call methods.
trait Switch {
    /// `--flag` and `--flag=false` both work, as in Kubernetes' own programs.
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        self.value_name("BOOL")
            .action(ArgAction::Set)
            .num_args(0..=1)
            .default_value(default.to_string())
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
    }
}

/// Zero looks like a way to switch it off, and would remove every learner as it is added.
fn learner_delay(typed: &str) -> Result<Duration, Invalid> {
    Some(duration(typed)?)
        .filter(|delay| delay.as_secs() >= 1)
        .ok_or_else(|| Invalid::new("delay", typed, "use 1s or more, or --manage-learners=false"))
}

fn size(typed: &str) -> Result<u64, Invalid> {
    let size = typed.trim().parse::<ByteSize>();
    size.map(|size| size.0).map_err(|_| Invalid::new("size", typed, "write it like 100MiB or 1GiB"))
}

fn lifetime(typed: &str) -> Result<Duration, Invalid> {
    Some(duration(typed)?)
        .filter(|lifetime| lifetime.as_secs() >= 5)
        .ok_or_else(|| Invalid::new("lifetime", typed, "use 5s or more"))
}
