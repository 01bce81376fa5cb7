//! `fence` and `unfence`.

use muster_etcd::fence::Admin;
use muster_plan::Access;
use muster_proto::v1::{SetFenceRequest, SetFenceResponse};

use crate::{
    confirm::confirm,
    connect, direct,
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::{Direct, Global},
    print,
};

pub async fn set(global: &Global, fenced: bool, yes: bool) -> Result<Exit> {
    let limit = global.timeout.unwrap_or(TIMEOUT);
    let client = within(limit, connect::client(global, connect::WRITE)).await?;
    let ask = async |dry_run: bool| {
        let call = async { Ok(client.clone().set_fence(SetFenceRequest { fenced, dry_run }).await?.into_inner()) };
        within(limit, call).await
    };
    if !yes {
        agree(&ask(true).await?, fenced).await?;
    }
    show(global, &ask(false).await?, fenced)
}

/// `unfence --direct`, for when the recovered cluster has been lost, and muster with it.
pub async fn lift_directly(global: &Global, direct: &Direct, yes: bool) -> Result<Exit> {
    let credentials = direct::credentials(direct)?;
    let mut errors: Vec<String> = Vec::new();
    for endpoint in &direct.etcd_endpoints {
        let admin = match Admin::connect(endpoint, credentials.clone(), None).await {
            Ok(admin) => admin,
            Err(error) => {
                errors.push(format!("{endpoint}: {error}"));
                continue;
            }
        };
        let old = SetFenceResponse {
            cluster_id: admin.cluster.to_string(),
            client_urls: vec![endpoint.to_string()],
            revision: admin.revision,
            was_fenced: admin.access == Access::Fenced,
        };
        if admin.access == Access::OwnUsers {
            let message = format!(
                "{endpoint} has etcd users that muster did not make, or does not know this certificate. Nothing was \
                 changed. A fence lets in kubeadm's healthcheck-client.crt, and the certificate that `recover` was run with"
            );
            return Err(Failure::new(Exit::Refused, message));
        }
        if old.was_fenced {
            if !yes {
                agree(&old, false).await?;
            }
            admin.unfence().await.map_err(|error| Failure::passing(format!("{endpoint}: {error}. Run this again")))?;
        }
        return show(global, &old, false);
    }
    Err(Failure::new(Exit::NoQuorum, format!("no member answers with quorum ({})", errors.join("; "))))
}

async fn agree(old: &SetFenceResponse, fenced: bool) -> Result<()> {
    print::note(&format!("{}, is at revision {}.", name(old), old.revision));
    confirm(match fenced {
        true => "Make it refuse its kube-apiservers? Whoever uses them loses the API. No data is touched.",
        false => "Let it serve its kube-apiservers again? If the recovered cluster runs too, there will be two.",
    })
    .await
}

fn show(global: &Global, old: &SetFenceResponse, fenced: bool) -> Result<Exit> {
    let words = match (fenced, old.was_fenced) {
        (true, _) => {
            "is fenced. Run the `kubectl muster rejoin` that status prints on each of its hosts. To undo this:\n\
                      $ kubectl muster unfence"
        }
        (false, true) => "serves its kube-apiservers again. muster will not fence it unasked.",
        (false, false) => "was not fenced.",
    };
    if global.wants_json() {
        print::message(old)?;
    } else {
        print::raw(&print::prose(&format!("{}, {words}", name(old)), ""));
    }
    Ok(Exit::Done)
}

fn name(old: &SetFenceResponse) -> String {
    format!("Cluster {}, at {}", old.cluster_id, old.client_urls.join(" and "))
}
