//! Nothing may panic, what is accepted must read back the same, and no error may carry a control character.
#![no_main]

use std::{
    fmt::{Debug, Display},
    fs,
    str::FromStr,
    sync::LazyLock,
    time::Duration,
};

use muster_agent::discover::{Discovery, Flags};
use muster_common::{
    address::{Endpoint, parse_ip, parse_socket},
    identity::Identity,
    names::{MemberId, MemberName, NodeName, Principal},
    text,
    tls::{Certificate, Credentials},
};
use muster_history::{Key, Summary, Target, key};
use muster_plan::{
    belief::Belief,
    store::{CLUSTER_KEY, Store, encode},
};
use tempfile::TempDir;

const FILES: [&str; 5] = [
    "etc/etcd.env",
    "etc/kubernetes/manifests/etcd.yaml",
    "etc/rancher/k3s/config.yaml",
    "var/lib/rancher/k3s/server/db/etcd/name",
    "var/lib/rancher/k3s/server/db/etcd/config",
];
static HOST: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir_in(".").unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, bytes)) = input.split_first() else { return };
    match usize::from(choice % 8) {
        5 => values(&String::from_utf8_lossy(bytes)),
        6 => record(CLUSTER_KEY, bytes),
        7 => record("muster/v1/records/nodes/uid", bytes),
        file => discover(FILES[file], bytes),
    }
    Certificate::parse(bytes);
    object(bytes);
    metrics_page(bytes);
});

/// The input is tried as two pages, one after the other, so that the figures between them are worked out too.
fn metrics_page(bytes: &[u8]) {
    let endpoint: Endpoint = "http://a:1".parse().unwrap();
    let mut belief = Belief::new(&Default::default(), vec![endpoint.clone()], Duration::ZERO);
    belief.reconnected(&endpoint, Duration::ZERO);
    for (seconds, page) in [0, 30].into_iter().zip(bytes.split(|&byte| byte == 0)) {
        let page = muster_etcd::parse_page(&String::from_utf8_lossy(page));
        belief.take_page(&endpoint, Some(page), Duration::from_secs(seconds));
    }
}

/// The input is tried as a key, and as a stored value of each type that has fields of its own read.
fn object(bytes: &[u8]) {
    let stored = [b"/registry/", bytes].concat();
    if let Some(key) = Key::parse(&stored) {
        assert_eq!(key.in_etcd().as_bytes(), stored);
        assert!(key.arguments().bytes().all(|c| c.is_ascii_alphanumeric() || b" -._:@%/".contains(&c)));
        let typed = format!("role/{}", key::escaped(key.name)).parse::<Target>();
        assert!(typed.ok().is_none_or(|target| target.name.as_deref() == Some(key.name)));
    }
    let folders = ["services/specs", "persistentvolumes", "persistentvolumeclaims", "jobs", "namespaces", "a.b/c"];
    for folder in folders.into_iter().chain(["apiextensions.k8s.io/customresourcedefinitions"]) {
        for value in [bytes, &[b"k8s\0", bytes].concat(), &[b"k8s:enc:", bytes].concat()] {
            Summary::of(Key { folder, namespace: "", name: "a" }, value);
        }
    }
}

fn values(typed: &str) {
    assert!(typed.parse::<muster_backup::At>().err().is_none_or(|error| !error.to_string().contains(char::is_control)));
    assert!(typed.parse::<Target>().err().is_none_or(|error| !error.to_string().contains(char::is_control)));
    round_trip::<Endpoint>(typed);
    round_trip::<MemberId>(typed);
    round_trip::<MemberName>(typed);
    round_trip::<NodeName>(typed);
    round_trip::<Principal>(typed);
    assert!(typed.parse::<Identity>().ok().is_none_or(|identity| identity.uri() == typed));
    assert!(parse_ip(typed).ok().is_none_or(|ip| parse_ip(&ip.to_string()) == Ok(ip)));
    assert!(parse_socket(typed).ok().is_none_or(|socket| parse_socket(&socket.to_string()) == Ok(socket)));
    assert!(!text::excerpt(typed, 8).contains(char::is_control));
    assert!(Credentials::new(typed, Some((typed, typed))).is_err());
}

fn round_trip<T: FromStr<Err: Display + Debug> + Display + Debug + PartialEq>(typed: &str) {
    match typed.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse::<T>().unwrap(), value),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
}

fn record(key: &str, bytes: &[u8]) {
    let (mut first, mut second) = (Store::default(), Store::default());
    first.read_record(key, bytes, 1);
    encode(&first.records).iter().for_each(|(key, value)| second.read_record(key, value.as_bytes(), 1));
    assert_eq!(first.records, second.records);
}

fn discover(file: &str, bytes: &[u8]) {
    let path = HOST.path().join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    Discovery::new(Flags { host_root: HOST.path().to_owned(), ..Flags::default() }, Default::default())
        .unwrap()
        .report();
    fs::remove_file(path).unwrap();
}
