//! `defrag --direct`: runs the same sweep as a coordinator would, but in this process.

use std::ops::ControlFlow;

use muster_api::{refusal, space};
use muster_common::clock;
use muster_etcd::SweepOwner;
use muster_plan::{
    Defrag, Outcome, Policy, Preview, Subject, Sweep, SweepCall, SweepTrigger, Way, World,
    sweep::{self, SweepStep},
};
use muster_proto::v1::{self, DefragmentResponse};

use super::progress::{End, show_sweep, take_present_sizes};
use crate::{direct::Etcd, failure::Result, flags::Direct, watch::Steps};

pub struct Alone {
    etcd: Etcd,
    defrag: Defrag,
    policy: Policy,
    sweep: Sweep,
    steps: Steps,
}

impl Alone {
    pub async fn new(direct: &Direct, subject: Option<Subject>) -> Result<Self> {
        let (etcd, policy) = (Etcd::reach(direct).await?, Policy::default());
        let defrag = Defrag { subject, requester: String::new(), is_dry_run: true };
        Ok(Self { etcd, defrag, policy, sweep: Sweep::default(), steps: Steps::default() })
    }

    pub async fn work(&mut self, report: &mut DefragmentResponse) -> Result<End> {
        // Look again, since a person may have taken a while to answer.
        let preview = self.preview().await?;
        *report = space::preview(&preview, preview.holds().is_empty(), None);
        if !report.accepted {
            return Ok(End::Held(report.holds.clone()));
        }
        self.sweep = Sweep::new(Some(SweepTrigger::Direct(self.defrag.only(&preview))), clock::time());
        let end = self.etcd.prober.clone().sweep(self).await;
        take_present_sizes(report, &self.status(), matches!(end, End::Done));
        Ok(end)
    }

    pub async fn preview(&self) -> Result<Preview> {
        let began = clock::time();
        loop {
            let preview = self.defrag.preview(&self.etcd.world(), &self.policy, clock::now());
            let preview = preview.map_err(refusal::to_status)?;
            if preview.holds().is_empty() || !self.etcd.look_again(began).await {
                return Ok(preview);
            }
        }
    }

    fn status(&self) -> v1::Status {
        let belief = self.etcd.belief.borrow();
        muster_api::of_etcd(&belief, &belief.world(), &self.policy, clock::now())
    }
}

impl SweepOwner for Alone {
    type End = End;

    fn decide(&mut self) -> ControlFlow<End, Option<SweepStep>> {
        let (world, now) = (self.etcd.belief.borrow().world(), clock::now());
        world.cluster.iter().for_each(|cluster| self.sweep.watch(cluster, now));
        let next = sweep::next(&World { sweep: Some(self.sweep.clone()), ..world }, &self.policy, now);
        let end = match &next {
            Some(SweepStep::Done) => Some(End::Done),
            Some(SweepStep::Probing { .. }) | None => None,
            Some(step) => {
                let status = self.status();
                show_sweep(&mut self.steps, space::recovery(step, Way::Direct), &status)
            }
        };
        end.map_or(ControlFlow::Continue(next), ControlFlow::Break)
    }

    fn finish(&mut self, call: SweepCall, outcome: &Outcome) {
        self.sweep.finish(call, outcome, clock::time());
    }
}
