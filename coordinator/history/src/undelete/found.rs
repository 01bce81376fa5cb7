//! Gathers from a backup an object, and all that goes when it is deleted.

use std::collections::{BTreeMap, BTreeSet};

use muster_backup::{
    At, Error, Moment, Result, Write, Writes,
    object::{self, TypeMeta},
};
use muster_common::names::ClusterId;
use serde::{Deserialize, Serialize};

use super::{
    moment::{self, Cut},
    why_never,
};
use crate::{
    key::Key,
    selection::Selection,
    source::Source,
    stored::{self, Owner},
    summary::{Detail, Summary},
    types,
};

/// All of it is held in memory, in the recorder's Pod too.
const MOST_BYTES: usize = 128 << 20;
/// The garbage collector has usually deleted an object's dependents within this long.
const COLLECTED_IN_MS: u64 = 60_000;
const MOST_UNREADABLE: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Found {
    /// The key of the object that was asked for.
    pub root: String,
    /// The objects are as they were at this revision.
    pub revision: i64,
    /// When the deletion began, in Unix milliseconds, if that is in the log.
    pub deleted_at: Option<u64>,
    /// Whether the backup has the deletion at all.
    pub is_before_deletion: bool,
    /// Whether the root's key is in use again at `end`.
    pub is_in_use_again: bool,
    /// The end of the stretch that has it.
    pub end: Option<Moment>,
    pub objects: BTreeMap<String, Object>,
    /// The keys of their owners that are not among them, by UID.
    pub other_owners: BTreeMap<String, String>,
    /// How many objects of each type are left for controllers to make again.
    pub left_to_controllers: BTreeMap<String, u64>,
    /// The keys of encrypted objects that were deleted just after it. Their owners cannot be read.
    pub perhaps_dependents: Vec<String>,
    pub cluster: Option<ClusterId>,
    pub kubernetes_uid: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Object {
    #[serde(with = "in_base64")]
    pub value: Vec<u8>,
    pub summary: Summary,
}

/// What decides whether an object goes with another.
struct Relative {
    uid: String,
    owners: Vec<Owner>,
    is_remade: bool,
}

impl Found {
    pub async fn gather(source: &Source, selection: &Selection, at: Option<At>) -> Result<Self> {
        let (cut, stretch, mut writes) = moment::find(source, selection, at).await?;
        let Cut { key: root, revision, deleted_at, is_before_deletion, is_in_use_again } = cut;
        let (end, cluster) = (Some(writes.last), stretch.cluster());
        let mut found =
            Self { root, revision, deleted_at, is_before_deletion, is_in_use_again, end, cluster, ..Self::default() };
        let family = found.relatives(&mut writes).map(|relatives| found.family_among(relatives));
        family.and_then(|family| found.load(&family, &mut writes)).map_err(|error| source.blame(&stretch, error))?;
        found.leave_endpoints_to_their_controller();
        let root = Key::of(&found.root);
        let has_controller = found.objects.get(&found.root).is_some_and(|it| it.summary.controller().is_some());
        match why_never(root, has_controller) {
            Some(why) => Err(Error::Refused(format!("muster does not undelete {root}, because {why}"))),
            None => Ok(found),
        }
    }

    /// The root, its contents, and every object that has an owner and could be its dependent, as they were at the cut.
    fn relatives(&self, writes: &mut Writes) -> Result<BTreeMap<String, Relative>> {
        let (root, mut relatives) = (Key::of(&self.root), BTreeMap::<String, Relative>::new());
        // An object can own others only in its own namespace.
        let is_near = |key: &Key| {
            [key.namespace, ""].contains(&root.namespace) && (!types::is_chatter(key.folder) || *key == root)
        };
        writes.each(|write| {
            let Some(key) = Key::parse(write.key).filter(|key| write.revision <= self.revision && is_near(key)) else {
                return Ok(());
            };
            let metadata = stored::metadata(&write.decode()?.value).unwrap_or_default();
            let is_related = key == root || root.contains(key) || !metadata.owner_references.is_empty();
            // What was terminating already had been deleted by someone else, for another reason.
            if write.is_deletion || metadata.is_terminating() || !is_related {
                relatives.remove(&*String::from_utf8_lossy(write.key));
            } else {
                let is_remade = key != root && types::is_remade(key.folder, metadata.has_controller());
                relatives.insert(
                    key.in_etcd(),
                    Relative { uid: metadata.uid, owners: metadata.owner_references, is_remade },
                );
            }
            Ok(())
        })?;
        Ok(relatives)
    }

    /// Keeps the root, its contents and their dependents at any depth, less what a controller makes again.
    fn family_among(&mut self, mut relatives: BTreeMap<String, Relative>) -> BTreeMap<String, Relative> {
        let root = self.root.clone();
        let is_seed = |key: &String, _: &mut Relative| *key == root || Key::of(&root).contains(Key::of(key));
        let mut family = BTreeMap::from_iter(relatives.extract_if(.., is_seed));
        loop {
            let uids = BTreeSet::from_iter(family.values().map(|member| member.uid.clone()));
            let count = family.len();
            family.extend(relatives.extract_if(.., |_, it| it.owners.iter().any(|owner| uids.contains(&owner.uid))));
            if family.len() == count {
                break;
            }
        }
        // What only a Pod owns, such as its ephemeral claim, is made again with that Pod.
        let remade = BTreeSet::from_iter(family.values().filter(|it| it.is_remade).map(|it| it.uid.clone()));
        let goes_with_remade =
            |it: &Relative| !it.owners.is_empty() && it.owners.iter().all(|owner| remade.contains(&owner.uid));
        for (key, _) in family.extract_if(.., |_, member| member.is_remade || goes_with_remade(member)) {
            self.leave_to_controller(&key);
        }
        family
    }

    fn load(&mut self, family: &BTreeMap<String, Relative>, writes: &mut Writes) -> Result<()> {
        let uids = BTreeSet::from_iter(family.values().map(|member| &member.uid));
        let others = family.values().flat_map(|member| &member.owners).filter(|owner| !uids.contains(&owner.uid));
        let names_of_others = BTreeSet::from_iter(others.map(|owner| owner.name.as_str()));
        let (root, mut bytes, mut unreadable) = (self.root.clone(), 0_usize, BTreeSet::<String>::new());
        writes.each(|write| {
            let (Some(key), name) = (Key::parse(write.key), String::from_utf8_lossy(write.key)) else { return Ok(()) };
            let is_before_cut = write.revision <= self.revision && !write.is_deletion;
            if family.contains_key(&*name) {
                bytes = bytes.saturating_add_signed(self.take(key, write)?);
            } else if is_before_cut && names_of_others.contains(key.name) {
                let uid = stored::metadata(&write.decode()?.value).map(|metadata| metadata.uid);
                self.other_owners.extend(uid.map(|uid| (uid, key.in_etcd())));
            } else if !key.namespace.is_empty() && key.namespace == Key::of(&root).namespace {
                if is_before_cut && !stored::encryption(&write.decode()?.value).is_empty() {
                    unreadable.insert(key.in_etcd());
                } else if self.is_just_after_deletion(write) && self.perhaps_dependents.len() < MOST_UNREADABLE {
                    self.perhaps_dependents.extend(unreadable.take(&*name));
                }
            }
            if is_before_cut && name == object::KUBE_SYSTEM {
                self.kubernetes_uid = object::uid(&write.decode()?.value);
            }
            match bytes > MOST_BYTES {
                true => Err(Error::Refused(format!(
                    "{} and what went with it are over {} MiB, which is the most that one undelete takes. Create it anew, and \
                     undelete what was in it one object at a time",
                    Key::of(&root),
                    MOST_BYTES >> 20
                ))),
                false => Ok(()),
            }
        })
    }

    /// Keeps a version of one of the family if it is the one to put back. Returns by how many bytes they have grown.
    fn take(&mut self, key: Key, write: &Write) -> Result<isize> {
        let is_after_cut = write.revision > self.revision;
        if write.is_deletion || (is_after_cut && key.folder != types::JOBS) {
            return Ok(0);
        }
        let value = write.decode()?.value;
        let (summary, name, bytes) = (Summary::of(key, &value), key.in_etcd(), value.len().cast_signed());
        // A Job can finish while its Namespace is terminating. As it was at the cut, it would run a second time.
        let has_succeeded_since = matches!(summary.detail, Detail::Job { has_succeeded: true, .. })
            && !summary.is_terminating()
            && self.objects.get(&name).is_some_and(|earlier| earlier.summary.uid == summary.uid);
        if is_after_cut && !has_succeeded_since {
            return Ok(0);
        }
        Ok(bytes - self.objects.insert(name, Object { value, summary }).map_or(0, |old| old.value.len().cast_signed()))
    }

    fn is_just_after_deletion(&self, write: &Write) -> bool {
        let is_soon =
            self.deleted_at.zip(write.time).is_some_and(|(began, time)| time < began.saturating_add(COLLECTED_IN_MS));
        write.is_deletion && write.revision > self.revision && is_soon
    }

    /// The Endpoints of a Service with a selector list Pods that have gone, whose addresses others may have by now.
    fn leave_endpoints_to_their_controller(&mut self) {
        let selects = |object: &Object| matches!(object.summary.detail, Detail::Service { has_selector: true, .. });
        let services = self.objects.iter().filter(|(_, object)| selects(object));
        for key in Vec::from_iter(services.map(|(key, _)| Key { folder: types::ENDPOINTS, ..Key::of(key) }.in_etcd())) {
            if self.objects.remove(&key).is_some() {
                self.leave_to_controller(&key);
            }
        }
    }

    fn leave_to_controller(&mut self, key: &str) {
        *self.left_to_controllers.entry(Key::of(key).type_name()).or_default() += 1;
    }
}

impl Object {
    /// `None` if the API has encrypted it.
    pub fn api_version_and_kind(&self) -> Option<(String, String)> {
        let TypeMeta { api_version, kind } = object::type_meta(&self.value).or_else(|| stored::json(&self.value))?;
        Some((api_version, kind))
    }
}

/// It leaves the value out, which may be a Secret.
impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.summary.fmt(f)
    }
}

mod in_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
