//! Which recorder uploads. The one that does keeps rewriting a small object, and another takes over when that stops.
//!
//! This only saves traffic. Each recorder has a timeline of its own, so two that upload at once do no harm.

use std::time::Duration;

use muster_backup::{Sidecar, Storage, is_denied};
use muster_common::clock::unix_millis;
use tokio::time::{Instant, sleep};

pub const LOOK_EVERY: Duration = Duration::from_secs(4);
const TAKEOVER_AFTER: Duration = Duration::from_secs(12);
/// How long to wait for another recorder that may have claimed the turn at the same moment.
const CLAIM_SETTLES_IN: Duration = Duration::from_secs(1);

pub struct Turn {
    log: Storage,
    written: Vec<u8>,
    /// What another recorder last wrote, and when this one first saw that. No two machines' clocks are compared.
    seen: Option<(Vec<u8>, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whose {
    Ours,
    /// The bucket's keys may only write, so no recorder can see another, and all of them upload.
    Everyones,
    Anothers,
}

impl Turn {
    pub fn new(bucket: &Storage) -> Self {
        Self { log: bucket.log(), written: Vec::new(), seen: None }
    }

    /// Renews or claims the turn if this recorder `is_fit`. One that is not keeps it only until another takes it.
    pub async fn look(&mut self, base: &Sidecar, is_fit: bool) -> anyhow::Result<Whose> {
        // Two clusters can share a prefix and an etcd cluster ID, and each needs its own uploader.
        let kubernetes = crc32c::crc32c(base.kubernetes_uid.as_deref().unwrap_or_default().as_bytes());
        let name = format!("uploader-{}-{kubernetes:x}", base.cluster_id);
        let timeline = base.timeline.unwrap_or_default().to_string();
        let found = match self.log.get(&name, 1024).await {
            Err(error) if is_denied(&error) => return Ok(Whose::Everyones),
            // While the bucket is down nobody can renew, so give the uploader its whole time again afterwards.
            found => found.inspect_err(|_| self.seen = None)?,
        };
        let is_ours =
            found.as_ref().is_some_and(|found| *found == self.written || found.starts_with(timeline.as_bytes()));
        if let Some(found) = found.filter(|_| !is_ours) {
            self.seen.take_if(|(seen, _)| *seen != found);
            if self.seen.get_or_insert((found, Instant::now())).1.elapsed() < TAKEOVER_AFTER {
                return Ok(Whose::Anothers);
            }
        }
        if !is_fit {
            return Ok(if is_ours { Whose::Ours } else { Whose::Anothers });
        }
        self.written = format!("{timeline} {}\n", unix_millis()).into_bytes();
        self.log.put(&name, self.written.clone()).await?;
        if !is_ours {
            sleep(CLAIM_SETTLES_IN).await;
            if self.log.get(&name, 1024).await?.as_ref() != Some(&self.written) {
                return Ok(Whose::Anothers);
            }
        }
        Ok(Whose::Ours)
    }
}
