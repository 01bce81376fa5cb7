//! A real kubeadm cluster. Each machine is a set of namespaces, on the bridge that `sandbox.sh` made.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command, thread, time::Duration};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use muster_lab::{
    NAMESPACE, Output, Process, api, eventually,
    process::{isolated, tool},
    repository, runbook_command, scratch, wait, write,
};
use serde_json::Value;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

const ENDPOINT: &str = "10.200.0.1:6443";
pub const PATIENCE: Duration = Duration::from_mins(4);
pub const ETCD_FILES: [&str; 3] = [
    "--cacert=/etc/kubernetes/pki/etcd/ca.crt",
    "--cert=/etc/kubernetes/pki/etcd/peer.crt",
    "--key=/etc/kubernetes/pki/etcd/peer.key",
];

/// For the ClusterConfiguration, and the file that it names.
const ENCRYPTION: [&str; 2] = [
    "apiServer:
  extraArgs: [{name: encryption-provider-config, value: /etc/kubernetes/enc/config.yaml}]
  extraVolumes: [{name: enc, hostPath: /etc/kubernetes/enc, mountPath: /etc/kubernetes/enc, pathType: DirectoryOrCreate}]
controllerManager:",
    "apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: lab, secret: bGFiLWxhYi1sYWItbGFiLQ==}]}}]}]",
];

pub struct Cluster {
    machines: BTreeMap<u8, Process>,
    /// The machine that the load balancer sends everything to, and its address.
    backend: watch::Sender<(u8, String)>,
    /// The machines that have left their first addresses.
    moved: BTreeMap<u8, String>,
    version: String,
    encrypts_secrets: bool,
    pub dir: muster_lab::Scratch,
}

pub fn name(number: u8) -> String {
    format!("n{number}")
}

impl Cluster {
    /// One control-plane node. Every machine gets the archives in `images`.
    pub async fn init(images: &[PathBuf], has_load_balancer: bool, encrypts_secrets: bool) -> Self {
        let version = Output::of(tool("kubeadm").args(["version", "-o=short"]))
            .await
            .ok()
            .trim()
            .split(['-', '+'])
            .next()
            .unwrap()
            .to_owned();
        let mut cluster = Self {
            machines: BTreeMap::new(),
            backend: watch::Sender::default(),
            moved: BTreeMap::new(),
            version,
            encrypts_secrets,
            dir: scratch(),
        };
        cluster.backend.send_replace((1, cluster.address(1)));
        tokio::spawn(balance(
            TcpListener::bind(ENDPOINT).await.expect("run this through sandbox.sh"),
            cluster.backend.subscribe(),
        ));
        let folder = cluster.dir.path().join("images");
        images.iter().for_each(|image| drop(write(folder.join(image.file_name().unwrap()), fs::read(image).unwrap())));
        Output::of(script("images.sh").arg(folder).arg(&cluster.version)).await.ok();

        cluster.boot(1).await;
        let config = include_str!("../../../kubeadm/cluster.yaml").replace("VERSION", &cluster.version);
        let config =
            if has_load_balancer { config } else { config.replace(ENDPOINT, &format!("{}:6443", cluster.address(1))) };
        let config = if encrypts_secrets { config.replace("controllerManager:", ENCRYPTION[0]) } else { config };
        cluster.give_encryption_configuration(1).await;
        let config = write(cluster.dir.path().join("cluster.yaml"), config);
        cluster.on(1, &["kubeadm", "init", "--config", config.to_str().unwrap()]).await.ok();
        write(cluster.kubeconfig(), cluster.on(1, &["cat", "/etc/kubernetes/admin.conf"]).await.ok());
        cluster
    }

    pub fn address(&self, number: u8) -> String {
        self.moved.get(&number).cloned().unwrap_or(format!("10.200.0.1{number}"))
    }

    /// A fresh machine joins the control plane.
    pub async fn join(&mut self, number: u8) {
        let join = self.join_command().await;
        self.boot(number).await;
        self.give_encryption_configuration(number).await;
        self.on(number, &["sh", "-c", &format!("{join} --skip-phases=preflight")]).await.ok();
    }

    async fn give_encryption_configuration(&self, number: u8) {
        if self.encrypts_secrets {
            let script = r#"mkdir -p /etc/kubernetes/enc && echo "$0" >/etc/kubernetes/enc/config.yaml"#;
            self.on(number, &["sh", "-c", script, ENCRYPTION[1]]).await.ok();
        }
    }

    /// The command that the runbook's one prints.
    pub async fn join_command(&self) -> String {
        let backend = self.backend.borrow().0;
        let print = runbook_command("key=$(kubeadm certs certificate-key)");
        let printed = self.on(backend, &["env", "KUBECONFIG=/etc/kubernetes/admin.conf", "sh", "-c", &print]).await;
        printed.exits(0).says("--control-plane").stdout.lines().last().unwrap().to_owned()
    }

    /// As a new lease from DHCP would. Nothing on the machine is told.
    pub async fn readdress(&mut self, number: u8, address: &str) {
        self.balance_away_from(number);
        let change = format!(
            "ip address flush dev eth0 && ip address add {address}/24 dev eth0 && ip route add default via 10.200.0.1"
        );
        self.on(number, &["sh", "-c", &change]).await.ok();
        ip(&format!("route replace 10.244.{number}.0/24 via {address}")).await;
        self.moved.insert(number, address.to_owned());
    }

    pub async fn power_off(&mut self, number: u8) {
        // The cable first, so that no connection is closed politely.
        ip(&format!("link delete veth{number}")).await;
        self.machines.remove(&number);
        self.balance_away_from(number);
    }

    /// Its disk stays, for [`Self::restore_power`].
    pub async fn cut_power(&self, number: u8) {
        ip(&format!("link set veth{number} down")).await;
        self.balance_away_from(number);
        // That is every process in the machine's own PID namespace, but its first.
        self.on(number, &["sh", "-c", "kill -KILL -1"]).await.ok();
    }

    pub async fn restore_power(&self, number: u8) {
        ip(&format!("link set veth{number} up")).await;
        self.on(number, &["touch", "/run/power"]).await.ok();
    }

    pub async fn has_healthy_member(&self, number: u8) -> bool {
        self.on(number, &[&["etcdctl", "endpoint", "health"][..], &ETCD_FILES].concat()).await.code == 0
    }

    pub fn balance_away_from(&self, number: u8) {
        if self.backend.borrow().0 == number {
            let other = *self.machines.keys().find(|&&other| other != number).unwrap();
            self.balance_to(other);
        }
    }

    pub fn balance_to(&self, number: u8) {
        self.backend.send_replace((number, self.address(number)));
    }

    pub async fn boot(&mut self, number: u8) {
        let mut unshare = tool("unshare");
        unshare.args(["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        unshare.arg(script("machine.sh").get_program()).arg(number.to_string()).arg(self.dir.path().join("images"));
        let log = write(self.dir.path().join(format!("n{number}.log")), "");
        self.machines.insert(number, Process::spawn(&mut unshare, log));
        let init = eventually("the machine starts", async || self.init_of(number)).await;
        ip(&format!("link add veth{number} address 02:00:00:00:01:0{number} type veth peer name eth0 address 02:00:00:00:00:0{number} netns {init}")).await;
        ip(&format!("link set veth{number} master lab up")).await;
        ip(&format!("route replace 10.244.{number}.0/24 via {}", self.address(number))).await;
        self.machines[&number].logs("booted").await;
    }

    fn init_of(&self, number: u8) -> Option<String> {
        let pid = self.machines[&number].pid().as_raw_pid();
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))
            .ok()?
            .split_whitespace()
            .next()
            .map(str::to_owned)
    }

    pub fn command_on(&self, number: u8, words: &[&str]) -> Command {
        let mut nsenter = tool("nsenter");
        nsenter.args(["--net", "--mount", "--uts", "--pid", "--target", &self.init_of(number).unwrap()]).args(words);
        nsenter
    }

    pub async fn on(&self, number: u8, words: &[&str]) -> Output {
        Output::of(&mut self.command_on(number, words)).await
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("admin.conf")
    }

    /// A program on the administrator's own machine.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = tool(program);
        command.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir.path()).args(args);
        command
    }

    pub async fn run(&self, program: &str, args: &[&str]) -> Output {
        Output::of(&mut self.command(program, args)).await
    }

    /// A new client each time, since the last one's kube-apiserver may have gone.
    async fn client(&self) -> Client {
        api::client(self.kubeconfig()).await
    }

    /// Of one machine's own kube-apiserver.
    pub async fn client_of(&self, number: u8) -> Client {
        let config =
            fs::read_to_string(self.kubeconfig()).unwrap().replace(ENDPOINT, &format!("{}:6443", self.address(number)));
        api::client(write(self.dir.path().join(format!("n{number}.conf")), config)).await
    }

    pub async fn node(&self, number: u8) -> Option<Node> {
        Api::all(self.client().await).get(&name(number)).await.ok()
    }

    /// Less those that have ended. A replacement machine inherits its predecessor's Pods, and its kubelet rejects
    /// them if it starts before the Node has its role label.
    pub async fn pods(&self) -> Vec<Pod> {
        Api::namespaced(self.client().await, NAMESPACE)
            .list(&ListParams::default().fields("status.phase!=Failed,status.phase!=Succeeded"))
            .await
            .map(|list| list.items)
            .unwrap_or_default()
    }

    pub async fn coordinators(&self) -> Vec<Pod> {
        let is_coordinator = |pod: &Pod| pod.name_any().starts_with("muster-coordinator");
        self.pods()
            .await
            .into_iter()
            .filter(|pod| is_coordinator(pod) && pod.metadata.deletion_timestamp.is_none())
            .collect()
    }

    /// The leading coordinator's machine and Pod address.
    pub async fn leader(&self) -> (u8, String) {
        let find = async || {
            let lease: Lease = Api::namespaced(self.client().await, NAMESPACE).get("muster").await.ok()?;
            let pod: Pod =
                Api::namespaced(self.client().await, NAMESPACE).get(&lease.spec?.holder_identity?).await.ok()?;
            Some((pod.spec?.node_name?[1..].parse().ok()?, pod.status?.pod_ip?))
        };
        wait::within(PATIENCE, "a coordinator leads", find).await
    }

    /// On the machine that the load balancer uses.
    pub async fn etcdctl(&self, args: &[&str]) -> Output {
        let backend = self.backend.borrow().0;
        self.on(backend, &[&["etcdctl"], args, &ETCD_FILES].concat()).await
    }

    pub async fn revision(&self) -> i64 {
        self.etcdctl(&["get", "any", "-w=json"]).await.exits(0).json()["header"]["revision"].as_i64().unwrap()
    }

    /// The names in etcd's own member list.
    pub async fn members(&self) -> String {
        let list: Value = self.etcdctl(&["member", "list", "-w=json"]).await.exits(0).json();
        let mut names: Vec<&str> =
            list["members"].as_array().unwrap().iter().map(|member| member["name"].as_str().unwrap_or("?")).collect();
        names.sort_unstable();
        names.join(" ")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let _ = self
            .command("kubectl", &["get", "nodes,pods", "-n", NAMESPACE, "-o=wide", "--request-timeout=5s"])
            .status();
        let _ = self.command("kubectl", &["muster", "status", "-o=wide", "--timeout=10s"]).status();
        for (&number, machine) in &self.machines {
            machine.show_log(10);
            let logs = "tail -n 5 /var/log/kubelet.log; \
                for log in /var/log/pods/muster-system_*/*/*.log; do echo $log; grep -v identity=viewer $log | tail -n 25; done";
            let _ = self.command_on(number, &["sh", "-c", &format!("({logs}) | cut -c 1-400")]).status();
        }
    }
}

fn script(name: &str) -> Command {
    isolated(&repository().join("integration/kubeadm").join(name))
}

async fn ip(line: &str) {
    Output::of(tool("ip").args(line.split(' '))).await.ok();
}

async fn balance(listener: TcpListener, backend: watch::Receiver<(u8, String)>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let mut backend = backend.clone();
        let to = backend.borrow_and_update().1.clone();
        tokio::spawn(async move {
            let relay = async { copy_bidirectional(&mut near, &mut TcpStream::connect((to, 6443)).await?).await };
            tokio::select! { _ = relay => {}, _ = backend.changed() => {} }
        });
    }
}
