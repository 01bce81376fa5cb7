//! An undelete's side of etcd: what is there now, and the writes.

use std::{collections::BTreeSet, ops::ControlFlow, path::PathBuf, time::Duration};

use futures::{StreamExt, TryStreamExt, future::select_ok, stream};
use muster_backup::object;
use muster_common::{address::Endpoint, names::ClusterId};
use muster_etcd::{Client, EtcdTls, Stored};
use muster_history::{
    Key, Summary, key,
    undelete::{Live, Needs, Object, Present},
};
use serde::{Deserialize, Serialize};

use crate::{
    direct,
    failure::{Exit, Failure, Result},
};

const READS_AT_ONCE: usize = 32;
/// kube-apiserver's default for Events.
const EVENT_LIFETIME: Duration = Duration::from_hours(1);

pub struct Etcd {
    pub endpoints: Vec<Endpoint>,
    pub tls: EtcdTls,
    pub host_root: PathBuf,
    /// The member that answered last. It is dropped after a failure, so that the next call can find another.
    pub client: Option<Client>,
}

#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub cluster: ClusterId,
    pub revision: i64,
    pub kubernetes_uid: Option<String>,
    pub is_full: bool,
    pub is_corrupt: bool,
    /// How far the member's file is from its quota, if that is known.
    pub room: Option<u64>,
}

impl Etcd {
    pub async fn survey(&mut self) -> Result<Survey> {
        self.with_client(async |client| {
            let (position, overview) = (client.position().await?, client.overview().await?);
            Ok(Survey {
                cluster: position.cluster,
                revision: position.revision,
                kubernetes_uid: client.value(object::KUBE_SYSTEM).await?.as_deref().and_then(object::uid),
                is_full: overview.is_full,
                is_corrupt: overview.is_corrupt,
                room: client.quota().await.map(|quota| quota.saturating_sub(overview.database_bytes)),
            })
        })
        .await
    }

    pub async fn look(&mut self, needs: &Needs) -> Result<Live> {
        self.with_client(async |client| {
            let reads = stream::iter(&needs.keys).map(|key| client.stored(key)).buffer_unordered(READS_AT_ONCE);
            let found: Vec<_> = reads.map_ok(|stored| present(&stored?)).try_collect().await?;
            let mut live = Live { objects: found.into_iter().flatten().collect(), ..Live::default() };
            if needs.all_services {
                let keep = |(key, service): (String, Present)| {
                    live.objects.insert(key, service);
                    ControlFlow::Continue(())
                };
                each_in(client, key::SERVICES, keep).await?;
            }
            for (folder, wanted) in &needs.encryptions {
                live.encryptions.insert(folder.clone(), encryptions_in(client, folder, wanted).await?);
            }
            Ok(live)
        })
        .await
    }

    pub async fn create(&mut self, objects: Vec<(String, Object)>) -> Result<bool> {
        let entries = objects.into_iter().map(|(key, object)| (key, object.value)).collect();
        self.with_client(async |client| client.create_all(entries, None).await).await
    }

    /// kube-apiserver reads JSON as well as protobuf.
    pub async fn create_event(&mut self, key: String, json: String) -> Result<()> {
        let in_the_clear = BTreeSet::from([String::new()]);
        let is_created = self.with_client(async |client| {
            // Where the API encrypts Events, one in the clear could make every list of them fail. With no Event to go
            // by, encrypted Namespaces show that it encrypts everything.
            let mut seen = encryptions_in(client, key::EVENTS, &in_the_clear).await?;
            if seen.is_empty() {
                seen = encryptions_in(client, key::NAMESPACES, &in_the_clear).await?;
            }
            let is_readable = seen.is_empty() || seen.is_superset(&in_the_clear);
            Ok(is_readable && client.create_all(vec![(key, json.into())], Some(EVENT_LIFETIME)).await?)
        });
        match is_created.await? {
            true => Ok(()),
            false => Err(Failure::new(
                Exit::Refused,
                "every undelete leaves an Event, and this API encrypts Events, so only it can write one. Nothing was put \
                 back. Give --kubeconfig a file for this cluster",
            )),
        }
    }

    async fn with_client<T>(
        &mut self,
        call: impl AsyncFnOnce(&Client) -> std::result::Result<T, muster_etcd::Error>,
    ) -> Result<T> {
        let client = match self.client.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        let answer = call(&client).await.map_err(|error| Failure::passing(format!("etcd: {error}")))?;
        self.client = Some(client);
        Ok(answer)
    }

    /// The first member to show that it has quorum.
    async fn connect(&self) -> Result<Client> {
        let credentials = direct::credentials_for(&self.endpoints, &self.tls, &self.host_root)?;
        let attempt = async |endpoint: &Endpoint| {
            let connect = async {
                let client = Client::new(endpoint, credentials.clone()).await?;
                client.position().await.map(|_| client)
            };
            connect.await.map_err(|error| {
                Failure::passing(format!("etcd at {endpoint} serves no read ({error}); see `kubectl muster status`"))
            })
        };
        Ok(select_ok(self.endpoints.iter().map(|endpoint| Box::pin(attempt(endpoint)))).await?.0)
    }
}

fn present(stored: &Stored) -> Option<(String, Present)> {
    let key = Key::parse(&stored.key)?;
    Some((key.in_etcd(), Present { created: stored.created, summary: Summary::of(key, &stored.value) }))
}

/// It stops once all that are wanted have been seen, which is nearly always on the first page.
async fn encryptions_in(
    client: &Client,
    folder: &str,
    wanted: &BTreeSet<String>,
) -> std::result::Result<BTreeSet<String>, muster_etcd::Error> {
    let mut seen: BTreeSet<String> = BTreeSet::new();
    let note = |(_, object): (String, Present)| {
        seen.insert(object.summary.encryption);
        if seen.is_superset(wanted) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    each_in(client, folder, note).await.map(|()| seen)
}

async fn each_in(
    client: &Client,
    folder: &str,
    mut visit: impl FnMut((String, Present)) -> ControlFlow<()>,
) -> std::result::Result<(), muster_etcd::Error> {
    let (prefix, mut page): (String, Vec<Stored>) = (key::prefix_of(folder), Vec::new());
    loop {
        page = client.stored_after(&prefix, page.last().map(|last| last.key.as_slice())).await?;
        if page.is_empty() || page.iter().filter_map(present).try_for_each(&mut visit).is_break() {
            return Ok(());
        }
    }
}
