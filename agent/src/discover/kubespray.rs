//! kubespray's etcd, which runs under systemd with its settings in an environment file.

use std::path::Path;

use muster_common::launch::variable_for;

use super::{
    disk::{Disk, Problem},
    facts::Facts,
};

pub const ENV: &str = "etc/etcd.env";

pub fn read(disk: &mut Disk, root: &Path) -> Result<Facts, Problem> {
    let path = root.join(ENV);
    let text = disk.text(&path)?.unwrap_or_default().replace("\\\n", "");
    Facts::from_etcd(&path, |flag| lookup(&text, &variable_for(flag)))
}

/// The last value assigned. The dotenv crates won't do: they expand variables, and fail on lines that systemd skips.
fn lookup(text: &str, variable: &str) -> Option<String> {
    text.lines().rev().find_map(|line| {
        let (key, value) = line.split_once('=')?;
        let key = key.trim();
        let uncommented = value.split(" #").next()?.split("\t#").next()?;
        (key.strip_prefix("export ").unwrap_or(key).trim() == variable).then(|| uncommented.to_owned())
    })
}
