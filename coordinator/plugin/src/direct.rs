//! `--direct`: the coordinator's own probes and planner, run here without the Kubernetes API.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures::future::join_all;
use muster_common::{address::Endpoint, clock, time::Time, tls};
use muster_etcd::{EtcdTls, Prober};
use muster_plan::{Alarm, Contact, Member, Policy, World, belief::Belief, fence};
use muster_proto::v1;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    failure::{Exit, Failure, Result},
    flags::{Direct, OWN_MEMBER, as_typed, etcd_flags},
};

/// The folder, CA, certificate and key of each distribution.
const ETCD_FILES: [[&str; 4]; 4] = [
    ["etc/kubernetes/pki/etcd", "ca.crt", "healthcheck-client.crt", "healthcheck-client.key"],
    ["var/lib/rancher/k3s/server/tls/etcd", "server-ca.crt", "client.crt", "client.key"],
    ["var/lib/rancher/rke2/server/tls/etcd", "server-ca.crt", "client.crt", "client.key"],
    ["etc/ssl/etcd/ssl", "ca.pem", "node-HOST.pem", "node-HOST-key.pem"],
];
const HANDSHAKE: Duration = Duration::from_millis(500);
const SECOND_ROUND: Duration = Duration::from_millis(1500);
/// A coordinator has watched the members for long. This process needs a few probes to see that a learner keeps up,
/// or that a member is dead.
const LEARNS_IN: Duration = Duration::from_secs(4);
const PACE: Duration = Duration::from_millis(250);

pub struct Etcd {
    pub belief: watch::Sender<Belief>,
    pub prober: Prober<Belief>,
    pub credentials: Option<tls::Source>,
    _probing: AbortOnDropHandle<()>,
}

impl Etcd {
    pub fn probe(direct: &Direct, steady_delay: Duration) -> Result<Self> {
        let belief = Belief::new(&direct.program, direct.etcd_endpoints.clone(), steady_delay);
        Ok(Self::start(belief, credentials(direct)?))
    }

    pub fn start(belief: Belief, credentials: Option<tls::Source>) -> Self {
        let belief = watch::Sender::new(belief);
        let prober = Prober::new(belief.clone());
        let _probing = AbortOnDropHandle::new(tokio::spawn(prober.clone().run(credentials.clone(), None)));
        Self { belief, prober, credentials, _probing }
    }

    /// For a command that changes etcd. It fails unless etcd has answered.
    pub async fn reach(direct: &Direct) -> Result<Self> {
        let etcd = Self::probe(direct, Policy::default().steady_delay)?;
        let status = etcd.status().await;
        match status.verdict() {
            v1::Verdict::Unspecified => Err(Failure::new(Exit::Unknown, status.summary)),
            _ => Ok(etcd),
        }
    }

    /// Probes again if a hold that was first seen at `began` may yet pass. Returns false once it is no use waiting.
    pub async fn look_again(&self, began: Time) -> bool {
        // A voter that missed a probe is not counted on until the steady delay has passed, so wait that much longer.
        let is_back = |voter: &Member| voter.is_healthy(clock::now()) && voter.steady_at > began;
        let is_any_back = self.world().cluster.is_some_and(|cluster| cluster.voters().any(is_back));
        let patience = LEARNS_IN + if is_any_back { Policy::default().steady_delay } else { Duration::ZERO };
        if clock::time() > began + patience {
            return false;
        }
        sleep(PACE).await;
        self.prober.refresh().await;
        true
    }

    pub fn world(&self) -> World {
        self.belief.borrow().world()
    }

    pub async fn status(&self) -> v1::Status {
        self.prober.refresh().await;
        // The first round only finds the members.
        self.prober.wait_for_all(clock::time() + SECOND_ROUND, |_| true).await;
        // If a member does not answer, wait for the leader's peer traffic counters to show whether it is alive. A
        // replica that has been running would have them already.
        let is_settled = |belief: &Belief| {
            belief.cluster().is_none_or(|cluster| {
                !cluster.members.values().any(|member| matches!(member.contact, Contact::Unanswered { .. }))
            })
        };
        let knows_all = |belief: &Belief| is_settled(belief) && belief.has_read_pages();
        // Without quorum there may be no leader to ask, and the answer is urgent.
        let has_quorum = self.world().cluster.is_some_and(|cluster| cluster.has_quorum(clock::now()));
        let patience = if has_quorum { LEARNS_IN } else { SECOND_ROUND };
        let settle = async { drop(timeout(patience, self.belief.subscribe().wait_for(knows_all)).await) };
        let certificates = self.credentials.iter().map(|it| self.prober.read_certificates(it, HANDSHAKE));
        tokio::join!(settle, join_all(certificates));
        // Nothing else may put the members to work just for a status, but under CORRUPT the remedy depends on it.
        if self.world().cluster.is_some_and(|cluster| cluster.has_alarm(&Alarm::Corrupt)) {
            self.prober.compare_hashes().await;
            self.prober.await_hashes().await;
        }
        let mut world = self.world();
        if let Some(lineage) = fence::lineage(&world) {
            let places = fence::places_to_look(&world);
            let old_cluster = muster_etcd::fence::find(lineage, &places, &self.credentials).await;
            world = World { old_cluster, ..self.belief.borrow().world() };
        }
        world.own_certificates = muster_etcd::own_expiries(self.credentials.as_ref());
        muster_api::of_etcd(&self.belief.borrow(), &world, &Policy::default(), clock::now())
    }
}

pub fn credentials(direct: &Direct) -> Result<Option<tls::Source>> {
    credentials_for(&direct.etcd_endpoints, &direct.tls, Path::new("/"))
}

pub fn credentials_for(endpoints: &[Endpoint], given: &EtcdTls, root: &Path) -> Result<Option<tls::Source>> {
    let found = given.etcd_ca.is_none().then(|| etcd_files(root)).flatten();
    found.as_ref().unwrap_or(given).watch(endpoints).map_err(|error| {
        Failure::new(Exit::Usage, format!("{error:#}. On a control-plane host, as root, they are found without flags"))
    })
}

pub fn etcd_files(root: &Path) -> Option<EtcdTls> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    ETCD_FILES.into_iter().find_map(|[folder, ca, certificate, key]| {
        let file = |name: &str| -> Option<PathBuf> {
            Some(root.join(folder).join(name.replace("HOST", &host))).filter(|path| path.is_file())
        };
        Some(EtcdTls { etcd_ca: Some(file(ca)?), etcd_cert: Some(file(certificate)?), etcd_key: Some(file(key)?) })
    })
}

/// Makes each command with `--direct` in these texts reach the same etcd as the command that was typed.
pub fn repeat_flags<'a>(direct: &Direct, texts: impl IntoIterator<Item = &'a mut String>) {
    let is_default = matches!(&direct.etcd_endpoints[..], [only] if only.to_string() == OWN_MEMBER);
    let typed = as_typed(etcd_flags(if is_default { &[] } else { &direct.etcd_endpoints }, &direct.tls));
    let complete = |line: &str| match line.starts_with("$ kubectl muster ") && line.ends_with(" --direct") {
        true => format!("{line}{typed}"),
        false => line.to_owned(),
    };
    texts.into_iter().for_each(|text| *text = Vec::from_iter(text.lines().map(complete)).join("\n"));
}
