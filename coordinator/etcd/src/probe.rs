//! One probe of one endpoint.

use std::{pin::pin, time::Duration};

use etcd_client::{GetOptions, StatusResponse};
use muster_common::{
    clock,
    names::{ClusterId, MemberId},
    text,
};
use muster_plan::{
    Alarm, Details, Space,
    belief::{Answer, Content},
    store::{PREFIX, Unreadable},
};
use tokio::{sync::Notify, time::timeout_at};

use crate::client::{Client, Error, Read, header};

/// How long a member has for its first answer. Connecting has a shorter deadline of its own.
const LONGEST: Duration = Duration::from_secs(6);
/// The deadline for one step of a probe, before any allowance for network lag.
const STEP: Duration = Duration::from_secs(1);
/// The deadline for a local read after the linearizable one failed. Short, since status must be ready within 2 s.
const LAST_LOOK: Duration = Duration::from_millis(250);
/// The cap on measured lag. A slower answer was held up by something else, and does not measure the network path.
const LONGEST_LAG: Duration = Duration::from_secs(2);

/// The keys that lie outside muster's prefix.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub list: String,
    /// The Lease's key. `None` if the Lease's namespace is not known.
    pub lease: Option<String>,
}

/// The deadline of one step, for a member whose calls take this long.
pub fn patience(lag: Duration) -> Duration {
    STEP + 2 * lag
}

/// A brief probe reads only the Lease's key. `has_answered` is notified as soon as the member has said who it is.
pub async fn probe(client: &Client, wanted: &Wanted, is_brief: bool, has_answered: &Notify) -> Result<Answer, Error> {
    let started = clock::time();
    // The reads are linearizable, so they prove quorum. They are sent together with Status to save a round trip.
    let mut reads = pin!(linearizable(client, wanted, is_brief));
    let mut status = pin!(client.status(LONGEST));
    let (status, early) = tokio::select! {
        biased;
        status = &mut status => (status?, None),
        reads = &mut reads => (status.await?, Some(reads)),
    };
    has_answered.notify_one();
    // Status needs no quorum, so its time measures the network lag. The reads' deadline allows for that lag.
    let lag = (clock::time() - started).min(LONGEST_LAG);
    let reads = match early {
        Some(reads) => reads,
        None => {
            let deadline = (started + patience(lag)).max(clock::time() + STEP / 2);
            timeout_at(clock::instant(deadline), reads).await.unwrap_or(Err(Error::Timeout(STEP)))
        }
    };

    let header = header(&status)?;
    let mut answer = Answer {
        cluster: ClusterId(header.cluster_id()),
        member: MemberId(header.member_id()),
        lag,
        alarms: status.errors().iter().filter_map(|error| alarm(error)).collect(),
        details: details(&status),
        ..Answer::default()
    };
    let trouble = match reads {
        Ok(reads) => finish(client, wanted, &status, reads, &mut answer).await.err(),
        Err(_) if status.is_learner() => None,
        Err(error) => {
            answer.content = own_copy(client, wanted, LAST_LOOK + 2 * lag).await.ok();
            Some(error)
        }
    };
    let complaint = status.errors().iter().find(|error| alarm(error).is_none()).map(|error| text::excerpt(error, 200));
    answer.details.error = trouble.map(|error| complaint.unwrap_or(error.to_string())).unwrap_or_default();
    Ok(answer)
}

/// The result of each linearizable read. A field is `None` if that read was not made.
struct Reads {
    keys: Option<Result<Read, Unreadable>>,
    lease: Option<Result<Read, Unreadable>>,
}

async fn linearizable(client: &Client, wanted: &Wanted, is_brief: bool) -> Result<Reads, Error> {
    let read = async |key: Option<&str>, options: GetOptions| match key {
        Some(key) => served(client.read(key, options, 2 * LONGEST).await).map(Some),
        None => Ok(None),
    };
    let (keys, lease) = tokio::try_join!(
        read(Some(PREFIX).filter(|_| !is_brief || wanted.lease.is_none()), GetOptions::new().with_prefix()),
        read(wanted.lease.as_deref(), GetOptions::new().with_keys_only()),
    )?;
    Ok(Reads { keys, lease })
}

/// Counts "denied" and "too large" as healthy answers: etcd gives them only after it has heard from a quorum.
fn served(read: Result<Read, Error>) -> Result<Result<Read, Unreadable>, Error> {
    match read {
        Err(Error::Denied(_)) => Ok(Err(Unreadable::Denied)),
        Err(Error::TooLarge(_)) => Ok(Err(Unreadable::TooLarge)),
        other => other.map(Ok),
    }
}

async fn finish(
    client: &Client,
    wanted: &Wanted,
    status: &StatusResponse,
    Reads { keys, lease }: Reads,
    answer: &mut Answer,
) -> Result<(), Error> {
    let lease = lease.and_then(Result::ok);
    let any = keys.iter().flatten().chain(&lease).next();
    // A read that waited through an election was confirmed by another leader than the one that Status named.
    let is_same_term = any.is_none_or(|read| read.raft_term == status.raft_term());
    answer.leader = MemberId(if is_same_term { status.leader() } else { 0 });
    answer.revision = any.map_or(0, |read| read.keys.revision);
    answer.lease = lease.zip(wanted.lease.as_ref()).map(|(read, key)| read.keys.revision_of(key));
    if let Some(keys) = keys {
        answer.content = Some(content(client, wanted, keys, patience(answer.lag)).await?);
    }
    answer.healthy = true;
    Ok(())
}

async fn own_copy(client: &Client, wanted: &Wanted, deadline: Duration) -> Result<Content, Error> {
    let keys = client.read(PREFIX, GetOptions::new().with_prefix().with_serializable(), deadline).await?;
    content(client, wanted, Ok(keys), deadline).await
}

/// Reads the members and the list key locally. The earlier read of `keys` makes these current if it was linearizable,
/// which matters because etcd 3.4 has no linearizable member list.
async fn content(
    client: &Client,
    wanted: &Wanted,
    keys: Result<Read, Unreadable>,
    deadline: Duration,
) -> Result<Content, Error> {
    let list = async { served(client.read(&wanted.list, GetOptions::new().with_serializable(), deadline).await) };
    let (members, list) = tokio::try_join!(client.members(deadline), list)?;
    let keys = keys.map(|Read { mut keys, .. }| {
        keys.entries.extend(list.into_iter().flat_map(|list| list.keys.entries));
        keys
    });
    Ok(Content { members, keys })
}

fn details(status: &StatusResponse) -> Details {
    let bytes = |signed: i64| u64::try_from(signed).unwrap_or(0);
    // Before 3.6 the quota is only on the metrics page.
    let quota = Some(bytes(status.db_size_quota())).filter(|&quota| quota > 0);
    Details {
        version: text::excerpt(status.version(), 40),
        space: Space { size: bytes(status.db_size()), in_use: bytes(status.raft_used_db_size()), quota },
        raft_index: status.raft_index(),
        error: String::new(),
    }
}

/// Parses an alarm from Status text, such as `memberID:42 alarm:NOSPACE`. The Alarm call would cost a raft write.
pub fn alarm(error: &str) -> Option<(MemberId, Alarm)> {
    let field = |name: &str| error.split_whitespace().find_map(|word| word.strip_prefix(name));
    let member = field("memberID:").and_then(|id| id.parse().ok()).unwrap_or(0);
    Some((MemberId(member), text::excerpt(field("alarm:")?, 20).parse().ok()?))
}
