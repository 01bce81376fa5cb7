//! What a leader puts in the leader key: `RANDOM URL@NAMESPACE`. The URL is the replica's, the namespace its install's.

use muster_common::{address::Endpoint, names::Namespace};
use muster_plan::store::LEADER_KEY;

use crate::observe::Facts;

/// Makes the tokens of one replica.
#[derive(Clone)]
pub struct Issuer {
    pub url: Option<Endpoint>,
    pub namespace: String,
}

impl Issuer {
    pub fn token(&self) -> String {
        let url = self.url.as_ref().map(|url| format!(" {url}")).unwrap_or_default();
        format!("{:032x}{url}@{}", fastrand::u128(..), self.namespace)
    }
}

/// The other install that has the token, if one has. A token that names no namespace is taken for this install's.
pub fn other_owner(facts: &Facts, own: &str) -> Option<Namespace> {
    current(facts)?.split_once('@').filter(|(_, namespace)| *namespace != own)?.1.parse().ok()
}

/// The URL of the replica that has the token.
pub fn holder(facts: &Facts) -> Option<Endpoint> {
    let (replica, _) = current(facts)?.split_once('@')?;
    Endpoint::parse_https(replica.split_once(' ')?.1).ok()
}

fn current(facts: &Facts) -> Option<&str> {
    str::from_utf8(&facts.etcd.keys().entries.get(LEADER_KEY)?.value).ok()
}
