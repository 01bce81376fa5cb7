//! `snapshot record`: starts the recorder, and tells the coordinator how it is doing.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use muster_api::wire;
use muster_backup::{Place, Proof, Storage, prune::Keep};
use muster_common::{clock::unix_now, log, retry::Retry, shutdown};
use muster_proto::v1::{BackupCopy, ReportBackupRequest, SavedSnapshot, snapshots_client::SnapshotsClient};
use muster_recorder::{Copy, Recorder, Report, Settings};
use tokio::time::{Instant, sleep};

use super::{notice, save};
use crate::{
    connect, direct,
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::{Global, Record},
};

const REPORT_EVERY: Duration = Duration::from_secs(5);
/// An enrolled certificate lasts an hour.
const ENROL_EVERY: Duration = Duration::from_mins(30);

pub async fn run(global: &Global, flags: &Record) -> Result<Exit> {
    let settings = settings(flags)?;
    log::init(&flags.log);
    let (recorder, stop) = (Recorder::open(settings)?, shutdown::on_signal().context("cannot listen for signals")?);
    tokio::select! {
        ended = recorder.run(&stop) => ended?,
        () = keep_reporting(global, flags, &recorder), if !global.coordinator.is_empty() => {}
    }
    Ok(Exit::Done)
}

fn settings(flags: &Record) -> Result<Settings> {
    let usage = |message: &str| Err(Failure::new(Exit::Usage, message));
    let folder = match &flags.place {
        Place::Local(path) if !path.is_file() => std::path::absolute(path).context("cannot use DEST")?,
        Place::Local(_) => return usage("DEST is a file, and must be a folder"),
        Place::Bucket { .. } => return usage("DEST must be a folder on this machine; give the bucket as --copy-to"),
    };
    let recipients = save::recipients(&flags.encryption, flags.copy_to.is_some())?;
    let bucket = match flags.copy_to.as_ref().map(Storage::at).transpose()? {
        Some((bucket @ Storage::Bucket(_), None)) => Some(bucket),
        Some(_) => return usage("--copy-to takes a bucket and a prefix, as s3://BUCKET/PREFIX"),
        None => None,
    };
    Ok(Settings {
        folder,
        bucket,
        recipients: Arc::new(recipients),
        schedule: flags.schedule.clone(),
        keep: Keep { count: flags.keep as usize, daily: flags.keep_daily as usize },
        credentials: direct::credentials_for(&flags.etcd_endpoints, &flags.tls, &flags.host_root)?,
        endpoints: flags.etcd_endpoints.clone(),
        is_on_a_node: flags.on_node.is_some(),
        host_root: flags.host_root.clone(),
        etcd_data_dir: flags.etcd_data_dir.clone(),
    })
}

/// Never returns. The recording does not depend on it.
async fn keep_reporting(global: &Global, flags: &Record, recorder: &Recorder) {
    let mut retry = Retry::unpaced("report to the coordinator");
    loop {
        let report = async {
            let channel = within(TIMEOUT, connect::channel(global, connect::BACKUP)).await?;
            let (mut client, enrolled_at) = (SnapshotsClient::new(channel), Instant::now());
            while enrolled_at.elapsed() < ENROL_EVERY {
                let report = async { Ok(client.report_backup(request(flags, recorder.report())).await?) };
                let diverged = within(TIMEOUT, report).await?.into_inner().diverged_member_ids;
                recorder.distrust(diverged.iter().flat_map(|id| id.parse()).collect());
                retry.succeeded();
                sleep(REPORT_EVERY).await;
            }
            Result::Ok(())
        };
        if let Err(failure) = report.await {
            retry.failed(failure.message.lines().next().unwrap_or_default());
            sleep(REPORT_EVERY).await;
        }
    }
}

fn request(flags: &Record, Report { cluster, folder, bucket, free_disk }: Report) -> ReportBackupRequest {
    let node = wire::text(flags.on_node.as_ref());
    let machine = if node.is_empty() { notice::host_name().unwrap_or_default() } else { node.clone() };
    let on_wire = |copy: &Copy, in_bucket: bool| BackupCopy {
        place: copy.place.clone(),
        machine: machine.clone(),
        in_bucket,
        revision: copy.revision,
        behind_seconds: copy.behind.as_secs(),
        proven_at: copy.proof.filter(|(proof, _)| *proof == Proof::Passed).and_then(|(_, time)| wire::timestamp(time)),
        proof_failed: copy.proof.is_some_and(|(proof, _)| proof == Proof::Failed),
        problem: copy.problem.clone().unwrap_or_default(),
    };
    let copies = [on_wire(&folder, false)].into_iter().chain(bucket.iter().map(|copy| on_wire(copy, true))).collect();
    // With a bucket, only a base that has got there counts, or `--snapshot-max-age` would hide uploads that fail.
    let (node, host) = if bucket.is_some() { Default::default() } else { (node, machine) };
    let base = bucket.unwrap_or(folder).base.filter(|(_, base)| !base.is_doubtful());
    ReportBackupRequest {
        cluster_id: wire::text(cluster),
        copies,
        member_id: wire::text(free_disk.map(|(member, _)| member)),
        member_disk_free_bytes: free_disk.map_or(0, |(_, bytes)| bytes),
        base_age_seconds: base.as_ref().map_or(0, |(_, base)| unix_now().saturating_sub(base.unix_time())),
        base: base.map(|(place, base)| SavedSnapshot {
            revision: base.revision,
            size_bytes: base.size_bytes,
            place,
            host: if node.is_empty() { host } else { String::new() },
            node,
            ..SavedSnapshot::default()
        }),
    }
}
