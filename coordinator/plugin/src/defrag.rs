//! `defrag`: shows what there is to gain, asks, follows the work and reports the sizes.

use std::time::Duration;

use bytesize::ByteSize;
use muster_plan::Subject;
use muster_proto::v1::{DefragmentResponse, MemberSpace};
use tokio::time::timeout;

use crate::{
    confirm::confirm,
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::{Direct, Global},
    print::{self, prose},
    render::{self, label},
};

mod alone;
mod follow;
mod progress;

use alone::Alone;
use follow::Follower;
use progress::End;

/// Five members of 8 GiB, on a slow disk.
const PATIENCE: Duration = Duration::from_mins(30);

enum Worker<'a> {
    Coordinator(Box<Follower<'a>>),
    Alone(Box<Alone>),
}

pub async fn run(global: &Global, direct: &Direct, subject: Option<Subject>, is_confirmed: bool) -> Result<Exit> {
    let preflight = async {
        let mut worker = match direct.direct {
            true => Worker::Alone(Box::new(Alone::new(direct, subject).await?)),
            false => Worker::Coordinator(Box::new(Follower::new(global, subject).await?)),
        };
        let report = match &mut worker {
            Worker::Coordinator(follower) => follower.ask(true).await?,
            Worker::Alone(alone) => alone.preview()?,
        };
        Ok((worker, report))
    };
    let (worker, mut report) = within(global.timeout.unwrap_or(TIMEOUT), preflight).await?;
    if !report.holds.is_empty() {
        return finish(global, &report, &End::Held(report.holds.clone()));
    }
    if !global.wants_json() {
        print::raw(&preview(&report));
    }
    if !is_confirmed {
        confirm("Defragment? Each member, and the kube-apiserver beside it, stalls during its turn.").await?;
    }
    let work = async {
        match worker {
            Worker::Coordinator(mut follower) => follower.work(&mut report).await,
            Worker::Alone(alone) => alone.work(&mut report).await,
        }
    };
    let rest = if direct.direct { "etcd finishes the member that it is on" } else { "the work goes on" };
    let late = |_| Failure::new(Exit::TimedOut, format!("timed out, and {rest}; see `kubectl muster status`"));
    let end = timeout(global.timeout.unwrap_or(PATIENCE), work).await.map_err(late)??;
    finish(global, &report, &end)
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
    let warnings: String = report.warnings.iter().map(|warning| prose(&format!("Warning: {warning}."), "")).collect();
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
        print::json(&print::to_json("DefragmentResponse", &DefragmentResponse { holds, ..report.clone() })?);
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
