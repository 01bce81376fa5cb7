//! Calls to one etcd member, each with a deadline. etcd-client's balancer is not used: it picks dead members.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, CompactionOptions, Compare, CompareOp, GetOptions, KeyValue,
    MemberAddOptions, ResponseHeader, SnapshotStreaming, StatusResponse, Txn, TxnOp,
};
use muster_common::{
    address::Endpoint,
    calls,
    names::MemberId,
    text,
    tls::{self, Server},
};
use muster_plan::{
    Alarm, Fault, Fingerprint, Member, Outcome,
    belief::{Entry, Keys},
    store::{LEADER_KEY, Revision, Writes},
};
use tokio::time::timeout;
use tonic::{Code, transport::Channel};

const WRITE_DEADLINE: Duration = Duration::from_secs(2);
/// The deadline for the checks before a learner's removal. A slower answer is too old to act on.
const LAST_LOOK: Duration = Duration::from_secs(1);
/// The deadline for a compaction or a defragmentation. etcd carries on past it, and the probes show when it ends.
const LONG_WORK: Duration = Duration::from_secs(30);
const LONG_CHECK: Duration = Duration::from_secs(5);
/// Enough for 8 GiB that are not in memory.
const LONGEST_HASH: Duration = Duration::from_mins(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no answer in {0:?}")]
    Timeout(Duration),
    #[error("no answer in {LONG_WORK:?}")]
    StillRunning,
    #[error("a snapshot is being read from it")]
    SnapshotOpen,
    #[error("{0}")]
    DiskFull(String),
    #[error("{0}")]
    AlreadyCompacted(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    NoSuchMember(String),
    #[error("{0}")]
    AuthIsOff(String),
    #[error("{0}")]
    WrongPassword(String),
    /// The user or role is already there, or has already gone.
    #[error("{0}")]
    AlreadySo(String),
    /// etcd definitely rejected the call, so it cannot take effect later.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

/// etcd's own clients tell its errors apart by their descriptions, as the gRPC codes are too coarse. This is the one
/// place where muster reads them.
impl From<etcd_client::Error> for Error {
    fn from(error: etcd_client::Error) -> Self {
        const REFUSALS: [&str; 7] = [
            "unhealthy cluster",
            "not enough started members",
            "not supported for learner",
            "not leader",
            "can only promote a learner member",
            "Peer URLs already exists",
            "too many learner members",
        ];
        const DENIALS: [&str; 3] = ["permission denied", "user name is empty", "user name not found"];
        let etcd_client::Error::GRpcStatus(status) = error else { return Self::Failed(text::causes(&error)) };
        match tls::describe(&status) {
            said if status.code() == Code::OutOfRange && said.contains("too large") => Self::TooLarge(said),
            said if DENIALS.iter().any(|words| said.contains(words)) => Self::Denied(said),
            said if said.contains("has been compacted") => Self::AlreadyCompacted(said),
            said if said.contains("no space left on device") => Self::DiskFull(said),
            said if said.contains("member not found") => Self::NoSuchMember(said),
            said if said.contains("authentication is not enabled") => Self::AuthIsOff(said),
            said if said.contains("authentication failed") => Self::WrongPassword(said),
            said if said.contains("name already exists") || said.contains("role name not found") => {
                Self::AlreadySo(said)
            }
            said if REFUSALS.iter().any(|words| said.contains(words)) => Self::Refused(said),
            said => Self::Failed(said),
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        let fault = Fault::Outside(error.to_string());
        match error {
            Error::Denied(_) => Self::Refused(Fault::Denied),
            Error::Refused(_) | Error::AlreadyCompacted(_) => Self::Refused(fault),
            Error::AuthIsOff(_) | Error::WrongPassword(_) | Error::AlreadySo(_) => Self::Refused(fault),
            Error::StillRunning => Self::Unknown(Fault::StillRunning),
            Error::SnapshotOpen => Self::Refused(Fault::SnapshotOpen),
            Error::DiskFull(_) => Self::Unknown(Fault::DiskFull),
            // The change may still commit.
            Error::Timeout(_) | Error::TooLarge(_) | Error::NoSuchMember(_) | Error::Failed(_) => Self::Unknown(fault),
        }
    }
}

/// What must still be so for a write to land.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The leader key has this token.
    HasToken(String),
    Unchanged {
        key: String,
        revision: Revision,
    },
    NothingNewer {
        prefix: &'static str,
        revision: Revision,
    },
}

impl From<Condition> for Compare {
    fn from(condition: Condition) -> Self {
        match condition {
            Condition::HasToken(token) => Self::value(LEADER_KEY, CompareOp::Equal, token),
            Condition::Unchanged { key, revision } => Self::mod_revision(key, CompareOp::Equal, revision),
            Condition::NothingNewer { prefix, revision } => {
                Self::mod_revision(prefix, CompareOp::Less, revision + 1).with_prefix()
            }
        }
    }
}

#[derive(Clone)]
pub struct Client {
    pub(crate) grpc: etcd_client::Client,
    /// The same connection, for fetching `/metrics`, which is not gRPC.
    pub(crate) channel: Channel,
    connections: Arc<AtomicU64>,
}

/// The answer to a read.
pub(crate) struct Read {
    pub keys: Keys,
    pub raft_term: u64,
}

impl Client {
    pub async fn new(endpoint: &Endpoint, credentials: Option<tls::Source>) -> Result<Self, Error> {
        let connections: Arc<AtomicU64> = Arc::default();
        let channel = tls::counted_channel(endpoint, credentials, Server::Etcd, connections.clone());
        let channel = channel.map_err(etcd_client::Error::from)?;
        let grpc = etcd_client::Client::from_channel(etcd_client::Channel::Tonic(channel.clone()), None).await;
        Ok(Self { grpc: grpc?, channel, connections })
    }

    /// How many connections it has made. A member can restart so quickly that this is the only sign.
    pub(crate) fn connections(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }

    pub(crate) async fn status(&self, deadline: Duration) -> Result<StatusResponse, Error> {
        call("status", deadline, self.grpc.maintenance_client().status()).await
    }

    /// Reads with a Range call, because a full etcd refuses even a read-only transaction.
    pub(crate) async fn read(&self, key: &str, options: GetOptions, deadline: Duration) -> Result<Read, Error> {
        let response = call("range", deadline, self.grpc.kv_client().get(key, Some(options))).await?;
        let entry = |kv: &KeyValue| {
            (
                String::from_utf8_lossy(kv.key()).into_owned(),
                Entry { value: kv.value().to_vec(), revision: kv.mod_revision() },
            )
        };
        let (revision, raft_term) = response.header().map_or((0, 0), |header| (header.revision(), header.raft_term()));
        Ok(Read { keys: Keys { revision, entries: response.kvs().iter().map(entry).collect() }, raft_term })
    }

    /// This member's local copy of the member list. It may be stale unless a linearizable read came just before.
    pub(crate) async fn members(&self, deadline: Duration) -> Result<BTreeMap<MemberId, Member>, Error> {
        let response = call("member_list", deadline, self.grpc.cluster_client().member_list()).await?;
        let members = response.members().iter().map(|member| Member {
            id: MemberId(member.id()),
            name: member.name().to_owned(),
            peer_urls: member.peer_urls().to_vec(),
            client_urls: member.client_urls().to_vec(),
            learner: member.is_learner(),
            ..Member::default()
        });
        Ok(members.map(|member| (member.id, member)).collect())
    }

    /// Returns the revision of the write, or `None` if a condition failed.
    pub async fn write(&self, conditions: Vec<Condition>, writes: &Writes) -> Result<Option<Revision>, Error> {
        let operations = writes.iter().map(|(key, value)| match value {
            Some(value) => TxnOp::put(key.as_str(), value.as_str(), None),
            None => TxnOp::delete(key.as_str(), None),
        });
        let txn = Txn::new()
            .when(conditions.into_iter().map(Compare::from).collect::<Vec<_>>())
            .and_then(operations.collect::<Vec<_>>());
        let response = call("txn", WRITE_DEADLINE, self.grpc.kv_client().txn(txn)).await?;
        Ok(response.header().map(|header| header.revision()).filter(|_| response.succeeded()))
    }

    /// Transfers raft leadership. This client must be connected to etcd's current leader.
    pub async fn move_leader(&self, to: MemberId) -> Result<(), Error> {
        call("move_leader", WRITE_DEADLINE, self.grpc.maintenance_client().move_leader(to.0)).await.map(drop)
    }

    pub async fn remove(&self, member: MemberId) -> Result<(), Error> {
        match call("member_remove", WRITE_DEADLINE, self.grpc.cluster_client().member_remove(member.0)).await {
            Err(Error::NoSuchMember(_)) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Removes a member if it is still a learner. etcd has no conditional removal, so this checks the member list
    /// first. A promotion can still slip in during the one round trip between the check and the removal.
    pub async fn remove_learner(&self, member: MemberId) -> Result<(), Error> {
        let look = async {
            self.read(LEADER_KEY, GetOptions::new().with_keys_only(), LAST_LOOK).await?;
            self.members(LAST_LOOK).await
        };
        let members = look.await.map_err(|error| Error::Refused(format!("cannot list the members first: {error}")))?;
        match members.get(&member) {
            Some(listed) if !listed.learner => Err(Error::Refused("it has just been promoted".to_owned())),
            _ => self.remove(member).await,
        }
    }

    pub async fn add_learner(&self, peer_url: &Endpoint) -> Result<(), Error> {
        let (mut cluster, options) = (self.grpc.cluster_client(), MemberAddOptions::new().with_is_learner());
        call("member_add", WRITE_DEADLINE, cluster.member_add([peer_url.to_string()], Some(options))).await.map(drop)
    }

    pub(crate) async fn snapshot(&self, deadline: Duration) -> Result<SnapshotStreaming, Error> {
        call("snapshot", deadline, self.grpc.maintenance_client().snapshot()).await
    }

    pub async fn promote(&self, member: MemberId) -> Result<(), Error> {
        call("member_promote", WRITE_DEADLINE, self.grpc.cluster_client().member_promote(member.0)).await.map(drop)
    }

    pub async fn set_peer_url(&self, member: MemberId, url: &Endpoint) -> Result<(), Error> {
        let mut cluster = self.grpc.cluster_client();
        call("member_update", WRITE_DEADLINE, cluster.member_update(member.0, [url.to_string()])).await.map(drop)
    }

    /// Returns once this member has freed the pages, even if another call began the compaction.
    pub(crate) async fn compact(&self, revision: Revision) -> Result<(), Error> {
        let options = Some(CompactionOptions::new().with_physical());
        match long_call("compact", self.grpc.kv_client().compact(revision, options)).await {
            Err(Error::AlreadyCompacted(_)) => Ok(()),
            result => result,
        }
    }

    pub(crate) async fn defragment(&self) -> Result<(), Error> {
        long_call("defragment", self.grpc.maintenance_client().defragment()).await
    }

    /// Returns once the cluster has agreed to compact. Each member then frees its pages in the background.
    pub async fn begin_compaction(&self, revision: Revision) -> Result<(), Error> {
        match call("compact", LONG_CHECK, self.grpc.kv_client().compact(revision, None)).await {
            Err(Error::AlreadyCompacted(_)) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Clears one alarm of one member. `etcdctl alarm disarm` would clear them all.
    pub async fn disarm(&self, owner: MemberId, alarm: &Alarm) -> Result<(), Error> {
        let alarm = match alarm {
            Alarm::NoSpace => AlarmType::Nospace,
            Alarm::Corrupt => AlarmType::Corrupt,
            Alarm::Other(name) => return Err(Error::Refused(format!("muster does not know the alarm {name}"))),
        };
        let (mut maintenance, mut options) = (self.grpc.maintenance_client(), AlarmOptions::new());
        options.with_member(owner.0);
        call("disarm", WRITE_DEADLINE, maintenance.alarm(AlarmAction::Deactivate, alarm, Some(options))).await.map(drop)
    }

    /// Zero stands for the member's present revision. That revision is returned too.
    pub(crate) async fn hash(&self, revision: Revision) -> Result<(Fingerprint, Revision), Error> {
        let answer = call("hash", LONGEST_HASH, self.grpc.maintenance_client().hash_kv(revision)).await?;
        let fingerprint = Fingerprint { hash: answer.hash(), compacted_to: answer.compact_version() };
        Ok((fingerprint, answer.header().map_or(0, ResponseHeader::revision)))
    }
}

pub(crate) fn header(status: &StatusResponse) -> Result<&ResponseHeader, Error> {
    status.header().ok_or_else(|| Error::Failed("its status has no header".to_owned()))
}

async fn long_call<T>(
    name: &'static str,
    work: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<(), Error> {
    match call(name, LONG_WORK, work).await {
        Err(Error::Timeout(_)) => Err(Error::StillRunning),
        result => result.map(drop),
    }
}

pub(crate) async fn call<T>(
    name: &'static str,
    deadline: Duration,
    call: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<T, Error> {
    calls::timed("etcd", name, async { Ok(timeout(deadline, call).await.map_err(|_| Error::Timeout(deadline))??) })
        .await
}
