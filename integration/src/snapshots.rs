//! Saving snapshots in the lab.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use age::secrecy::ExposeSecret;

use crate::{Lab, Output, write};

/// Writes an identity as `age-keygen` does, and returns its recipient.
pub fn age_key(path: &Path) -> String {
    #[expect(deprecated, reason = "it is the kind of key that most people have")]
    let identity = age::x25519::Identity::generate();
    let recipient = identity.to_public().to_string();
    write(path, format!("# public key: {recipient}\n{}\n", identity.to_string().expose_secret()));
    recipient
}

/// Everything in a folder, hidden or not.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

impl Lab {
    /// `kubectl muster snapshot save`, as a backup identity.
    pub fn save_command(&self, place: impl AsRef<Path>, flags: &[&str]) -> Command {
        let mut command = self.cli_command(&["snapshot", "save"]);
        command.arg(place.as_ref()).args(flags);
        if !self.setup.built_in_ca {
            command.args(self.muster_ca.identity(&format!("backup/job{}", fastrand::u32(..)), &[]).flags("tls"));
        }
        command
    }

    pub async fn save(&self, place: impl AsRef<Path>, flags: &[&str]) -> Output {
        Output::of(&mut self.save_command(place, flags)).await
    }
}
