//! Plays episodes on one lab: strikes, heals, and waits for the cluster to be whole again.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use muster_common::address::Endpoint;
use muster_lab::{ledger::Ledger, *};
use muster_proto::v1::Health;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    backup::{Deleted, Recorder},
    checker::{self, Checker},
    history::{self, History},
    joins::{self, JOINER},
    operator, restore,
    schedule::{Episode, Event, NODES},
};

const CALL: Duration = Duration::from_secs(1);
/// Longer than the lab's `--dead-member-delay`, and then long enough to be probed.
const FLAP: [Duration; 2] = [Duration::from_millis(1300), Duration::from_millis(500)];
/// Long enough for faults to fall in the middle of one, and of a round.
const DEFRAGMENTING: Duration = Duration::from_millis(1200);

pub struct Stage {
    // The tasks come first, so that they end before the processes that they signal.
    flappers: JoinSet<()>,
    /// The operator, the scripts and the watch on finalizers.
    onlookers: JoinSet<()>,
    /// The snapshots that nobody reads.
    readers: JoinSet<()>,
    /// Unguarded, there is none.
    recorder: Option<Recorder>,
    deleted: Option<Deleted>,
    pub ledger: Option<Ledger>,
    pub history: history::Shared,
    pub lab: Lab,
    is_guarded: bool,
}

impl Stage {
    /// Unguarded, a script removes members in place of muster.
    pub async fn new(is_guarded: bool) -> Self {
        let setup = Setup {
            proxied: true,
            partitionable: true,
            relayed: true,
            has_slow_disks: true,
            flags: vec![
                "--live-member-delay=500ms",
                "--hold-live-members",
                "--steady-delay=250ms",
                "--manage-learners",
                "--learner-delay=3s",
                "--defragment",
            ],
            ..Setup::voters(&NODES)
        };
        // etcd's own check would hide muster's mistakes, and add 5 s to each join. A script has nothing else.
        let setup = if is_guarded { setup.with_small_quota().without_etcds_own_check() } else { setup };
        let mut lab = Lab::start(setup).await;
        lab.defragmenting.stretch(DEFRAGMENTING);
        if !is_guarded {
            lab.coordinators.clear();
            lab.agents.clear();
            lab.cli(&["release"]).await.ok();
        }
        Self {
            flappers: JoinSet::new(),
            onlookers: JoinSet::new(),
            readers: JoinSet::new(),
            recorder: is_guarded.then(|| Recorder::start(&lab)),
            deleted: None,
            ledger: Some(Ledger::open(&lab, BTreeSet::new()).await),
            history: history::Shared::default(),
            lab,
            is_guarded,
        }
    }

    /// Judges what has happened since the last call, and starts a new history.
    pub fn turn_page(&mut self, checker: &mut Checker) {
        let mut history = self.history.lock();
        checker.judge_history(&history, &self.lab.trap.take_calls());
        checker.judge_turns(&history, &self.lab.defragmenting.take_turns());
        *history = History::default();
        history.voters = NODES.map(|node| (self.lab.members[node].id, node.to_owned())).into();
    }

    pub async fn play(&mut self, episode: &Episode, checker: &mut Checker) {
        self.turn_page(checker);
        let ledger = self.ledger.as_ref().unwrap();
        let snapshot = match (episode.has(Event::Restore), self.is_guarded) {
            (false, _) => None,
            (true, true) => Some(restore::cancel_a_removal(&mut self.lab, ledger).await),
            (true, false) => Some(restore::snapshot(&mut self.lab, ledger).await),
        };
        if self.is_guarded {
            let leaving = [episode.replaced(), vec![JOINER]].concat();
            self.onlookers.spawn(checker::watch_finalizers(self.lab.nodes(), leaving, self.history.clone()));
        }
        for &(event, wait) in &episode.0 {
            self.strike(event).await;
            sleep(wait).await;
        }
        self.heal(episode).await;
        if episode.events().any(|event| matches!(event, Event::FalseAlarm(_))) && self.is_guarded {
            operator::disarm(&self.lab).await;
        }
        if episode.has(Event::Fill) && self.is_guarded {
            operator::see_to_space(&self.lab).await;
        }
        if !episode.has(Event::Approve) && !episode.replaced().is_empty() {
            self.strike(Event::Approve).await;
        }
        self.replace(episode, checker).await;
        self.converge().await;
        if let Some(deleted) = self.deleted.take() {
            deleted.is_back(&self.lab).await;
            *checker.others.entry("undelete").or_default() += 1;
        }
        self.onlookers.shutdown().await;

        if let Some(snapshot) = snapshot {
            checker.judge_ledger(&self.lab, &self.ledger.take().unwrap()).await;
            // A folder with both histories would rightly make `export` ask which is meant.
            self.recorder.take().into_iter().for_each(|recorder| recorder.end(checker));
            restore::go_back(&mut self.lab, &snapshot).await;
            self.lab.start_members(&NODES, &[]).await;
            self.turn_page(checker);
            self.lab.start_api(NODES[0]).await;
            self.ledger = Some(Ledger::open(&self.lab, snapshot.acknowledged).await);
            if self.is_guarded {
                self.recorder = Some(Recorder::start(&self.lab));
                restore::cancel_again(&mut self.lab).await;
            }
            self.converge().await;
        }
        let ledger = self.ledger.as_ref().unwrap();
        checker.judge_ledger(&self.lab, ledger).await;
        if let Some(recorder) = &mut self.recorder {
            checker.judge_backup(&self.lab, &recorder.folder, &ledger.acknowledged()).await;
            recorder.judge_proofs(checker);
        }
    }

    async fn strike(&mut self, event: Event) {
        let (lab, history) = (&mut self.lab, &self.history);
        match event {
            Event::Kill(node) | Event::Wipe(node) => lab.kill_member(node),
            Event::Pause(node) => lab.member(node).pause(),
            Event::Partition(node) => lab.partition.isolate(&lab.members[node]),
            Event::Flap(node) => {
                self.flappers.spawn(flap(lab.member(node).pid(), lab.members[node].id, history.clone()));
            }
            Event::RestartApi => lab.spawn_api(NODES[0]),
            Event::Compact => drop(timeout(CALL, compact(lab.etcd(NODES[0]))).await),
            Event::Restore => {}
            Event::SlowDisk(node, by) => lab.slow_disk(node, by),
            Event::StallSnapshot(node) => drop(self.readers.spawn(stall_a_snapshot(lab, node))),
            Event::Delete(node) => {
                let id = lab.members[node].id;
                history.lock().asked_at.insert(id, Instant::now());
                let _ = timeout(CALL, lab.nodes().delete(node, &Default::default())).await;
                if !self.is_guarded {
                    // A script has no holds, so to ask is to approve.
                    history.lock().approved_at.insert(id, Instant::now());
                    self.onlookers.spawn(operator::remove_unguarded(lab, id));
                }
            }
            _ if !self.is_guarded => {}
            Event::Fill => {
                history.lock().wants_space = true;
                lab.fill().await;
            }
            Event::Defragment => {
                history.lock().wants_space = true;
                operator::defragment(lab).await;
            }
            Event::FalseAlarm(node) => lab.raise_corrupt(node).await,
            Event::Undelete => {
                let recorder = self.recorder.as_ref().unwrap();
                let deleted = self.deleted.insert(recorder.delete_an_object(lab).await);
                self.onlookers.spawn(recorder.undelete(lab, deleted));
            }
            Event::AskForLearner => drop(self.onlookers.spawn(operator::add_learner(lab, history.clone()))),
            Event::FailJoin => joins::fail(lab, history).await,
            Event::AbandonJoin => joins::abandon(lab, history).await,
            Event::KillJoiner => {
                lab.kill_member(JOINER);
                history.lock().went_down(lab.members[JOINER].id);
            }
            Event::Misaddress(node) => joins::misaddress(lab, node, history).await,
            Event::UpdateAddress(node) => drop(self.onlookers.spawn(operator::update_address(lab, node))),
            Event::Approve => drop(self.onlookers.spawn(operator::approve(lab, history.clone()))),
            Event::Cut(host, cut) => lab.paths.cut(host, cut),
            Event::Delay(host, round_trip) => lab.paths.delay(host, round_trip),
            Event::RestartAgent(node) => lab.start_agent(node, &["--role=control-plane"]).await,
            Event::KillCoordinatorOne => {
                // The first endpoint is the one that a careless coordinator would follow.
                let mut nodes = NODES;
                nodes.sort_by_key(|node| !lab.members[*node].is_wiped);
                let endpoints = nodes.map(|node| lab.client_url(node)).join(",");
                lab.spawn_coordinator("one", &[&format!("--etcd-endpoints={endpoints}")]);
            }
            Event::PauseCoordinator(name) => lab.coordinators[name].pause(),
            // Building a command issues new certificates to the same paths.
            Event::RotateCertificates => drop((
                ["one", "two"].map(|name| lab.coordinator_command(name)),
                NODES.map(|node| lab.agent_command(node)),
            )),
        }
        if let Event::Kill(node) | Event::Wipe(node) | Event::Pause(node) | Event::Partition(node) = event {
            history.lock().went_down(lab.members[node].id);
        }
        if let Event::Wipe(node) = event {
            lab.wipe_member(node).await;
        }
    }

    async fn heal(&mut self, episode: &Episode) {
        self.flappers.shutdown().await;
        self.readers.shutdown().await;
        let lab = &mut self.lab;
        for event in episode.events() {
            if let Event::Kill(node) | Event::Pause(node) | Event::Partition(node) | Event::Flap(node) = event {
                self.history.lock().comes_back(lab.members[node].id);
            }
            match event {
                // One that has been removed meanwhile exits by itself.
                Event::Kill(node) => lab.spawn_member(node, &[]),
                Event::Pause(node) | Event::Flap(node) => lab.member(node).resume(),
                Event::Partition(node) => lab.partition.heal(&lab.members[node]),
                Event::Cut(host, _) | Event::Delay(host, _) => lab.paths.heal(host),
                Event::SlowDisk(node, _) => lab.slow_disk(node, Duration::ZERO),
                _ => {}
            }
        }
        lab.coordinators.values().for_each(Process::resume);
        for node in NODES.into_iter().filter(|node| !episode.replaced().contains(node)) {
            lab.serving(node).await;
        }
        until("the API is back", async || {
            // kube-apiserver gives up if etcd is away for long while it starts.
            if !lab.api_server.as_mut().unwrap().is_running() {
                lab.spawn_api(NODES[0]);
            }
            matches!(timeout(5 * CALL, lab.nodes().get(NODES[0])).await, Ok(Ok(_)))
        })
        .await;
    }

    async fn replace(&mut self, episode: &Episode, checker: &mut Checker) {
        let lab = &mut self.lab;
        // First, because a wiped member that stays listed can hold the other removals up.
        for node in NODES.into_iter().filter(|node| episode.has(Event::Wipe(node))) {
            if !episode.has(Event::Delete(node)) {
                self.history.lock().removed_at.insert(lab.members[node].id, Instant::now());
                lab.remove_by_hand(node).await;
            }
        }
        for node in episode.replaced() {
            // The first try may have met an API that was down.
            let delete = async || timeout(5 * CALL, lab.nodes().delete(node, &Default::default())).await;
            until("the deletion begins", async || match delete().await {
                Ok(Err(kube::Error::Api(status))) => status.is_not_found(),
                answer => matches!(answer, Ok(Ok(_))),
            })
            .await;
        }
        for node in episode.replaced() {
            lab.gone(node).await;
            until("its member goes", async || !lab.has_member(lab.members[node].id).await).await;
            checker.removals += usize::from(episode.has(Event::Delete(node)));
            checker.judge_wiped(lab, node).await;
            lab.kill_node(node);
        }
        if self.is_guarded {
            joins::finish(lab, episode, &self.history).await;
        }
        for node in episode.replaced() {
            lab.join(node).await;
            until("the API is back", async || lab.nodes().list(&Default::default()).await.is_ok()).await;
            operator::register(lab, node, &self.history).await;
            if self.is_guarded {
                lab.start_agent(node, &["--role=control-plane"]).await;
            }
        }
    }

    async fn converge(&self) {
        self.lab.roll_becomes(&NODES.join(" ")).await;
        if self.is_guarded {
            let is_well = |status: &muster_proto::v1::Status| {
                // A disk that was slow in several episodes running is rightly named for two minutes more.
                let is_only_slow = status.findings.iter().all(|finding| finding.note || finding.kind == "SlowDisk")
                    && status.members.iter().all(|member| member.health() == Health::Healthy)
                    && status.removals.is_empty();
                is_only_slow && status.agents.len() == NODES.len() && status.changes.is_empty()
            };
            tokio::select! {
                _ = self.lab.settled_when("all is well again", is_well) => {}
                () = operator::heed_low_space(&self.lab, &self.history) => {}
            }
            for node in NODES {
                self.lab.bound(node).await;
            }
        }
    }
}

async fn flap(process: Pid, member: u64, history: history::Shared) {
    loop {
        kill_process(process, Signal::STOP).unwrap();
        history.lock().went_down(member);
        sleep(FLAP[0]).await;
        history.lock().comes_back(member);
        kill_process(process, Signal::CONT).unwrap();
        sleep(FLAP[1]).await;
    }
}

async fn compact(mut etcd: etcd_client::Client) -> Option<()> {
    let revision = etcd.get("ready", None).await.ok()?.header()?.revision();
    etcd.compact(revision, None).await.ok().map(drop)
}

/// It has a connection of its own, which the unread data would otherwise block for the lab's other calls.
fn stall_a_snapshot(lab: &Lab, node: &str) -> impl Future<Output = ()> + use<> {
    let client = lab.connect(Endpoint::https(lab.address(node, etcd::CLIENT_PORT)));
    async move {
        let _stream = client.await.snapshot().await;
        std::future::pending().await
    }
}
