//! A folder for each host, as kubeadm leaves one, for `recover` and `rejoin` to work on with `--host-root`.
//!
//! There is no kubelet here. While one of those commands runs, the lab stops and starts its real etcd and kube-apiserver
//! as their manifests go and come back.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::PathBuf, process::Command, time::Duration};

use muster_common::yaml;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{Lab, Output, Process, flag, process::which, until, write};

/// The settings that are passed on to etcd. The lab gives it the rest itself.
const PASSED_ON: [&str; 2] = ["initial-cluster", "initial-cluster-state"];
const PACE: Duration = Duration::from_millis(50);
/// How long a kubelet waits for a static Pod before it kills it.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Kubelets {
    /// The host that the one kube-apiserver belongs to.
    pub api_node: String,
    /// The manifests that were last seen to be away.
    parked: BTreeSet<PathBuf>,
}

impl Lab {
    pub fn root(&self, node: &str) -> PathBuf {
        self.path(format!("root-{node}"))
    }

    pub fn manifest(&self, node: &str, program: &str) -> PathBuf {
        self.root(node).join(format!("etc/kubernetes/manifests/{program}.yaml"))
    }

    /// Writes a host's files for its present member. As after `kubeadm upgrade`, they name no other host.
    /// `/pki` in etcd's container is the folder of the lab's certificates, and `/logs` is `logs` in the host's folder.
    pub fn furnish(&self, node: &str, more_flags: &[&str]) -> PathBuf {
        let (root, member) = (self.root(node), &self.members[node]);
        let flags = [
            format!("--name={}", member.name),
            "--data-dir=/var/lib/etcd".to_owned(),
            format!("--initial-advertise-peer-urls={}", member.peer_url),
            format!("--advertise-client-urls={}", self.client_url(&member.host)),
            format!("--cert-file=/pki/etcd-{}.crt", member.host),
        ];
        let pod = |name: &str, command: &[String], args: &[&str]| {
            let folders = [("data", "/var/lib/etcd"), ("pki", "/pki"), ("logs", "/logs")];
            json!({"metadata": {"name": name}, "spec": {
                "containers": [{
                    "name": name, "image": format!("localhost/{name}:3.5.16-0"), "command": command, "args": args,
                    "volumeMounts": folders.map(|(name, inside)| json!({"name": name, "mountPath": inside})),
                }],
                "volumes": folders.map(|(name, _)| json!({"name": name, "hostPath": {"path": format!("/{name}")}})),
            }})
        };
        write(self.manifest(node, "etcd"), pod("etcd", &flags, more_flags).to_string());
        let api_flags = ["--etcd-certfile=/pki/kube-apiserver.crt".to_owned()];
        write(self.manifest(node, "kube-apiserver"), pod("kube-apiserver", &api_flags, &[]).to_string());
        write(self.manifest(node, "kube-scheduler"), pod("kube-scheduler", &[], &[]).to_string());
        fs::create_dir_all(root.join("bin")).unwrap();
        let links = [
            (member.data.clone(), "data"),
            (self.cluster_ca.path.with_file_name(""), "pki"),
            (which("etcdutl-3.5"), "bin/etcdutl"),
            (which("etcd-3.5"), "bin/etcd"),
        ];
        for (target, name) in links {
            let _ = fs::remove_file(root.join(name));
            symlink(target, root.join(name)).unwrap();
        }
        root
    }

    pub fn host_command(&self, node: &str, words: &[&str]) -> Command {
        let root = if self.root(node).exists() { self.root(node) } else { self.furnish(node, &[]) };
        let mut command = self.cli_command(words);
        command.args([flag("host-root", &root), flag("kubeconfig", self.kubeconfig("admin"))]);
        // A run that goes wrong would otherwise wait for half an hour.
        command.env("MUSTER_TIMEOUT", "2m").env("PATH", root.join("bin"));
        command.args(self.cluster_ca.issue("host", &[]).flags("etcd"));
        command
    }

    /// Runs a command on a host to its end.
    pub async fn on_host(&mut self, node: &str, words: &[&str]) -> Output {
        let mut command = self.host_command(node, words);
        let mut output = std::pin::pin!(Output::of(&mut command));
        loop {
            tokio::select! {
                output = &mut output => {
                    self.follow_manifests(node).await;
                    return output;
                }
                () = sleep(PACE) => self.follow_manifests(node).await,
            }
        }
    }

    /// Kills it as soon as it has said this, and returns all that it said. The kubelet has not seen its last moves.
    pub async fn on_host_until(&mut self, node: &str, words: &[&str], text: &str) -> String {
        let log = self.path(format!("run-{:08x}.log", fastrand::u32(..)));
        let mut run = Process::spawn(&mut self.host_command(node, words), log);
        loop {
            let is_running = run.is_running();
            if run.log().contains(text) {
                return run.kill();
            }
            assert!(is_running, "it ended before `{text}`:\n{}", run.log());
            self.follow_manifests(node).await;
            sleep(PACE / 25).await;
        }
    }

    /// As the host's kubelet would.
    pub async fn follow_manifests(&mut self, node: &str) {
        let mut has_changed = |program: &str| {
            let path = self.manifest(node, program);
            let is_there = path.exists();
            let has_changed =
                if is_there { self.kubelets.parked.remove(&path) } else { self.kubelets.parked.insert(path) };
            has_changed.then_some(is_there)
        };
        let (api, etcd) = (has_changed("kube-apiserver"), has_changed("etcd"));
        if api == Some(false) && self.kubelets.api_node == node {
            self.api_server = None;
        }
        match etcd {
            Some(true) => self.start_from_manifest(node),
            Some(false)
                if let Some(mut process) = self.members.get_mut(node).unwrap().process.take()
                    && process.is_running() =>
            {
                process.terminate();
                // etcd sometimes hangs in its shutdown. Dropping the process kills it.
                let _ = timeout(GRACE_PERIOD, until("etcd has stopped", async || !process.is_running())).await;
            }
            _ => {}
        }
        if api == Some(true) && self.api_server.is_none() {
            self.spawn_api(node);
        }
    }

    /// Starts a host's etcd, as its manifest or the file that this names has it.
    pub fn start_from_manifest(&mut self, node: &str) {
        let read = |path: PathBuf| yaml::parse::<Value>(&fs::read_to_string(path).unwrap()).unwrap().unwrap();
        let args = read(self.manifest(node, "etcd"))["spec"]["containers"][0]["args"].clone();
        let pairs =
            args.as_array().unwrap().iter().filter_map(|word| word.as_str()?.strip_prefix("--")?.split_once('='));
        let mut settings: Value = pairs.collect();
        let on_host = |inside: &Value| Some(self.root(node).join(inside.as_str()?.trim_start_matches('/')));
        if let Some(file) = on_host(&settings["config-file"]) {
            settings = read(file);
        }
        let passed_on = PASSED_ON.into_iter().filter_map(|name| Some(format!("--{name}={}", settings[name].as_str()?)));
        let flags: Vec<String> = passed_on.chain(on_host(&settings["wal-dir"]).map(|it| flag("wal-dir", it))).collect();
        self.spawn_member(node, &flags.iter().map(String::as_str).collect::<Vec<_>>());
        self.members.get_mut(node).unwrap().is_wiped = false;
    }

    /// The hosts lose power at once, and the API goes with them.
    pub fn cut_power(&mut self, nodes: &[&str]) {
        nodes.iter().for_each(|node| self.member(node).pause());
        nodes.iter().for_each(|node| self.kill_member(node));
        self.api_server = None;
    }

    /// Runs `recover` to its end, and returns the command that it prints for the other hosts, less `kubectl muster`.
    pub async fn recover(&mut self, node: &str, flags: &[&str]) -> Vec<String> {
        let done = self.on_host(node, &[&["recover", "--yes", "-o=json"], flags].concat()).await.exits(0).json();
        self.serving(node).await;
        assert_eq!(done["memberId"], self.hex(node));
        done["rejoin"].as_str().unwrap().split(' ').skip(2).chain(["--yes"]).map(str::to_owned).collect()
    }

    pub async fn rejoin(&mut self, node: &str, printed: &[String]) {
        self.on_host(node, &printed.iter().map(String::as_str).collect::<Vec<_>>())
            .await
            .exits(0)
            .says("is back as the voter");
        self.serving(node).await;
    }

    /// Whether a member takes a write with kube-apiserver's own certificate. Nothing if it has no quorum.
    pub async fn serves_its_api(&self, node: &str) -> Option<bool> {
        let files = self.cluster_ca.issue("kube-apiserver", &[self.ip("api")]);
        let endpoint = self.client_url(node).parse().unwrap();
        let channel =
            muster_common::tls::channel(&endpoint, Some(files.load()), muster_common::tls::Server::Etcd).unwrap();
        let mut etcd = etcd_client::Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.unwrap();
        match tokio::time::timeout(Duration::from_secs(2), etcd.put("/registry/probe", "", None)).await.ok()? {
            Ok(_) => Some(true),
            Err(error) => {
                ["permission denied", "user name"].iter().any(|it| error.to_string().contains(it)).then_some(false)
            }
        }
    }
}
