//! What etcd's manifest says of this host's member, and the one edit that a join makes to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use muster_common::{
    address::Endpoint,
    launch,
    names::MemberName,
    pod::{NodeFacts, Pod},
    yaml,
};
use serde_json::Value;

/// Each changes where etcd's data is or what becomes of it, in a way that these commands do not follow.
const UNSUPPORTED: [&str; 3] = ["force-new-cluster", "wal-dir", "config-file"];

#[derive(Clone, Debug)]
pub struct Etcd {
    pub name: MemberName,
    pub peer_url: Endpoint,
    pub client_url: Endpoint,
    /// On the host.
    pub data_dir: PathBuf,
    pub data_dir_flag: String,
    pub image: String,
    /// The peer URLs in `--initial-cluster`.
    pub first_peers: Vec<Endpoint>,
}

impl Etcd {
    pub fn read(text: &str) -> anyhow::Result<Self> {
        let pod: Pod = yaml::parse(text)?.context("it is empty")?;
        let (_, etcd) = pod.container("etcd").context("it has no container")?;
        let started = pod.launch(etcd, &NodeFacts::default());
        // A join could not add its flags to a script.
        if started.is_scripted {
            bail!("it starts etcd through a shell; see \"By hand\" in muster's docs/recovery.md");
        }
        if let Some(flag) = UNSUPPORTED.into_iter().find(|flag| started.has(flag)) {
            bail!("it gives etcd --{flag}; take that out, or see \"By hand\" in muster's docs/recovery.md");
        }
        let setting = |flag: &str| {
            let value = started.setting(flag).ok().flatten();
            value.with_context(|| format!("it does not give etcd --{flag} in plain words"))
        };
        let data_dir_flag = setting("data-dir")?;
        let first_peers = setting("initial-cluster").unwrap_or_default();
        Ok(Self {
            name: setting("name")?.parse()?,
            peer_url: setting("initial-advertise-peer-urls")?
                .parse()
                .context("it must give etcd exactly one peer URL")?,
            client_url: setting("advertise-client-urls")?.split(',').next().unwrap_or_default().parse()?,
            data_dir: pod
                .host_path(etcd, Path::new(&data_dir_flag))
                .context("etcd's --data-dir is in no hostPath volume")?,
            data_dir_flag,
            image: etcd.image.clone().context("it names no image")?,
            first_peers: first_peers.split(',').filter_map(|peer| peer.split_once('=')?.1.parse().ok()).collect(),
        })
    }

    /// As its image's tag has it.
    pub fn version(&self) -> Option<&str> {
        let name = self.image.split('@').next()?.rsplit('/').next()?;
        Some(name.split_once(':')?.1.trim_start_matches('v'))
    }
}

/// The manifest with these settings in place of any that it had for them.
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
  volumes: [{name: data, hostPath: {path: /mnt/fast}}]
"#;

    #[test]
    fn the_data_folder_is_found_through_the_mounts() {
        let etcd = Etcd::read(MANIFEST).unwrap();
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
        // The kubelet would take either, unquoted, for something other than text.
        assert!(edited.contains("\"on\"") && edited.contains("\"010\"") && !edited.contains("ETCD_"), "{edited}");
        assert_eq!(with_settings(&edited, &settings).unwrap(), edited);
    }
}
