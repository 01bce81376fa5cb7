//! The loop under paused time, with the real planner and facts, and a test in place of the applier.

use std::collections::BTreeMap;

use kube::runtime::watcher::Event;
use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
};
use muster_plan::{
    Member, Subject,
    belief::{Answer, Content, Entry, Keys, Reading},
    store::{self, LEADER_KEY},
};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::{kubernetes::Update, observe::Leadership};

const A_WHILE: Duration = Duration::from_secs(3);

/// An action that the loop has started, which runs until it is given an outcome.
struct Started {
    action: Action,
    token: String,
    end: oneshot::Sender<Outcome>,
}

/// One healthy member, and one Node with a finalizer that it should not have.
struct Rig {
    observer: Observer,
    started: mpsc::UnboundedReceiver<Started>,
    commands: mpsc::Sender<Command>,
    keys: Keys,
}

impl Rig {
    async fn new(mode: Mode) -> Self {
        sleep(A_WHILE).await;
        let observer = Observer::new(&"k3s".parse().unwrap(), vec![endpoint()], Duration::ZERO);
        let node = serde_json::json!({
            "metadata": {"name": "w", "uid": "u", "resourceVersion": "1", "finalizers": ["etcd-muster.dev/member"]},
        });
        observer.note(|facts| {
            facts.take_node(Update::Event(Event::InitApply(serde_json::from_value(node).unwrap())));
            facts.take_node(Update::Event(Event::InitDone));
            facts.api.take_slice(Update::Event(Event::InitDone));
            facts.api.take_endpoints(Update::Event(Event::InitDone));
        });
        let ((start, started), (commands, queue)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let apply: Apply = Box::new(move |action, token| {
            let (end, outcome) = oneshot::channel();
            start.send(Started { action, token, end }).unwrap();
            async { if let Ok(outcome) = outcome.await { outcome } else { std::future::pending().await } }.boxed()
        });
        let control =
            Control::new(observer.clone(), Policy { mode, ..Policy::default() }, apply, Announcer::new(mode).0);
        tokio::spawn(control.run(queue, Pulse::default()));
        Self { observer, started, commands, keys: Keys::default() }
    }

    async fn leading(mode: Mode) -> Self {
        let mut rig = Self::new(mode).await;
        rig.lead("one", Duration::from_hours(1));
        rig.place_token("one");
        rig
    }

    fn lead(&self, token: &str, lasting: Duration) {
        let leadership = Leadership { token: token.to_owned(), until: clock::time() + lasting };
        self.observer.facts.send_modify(|facts| facts.leadership = Some(leadership));
    }

    fn place_token(&mut self, token: &str) {
        self.put(LEADER_KEY, token);
        self.probe();
    }

    fn put(&mut self, key: &str, value: &str) {
        self.keys.revision += 1;
        self.keys.entries.insert(key.to_owned(), Entry { value: value.into(), revision: self.keys.revision });
    }

    fn probe(&self) {
        let member = Member {
            id: MemberId(1),
            name: "a".into(),
            client_urls: vec![endpoint().to_string()],
            ..Member::default()
        };
        let content = Some(Content { members: BTreeMap::from([(member.id, member)]), keys: Ok(self.keys.clone()) });
        let answer =
            Ok(Answer { cluster: ClusterId(1), member: MemberId(1), healthy: true, content, ..Answer::default() });
        let reading = Reading { started: clock::time(), finished: clock::time(), answer };
        self.observer.facts.send_modify(|facts| _ = facts.etcd.take(&endpoint(), reading));
    }

    /// The next such action to start, if one does soon. The others are left running, and etcd goes on answering.
    async fn next(&mut self, is_wanted: fn(&Action) -> bool) -> Option<Started> {
        let give_up = Instant::now() + A_WHILE;
        while Instant::now() < give_up {
            match timeout(Duration::from_millis(10), self.started.recv()).await {
                Ok(Some(started)) if is_wanted(&started.action) => return Some(started),
                _ => self.probe(),
            }
        }
        None
    }

    fn land(&mut self, started: Started) {
        let Action::Record(write) = &started.action else { panic!("not a write of the records") };
        store::encode(&write.to).iter().for_each(|(key, value)| self.put(key, value));
        self.probe();
        started.end.send(Outcome::Done).unwrap();
    }

    async fn keep(&self) -> oneshot::Receiver<Result<Reply, Refusal>> {
        let (reply, answer) = oneshot::channel();
        let request = Request::Keep { subject: Subject::Member(MemberId(1)) };
        assert!(self.commands.send(Command { request, reply }).await.is_ok());
        answer
    }
}

fn endpoint() -> Endpoint {
    "https://10.0.0.1:2379".parse().unwrap()
}

fn is_record(action: &Action) -> bool {
    matches!(action, Action::Record(_))
}

fn is_patch(action: &Action) -> bool {
    matches!(action, Action::Patch { .. })
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_without_both_the_lease_and_the_token() {
    let mut rig = Rig::new(Mode::Enforce).await;
    rig.place_token("another's");
    assert!(rig.next(|_| true).await.is_none());
    rig.lead("one", Duration::from_hours(1));
    assert!(rig.next(|_| true).await.is_none());
    assert!(matches!(rig.keep().await.await, Ok(Err(Refusal::NotCurrent))));
    rig.place_token("one");
    assert_eq!(rig.next(is_record).await.unwrap().token, "one");
}

#[tokio::test(start_paused = true)]
async fn work_is_dropped_when_the_leadership_runs_out_though_nobody_says_so() {
    let mut rig = Rig::new(Mode::Enforce).await;
    rig.lead("one", A_WHILE);
    rig.place_token("one");
    let mut write = rig.next(is_record).await.unwrap();
    timeout(A_WHILE + TICK, write.end.closed()).await.unwrap();
    assert!(rig.next(|_| true).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_restore_drops_the_work_under_way_and_none_starts_on_the_old_nodes() {
    let mut rig = Rig::leading(Mode::Enforce).await;
    let mut write = rig.next(is_record).await.unwrap();
    rig.keys.revision -= 1;
    rig.probe();
    timeout(TICK / 10, write.end.closed()).await.unwrap();
    assert!(rig.next(|_| true).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_lane_runs_one_action_at_a_time_and_holds_up_no_other() {
    let mut rig = Rig::leading(Mode::Enforce).await;
    let _hung = rig.next(is_patch).await.unwrap();
    let write = rig.next(is_record).await.unwrap();
    assert!(rig.next(|_| true).await.is_none());
    write.end.send(Outcome::OVERTAKEN).unwrap();
    assert!(is_record(&rig.next(|_| true).await.unwrap().action));
}

#[tokio::test(start_paused = true)]
async fn a_failing_action_backs_off_and_a_patch_waits_for_its_echo() {
    let mut rig = Rig::leading(Mode::Enforce).await;
    let mut patch = rig.next(is_patch).await.unwrap();
    let fails = Outcome::Unknown(Fault::Outside("no".to_owned()));
    for (outcome, least) in [(fails.clone(), 100), (fails.clone(), 200), (fails, 400), (Outcome::Done, 1000)] {
        let ended = Instant::now();
        patch.end.send(outcome).unwrap();
        patch = rig.next(is_patch).await.unwrap();
        assert!((least..=2 * least + 1).contains(&ended.elapsed().as_millis()), "{:?}", ended.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_waits_for_the_records_and_is_answered_only_once_its_write_has_ended() {
    let mut rig = Rig::leading(Mode::Enforce).await;
    let first = rig.next(is_record).await.unwrap();
    let mut answer = rig.keep().await;
    assert!(rig.next(is_record).await.is_none());
    rig.land(first);
    let its_own = rig.next(is_record).await.unwrap();
    assert!(answer.try_recv().is_err());
    its_own.end.send(Outcome::Unknown(Fault::NoMemberWithQuorum)).unwrap();
    assert!(matches!(answer.await, Ok(Ok(Reply { outcome: Outcome::Unknown(_), .. }))));
    // That write may yet land, so another follows it although the records are right.
    assert!(rig.next(is_record).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn observe_mode_needs_no_token_and_starts_no_patch() {
    let mut rig = Rig::new(Mode::Observe).await;
    rig.lead("one", Duration::from_hours(1));
    assert!(is_record(&rig.next(|_| true).await.unwrap().action));
    assert!(rig.next(|_| true).await.is_none());
}
