//! Space before it runs out: what status shows, `kubectl muster defrag`, and `--defragment`.

use std::time::Duration;

use muster_lab::{
    ledger::Ledger,
    space::{MIB, SMALL_QUOTA},
    *,
};
use muster_proto::v1::{Life, Status, Verdict};

const NODES: [&str; 3] = ["a", "b", "c"];
const ROUTINE: [&str; 3] = ["--defragment", "--defragment-min-size=8MiB", "--steady-delay=1s"];

fn setup(etcd: &'static str, flags: &[&'static str]) -> Setup {
    Setup { etcd, proxied: true, ..Setup::flags(flags) }.with_small_quota()
}

fn finished(status: &Status) -> usize {
    status.past_changes.iter().filter(|past| past.size_after_bytes > 0).count()
}

async fn files(lab: &Lab) -> Vec<u64> {
    futures::future::join_all(NODES.map(async |node| lab.sizes(node).await.0)).await
}

#[tokio::test]
async fn a_database_near_its_quota_is_shown_and_the_printed_command_gives_the_space_back() {
    let mut lab = Lab::start(setup("etcd-3.5", &["--steady-delay=1s"])).await;
    let stock = lab.stock(4 * MIB).await;
    lab.cli(&["status"]).await.exits(0).says("3.5.16").says("https://github.com/etcd-io/");
    // The same writes grow a file by several MiB more or less, so the last of them go by its size.
    lab.litter(12 * MIB).await;
    until("a file is near its quota", async || {
        lab.litter(MIB / 4).await;
        files(&lab).await.iter().any(|&size| size > 26 * MIB)
    })
    .await;
    lab.free_history(12 * MIB).await;
    let ledger = Ledger::open(&lab, Default::default()).await;

    assert!(
        lab.status_when("it is found", |it| shown::finding(it, "LowSpace").is_some()).await.verdict()
            == Verdict::Degraded
    );
    lab.cli(&["status"]).await.says("To give the free space back: kubectl muster defrag");
    lab.cli(&["status", "-o=wide"]).await.exits(3).says("IN USE").says("32.0 MiB");
    let (leader, member) = (lab.leader().await, format!("member=\"{}\"", lab.hex("b")));
    let gauge = async |name: &str| lab.total(&leader, &format!("muster_etcd_db_{name}_bytes"), &[&member]).await as u64;
    assert_eq!(gauge("quota").await, SMALL_QUOTA);
    assert!(gauge("size").await > 16 * MIB && (4 * MIB..9 * MIB).contains(&gauge("in_use").await));

    lab.cli(&["defrag"]).await.exits(2).says("would be given back").says("--yes");
    lab.kill_member("c");
    lab.seen_healthy("c", false).await;
    lab.cli(&["defrag", "b", "--yes"]).await.exits(3).says("nothing was touched");
    lab.directly("a", &["defrag", "--yes"]).await.exits(3).says("nothing was touched");
    lab.restart_member("c").await;
    lab.make_etcd_leader("b").await;
    until("c is steady", async || lab.cli(&["defrag"]).await.code == 2).await;
    assert_eq!(lab.defragmenting.order(), "");

    let one = lab.cli(&["defrag", "c", "--yes", "-o=json"]).await.exits(0).json();
    let size = |field: &str| one["members"][0][field].as_str().unwrap().parse::<u64>().unwrap();
    assert!(size("sizeBytes") > 16 * MIB && (4 * MIB..9 * MIB).contains(&size("sizeAfterBytes")), "{one}");
    assert_eq!(lab.defragmenting.order(), "c");
    lab.event("c", "MemberDefragmented", "MiB").await;

    lab.defragmenting.take_turns();
    lab.cli(&["defrag", "--yes"]).await.exits(0).says("corrupt").says("DONE").says("BEFORE AFTER");
    assert!(["a c b", "c a b"].contains(&lab.defragmenting.order().as_str()), "etcd's leader goes last");
    assert!(files(&lab).await.iter().all(|&size| size < 9 * MIB));
    lab.cli(&["status"]).await.exits(0).says("asked by operator/tess");
    ledger.has_lost_nothing(&lab).await;
    lab.has_stock(stock).await;
}

#[tokio::test]
async fn direct_needs_only_etcd_and_observe_mode_touches_nothing() {
    let mut lab = Lab::start(setup("etcd-fixed", &[])).await;
    lab.stop_coordinators().await;
    lab.fragment(12 * MIB).await;
    lab.setup.flags = [&ROUTINE[..], &["--mode=observe"]].concat();
    lab.start_coordinator("one").await;
    lab.status_when("it is shown", |status| status.changes.iter().any(|it| it.kind == "Defragmentation")).await;
    lab.cli(&["defrag", "--yes"]).await.says("observe");
    lab.renewals(2).await;
    assert_eq!(lab.defragmenting.order(), "");

    lab.stop_coordinators().await;
    lab.api_server = None;
    lab.directly("a", &["defrag", "nobody", "--yes"]).await.exits(2).says("nobody");
    lab.directly("a", &["defrag", &lab.members["b"].name, "--yes"]).await.ok();
    assert_eq!(files(&lab).await.iter().map(|&size| size < 6 * MIB).collect::<Vec<_>>(), [false, true, false]);
    lab.directly("c", &["defrag", "--yes"]).await.exits(0).says("DONE");
    assert!(files(&lab).await.iter().all(|&size| size < 6 * MIB));
    assert!(lab.defragmenting.order().ends_with(" a"));
}

#[tokio::test]
async fn routine_runs_take_each_member_once_an_hour() {
    let mut lab = Lab::start(setup("etcd-fixed", &ROUTINE)).await;
    let (stock, ledger) = (lab.stock(2 * MIB).await, Ledger::open(&lab, Default::default()).await);
    lab.litter(12 * MIB).await;
    lab.renewals(1).await;
    assert_eq!(lab.defragmenting.order(), "", "compacting is kube-apiserver's job");
    lab.compact().await;
    lab.settled_when("all three are done", |status| finished(status) == 3).await;
    assert!(["b c a", "c b a"].contains(&lab.defragmenting.order().as_str()), "{}", lab.defragmenting.order());
    assert!(files(&lab).await.iter().all(|&size| size < 7 * MIB));

    // The hour outlasts the leader that began it.
    lab.defragmenting.take_turns();
    lab.stop_coordinator(&lab.leader().await).await;
    lab.fragment(12 * MIB).await;
    lab.renewals(2).await;
    assert_eq!(lab.defragmenting.order(), "");
    ledger.has_lost_nothing(&lab).await;
    lab.has_stock(stock).await;
}

#[tokio::test]
async fn routine_runs_leave_two_voters_and_a_flawed_etcd_alone() {
    for (etcd, voters, warning) in [("etcd-fixed", &NODES[..2], "two voters"), ("etcd-3.5", &NODES[..], "corrupt")] {
        let lab = Lab::start(Setup { voters: voters.to_vec(), ..setup(etcd, &ROUTINE) }).await;
        lab.fragment(12 * MIB).await;
        lab.renewals(2).await;
        assert!(lab.settled().await.changes.is_empty());
        assert_eq!(lab.defragmenting.order(), "");
        lab.cli(&["defrag", "--yes"]).await.exits(0).says(warning);
        assert_eq!(lab.defragmenting.take_turns().len(), voters.len());
    }
}

#[tokio::test]
async fn the_next_leader_waits_for_one_that_is_still_running() {
    let mut lab = Lab::start(setup("etcd-fixed", &["--steady-delay=1s"])).await;
    lab.fragment(12 * MIB).await;
    lab.defragmenting.stretch(Duration::from_hours(1));
    let mut command = Process::spawn(&mut lab.cli_command(&["defrag", "--yes"]), lab.path("defrag.log"));
    let busy = eventually("it begins", async || Some(lab.defragmenting.order()).filter(|it| !it.is_empty())).await;
    lab.coordinators.remove(&lab.leader().await);

    lab.leader().await;
    // Far past --dead-member-delay.
    lab.renewals(3).await;
    let status = lab.settled_when("it is known to run", |it| it.changes.iter().any(|it| it.may_have_been_sent)).await;
    assert!(status.members.iter().all(|member| member.life() != Life::Dead), "{status:?}");
    assert!(!lab.printed().await.contains("kubectl delete node"));
    assert_eq!(lab.defragmenting.order(), busy);

    lab.defragmenting.stretch(Duration::ZERO);
    assert_eq!(command.exit_code().await, Some(0), "{}", command.log());
    assert!(["b c a", "c b a"].contains(&lab.defragmenting.order().as_str()), "{}", lab.defragmenting.order());
}

#[tokio::test]
async fn a_member_that_dies_in_its_turn_ends_the_round() {
    let mut lab = Lab::start(setup("etcd-fixed", &["--steady-delay=1s"])).await;
    let stock = lab.stock(2 * MIB).await;
    lab.fragment(12 * MIB).await;
    lab.defragmenting.stretch(Duration::from_hours(1));
    let mut command = Process::spawn(&mut lab.cli_command(&["defrag", "--yes"]), lab.path("defrag.log"));
    let busy = eventually("it begins", async || Some(lab.defragmenting.order()).filter(|it| !it.is_empty())).await;
    lab.kill_member(&busy);
    lab.defragmenting.stretch(Duration::ZERO);
    assert_eq!(command.exit_code().await, Some(3), "{}", command.log());

    lab.restart_member(&busy).await;
    lab.seen_healthy(&busy, true).await;
    lab.renewals(2).await;
    assert_eq!(lab.defragmenting.order(), busy);
    lab.has_stock(stock).await;
}
