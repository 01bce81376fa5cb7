//! A snapshot on its way to a bucket, in parts. It can be encrypted as it goes, so that no second copy is on the disk.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    sync::Arc,
};

use age::stream::StreamWriter;
use anyhow::ensure;
use parking_lot::Mutex;

use crate::{checksum::Hashed, encryption::Recipients, sidecar::Sidecar};

/// S3 takes up to 10,000 parts, of at least 5 MiB. Some providers want all but the last to be of one size.
const PART: usize = 6 << 20;
const PIECE: u64 = 64 << 10;

pub struct Outgoing {
    file: File,
    sidecar: Sidecar,
    encrypting: Option<Encrypting>,
}

struct Encrypting {
    /// `None` once the whole file has been read.
    writer: Option<StreamWriter<Ready>>,
    ready: Ready,
    read: Hashed<io::Sink>,
    sent: Hashed<io::Sink>,
    sent_bytes: u64,
}

/// What has been encrypted and not yet sent.
#[derive(Clone, Default)]
struct Ready(Arc<Mutex<Vec<u8>>>);

impl Outgoing {
    /// With no recipients the file is sent as it is.
    pub fn new(mut file: File, sidecar: Sidecar, recipients: &Recipients) -> anyhow::Result<Self> {
        file.rewind()?;
        let encrypting = || {
            let (ready, read, sent) = (Ready::default(), Hashed::new(io::sink()), Hashed::new(io::sink()));
            anyhow::Ok(Encrypting { writer: Some(recipients.wrap(ready.clone())?.0), ready, read, sent, sent_bytes: 0 })
        };
        let encrypting = (recipients.encrypt() && !sidecar.encrypted).then(encrypting).transpose()?;
        Ok(Self { file, sidecar, encrypting })
    }

    /// Empty at the end.
    pub fn next_part(&mut self) -> io::Result<Vec<u8>> {
        let Some(Encrypting { writer, ready, read, sent, sent_bytes }) = &mut self.encrypting else {
            let mut part: Vec<u8> = Vec::with_capacity(PART);
            return (&self.file).take(PART as u64).read_to_end(&mut part).map(|_| part);
        };
        ready.0.lock().reserve_exact(PART + 2 * PIECE as usize);
        while let Some(open) = writer.as_mut().filter(|_| ready.0.lock().len() < PART) {
            let mut piece: Vec<u8> = Vec::with_capacity(PIECE as usize);
            (&self.file).take(PIECE).read_to_end(&mut piece)?;
            read.write_all(&piece)?;
            open.write_all(&piece)?;
            writer.take_if(|_| piece.is_empty()).map(StreamWriter::finish).transpose()?;
        }
        let mut part = std::mem::take(&mut *ready.0.lock());
        *ready.0.lock() = part.split_off(PART.min(part.len()));
        *sent_bytes += part.len() as u64;
        sent.write_all(&part).map(|()| part)
    }

    /// The sidecar of what was sent.
    pub fn finish(self) -> anyhow::Result<Sidecar> {
        let Some(Encrypting { read, sent, sent_bytes, .. }) = self.encrypting else { return Ok(self.sidecar) };
        // The copy gets a hash of its own, which would vouch for damage that the file had suffered on the disk.
        ensure!(read.finish() == self.sidecar.sha256, "it has changed on the disk since it was saved");
        Ok(Sidecar { encrypted: true, sha256: sent.finish(), size_bytes: sent_bytes, ..self.sidecar })
    }
}

impl Write for Ready {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
