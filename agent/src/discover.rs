//! Finds this node's facts. Each comes from the first source that has it.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use muster_common::{
    address::parse_ip,
    limits,
    names::MemberName,
    pod::NodeFacts,
    report::{Claim, Report, Role},
    retry::Retry,
    text::excerpt,
};

mod disk;
mod facts;
mod kubeadm;
mod kubespray;
mod network;
mod rancher;
#[cfg(test)]
mod tests;

use disk::{Disk, Problem};
use facts::Facts;
use network::Network;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "facts")]
pub struct Flags {
    /// Where the host's files are, for finding k3s, RKE2, kubeadm or kubespray
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,
    /// Folder that holds db/etcd/name and db/etcd/config
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// This node's etcd member name
    #[arg(long, value_name = "NAME")]
    pub etcd_name: Option<MemberName>,
    /// The address in that member's peer URL
    #[arg(long, value_name = "IP", value_parser = parse_ip)]
    pub etcd_address: Option<IpAddr>,
    /// This node's role: control-plane, etcd-only or worker
    #[arg(long, value_name = "ROLE")]
    pub role: Option<Role>,
    /// This node's addresses, instead of those of its interfaces; may be repeated
    #[arg(long, value_name = "IP", value_delimiter = ',', value_parser = parse_ip)]
    pub address: Vec<IpAddr>,
}

type Source = fn(&mut Disk, &Flags, &NodeFacts) -> Result<Facts, Problem>;

const SOURCES: [Source; 5] = [
    |disk, flags, _| flags.data_dir.as_ref().map_or(Ok(Facts::default()), |dir| rancher::member(disk, dir)),
    |disk, flags, _| rancher::read(disk, &flags.host_root, "k3s"),
    |disk, flags, _| rancher::read(disk, &flags.host_root, "rke2"),
    |disk, flags, node| kubeadm::read(disk, &flags.host_root, node),
    |disk, flags, _| kubespray::read(disk, &flags.host_root),
];

pub struct Discovery {
    flags: Flags,
    node: NodeFacts,
    disk: Disk,
    last_good: Facts,
    problems: Retry,
}

impl Discovery {
    pub fn new(flags: Flags, node: NodeFacts) -> anyhow::Result<Self> {
        ensure!(flags.address.len() <= limits::ADDRESSES, "--address is given more than {} times", limits::ADDRESSES);
        if !flags.host_root.is_dir() {
            bail!("--host-root {} is not a folder; mount the host's files there", flags.host_root.display());
        }
        let problems = Retry::unpaced("read this node's facts");
        Ok(Self { flags, node, disk: Disk::default(), last_good: Facts::default(), problems })
    }

    /// The files that a change could come from.
    pub fn paths(&self) -> Vec<PathBuf> {
        let root: &Path = &self.flags.host_root;
        let own = self.flags.data_dir.iter().map(|dir| dir.join(rancher::NAME));
        let found = ["k3s", "rke2"].into_iter().flat_map(|program| rancher::paths(root, program));
        own.chain(found).chain([root.join(kubeadm::ETCD), root.join(kubespray::ENV)]).collect()
    }

    pub fn report(&mut self) -> Report {
        self.report_on(&Network::read())
    }

    fn report_on(&mut self, network: &Network) -> Report {
        let flags = &self.flags;
        let mut facts =
            Facts { name: flags.etcd_name.clone(), address: flags.etcd_address, role: flags.role, unseen: None };
        let searched = SOURCES.iter().try_for_each(|source| {
            if facts.name.is_none() || facts.address.is_none() || facts.role.is_none() {
                facts.fill(source(&mut self.disk, flags, &self.node)?);
            }
            Ok::<(), Problem>(())
        });
        match searched {
            Ok(()) => {
                // If the settings could not be read, don't guess from the default route. A wrong guess would look like
                // a member that has moved.
                let may_guess = facts.unseen.is_none() || flags.etcd_name.is_some();
                facts.address = facts.address.or(network.default_address().filter(|_| may_guess));
                self.problems.succeeded();
            }
            // Keep the last good values. A later source, or the default route, could only guess at this one's.
            Err(problem) => {
                facts.unseen = Some(problem.to_string());
                facts.fill(self.last_good.clone());
                self.problems.failed(format!("{problem}; the last good values stay"));
            }
        }
        self.last_good = facts.clone();
        let member = facts.name.zip(facts.address).map(|(name, address)| Claim { name, address });
        Report {
            role: facts.role.unwrap_or_default(),
            unseen: facts.unseen.filter(|_| member.is_none()).map(|why| excerpt(&why, limits::REASON)),
            member,
            addresses: if flags.address.is_empty() { network.own() } else { flags.address.iter().copied().collect() },
        }
    }
}
