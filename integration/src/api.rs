//! The lab's kube-apiserver, and the objects in it.

use std::{fs, path::PathBuf, sync::LazyLock};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Event, Node, ServiceAccount},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use rcgen::{KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, from_value, json};

use crate::{
    FINALIZER, Lab, NAMESPACE, NODE_NAME, Output, Process, etcd::CLIENT_PORT, eventually, flag, process::tool,
    repository, space::had_room, until, write,
};

pub const PORT: u16 = 26_443;
/// Endpoints may not be loopback. This address is published, and never dialled.
pub const ADVERTISED: &str = "198.51.100.1";
pub const ISSUER: &str = "https://kubernetes.default.svc";
/// Signs service-account tokens.
pub static TOKEN_KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap());

/// `helm template`, for the Kubernetes that the labs run.
pub async fn render_chart(args: &[&str]) -> Output {
    let version = Output::of(tool("kube-apiserver").arg("--version")).await.ok();
    let version = format!("--kube-version={}", version.split_whitespace().last().unwrap());
    let mut helm = tool("helm");
    helm.args(["template", "muster", &version, "-n", NAMESPACE]).args(args);
    Output::of(helm.arg(repository().join("deploy/chart"))).await
}

impl Lab {
    /// Starts or restarts kube-apiserver on one node's member.
    pub async fn start_api(&mut self, member: &str) {
        self.spawn_api(member);
        let admin = self.cluster_ca.issue("admin", &[]);
        let path =
            self.write_kubeconfig("admin", PORT, json!({"client-certificate": admin.cert, "client-key": admin.key}));
        let client = client(path).await;
        let ready = || http::Request::get("/readyz").body(Vec::new()).unwrap();
        until("kube-apiserver is ready", async || client.request_text(ready()).await.is_ok()).await;
        self.kube = Some(client);
    }

    pub fn spawn_api(&mut self, member: &str) {
        self.api_server = None;
        self.kubelets.api_node = member.to_owned();
        let files = self.cluster_ca.issue("kube-apiserver", &[self.ip("api")]);
        let key = write(self.path("tokens.key"), TOKEN_KEY.serialize_pem());
        let mut server = tool("kube-apiserver");
        server
            .arg(format!("--etcd-servers=https://{}", self.address(&self.members[member].host, CLIENT_PORT)))
            .args([
                flag("etcd-cafile", &files.ca),
                flag("etcd-certfile", &files.cert),
                flag("etcd-keyfile", &files.key),
            ])
            .args([
                flag("client-ca-file", &files.ca),
                flag("tls-cert-file", &files.cert),
                flag("tls-private-key-file", &files.key),
            ])
            .args([flag("service-account-key-file", &key), flag("service-account-signing-key-file", &key)])
            .args([format!("--service-account-issuer={ISSUER}"), format!("--advertise-address={ADVERTISED}")])
            .args([format!("--bind-address={}", self.ip("api")), format!("--secure-port={PORT}")])
            .args(["--authorization-mode=Node,RBAC", "--service-cluster-ip-range=10.96.0.0/16"])
            .args(&self.setup.api_flags)
            .args(self.setup.own_slices.then_some("--endpoint-reconciler-type=none"));
        // It takes a third less CPU to start. The benchmarks are release builds, and keep the default.
        server.envs(cfg!(debug_assertions).then_some(("GOGC", "400")));
        self.api_server = Some(Process::spawn(&mut server, self.path("kube-apiserver.log")));
    }

    /// Applies the shipped manifests. With no controllers they start nothing, but their RBAC is what is tested.
    pub(crate) async fn install(&mut self) {
        let manifests = repository().join("deploy/manifests/kubeadm");
        self.kubectl(&["create", "--validate=false", "-k", manifests.to_str().unwrap()]).await.ok();
        let token = self.token("muster-coordinator", json!({"expirationSeconds": 86_400})).await;
        if self.setup.proxied {
            self.proxy_api().await;
        }
        self.lay_path(crate::path::API, PORT).await;
        self.write_kubeconfig("coordinator", self.dialled_port(PORT), json!({"token": token}));
        let client = client(self.write_kubeconfig("unproxied", PORT, json!({"token": token}))).await;
        let leases: Api<Lease> = Api::namespaced(client, NAMESPACE);
        until("RBAC applies", async || leases.get_opt("muster").await.is_ok()).await;
    }

    pub fn write_kubeconfig(&self, name: &str, port: u16, user: Value) -> PathBuf {
        let cluster = json!({"server": format!("https://{}", self.address("api", port)), "certificate-authority": self.cluster_ca.path});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
        });
        write(self.kubeconfig(name), config.to_string())
    }

    pub fn kubeconfig(&self, name: &str) -> PathBuf {
        self.path(format!("{name}.kubeconfig"))
    }

    /// As an administrator.
    pub fn kube(&self) -> Client {
        self.kube.clone().unwrap()
    }

    /// How many requests with all these labels, such as `verb="LIST"`, kube-apiserver has finished since it started.
    pub async fn api_requests(&self, labels: &[&str]) -> f64 {
        let page = self.kube().request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
        crate::muster::total(&page, "apiserver_request_total", labels)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        Output::of(
            tool("kubectl").env("KUBECONFIG", self.kubeconfig("admin")).env("HOME", self.path("home")).args(args),
        )
        .await
    }

    /// A token for one of muster's service accounts. `spec` is a TokenRequest's.
    pub async fn token(&self, account: &str, mut spec: Value) -> String {
        spec.as_object_mut().unwrap().entry("audiences").or_insert(json!([]));
        let accounts: Api<ServiceAccount> = Api::namespaced(self.kube(), NAMESPACE);
        let request = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        accounts.create_token_request(account, &PostParams::default(), &request).await.unwrap().status.unwrap().token
    }

    /// Writes the token that a kubelet would project into the agent's Pod on a node.
    pub async fn project_token(&self, node: &str) -> String {
        let name = format!("muster-agent-{:08x}", fastrand::u32(..));
        let spec = json!({"nodeName": node, "serviceAccountName": "muster-agent", "containers": [{"name": "agent", "image": "none"}]});
        let pods: Api<k8s_openapi::api::core::v1::Pod> = Api::namespaced(self.kube(), NAMESPACE);
        let pod = from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        // A member that has just joined replays the log, and raises NOSPACE for a moment if that once filled etcd.
        until("the API takes the agent's Pod", async || had_room(pods.create(&PostParams::default(), &pod).await))
            .await;
        let bound =
            json!({"audiences": ["muster"], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}});
        let token = self.token("muster-agent", bound).await;
        write(self.path(format!("{node}/token")), &token);
        token
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.kube())
    }

    pub async fn create_node(&self, name: &str) {
        self.create_node_at(name, &self.ip(name).to_string(), json!({})).await;
    }

    pub async fn create_node_at(&self, name: &str, address: &str, labels: Value) {
        self.try_create_node(name, address, labels).await.unwrap();
    }

    pub async fn try_create_node(&self, name: &str, address: &str, labels: Value) -> kube::Result<Node> {
        let status =
            json!({"addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}]});
        let node = from_value(json!({"metadata": {"name": name, "labels": labels}, "status": status})).unwrap();
        self.nodes().create(&PostParams::default(), &node).await
    }

    /// It waits for an answer, since etcd 3.4 fails a read that is in flight when its leadership moves.
    pub async fn find_node(&self, name: &str) -> Option<Node> {
        eventually("the API serves a read", async || self.nodes().get_opt(name).await.ok()).await
    }

    pub async fn node(&self, name: &str) -> Node {
        self.find_node(name).await.unwrap()
    }

    /// A merge patch of a Node's metadata.
    pub async fn edit(&self, name: &str, metadata: Value) {
        self.nodes().patch(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await.unwrap();
    }

    pub async fn annotate(&self, name: &str, key: &str, value: &str) {
        self.edit(name, json!({"annotations": {key: value}})).await;
    }

    /// Returns once the deletion has begun.
    pub async fn delete_node(&self, name: &str) {
        self.nodes().delete(name, &DeleteParams::default()).await.unwrap();
    }

    pub async fn node_when(&self, name: &str, what: &str, holds: impl Fn(&Node) -> bool) -> Node {
        eventually(&format!("Node {name} {what}"), async || self.nodes().get(name).await.ok().filter(&holds)).await
    }

    pub async fn gone(&self, name: &str) {
        until(&format!("Node {name} is gone"), async || matches!(self.nodes().get_opt(name).await, Ok(None))).await;
    }

    /// Waits until a Node is marked as the holder of its own member.
    pub async fn bound(&self, name: &str) -> Node {
        let member = &self.members[name].name;
        self.node_when(name, "is bound", |node| {
            has_finalizer(node) && node.annotations().get(NODE_NAME) == Some(member)
        })
        .await
    }

    /// Waits for an Event whose message has `text`.
    pub async fn event(&self, node: &str, reason: &str, text: &str) {
        let events: Api<Event> = Api::namespaced(self.kube(), "default");
        let selector = ListParams::default().fields(&format!("involvedObject.name={node},reason={reason}"));
        let says = |event: &Event| event.message.as_ref().is_some_and(|message| message.contains(text));
        until(&format!("{node} has the Event {reason}"), async || {
            events.list(&selector).await.is_ok_and(|list| list.iter().any(says))
        })
        .await;
    }

    /// Creates or replaces an EndpointSlice of a Service, with its addresses all ready.
    pub async fn slice(&self, (namespace, service): (&str, &str), name: &str, addresses: &[&str]) {
        let family = if addresses.iter().any(|address| address.contains(':')) { "IPv6" } else { "IPv4" };
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": family,
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
            "ports": [{"name": "metrics", "port": 9}, {"name": "https", "port": 6443}],
            "endpoints": addresses.iter().map(|address| json!({"addresses": [address]})).collect::<Vec<_>>(),
        });
        let slices: Api<EndpointSlice> = Api::namespaced(self.kube(), namespace);
        slices.patch(name, &PatchParams::apply("lab").force(), &Patch::Apply(slice)).await.unwrap();
    }

    /// Sets the API's addresses.
    pub async fn serve_api_at(&self, addresses: &[&str]) {
        self.slice(("default", "kubernetes"), "kubernetes", addresses).await;
    }

    pub async fn lease(&self) -> Option<Lease> {
        Api::<Lease>::namespaced(self.kube(), NAMESPACE).get("muster").await.ok()
    }

    /// Waits for the Lease to be written this many times: for showing that time alone changes nothing.
    pub async fn renewals(&self, count: usize) {
        let mut last: Option<String> = None;
        for _ in 0..=count {
            let version =
                async || self.lease().await?.resource_version().filter(|version| Some(version) != last.as_ref());
            last = Some(eventually("the Lease is renewed", version).await);
        }
    }
}

pub fn has_finalizer(node: &Node) -> bool {
    node.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

pub async fn client(kubeconfig: PathBuf) -> Client {
    let file = Kubeconfig::from_yaml(&fs::read_to_string(kubeconfig).unwrap()).unwrap();
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    Client::try_from(config).unwrap()
}
