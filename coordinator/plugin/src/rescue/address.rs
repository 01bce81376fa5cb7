//! Moves the API's address to this host. That is needed when there is no load balancer, and the address was that of a
//! host that is lost.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, PostParams},
};
use muster_common::address::{Endpoint, Host};
use muster_host::machine::Kubeconfigs;
use muster_kube::call;

use super::session::{Session, ready_api};
use crate::{failure::Result, flags::Global, print};

/// kube-proxy reads the address from the first, and a node that joins reads it from the other two.
const CONFIG_MAPS: [(&str, &str); 3] =
    [("kube-system", "kube-proxy"), ("kube-system", "kubeadm-config"), ("kube-public", "cluster-info")];
const ANSWERS_IN: Duration = Duration::from_secs(2);

/// This host's kubeconfigs, if they point at one of `lost_hosts` and no API is ready there.
pub async fn find_lost(session: &Session<'_>, lost_hosts: &BTreeSet<Host>) -> Option<Kubeconfigs> {
    let kubeconfigs = Kubeconfigs::leading_to(&session.machine, lost_hosts).await?;
    let there = Global { server: Some(kubeconfigs.lost.clone()), ..session.through(kubeconfigs.lost.clone()) };
    ready_api(&Global { request_timeout: Some(ANSWERS_IN), ..there }).await.is_err().then_some(kubeconfigs)
}

pub async fn move_on_host(session: &Session<'_>, kubeconfigs: &Kubeconfigs) -> Result<()> {
    kubeconfigs.point_to(&session.machine.own_api())?;
    if !session.machine.restart_kubelet().await {
        print::note("warning: `systemctl restart kubelet` failed. Restart the kubelet yourself");
    }
    Ok(())
}

pub async fn move_in_cluster(client: &Client, lost: &Endpoint, own: &Endpoint, deadline: Duration) -> Result<()> {
    for (namespace, name) in CONFIG_MAPS {
        let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let Some(before) = call("get_config_map", deadline, maps.get_opt(name)).await? else { continue };
        let mut map = before.clone();
        for text in map.data.iter_mut().flat_map(|data| data.values_mut()) {
            *text = with_address(text, lost, own);
        }
        if map != before {
            call("replace_config_map", deadline, maps.replace(name, &PostParams::default(), &map)).await?;
        }
    }
    // kube-proxy reads its file only as it starts.
    let (pods, proxies) =
        (Api::<Pod>::namespaced(client.clone(), "kube-system"), ListParams::default().labels("k8s-app=kube-proxy"));
    call("delete_pods", deadline, pods.delete_collection(&DeleteParams::default(), &proxies)).await?;
    Ok(())
}

/// The instructions that a person must follow on the nodes that muster cannot reach.
pub fn steps_elsewhere(lost: &Endpoint, own: &Endpoint) -> String {
    let pattern: String =
        lost.to_string().chars().flat_map(|c| ".[]".contains(c).then_some('\\').into_iter().chain([c])).collect();
    format!(
        "The API's address was {lost}, on a host that is lost, and is now {own}. Put that in the `server` of your own \
         kubeconfigs. On every worker node, as root:\n\
         $ sed -i.before-muster 's|{pattern}|{own}|' /etc/kubernetes/kubelet.conf && systemctl restart kubelet"
    )
}

/// Replaces the lost API address. It matches whole values, and `controlPlaneEndpoint` may be written with no port.
fn with_address(text: &str, lost: &Endpoint, own: &Endpoint) -> String {
    let lines = text.split_inclusive('\n').map(|line| {
        let Some((key, value)) = line.split_once(": ") else { return line.to_owned() };
        let value = value.trim().trim_matches(['"', '\'']);
        let is_lost = value.parse().as_ref() == Ok(lost) || value == lost.host.to_string();
        match key.trim_start_matches([' ', '-']) {
            "server" if is_lost => format!("{key}: {own}\n"),
            "controlPlaneEndpoint" if is_lost => format!("{key}: \"{}\"\n", own.authority()),
            _ => line.to_owned(),
        }
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lost_address_is_replaced_and_only_where_it_is_the_apis() {
        let [lost, own]: [Endpoint; 2] = ["10.0.0.1:6443", "10.0.0.2:6443"].map(|url| url.parse().unwrap());
        let before = "    server: https://10.0.0.1:6443\n  server: https://110.0.0.1:6443\ncontrolPlaneEndpoint: 10.0.0.1\nhost: 10.0.0.1";
        let after = "    server: https://10.0.0.2:6443\n  server: https://110.0.0.1:6443\ncontrolPlaneEndpoint: \"10.0.0.2:6443\"\nhost: 10.0.0.1";
        assert_eq!(with_address(before, &lost, &own), after);
        assert!(steps_elsewhere(&lost, &own).contains(r"'s|https://10\.0\.0\.1:6443|https://10.0.0.2:6443|'"));
    }
}
