//! The order in which objects go back. Controllers act on each one at once, and a run can be killed after any write.

use std::collections::BTreeMap;

use super::found::{Found, Object};
use crate::{key::Key, types};

/// By default etcd takes 128 operations and 1.5 MiB in one request.
const MOST_KEYS: usize = 100;
const MOST_BYTES: usize = 1 << 20;
/// Owner references can form a cycle.
const DEEPEST: usize = 16;
const WORKLOADS: [&str; 8] =
    ["controllers", "cronjobs", "daemonsets", "deployments", types::JOBS, types::PODS, "replicasets", "statefulsets"];

/// The keys of one transaction.
pub type Batch<'a> = Vec<&'a str>;

/// Whatever starts work comes after all that the work uses. A StatefulSet would otherwise make a new, empty claim, and
/// a Pod could run before its NetworkPolicy was back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Container,
    /// A controller makes these two in every new Namespace, so they go back in the same transaction as it.
    MadeWithNamespace,
    /// A token's Secret is deleted if its ServiceAccount is missing.
    Account,
    Passive,
    CustomResource,
    Workload,
}

/// Where an object stands among the others.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// How many owners are above it.
    depth: usize,
    /// The lowest key among the objects that it is tied to by ownership.
    family: &'a str,
    /// The latest stage in that family.
    stage: Stage,
}

impl Stage {
    fn of(key: Key) -> Self {
        match (key.folder, key.name) {
            _ if key.is_container() => Self::Container,
            ("serviceaccounts", "default") | ("configmaps", "kube-root-ca.crt") => Self::MadeWithNamespace,
            ("serviceaccounts", _) => Self::Account,
            (folder, _) if WORKLOADS.contains(&folder) => Self::Workload,
            (folder, _) if types::is_custom(folder) => Self::CustomResource,
            _ => Self::Passive,
        }
    }
}

/// Every key, with containers before their contents and owners before their dependents.
pub fn owners_first(found: &Found) -> Vec<&str> {
    let mut places =
        Vec::from_iter(places(&found.objects.iter().map(|(key, object)| (key.as_str(), object)).collect()));
    places.sort_by_key(|(key, place)| (place.depth, Stage::of(Key::of(key))));
    places.into_iter().map(|(key, _)| key).collect()
}

/// The transactions that can be sent with no pause between them.
///
/// An owner and its dependents share a transaction, or its controller would make them anew before they were back. Their
/// own dependents wait for the next wave. The garbage collector remembers the owner as deleted, and if it hears of an
/// object's dependent before the object itself, it checks that object against this memory, and deletes it.
pub fn first_wave<'a>(objects: &BTreeMap<&'a str, &'a Object>) -> Vec<Batch<'a>> {
    let mut places = Vec::from_iter(places(objects));
    // A claim does not wait, because its StatefulSet would make an empty one meanwhile.
    let wave =
        |key: &str, place: &Place| place.depth.saturating_sub(1 + usize::from(Key::of(key).folder == types::CLAIMS));
    let first = places.iter().map(|(key, place)| wave(key, place)).min();
    places.retain(|(key, place)| Some(wave(key, place)) == first);
    places.sort_by_key(|(_, place)| (place.stage, place.family, place.depth));
    let fits = |keys: &Batch| {
        keys.len() <= MOST_KEYS
            && keys.iter().map(|key| key.len() * 2 + objects[key].value.len()).sum::<usize>() <= MOST_BYTES
    };
    let mut batches: Vec<Batch> = Vec::new();
    for family in places.chunk_by(|(_, one), (_, other)| one.family == other.family) {
        let keys: Batch = family.iter().map(|(key, _)| *key).collect();
        for part in keys.chunks(if fits(&keys) { MOST_KEYS } else { 1 }) {
            match batches.last_mut().filter(|last| fits(&[last, part].concat())) {
                Some(last) => last.extend(part),
                None => batches.push(part.to_vec()),
            }
        }
    }
    batches
}

fn places<'a>(objects: &BTreeMap<&'a str, &'a Object>) -> BTreeMap<&'a str, Place<'a>> {
    let by_uid = BTreeMap::from_iter(objects.iter().map(|(key, object)| (&object.summary.uid, *key)));
    let owners_of =
        |object: &'a Object| object.summary.owners.iter().filter_map(|owner| by_uid.get(&owner.uid).copied());
    let ties = Vec::from_iter(objects.iter().flat_map(|(key, object)| owners_of(object).map(|owner| (owner, *key))));
    let alone = |key: &&'a str| (*key, Place { depth: 0, family: key, stage: Stage::of(Key::of(key)) });
    let mut places = BTreeMap::from_iter(objects.keys().map(alone));
    for &(owner, dependent) in (0..DEEPEST).flat_map(|_| &ties) {
        let (above, below) = (places[owner], places[dependent]);
        let depth = below.depth.max(above.depth + 1).min(DEEPEST);
        // A container keeps its place at the very start, whatever it owns.
        if Key::of(owner).is_container() {
            places.insert(dependent, Place { depth, ..below });
            continue;
        }
        let (family, stage) = (above.family.min(below.family), above.stage.max(below.stage));
        places.extend([(owner, Place { family, stage, ..above }), (dependent, Place { depth, family, stage })]);
    }
    places
}
