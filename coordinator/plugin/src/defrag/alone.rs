//! `defrag --direct`: the coordinator's own sweep, run here.

use std::time::Duration;

use muster_api::{refusal, space};
use muster_common::clock;
use muster_plan::{
    Mode, Policy, Subject, Sweep, SweepTrigger, World,
    command::{Defrag, Outlook},
    sweeper::{self, SweepStep},
};
use muster_proto::v1::{self, DefragmentResponse, Verdict};
use tokio::time::timeout;

use super::progress::{End, show_sweep, take_present_sizes};
use crate::{
    direct::Etcd,
    failure::{Exit, Failure, Result},
    flags::Direct,
    watch::Steps,
};

const TICK: Duration = Duration::from_secs(1);

pub struct Alone {
    etcd: Etcd,
    defrag: Defrag,
    policy: Policy,
}

impl Alone {
    pub async fn new(direct: &Direct, subject: Option<Subject>) -> Result<Self> {
        let policy = Policy::default();
        let etcd = Etcd::probe(direct, policy.steady_delay)?;
        let status = etcd.status().await;
        if status.verdict() == Verdict::Unspecified {
            return Err(Failure::new(Exit::Unknown, status.summary));
        }
        Ok(Self { etcd, defrag: Defrag { subject, requester: String::new(), is_dry_run: true }, policy })
    }

    pub fn preview(&self) -> Result<DefragmentResponse> {
        Ok(space::outlook(&self.outlook()?, false))
    }

    pub async fn work(&self, report: &mut DefragmentResponse) -> Result<End> {
        // A person may have taken a while to answer.
        let outlook = self.outlook()?;
        *report = DefragmentResponse { asked_at: None, ..space::outlook(&outlook, outlook.holds.is_empty()) };
        if !report.accepted {
            return Ok(End::Held(report.holds.clone()));
        }
        let end = self.sweep(Sweep::new(Some(SweepTrigger::Direct(outlook.only)), clock::time())).await;
        take_present_sizes(report, &self.status(), matches!(end, End::Done));
        Ok(end)
    }

    async fn sweep(&self, mut sweep: Sweep) -> End {
        let (mut steps, mut belief) = (Steps::default(), self.etcd.belief.subscribe());
        loop {
            let (world, now) = (belief.borrow_and_update().world(), clock::now());
            world.cluster.iter().for_each(|cluster| sweep.watch(cluster, now));
            match sweeper::next(&World { sweep: Some(sweep.clone()), ..world }, &self.policy, now) {
                Some(SweepStep::Done) => return End::Done,
                Some(SweepStep::Probing { since }) => self.etcd.prober.probe(since),
                Some(step) => {
                    // Its remedies should come back to this command, as they do where the coordinator is of no use.
                    if let Some(end) = show_sweep(&mut steps, space::recovery(&step, Mode::Observe), &self.status()) {
                        return end;
                    }
                    if let SweepStep::Call(call) = step {
                        let outcome = self.etcd.prober.carry_out(call).await;
                        sweep.finish(call, &outcome, clock::time());
                        continue;
                    }
                }
                None => {}
            }
            let _ = timeout(TICK, belief.changed()).await;
        }
    }

    fn outlook(&self) -> Result<Outlook> {
        let outlook = self.defrag.outlook(&self.etcd.belief.borrow().world(), &self.policy, clock::now());
        Ok(outlook.map_err(refusal::to_status)?)
    }

    fn status(&self) -> v1::Status {
        let belief = self.etcd.belief.borrow();
        muster_api::of_etcd(&belief, &belief.world(), &self.policy, clock::now())
    }
}
