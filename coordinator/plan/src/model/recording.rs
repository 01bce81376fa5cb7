//! What a recorder has said of the continuous backup that it keeps.

use std::time::Duration;

use muster_common::{names::ClusterId, time::Time};

use super::Saved;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recording {
    pub heard_at: Time,
    /// `None` until the recorder has a base.
    pub cluster: Option<ClusterId>,
    /// Its folder, and the bucket if it has one.
    pub copies: Vec<BackupCopy>,
    /// Its newest base. With a bucket, only one that has got there.
    pub base: Option<Saved>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BackupCopy {
    pub place: String,
    /// The recorder's Node or host, if that is known.
    pub machine: String,
    pub is_in_bucket: bool,
    pub revision: i64,
    /// How long ago the copy was last up to date.
    pub behind: Duration,
    /// When the last base that passed its proof was taken, in Unix seconds.
    pub proven_at: Option<u64>,
    pub has_failed_proof: bool,
    pub problem: Option<String>,
}
