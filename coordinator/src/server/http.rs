//! `/livez`, `/readyz` and `/metrics`. Neither probe depends on quorum, the API or a leader. Restarting a replica or
//! taking it out of the Service fixes none of those, and its status is needed most when they fail.

use muster_common::{http::Answer, tls};
use strum::IntoEnumIterator;

use super::shared::{Shared, Trust};
use crate::{elect::LeaseHolder, metrics, observe::Source};

pub fn answer(shared: &Shared, path: &str) -> Answer {
    match path {
        "/livez" if shared.pulse.is_stuck() => Answer::Unwell("the control loop is stuck"),
        "/readyz" if shared.credentials().is_none() => Answer::Unwell("the CA has not been read yet"),
        "/livez" | "/readyz" => Answer::Well,
        "/metrics" => Answer::Metrics(metrics::render(&shared.own_status(), extras(shared))),
        _ => Answer::NotFound,
    }
}

fn extras(shared: &Shared) -> metrics::Extras {
    let expiries = |source: Option<tls::Source>, [own, ca]: [&'static str; 2]| {
        let credentials = source.map(|source| source.borrow().clone());
        let own = credentials.as_ref().and_then(|credentials| Some((own, credentials.certificate.as_ref()?.not_after)));
        own.into_iter().chain(credentials.map(|credentials| (ca, credentials.ca_not_after)))
    };
    // A self-renewed certificate is always near expiry, so it has its own label and alerts can tell it apart.
    let own = if matches!(shared.trust, Trust::BuiltIn(_)) { "self_renewed" } else { "server" };
    let etcd = expiries(shared.etcd_credentials.clone(), ["etcd_client", "etcd_ca"]);
    let leading = *shared.holder.borrow() == LeaseHolder::Me;
    metrics::Extras {
        leading,
        mode: shared.policy.mode,
        ages: Source::iter().map(|source| (source.into(), shared.observer.facts.borrow().age(source))).collect(),
        expiries: expiries(shared.credentials(), [own, "ca"]).chain(etcd).collect(),
    }
}
