//! Which members answer, and since when the others have been silent.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{names::MemberId, time::Time};

use super::{followed::Followed, readings::Readings};
use crate::cluster::{Contact, Details, Member};

/// After a gap this long between readings it is this replica that was away, and silence counts afresh.
const GAP: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub(super) struct Lives {
    silent_since: BTreeMap<MemberId, Time>,
    pub awake_since: Time,
    /// When the last reading of any endpoint ended.
    pub read_at: Time,
}

impl Lives {
    /// Call first for each reading.
    pub fn tick(&mut self, now: Time) {
        if now.saturating_sub(std::mem::replace(&mut self.read_at, now)) > GAP {
            self.awake_since = now;
        }
    }

    /// Call once a reading has been taken in.
    pub fn note_silence(&mut self, followed: &Followed, readings: &Readings) {
        let unheard = followed.members.values().filter(|member| readings.best_from(followed, member.id).is_none());
        let silent = unheard.filter_map(|member| {
            let since = self.silent_since.get(&member.id).copied().or(self.unanswered_at(readings, member))?;
            Some((member.id, since.max(self.awake_since)))
        });
        self.silent_since = silent.collect();
    }

    pub fn describe(&self, followed: &Followed, readings: &Readings, member: &Member) -> (Contact, Details) {
        if let Some(heard) = readings.best_from(followed, member.id) {
            let at = heard.at;
            let contact = if heard.answer.healthy { Contact::Healthy { at } } else { Contact::Answering { at } };
            return (contact, heard.answer.details.clone());
        }
        let Some((&since, at)) = self.silent_since.get(&member.id).zip(self.unanswered_at(readings, member)) else {
            return (Contact::Unknown, Details::default());
        };
        let error = readings.at_urls_of(member).flatten().next().map(|reading| match &reading.answer {
            Ok(other) => format!("member {} of cluster {} answers at its address", other.member, other.cluster),
            Err(error) => error.clone(),
        });
        (Contact::Silent { at, since }, Details { error: error.unwrap_or_default(), ..Details::default() })
    }

    /// When the oldest of the last probes of its client URLs began, once each has had one.
    fn unanswered_at(&self, readings: &Readings, member: &Member) -> Option<Time> {
        // Only a member that has never started is dead for want of a URL. Any other is merely out of reach.
        // A first member has its name before it starts, so that is no sign.
        if member.client_urls.is_empty() {
            return Some(self.read_at);
        }
        readings.at_urls_of(member).map(|reading| reading.map(|reading| reading.started)).min()?
    }
}
