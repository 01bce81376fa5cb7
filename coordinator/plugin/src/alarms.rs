//! `disarm` and `compact`, through a coordinator or with `--direct`.

use std::ops::ControlFlow;

use anyhow::Context;
use muster_api::{refusal, space};
use muster_common::clock;
use muster_plan::{Alarm, Policy};
use muster_proto::v1;

use crate::{
    connect::{self, Client},
    direct::Etcd,
    failure::{Exit, Failure, Result},
    flags::{Direct, Global},
    operation::Operation,
    print::{self, prose},
};

enum Worker {
    Coordinator(Box<Client>),
    Alone(Etcd),
}

pub struct Disarming<'a> {
    global: &'a Global,
    worker: Worker,
    /// The alarm that the preview showed. No other is ended.
    alarm: String,
}

pub struct Compaction<'a> {
    global: &'a Global,
    worker: Worker,
}

impl Worker {
    async fn new(global: &Global, direct: &Direct) -> Result<Self> {
        Ok(match direct.direct {
            true => Self::Alone(Etcd::reach(direct).await?),
            false => Self::Coordinator(Box::new(connect::client(global, connect::WRITE).await?)),
        })
    }
}

impl<'a> Disarming<'a> {
    pub async fn new(global: &'a Global, direct: &Direct) -> Result<Self> {
        Ok(Self { global, worker: Worker::new(global, direct).await?, alarm: String::new() })
    }

    async fn ask(&mut self, dry_run: bool) -> Result<v1::DisarmResponse> {
        let request = v1::DisarmRequest { dry_run, alarm: self.alarm.clone() };
        match &mut self.worker {
            Worker::Coordinator(client) => Ok(client.disarm(request).await?.into_inner()),
            Worker::Alone(etcd) => disarm(etcd, &request).await,
        }
    }

    fn finish(&self, answer: &v1::DisarmResponse) -> Result<Exit> {
        match answer.alarm.as_str() {
            _ if self.global.wants_json() => print::message(answer)?,
            "" => _ = print::raw("There is no alarm to end."),
            alarm => _ = print::raw(&prose(&format!("{alarm} has been disarmed."), "")),
        }
        Ok(Exit::Done)
    }
}

impl Operation for Disarming<'_> {
    async fn preview(&mut self) -> Result<ControlFlow<Exit, String>> {
        let answer = self.ask(true).await?;
        self.alarm.clone_from(&answer.alarm);
        let question = match answer.alarm.parse() {
            Ok(Alarm::Corrupt) => "Every voter has the same data. Disarm CORRUPT?",
            Ok(Alarm::NoSpace) => "This frees no space, and etcd raises the alarm again at its quota. Disarm NOSPACE?",
            _ => return self.finish(&answer).map(ControlFlow::Break),
        };
        Ok(ControlFlow::Continue(question.to_owned()))
    }

    async fn carry_out(&mut self) -> Result<Exit> {
        let answer = self.ask(false).await?;
        self.finish(&answer)
    }

    fn timed_out(&self) -> Failure {
        out_of_time()
    }
}

impl<'a> Compaction<'a> {
    pub async fn new(global: &'a Global, direct: &Direct) -> Result<Self> {
        Ok(Self { global, worker: Worker::new(global, direct).await? })
    }

    async fn ask(&mut self, dry_run: bool) -> Result<v1::CompactResponse> {
        let etcd = match &mut self.worker {
            Worker::Coordinator(client) => {
                return Ok(client.compact(v1::CompactRequest { dry_run }).await?.into_inner());
            }
            Worker::Alone(etcd) => etcd,
        };
        etcd.prober.refresh().await;
        let revision =
            muster_plan::compaction(&etcd.world(), &Policy::default(), clock::now()).map_err(refusal::to_status)?;
        if !dry_run {
            etcd.prober.compact(revision).await.context("cannot compact")?;
        }
        Ok(v1::CompactResponse { revision })
    }
}

impl Operation for Compaction<'_> {
    async fn preview(&mut self) -> Result<ControlFlow<Exit, String>> {
        self.ask(true).await?;
        let question = "Drop etcd's history? No object changes, but a client that is behind has to list them again.";
        Ok(ControlFlow::Continue(question.to_owned()))
    }

    async fn carry_out(&mut self) -> Result<Exit> {
        let answer = self.ask(false).await?;
        if self.global.wants_json() {
            print::message(&answer)?;
        } else {
            let next = "etcd frees the pages in the background. Status then says whether the files need defragmenting.";
            print::raw(&prose(&format!("Compacted to revision {}. {next}", answer.revision), ""));
        }
        Ok(Exit::Done)
    }

    fn timed_out(&self) -> Failure {
        out_of_time()
    }
}

pub async fn disarm(etcd: &Etcd, request: &v1::DisarmRequest) -> Result<v1::DisarmResponse> {
    // A member may have restarted while a person was answering, and status compares the hashes again if so.
    etcd.status().await;
    let raised = muster_plan::disarming(&etcd.world(), &Policy::default(), clock::now()).map_err(refusal::to_status)?;
    let (alarms, answer) = space::disarming(raised, request);
    if !request.dry_run {
        etcd.prober.disarm(&alarms).await.context("cannot disarm")?;
    }
    Ok(answer)
}

fn out_of_time() -> Failure {
    Failure::new(Exit::TimedOut, "timed out; it is safe to repeat")
}
