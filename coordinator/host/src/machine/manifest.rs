//! What the manifests say of this host's member and its kube-apiserver, and the one edit that a join makes to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use muster_common::{
    address::Endpoint,
    launch::{self, Launch},
    names::MemberName,
    pod::{NodeFacts, Pod},
    yaml,
};
use serde_json::Value;

const CONFIGURATION_FLAGS: [&str; 5] = [
    "encryption-provider-config",
    "audit-policy-file",
    "admission-control-config-file",
    "authentication-config",
    "authorization-config",
];

const SECONDS_TO_CATCH_UP: u64 = 3600;

#[derive(Clone, Debug)]
pub struct Etcd {
    pub name: MemberName,
    pub peer_url: Endpoint,
    pub client_url: Endpoint,
    /// These four are paths on the host.
    pub data_dir: PathBuf,
    pub wal_dir: Option<PathBuf>,
    pub config_file: Option<PathBuf>,
    pub certificates: Vec<PathBuf>,
    /// The data folder as its container sees it.
    pub data_dir_inside: PathBuf,
    pub image: String,
    /// The peer URLs in `--initial-cluster`.
    pub first_peers: Vec<Endpoint>,
}

/// What is needed of kube-apiserver's manifest. Its paths are on the host.
pub struct ApiServer {
    pub launch: Launch,
    pub etcd_certificate: Option<PathBuf>,
    pub serving_certificate: Option<PathBuf>,
    /// The files that it cannot start without, and that kubeadm does not make.
    pub configuration_files: Vec<PathBuf>,
}

impl Etcd {
    /// `read_file` is given the host's path of a `--config-file`.
    pub fn read(text: &str, read_file: impl Fn(&Path) -> anyhow::Result<String>) -> anyhow::Result<Self> {
        let pod: Pod = yaml::parse(text)?.context("it is empty")?;
        let (_, etcd) = pod.container("etcd").context("it has no container")?;
        let started = pod.launch(etcd, &NodeFacts::default());
        // Refuse a shell script, because `rejoin` could not add its flags to one.
        if started.is_scripted {
            bail!("it starts etcd through a shell; see \"By hand\" in muster's docs/recovery.md");
        }
        let on_host = |flag: &str, inside: &str| {
            let path = pod.host_path(etcd, Path::new(inside));
            path.with_context(|| format!("etcd's --{flag} is in no hostPath volume"))
        };
        let config_file = started.setting("config-file")?.map(|path| on_host("config-file", &path)).transpose()?;
        let config: Option<Value> = match &config_file {
            Some(path) => yaml::parse(&read_file(path)?).with_context(|| format!("cannot use {}", path.display()))?,
            None => None,
        };
        // When etcd has a config file, it ignores every flag and environment variable.
        let optional = |flag: &str, in_file: &str| match &config {
            Some(config) => {
                Ok(config.pointer(in_file).and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned))
            }
            None => started.setting(flag),
        };
        let setting = |flag: &str| {
            let value = optional(flag, &format!("/{flag}")).ok().flatten();
            value.with_context(|| format!("it does not give etcd --{flag} in plain words"))
        };
        let is_forced = match &config {
            Some(config) => config["force-new-cluster"] == true,
            None => started.has("force-new-cluster") && setting("force-new-cluster").ok().as_deref() != Some("false"),
        };
        if is_forced {
            bail!(
                "it gives etcd --force-new-cluster, which would drop the other members at its next start; take that out"
            );
        }
        let (data_dir_inside, first_peers) = (setting("data-dir")?, setting("initial-cluster").unwrap_or_default());
        let data_dir = on_host("data-dir", &data_dir_inside)?;
        let wal_dir = optional("wal-dir", "/wal-dir")?.map(|path| on_host("wal-dir", &path)).transpose()?;
        let wal_dir = wal_dir.filter(|path| *path != data_dir.join("member/wal"));
        if wal_dir.as_ref().is_some_and(|path| path.starts_with(data_dir.join("member")) || data_dir.starts_with(path))
        {
            bail!(
                "its --wal-dir and its member folder lie one inside the other; see \"By hand\" in muster's docs/recovery.md"
            );
        }
        let certificates =
            [("cert-file", "client"), ("peer-cert-file", "peer")].into_iter().filter_map(|(flag, side)| {
                on_host(flag, &optional(flag, &format!("/{side}-transport-security/cert-file")).ok()??).ok()
            });
        Ok(Self {
            name: setting("name")?.parse()?,
            peer_url: setting("initial-advertise-peer-urls")?
                .parse()
                .context("it must give etcd exactly one peer URL")?,
            client_url: setting("advertise-client-urls")?.split(',').next().unwrap_or_default().parse()?,
            certificates: certificates.collect(),
            data_dir,
            wal_dir,
            config_file,
            data_dir_inside: data_dir_inside.into(),
            image: etcd.image.clone().context("it names no image")?,
            first_peers: first_peers.split(',').filter_map(|peer| peer.split_once('=')?.1.parse().ok()).collect(),
        })
    }

    /// etcd's version, taken from the image's tag.
    pub fn version(&self) -> Option<&str> {
        let name = self.image.split('@').next()?.rsplit('/').next()?;
        Some(name.split_once(':')?.1.trim_start_matches('v'))
    }
}

impl ApiServer {
    pub fn read(text: &str) -> anyhow::Result<Option<Self>> {
        let Some(pod) = yaml::parse::<Pod>(text)? else { return Ok(None) };
        let container = pod.container("kube-apiserver").map(|(_, container)| container.clone()).unwrap_or_default();
        let launch = pod.launch(&container, &NodeFacts::default());
        let file = |flag: &str| pod.host_path(&container, Path::new(&launch.setting(flag).ok()??));
        let (etcd_certificate, serving_certificate) = (file("etcd-certfile"), file("tls-cert-file"));
        let configuration_files = CONFIGURATION_FLAGS.into_iter().filter_map(file).collect();
        Ok(Some(Self { etcd_certificate, serving_certificate, configuration_files, launch }))
    }

    pub fn setting(&self, flag: &str) -> Option<String> {
        self.launch.setting(flag).ok()?
    }
}

/// etcd's `--config-file` with these settings in place of any that it had for them.
pub fn config_with_settings(text: &str, settings: &[(&str, String)]) -> anyhow::Result<String> {
    let mut config: serde_json::Map<String, Value> = yaml::parse(text)?.unwrap_or_default();
    config.extend(settings.iter().map(|(flag, value)| (flag.to_string(), value.as_str().into())));
    Ok(serde_saphyr::to_string(&config)?)
}

/// The manifest of a learner, with these settings in place of any that it had for them.
pub fn with_settings(text: &str, settings: &[(&str, String)]) -> anyhow::Result<String> {
    let at = yaml::parse::<Pod>(text)?.unwrap_or_default().container("etcd").context("it has no container")?.0;
    let mut whole: Value = yaml::parse(text)?.unwrap_or_default();
    let etcd = whole.pointer_mut(&format!("/spec/containers/{at}")).context("it has no container")?;
    // etcd refuses to start if a flag and a variable give the same setting.
    if let Some(Value::Array(variables)) = etcd.get_mut("env") {
        variables.retain(|variable| {
            settings.iter().all(|(flag, _)| variable["name"] != launch::variable_for(flag).as_str())
        });
    }
    // A flag without `=` has its value in the next word, which may be in the next list.
    let mut awaits_value = false;
    for list in ["command", "args"] {
        let Some(Value::Array(words)) = etcd.get_mut(list) else { continue };
        words.retain(|word| {
            let rest = settings.iter().find_map(|(flag, _)| launch::after_flag(word.as_str()?, flag));
            let is_replaced = awaits_value || rest.is_some();
            awaits_value = rest == Some("");
            !is_replaced
        });
    }
    // From etcd 3.5.19 a learner is not ready, and kubeadm's probe would kill it after 4 minutes of catching up.
    if let Some(Value::Object(probe)) = etcd.get_mut("startupProbe") {
        let period = probe.get("periodSeconds").and_then(Value::as_u64).unwrap_or(10).max(1);
        let failures = probe.get("failureThreshold").and_then(Value::as_u64).unwrap_or(0);
        probe.insert("failureThreshold".to_owned(), failures.max(SECONDS_TO_CATCH_UP / period).into());
    }
    let last = if etcd["args"].is_array() { "args" } else { "command" };
    let words = etcd[last].as_array_mut().context("it has no command")?;
    words.extend(settings.iter().map(|(flag, value)| Value::from(format!("--{flag}={value}"))));
    Ok(serde_saphyr::to_string(&whole)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = r#"
spec:
  containers:
  - name: etcd
    image: example.com:5000/etcd:3.5.16-0@sha256:00
    command: [etcd, --name=a, --data-dir, /data/etcd, --initial-cluster, "a=https://10.0.0.1:2380", --initial-cluster-token=t]
    args: ["--initial-advertise-peer-urls=https://10.0.0.1:2380", "--advertise-client-urls=https://10.0.0.1:2379,https://a:2379"]
    env: [{name: ETCD_INITIAL_CLUSTER_STATE, value: new}, {name: A, value: "on"}, {name: B, value: "010"}]
    volumeMounts: [{name: data, mountPath: /data}]
    startupProbe: {failureThreshold: 24, periodSeconds: 10}
  volumes: [{name: data, hostPath: {path: /mnt/fast}}]
"#;

    #[test]
    fn the_data_folder_is_found_through_the_mounts() {
        let etcd = Etcd::read(MANIFEST, |_| unreachable!()).unwrap();
        assert_eq!((etcd.data_dir.to_str(), etcd.version()), (Some("/mnt/fast/etcd"), Some("3.5.16-0")));
    }

    #[test]
    fn an_edit_replaces_a_setting_in_every_form_and_keeps_the_rest() {
        let settings = [("initial-cluster", "a=x,b=y".to_owned()), ("initial-cluster-state", "existing".to_owned())];
        let edited = with_settings(MANIFEST, &settings).unwrap();
        let etcd = &yaml::parse::<Value>(&edited).unwrap().unwrap()["spec"]["containers"][0];
        assert_eq!(
            etcd["command"],
            serde_json::json!(["etcd", "--name=a", "--data-dir", "/data/etcd", "--initial-cluster-token=t"])
        );
        assert_eq!(
            etcd["args"].as_array().unwrap()[2..],
            ["--initial-cluster=a=x,b=y", "--initial-cluster-state=existing"]
        );
        assert_eq!(etcd["startupProbe"]["failureThreshold"], 360);
        // Both values must stay quoted, or the kubelet would read them as a boolean and a number.
        assert!(edited.contains("\"on\"") && edited.contains("\"010\"") && !edited.contains("ETCD_"), "{edited}");
        assert_eq!(with_settings(&edited, &settings).unwrap(), edited);
    }
}
