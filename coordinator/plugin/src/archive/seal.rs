//! From etcd's stream to a file: checked, and encrypted if that is wanted.

use std::{fs::File, io::Write};

use age::{Encryptor, Recipient};
use anyhow::{Context, anyhow};
use muster_common::text::tidy;

use super::checksum::{Hashed, Trailer};
use crate::failure::{Exit, Failure, Result};

pub struct Recipients(Vec<Box<dyn Recipient + Send>>);

impl Recipients {
    /// The error never quotes the value, which may be the secret key by mistake.
    pub fn parse(typed: &[String]) -> Result<Self> {
        let one = |typed: &String| -> Option<Box<dyn Recipient + Send>> {
            let key = tidy(typed);
            #[expect(deprecated, reason = "it is the kind of key that age-keygen makes")]
            let classic = key.parse::<age::x25519::Recipient>().ok().map(|key| Box::new(key) as _);
            classic.or_else(|| key.parse::<age::pq::Recipient>().ok().map(|key| Box::new(key) as _))
        };
        let all = typed.iter().map(one).collect::<Option<_>>();
        all.map(Self).ok_or_else(|| {
            Failure::new(
                Exit::Usage,
                "--encrypt-to takes an age public key, which begins age1; `age-keygen -y FILE` prints it",
            )
        })
    }

    pub fn encrypt(&self) -> bool {
        !self.0.is_empty()
    }
}

/// Returns the SHA-256 of the file, once it is on the disk and etcd's own hash has been found right.
pub fn pack(pieces: impl Iterator<Item = Vec<u8>>, recipients: &Recipients, file: &File) -> anyhow::Result<String> {
    let copy = |to: &mut dyn Write| -> anyhow::Result<String> {
        let mut trailer = Trailer::new();
        for piece in pieces {
            trailer.take(&piece);
            to.write_all(&piece)?;
        }
        trailer.finish().ok_or_else(|| anyhow!("what arrived does not match etcd's own hash"))
    };
    let sha256 = if recipients.encrypt() {
        let encryptor = Encryptor::with_recipients(recipients.0.iter().map(|one| one.as_ref() as _));
        let mut sealed = encryptor.context("cannot use --encrypt-to")?.wrap_output(Hashed::new(file))?;
        copy(&mut sealed)?;
        sealed.finish()?.finish().1
    } else {
        copy(&mut &*file)?
    };
    file.sync_all()?;
    Ok(sha256)
}
