//! `guard`. It goes straight to the API, since the reason to lift the guard may be that muster is down.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use muster_kube::{call, guard};
use muster_plan::Remedy;
use serde_json::json;

use crate::{
    failure::{Exit, Failure, Result},
    flags::{Global, Switch},
    print,
    route::Cluster,
};

pub async fn switch(global: &Global, state: Switch) -> Result<Exit> {
    let Cluster { client, namespace, deadline } = Cluster::find(global).await?;
    let (budgets, is_lifted) = (Api::<PodDisruptionBudget>::namespaced(client, &namespace), state == Switch::Off);
    let patch = Patch::Merge(guard::lift(is_lifted));
    let text = match call("patch_budget", deadline, budgets.patch(guard::NAME, &PatchParams::default(), &patch)).await {
        Ok(_) if is_lifted => {
            format!("The drain guard is off, and nothing stops a drain. {}", Remedy::for_lifted_guard())
        }
        Ok(_) => "The drain guard is on again, as soon as a coordinator leads.".to_owned(),
        Err(error) if error.code() == Some(404) => {
            let message =
                format!("the namespace {namespace} has no drain guard; the chart's drainGuard.enabled installs one");
            return Err(Failure::new(Exit::Usage, message));
        }
        Err(error) => return Err(error.into()),
    };
    if global.wants_json() {
        print::json(&json!({"lifted": is_lifted}));
    } else {
        print::raw(&print::prose(&text, ""));
    }
    Ok(Exit::Done)
}
