use std::fs;

use proptest::prelude::*;

use super::*;

const K3S_NAME: &str = "var/lib/rancher/k3s/server/db/etcd/name";
const K3S_CONFIG: &str = "var/lib/rancher/k3s/server/db/etcd/config";
const K3S_SETTINGS: &str = "etc/rancher/k3s/config.yaml";
const PEER: &str = "initial-advertise-peer-urls: https://10.0.0.1:2380\n";
const POD: &str = "spec:\n  containers:\n  - name: etcd\n    command:\n    - etcd\n    - --name=cp-1\n    - --initial-advertise-peer-urls=https://10.0.0.1:2380\n";
const ENV: &str = "# etcd\nETCD_NAME=etcd1\nETCD_INITIAL_ADVERTISE_PEER_URLS=https://10.0.0.1:2380\n";

struct Host(tempfile::TempDir, Discovery);

impl Host {
    fn with(flags: Flags, files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let [node_name, host_name, host_ip] = ["cp-1", "CP-1", "10.0.0.1"].map(|fact| Some(fact.to_owned()));
        let node = NodeFacts { node_name, host_name, host_ip };
        let discovery = Discovery::new(Flags { host_root: root.path().into(), ..flags }, node).unwrap();
        let host = Self(root, discovery);
        files.iter().for_each(|(path, text)| host.write(path, text));
        host
    }

    fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn found(&mut self) -> String {
        let report = self.1.report();
        let member = report.member.map(|claim| format!(" {} {}", claim.name, claim.address));
        format!("{:?}{}", report.role, member.or(report.unseen.map(|why| format!(" unseen {why}"))).unwrap_or_default())
    }
}

fn found(files: &[(&str, &str)]) -> String {
    Host::with(Flags::default(), files).found()
}

#[test]
fn each_distribution_is_recognised() {
    assert_eq!(found(&[]), "Unknown");
    assert_eq!(found(&[(K3S_NAME, "a-0123abcd"), (K3S_CONFIG, PEER)]), "ControlPlane a-0123abcd 10.0.0.1");
    let rke2 = |path: &str| path.replace("k3s", "rke2");
    assert_eq!(found(&[(&rke2(K3S_NAME), "a"), (&rke2(K3S_CONFIG), PEER)]), "ControlPlane a 10.0.0.1");
    let api = ("etc/kubernetes/manifests/kube-apiserver.yaml", "kind: Pod");
    assert_eq!(found(&[(kubeadm::ETCD, POD), api]), "ControlPlane cp-1 10.0.0.1");
    assert_eq!(found(&[(kubespray::ENV, ENV), api]), "ControlPlane etcd1 10.0.0.1");
}

#[test]
fn etcd_only_needs_a_positive_sign() {
    assert_eq!(found(&[(kubeadm::ETCD, POD)]), "Unknown cp-1 10.0.0.1");
    let mut host = Host::with(Flags::default(), &[(K3S_NAME, "a"), (K3S_CONFIG, PEER)]);
    for on in ["true", "\"true\"", "True", "yes"] {
        host.write(K3S_SETTINGS, format!("token: x\ndisable-apiserver: {on} # why\n"));
        assert_eq!(host.found(), "EtcdOnly a 10.0.0.1", "{on}");
    }
    host.write("etc/rancher/k3s/config.yaml.d/50-rancher.yaml", r#"{"disable-apiserver": false}"#);
    assert_eq!(host.found(), "ControlPlane a 10.0.0.1");
}

#[test]
fn k3s_after_a_restart_gives_its_address_in_the_client_urls() {
    let config = "advertise-client-urls: https://127.0.0.1:2379,https://[FD00:0::1]:2379\nlog-outputs:\n- stderr\n";
    assert_eq!(found(&[(K3S_NAME, "a"), (K3S_CONFIG, config)]), "ControlPlane a fd00::1");
}

#[test]
fn k3s_with_another_data_folder_is_followed() {
    let files = [(K3S_SETTINGS, "data-dir: /d"), ("d/server/db/etcd/name", "a"), ("d/server/db/etcd/config", PEER)];
    assert_eq!(found(&files), "ControlPlane a 10.0.0.1");
}

#[test]
fn a_name_without_an_address_takes_the_default_routes() {
    let address = |files: &[(&str, &str)], routes: &str| {
        let interfaces = [("eth0", [10, 0, 0, 5]), ("eth1", [10, 1, 0, 5])];
        let network = Network::new(interfaces.into_iter().map(|(name, ip)| (name.to_owned(), ip.into())), routes, "");
        Host::with(Flags::default(), files).1.report_on(&network).member.map(|claim| claim.address.to_string())
    };
    let by_eth1 = "eth1 00000000 0100010A 0003 0 0 100 00000000 0 0 0";
    assert_eq!(address(&[(K3S_NAME, "a")], by_eth1).unwrap(), "10.1.0.5");
    assert_eq!(address(&[(K3S_NAME, "a"), (K3S_CONFIG, PEER)], by_eth1).unwrap(), "10.0.0.1");
    assert_eq!(address(&[(K3S_NAME, "a")], ""), None);
}

#[test]
fn flags_come_first_fact_by_fact() {
    let flags = Flags { etcd_name: "flag".parse().ok(), role: Some(Role::EtcdOnly), ..Flags::default() };
    assert_eq!(Host::with(flags, &[(K3S_NAME, "a"), (K3S_CONFIG, PEER)]).found(), "EtcdOnly flag 10.0.0.1");
}

#[test]
fn a_file_that_is_missing_blank_or_malformed_changes_nothing() {
    let files = [(K3S_NAME, "a"), (K3S_CONFIG, PEER), (K3S_SETTINGS, "disable-apiserver: true")];
    let mut host = Host::with(Flags::default(), &files);
    for (path, good) in files {
        assert_eq!(host.found(), "EtcdOnly a 10.0.0.1");
        fs::remove_file(host.0.path().join(path)).unwrap();
        assert_eq!(host.found(), "EtcdOnly a 10.0.0.1");
        for bad in ["", "two words: [", &"x".repeat(2 << 20)] {
            host.write(path, bad);
            assert_eq!(host.found(), "EtcdOnly a 10.0.0.1");
        }
        host.write(path, good);
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let saves: [fn(&str) -> String; 4] = [
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "  \n") + "\n\n",
        |text| text.trim_end().to_owned(),
    ];
    for save in saves {
        assert_eq!(found(&[(K3S_NAME, &save("\"a\"\n")), (K3S_CONFIG, &save(PEER))]), "ControlPlane a 10.0.0.1");
        assert_eq!(found(&[(kubeadm::ETCD, &save(POD))]), "Unknown cp-1 10.0.0.1");
        assert_eq!(found(&[(kubespray::ENV, &save(ENV))]), "Unknown etcd1 10.0.0.1");
    }
    for line in
        ["export ETCD_NAME='b'", "  ETCD_NAME = \"b\"", "ETCD_NAME=b # renamed", "ETCD_NAME=\\\nb\n#ETCD_NAME=c"]
    {
        assert_eq!(found(&[(kubespray::ENV, &format!("{ENV}{line}"))]), "Unknown b 10.0.0.1", "{line}");
    }
    for args in ["    - --name\n    - b\n", "    args: [-name=b]\n", "    - '--name=b'\n---\n"] {
        assert_eq!(found(&[(kubeadm::ETCD, &format!("---\n{POD}{args}"))]), "Unknown b 10.0.0.1", "{args}");
    }
}

/// A Pod with these lines in its container, which mounts the host's `/etc/etcd` at `/conf`.
fn manifest(container: &str) -> String {
    let volumes = "volumes: [{name: conf, hostPath: {path: /etc/etcd}}]";
    let container = format!("{{name: etcd, volumeMounts: [{{name: conf, mountPath: /conf}}], {container}}}");
    let container =
        container.replace("PEER=", "--initial-advertise-peer-urls=").replace("PEER ", "--initial-advertise-peer-urls ");
    format!("metadata: {{name: etcd}}\nspec: {{hostNetwork: true, {volumes}, containers: [{container}]}}")
}

#[test]
fn a_manifest_is_read_as_the_kubelet_and_etcd_would() {
    let downward = "env: [{name: N, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}, \
        {name: P, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: BOTH, value: 'x-$(N)'}, \
        {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]";
    let config = ("etc/etcd/etcd.conf", "name: filed\ninitial-advertise-peer-urls: https://10.0.0.1:2380");
    for (command, name) in [
        ("[etcd, '--name=$(N)', 'PEER=https://$(IP):2380']", "cp-1"),
        ("[etcd, --name, '$(P)', 'PEER=https://$(IP):2380']", "etcd-cp-1"),
        ("[etcd, '--name=$(BOTH)', 'PEER=https://$(IP):2380']", "x-cp-1"),
        ("[/usr/local/bin/etcd, 'PEER=https://$(IP):2380']", "default"),
        ("[/bin/sh, -c, 'exec etcd --name ${N} PEER \"https://$IP:2380\" 1>>/log 2>&1']", "cp-1"),
        ("[bash, -ec], args: [\"# why\\nexec etcd \\\\\\n --name=$HOSTNAME PEER=https://$(IP):2380\"]", "CP-1"),
        ("[sh, -c, 'export ETCD_NAME=$N-1; etcd PEER=https://$IP:2380']", "cp-1-1"),
        ("[etcd, --name=ignored, --config-file=/conf/etcd.conf]", "filed"),
    ] {
        let pod = manifest(&format!("command: {command}, {downward}"));
        for path in [kubeadm::ETCD, "etc/kubernetes/manifests/etcd.yml"] {
            assert_eq!(found(&[(path, &pod), config]), format!("Unknown {name} 10.0.0.1"), "{command}");
        }
    }
    let by_variables = "command: [etcd], env: [{name: ETCD_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}, \
        {name: ETCD_INITIAL_ADVERTISE_PEER_URLS, value: 'https://10.0.0.1:2380'}]";
    assert_eq!(found(&[(kubeadm::ETCD, &manifest(by_variables))]), "Unknown cp-1 10.0.0.1");
}

#[test]
fn a_setting_that_is_out_of_sight_is_reported_so_and_never_guessed() {
    let secret = "env: [{name: S, valueFrom: {secretKeyRef: {name: s, key: k}}}]";
    for (command, why) in [
        ("[etcd, '--name=$(NOWHERE)']", "--name is known only"),
        ("[etcd, '--name=$(S)']", "--name is known only"),
        ("[etcd, --name=a, 'PEER=https://$(S):2380']", "peer-urls is known only"),
        ("[sh, -c, 'etcd --name=$(hostname -s)']", "--name is known only"),
        ("[sh, -c, '. /conf/env; exec etcd']", "by a script"),
        ("[/entrypoint.sh]", "by a script"),
        ("[etcd, --config-file=/conf/etcd.conf]", "/etc/etcd/etcd.conf: etcd's --config-file is not mounted"),
        ("[etcd, --config-file=/in/the/image]", "no hostPath volume"),
    ] {
        let found = found(&[(kubeadm::ETCD, &manifest(&format!("command: {command}, {secret}")))]);
        assert!(found.starts_with("Unknown unseen") && found.contains(why), "{command}: {found}");
    }
    assert!(found(&[(kubeadm::ETCD, "spec: [")]).contains("malformed"));
}

#[test]
fn a_server_without_etcd_reports_no_member() {
    assert_eq!(found(&[(K3S_NAME, "a"), (K3S_CONFIG, PEER), (K3S_SETTINGS, "disable-etcd: true")]), "ControlPlane");
}

#[test]
fn a_yaml_error_does_not_quote_the_file() {
    let problem = disk::parse_yaml::<serde_json::Value>(Path::new("f"), "a: 1\ntoken: [hunter2\n").unwrap_err();
    assert!(problem.to_string().contains("at line") && !problem.to_string().contains("hunter2"), "{problem}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// Whatever a file holds, the report is one that the coordinator accepts.
    #[test]
    fn damaged_files_never_make_an_invalid_report(which in 0..4usize, edits: Vec<(prop::sample::Index, u8)>, kept in 1..4usize) {
        let files = [(K3S_NAME, "a-0123abcd"), (K3S_CONFIG, PEER), (kubeadm::ETCD, POD), (kubespray::ENV, ENV)];
        let mut host = Host::with(Flags::default(), &files[..1 - which / 2]);
        let mut bytes = files[which].1.as_bytes().to_vec();
        for (at, byte) in edits.into_iter().take(kept) {
            *at.get_mut(&mut bytes) = byte;
        }
        host.write(files[which].0, bytes);
        let report = host.1.report();
        prop_assert_eq!(Report::try_from(&report.to_request(&"n".parse().unwrap())), Ok(report));
    }
}
