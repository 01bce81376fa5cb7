//! The loop that recovers from NOSPACE. It runs on every replica, since a full etcd leaves none of them leading.

use std::{mem::discriminant, ops::ControlFlow, time::Duration};

use muster_common::clock;
use muster_etcd::SweepOwner;
use muster_plan::{
    Kind, Outcome, Policy, Sweep, SweepCall, Time,
    sweep::{self, ReplicaState, SweepStep},
};

use crate::{
    metrics,
    observe::{Facts, Observer},
};

const MOST_STAGGER_MS: u64 = 10_000;

pub struct Sweeping {
    observer: Observer,
    policy: Policy,
    stagger: Duration,
    /// The last hold or obstacle that was logged.
    said: Option<SweepStep>,
}

impl Sweeping {
    pub fn new(observer: Observer, policy: Policy) -> Self {
        Self { observer, policy, stagger: Duration::from_millis(fastrand::u64(..MOST_STAGGER_MS)), said: None }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let (prober, mut facts) = (self.observer.prober.clone(), self.observer.facts.subscribe());
        while facts.wait_for(needs_sweep).await.is_ok() {
            prober.sweep(&mut self).await;
        }
    }

    /// Brings the sweep up to date. Returns its next step if that is this replica's to take.
    fn look(&mut self, facts: &mut Facts) -> Option<SweepStep> {
        let now = clock::now();
        if facts.etcd.is_full() == Some(false) {
            if facts.sweep.take()?.trigger.is_some() {
                tracing::warn!("etcd ran out of space, and takes writes again");
                metrics::recovered();
            }
            self.said = None;
            return None;
        }
        let cluster = facts.etcd.cluster()?;
        facts.sweep.get_or_insert_with(|| Sweep::new(None, now.time)).watch(&cluster, now);
        let (had_token, is_checked) = (facts.had_token(), facts.etcd.writer_is_checked_since(Time::ZERO));
        let mut world = facts.world(&[]);
        let trigger =
            sweep::trigger(&world, &self.policy, now, ReplicaState { had_token, is_checked, stagger: self.stagger });
        let sweep = facts.sweep.as_mut()?;
        if std::mem::replace(&mut sweep.trigger, trigger).is_none() && trigger.is_some() {
            tracing::warn!(had_token, "etcd is out of space; recovering");
        }
        world.sweep = Some(sweep.clone());
        let step = trigger.and(sweep::next(&world, &self.policy, now))?;
        // Under the same lock as the decision, so that a request cannot come between the two.
        if let SweepStep::Call(call) = step {
            sweep.begin(call);
        }
        Some(step)
    }

    fn say(&mut self, step: SweepStep) {
        match &step {
            _ if self.said.as_ref().is_some_and(|said| has_same_cause(said, &step)) => return,
            SweepStep::Held(holds) if let Some(hold) = holds.first() => {
                tracing::warn!("the recovery from NOSPACE waits: {hold}");
            }
            SweepStep::Stuck(obstacle) => tracing::warn!("the recovery from NOSPACE has stopped: {obstacle}"),
            _ => return,
        }
        self.said = Some(step);
    }
}

impl SweepOwner for Sweeping {
    type End = ();

    fn decide(&mut self) -> ControlFlow<(), Option<SweepStep>> {
        let (observer, mut step) = (self.observer.clone(), None::<SweepStep>);
        observer.note(|facts| step = self.look(facts));
        step.iter().for_each(|step| self.say(step.clone()));
        if needs_sweep(&observer.facts.borrow()) { ControlFlow::Continue(step) } else { ControlFlow::Break(()) }
    }

    fn finish(&mut self, call: SweepCall, outcome: &Outcome) {
        match outcome.fault() {
            None => tracing::info!("did: {call}"),
            Some(fault) => tracing::warn!(%fault, "cannot {call}"),
        }
        if *outcome == Outcome::Done && matches!(call, SweepCall::Defragment(_)) {
            metrics::made_unrecorded(&Kind::Defragmentation);
        }
        let finish = |sweep: &mut Sweep| sweep.finish(call, outcome, clock::time());
        self.observer.facts.send_modify(|facts| facts.sweep.iter_mut().for_each(finish));
    }
}

fn needs_sweep(facts: &Facts) -> bool {
    facts.sweep.is_some() || facts.etcd.is_full() == Some(true)
}

/// An obstacle's sizes move from probe to probe, and that is no news.
fn has_same_cause(one: &SweepStep, other: &SweepStep) -> bool {
    match (one, other) {
        (SweepStep::Held(one), SweepStep::Held(other)) => one.first() == other.first(),
        (SweepStep::Stuck(one), SweepStep::Stuck(other)) => discriminant(one) == discriminant(other),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use muster_common::names::MemberId;
    use muster_plan::{Space, sweep::Obstacle};

    use super::*;

    #[test]
    fn an_obstacle_is_news_only_if_it_is_of_another_kind() {
        let member = MemberId(1);
        let live =
            |in_use| SweepStep::Stuck(Obstacle::LiveData { member, space: Space { in_use, ..Space::default() } });
        assert!(has_same_cause(&live(1), &live(2)));
        assert!(!has_same_cause(&live(1), &SweepStep::Stuck(Obstacle::FullLearner(member))));
    }
}
