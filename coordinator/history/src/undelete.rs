//! Undelete: the stored bytes go back under their keys, so UIDs and owner references hold.
//!
//! ```text
//! the backup ──► moment ──► Found ──┐
//!                                   ├──► Plan ──► waves of transactions
//! etcd ─────────► Needs ──► Live ───┘
//! ```
//!
//! A plan depends only on the backup and on what etcd has now. So there is no journal: a second run finishes the first.

mod conflict;
mod found;
mod live;
mod moment;
mod order;
mod plan;
#[cfg(test)]
mod tests;

pub use conflict::Conflict;
pub use found::{Found, Object};
pub use live::{Live, Needs, Present};
pub use plan::{Item, Plan, Verdict};

use crate::{key::Key, types};

/// Why an object must not be put back, whatever etcd has now.
pub(crate) fn why_never(key: Key, has_controller: bool) -> Option<&'static str> {
    match key.folder {
        types::NODES => Some(
            "another Node may have its Pod addresses by now. Restart the kubelet on that machine, and it registers again",
        ),
        types::EVENTS => Some("an Event that is put back would never expire"),
        folder if types::is_remade(folder, has_controller) => {
            Some("its controller makes a new one. If that was deleted too, undelete the controller")
        }
        _ => None,
    }
}
