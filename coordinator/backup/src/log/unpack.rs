//! Decrypts and decompresses frames ahead of their reader, on other cores. That is most of the work of reading a log.

use std::{
    sync::mpsc::{SyncSender, sync_channel},
    thread,
};

use super::frame::Frame;
use crate::{encryption::Identities, error::Result};

/// A helper passes on this much at a time. Waking the reader for each small frame would cost more than the frame.
const PARCEL_BYTES: usize = 256 << 10;

/// What [`Frame::records`] gives.
pub type Unpacked = Result<Vec<u8>>;

/// Gives `read` each frame's records, in order. With no helpers, the calling thread does the work.
pub fn in_order<T>(
    frames: &[Frame],
    identities: Option<&Identities>,
    helpers: usize,
    read: impl FnOnce(&mut dyn Iterator<Item = Unpacked>) -> T,
) -> T {
    if helpers == 0 {
        return read(&mut frames.iter().map(|frame| frame.records(identities)));
    }
    thread::scope(|scope| {
        let start = |first: usize| {
            let (to_reader, parcels) = sync_channel(1);
            scope.spawn(move || help(frames.iter().skip(first).step_by(helpers), identities, &to_reader));
            parcels.into_iter().flatten()
        };
        let mut queues = Vec::from_iter((0..helpers).map(start));
        read(&mut (0..frames.len()).map_while(|at| queues[at % helpers].next()))
    })
}

fn help<'a>(
    frames: impl Iterator<Item = &'a Frame>,
    identities: Option<&Identities>,
    to_reader: &SyncSender<Vec<Unpacked>>,
) -> Option<()> {
    let (mut parcel, mut bytes): (Vec<Unpacked>, usize) = Default::default();
    for records in frames.map(|frame| frame.records(identities)) {
        bytes += records.as_ref().map_or(0, Vec::len);
        parcel.push(records);
        if bytes >= PARCEL_BYTES {
            bytes = 0;
            to_reader.send(std::mem::take(&mut parcel)).ok()?;
        }
    }
    to_reader.send(parcel).ok()
}
