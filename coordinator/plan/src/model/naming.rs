//! How a member's name follows from its Node's.

use muster_common::names::NodeName;

/// Whether the member has the Node's name, with or without k3s's suffix. Case and domain are ignored: a kubelet lowers
/// the case of its host's name and etcd does not, and either may have been given it without the domain.
pub(crate) fn is_named_after(member: &str, node: &NodeName) -> bool {
    let (member, name) = (member.to_ascii_lowercase(), node.as_str());
    let is_host_of = |short: &str, long: &str| long.split('.').next() == Some(short);
    member == name || is_host_of(&member, name) || is_host_of(name, &member) || has_random_suffix(&member, node)
}

/// Whether the name ends in k3s's hyphen and 8 hex digits. Those are new at each join; any other name can recur.
pub(crate) fn has_random_suffix(member: &str, node: &NodeName) -> bool {
    let suffix = member.strip_prefix(node.as_str()).and_then(|rest| rest.strip_prefix('-'));
    suffix.is_some_and(|digits| digits.len() == 8 && digits.bytes().all(|c| c.is_ascii_hexdigit()))
}
