//! muster's own programs in the lab, and its API.

use std::{fs, process::Command, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use muster_common::{
    address::Endpoint,
    tls::{self, Server, Source},
};
use muster_proto::v1::{self, cluster_client::ClusterClient};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tonic::transport::Channel;

use crate::{Lab, NAMESPACE, Output, Process, eventually, flag, pki::Files, process::tool, until, write};

pub const GRPC_PORT: u16 = 29_443;
pub const HTTP_PORT: u16 = 29_442;
const READY_TO_REMOVE: [(&str, &str); 3] =
    [("MUSTER_DEAD_MEMBER_DELAY", "1s"), ("MUSTER_HOLD_LIVE_MEMBERS", "false"), ("MUSTER_REMOVE_ANNOTATION", "true")];

impl Lab {
    pub fn url(&self, coordinator: &str) -> String {
        format!("https://{}", self.address(coordinator, GRPC_PORT))
    }

    /// Settings go in the environment, so that a test's flags override them.
    pub fn coordinator_command(&self, name: &str) -> Command {
        let seeds: Vec<String> = self.setup.voters.iter().map(|node| self.client_url(node)).collect();
        let mut command = self.setup.build.command("muster-coordinator");
        command
            .env("MUSTER_KUBECONFIG", self.kubeconfig("coordinator"))
            .env("MUSTER_NAMESPACE", NAMESPACE)
            .env("MUSTER_IDENTITY", name)
            .env("MUSTER_LISTEN", self.address(name, GRPC_PORT).to_string())
            .env("MUSTER_HTTP_LISTEN", self.address(name, HTTP_PORT).to_string())
            .env("MUSTER_ETCD_ENDPOINTS", seeds.join(","))
            .envs(READY_TO_REMOVE.into_iter().filter(|_| !self.setup.has_defaults))
            .args(&self.setup.flags);
        set_files(&mut command, "ETCD", &self.cluster_ca.issue(&format!("muster-{name}"), &[]));
        if !self.setup.built_in_ca {
            set_files(&mut command, "TLS", &self.muster_ca.identity(&format!("coordinator/{name}"), &[self.ip(name)]));
        }
        command
    }

    pub fn spawn_coordinator(&mut self, name: &str, flags: &[&str]) {
        self.coordinators.remove(name);
        let process =
            Process::spawn(self.coordinator_command(name).args(flags), self.path(format!("coordinator-{name}.log")));
        self.coordinators.insert(name.to_owned(), process);
    }

    pub async fn start_coordinator(&mut self, name: &str) {
        self.start_coordinator_with(name, &[]).await;
    }

    pub async fn start_coordinator_with(&mut self, name: &str, flags: &[&str]) {
        self.spawn_coordinator(name, flags);
        until(&format!("{name} is ready"), async || {
            self.http(name, "/readyz").await.is_some_and(|(code, _)| code == 200)
        })
        .await;
    }

    /// Stops a coordinator with SIGTERM, and demands a clean exit.
    pub async fn stop_coordinator(&mut self, name: &str) {
        let process = self.coordinators.get_mut(name).unwrap();
        process.terminate();
        assert_eq!(process.exit_code().await, Some(0));
        self.coordinators.remove(name);
    }

    pub async fn stop_coordinators(&mut self) {
        while let Some(name) = self.coordinators.keys().next().cloned() {
            self.stop_coordinator(&name).await;
        }
    }

    /// The running coordinator that holds the Lease.
    pub async fn leader(&self) -> String {
        let holder =
            async || self.lease().await?.spec?.holder_identity.filter(|holder| self.coordinators.contains_key(holder));
        eventually("a coordinator leads", holder).await
    }

    pub async fn standby(&self) -> String {
        let leader = self.leader().await;
        self.coordinators.keys().find(|name| **name != leader).unwrap().clone()
    }

    pub fn agent_command(&self, node: &str) -> Command {
        fs::create_dir_all(self.path("empty")).unwrap();
        let mut command = self.setup.build.command("muster-agent");
        command
            .env("NODE_NAME", node)
            .env("MUSTER_COORDINATOR", [self.url("one"), self.url("two")].join(","))
            .env("MUSTER_HOST_ROOT", self.path("empty"))
            .env("MUSTER_DATA_DIR", self.path(node))
            .env("MUSTER_ADDRESS", self.ip(node).to_string());
        if self.setup.built_in_ca {
            command
                .env("MUSTER_TLS_CA", self.path("bundle.crt"))
                .env("MUSTER_TOKEN_FILE", self.path(format!("{node}/token")));
        } else {
            set_files(&mut command, "TLS", &self.muster_ca.identity(&format!("node/{node}"), &[]));
        }
        command
    }

    /// With the built-in CA, the Node must exist and a coordinator must have run.
    pub async fn start_agent(&mut self, node: &str, flags: &[&str]) {
        self.agents.remove(node);
        if self.setup.built_in_ca {
            self.project_token(node).await;
            self.project_bundle().await;
        }
        let process = Process::spawn(self.agent_command(node).args(flags), self.path(format!("agent-{node}.log")));
        self.agents.insert(node.to_owned(), process);
    }

    /// Copies the CA's bundle to where the agents read it, as a kubelet would.
    pub async fn project_bundle(&self) -> String {
        let maps: Api<ConfigMap> = Api::namespaced(self.kube(), NAMESPACE);
        let bundle =
            eventually("the CA is published", async || maps.get("muster-ca").await.ok()?.data?.remove("ca.crt")).await;
        write(self.path("bundle.crt"), &bundle);
        bundle
    }

    /// The machine loses power.
    pub fn kill_node(&mut self, node: &str) {
        self.kill_member(node);
        self.agents.remove(node);
    }

    /// A fresh machine joins as a control-plane node, and is bound.
    pub async fn add_node(&mut self, node: &str) {
        self.join(node).await;
        self.create_node(node).await;
        self.start_agent(node, &["--role=control-plane"]).await;
        self.bound(node).await;
    }

    pub fn channel(&self, coordinator: &str, credentials: Source) -> Channel {
        let server = Server::Coordinator { ping: Duration::from_secs(10) };
        tls::channel(&Endpoint::https(self.address(coordinator, GRPC_PORT)), Some(credentials), server).unwrap()
    }

    /// Files for `operator/tess`. With the built-in CA they come from `kubectl muster credentials`.
    pub async fn operator_files(&self) -> Files {
        if !self.setup.built_in_ca {
            return self.muster_ca.identity("operator/tess", &[]);
        }
        let dir = self.path("operator");
        until("an operator enrols", async || self.cli(&["credentials", &flag("out", &dir)]).await.code == 0).await;
        Files { ca: dir.join("ca.crt"), cert: dir.join("client.crt"), key: dir.join("client.key") }
    }

    pub async fn operator(&self, coordinator: &str) -> ClusterClient<Channel> {
        ClusterClient::new(self.channel(coordinator, self.operator_files().await.load()))
    }

    /// Waits for any replica to give a status in which something holds.
    pub async fn status_when(&self, what: &str, holds: impl Fn(&v1::Status) -> bool) -> v1::Status {
        let credentials = self.operator_files().await.load();
        let clients: Vec<_> =
            self.coordinators.keys().map(|name| ClusterClient::new(self.channel(name, credentials.clone()))).collect();
        let last = LastStatus::default();
        eventually(what, async || {
            let asks = clients
                .iter()
                .map(|client| Box::pin(async { client.clone().get_status(v1::GetStatusRequest::default()).await }));
            let (answer, _) = timeout(Duration::from_secs(5), futures::future::select_ok(asks)).await.ok()?.ok()?;
            let status = answer.into_inner().status;
            last.0.lock().clone_from(&status);
            status.filter(&holds)
        })
        .await
    }

    /// Waits until the leader's view is current and it has nothing left to write.
    pub async fn settled(&self) -> v1::Status {
        self.settled_when("muster settles", |_| true).await
    }

    pub async fn settled_when(&self, what: &str, holds: impl Fn(&v1::Status) -> bool) -> v1::Status {
        self.status_when(what, |status| status.stale.is_empty() && status.planned.is_empty() && holds(status)).await
    }

    /// Waits until a Node's removal is under a hold, and returns the hold.
    pub async fn held(&self, node: &str, reason: &str) -> v1::Hold {
        let find = |status: &v1::Status| {
            let removal = status.removals.iter().find(|removal| removal.node == node)?;
            removal.holds.iter().find(|hold| hold.reason == reason).cloned()
        };
        find(&self.settled_when(&format!("{node} is held by {reason}"), |status| find(status).is_some()).await).unwrap()
    }

    pub async fn finding(&self, kind: &str, node: &str) -> v1::Finding {
        let find = |status: &v1::Status| {
            status.findings.iter().find(|finding| finding.kind == kind && finding.node == node).cloned()
        };
        find(&self.settled_when(&format!("status shows {kind} for `{node}`"), |status| find(status).is_some()).await)
            .unwrap()
    }

    /// `kubectl muster`. With the built-in CA it has only a kubeconfig, and otherwise addresses and files too.
    pub fn cli_command(&self, args: &[&str]) -> Command {
        let mut command = self.setup.build.command("kubectl-muster");
        command.env("KUBECONFIG", self.kubeconfig("admin")).args(args);
        if !self.setup.built_in_ca {
            command.env("MUSTER_COORDINATOR", [self.url("one"), self.url("two")].join(","));
            set_files(
                &mut command,
                "TLS",
                &self.muster_ca.identity(&format!("operator/tess{}", fastrand::u32(..)), &[]),
            );
        }
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        Output::of(&mut self.cli_command(args)).await
    }

    pub async fn grpcurl(&self, coordinator: &str, files: &Files, request: &str, method: &str) -> Output {
        let mut grpcurl = tool("grpcurl");
        grpcurl.args([flag("cacert", &files.ca), flag("cert", &files.cert), flag("key", &files.key)]);
        // Its certificates are made for a port-forward.
        grpcurl.args(self.setup.built_in_ca.then_some("-authority=localhost"));
        grpcurl.args((!request.is_empty()).then(|| format!("-d={request}")));
        Output::of(grpcurl.arg(self.address(coordinator, GRPC_PORT).to_string()).arg(method)).await
    }

    pub async fn http(&self, coordinator: &str, path: &str) -> Option<(u16, String)> {
        get(self.address(coordinator, HTTP_PORT), path).await
    }

    /// The value of one series, such as `muster_holds{reason="NoQuorum"}`.
    pub async fn metric(&self, coordinator: &str, series: &str) -> Option<f64> {
        let (_, text) = self.http(coordinator, "/metrics").await?;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// The sum of a coordinator's series of one metric that have all these labels, such as `service="etcd"`.
    pub async fn total(&self, coordinator: &str, metric: &str, labels: &[&str]) -> f64 {
        total(&self.http(coordinator, "/metrics").await.unwrap().1, metric, labels)
    }
}

pub fn total(page: &str, metric: &str, labels: &[&str]) -> f64 {
    let series = page.lines().filter_map(|line| line.strip_prefix(metric)?.strip_prefix('{')?.rsplit_once(' '));
    let chosen = series.filter(|(all, _)| labels.iter().all(|label| all.contains(label)));
    chosen.map(|(_, value)| value.parse::<f64>().unwrap()).sum()
}

pub async fn get(address: std::net::SocketAddr, path: &str) -> Option<(u16, String)> {
    let mut tcp = TcpStream::connect(address).await.ok()?;
    tcp.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    let mut response: Vec<u8> = Vec::new();
    // etcd's peer port may stay open for seconds after its answer.
    while !is_whole(&response) && tcp.read_buf(&mut response).await.ok()? > 0 {}
    let response = String::from_utf8(response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

fn is_whole(response: &[u8]) -> bool {
    let text = String::from_utf8_lossy(response);
    let Some((head, body)) = text.split_once("\r\n\r\n") else { return false };
    head.lines().any(|line| line.eq_ignore_ascii_case(&format!("content-length: {}", body.len())))
}

fn set_files(command: &mut Command, prefix: &str, files: &Files) {
    for (part, path) in [("CA", &files.ca), ("CERT", &files.cert), ("KEY", &files.key)] {
        command.env(format!("MUSTER_{prefix}_{part}"), path);
    }
}

/// Shown if the wait fails.
#[derive(Default)]
struct LastStatus(Mutex<Option<v1::Status>>);

impl Drop for LastStatus {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- last status\n{:?}", self.0.lock());
        }
    }
}
