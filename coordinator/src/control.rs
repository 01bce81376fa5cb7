//! The loop: observe, plan, and on the leader, apply. It decides only when an action may start.

use std::{collections::HashMap, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use muster_common::{
    clock,
    names::{MemberId, NodeUid},
    retry::Retry,
    time::Time,
};
use muster_plan::{Accepted, Action, Fault, Mode, Outbox, Outcome, Policy, Refusal, Request, World, plan, store::List};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep_until,
};

use crate::observe::{Facts, Observer};

mod announce;
mod apply;
mod events;
mod guard;
mod pulse;
#[cfg(test)]
mod tests;

pub use announce::Announcer;
pub use apply::Applier;
pub use events::send_events;
pub use pulse::Pulse;

/// The loop runs at least this often.
const TICK: Duration = Duration::from_secs(1);
/// How long the watch gets to show a change to an object before the same change is tried again.
const ECHO: Duration = Duration::from_secs(1);

/// An operator's request. The loop takes it, so that it cannot interleave with a change's steps.
pub struct Command {
    pub request: Request,
    pub reply: oneshot::Sender<Result<Reply, Refusal>>,
}

pub struct Reply {
    pub accepted: Accepted,
    pub outcome: Outcome,
}

/// Actions in one lane run one at a time. Lanes do not wait for each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Lane {
    Records,
    List(List),
    Node(NodeUid),
    Nodes,
    Membership,
    /// A member's guard Pod, or the budget.
    Guard(Option<MemberId>),
}

impl Lane {
    /// Whether the lane is for a Kubernetes object. Those come and go, and writes to them show only through a watch.
    fn is_watched(&self) -> bool {
        matches!(self, Self::Node(_) | Self::Guard(_))
    }
}

struct Slot {
    action: Action,
    /// When the same action may run again. `None` while it is running.
    again_at: Option<Time>,
    retry: Retry,
    caller: Option<(Command, Accepted)>,
}

/// The leadership and the restore count that running work was planned under. If either changes, it is all dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
struct WorkScope {
    token: String,
    restores: u64,
}

/// Carries out an action under a leadership's token.
pub type Apply = Box<dyn Fn(Action, String) -> BoxFuture<'static, Outcome> + Send>;

pub struct Control {
    observer: Observer,
    policy: Policy,
    apply: Apply,
    announcer: Announcer,
    scope: Option<WorkScope>,
    slots: HashMap<Lane, Slot>,
    running: FuturesUnordered<BoxFuture<'static, (Lane, Outcome)>>,
    waiting: Option<Command>,
}

impl Control {
    pub fn new(observer: Observer, policy: Policy, apply: Apply, announcer: Announcer) -> Self {
        let (slots, running) = (HashMap::new(), FuturesUnordered::new());
        Self { observer, policy, apply, announcer, scope: None, slots, running, waiting: None }
    }

    /// Never returns. Dropping it stops all work.
    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>, pulse: Pulse) {
        let mut facts = self.observer.facts.subscribe();
        loop {
            pulse.beat();
            facts.mark_unchanged();
            self.follow_scope();
            let wake_at = self.step().into_iter().fold(clock::time() + TICK, Time::min);
            tokio::select! {
                biased;
                Some((lane, outcome)) = self.running.next() => self.finish(&lane, outcome),
                Some(command) = commands.recv(), if self.waiting.is_none() => self.waiting = Some(command),
                _ = facts.changed() => {}
                () = sleep_until(clock::instant(wake_at)) => {}
            }
        }
    }

    fn follow_scope(&mut self) {
        let scope = self.scope_in(&self.observer.facts.borrow());
        if scope != self.scope {
            self.scope = scope;
            self.running.clear();
            self.slots.clear();
            self.announcer.forget();
            let since = if self.scope.is_some() { clock::time() } else { Time::ZERO };
            self.observer.note(|facts| facts.outbox = Outbox::new(since));
            self.observer.prober.probe(since);
        }
    }

    fn scope_in(&self, facts: &Facts) -> Option<WorkScope> {
        // Only enforce mode needs the token. Observe mode writes nothing, and release mode must take finalizers off
        // even when etcd is out of reach.
        let needs_token = self.policy.mode == Mode::Enforce;
        let stands_down = facts.rival.as_ref().is_some_and(|rival| rival.leads);
        let leadership = facts.leadership().filter(|_| !stands_down && (!needs_token || facts.holds_token()))?;
        Some(WorkScope { token: leadership.token.clone(), restores: facts.etcd.restores() })
    }

    /// Plans, and starts what can start. Returns the times at which to plan again.
    fn step(&mut self) -> Vec<Time> {
        if self.scope.is_none() {
            if let Some(command) = self.waiting.take() {
                let _ = command.reply.send(Err(Refusal::NotCurrent));
            }
            return Vec::new();
        }
        let named = self.waiting.as_ref().and_then(|command| command.request.subject()?.node());
        let world = self.observer.facts.borrow().world(named.cloned().as_slice());
        let plan = plan(&world, &self.policy, clock::now());
        self.announcer.holds(&plan.pending);

        let is_settled = !plan.actions.iter().any(|action| matches!(action, Action::Record(_)));
        let mut wake_at: Vec<Time> = plan.wake_at.into_iter().collect();
        // Take a command before the plan's actions, so that a `keep` that arrives in time stops the removal.
        if is_settled && self.is_idle(&Lane::Records) && self.take_command(&world) {
            return wake_at;
        }
        let now = clock::time();
        let due: Vec<Lane> = plan.actions.iter().filter_map(lane).collect();
        // Forget idle slots of Nodes and guards that have no work left. Other lanes keep their backoff.
        self.slots
            .retain(|lane, slot| !lane.is_watched() || due.contains(lane) || slot.again_at.is_none_or(|at| at > now));
        for action in plan.actions {
            match (&action, lane(&action)) {
                (Action::Probe { since }, _) => self.observer.prober.probe(*since),
                (_, Some(lane)) if self.is_idle(&lane) && self.may_start(&action) => {
                    let again_at =
                        self.slots.get(&lane).filter(|slot| slot.action == action).and_then(|slot| slot.again_at);
                    match again_at.filter(|&at| at > now) {
                        Some(at) => wake_at.push(at),
                        None => self.start(lane, action, None),
                    }
                }
                _ => {}
            }
        }
        wake_at
    }

    /// Returns whether it started a write.
    fn take_command(&mut self, world: &World) -> bool {
        let Some(command) = self.waiting.take().filter(|command| !command.reply.is_closed()) else { return false };
        let decision = command.request.decide(world, &self.policy, clock::now());
        match decision {
            Ok(ref accepted @ Accepted { write: Some(ref write), .. }) => {
                self.start(Lane::Records, Action::Record(write.clone()), Some((command, accepted.clone())));
                true
            }
            decision => {
                let _ = command.reply.send(decision.map(|accepted| Reply { accepted, outcome: Outcome::Done }));
                false
            }
        }
    }

    /// Observe mode keeps its records in memory, and otherwise only reads.
    fn may_start(&self, action: &Action) -> bool {
        self.policy.mode != Mode::Observe
            || matches!(action, Action::Record(_) | Action::ConfirmGone { .. } | Action::ConfirmNodes(_))
    }

    fn is_idle(&self, lane: &Lane) -> bool {
        self.slots.get(lane).is_none_or(|slot| slot.again_at.is_some())
    }

    fn start(&mut self, lane: Lane, action: Action, caller: Option<(Command, Accepted)>) {
        let Some(WorkScope { token, .. }) = self.scope.clone() else { return };
        self.observer.note(|facts| facts.outbox.begin(&action, clock::time()));
        let retry = match self.slots.remove(&lane) {
            Some(slot) => slot.retry,
            None => Retry::new("carry out a step", Duration::from_millis(100), Duration::from_secs(2)),
        };
        let key = lane.clone();
        self.running.push((self.apply)(action.clone(), token).map(|outcome| (key, outcome)).boxed());
        self.slots.insert(lane, Slot { action, again_at: None, retry, caller });
    }

    fn finish(&mut self, lane: &Lane, outcome: Outcome) {
        let Some(slot) = self.slots.get_mut(lane) else { return };
        let now = clock::time();
        self.observer.facts.send_modify(|facts| facts.outbox.finish(&slot.action, &outcome, now));
        let pause = match &outcome {
            Outcome::Done => {
                slot.retry.succeeded();
                self.announcer.done(&slot.action);
                if lane.is_watched() { ECHO } else { Duration::ZERO }
            }
            Outcome::Refused(Fault::Overtaken) => slot.retry.pause(),
            Outcome::Refused(error) | Outcome::Unknown(error) => {
                slot.retry.failed(format!("{}: {error}", slot.action)).pause()
            }
        };
        slot.again_at = Some(now + pause);
        if let Some((command, accepted)) = slot.caller.take() {
            let _ = command.reply.send(Ok(Reply { accepted, outcome }));
        }
    }
}

fn lane(action: &Action) -> Option<Lane> {
    match action {
        Action::Record(_) => Some(Lane::Records),
        Action::Put { list, .. } => Some(Lane::List(*list)),
        Action::Patch { node, .. } | Action::ConfirmGone { node } => Some(Lane::Node(node.uid.clone())),
        Action::MoveLeader { .. } | Action::Send { .. } => Some(Lane::Membership),
        Action::ConfirmNodes(_) => Some(Lane::Nodes),
        Action::Guard(action) => Some(Lane::Guard(action.member())),
        Action::Probe { .. } => None,
    }
}
