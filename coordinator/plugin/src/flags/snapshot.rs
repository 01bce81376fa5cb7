//! The command line of `snapshot`.

use std::path::PathBuf;

use muster_backup::{At, Place};
use muster_common::{address::Endpoint, log, names::NodeName};
use muster_etcd::EtcdTls;
use muster_recorder::Schedule;

use super::{Direct, node};

#[derive(Debug, clap::Subcommand)]
pub enum SnapshotCommand {
    /// Take a snapshot, check it and store it
    Save(Save),
    /// Keep a continuous backup: a base on a schedule, and every change between; it needs only etcd, and runs until stopped
    Record(Box<Record>),
    /// Write a snapshot of a recorded moment; it needs no cluster
    Export(Export),
    /// List the snapshots in a folder or a bucket, and the spans that can be restored; it needs no cluster
    List {
        /// A folder or s3://BUCKET/PREFIX
        #[arg(value_name = "DEST")]
        place: Place,
    },
    /// Read every page of a snapshot, or of a whole backup, and prove its log; it needs no cluster
    Verify {
        /// A file or object, or for all that is in it, a folder or s3://BUCKET/PREFIX
        #[arg(value_name = "SOURCE")]
        place: Place,
        #[command(flatten)]
        key: Key,
    },
}

#[derive(Debug, clap::Args)]
pub struct Save {
    /// A new file, a folder or s3://BUCKET/PREFIX; a folder that is not there yet must end in /
    #[arg(value_name = "DEST")]
    pub place: Place,
    /// Afterwards, delete all but this many of this cluster's snapshots there
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub keep: Option<u32>,
    #[command(flatten)]
    pub encryption: Encryption,
    /// The Node on whose own disk DEST lies, so that status can tell when it has gone
    #[arg(long, value_name = "NODE", value_parser = node)]
    pub on_node: Option<NodeName>,
    #[command(flatten)]
    pub direct: Direct,
}

#[derive(Debug, clap::Args)]
pub struct Record {
    /// A folder on this machine
    #[arg(value_name = "DEST")]
    pub place: Place,
    /// When to save a base, in UTC; one is also saved at the start, and after any gap in the changes
    #[arg(long, value_name = "CRON", default_value = "0 */6 * * *")]
    pub schedule: Schedule,
    /// How many bases to keep, with the changes since the oldest
    #[arg(long, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u32).range(1..))]
    pub keep: u32,
    /// For how many earlier days to keep one base each, with no changes
    #[arg(long, value_name = "N", default_value = "0")]
    pub keep_daily: u32,
    /// A bucket to keep a copy in; --encrypt-to then applies to that copy alone
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    pub copy_to: Option<Place>,
    #[command(flatten)]
    pub encryption: Encryption,
    /// The Node on whose own disk DEST lies, for status, and to leave its kubelet room
    #[arg(long, value_name = "NODE", value_parser = node)]
    pub on_node: Option<NodeName>,
    /// Members to record from, in order of preference
    #[arg(long, value_name = "URL,...", value_delimiter = ',', default_value = "https://127.0.0.1:2379")]
    pub etcd_endpoints: Vec<Endpoint>,
    #[command(flatten)]
    pub tls: EtcdTls,
    /// The data folder of the member that is recorded from, so that the coordinator knows how much room its disk has
    #[arg(long, value_name = "DIR")]
    pub etcd_data_dir: Option<PathBuf>,
    /// Where the host's files are; an encrypted backup holds its PKI
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,
    #[command(flatten)]
    pub log: log::Flags,
}

#[derive(Debug, clap::Args)]
pub struct Export {
    /// A folder or s3://BUCKET/PREFIX, or one snapshot in it
    #[arg(value_name = "SOURCE")]
    pub source: Place,
    /// The new file, which is not encrypted
    #[arg(value_name = "FILE")]
    pub file: Place,
    /// A revision, a time, or an age such as 10m; by default the last change that was recorded
    #[arg(long, value_name = "TIME|REVISION")]
    pub at: Option<At>,
    #[command(flatten)]
    pub key: Key,
}

#[derive(Debug, clap::Args)]
pub struct Encryption {
    /// An age public key; may be repeated
    #[arg(long, value_name = "RECIPIENT", value_delimiter = ',')]
    pub encrypt_to: Vec<String>,
    /// Save to a bucket without --encrypt-to, so that whoever can read the bucket can read every Secret
    #[arg(long)]
    pub no_encrypt: bool,
}

#[derive(Debug, clap::Args)]
pub struct Key {
    /// The age identity that opens an encrypted snapshot
    #[arg(long, value_name = "FILE")]
    pub identity: Option<PathBuf>,
}
