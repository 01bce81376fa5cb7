//! `defrag`: shows what there is to gain, asks, follows the work and reports the sizes.

use std::{ops::ControlFlow, time::Duration};

use bytesize::ByteSize;
use muster_api::space;
use muster_plan::Subject;
use muster_proto::v1::{DefragmentResponse, MemberSpace};

use crate::{
    direct,
    failure::{Exit, Failure, Result},
    flags::{Direct, Global},
    operation::Operation,
    print::{self, prose},
    render::{self, label},
};

mod alone;
mod follow;
mod progress;

use alone::Alone;
use follow::Follower;
use progress::End;

enum Worker<'a> {
    Coordinator(Box<Follower<'a>>),
    Alone(Box<Alone>),
}

pub struct Defragmentation<'a> {
    global: &'a Global,
    direct: &'a Direct,
    worker: Worker<'a>,
}

impl<'a> Defragmentation<'a> {
    pub async fn new(global: &'a Global, direct: &'a Direct, subject: Option<Subject>) -> Result<Self> {
        let worker = match direct.direct {
            true => Worker::Alone(Box::new(Alone::new(direct, subject).await?)),
            false => Worker::Coordinator(Box::new(Follower::new(global, subject).await?)),
        };
        Ok(Self { global, direct, worker })
    }
}

impl Operation for Defragmentation<'_> {
    /// Enough for five members of 8 GiB on a slow disk.
    const PATIENCE: Duration = Duration::from_mins(30);

    async fn preview(&mut self) -> Result<ControlFlow<Exit, String>> {
        let mut report = match &mut self.worker {
            Worker::Coordinator(follower) => follower.ask(true).await?,
            Worker::Alone(alone) => space::preview(&alone.preview().await?, false, None),
        };
        direct::repeat_flags(self.direct, report.holds.iter_mut().map(|hold| &mut hold.remedy));
        if !report.holds.is_empty() {
            return finish(self.global, &report, &End::Held(report.holds.clone())).map(ControlFlow::Break);
        }
        if !self.global.wants_json() {
            print::raw(&preview(&report));
        }
        let question = "Defragment? Each member, and the kube-apiserver beside it, stalls during its turn.";
        Ok(ControlFlow::Continue(question.to_owned()))
    }

    async fn carry_out(&mut self) -> Result<Exit> {
        let mut report = DefragmentResponse::default();
        let mut end = match &mut self.worker {
            Worker::Coordinator(follower) => follower.work(&mut report).await?,
            Worker::Alone(alone) => alone.work(&mut report).await?,
        };
        match &mut end {
            End::Held(holds) => direct::repeat_flags(self.direct, holds.iter_mut().map(|hold| &mut hold.remedy)),
            End::Stuck(recovery) => direct::repeat_flags(self.direct, [&mut recovery.remedy]),
            End::Done => {}
        }
        finish(self.global, &report, &end)
    }

    fn timed_out(&self) -> Failure {
        let rest = match self.worker {
            Worker::Coordinator(_) => "the work goes on",
            Worker::Alone(_) => "etcd finishes the member that it is on",
        };
        Failure::new(Exit::TimedOut, format!("timed out, and {rest}; see `kubectl muster status`"))
    }
}

fn preview(report: &DefragmentResponse) -> String {
    let gain = |member: &MemberSpace| member.size_bytes.saturating_sub(member.in_use_bytes);
    let total = ByteSize(report.members.iter().map(gain).fold(0, u64::saturating_add));
    let line = match report.is_recovery {
        true => "OUT OF SPACE: etcd takes no writes until it is compacted, defragmented and disarmed".to_owned(),
        false => format!("SAFE: about {total} would be given back, by one member at a time"),
    };
    let header = ["SIZE", "IN USE", "GAIN", "QUOTA"];
    let sizes = table(report, header, |one| [one.size_bytes, one.in_use_bytes, gain(one), one.quota_bytes]);
    let warnings = render::warnings(&report.warnings);
    [print::verdict(&line, if report.is_recovery { Exit::Held } else { Exit::Done }), sizes, warnings].join("\n")
}

fn finish(global: &Global, report: &DefragmentResponse, end: &End) -> Result<Exit> {
    let has_failed = |member: &MemberSpace| member.size_after_bytes == 0;
    let (exit, line, details) = match end {
        End::Held(holds) if !report.accepted => (Exit::Held, "HELD: nothing was touched".into(), render::holds(holds)),
        End::Held(holds) => (Exit::Held, "HELD: it has stopped, because a voter is down".into(), render::holds(holds)),
        End::Stuck(recovery) => (Exit::Held, format!("STOPPED: {}", recovery.step), prose(&recovery.remedy, "")),
        End::Done if report.is_recovery => (Exit::Done, "DONE: etcd takes writes again".into(), String::new()),
        End::Done if report.members.iter().any(has_failed) => {
            let line = "INCOMPLETE: some were cancelled, or not seen to finish; read etcd's log on those".to_owned();
            (Exit::Unknown, line, String::new())
        }
        End::Done => (Exit::Done, "DONE".to_owned(), String::new()),
    };
    if global.wants_json() {
        let holds = if let End::Held(holds) = end { holds.clone() } else { Vec::new() };
        print::message(&DefragmentResponse { holds, ..report.clone() })?;
        if exit != Exit::Done {
            print::note(&format!("{line}\n{details}"));
        }
    } else if report.accepted {
        let sizes = table(report, ["BEFORE", "AFTER"], |one| [one.size_bytes, one.size_after_bytes]);
        print::raw(&format!("\n{}{details}\n{sizes}", print::verdict(&line, exit)));
    } else {
        print::raw(&(print::verdict(&line, exit) + &details));
    }
    Ok(exit)
}

fn table<const N: usize>(
    report: &DefragmentResponse,
    header: [&str; N],
    sizes: impl Fn(&MemberSpace) -> [u64; N],
) -> String {
    let row = |one: &MemberSpace| {
        let names = [label(&one.node, &one.member_name, &one.member_id).to_owned(), one.member_id.clone()];
        names.into_iter().chain(sizes(one).map(render::size)).collect()
    };
    print::table(&[&["NODE", "ID"], &header[..]].concat(), report.members.iter().map(row).collect())
}
