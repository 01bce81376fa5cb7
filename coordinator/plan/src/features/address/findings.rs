//! The finding for a member whose Node is not at its peer URL.

use super::Drift;
use crate::model::{Command, Finding, FindingKind, Records, Remedy, View, Way, is_parking};

pub(crate) fn drifted(view: &View, records: &Records, drift: &Drift) -> Option<Finding> {
    let (node, member, address) = (&drift.node.name, drift.member, drift.address);
    records.ledger().get(member.id).is_none().then(|| {
        let urls = member.peer_urls.join(", ");
        let message = format!("Node {node} is at {address}, but etcd has {} at {urls}", member.label());
        Finding::new(FindingKind::AddressDrift, message, remedy(view, records, drift))
            .on_node(node)
            .on_member(member.id)
    })
}

fn remedy(view: &View, records: &Records, drift: &Drift) -> Remedy {
    let (id, way) = (drift.member.id, view.way());
    if records.cluster.demoted.contains(&id) {
        return Remedy::say(format!("It was a voter, and has lost its vote. Promote member {id} first."));
    }
    // etcd promotes a learner when its peer URL is updated.
    if drift.member.learner {
        return Remedy::say("A learner's address cannot be changed safely. If the move is meant, join it again after:")
            .run(Command::remove(id, way));
    }
    let Some(peer_url) = drift.next_peer_url(view, records) else {
        return Remedy::say("If the move is meant, give etcd all of the member's peer URLs anew.");
    };
    let lead_in = match drift.answer(view) {
        Some(_) if is_parking(&peer_url) => {
            "It has swapped addresses with another member. This parks it at an unused peer URL, so that the other can \
             be updated. Run it for one of them only:"
        }
        Some(_) => "The member answers there. If its peers should use that address too:",
        None => {
            "If the move is meant, follow \"Change a node's address\" in muster's docs/runbooks.md. \
             Once the member answers there:"
        }
    };
    Remedy::say(lead_in).run(match way {
        Way::Coordinator => Command::UpdateAddress(drift.node.name.clone()),
        Way::Direct => Command::UpdatePeerUrl(id, peer_url),
    })
}
