//! After the same work, this build shows every series that the release shows.

use std::collections::BTreeSet;

use muster_lab::*;

use crate::assert_nothing_has_gone;

/// Each metric's type, and each series without its value.
async fn scrape(lab: &Lab, coordinator: &str) -> BTreeSet<String> {
    let (_, page) = lab.http(coordinator, "/metrics").await.unwrap();
    let series = page.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (series, _) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        // These differ from one build or one cluster to the next.
        let varying = |label: &str| ["version=", "member="].into_iter().find(|name| label.starts_with(name));
        let labels = labels.split(',').map(|label| varying(label).unwrap_or(label));
        format!("{name} {}", Vec::from_iter(BTreeSet::from_iter(labels)).join(" "))
    });
    series.chain(page.lines().filter(|line| line.starts_with("# TYPE")).map(str::to_owned)).collect()
}

/// A call has no series until it has been made, so this makes each kind. With one replica, that one makes them all.
async fn series(build: Build) -> BTreeSet<String> {
    let mut lab = Lab::bare(Setup { build, built_in_ca: true, ..Setup::default() }.without_etcds_own_check()).await;
    lab.start_coordinator("one").await;
    lab.create_node("c").await;
    lab.start_agent("c", &["--role=control-plane"]).await;
    lab.bound("c").await;
    lab.make_etcd_leader("c").await;
    lab.cli(&["keep", "c"]).await.ok();
    lab.cli(&["remove", "c", "--yes"]).await.ok();
    lab.event("c", "MemberRemoved", "").await;
    lab.renewals(1).await;
    lab.settled_when("each quota is known", |status| status.members.iter().all(|member| member.db_quota_bytes > 0))
        .await;
    let with_own_ca = scrape(&lab, "one").await;

    lab.setup.built_in_ca = false;
    lab.start_coordinator("two").await;
    let mut all = scrape(&lab, "two").await;
    // Which calls a replica has made just after it starts is down to timing.
    all.retain(|series| !series.starts_with("muster_call_"));
    all.extend(with_own_ca);
    all
}

#[tokio::test]
async fn every_metric_keeps_its_type_labels_and_label_values() {
    let released = series(Build::Released).await;
    let sample = r#"muster_call_errors_total method="move_leader" service="etcd""#;
    assert!(released.contains(sample), "the metrics were misread: {released:#?}");
    assert_nothing_has_gone(&released, &series(Build::Current).await);
}
