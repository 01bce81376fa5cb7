//! Saving snapshots in the lab, and damaging what they are taken from.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

use age::secrecy::ExposeSecret;
use etcd_client::{Txn, TxnOp};
use serde_json::Value;

use crate::{
    Build, Lab, Output, eventually,
    process::{built, tool},
    until, write,
};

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

/// With no cluster, and no kubeconfig.
pub async fn offline(words: &[&str], place: &Path) -> Output {
    Output::of(built("kubectl-muster").arg("snapshot").args(words).arg(place)).await
}

/// Of a snapshot that has been saved with `-o json`.
pub fn place(saved: &Value) -> PathBuf {
    saved["place"].as_str().unwrap().into()
}

pub fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    files(folder).into_iter().map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

/// The command, as the last words of a shell script.
pub fn in_script(wrapper: &[&str], script: &str, command: &Command) -> Command {
    let mut shell = tool(wrapper[0]);
    shell.args(&wrapper[1..]).args(["-c", script, "sh"]).arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

const PAGE: usize = 4096;
const VICTIM: &str = "the-key-whose-page-is-lost";

impl Lab {
    /// Writes a key for [`Self::zero_a_page`]. Padding on both sides, in one transaction, keeps its page free of any key
    /// that is read or written later, which would crash the member.
    pub async fn plant_a_victim(&self) {
        let padding = |side: &'static str| (0..60).map(move |number| format!("{side}-the-victim-{number}"));
        let keys = padding("before").chain([VICTIM.to_owned()]).chain(padding("after"));
        let puts: Vec<TxnOp> = keys.map(|key| TxnOp::put(key, "x".repeat(200), None)).collect();
        self.healthy().await.txn(Txn::new().and_then(puts)).await.unwrap();
    }

    pub fn database(&self, node: &str) -> PathBuf {
        self.members[node].data.join("member/snap/db")
    }

    /// Waits for the comparison of hashes that each coordinator makes when it starts.
    pub async fn compared(&self) {
        // The release takes no hashes.
        for name in self.coordinators.keys().filter(|_| self.setup.build == Build::Current) {
            let has_compared = async || self.metric(name, "muster_hashes_compared_timestamp_seconds").await > Some(0.0);
            until(&format!("{name} has compared the members"), has_compared).await;
        }
    }

    /// As a failing disk does, and whether or not the member runs.
    pub async fn zero_a_page(&self, node: &str) {
        // Hashing would crash a member with a zeroed page.
        self.compared().await;
        let has = |bytes: &[u8], text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        let committed = async || fs::read(self.database(node)).ok().filter(|bytes| has(bytes, "after-the-victim-59"));
        let bytes = eventually("the member has committed the keys", committed).await;
        let file = File::options().write(true).open(self.database(node)).unwrap();
        // Only one of them is in use, and the rest are its earlier copies.
        for (number, _) in bytes.chunks(PAGE).enumerate().filter(|(_, page)| has(page, VICTIM)) {
            file.write_all_at(&[0; PAGE], (number * PAGE) as u64).unwrap();
        }
    }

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
