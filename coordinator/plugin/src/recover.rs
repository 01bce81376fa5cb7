//! `recover`. Until the restored data is swapped in, any failure puts the host back as it was. After that the only
//! way is forward, and a second run takes it.

use muster_backup::Place;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    failure::{Exit, Failure, LONG_TIMEOUT, Result},
    flags::{Global, Key, OnHost},
    host::{Machine, Purpose, Report, Scout},
    print,
};

mod etcdutl;
mod nodes;
mod restore;
mod start;

use restore::{Restore, Source};

pub async fn run(global: &Global, snapshot: Option<&Place>, key: &Key, flags: &OnHost) -> Result<Exit> {
    let (mut machine, mut report) = (Machine::find(&flags.host_root, Purpose::Recover)?, Report::new(global));
    let mut scout = Scout::new(&machine, global, flags).await?;
    let restore = if restore::is_past_return(&machine) {
        report.findings.push("An earlier run restored the data, and was cut short. This one finishes it.".to_owned());
        None
    } else {
        let limit = global.timeout.unwrap_or(LONG_TIMEOUT);
        let source = report.within_timeout(Source::find(snapshot, key)).await?;
        let restore = timeout(limit, Restore::prepare(source, &mut machine, &mut scout, &mut report)).await;
        let restore =
            restore.unwrap_or_else(|_| Err(Failure::new(Exit::TimedOut, "timed out while checking the data")));
        match restore.inspect_err(|_| put_back_earlier_run(&machine, flags))? {
            Some(restore) => Some(restore),
            None => {
                put_back_earlier_run(&machine, flags);
                report.end(json!({ "done": true }), "This host's member has quorum, so there is nothing to recover.");
                return Ok(Exit::Done);
            }
        }
    };
    report.plan.extend(start::plan(&machine));
    report.show_plan();
    if flags.dry_run {
        report.end(json!({ "done": false }), "This was a dry run, and nothing was changed.");
        return Ok(Exit::Done);
    }
    report
        .confirm(flags, "Make this host a cluster of one? The other members cannot follow it until they rejoin.")
        .await?;

    if let Some(restore) = restore {
        let restored = report.within_timeout(restore.run(&mut machine, &mut scout, &report)).await;
        if let Err(failure) = restored {
            put_back(&machine)?;
            return Err(Failure { message: format!("{}\nThis host is as it was.", failure.message), ..failure });
        }
    }
    let started = report.within_timeout(start::run(&machine, &scout, global, &report)).await;
    started
        .map_err(|failure| Failure { message: format!("{}\nRun this again to carry on.", failure.message), ..failure })
}

/// A run that was killed may have left the control plane stopped, and the cluster may need this member.
fn put_back_earlier_run(machine: &Machine, flags: &OnHost) {
    if machine.journal.was_interrupted && !flags.dry_run {
        print::note(match put_back(machine) {
            Ok(true) => "What an earlier run had stopped has been started again.",
            Ok(false) | Err(_) => "An earlier run has left this host's manifests in /etc/kubernetes/muster/parked.",
        });
    }
}

/// Returns whether the control plane was started again.
fn put_back(machine: &Machine) -> anyhow::Result<bool> {
    etcdutl::dismiss_helper(machine);
    etcdutl::discard_copies(machine);
    // A rejoin has moved the data away, so etcd would start as an empty cluster.
    if machine.data.kept().exists() {
        return machine.data.clear_scratch().map(|()| false);
    }
    machine.finish().map(|()| true)
}
