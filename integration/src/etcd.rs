//! The lab's etcd: its members, and what an operator might do to them by hand.

use std::{
    collections::BTreeSet,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, GetOptions, KeyValue, MemberAddOptions};
use muster_common::{
    address::Endpoint,
    tls::{self, Server},
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{Lab, Output, Process, eventually, flag, muster::get, process::tool, until, write};

pub const CLIENT_PORT: u16 = 22_379;
pub const PEER_PORT: u16 = 22_380;
/// Where a proxy stands in front of a port.
pub const PROXY_OFFSET: u16 = 1_000;
const CALL: Duration = Duration::from_secs(3);

pub struct Member {
    /// As k3s makes them: the node's name and a random suffix.
    pub name: String,
    /// Zero until it is in the member list.
    pub id: u64,
    /// Whose address it is at: its node's, unless it has moved.
    pub host: String,
    pub peer_url: String,
    pub peer_listen: SocketAddr,
    pub data: PathBuf,
    pub process: Option<Process>,
    pub client: Client,
    /// It serves a cluster of its own.
    pub is_wiped: bool,
    _proxies: Vec<AbortOnDropHandle<()>>,
}

impl Lab {
    pub(crate) async fn bootstrap_etcd(&mut self) {
        for node in [&self.setup.voters[..], &self.setup.never_started].concat() {
            self.define_member(node, node).await;
        }
        let peers: Vec<String> =
            self.members.values().map(|member| format!("{}={}", member.name, member.peer_url)).collect();
        self.start_members(&self.setup.voters.clone(), &[&format!("--initial-cluster={}", peers.join(","))]).await;
    }

    /// For members that can serve only once the others are up.
    pub async fn start_members(&mut self, nodes: &[&str], flags: &[&str]) {
        nodes.iter().for_each(|node| self.spawn_member(node, flags));
        for node in nodes {
            self.serving(node).await;
        }
    }

    /// Gives a node a fresh member at a host's address, which etcd does not know of yet.
    pub async fn define_member(&mut self, node: &str, host: &str) {
        // Each member's data takes over 100 MB of memory.
        if let Some(Member { process, data, .. }) = self.members.remove(node) {
            drop(process);
            let _ = fs::remove_dir_all(data);
        }
        let name = format!("{node}-{:08x}", fastrand::u32(..));
        let credentials = self.cluster_ca.issue("lab", &[]).load();
        let (listen, peer_listen) = (self.address(host, CLIENT_PORT), self.address(host, PEER_PORT));
        let channel = tls::channel(&Endpoint::https(listen), Some(credentials.clone()), Server::Etcd).unwrap();
        let peer = self.address(host, if self.setup.partitionable { PEER_PORT + PROXY_OFFSET } else { PEER_PORT });
        let mut proxies: Vec<AbortOnDropHandle<()>> = Vec::new();
        if self.setup.proxied {
            proxies.push(self.proxy(host, CLIENT_PORT, credentials).await);
        }
        if self.setup.partitionable {
            proxies.push(self.partition.relay(peer, peer_listen).await);
        }
        self.lay_path(host, CLIENT_PORT).await;
        let member = Member {
            id: 0,
            host: host.to_owned(),
            peer_url: format!("http://{peer}"),
            peer_listen,
            data: self.path(format!("etcd/{name}")),
            process: None,
            client: Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.unwrap(),
            is_wiped: false,
            _proxies: proxies,
            name,
        };
        self.members.insert(node.to_owned(), member);
    }

    /// A client with a new connection.
    pub fn connect(&self, endpoint: Endpoint) -> impl Future<Output = Client> + use<> {
        let channel = tls::channel(&endpoint, Some(self.cluster_ca.issue("lab", &[]).load()), Server::Etcd).unwrap();
        async { Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.unwrap() }
    }

    /// Raises CORRUPT as etcd's own check would, whatever the member's data.
    pub async fn raise_corrupt(&self, node: &str) {
        let mut named = AlarmOptions::new();
        named.with_member(self.members[node].id);
        let raise =
            async || self.healthy().await.alarm(AlarmAction::Activate, AlarmType::Corrupt, Some(named.clone())).await;
        until("etcd takes the alarm", async || matches!(timeout(CALL, raise()).await, Ok(Ok(_)))).await;
    }

    /// The URL that a host's member advertises to clients.
    pub fn client_url(&self, host: &str) -> String {
        format!("https://{}", self.address(host, self.dialled_port(CLIENT_PORT)))
    }

    /// Starts a member from its data, and writes the files that k3s would.
    pub fn spawn_member(&mut self, node: &str, flags: &[&str]) {
        let Member { name, host, peer_url, peer_listen, data, .. } = &self.members[node];
        let files = self.cluster_ca.issue(&format!("etcd-{host}"), &[self.ip(host)]);
        write(self.path(format!("{node}/db/etcd/config")), format!("initial-advertise-peer-urls: {peer_url}\n"));
        write(self.path(format!("{node}/db/etcd/name")), name);
        let mut etcd = self.etcd_program(node);
        etcd.args([
            format!("--name={name}"),
            flag("data-dir", data),
            format!("--initial-advertise-peer-urls={peer_url}"),
        ])
        .arg(format!("--listen-peer-urls=http://{peer_listen}"))
        .arg(format!("--listen-client-urls=https://{}", self.address(host, CLIENT_PORT)))
        .arg(format!("--advertise-client-urls={}", self.client_url(host)))
        .args([flag("trusted-ca-file", &files.ca), flag("cert-file", &files.cert), flag("key-file", &files.key)])
        .args(["--client-cert-auth", "--logger=zap", "--log-level=warn", "--pre-vote"])
        .args(&self.setup.etcd_flags)
        .args(flags);
        let log = self.path(format!("etcd-{node}.log"));
        let member = self.members.get_mut(node).unwrap();
        member.process = None;
        member.process = Some(Process::spawn(&mut etcd, log));
    }

    /// Waits until a member answers a linearizable read, and learns its ID.
    pub async fn serving(&mut self, node: &str) {
        let client = self.etcd(node);
        let what = format!("etcd on {node} serves");
        let id = eventually(&what, async || {
            let response = timeout(CALL, client.kv_client().get("ready", None)).await.ok()?.ok()?;
            Some(response.header()?.member_id())
        });
        self.members.get_mut(node).unwrap().id = id.await;
    }

    pub async fn restart_member(&mut self, node: &str) {
        self.spawn_member(node, &[]);
        self.serving(node).await;
    }

    pub fn kill_member(&mut self, node: &str) {
        self.members.get_mut(node).unwrap().process = None;
    }

    pub fn member(&self, node: &str) -> &Process {
        self.members[node].process.as_ref().unwrap()
    }

    /// Adds a node's member to etcd without starting it. Returns the flag that it must start with.
    pub async fn add_member(&mut self, node: &str, learner: bool) -> String {
        let options = if learner { MemberAddOptions::new().with_is_learner() } else { MemberAddOptions::new() };
        let peer_url = self.members[node].peer_url.clone();
        let is_new = |member: &etcd_client::Member| member.peer_urls() == [peer_url.clone()];
        // etcd refuses until every member has been connected for 5 seconds.
        let listed = eventually("etcd takes the member", async || {
            let mut client = self.healthy().await;
            match timeout(CALL, client.member_add([peer_url.clone()], Some(options.clone()))).await {
                Ok(Ok(added)) => Some(added.member_list().to_vec()),
                // One that timed out may have landed.
                _ => Some(self.listed().await).filter(|listed| listed.iter().any(is_new)),
            }
        });
        let listed = listed.await;
        let id = listed.iter().find(|listed| is_new(listed)).unwrap().id();
        self.peers_learn_of(id, &listed).await;
        let member = self.members.get_mut(node).unwrap();
        member.id = id;
        let peers = listed
            .iter()
            .map(|peer| format!("{}={}", if is_new(peer) { &member.name } else { peer.name() }, peer.peer_urls()[0]));
        format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(","))
    }

    /// `MemberAdd` returns once one member has applied it. The newcomer gets the list from whichever peer answers it
    /// first, and exits if it is not on that list.
    async fn peers_learn_of(&self, id: u64, listed: &[etcd_client::Member]) {
        let is_peer = |member: &Member| listed.iter().any(|peer| peer.peer_urls().contains(&member.peer_url));
        for (node, peer) in self.members.iter().filter(|(_, member)| is_peer(member)) {
            let can_answer =
                || peer.process.as_ref().is_some_and(Process::is_awake) && !self.partition.has_isolated(peer);
            let lists_it = async || {
                let answer = timeout(CALL, get(peer.peer_listen, "/members")).await.ok().flatten();
                answer.is_some_and(|(_, members)| members.contains(&format!("\"id\":{id},")))
            };
            until(&format!("etcd on {node} knows of the new member"), async || !can_answer() || lists_it().await).await;
        }
    }

    /// Joins a fresh voter at a node's address.
    pub async fn join(&mut self, node: &str) {
        self.define_member(node, node).await;
        self.join_as_defined(node).await;
    }

    pub async fn join_as_defined(&mut self, node: &str) {
        let peers = self.add_member(node, false).await;
        self.spawn_member(node, &[&peers, "--initial-cluster-state=existing"]);
        self.serving(node).await;
    }

    pub async fn remove_by_hand(&self, node: &str) {
        let id = self.members[node].id;
        until("etcd removes the member", async || {
            let _ = timeout(CALL, self.healthy().await.member_remove(id)).await;
            !self.has_member(id).await
        })
        .await;
    }

    pub async fn make_etcd_leader(&self, node: &str) {
        let id = self.members[node].id;
        until("etcd's leadership moves", async || {
            let leader = self.healthy().await.status().await.map_or(0, |status| status.leader());
            if let Some(from) = self.members.values().find(|member| member.id == leader && leader != id) {
                let _ = timeout(CALL, from.client.clone().move_leader(id)).await;
            }
            leader == id
        })
        .await;
    }

    pub fn etcd(&self, node: &str) -> Client {
        self.members[node].client.clone()
    }

    /// The first member to answer a linearizable read.
    pub async fn healthy(&self) -> Client {
        eventually("some member has quorum", async || {
            let running = self.members.values().filter(|member| member.process.is_some() && !member.is_wiped);
            let reads = running.map(|member| {
                Box::pin(async { member.client.kv_client().get("ready", None).await.map(|_| member.client.clone()) })
            });
            timeout(CALL, futures::future::select_ok(reads)).await.ok()?.ok().map(|(client, _)| client)
        })
        .await
    }

    pub async fn listed(&self) -> Vec<etcd_client::Member> {
        let list =
            async || Some(timeout(CALL, self.healthy().await.member_list()).await.ok()?.ok()?.members().to_vec());
        eventually("etcd lists its members", list).await
    }

    pub async fn has_member(&self, id: u64) -> bool {
        self.listed().await.iter().any(|member| member.id() == id)
    }

    /// The nodes whose members are in etcd, such as `a b`. A member that the lab has lost track of is `?`.
    pub async fn roll(&self) -> String {
        let node = |id: u64| self.members.iter().find(|(_, member)| member.id == id).map_or("?", |(node, _)| node);
        let nodes: BTreeSet<&str> = self.listed().await.iter().map(|member| node(member.id())).collect();
        nodes.into_iter().collect::<Vec<_>>().join(" ")
    }

    pub async fn roll_becomes(&self, expected: &str) {
        until(&format!("the members are `{expected}`"), async || self.roll().await == expected).await;
    }

    pub fn hex(&self, node: &str) -> String {
        format!("{:x}", self.members[node].id)
    }

    pub async fn keys(&self, prefix: &str) -> Vec<KeyValue> {
        let read = async || {
            timeout(CALL, self.healthy().await.get(prefix, Some(GetOptions::new().with_prefix()))).await.ok()?.ok()
        };
        eventually("etcd serves a read", read).await.take_kvs()
    }

    pub async fn value(&self, key: &str) -> Option<String> {
        self.keys(key).await.first().map(|entry| entry.value_str().unwrap().to_owned())
    }

    /// Waits for a key to hold exactly this JSON list.
    pub async fn list_becomes(&self, key: &str, entries: &[impl ToString]) {
        let expected = format!("{}\n", serde_json::json!(entries.iter().map(ToString::to_string).collect::<Vec<_>>()));
        until(&format!("{key} is {expected}"), async || self.value(key).await.as_ref() == Some(&expected)).await;
    }

    pub async fn put(&self, key: &str, value: &str) {
        until("etcd takes a write", async || {
            matches!(timeout(CALL, self.healthy().await.put(key, value, None)).await, Ok(Ok(_)))
        })
        .await;
    }

    pub async fn snapshot(&self, node: &str) -> PathBuf {
        let mut stream = self.etcd(node).snapshot().await.unwrap();
        let mut bytes: Vec<u8> = Vec::new();
        while let Some(part) = stream.message().await.unwrap() {
            bytes.extend(part.blob());
        }
        write(self.path("snapshot.db"), bytes)
    }

    /// kube-apiserver is restarted, as the manual says: the last write can be undone, and would live on in its cache.
    pub async fn force_new_cluster(&mut self, node: &str) {
        self.api_server = None;
        self.spawn_member(node, &["--force-new-cluster"]);
        self.serving(node).await;
        self.start_api(node).await;
    }

    /// Stops every member, and gives these nodes' the data of a cluster of their own, from a snapshot. It needs etcd 3.4.
    pub async fn restore(&mut self, nodes: &[&str], snapshot: &Path) {
        self.members.values_mut().for_each(|member| member.process = None);
        let members = || nodes.iter().map(|&node| &self.members[node]);
        let peers: Vec<String> = members().map(|member| format!("{}={}", member.name, member.peer_url)).collect();
        for Member { name, peer_url, data, .. } in members() {
            let _ = fs::remove_dir_all(data);
            let mut restore = tool("etcdctl-3.4");
            restore
                .args(["snapshot", "restore"])
                .arg(snapshot)
                .args([flag("data-dir", data), format!("--name={name}")]);
            restore.args([
                format!("--initial-cluster={}", peers.join(",")),
                format!("--initial-advertise-peer-urls={peer_url}"),
            ]);
            Output::of(&mut restore).await.ok();
        }
    }
}
