//! Changing leader, beside kube-scheduler's election with its default timings.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use muster_lab::{process::tool, *};
use rustix::process::{Signal, kill_process};

use crate::{
    observe::{Key, Object, pause},
    report::{Samples, Target, compare},
};

/// Both renew every 2 seconds, and the signal should come at any point between.
const RENEWAL: Duration = Duration::from_secs(2);

pub async fn run(lab: &mut Lab) {
    let mut leading = scheduler(lab).await;
    leading.logs("cquired lease").await;
    for (signal, rounds) in [(Signal::TERM, 15), (Signal::KILL, 3)] {
        let (mut ours, mut first_write, mut theirs) = (Samples::default(), Samples::default(), Samples::default());
        for _ in 0..rounds {
            let (leader, mut token) = (lab.leader().await, Key::watch(lab, "muster/v1/leader").await);
            let (started, took) = depose(lab, (NAMESPACE, "muster"), &lab.coordinators[&leader], signal).await;
            ours.push(took);
            token.written().await;
            first_write.push(started.elapsed());
            lab.start_coordinator(&leader).await;
            until("it has listed the Nodes", async || {
                lab.metric(&leader, r#"muster_observation_age_seconds{source="nodes"}"#).await == Some(0.0)
            })
            .await;

            let standby = scheduler(lab).await;
            theirs.push(depose(lab, ("kube-system", "kube-scheduler"), &leading, signal).await.1);
            leading = standby;
        }
        if signal == Signal::TERM {
            compare("Hand-over on SIGTERM → new holder", &ours, &theirs, Target::Faster(20.0));
            compare("Hand-over on SIGTERM → its first write", &first_write, &theirs, Target::None);
        } else {
            compare("Takeover after SIGKILL", &ours, &theirs, Target::Faster(2.5));
        }
    }
}

/// Returns once it has listed the cluster and is standing for election.
pub async fn scheduler(lab: &Lab) -> Process {
    let mut command = tool("kube-scheduler");
    command.args([flag("kubeconfig", lab.kubeconfig("admin")).as_str(), "--secure-port=0"]);
    let process = Process::spawn(&mut command, lab.path(format!("scheduler-{}.log", fastrand::u32(..))));
    process.logs("ttempting to acquire leader lease").await;
    process
}

async fn depose(lab: &Lab, (namespace, name): (&str, &str), leader: &Process, signal: Signal) -> (Instant, Duration) {
    let holder = |lease: &Lease| lease.spec.as_ref().and_then(|spec| spec.holder_identity.clone()).unwrap_or_default();
    let leases: Api<Lease> = Api::namespaced(lab.kube(), namespace);
    let old = holder(&leases.get(name).await.unwrap());
    let mut lease = Object::watch(leases, name).await;
    pause(RENEWAL).await;
    let started = Instant::now();
    kill_process(leader.pid(), signal).unwrap();
    lease.becomes(|lease| ![old.as_str(), ""].contains(&holder(lease).as_str())).await;
    (started, started.elapsed())
}
