//! The first step of `recover` on a host that has lost its PKI, or has never had one.

use muster_backup::keys::Keys;
use muster_host::machine::{Lacking, Machine};
use serde_json::json;

use super::report::Report;
use crate::{
    failure::{LONG_TIMEOUT, Result},
    flags::{Global, OnHost},
    print,
};

/// Puts back what the host lacks. Returns whether to go on, which a dry run cannot if anything is lacking.
pub async fn put_back(global: &Global, flags: &OnHost, keys: &Keys, machine: Option<&mut Machine>) -> Result<bool> {
    let lacking = Lacking::find(&flags.host_root, keys);
    if let Some(path) = &lacking.other_authority {
        print::note(&format!(
            "warning: {} is not the one in the backup, and stays as it is. Unless you have rotated it, the cluster's other \
             nodes and its Pods will not be able to log in. To get the backup's, move /etc/kubernetes away and run this again.",
            path.display()
        ));
    }
    if lacking.is_nothing() {
        return Ok(true);
    }
    let data = match machine {
        Some(machine) => machine.files(true).await?.data,
        None => None,
    };
    let has_data = data.is_some_and(|data| !data.is_empty);
    let mut report = Report::new(global);
    report
        .findings
        .push("This host lacks files that the control plane needs. The backup has the cluster's keys.".to_owned());
    let files: Vec<String> = lacking.files.iter().map(|path| path.display().to_string()).collect();
    let steps = [
        (!has_data && !lacking.is_blank)
            .then(|| "Stop the control plane, which would otherwise serve an empty cluster.".to_owned()),
        (!files.is_empty()).then(|| format!("Put back, overwriting nothing: {}.", files.join(", "))),
        lacking.is_blank.then(|| {
            "Have kubeadm make this host's manifests, certificates and kubeconfigs, and start its kubelet.".to_owned()
        }),
        (lacking.needs_certificates && !lacking.is_blank)
            .then(|| "Have kubeadm issue this host's own certificates.".to_owned()),
        Some("Show the plan for the recovery itself.".to_owned()),
    ];
    report.plan.extend(steps.into_iter().flatten());
    report.show_plan();
    if flags.dry_run {
        report.end(
            json!({ "done": false }),
            "The rest cannot be checked without those files. This was a dry run, and nothing was changed.",
        );
        return Ok(false);
    }
    report.confirm(flags, "Put these files back?").await?;
    report.step("putting back the keys");
    let limit = report.limit(tokio::time::Instant::now() + global.timeout.unwrap_or(LONG_TIMEOUT));
    limit.on(async { Ok(lacking.put_back(has_data).await?) }).await?;
    if lacking.is_blank {
        print::note(
            "Once the recovery is done, finish this host's setup:\n\
             $ kubeadm init phase mark-control-plane && kubeadm init phase kubelet-finalize all",
        );
    }
    Ok(true)
}
