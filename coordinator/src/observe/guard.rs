//! The drain guard's Pods, budget and template.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{Pod, PodTemplate},
    policy::v1::PodDisruptionBudget,
};
use muster_common::names::MemberId;
use muster_kube::guard;
use muster_plan::{Budget, Guard, GuardPod};

use super::watched::Watched;
use crate::kubernetes::Update;

#[derive(Default)]
pub struct GuardObjects {
    pods: Watched<Option<(MemberId, GuardPod)>>,
    budget: Watched<Budget>,
    template: Watched<PodTemplate>,
}

impl GuardObjects {
    pub fn take_pod(&mut self, update: Update<Pod>) {
        let known = self.pods.objects.values().flatten();
        let first_seen: BTreeMap<String, _> = known.map(|(_, pod)| (pod.uid.clone(), pod.seen_at)).collect();
        self.pods.take(update, |pod| {
            let read = guard::read_pod(pod)?;
            let seen_at = first_seen.get(&read.uid).copied().unwrap_or(read.seen_at);
            Some((guard::member_of(pod)?, GuardPod { seen_at, ..read }))
        });
    }

    pub fn take_budget(&mut self, update: Update<PodDisruptionBudget>) {
        self.budget.take(update, guard::read_budget);
    }

    pub fn take_template(&mut self, update: Update<PodTemplate>) {
        self.template.take(update, Clone::clone);
    }

    pub fn template(&self) -> Option<&PodTemplate> {
        self.template.objects.get(guard::NAME)
    }

    pub(super) fn guard(&self) -> Guard {
        let currencies = [&self.pods.currency, &self.budget.currency, &self.template.currency];
        Guard {
            is_current: currencies.iter().all(|currency| currency.why_stale().is_none()),
            template: self.template().map(guard::read_template),
            budget: self.budget.objects.get(guard::NAME).cloned(),
            pods: self.pods.objects.values().flatten().cloned().collect(),
        }
    }
}
