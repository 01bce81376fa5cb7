//! One probe of one endpoint.

use std::time::Duration;

use etcd_client::{GetOptions, StatusResponse};
use muster_common::{
    clock,
    names::{ClusterId, MemberId},
    text,
};
use muster_plan::{
    Alarm, Details,
    belief::{Answer, Content, Keys, Reading},
    store::PREFIX,
};

use crate::client::{Client, Error};

const DEADLINE: Duration = Duration::from_secs(1);
/// For a member that has already used up the deadline. Status must still be ready within 2 s.
const LAST_LOOK: Duration = Duration::from_millis(250);

/// `list_key` is the one key of muster's that lies outside its prefix.
async fn probe(client: &Client, list_key: &str) -> Result<Answer, Error> {
    let prefix = || GetOptions::new().with_prefix();
    let status = client.status(DEADLINE);
    let proof = async { Ok(content(client, client.read(PREFIX, prefix(), DEADLINE).await?, list_key, DEADLINE).await) };
    let (status, proof): (_, Result<Result<Content, Error>, Error>) = tokio::join!(status, proof);
    let status = status?;
    let (healthy, content, error) = match proof {
        Ok(Ok(content)) => (true, Some(content), None),
        Ok(Err(error)) => (false, None, Some(error)),
        // etcd checks permissions after it has heard from a quorum.
        Err(error @ Error::Denied(_)) => (true, None, Some(error)),
        Err(_) if status.is_learner() => (false, None, None),
        Err(error) => {
            let keys = client.read(PREFIX, prefix().with_serializable(), LAST_LOOK).await;
            let belief = match keys {
                Ok(keys) => content(client, keys, list_key, LAST_LOOK).await.ok(),
                Err(_) => None,
            };
            (false, belief, Some(error))
        }
    };
    let header = status.header().ok_or_else(|| Error::Failed("its status has no header".to_owned()))?;
    let complaint = status.errors().iter().find(|error| alarm(error).is_none()).map(|error| text::excerpt(error, 200));
    Ok(Answer {
        cluster: ClusterId(header.cluster_id()),
        member: MemberId(header.member_id()),
        leader: MemberId(status.leader()),
        healthy,
        alarms: status.errors().iter().filter_map(|error| alarm(error)).collect(),
        details: details(&status, error.map(|error| complaint.unwrap_or(error.to_string()))),
        content,
    })
}

/// The read that gave `keys` is the barrier for these two: etcd 3.4 has no linearizable member list.
async fn content(client: &Client, mut keys: Keys, list_key: &str, deadline: Duration) -> Result<Content, Error> {
    let list = client.read(list_key, GetOptions::new().with_serializable(), deadline);
    let (members, list) = tokio::try_join!(client.members(deadline), list)?;
    keys.entries.extend(list.entries);
    Ok(Content { members, keys })
}

fn details(status: &StatusResponse, error: Option<String>) -> Details {
    Details {
        version: text::excerpt(status.version(), 40),
        db_size: status.db_size().try_into().unwrap_or(0),
        raft_index: status.raft_index(),
        error: error.unwrap_or_default(),
    }
}

/// Status lists alarms as text, such as `memberID:42 alarm:NOSPACE`. Asking for them outright is a raft write.
fn alarm(error: &str) -> Option<(MemberId, Alarm)> {
    let field = |name: &str| error.split_whitespace().find_map(|word| word.strip_prefix(name));
    let member = field("memberID:").and_then(|id| id.parse().ok()).unwrap_or(0);
    Some((MemberId(member), text::excerpt(field("alarm:")?, 20).parse().ok()?))
}

pub async fn read(client: &Client, list_key: &str) -> Reading {
    let started = clock::time();
    let answer = probe(client, list_key).await.map_err(|error| error.to_string());
    Reading { started, finished: clock::time(), answer }
}
