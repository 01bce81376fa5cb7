//! Three hosts and their etcd, as they really are, and what one of them can see of that.

use std::collections::{BTreeMap, BTreeSet};

use muster_common::{
    address::Endpoint,
    lineage::Lineage,
    names::{ClusterId, MemberId},
};
use muster_etcd::{Seen, Sight};
use muster_host::plan::{Data, Files, Journal, Listed, Program, Request, Run, Survey};

pub const HOSTS: [usize; 3] = [0, 1, 2];
/// The snapshot has the first write, and no other.
pub const SNAPSHOT: Disk =
    Disk { cluster: 1, member: 0, writes: 1, revision: 101, lags: false, lineage: None, is_lineage_stored: false };

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub hosts: [Host; 3],
    pub clusters: BTreeMap<u64, Cluster>,
    pub running: Option<Running>,
    /// Goes up with every run that begins.
    pub clock: u64,
    pub written: u8,
    pub wrong: Option<&'static str>,
    pub blindness: Option<Blindness>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    pub has_power: bool,
    pub data: Option<Disk>,
    /// By the journal's run.
    pub set_aside: Option<Disk>,
    pub parked: BTreeSet<Program>,
    pub journal: Option<Journal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Disk {
    pub cluster: u64,
    pub member: u64,
    /// One bit for each acknowledged write.
    pub writes: u8,
    pub revision: i64,
    /// Its last write is only in its log.
    pub lags: bool,
    pub lineage: Option<Lineage>,
    pub is_lineage_stored: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// By host: the member's ID, and whether it is a learner.
    pub members: BTreeMap<usize, (u64, bool)>,
    pub is_fenced: bool,
    pub has_ever_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Running {
    pub host: usize,
    pub run: Run,
    pub staged: Option<Disk>,
    pub has_asked: bool,
    /// It has been refused, and is putting the host back.
    pub retreats: bool,
    /// What the person takes this host's member to have.
    pub own_writes: u8,
    /// What a restore is meant to undo.
    pub writes_to_undo: u8,
}

/// Something that is hidden from a run, to show that the model notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Blindness {
    OtherMembers,
    OthersRevisions,
    OwnDisk,
    Request,
}

pub fn snapshot() -> Request {
    Request::Restore { place: "snapshot.db".to_owned(), size: 1, modified: 1, at: None }
}

pub fn endpoint(host: usize) -> Endpoint {
    Endpoint::https(([10, 0, 0, host as u8 + 1], 2379).into())
}

impl Cluster {
    pub fn voters(&self) -> impl Iterator<Item = usize> {
        self.members.iter().filter(|(_, (_, is_learner))| !is_learner).map(|(&host, _)| host)
    }
}

impl World {
    /// A healthy cluster, one with a wiped host, and those in which only some have power and host 0 or 1 is behind.
    pub fn beginnings(blindness: Option<Blindness>) -> Vec<Self> {
        let host = |host: usize| Host {
            has_power: true,
            data: Some(Disk { member: host as u64 + 1, ..SNAPSHOT }),
            ..Host::default()
        };
        let members = HOSTS.map(|host| (host, (host as u64 + 1, false))).into();
        let clusters = [(1, Cluster { members, is_fenced: false, has_ever_run: true })].into();
        let first =
            Self { hosts: HOSTS.map(host), clusters, running: None, clock: 1, written: 1, wrong: None, blindness };
        let after = |behind: Option<usize>, off: &[usize], wiped: Option<usize>| {
            let mut world = first.clone();
            world.write(2, behind);
            off.iter().for_each(|&host| world.switch_power(host));
            wiped.iter().for_each(|&host| world.hosts[host].data = None);
            world
        };
        // Here host 0's etcd is down, though the host is up, and its last write is only in its log.
        let mut stopped = after(Some(1), &[0, 2], None);
        stopped.switch_power(0);
        stopped.hosts[0].parked.insert(Program::Etcd);
        let mut behind = after(Some(0), &[2], None);
        behind.hosts[0].parked.insert(Program::Etcd);
        vec![
            after(None, &[], None),
            after(None, &[], Some(0)),
            after(None, &[1, 2], None),
            after(None, &[2], Some(0)),
            stopped,
            behind,
        ]
    }

    /// Its data, if its etcd runs.
    pub fn etcd(&self, host: usize) -> Option<&Disk> {
        let Host { has_power, data, parked, .. } = &self.hosts[host];
        let is_listed =
            |disk: &&Disk| self.clusters[&disk.cluster].members.get(&host).is_some_and(|(id, _)| *id == disk.member);
        data.as_ref().filter(|_| *has_power && !parked.contains(&Program::Etcd)).filter(is_listed)
    }

    pub fn members_up(&self, cluster: u64) -> impl Iterator<Item = usize> {
        HOSTS.into_iter().filter(move |&host| self.etcd(host).is_some_and(|disk| disk.cluster == cluster))
    }

    pub fn has_quorum(&self, cluster: u64) -> bool {
        let voters = || self.clusters[&cluster].voters();
        voters().filter(|voter| self.members_up(cluster).any(|host| host == *voter)).count() * 2 > voters().count()
    }

    pub fn works(&self, host: usize) -> bool {
        self.etcd(host)
            .is_some_and(|disk| self.has_quorum(disk.cluster) && !self.clusters[&disk.cluster].members[&host].1)
    }

    /// Its API takes writes.
    pub fn serves(&self, host: usize) -> bool {
        self.works(host)
            && !self.hosts[host].parked.contains(&Program::ApiServer)
            && !self.clusters[&self.etcd(host).unwrap().cluster].is_fenced
    }

    pub fn latest(&self, cluster: u64) -> Disk {
        self.members_up(cluster).filter_map(|host| self.etcd(host)).max_by_key(|disk| disk.revision).unwrap().clone()
    }

    pub fn write(&mut self, through: usize, behind: Option<usize>) {
        let cluster = self.etcd(through).unwrap().cluster;
        let (latest, bit) = (self.latest(cluster), 1 << self.written);
        self.written += 1;
        for host in self.members_up(cluster).filter(|&host| Some(host) != behind).collect::<Vec<_>>() {
            let disk = self.hosts[host].data.as_mut().unwrap();
            (disk.writes, disk.revision) = (latest.writes | bit, latest.revision + 1);
        }
        self.clusters.get_mut(&cluster).unwrap().has_ever_run = true;
    }

    pub fn switch_power(&mut self, host: usize) {
        let was_running = self.etcd(host).is_some();
        let it = &mut self.hosts[host];
        it.has_power = !it.has_power;
        it.data.iter_mut().filter(|_| was_running).for_each(|disk| disk.lags = true);
        self.running.take_if(|running| running.host == host);
    }

    /// As a coordinator or a person would, from a recovered cluster that works.
    pub fn fence_old_clusters(&mut self) {
        let lineages = HOSTS.into_iter().filter(|&host| self.serves(host)).filter_map(|host| self.seen(host).lineage);
        let replaced: Vec<u64> = lineages.flat_map(|lineage| lineage.replaces).map(|id| id.0).collect();
        for cluster in replaced {
            self.clusters.get_mut(&cluster).unwrap().is_fenced |= self.has_quorum(cluster);
        }
    }

    pub fn survey(&self, Running { host, run, has_asked, .. }: &Running) -> Survey {
        let (it, is_blind_to) = (&self.hosts[*host], |what: Blindness| self.blindness == Some(what));
        let sight = |host: usize| self.etcd(host).map_or(Sight::Shut, |_| Sight::Seen(Box::new(self.seen(host))));
        let of_other = |other: usize| match sight(other) {
            _ if is_blind_to(Blindness::OtherMembers) => Sight::Shut,
            Sight::Seen(seen) if is_blind_to(Blindness::OthersRevisions) => {
                Sight::Seen(Box::new(Seen { revision: 0, ..*seen }))
            }
            sight => sight,
        };
        let listed = |cluster: ClusterId| {
            let member = self.clusters[&cluster.0].members.get(host).map(|&(id, is_learner)| Listed {
                id: MemberId(id),
                is_learner,
                has_started: !is_learner || it.data.as_ref().is_some_and(|disk| disk.member == id),
                is_sound: self.members_up(cluster.0).any(|up| up == *host),
            });
            member.into_iter().collect()
        };
        let is_hidden = is_blind_to(Blindness::OwnDisk) && run.request == Request::Rejoin && !run.has_begun();
        Survey {
            files: Files {
                parked: it.parked.clone(),
                is_any_started: it.parked.len() < 3,
                data: it.data.as_ref().filter(|_| !is_hidden).map(|disk| self.read(disk, self.etcd(*host).is_some())),
                set_aside: it.set_aside.as_ref().map(|disk| self.read(disk, false)),
            },
            own: if is_hidden { Sight::Shut } else { sight(*host) },
            others: HOSTS
                .into_iter()
                .filter(|other| other != host)
                .map(|other| (endpoint(other), of_other(other)))
                .collect(),
            listed: run.target.filter(|_| *has_asked).map(listed),
        }
    }

    pub fn read(&self, disk: &Disk, is_running: bool) -> Data {
        let (members, is_log_ahead) = (&self.clusters[&disk.cluster].members, disk.lags && !is_running);
        Data {
            cluster: Some(ClusterId(disk.cluster)),
            member: Some(MemberId(disk.member)),
            member_ids: members.values().map(|&(id, _)| MemberId(id)).collect(),
            revision: disk.revision - i64::from(is_log_ahead),
            committed_index: disk.revision as u64,
            is_log_ahead,
            lineage: disk.lineage.clone(),
            ..Data::default()
        }
    }

    fn seen(&self, host: usize) -> Seen {
        let (disk, has_quorum) = (self.etcd(host).unwrap(), self.works(host));
        Seen {
            cluster: ClusterId(disk.cluster),
            member: MemberId(disk.member),
            revision: disk.revision,
            committed_index: disk.revision as u64,
            has_quorum,
            is_fenced: has_quorum && self.clusters[&disk.cluster].is_fenced,
            voters: self.clusters[&disk.cluster].voters().count(),
            lineage: disk.lineage.clone().filter(|_| disk.is_lineage_stored),
            ..Seen::default()
        }
    }
}
