//! Sends each request to where it can be answered: this machine, or a recorder's Pod.

use std::{env, path::Path};

use muster_backup::Place;
use muster_common::address::Endpoint;
use serde::de::DeserializeOwned;

use super::{
    etcd::Etcd,
    pod::{Relay, decode},
    worker::{Backup, OfBackup, OfEtcd, Request, Worker},
};
use crate::{
    direct,
    failure::{Exit, Failure, Result},
    flags::{Global, Reach},
};

/// The chart's default for `snapshots.hostPath`.
const HOST_FOLDER: &str = "/var/lib/muster/snapshots";

pub struct Site<'a> {
    global: &'a Global,
    here: Worker,
    /// It is opened when it is first needed.
    relay: Option<Relay>,
    is_backup_here: bool,
    pub is_etcd_here: bool,
}

impl<'a> Site<'a> {
    pub fn new(global: &'a Global, reach: &Reach) -> Result<Self> {
        let names_etcd = reach.tls.etcd_ca.is_some() || !reach.etcd_endpoints.is_empty();
        let is_etcd_here = reach.direct || names_etcd || is_root_on_a_host_with_no_kubeconfig(global);
        let is_backup_here = is_etcd_here || reach.from.is_some();
        if reach.identity.is_some() && !is_backup_here {
            return Err(Failure::new(
                Exit::Usage,
                "an age key is never sent to the cluster, so --identity needs --from or --direct",
            ));
        }
        if is_etcd_here && reach.from.is_none() && !Path::new(HOST_FOLDER).is_dir() {
            return Err(Failure::new(
                Exit::Usage,
                format!("cannot find {HOST_FOLDER}; run this as root, or give the backup as --from"),
            ));
        }
        let place = reach.from.clone().unwrap_or(Place::Local(HOST_FOLDER.into()));
        let backup = Backup { place, identity: reach.identity.clone(), scratch: env::temp_dir() };
        let own = vec![Endpoint::https(([127, 0, 0, 1], 2379).into())];
        let endpoints = if reach.etcd_endpoints.is_empty() { own } else { reach.etcd_endpoints.clone() };
        let etcd = Etcd { endpoints, tls: reach.tls.clone(), host_root: "/".into(), client: None };
        Ok(Self { global, here: Worker { backup, etcd }, relay: None, is_backup_here, is_etcd_here })
    }

    pub async fn ask_backup<T: DeserializeOwned>(&mut self, request: OfBackup) -> Result<T> {
        self.ask(self.is_backup_here, Request::Backup(request)).await
    }

    pub async fn ask_etcd<T: DeserializeOwned>(&mut self, request: OfEtcd) -> Result<T> {
        self.ask(self.is_etcd_here, Request::Etcd(request)).await
    }

    async fn ask<T: DeserializeOwned>(&mut self, is_here: bool, request: Request) -> Result<T> {
        let answer = match &mut self.relay {
            _ if is_here => self.here.answer(request).await,
            Some(relay) => relay.answer(&request).await,
            none => none.insert(Relay::to_best_recorder(self.global).await?).answer(&request).await,
        };
        decode(&answer?)
    }
}

/// With a kubeconfig the person may mean another cluster than this host's, so then the host is never assumed.
fn is_root_on_a_host_with_no_kubeconfig(global: &Global) -> bool {
    let names_one = [&global.context, &global.cluster].iter().any(|name| name.is_some()) || global.kubeconfig.is_some();
    let has_one = env::var_os("KUBECONFIG").is_some_and(|list| !list.is_empty())
        || env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    !names_one && !has_one && direct::etcd_files(Path::new("/")).is_some()
}
