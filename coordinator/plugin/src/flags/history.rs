//! The command lines of `history`, `undelete` and `top`.

use std::path::PathBuf;

use muster_backup::{At, Place};
use muster_common::address::Endpoint;
use muster_etcd::EtcdTls;
use muster_history::Target;

#[derive(Debug, clap::Args)]
pub struct History {
    /// A type as kubectl takes it, or one object; by default all but Leases and Events
    #[arg(value_name = "TYPE[/NAME]")]
    pub target: Option<Target>,
    /// The name, if it does not follow a slash
    #[arg(value_name = "NAME")]
    pub name: Option<String>,
    /// List deletions, each with all that went with it on one line
    #[arg(long)]
    pub deleted: bool,
    /// Look in every namespace; that is the default unless an object is named
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only from this time, age such as 10m, or revision on
    #[arg(long, value_name = "TIME")]
    pub since: Option<At>,
    #[command(flatten)]
    pub reach: Reach,
}

#[derive(Debug, clap::Args)]
pub struct Undelete {
    /// The object, as kubectl takes it
    #[arg(value_name = "TYPE/NAME")]
    pub target: Target,
    /// The name, if it does not follow a slash
    #[arg(value_name = "NAME")]
    pub name: Option<String>,
    /// Take it as it was then, or if it had gone by then, as it last was; by default just before its last deletion
    #[arg(long, value_name = "TIME|REVISION")]
    pub at: Option<At>,
    /// Only show the plan
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub reach: Reach,
}

#[derive(Debug, clap::Args)]
pub struct Top {
    /// Count writes from this time, age such as 10m, or revision on; by default for the last hour
    #[arg(long, value_name = "TIME")]
    pub since: Option<At>,
    #[command(flatten)]
    pub reach: Reach,
}

/// How to reach the backup and etcd. With none of these, both are reached through a recorder's Pod.
#[derive(Debug, clap::Args)]
pub struct Reach {
    /// Read this folder, s3://BUCKET/PREFIX or snapshot, instead of a recorder's folder
    #[arg(long, value_name = "SOURCE")]
    pub from: Option<Place>,
    /// The age identity that opens an encrypted backup
    #[arg(long, value_name = "FILE")]
    pub identity: Option<PathBuf>,
    /// Use this host's folder and etcd, and no recorder's Pod; on a control-plane host etcd's certificates are found
    #[arg(long)]
    pub direct: bool,
    /// With --direct, members to write to; by default https://127.0.0.1:2379
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub etcd_endpoints: Vec<Endpoint>,
    #[command(flatten)]
    pub tls: EtcdTls,
}
