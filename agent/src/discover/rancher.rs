//! k3s and RKE2.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use muster_common::{report::Role, text::tidy};
use serde_json::Value;

use super::{
    disk::{self, Disk, Problem},
    facts::{Facts, text},
};

pub const NAME: &str = "db/etcd/name";
const CONFIG: &str = "db/etcd/config";
const MOST_DROP_INS: usize = 256;

type Settings = BTreeMap<String, Value>;

pub fn paths(root: &Path, program: &str) -> [PathBuf; 3] {
    let etc = root.join("etc/rancher").join(program);
    [
        root.join("var/lib/rancher").join(program).join("server").join(NAME),
        etc.join("config.yaml"),
        etc.join("config.yaml.d"),
    ]
}

/// The member whose files are under a server's data folder.
pub fn member(disk: &mut Disk, dir: &Path) -> Result<Facts, Problem> {
    let (name_file, config_file) = (dir.join(NAME), dir.join(CONFIG));
    // A blank name file is reported as an error. A blank config file only means that it is not written yet.
    let name = disk.text(&name_file)?.or(disk::read_now(&name_file)?);
    let name = name.map(|name| name.parse()).transpose().map_err(|error| Problem::new(&name_file, error))?;
    let config: Settings = disk.yaml(&config_file)?.unwrap_or_default();
    let facts = Facts::from_etcd(&config_file, |key| config.get(key).filter(|_| key != "name").and_then(text))?;
    Ok(Facts { name, ..facts })
}

pub fn read(disk: &mut Disk, root: &Path, program: &str) -> Result<Facts, Problem> {
    let settings = settings(disk, root, program)?;
    let data_dir = settings.get("data-dir").and_then(text).map(|dir| root.join(tidy(&dir).trim_start_matches('/')));
    let server =
        data_dir.filter(|dir| dir.is_dir()).unwrap_or(root.join("var/lib/rancher").join(program)).join("server");
    let facts = member(disk, &server)?;

    // The folder's existence doesn't show that this is a server, because mounting a host path creates it.
    let is_server = facts.name.is_some() || server.join("token").is_file();
    let is_on = |value: String| ["true", "t", "1", "yes", "on"].contains(&tidy(&value).to_ascii_lowercase().as_str());
    let is_set = |switch: &str| settings.get(switch).and_then(text).is_some_and(is_on);
    let role = is_server.then_some(if is_set("disable-apiserver") { Role::EtcdOnly } else { Role::ControlPlane });
    // A server with `disable-etcd` still writes a name file, for a member that it never starts.
    let member = if is_set("disable-etcd") { Facts::default() } else { facts };
    Ok(Facts { role, ..member })
}

/// `config.yaml`, overridden by the drop-ins in order of name.
fn settings(disk: &mut Disk, root: &Path, program: &str) -> Result<Settings, Problem> {
    let [_, main, folder] = paths(root, program);
    let mut settings: Settings = disk.yaml(&main)?.unwrap_or_default();
    let mut drop_ins: Vec<PathBuf> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| {
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
        })
        .take(MOST_DROP_INS)
        .collect();
    drop_ins.sort();
    for path in drop_ins {
        settings.extend(disk.yaml::<Settings>(&path)?.unwrap_or_default());
    }
    Ok(settings)
}
