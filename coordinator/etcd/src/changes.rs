//! A watch on every key, and the other reads that the recorder makes. None of them writes to etcd.
//!
//! etcd-client's own watch is not used. It does not say whether a message is a fragment, which is the only way to know
//! that a large transaction is complete.

use std::time::Duration;

use etcd_client::GetOptions;
use futures::{StreamExt, stream};
use http::uri::PathAndQuery;
use muster_common::names::{ClusterId, MemberId};
use muster_plan::{Alarm, Cluster, store::LEADER_KEY};
use prost::Message;
use tonic::{Request, Streaming, client::Grpc, metadata::MetadataValue};
use tonic_prost::ProstCodec;

use crate::{
    client::{Client, Error, call, header},
    probe,
};

/// Longer than an election. It is also how long a member can wait to be defragmented behind a base that is being saved.
const DEADLINE: Duration = Duration::from_secs(3);
/// etcd cuts its messages at `--max-request-bytes`, which it advises to keep under 10 MiB.
const LARGEST_MESSAGE: usize = 32 << 20;

/// Which etcd has answered, and how far it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub revision: i64,
}

pub struct Overview {
    pub database_bytes: u64,
    pub is_corrupt: bool,
    pub is_full: bool,
    /// Every member's.
    pub client_urls: Vec<String>,
    /// How many members have a lower ID than this one.
    pub rank: usize,
}

pub struct Changes(Streaming<Events>);

/// One message of a watch: the parts of etcd's `WatchResponse` that are needed.
#[derive(Message)]
pub struct Events {
    #[prost(bool, tag = "4")]
    is_cancelled: bool,
    /// If it is not zero, the changes that were asked for have been compacted away, and the watch has ended.
    #[prost(int64, tag = "5")]
    pub compacted_at: i64,
    #[prost(string, tag = "6")]
    cancel_reason: String,
    /// The last event's revision may go on in the next message.
    #[prost(bool, tag = "7")]
    pub is_fragment: bool,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

#[derive(Message)]
pub struct Event {
    /// In etcd this is an enum, whose only values are PUT, 0, and DELETE, 1.
    #[prost(bool, tag = "1")]
    pub is_deletion: bool,
    /// An encoded `mvccpb.KeyValue`.
    #[prost(bytes = "vec", tag = "2")]
    pub key_value: Vec<u8>,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    create: Option<CreateRequest>,
}

#[derive(Message)]
struct CreateRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    start_revision: i64,
    #[prost(bool, tag = "8")]
    may_fragment: bool,
}

impl Position {
    /// Where a probe has found a member.
    pub fn of(cluster: &Cluster, member: MemberId) -> Self {
        Self { cluster: cluster.id, member, revision: cluster.revision }
    }
}

impl Client {
    /// A linearizable read, so only a member with quorum answers, and the revision is the whole cluster's.
    pub async fn position(&self) -> Result<Position, Error> {
        let (mut kv, options) = (self.grpc.kv_client(), GetOptions::new().with_count_only());
        let response = call("range", DEADLINE, kv.get(LEADER_KEY, Some(options))).await?;
        let header = response.header().ok_or_else(|| Error::Failed("its answer has no header".to_owned()))?;
        let (cluster, member) = (ClusterId(header.cluster_id()), MemberId(header.member_id()));
        Ok(Position { cluster, member, revision: header.revision() })
    }

    pub async fn overview(&self) -> Result<Overview, Error> {
        let (status, members) = (self.status(DEADLINE).await?, self.members(DEADLINE).await?);
        let own = MemberId(header(&status)?.member_id());
        let has = |wanted: Alarm| status.errors().iter().filter_map(|it| probe::alarm(it)).any(|(_, it)| it == wanted);
        Ok(Overview {
            database_bytes: status.db_size().unsigned_abs(),
            is_corrupt: has(Alarm::Corrupt),
            is_full: has(Alarm::NoSpace),
            client_urls: members.values().flat_map(|member| member.client_urls.clone()).collect(),
            rank: members.range(..own).count(),
        })
    }

    pub async fn value(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let read = self.read(key, GetOptions::new(), DEADLINE).await?;
        Ok(read.keys.entries.into_values().next().map(|entry| entry.value))
    }

    /// The seconds that a lease was granted for. `None` if it has ended.
    pub async fn lease_ttl(&self, id: i64) -> Result<Option<i64>, Error> {
        let answer = call("lease_ttl", DEADLINE, self.grpc.lease_client().time_to_live(id, None)).await?;
        Ok(Some(answer.granted_ttl()).filter(|&ttl| ttl > 0))
    }

    /// Every change from this revision on.
    pub async fn changes(&self, start_revision: i64) -> Result<Changes, Error> {
        let create = CreateRequest { key: vec![0], range_end: vec![0], start_revision, may_fragment: true };
        let mut request = Request::new(stream::iter([WatchRequest { create: Some(create) }]).chain(stream::pending()));
        // Otherwise a member that has lost its leader would keep the watch open, and silent.
        request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(LARGEST_MESSAGE);
        let open = async {
            grpc.ready().await?;
            let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            Ok(grpc.streaming(request, path, ProstCodec::default()).await?)
        };
        Ok(Changes(call("watch", DEADLINE, open).await?.into_inner()))
    }
}

impl Changes {
    /// It has no deadline, as etcd may be quiet for long. Compare with [`Client::position`] to tell quiet from stuck.
    pub async fn next(&mut self) -> Result<Events, Error> {
        match self.0.message().await.map_err(etcd_client::Error::from)? {
            Some(events) if !events.is_cancelled || events.compacted_at != 0 => Ok(events),
            Some(events) => Err(Error::Failed(format!("it cancelled the watch: {}", events.cancel_reason))),
            None => Err(Error::Failed("it ended the watch".to_owned())),
        }
    }
}
