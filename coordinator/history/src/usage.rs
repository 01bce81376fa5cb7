//! `top`: what fills etcd, and what writes to it most.

use std::{cmp::Reverse, collections::HashMap, num::NonZeroU128};

use muster_backup::{At, Moment, Result, Trust, Write, latest::Latest};
use muster_common::text::excerpt;
use serde::{Deserialize, Serialize};

use crate::{
    key::Key,
    source::{Coverage, Source, is_since},
    stored, types,
};

const USUAL_WINDOW_MS: u64 = 60 * 60 * 1000;
/// Names come from outside, so their number is bounded. The rest are counted together.
const MOST_NAMES: usize = 20_000;
const THE_REST: &str = "(others)";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// Keys and bytes are as of its last moment.
    pub coverage: Coverage,
    /// Writes are counted from this time on, in Unix milliseconds.
    pub writes_since: u64,
    /// Each list has the largest first.
    pub types: Vec<Share>,
    pub namespaces: Vec<Share>,
    /// A key counts for the field manager that wrote it last.
    pub writers: Vec<Share>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    /// Empty for no namespace, or for a writer that is not known.
    pub name: String,
    pub keys: u64,
    pub bytes: u64,
    pub writes: u64,
    pub bytes_written: u64,
}

#[derive(Default)]
struct Tally {
    places: HashMap<String, u32>,
    shares: Vec<Share>,
}

impl Usage {
    /// With a namespace, only its objects count.
    pub async fn read(source: &Source, since: Option<At>, namespace: Option<&str>) -> Result<Self> {
        let end: Moment = source.extent().await?.last;
        let since = Some(since.unwrap_or(At::Time(end.time.saturating_sub(USUAL_WINDOW_MS))));
        // A rate must not count the time in a gap, so only the newest stretch is read.
        let stretches = Vec::from_iter(source.recorded(since).await?.pop());
        let (mut coverage, mut latest) = (Coverage::of(&stretches)?, Latest::new(&source.scratch)?);
        let (mut tallies, mut first_counted): ([Tally; 3], Option<u64>) = Default::default();
        for stretch in &stretches {
            let mut writes = source.open(stretch, Trust::Structure).await?;
            coverage.last = writes.last;
            let read = writes.each(|write| {
                let key = Key::parse(write.key);
                if namespace.is_some_and(|own| key.is_none_or(|key| key.namespace != own)) {
                    return Ok(());
                }
                let places = places_of(&mut tallies, key, write)?;
                if write.time.is_some() && is_since(since, write.revision, write.time) {
                    first_counted = first_counted.or(write.time);
                    each_share(&mut tallies, places, |share| {
                        (share.writes, share.bytes_written) = (share.writes + 1, share.bytes_written + write.bytes());
                    });
                }
                Ok(latest.set(write.key, pack(places, write.bytes()).filter(|_| !write.is_deletion))?)
            });
            read.map_err(|error| source.blame(stretch, error))?;
        }
        for part in latest.parts() {
            for (places, bytes) in part?.into_values().map(unpack) {
                each_share(&mut tallies, places, |share| {
                    (share.keys, share.bytes) = (share.keys + 1, share.bytes + bytes)
                });
            }
        }
        let began = if let Some(At::Time(time)) = since { time } else { first_counted.unwrap_or(coverage.last.time) };
        let [mut types, namespaces, writers] = tallies.map(Tally::finish);
        types.iter_mut().filter(|it| !it.name.ends_with('*')).for_each(|it| it.name = types::full_name(&it.name));
        Ok(Self {
            writes_since: began.max(coverage.first.time).min(coverage.last.time),
            coverage,
            types,
            namespaces,
            writers,
        })
    }
}

/// The places of a write's type, namespace and writer in their tallies.
fn places_of([types, namespaces, writers]: &mut [Tally; 3], key: Option<Key>, write: &Write) -> Result<[u32; 3]> {
    let Some(key) = key else {
        // Keys that are no objects go by their first folder, or by their first two if they begin with a slash.
        let ends = write.key.iter().enumerate().filter(|(at, byte)| **byte == b'/' && *at > 0).map(|(at, _)| at + 1);
        let end = ends.take(1 + usize::from(write.key.starts_with(b"/"))).last().unwrap_or(0);
        let prefix = excerpt(&String::from_utf8_lossy(&write.key[..end]), 100) + "*";
        return Ok([types.place(&prefix), namespaces.place(""), writers.place("")]);
    };
    let metadata = stored::metadata(&write.decode()?.value).unwrap_or_default();
    let writer = metadata.managed_fields.iter().max_by_key(|entry| entry.time).map_or("", |entry| &entry.manager);
    Ok([types.place(key.folder), namespaces.place(key.namespace), writers.place(writer)])
}

fn each_share(tallies: &mut [Tally; 3], places: [u32; 3], change: impl Fn(&mut Share)) {
    tallies.iter_mut().zip(places).for_each(|(tally, place)| change(&mut tally.shares[place as usize]));
}

fn pack(places: [u32; 3], bytes: u64) -> Option<NonZeroU128> {
    NonZeroU128::new(places.into_iter().fold(u128::from(bytes as u32), |all, place| all << 32 | u128::from(place)))
}

fn unpack(packed: NonZeroU128) -> ([u32; 3], u64) {
    ([64, 32, 0].map(|shift| (packed.get() >> shift) as u32), (packed.get() >> 96) as u64)
}

impl Tally {
    fn place(&mut self, name: &str) -> u32 {
        if let Some(&place) = self.places.get(name) {
            return place;
        }
        let name = if self.shares.len() < MOST_NAMES { name } else { THE_REST };
        *self.places.entry(name.to_owned()).or_insert_with(|| {
            self.shares.push(Share { name: name.to_owned(), ..Share::default() });
            self.shares.len() as u32 - 1
        })
    }

    fn finish(mut self) -> Vec<Share> {
        self.shares.retain(|share| share.keys + share.writes > 0);
        self.shares.sort_by_key(|share| Reverse((share.bytes, share.writes)));
        self.shares
    }
}
