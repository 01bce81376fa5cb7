//! What `recover --snapshot` restores: a snapshot, a recorded moment, or a copy of a data folder.

use std::{
    env,
    path::{Path, PathBuf},
};

use muster_backup::{At, Checked, Choice, Error, Place, Storage, keys::Keys};
use muster_common::text::causes;
use muster_host::{
    machine::{Folders, MemberFolder},
    plan::Request,
};

use crate::{
    failure::{LONG_TIMEOUT, Result, within},
    flags::{Global, Key},
    print,
    snapshot::{export, inspect},
};

pub struct Stored<'a> {
    storage: Storage,
    pub choice: Choice,
    identity: Option<&'a Path>,
    names_a_folder: bool,
}

impl<'a> Stored<'a> {
    pub async fn find(global: &Global, place: &Place, at: Option<At>, key: &'a Key) -> Result<Self> {
        let ((storage, name), identity, scratch) =
            (Storage::of_source(place)?, key.identity.as_deref(), env::temp_dir());
        let choose = export::choose((&storage, name.as_deref()), at, identity, &scratch);
        let choice = within(global.timeout.unwrap_or(LONG_TIMEOUT), choose).await?;
        Ok(Self { storage, choice, identity, names_a_folder: matches!(place, Place::Local(path) if path.is_dir()) })
    }

    /// The cluster's keys, if the backup has them. A host that lacks none can do without, so a failure is only warned of.
    pub async fn keys(&self) -> Result<Option<Keys>> {
        let Some((base, moment)) = self.choice.base.sidecar.as_ref().zip(self.choice.moment()) else { return Ok(None) };
        match Keys::find(&self.storage, base, moment.time, self.identity).await {
            Err(error @ (Error::Damaged(_) | Error::Other(_))) => {
                print::note(&format!("warning: the backup's copy of the PKI cannot be used: {}", causes(&error)));
                Ok(None)
            }
            found => Ok(found?),
        }
    }

    pub fn request(&self, folders: &Folders) -> Request {
        let Choice { base, replay, .. } = &self.choice;
        let place = self.whole_folder(folders).map_or(self.absolute(), |member| member.folder);
        // This host's own database is replaced by the swap, so its size and time cannot identify the request.
        let (size, modified) =
            if folders.is_own_database(&self.absolute()) { (0, 0) } else { (base.size, base.modified) };
        let at = replay.as_ref().map(|replay| replay.to.revision);
        Request::Restore { place: place.display().to_string(), size, modified, at }
    }

    /// Present if the person named a copy of a whole data folder. If they name the database file in it, only that file
    /// is restored.
    pub fn whole_folder(&self, folders: &Folders) -> Option<MemberFolder> {
        folders.member_around(&self.absolute()).filter(|_| self.names_a_folder)
    }

    pub fn place(&self) -> String {
        self.storage.locate(&self.choice.base.name)
    }

    /// Reads every page, and applies the log. Also returns a description for the report.
    pub async fn read(&mut self, scratch: &Path) -> Result<(Checked, String)> {
        let checked = inspect::check(&self.storage, &self.choice.base, self.identity, scratch).await?;
        let about = inspect::describe(&self.choice.base, &checked);
        let Some(replay) = self.choice.replay.take() else { return Ok((checked, about)) };
        let (about, _working) =
            (format!("{about} Its log takes it to {}.", replay.to), print::spinner("Applying the log"));
        Ok((replay.onto(checked, None, scratch).await?, about))
    }

    /// A later run that reads the journal, or etcdutl, may have another working directory.
    fn absolute(&self) -> PathBuf {
        let place = PathBuf::from(self.place());
        std::path::absolute(&place).ok().filter(|_| matches!(self.storage, Storage::Folder(_))).unwrap_or(place)
    }
}
