//! The recorder that runs through every episode, and the objects that are deleted and taken back from its folder.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use muster_lab::{process::built, *};
use serde_json::{from_value, json};
use tokio::time::sleep;

use crate::{
    checker::{Checker, Violation},
    schedule::NODES,
};

pub struct Recorder {
    process: Process,
    pub folder: PathBuf,
    /// How much of its log has been judged.
    judged: usize,
}

/// An object that has been deleted.
pub struct Deleted {
    name: String,
    uid: String,
}

impl Recorder {
    /// It follows the one member that is never replaced, over the same faulty path as the coordinators.
    pub fn start(lab: &Lab) -> Self {
        let folder = lab.path("backup");
        let process = lab.record_and_report(NODES[0], &folder, &["--schedule=@every 15s"]);
        Self { judged: process.log().len(), process, folder }
    }

    /// The recorder proves each span as it saves the base that ends it.
    pub fn judge_proofs(&mut self, checker: &mut Checker) {
        let log = self.process.log();
        for line in log[std::mem::replace(&mut self.judged, log.len())..].lines() {
            checker.proven_spans += usize::from(line.contains("proof=Some(Passed)"));
            if ["failed its proof", "cannot prove", "has diverged"].iter().any(|words| line.contains(words)) {
                checker.report(Violation::BackupWrong, line);
            }
        }
        if !self.process.is_running() {
            checker.report(Violation::ProgramExited, "the recorder");
        }
    }

    pub fn end(mut self, checker: &mut Checker) {
        self.judge_proofs(checker);
        drop(self.process);
        fs::remove_dir_all(self.folder).unwrap();
    }

    pub async fn delete_an_object(&self, lab: &Lab) -> Deleted {
        let name = format!("mistake-{}", fastrand::u32(..));
        lab.recorded(&self.folder).await;
        let map = from_value(json!({"metadata": {"name": name}})).unwrap();
        let uid = eventually("the object is made", async || {
            let _ = maps(lab).create(&Default::default(), &map).await;
            maps(lab).get(&name).await.ok()?.uid()
        });
        let uid = uid.await;
        until("it is deleted", async || {
            let _ = maps(lab).delete(&name, &Default::default()).await;
            matches!(maps(lab).get_opt(&name).await, Ok(None))
        })
        .await;
        lab.recorded(&self.folder).await;
        Deleted { name, uid }
    }

    /// Tries until it has worked. Under the faults it is often refused or cut short.
    pub fn undelete(&self, lab: &Lab, deleted: &Deleted) -> impl Future<Output = ()> + use<> {
        let mut command: Command = built("kubectl-muster");
        command.args([
            "undelete",
            &format!("configmap/{}", deleted.name),
            "-n=default",
            "--yes",
            &flag("from", &self.folder),
        ]);
        command.arg(format!("--etcd-endpoints={}", lab.client_url(NODES[0])));
        command.args(lab.cluster_ca.issue("undelete", &[]).flags("etcd"));
        async move {
            loop {
                sleep(Duration::from_millis(1500)).await;
                if Output::of(&mut command).await.code == 0 {
                    return;
                }
            }
        }
    }
}

impl Deleted {
    pub async fn is_back(&self, lab: &Lab) {
        let uid = eventually("the object is back", async || maps(lab).get(&self.name).await.ok()?.uid()).await;
        assert_eq!(uid, self.uid);
    }
}

fn maps(lab: &Lab) -> Api<ConfigMap> {
    Api::namespaced(lab.kube(), "default")
}
