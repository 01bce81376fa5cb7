//! What a leader puts in the leader key: a random number, and its install's namespace.

use muster_common::names::Namespace;
use muster_plan::store::LEADER_KEY;

use crate::observe::Facts;

pub fn new(namespace: &str) -> String {
    format!("{:032x}@{namespace}", fastrand::u128(..))
}

/// The other install that has the token, if one has. A token that names no namespace is taken for this install's.
pub fn other_owner(facts: &Facts, own: &str) -> Option<Namespace> {
    let token = str::from_utf8(&facts.etcd.keys().entries.get(LEADER_KEY)?.value).ok()?;
    token.split_once('@').filter(|(_, namespace)| *namespace != own)?.1.parse().ok()
}
