//! Encrypting with age, and opening what it has encrypted.

use std::{
    collections::HashSet,
    io::{BufRead, Write},
    path::Path,
    sync::OnceLock,
};

use age::{
    DecryptError, Decryptor, EncryptError, Encryptor, Identity, IdentityFile, Recipient,
    secrecy::ExposeSecret,
    stream::{StreamReader, StreamWriter},
};
use age_core::format::{FileKey, Stanza};
use anyhow::Context;
use muster_common::{files, text};

use crate::error::{Error, Result};

pub const IDENTITY_IS_NEEDED: &str = "it is encrypted; give --identity the file with its age key";

pub const MAGIC: &[u8] = b"age-encryption.org/";

#[derive(Default)]
pub struct Recipients {
    keys: Vec<Box<dyn Recipient + Send + Sync>>,
    fingerprint: u32,
}

pub struct Identities(Vec<Box<dyn Identity + Send + Sync>>);

/// The key of one file, kept while that file is being saved. A save has only public keys, and must still read its own
/// file back. This way no copy of the snapshot is ever on the disk in the clear.
#[derive(Default)]
struct KeptKey(OnceLock<FileKey>);

/// A recipient that also copies the file's key into `kept` when it wraps that key.
struct Keeping<'a> {
    recipient: &'a dyn Recipient,
    kept: &'a KeptKey,
}

impl Recipients {
    /// The error never quotes the value, which may be the secret key by mistake.
    pub fn parse(typed: &[String]) -> Result<Self> {
        let one = |typed: &String| -> Option<Box<dyn Recipient + Send + Sync>> {
            let key = text::tidy(typed);
            #[expect(deprecated, reason = "it is the kind of key that age-keygen makes")]
            let classic = key.parse::<age::x25519::Recipient>().ok().map(|key| Box::new(key) as _);
            classic.or_else(|| key.parse::<age::pq::Recipient>().ok().map(|key| Box::new(key) as _))
        };
        let refusal = "--encrypt-to takes an age public key, which begins age1; `age-keygen -y FILE` prints it";
        let keys = typed.iter().map(one).collect::<Option<_>>().ok_or_else(|| Error::Usage(refusal.to_owned()))?;
        let checksums = typed.iter().map(|typed| crc32c::crc32c(text::tidy(typed).as_bytes()));
        Ok(Self { keys, fingerprint: checksums.fold(0, u32::wrapping_add) })
    }

    /// It changes when the keys do, whatever their order.
    pub fn fingerprint(&self) -> u32 {
        self.fingerprint
    }

    pub fn encrypt(&self) -> bool {
        !self.keys.is_empty()
    }

    pub(crate) fn seal(&self, bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (mut sealed, _) = self.wrap(Vec::new())?;
        sealed.write_all(bytes)?;
        Ok(sealed.finish()?)
    }

    /// Returns an encrypting writer, and an identity that decrypts only this one file.
    pub(crate) fn wrap<W: Write>(&self, output: W) -> anyhow::Result<(StreamWriter<W>, Identities)> {
        let kept = KeptKey::default();
        let keeping: Vec<Keeping> =
            self.keys.iter().map(|one| Keeping { recipient: one.as_ref(), kept: &kept }).collect();
        let encryptor = Encryptor::with_recipients(keeping.iter().map(|one| one as _));
        Ok((encryptor.context("cannot use --encrypt-to")?.wrap_output(output)?, Identities(vec![Box::new(kept)])))
    }
}

impl Identities {
    pub(crate) fn needed() -> Error {
        Error::Usage(IDENTITY_IS_NEEDED.into())
    }

    pub fn read(path: Option<&Path>) -> Result<Self> {
        let path = path.ok_or_else(Self::needed)?;
        if text::has_age_key(&path.to_string_lossy()) {
            return Err(Error::Usage(
                "--identity takes the name of a file, and was given the key itself. Save the key in a file, and take it \
                 out of your shell's history"
                    .into(),
            ));
        }
        let file = files::read(path)
            .map_err(|error| Error::Usage(format!("cannot read --identity {}: {error}", path.display())))?;
        let lines: Vec<&str> = file.lines().map(text::tidy).collect();
        let found =
            IdentityFile::from_buffer(lines.join("\n").as_bytes()).ok().and_then(|file| file.into_identities().ok());
        found.filter(|found| !found.is_empty()).map(Self).ok_or_else(|| {
            Error::Usage(format!(
                "--identity {} must have only comments and lines that begin AGE-SECRET-KEY-",
                path.display()
            ))
        })
    }

    /// The reader can seek if `stored` can.
    pub fn decrypt<R: BufRead>(&self, stored: R) -> Result<StreamReader<R>> {
        let opened =
            Decryptor::new_buffered(stored).and_then(|file| file.decrypt(self.0.iter().map(|one| one.as_ref() as _)));
        opened.map_err(|error| match error {
            DecryptError::NoMatchingKeys => Error::Usage("it was encrypted to another key than --identity has".into()),
            DecryptError::Io(error) => Error::unreadable(error),
            other => Error::Damaged(other.to_string()),
        })
    }
}

impl Recipient for Keeping<'_> {
    fn wrap_file_key(&self, key: &FileKey) -> std::result::Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        self.kept.0.get_or_init(|| copy(key));
        self.recipient.wrap_file_key(key)
    }
}

impl Identity for KeptKey {
    fn unwrap_stanza(&self, _: &Stanza) -> Option<std::result::Result<FileKey, DecryptError>> {
        self.0.get().map(|key| Ok(copy(key)))
    }
}

fn copy(key: &FileKey) -> FileKey {
    FileKey::new(Box::new(*key.expose_secret()))
}
