//! Runs the chart's snapshot CronJob ahead of its schedule, so that a cluster is never hours without a snapshot.

use k8s_openapi::api::batch::v1::{CronJob, Job};
use kube::{Api, Resource, ResourceExt, api::PostParams};
use muster_common::clock;
use muster_kube::{DEADLINE, Error, call};
use muster_plan::{Policy, backup};

use crate::{kubernetes::Kubernetes, observe::Observer, upkeep};

const CRON_JOB: &str = "muster-snapshot";

pub struct SnapshotJob {
    pub observer: Observer,
    pub kubernetes: Kubernetes,
    pub namespace: String,
    pub policy: Policy,
}

impl upkeep::Task for SnapshotJob {
    const PURPOSE: &str = "start a snapshot Job";

    async fn look(&mut self) -> Result<(), Error> {
        let cron_jobs: Api<CronJob> = Api::namespaced(self.kubernetes.client(), &self.namespace);
        let cron_job = call("get_cron_job", DEADLINE, cron_jobs.get(CRON_JOB)).await?;
        let Some(job) = self.needed_since(&cron_job).and_then(|since| new_job(&cron_job, since)) else { return Ok(()) };
        let jobs: Api<Job> = Api::namespaced(self.kubernetes.client(), &self.namespace);
        // Check for the Job first. Creating one that already exists would count as an error at every look.
        if call("get_job", DEADLINE, jobs.get_metadata_opt(&job.name_any())).await?.is_none() {
            call("create_job", DEADLINE, jobs.create(&PostParams::default(), &job)).await?;
            tracing::info!(job = job.name_any(), "started a snapshot Job");
        }
        Ok(())
    }
}

impl SnapshotJob {
    fn needed_since(&self, cron_job: &CronJob) -> Option<u64> {
        let status = cron_job.status.clone().unwrap_or_default();
        let is_suspended = cron_job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true));
        let is_running = status.active.is_some_and(|active| !active.is_empty());
        let (world, has_succeeded) = (self.observer.facts.borrow().world(&[]), status.last_successful_time.is_some());
        backup::job_needed_since(&world, &self.policy, clock::now(), has_succeeded)
            .filter(|_| !is_suspended && !is_running)
    }
}

/// Builds a Job as `kubectl create job --from=cronjob` does. The CronJob owns the Job, and so records its success and
/// deletes it later.
fn new_job(cron_job: &CronJob, needed_since: u64) -> Option<Job> {
    let template = cron_job.spec.clone()?.job_template;
    let mut job = Job { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
    // With the generation in its name, a Job that failed is tried again as soon as its settings have been corrected.
    let generation = cron_job.metadata.generation.unwrap_or_default();
    job.metadata.name = Some(format!("{CRON_JOB}-{needed_since}-{generation}"));
    job.owner_references_mut().extend(cron_job.controller_owner_ref(&()));
    Some(job)
}
