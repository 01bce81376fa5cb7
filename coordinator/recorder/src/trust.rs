//! Keeps a member whose data has diverged out of the backup.

use std::time::Duration;

use anyhow::ensure;
use muster_common::{address::Endpoint, clock, names::MemberId};

use crate::state::Shared;

/// Such a member is usually replaced, and then has another ID. But a compaction can also drop what was wrong.
const COMPARE_AGAIN_AFTER: Duration = Duration::from_mins(10);

/// Compares the members' hashes, and fails if this one is outvoted.
pub async fn compare(shared: &Shared, endpoint: &Endpoint, member: MemberId) -> anyhow::Result<()> {
    let has_diverged = muster_etcd::has_diverged(endpoint, member, shared.settings.credentials.clone()).await;
    shared.state.send_modify(|state| state.outvoted = has_diverged.then(|| (member, clock::time())));
    check(shared, member)
}

/// As [`check`], but first repeats this recorder's own comparison if that is old.
pub async fn check_again(shared: &Shared, endpoint: &Endpoint, member: MemberId) -> anyhow::Result<()> {
    let outvoted = shared.state.borrow().outvoted;
    match outvoted {
        Some((outvoted, at)) if outvoted == member && at + COMPARE_AGAIN_AFTER < clock::time() => {
            compare(shared, endpoint, member).await
        }
        _ => check(shared, member),
    }
}

pub fn check(shared: &Shared, member: MemberId) -> anyhow::Result<()> {
    ensure!(
        !shared.state.borrow().distrusts(member),
        "the data of member {member} has diverged; see `kubectl muster status`"
    );
    Ok(())
}
