//! `history`: one pass over a backup, for versions and deletions together.

use muster_backup::{At, Result, Trust, Writes};
use serde::{Deserialize, Serialize};

use crate::{
    deletions::{Deletion, Deletions, Entry, Fate},
    key::Key,
    selection::{Matcher, Selection},
    source::{Coverage, Source, is_since},
    undelete::why_never,
    versions::{Version, Versions},
};

/// The most lines in a list of deletions, or of one object's versions.
const MOST_LINES: usize = 10_000;
/// The most in a list of many objects' versions.
const MOST_RECENT: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub selection: Selection,
    pub is_of_deletions: bool,
    pub since: Option<At>,
}

/// Both lists are oldest first, and only the one that was asked for is filled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub coverage: Coverage,
    pub versions: Vec<Version>,
    pub deletions: Vec<Deletion>,
    /// How many earlier lines did not fit.
    pub earlier: u64,
    /// How many deletions are left out as the routine work of controllers.
    pub routine: u64,
    pub offer: Option<Offer>,
}

/// The undelete that takes the latest of the deletions back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub key: String,
    pub is_terminating: bool,
}

struct Reading<'a> {
    question: &'a Question,
    matcher: Matcher<'a>,
    versions: Versions,
    deletions: Deletions,
}

impl History {
    pub async fn read(source: &Source, question: &Question) -> Result<Self> {
        let most = if question.selection.name().is_some() { MOST_LINES } else { MOST_RECENT };
        let (matcher, versions) = (Matcher::new(&question.selection), Versions::new(most));
        let mut reading = Reading { question, matcher, versions, deletions: Deletions::default() };
        let stretches = source.recorded(question.since).await?;
        for (number, stretch) in stretches.iter().enumerate() {
            let writes = source.open(stretch, Trust::Structure).await?;
            reading.take(number, writes).map_err(|error| source.blame(stretch, error))?;
        }
        reading.finish(Coverage::of(&stretches)?)
    }
}

impl Reading<'_> {
    /// The log comes first, because it shows which few of the base's rows have to be decoded, if any.
    fn take(&mut self, number: usize, mut writes: Writes) -> Result<()> {
        let wants_versions = !self.question.is_of_deletions;
        writes.in_log(|write| {
            let Some(key) = Key::parse(write.key) else { return Ok(()) };
            if self.matcher.see(key, write)? && wants_versions {
                self.versions.take(number, key, write)?;
            }
            if self.matcher.is_related(key) { self.deletions.take(key, write) } else { Ok(()) }
        })?;
        let wants_first_version = wants_versions && self.question.selection.name().is_some();
        if wants_first_version || self.deletions.needs_base() || self.matcher.is_learning() {
            writes.in_base(|write| {
                let Some(key) = Key::parse(write.key) else { return Ok(()) };
                if self.matcher.see(key, write)? && wants_first_version {
                    self.versions.take(number, key, write)?;
                }
                self.deletions.take_from_base(key, write)
            })?;
        }
        self.deletions.end_stretch();
        Ok(())
    }

    fn finish(self, coverage: Coverage) -> Result<History> {
        let (Question { selection, since, is_of_deletions }, folder) = (self.question, self.matcher.folder()?);
        let (all, (mut versions, mut earlier)) = (self.deletions.finish(), self.versions.finish(folder.as_deref()));
        if let Some(folder) =
            folder.as_ref().filter(|_| !is_of_deletions && selection.name().is_some() && versions.is_empty())
        {
            return Err(self.matcher.not_found(folder));
        }
        let kept = versions.len();
        versions.retain(|version| is_since(*since, version.revision, version.time));
        earlier *= u64::from(versions.len() == kept);

        let is_meant = |entry: &&Entry| {
            self.matcher.means(entry.key(), folder.as_deref()) && is_since(*since, entry.revision, Some(entry.time))
        };
        let is_folded = |entry: &&Entry| !std::ptr::eq(entry.root(&all), *entry) && is_meant(&entry.root(&all));
        let unfolded = all.iter().filter(is_meant).filter(|entry| !is_folded(entry));
        let (routine, listed): (Vec<&Entry>, Vec<&Entry>) =
            unfolded.partition(|entry| folder.is_none() && entry.is_routine());
        let offer = listed.iter().rev().find_map(|entry| Offer::of(entry, &all));
        if !is_of_deletions {
            return Ok(History { coverage, versions, deletions: Vec::new(), earlier, routine: 0, offer });
        }
        let earlier = listed.len().saturating_sub(MOST_LINES);
        let deletions = listed[earlier..].iter().map(|entry| entry.to_deletion(&all)).collect();
        Ok(History { coverage, versions, deletions, earlier: earlier as u64, routine: routine.len() as u64, offer })
    }
}

impl Offer {
    /// An object cannot come back without what took it along, so while that is absent it is the one to undelete.
    fn of(entry: &Entry, all: &[Entry]) -> Option<Self> {
        let is_absent = |entry: &&Entry| matches!(entry.fate, Fate::Gone | Fate::Terminating);
        let first = Some(entry.root(all)).filter(is_absent).unwrap_or(entry);
        // The contents of a Namespace or a definition can go into a new one of the same name.
        let is_missed = is_absent(&entry) || (entry.fate == Fate::Replaced && entry.key().is_container());
        let can_come_back = is_missed && why_never(first.key(), first.has_controller()).is_none();
        can_come_back.then(|| Self { key: first.key().in_etcd(), is_terminating: first.fate == Fate::Terminating })
    }
}
