//! The property of continuous backup: an export at any recorded revision is what etcd itself had at that revision.
//!
//! `SEEDS=20` runs that many histories on each etcd, and a failure names its seed.

use std::{collections::BTreeMap, path::PathBuf};

use etcd_client::{CompactionOptions, DeleteOptions, PutOptions, Txn, TxnOp};
use fastrand::Rng;
use muster_lab::{
    recording::{Row, everything, listed},
    snapshots::offline,
    *,
};

const STEPS: usize = 400;
const SAMPLES: usize = 10;
const FLAGS: [&str; 2] = ["--schedule=@every 4s", "--keep=1000"];
/// What an export gives a lease that had ended before the recorder could ask about it.
const UNKNOWN_TTL: i64 = 60;

struct History {
    lab: Lab,
    rng: Rng,
    folder: PathBuf,
    recorder: Option<Process>,
    /// The TTL of each lease that has not been revoked.
    leases: BTreeMap<i64, i64>,
    /// etcd's own range at some revisions, and whether the recorder is certain to have had its chance at each.
    samples: BTreeMap<i64, (Vec<Row>, bool)>,
}

impl History {
    fn put(&mut self, key: String, most_bytes: usize) -> TxnOp {
        let value: Vec<u8> = (0..self.rng.usize(..most_bytes)).map(|_| self.rng.alphanumeric() as u8).collect();
        let lease = self.rng.choice(self.leases.keys().copied().collect::<Vec<_>>()).filter(|_| self.rng.u8(..4) == 0);
        TxnOp::put(key, value, lease.map(|id| PutOptions::new().with_lease(id)))
    }

    /// A write may fail during a fault. It does not matter whether it landed, since the samples are read from etcd.
    async fn step(&mut self) {
        let (mut etcd, group) = (self.lab.healthy().await, self.rng.u8(..6));
        let key = format!("k/{group}/{}", self.rng.u8(..40));
        let operations = match self.rng.u8(..100) {
            0..55 => vec![self.put(key, 3000)],
            55..58 => vec![self.put(key, 300_000)],
            58..70 => vec![TxnOp::delete(key, None)],
            70..74 => vec![TxnOp::delete(format!("k/{group}/"), Some(DeleteOptions::new().with_prefix()))],
            // These are more than etcd sends in one message of a watch, once the next has deleted them all.
            74..80 => (0..100).map(|at| self.put(format!("wide/{at}/{key}{}", "w".repeat(4000)), 500)).collect(),
            80..82 => vec![TxnOp::delete("wide/", Some(DeleteOptions::new().with_prefix())), self.put(key, 10)],
            82..87 => {
                let (id, ttl) = (self.rng.i64(1..), self.rng.i64(3600..7200));
                return self.leases.extend(
                    etcd.lease_grant(ttl, Some(etcd_client::LeaseGrantOptions::new().with_id(id)))
                        .await
                        .ok()
                        .map(|_| (id, ttl)),
                );
            }
            87..89 => {
                let Some((id, _)) = self.leases.pop_first() else { return };
                return drop(etcd.lease_revoke(id).await);
            }
            _ => return self.disturb().await,
        };
        drop(etcd.txn(Txn::new().and_then(operations)).await);
    }

    async fn disturb(&mut self) {
        let node = ["a", "b", "c"][self.rng.usize(..3)];
        match self.rng.u8(..12) {
            0..3 => {
                // A recorder that is running gets its chance first. One that is down is left with a gap.
                if self.recorder.is_some() {
                    self.lab.recorded(&self.folder).await;
                }
                let (revision, options) = (self.lab.revision().await, CompactionOptions::new().with_physical());
                drop(self.lab.healthy().await.compact(revision, Some(options)).await);
            }
            3..5 => drop(self.lab.etcd(node).defragment().await),
            5 => self.lab.restart_member("b").await,
            6..8 => self.lab.make_etcd_leader(node).await,
            8..10 => self.recorder = None,
            _ => self.start_recorder(),
        }
    }

    /// Kills the last one, if it is still running.
    fn start_recorder(&mut self) {
        self.recorder = None;
        self.recorder = Some(self.lab.record("b", &self.folder, &FLAGS));
    }

    async fn sample(&mut self) {
        let is_certain = self.rng.bool();
        if is_certain && self.recorder.is_none() {
            self.start_recorder();
        }
        if is_certain {
            self.lab.recorded(&self.folder).await;
            self.lab.put("after-the-base", "").await;
        }
        let read = async || everything(&self.lab.healthy().await).await;
        let (revision, rows) = eventually("etcd serves every key", read).await;
        if is_certain {
            self.lab.recorded(&self.folder).await;
        }
        self.samples.insert(revision, (rows, is_certain));
    }

    async fn check(&self, seed: u64) {
        let (listed, mut compared) = (listed(&self.folder).await, 0);
        for (&revision, (rows, is_certain)) in &self.samples {
            let has = |span: &serde_json::Value| {
                (span["fromRevision"].as_i64()..=span["toRevision"].as_i64()).contains(&Some(revision))
            };
            let exported = self.lab.export(&self.folder, &[&format!("--at={revision}")]).await;
            if !listed["spans"].as_array().unwrap().iter().any(has) {
                assert!(!is_certain, "seed {seed}: revision {revision} is not in {listed}");
                exported.exits(4).says("was not recorded");
                continue;
            }
            exported.ok();
            let mut opened = self.lab.open_export().await;
            let found = everything(&opened.client).await.unwrap();
            assert!(found.0 == revision && found.1 == *rows, "seed {seed}: revision {revision} differs");
            let leases: std::collections::BTreeSet<i64> =
                rows.iter().map(|row| row.2[3]).filter(|&id| id != 0).collect();
            for id in leases {
                let ttl = opened.client.lease_time_to_live(id, None).await.unwrap().granted_ttl();
                let is_right = self
                    .leases
                    .get(&id)
                    .map_or(ttl > 0, |&granted| ttl == granted || (ttl == UNKNOWN_TTL && !is_certain));
                assert!(is_right, "seed {seed}: at revision {revision}, lease {id} has the TTL {ttl}");
            }
            // This makes bbolt rebalance every page that muster wrote.
            let emptied = opened.client.delete("", Some(DeleteOptions::new().with_all_keys())).await.unwrap();
            opened
                .client
                .compact(emptied.header().unwrap().revision(), Some(CompactionOptions::new().with_physical()))
                .await
                .unwrap();
            opened.client.defragment().await.unwrap();
            compared += 1;
        }
        assert!(compared >= SAMPLES / 3, "seed {seed}: only {compared} were compared");
        let proofs: Vec<&str> =
            listed["snapshots"].as_array().unwrap().iter().filter_map(|it| it["proof"].as_str()).collect();
        assert!(!proofs.is_empty() && proofs.iter().all(|proof| *proof == "passed"), "seed {seed}: {proofs:?}");
        let verified = offline(&["verify", "-o=json"], &self.folder).await.exits(0).json();
        assert_eq!(verified["proven"].as_array().unwrap().len(), proofs.len(), "seed {seed}");
    }
}

async fn an_export_is_what_etcd_had(etcd: &'static str, first_seed: u64) {
    for seed in (first_seed..).take(std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap())) {
        let mut lab = Lab::bare(Setup { etcd, ..Setup::default() }).await;
        lab.api_server = None;
        let (rng, folder, (leases, samples)) = (Rng::with_seed(seed), lab.path("backup"), Default::default());
        let mut history = History { lab, rng, folder, recorder: None, leases, samples };
        history.start_recorder();
        for _ in 0..SAMPLES {
            for _ in 0..STEPS / SAMPLES {
                history.step().await;
            }
            history.sample().await;
        }
        history.start_recorder();
        until("a base is proven", async || listed(&history.folder).await["snapshots"][0]["proof"].is_string()).await;
        history.recorder = None;
        history.check(seed).await;
    }
}

#[tokio::test]
async fn on_etcd_3_4() {
    an_export_is_what_etcd_had("etcd-3.4", 1000).await;
}

#[tokio::test]
async fn on_etcd_3_5() {
    an_export_is_what_etcd_had("etcd-3.5", 2000).await;
}
