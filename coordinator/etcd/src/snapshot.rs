//! One member's database, as a stream.

use std::time::Duration;

use etcd_client::{GetOptions, SnapshotResponse, SnapshotStreaming};
use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
    text, tls,
};
use muster_plan::store::LEADER_KEY;
use tokio::time::timeout;

use crate::{
    changes::Position,
    client::{Client, Error, header},
};

const STEP: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Currency {
    Proven,
    MayBeBehind,
}

pub struct Snapshot {
    /// The snapshot holds every write up to this revision, and perhaps a few later ones.
    pub revision: i64,
    pub version: String,
    /// The size of the whole stream, including the hash at its end.
    pub size: u64,
    /// The value of the `sample` key that was passed to `open`, if that key exists.
    pub sampled: Option<Vec<u8>>,
    first: Option<SnapshotResponse>,
    stream: SnapshotStreaming,
}

impl Snapshot {
    const HASH_BYTES: usize = 32;

    /// Starts a snapshot on its own connection, so that no probe queues behind the data. Also reads the key `sample`.
    pub async fn open(
        (endpoint, credentials): (&Endpoint, Option<tls::Source>),
        probed: Position,
        currency: Currency,
        sample: &str,
    ) -> Result<Self, Error> {
        let client = Client::new(endpoint, credentials).await?;
        // etcd would give a snapshot without quorum. Only a linearizable read shows that this member has every write.
        if currency == Currency::Proven {
            client.read(LEADER_KEY, GetOptions::new().with_keys_only(), STEP).await?;
        }
        let status = client.status(STEP).await?;
        let header = header(&status)?;
        // A member that has just been wiped may have its old IDs, and a quorum of its own.
        let has_gone_back = currency == Currency::Proven && header.revision() < probed.revision;
        if (ClusterId(header.cluster_id()), MemberId(header.member_id())) != (probed.cluster, probed.member)
            || has_gone_back
        {
            return Err(Error::Failed("it is no longer the member that was probed".to_owned()));
        }
        // A member that cannot serve this read may still give a snapshot.
        let read = client.read(sample, GetOptions::new().with_serializable(), STEP).await.ok();
        let sampled = read.and_then(|read| read.keys.entries.into_values().next()).map(|entry| entry.value);
        let mut stream = client.snapshot(STEP).await?;
        let first = next(&mut stream).await?.ok_or_else(|| Error::Failed("it sent nothing".to_owned()))?;
        Ok(Self {
            revision: header.revision(),
            version: text::excerpt(status.version(), 40),
            size: first.remaining_bytes().saturating_add((first.blob().len() + Self::HASH_BYTES) as u64),
            sampled,
            first: Some(first),
            stream,
        })
    }

    /// The next piece. Reads until the stream closes, because the hash follows the message that says 0 bytes remain.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let message = match self.first.take() {
            Some(first) => Some(first),
            None => next(&mut self.stream).await?,
        };
        Ok(message.map(|message| message.blob().to_vec()))
    }
}

async fn next(stream: &mut SnapshotStreaming) -> Result<Option<SnapshotResponse>, Error> {
    Ok(timeout(LONGEST_SILENCE, stream.message()).await.map_err(|_| Error::Timeout(LONGEST_SILENCE))??)
}
