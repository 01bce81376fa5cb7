//! Watches that start over, from a fresh list, after any trouble.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event, watcher},
};
use muster_common::retry::Retry;
use muster_kube::Error;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

const PAGE_DEADLINE: Duration = Duration::from_secs(30);
/// A list that works proves little if the watch after it fails, so the backoff resets only after this long.
const SETTLED: Duration = Duration::from_secs(5);
/// A page is held in memory whole, and a Node with its images can take 20 KB.
const PAGE_SIZE: u32 = 100;

pub enum Update<K> {
    Event(Event<K>),
    /// What was seen may be out of date until the next `InitDone`.
    Lost(String),
}

pub trait Watched: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

pub(super) async fn forever<K: Watched>(
    mut clients: watch::Receiver<Client>,
    what: &str,
    api: impl Fn(Client) -> Api<K>,
    config: watcher::Config,
    mut take: impl FnMut(Update<K>),
) {
    let mut retry = Retry::new(format!("watch {what}"), Duration::from_millis(100), Duration::from_secs(2));
    loop {
        let api = api(clients.borrow_and_update().clone());
        let attempt = async {
            let error = until_error(api, config.clone(), &mut take, &mut retry).await;
            take(Update::Lost(error.to_string()));
            sleep(retry.failed(error).pause()).await;
        };
        tokio::select! {
            () = attempt => {}
            _ = clients.changed() => take(Update::Lost("reconnecting to kube-apiserver".to_owned())),
        }
    }
}

async fn until_error<K: Watched>(
    api: Api<K>,
    config: watcher::Config,
    take: &mut impl FnMut(Update<K>),
    retry: &mut Retry,
) -> Error {
    let mut events = pin!(watcher(api, config.page_size(PAGE_SIZE)));
    let mut listed = false;
    loop {
        match timeout(if listed { SETTLED } else { PAGE_DEADLINE }, events.next()).await {
            Ok(Some(Ok(event))) => {
                if listed {
                    retry.succeeded();
                }
                listed |= matches!(event, Event::InitDone);
                take(Update::Event(event));
            }
            Ok(Some(Err(error))) => return error.into(),
            Err(_) if listed => retry.succeeded(),
            Err(_) | Ok(None) => return Error::NoAnswer("kube-apiserver did not answer a list".to_owned()),
        }
    }
}
