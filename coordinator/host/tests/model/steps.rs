//! What each step does to the world, and the judging of it.

use std::time::Duration;

use muster_common::{
    lineage::FenceAccess,
    names::{ClusterId, MemberId},
};
use muster_host::plan::{self, Data, Journal, Program, Refusal, Request, Run, Step, Survey, lineage};

use crate::world::{Blindness, Cluster, Disk, HOSTS, Running, SNAPSHOT, World};

const PROGRAMS: [Program; 3] = [Program::Etcd, Program::ApiServer, Program::Scheduler];

pub enum Outcome {
    GoesOn,
    /// It will time out unless something else changes.
    Waits,
    Refused(Refusal),
    Ended,
}

impl World {
    pub fn type_command(&mut self, host: usize, request: Request) {
        let it = &mut self.hosts[host];
        let own = it.data.as_ref().or(it.set_aside.as_ref()).map_or(0, |disk| disk.writes);
        let is_unfinished = it.journal.is_some() && !it.parked.is_empty();
        let is_same = it.journal.as_ref().is_some_and(|journal| journal.request.as_ref() == Some(&request));
        let writes_to_undo = if is_unfinished && is_same { 0 } else { own & !SNAPSHOT.writes };
        if let Some(journal) = it.journal.as_mut().filter(|_| self.blindness == Some(Blindness::Request)) {
            journal.request = Some(request.clone());
        }
        let run = Run::new(request);
        self.running = Some(Running {
            host,
            run,
            staged: None,
            has_asked: false,
            retreats: false,
            own_writes: own,
            writes_to_undo,
        });
    }

    pub fn step(&mut self) -> Outcome {
        let mut running = self.running.clone().unwrap();
        let (survey, journal) = (self.survey(&running), self.hosts[running.host].journal.clone());
        let step = match running.retreats {
            true => Ok(plan::retreat(&running.run, journal.as_ref(), &survey.files)),
            false => plan::next(&running.run, journal.as_ref(), &survey).map(Some),
        };
        let step = match step {
            Ok(Some(step)) => step,
            Ok(None) => {
                self.running = None;
                return Outcome::Ended;
            }
            Err(refusal) => {
                running.retreats = true;
                self.running = Some(running).filter(|running| running.run.request != Request::Rejoin);
                return Outcome::Refused(refusal);
            }
        };
        if !self.can_take(step, &running) {
            return Outcome::Waits;
        }
        self.take(step, &mut running, &survey);
        running.run.took(step);
        running.has_asked = matches!(step, Step::AskCoordinator(_));
        self.running = (step != Step::Close).then_some(running);
        if step == Step::Close { Outcome::Ended } else { Outcome::GoesOn }
    }

    fn can_take(&self, step: Step, Running { host, run, .. }: &Running) -> bool {
        let has_coordinator = |cluster: ClusterId| self.members_up(cluster.0).any(|host| self.serves(host));
        match step {
            Step::AskCoordinator(cluster) => has_coordinator(cluster),
            Step::Remove(_) | Step::AddLearner | Step::StartLearner(_) => has_coordinator(run.target.unwrap()),
            Step::Promote(_) => has_coordinator(run.target.unwrap()) && self.etcd(*host).is_some(),
            Step::AwaitEtcd => false,
            Step::AwaitApi => self.serves(*host),
            _ => true,
        }
    }

    fn take(&mut self, step: Step, running: &mut Running, survey: &Survey) {
        let (host, target) = (running.host, running.run.target.map_or(0, |target| target.0));
        match step {
            Step::ReadSnapshot => {
                running.run.snapshot = Some(Data { committed_index: 0, member: None, ..self.read(&SNAPSHOT, false) });
            }
            Step::Leave => {
                self.demand(self.works(host), "exit 0 without what was typed: there is no quorum");
                running.retreats = true;
            }
            Step::Begin => {
                self.clock += 1;
                let it = &mut self.hosts[host];
                it.journal = Some(Journal::begin(&running.run, it.journal.as_ref(), survey, self.clock.to_string()));
                it.set_aside = None;
            }
            Step::Resume => {
                let it = &mut self.hosts[host];
                it.journal = Journal::resume(&running.run, it.journal.as_ref(), survey);
            }
            Step::Stop => {
                if self.etcd(host).is_some() {
                    self.hosts[host].data.as_mut().unwrap().lags = false;
                }
                self.hosts[host].parked = PROGRAMS.into();
            }
            Step::UndoSwap => {
                let it = &mut self.hosts[host];
                (it.data, it.journal.as_mut().unwrap().is_restored) = (it.set_aside.take(), false);
            }
            Step::Restore => running.staged = Some(self.restore(running, survey)),
            Step::SetAside => self.set_aside(running, survey),
            Step::PutInPlace => {
                let staged = running.staged.take().unwrap();
                let members = [(host, (staged.member, false))].into();
                self.clusters.insert(staged.cluster, Cluster { members, ..Cluster::default() });
                // `is_restored` stays, as after a kill just behind the rename.
                self.hosts[host].data = Some(staged);
            }
            Step::Remove(_) => drop(self.clusters.get_mut(&target).unwrap().members.remove(&host)),
            Step::AddLearner => {
                self.clock += 1;
                self.clusters.get_mut(&target).unwrap().members.insert(host, (self.clock * 10, true));
                self.hosts[host].journal.as_mut().unwrap().learner = Some(MemberId(self.clock * 10));
            }
            Step::StartLearner(MemberId(member)) => {
                let latest = self.latest(target);
                let lineage = latest.lineage.clone().filter(|_| latest.is_lineage_stored);
                self.hosts[host].data.get_or_insert(Disk { member, lags: false, lineage, ..latest });
                self.hosts[host].parked.remove(&Program::Etcd);
            }
            Step::Promote(_) => self.clusters.get_mut(&target).unwrap().members.get_mut(&host).unwrap().1 = false,
            Step::Start(program) => self.start(host, &[program]),
            Step::StartTheRest => self.start(host, &PROGRAMS),
            Step::StoreLineage => {
                let disk = self.hosts[host].data.as_mut().unwrap();
                (disk.is_lineage_stored, disk.revision) = (true, disk.revision + 1);
                // It has taken a write, so it has run, even if the person started it by hand.
                self.clusters.get_mut(&disk.cluster).unwrap().has_ever_run = true;
            }
            Step::Close => {
                (self.hosts[host].journal, self.hosts[host].set_aside) = (None, None);
                self.judge_success(running);
            }
            Step::AskCoordinator(_) | Step::AwaitEtcd | Step::AwaitApi | Step::Tidy => {}
        }
    }

    fn restore(&mut self, Running { host, run, .. }: &Running, survey: &Survey) -> Disk {
        let it = &self.hosts[*host];
        let source = if run.request == Request::Recover { it.data.clone().unwrap() } else { SNAPSHOT };
        let highest = lineage::highest_revision(it.journal.as_ref().unwrap(), survey).max(source.revision);
        let revision = lineage::first_revision(highest, Duration::from_secs(1_800_000_000 + self.clock));
        let mut every_disk = self.hosts.iter().flat_map(|host| &host.data);
        self.demand(every_disk.all(|disk| disk.revision < revision), "a revision is used twice");
        Disk { cluster: self.clock, member: self.clock * 10, revision, writes: source.writes, ..SNAPSHOT }
    }

    fn set_aside(&mut self, Running { host, run, staged, .. }: &mut Running, survey: &Survey) {
        let own = self.hosts[*host].data.clone();
        if let Some(staged) = staged {
            let in_reach = HOSTS.into_iter().filter_map(|other| self.etcd(other));
            let cluster = own.as_ref().map(|own| own.cluster).filter(|_| run.request == Request::Recover).unwrap_or(1);
            let had = in_reach.filter(|disk| disk.cluster == cluster).fold(0, |all, disk| all | disk.writes);
            self.demand(had & !staged.writes == 0, "an acknowledged write that a host in reach has is gone");
            let first_revision = staged.revision;
            let restored = lineage::Restored {
                cluster: ClusterId(staged.cluster),
                from_revision: 0,
                highest_revision_seen: 0,
                first_revision,
            };
            let journal = self.hosts[*host].journal.as_mut().unwrap();
            staged.lineage = Some(lineage::of(run, journal, survey, restored, 0, FenceAccess::default()));
            journal.is_restored = true;
        } else if let Some(own) = own.as_ref().filter(|_| !run.abandons_recovery) {
            // A person who has recovered another host has chosen that one's data over what came before it.
            let target = run.target.unwrap().0;
            let of_target = self.hosts.iter().flat_map(|host| &host.data).filter(|disk| disk.cluster == target);
            let is_later = target > own.cluster && own.lineage.is_none();
            let names_it =
                |disk: &Disk| disk.lineage.as_ref().is_some_and(|it| it.replaces.contains(&ClusterId(own.cluster)));
            let is_safe = is_later || of_target.clone().any(|disk| names_it(disk) || own.writes & !disk.writes == 0);
            let is_unused = own.lineage.as_ref().is_some_and(|lineage| own.revision == lineage.first_revision);
            self.demand(is_safe || is_unused, "an acknowledged write that only this host has is set aside");
        }
        (self.hosts[*host].data, self.hosts[*host].set_aside) = (None, own);
    }

    fn start(&mut self, host: usize, programs: &[Program]) {
        let was_parked = self.hosts[host].parked.contains(&Program::Etcd);
        self.hosts[host].parked.retain(|parked| !programs.contains(parked));
        let Some(own) = self.etcd(host).map(|disk| disk.cluster).filter(|_| was_parked) else { return };
        let is_rival = |(&id, other): (&u64, &Cluster)| id != own && !other.is_fenced && self.has_quorum(id);
        let is_second = !self.clusters[&own].has_ever_run && self.clusters.iter().any(is_rival);
        self.demand(!is_second, "muster has started a second cluster beside one with quorum");
        self.clusters.get_mut(&own).unwrap().has_ever_run = true;
    }

    fn judge_success(&mut self, running: &Running) {
        if running.retreats {
            return;
        }
        let it = &self.hosts[running.host];
        let writes = it.data.as_ref().unwrap().writes;
        let is_as_typed = match running.run.request {
            Request::Recover => running.own_writes & !writes == 0,
            Request::Restore { .. } => running.writes_to_undo & writes == 0,
            Request::Rejoin => {
                let target = running.run.target.unwrap().0;
                self.clusters[&target].voters().any(|voter| voter == running.host)
                    && it.data.as_ref().unwrap().cluster == target
            }
        };
        self.demand(is_as_typed && it.parked.is_empty(), "exit 0 without what was typed");
    }

    fn demand(&mut self, holds: bool, otherwise: &'static str) {
        self.wrong = self.wrong.or((!holds).then_some(otherwise));
    }
}
