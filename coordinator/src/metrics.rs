//! Prometheus metrics. Gauges are read off the status at each scrape, so the two cannot disagree.
//! Every label value is a constant of ours, a member's hex ID, or the name of its Node.

use std::{
    sync::{LazyLock, atomic::AtomicU64},
    time::Duration,
};

use muster_common::{VERSION, calls, clock::unix_now};
use muster_plan::{Alarm, Change, FindingKind, Hold, Kind, Mode, Trigger};
use muster_proto::v1::{self, Verdict};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use strum::{IntoEnumIterator, VariantNames};

type Labels<const N: usize> = [(&'static str, &'static str); N];

static REMOVALS: LazyLock<Family<Labels<1>, Counter>> = LazyLock::new(Family::default);
static CHANGES: LazyLock<Family<Labels<1>, Counter>> = LazyLock::new(Family::default);
static RECOVERIES: LazyLock<Counter> = LazyLock::new(Counter::default);

/// What a scrape shows besides the status.
pub struct Extras {
    pub leading: bool,
    pub mode: Mode,
    pub ages: Vec<(&'static str, Duration)>,
    /// Seconds since the Unix epoch.
    pub expiries: Vec<(&'static str, u64)>,
}

pub fn closed(change: &Change) {
    CHANGES.get_or_create(&[("kind", (&change.kind).into())]).inc();
    REMOVALS.get_or_create(&[("trigger", change.trigger.into())]).inc_by(change.kind.removes().into());
}

/// For a change that was made under an alarm, and so has no entry in the ledger.
pub fn made_unrecorded(kind: &Kind) {
    CHANGES.get_or_create(&[("kind", kind.into())]).inc();
    REMOVALS.get_or_create(&[("trigger", Trigger::Request.into())]).inc_by(kind.removes().into());
}

pub fn recovered() {
    RECOVERIES.inc();
}

pub fn render(status: &v1::Status, extras: Extras) -> String {
    let mut registry = Registry::with_prefix("muster");
    let build: Family<[(&str, String); 2], Gauge> = Family::default();
    build.get_or_create(&[("version", VERSION.to_owned()), ("mode", extras.mode.to_string())]).set(1);
    registry.register("build_info", "The version and mode of this replica", build);
    // A counter that first appears at 1 shows no increase.
    for trigger in Trigger::iter() {
        REMOVALS.get_or_create(&[("trigger", trigger.into())]).inc_by(0);
    }
    registry.register("removals", "Removals that this replica has finished", REMOVALS.clone());
    for kind in Kind::VARIANTS {
        CHANGES.get_or_create(&[("kind", kind)]).inc_by(0);
    }
    registry.register("changes", "Changes of each kind that this replica has finished", CHANGES.clone());
    registry.register("space_recoveries", "Recoveries from NOSPACE that this replica has finished", RECOVERIES.clone());
    calls::register(&mut registry);
    register_members(&mut registry, &status.members);

    let mut gauge = |name: &str, help: &str, value: f64| registry.register(name, help, ConstGauge::new(value));
    gauge("leader", "1 if this replica holds the Lease", extras.leading.into());
    gauge("agents", "Agents connected to this replica", status.agent_versions.values().sum::<u32>().into());
    // Left out while unknown: a zero would be a false alarm.
    if let Some(quorum) = status.quorum {
        gauge(
            "etcd_quorum",
            "1 if a member has just answered a linearizable read",
            (status.verdict() != Verdict::NoQuorum).into(),
        );
        gauge(
            "drains_blocked",
            "1 if no voter can be spared, in a cluster that is meant to have three or more",
            status.drains_blocked.into(),
        );
        gauge("etcd_voters", "Voting members", quorum.voters.into());
        gauge("etcd_healthy_voters", "Voters that have just answered a linearizable read", quorum.healthy.into());
        gauge("etcd_failure_tolerance", "How many more voters can fail", quorum.failure_tolerance().into());
        gauge("etcd_spare_voters", "How many voters could be stopped now", status.spare_voters().into());
        gauge(
            "etcd_learners",
            "Members that do not vote",
            count(status.members.iter().filter(|member| member.learner)),
        );
    }
    let compared_at = status.hashes_compared_at.unwrap_or_default().seconds;
    gauge("hashes_compared_timestamp_seconds", "When the voters' hashes were last compared, or 0", compared_at as f64);
    let saved_at = status.last_snapshot.as_ref().and_then(|snapshot| snapshot.saved_at).unwrap_or_default();
    gauge("last_snapshot_timestamp_seconds", "When the last good snapshot was saved, or 0", saved_at.seconds as f64);
    let proven_at = status.backups.iter().filter_map(|copy| Some(copy.proven_at?.seconds)).max().unwrap_or(0);
    gauge("backup_proven_timestamp_seconds", "When the newest proven base was taken, or 0", proven_at as f64);
    gauge(
        "orphans",
        "Members bound to no Node",
        count(status.findings.iter().filter(|finding| finding.kind.parse() == Ok(FindingKind::Orphan))),
    );
    gauge("expected_voters", "How many voters the cluster is meant to have, or 0", status.expected_voters.into());
    gauge("pending_changes", "Changes other than removals that are not done", count(status.changes.iter()));
    gauge("pending_removals", "Removals asked for and not done", count(status.removals.iter()));
    gauge(
        "pending_removal_age_seconds",
        "Age of the oldest pending removal that needs no approval",
        oldest_removal(status),
    );

    let mut family = |name: &str, help: &str, label: &'static str, values: Vec<(&'static str, f64)>| {
        let family: Family<Labels<1>, Gauge<f64, AtomicU64>> = Family::default();
        values.into_iter().for_each(|(key, value)| _ = family.get_or_create(&[(label, key)]).set(value));
        registry.register(name, help, family);
    };
    let tally = |keys: &[&'static str], found: Vec<&String>| {
        keys.iter().map(|&key| (key, count(found.iter().filter(|found| **found == key)))).collect()
    };
    let of_changes = status.changes.iter().flat_map(|change| &change.holds);
    let holds = status.removals.iter().flat_map(|removal| &removal.holds).chain(of_changes).map(|hold| &hold.reason);
    let findings = status.findings.iter().filter(|finding| !finding.note).map(|finding| &finding.kind);
    let alarms = status.members.iter().flat_map(|member| &member.alarms).chain(&status.alarms);
    // A kind of copy that no recorder has reported is left out, as a zero would say that it is up to date.
    let lags = [("folder", false), ("bucket", true)].into_iter().filter_map(|(kind, in_bucket)| {
        let of_kind = status.backups.iter().filter(|copy| copy.in_bucket == in_bucket);
        Some((kind, of_kind.map(|copy| copy.behind_seconds).min()? as f64))
    });
    family("backup_lag_seconds", "How far behind the best folder is, and the bucket", "copy", lags.collect());
    family(
        "holds",
        "Pending changes under each hold",
        "reason",
        tally(&Hold::reasons().collect::<Vec<_>>(), holds.collect()),
    );
    family("findings", "Things in status that need a person", "kind", tally(FindingKind::VARIANTS, findings.collect()));
    family(
        "etcd_alarms",
        "Members with each alarm",
        "alarm",
        tally(&Alarm::known().collect::<Vec<_>>(), alarms.collect()),
    );
    let ages = extras.ages.into_iter().map(|(source, age)| (source, age.as_secs_f64()));
    family("observation_age_seconds", "Time since each source was last known to be current", "source", ages.collect());
    let expiries = extras.expiries.into_iter().map(|(certificate, at)| (certificate, at as f64));
    family("certificate_expiry_timestamp_seconds", "When each certificate expires", "certificate", expiries.collect());

    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = encode(&mut text, &registry);
    text
}

fn register_members(registry: &mut Registry, members: &[v1::Member]) {
    let mut register = |name: &str, help: &str, figure: fn(&v1::Member) -> Option<f64>| {
        let family: Family<[(&str, String); 2], Gauge<f64, AtomicU64>> = Family::default();
        for (member, figure) in members.iter().filter_map(|member| Some((member, figure(member)?))) {
            family.get_or_create(&[("member", member.id.clone()), ("node", member.node.clone())]).set(figure);
        }
        registry.register(name, help, family);
    };
    register("etcd_db_size_bytes", "Each member's database file", |member| known(member.db_size_bytes));
    register("etcd_db_in_use_bytes", "How much of that file is in use", |member| known(member.db_in_use_bytes));
    register("etcd_db_quota_bytes", "The size at which the member stops all writes", |member| {
        known(member.db_quota_bytes)
    });
    register("etcd_disk_free_bytes", "What is free on the disk with the member's data", |member| {
        Some(member.disk_free_bytes? as f64)
    });
    register("etcd_wal_fsync_p99_seconds", "The 99th percentile of WAL fsyncs over 2 minutes", |member| {
        Some(known(member.wal_fsync_p99_micros.into())? / 1e6)
    });
    register("etcd_backend_commit_p99_seconds", "The 99th percentile of backend commits over 2 minutes", |member| {
        Some(known(member.backend_commit_p99_micros.into())? / 1e6)
    });
    register(
        "etcd_certificate_expiry_timestamp_seconds",
        "When the first of the member's certificates expires",
        |member| Some(member.certificate_expires_at?.seconds as f64),
    );
    register("etcd_diverged", "1 if the member's data is not the cluster's", |member| Some(member.diverged.into()));
}

/// Zero means that the member has not said.
fn known(figure: u64) -> Option<f64> {
    (figure > 0).then_some(figure as f64)
}

fn count<T>(items: impl Iterator<Item = T>) -> f64 {
    items.count() as f64
}

fn oldest_removal(status: &v1::Status) -> f64 {
    let unattended = status.removals.iter().filter(|removal| !removal.holds.iter().any(|hold| hold.needs_approval));
    let oldest = unattended.filter_map(|removal| u64::try_from(removal.asked_at?.seconds).ok()).min();
    oldest.map_or(0, |asked_at| unix_now().saturating_sub(asked_at)) as f64
}
