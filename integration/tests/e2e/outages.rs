//! Status when things are bad.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use muster_lab::*;
use muster_proto::v1::{Health, Verdict};
use tokio::net::unix::pipe;

async fn alarm(lab: &Lab, action: AlarmAction, kind: AlarmType) {
    let mut options = AlarmOptions::new();
    options.with_member(lab.members["a"].id);
    lab.etcd("a").alarm(action, kind, Some(options)).await.unwrap();
}

#[tokio::test]
async fn a_dead_voter_with_no_node_is_named_with_what_it_costs() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.join("d").await;
    lab.make_etcd_leader("a").await;
    lab.kill_member("d");
    // The first answer already knows: a status probes afresh.
    let status = lab.status_when("any", |_| true).await;
    assert_eq!(status.members.iter().find(|member| member.id == lab.hex("d")).unwrap().health(), Health::Silent);
    lab.shown_as("d", "HEALTH_SILENT", "LIFE_DEAD").await;
    let command = format!("kubectl muster remove --id {}", lab.hex("d"));
    // A busy leader may read the member's last bytes late, and so seem to hear from it once more.
    let offering = async || Some(lab.cli(&["status"]).await).filter(|status| status.stdout.contains(&command));
    eventually("its removal is offered", offering)
        .await
        .exits(3)
        .says("DEGRADED: 3 of 4 voters healthy, can lose 0 more");
    for (series, value) in
        [("muster_orphans", 1.0), ("muster_etcd_failure_tolerance", 0.0), ("muster_etcd_voters", 4.0)]
    {
        assert_eq!(lab.metric(&lab.leader().await, series).await, Some(value), "{series}");
    }
    lab.cli(&["remove", "--id", &lab.hex("d"), "--yes"]).await.ok();
    // A voter that missed a probe meanwhile is not counted on for a while.
    until("a voter can be spared", async || lab.printed().await.contains("can lose 1 more")).await;
    lab.cli(&["status"]).await.exits(0).says("asked by operator/tess");
}

#[tokio::test]
async fn a_nameless_learner_is_named_with_the_command_that_removes_it() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.define_member("d", "d").await;
    lab.add_member("d", true).await;
    let remedy = lab.finding("Orphan", "").await.remedy;
    lab.cli(&["status"]).await.exits(3).says("learner unstarted");
    let words: Vec<&str> = remedy.split_once("$ kubectl muster ").unwrap().1.split(' ').chain(["--yes"]).collect();
    lab.cli(&words).await.ok();
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn status_holds_up_with_a_member_hung_then_the_api_down_then_quorum_lost() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.member("b").pause();
    let status = lab.settled_when("the others are healthy", |status| status.quorum.unwrap().healthy == 2).await;
    assert_eq!(
        status.members.iter().map(|member| member.health()).collect::<Vec<_>>(),
        [Health::Healthy, Health::Silent, Health::Healthy]
    );

    lab.api_server.as_ref().unwrap().pause();
    let status = lab
        .status_when("nobody leads", |status| {
            status.leader.is_none() && status.stale.iter().any(|stale| stale.part == "nodes")
        })
        .await;
    assert_eq!((status.verdict(), status.members[2].node.as_str()), (Verdict::Degraded, "c"));

    lab.kill_member("c");
    lab.status_when("quorum is lost", |status| status.verdict() == Verdict::NoQuorum).await;
    lab.cli(&["status"]).await.exits(5).says("NO QUORUM: 1 of 3 voters answer").says("Stale members");
    lab.cli(&["check", "c"]).await.exits(5);
    lab.cli(&["remove", "c", "--yes"]).await.exits(5);
    lab.cli(&["keep", "c"]).await.exits(5);
    let [ca, cert, key] = lab.cluster_ca.issue("admin", &[]).flags("etcd");
    let endpoints = format!("--etcd-endpoints={}", lab.client_url("a"));
    let direct = ["status", "--direct", &endpoints, &ca, &cert, &key];
    lab.cli(&direct)
        .await
        .exits(5)
        .says("RAFT INDEX")
        .says("Lost quorum")
        .says(&format!("b {}", lab.members["b"].name));
    for replica in ["one", "two"] {
        for probe in ["/livez", "/readyz"] {
            assert_eq!(lab.http(replica, probe).await.unwrap().0, 200);
        }
        assert_eq!(lab.metric(replica, "muster_etcd_quorum").await, Some(0.0));
    }

    lab.member("b").resume();
    lab.restart_member("c").await;
    until("etcd alone is healthy", async || lab.cli(&direct).await.code == 0).await;
    lab.api_server.as_ref().unwrap().resume();
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

#[tokio::test]
async fn alarms_are_reported_and_pending_work_lands_once_they_clear() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.stop_coordinators().await;
    lab.kill_node("c");
    lab.delete_node("c").await;
    alarm(&lab, AlarmAction::Activate, AlarmType::Nospace).await;
    lab.start_coordinator("one").await;
    let is_held = |reason: &'static str| {
        move |status: &muster_proto::v1::Status| {
            status.removals.iter().flat_map(|removal| &removal.holds).any(|hold| hold.reason == reason)
        }
    };
    lab.status_when("NOSPACE holds it", is_held("NoSpace")).await;
    lab.coordinators["one"].logs("space exceeded").await;
    lab.cli(&["status"]).await.exits(3).says("has raised NOSPACE").says("kubectl muster defrag");
    assert_eq!(lab.metric("one", r#"muster_etcd_alarms{alarm="NOSPACE"}"#).await, Some(1.0));

    alarm(&lab, AlarmAction::Activate, AlarmType::Corrupt).await;
    lab.status_when("CORRUPT holds it", is_held("Corrupt")).await;
    assert_eq!(lab.roll().await, "a b c");
    for kind in [AlarmType::Corrupt, AlarmType::Nospace] {
        alarm(&lab, AlarmAction::Deactivate, kind).await;
    }
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn livez_fails_while_the_loop_is_stuck() {
    let lab = Lab::bare(Setup { own_slices: true, ..Setup::voters(&["a"]) }).await;
    // A log that nobody reads is the one thing outside that can block the loop.
    let path = lab.path("log");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    let mut log = pipe::OpenOptions::new().read_write(true).open_receiver(&path).unwrap();
    let filler = pipe::OpenOptions::new().open_sender(&path).unwrap();
    let _coordinator = Process::spawn(&mut lab.coordinator_command("one"), path);
    let livez = async |code: u16| {
        until("/livez changes", async || lab.http("one", "/livez").await.is_some_and(|got| got.0 == code)).await
    };
    until("it leads", async || lab.value("muster/v1/records/cluster").await.is_some()).await;
    livez(200).await;

    filler.writable().await.unwrap();
    while filler.try_write(b".").is_ok() {}
    lab.serve_api_at(&["192.0.2.1"]).await;
    livez(503).await;
    tokio::spawn(async move { tokio::io::copy(&mut log, &mut tokio::io::sink()).await });
    livez(200).await;
}
