//! The backup that is read, and how much of the past it has.

use std::path::{Path, PathBuf};

use muster_backup::{At, Error, Moment, Period, Place, Result, Storage, Stretch, Trust, Writes};
use serde::{Deserialize, Serialize};

pub struct Source {
    storage: Storage,
    /// The one snapshot that was named, if one was.
    file: Option<String>,
    identity: Option<PathBuf>,
    /// A folder for downloads and other unnamed files.
    pub(crate) scratch: PathBuf,
}

/// What an answer is based on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Coverage {
    pub first: Moment,
    pub last: Moment,
    /// The two ends of each period between them that was not recorded.
    pub gaps: Vec<(Moment, Moment)>,
    /// Why the log ends before it should.
    pub damage: Option<String>,
}

/// What a listing of the files shows, for choosing among several hosts' copies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub first: Moment,
    pub last: Moment,
    pub is_sound: bool,
}

impl Source {
    pub fn new(place: &Place, identity: Option<&Path>, scratch: PathBuf) -> Result<Self> {
        let (storage, file) = Storage::of_source(place)?;
        Ok(Self { storage, file, identity: identity.map(Path::to_owned), scratch })
    }

    pub async fn extent(&self) -> Result<Extent> {
        let stretches = self.recorded(None).await?;
        let Coverage { first, last, gaps, damage } = Coverage::of(&stretches)?;
        let is_sound = damage.is_none() && stretches.iter().all(|stretch| !stretch.has_failed_proof);
        Ok(Extent { first: gaps.last().map_or(first, |(_, end)| *end), last, is_sound })
    }

    /// Newest first.
    pub(crate) async fn stretches(&self, period: Period) -> Result<Vec<Stretch>> {
        Stretch::list((&self.storage, self.file.as_deref()), period).await
    }

    /// The newest stretch and every other that has a log, oldest first.
    pub(crate) async fn recorded(&self, since: Option<At>) -> Result<Vec<Stretch>> {
        let stretches = self.stretches(Period { since, until: None }).await?.into_iter().enumerate();
        Ok(stretches.filter(|(at, stretch)| *at == 0 || stretch.has_log()).map(|(_, stretch)| stretch).rev().collect())
    }

    pub(crate) async fn open(&self, stretch: &Stretch, trust: Trust) -> Result<Writes> {
        let opened = stretch.open(&self.storage, self.identity.as_deref(), &self.scratch, trust).await;
        opened.map_err(|error| self.blame(stretch, error))
    }

    /// Names the base in an error about its bytes.
    pub(crate) fn blame(&self, stretch: &Stretch, error: Error) -> Error {
        let Error::Damaged(why) = error else { return error };
        Error::Refused(format!("{} is damaged: {why}. Use another copy of the backup", self.locate(stretch)))
    }

    pub(crate) fn locate(&self, stretch: &Stretch) -> String {
        self.storage.locate(&stretch.base.name)
    }
}

impl Coverage {
    /// `stretches` are oldest first.
    pub(crate) fn of(stretches: &[Stretch]) -> Result<Self> {
        let ends = stretches.first().zip(stretches.last());
        let (oldest, newest) = ends.ok_or_else(|| Error::Usage("the backup has no snapshot".to_owned()))?;
        let pairs = stretches.iter().zip(&stretches[1..]).filter(|(earlier, later)| !earlier.reaches(later));
        let gaps = pairs.map(|(earlier, later)| (earlier.last, later.first)).collect();
        Ok(Self { first: oldest.first, last: newest.last, gaps, damage: newest.damage.clone() })
    }
}

/// Whether a write is at or after `--since`.
pub(crate) fn is_since(since: Option<At>, revision: i64, time: Option<u64>) -> bool {
    match since {
        None => true,
        Some(At::Revision(first)) => revision >= first,
        Some(At::Time(first)) => time.is_some_and(|time| time >= first),
    }
}
