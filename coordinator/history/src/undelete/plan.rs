//! Decides, for each object that was found, whether it can go back into etcd as that is now.

use std::collections::BTreeMap;

use super::{
    conflict::Conflict,
    found::{Found, Object},
    live::{Live, Present},
    order::{self, Batch},
};
use crate::{
    key::Key,
    summary::{Detail, Summary},
    types,
};

pub struct Plan<'a> {
    /// By key.
    pub items: BTreeMap<&'a str, Item<'a>>,
    found: &'a Found,
    live: &'a Live,
    /// The keys of the objects and of their owners, by UID.
    keys: BTreeMap<&'a str, &'a str>,
}

pub struct Item<'a> {
    pub object: &'a Object,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    PutBack,
    /// It was never deleted, or an earlier run has put it back.
    Present,
    /// Its controller has made it anew.
    Remade,
    Conflict(Conflict),
}

impl<'a> Plan<'a> {
    pub fn new(found: &'a Found, live: &'a Live) -> Self {
        let own = found.objects.iter().map(|(key, object)| (&object.summary.uid, key));
        let keys = own.chain(&found.other_owners).map(|(uid, key)| (uid.as_str(), key.as_str())).collect();
        let mut plan = Self { items: BTreeMap::new(), found, live, keys };
        for key in order::owners_first(found) {
            let object = &found.objects[key];
            let verdict = match live.objects.get(key) {
                Some(present) => plan.compare(&object.summary, present),
                None => plan.conflict(Key::of(key), &object.summary).map_or(Verdict::PutBack, Verdict::Conflict),
            };
            plan.items.insert(key, Item { object, verdict });
        }
        plan
    }

    /// The conflict of the object that was asked for, if that stops everything. The contents of a Namespace or of a
    /// definition can still go into a new one of the same name.
    pub fn refusal(&self) -> Option<&Conflict> {
        match &self.items.get(self.found.root.as_str())?.verdict {
            Verdict::Conflict(Conflict::NameTaken) if Key::of(&self.found.root).is_container() => None,
            Verdict::Conflict(conflict) => Some(conflict),
            Verdict::Remade => Some(&Conflict::NameTaken),
            Verdict::PutBack | Verdict::Present => None,
        }
    }

    pub fn to_put_back(&self) -> BTreeMap<&'a str, &'a Object> {
        let items = self.items.iter().filter(|(_, item)| item.verdict == Verdict::PutBack && self.refusal().is_none());
        items.map(|(key, item)| (*key, item.object)).collect()
    }

    pub fn conflicts(&self) -> impl Iterator<Item = (&'a str, &Conflict)> {
        self.items.iter().filter_map(|(key, item)| match &item.verdict {
            Verdict::Conflict(conflict) => Some((*key, conflict)),
            _ => None,
        })
    }

    /// The transactions to send next. After them, pause and plan again. See [`order::first_wave`].
    pub fn first_wave(&self, may_write: impl Fn(&str) -> bool) -> Vec<Batch<'a>> {
        let mut objects = self.to_put_back();
        // A verdict may rest on an owner or a container that is going back too, so what needs a barred one stays out.
        for key in order::owners_first(self.found) {
            let is_barred = |other: &str| {
                self.items.get(other).is_some_and(|it| it.verdict == Verdict::PutBack) && !objects.contains_key(other)
            };
            let mut owners =
                self.found.objects[key].summary.owners.iter().filter_map(|it| self.keys.get(it.uid.as_str()));
            if !may_write(key) || Key::of(key).containers().any(|it| is_barred(&it)) || owners.any(|it| is_barred(it)) {
                objects.remove(key);
            }
        }
        order::first_wave(&objects)
    }

    /// Why an object that was to go back is not in etcd. `None` if it is, or if its controller has made it anew.
    pub fn why_absent(&self, key: &str) -> Option<String> {
        match &self.items.get(key)?.verdict {
            Verdict::Present | Verdict::Remade => None,
            Verdict::PutBack => Some("It is missing again. Something may have deleted it once it was back.".to_owned()),
            Verdict::Conflict(conflict) => Some(conflict.to_string()),
        }
    }

    /// What a person should know of the objects that go back.
    pub fn cautions(&self) -> Vec<String> {
        let objects = self.to_put_back();
        let count = |holds: &dyn Fn(Key, &Summary) -> bool| {
            objects.iter().filter(|(key, it)| holds(Key::of(key), &it.summary)).count()
        };
        let is_unfinished = Detail::Job { has_succeeded: false, has_failed: false };
        let cautions = [
            (count(&|_, it| it.detail == is_unfinished), "Jobs that had not finished, and will run again"),
            (
                count(&|key, _| key.folder == types::PODS),
                "Pods with no controller, which start afresh on the same node",
            ),
            (
                count(&|key, _| [types::CLAIMS, types::VOLUMES].contains(&key.folder)),
                "Claims and volumes, which get whatever is on their disks now. muster cannot bring a volume's data back",
            ),
            (
                count(&|key, it| it.uid.is_empty() && key.folder == types::SERVICES),
                "Services that the API has encrypted, so muster cannot check that their addresses are free",
            ),
        ];
        cautions.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}.")).collect()
    }

    fn compare(&self, stored: &Summary, Present { created, summary: present }: &Present) -> Verdict {
        let is_same = match stored.uid.is_empty() || present.uid.is_empty() {
            true => stored.digest == present.digest || *created <= self.found.revision,
            false => stored.uid == present.uid,
        };
        let controller = |summary: &Summary| summary.controller().map(|owner| owner.uid.clone());
        // A new claim does not stand in for the old one, which had the data.
        let is_replaceable = controller(stored).is_some() && !matches!(stored.detail, Detail::BoundClaim { .. });
        match &present.waits_for {
            Some(waits_for) => Verdict::Conflict(Conflict::Terminating(waits_for.clone())),
            None if is_same => Verdict::Present,
            None if is_replaceable && controller(stored) == controller(present) => Verdict::Remade,
            None => Verdict::Conflict(Conflict::NameTaken),
        }
    }

    /// Why an object whose key is free must still stay out.
    fn conflict(&self, key: Key, stored: &Summary) -> Option<Conflict> {
        let in_container = key.containers().find_map(|container| self.conflict_with_container(key, stored, container));
        let seen = self.live.encryptions.get(key.folder).filter(|seen| !seen.is_empty());
        let is_unknown = seen.is_some_and(|seen| !seen.contains(&stored.encryption));
        in_container
            .or_else(|| self.missing_owner(stored).map(|owner| Conflict::NoOwner(owner.to_owned())))
            .or_else(|| is_unknown.then(|| Conflict::UnknownEncryption(stored.encryption.clone())))
            .or_else(|| self.conflict_of_type(stored))
    }

    fn conflict_with_container(&self, key: Key, stored: &Summary, container: String) -> Option<Conflict> {
        match (self.after(&container), &stored.detail) {
            (None, _) => Some(Conflict::NoContainer(container)),
            (Some(it), _) if it.is_terminating() => Some(Conflict::ContainerTerminating(container)),
            (
                Some(Summary { detail: Detail::Definition { versions, is_namespaced }, .. }),
                Detail::CustomResource { version },
            ) if !versions.contains(version) || *is_namespaced == key.namespace.is_empty() => {
                Some(Conflict::NotDefined { definition: container, version: version.clone() })
            }
            _ => None,
        }
    }

    /// The garbage collector deletes an object once all its owners have gone. An owner that the backup cannot read
    /// counts as present, and so does one that has no verdict yet, which happens only in a cycle.
    fn missing_owner(&self, stored: &Summary) -> Option<&'a str> {
        let if_missing = |uid: &String| {
            let key = *self.keys.get(uid.as_str())?;
            let is_undecided = self.found.objects.contains_key(key) && !self.items.contains_key(key);
            let is_there = self.after(key).is_some_and(|owner| owner.uid == *uid && !owner.is_terminating());
            (!is_there && !is_undecided).then_some(key)
        };
        stored.owners.iter().map(|owner| if_missing(&owner.uid)).collect::<Option<Vec<&str>>>()?.pop()
    }

    fn conflict_of_type(&self, stored: &Summary) -> Option<Conflict> {
        match &stored.detail {
            Detail::Service { addresses, .. } => self.live.objects.iter().find_map(|(service, other)| {
                let Detail::Service { addresses: taken, .. } = &other.summary.detail else { return None };
                let address = addresses.intersection(taken).next()?.clone();
                Some(Conflict::AddressTaken { address, service: service.clone() })
            }),
            // The volume still names the claim by its UID, so Kubernetes binds the two again by itself.
            Detail::BoundClaim { volume } => {
                match self.after(volume).filter(|it| !it.is_terminating()).map(|it| &it.detail) {
                    None => Some(Conflict::NoVolume(volume.clone())),
                    Some(Detail::Volume { claim: Some((_, uid)), .. }) if !uid.is_empty() && *uid != stored.uid => {
                        Some(Conflict::VolumeTaken(volume.clone()))
                    }
                    Some(_) => None,
                }
            }
            Detail::Volume { claim: Some((claim, uid)), is_retained: false } => {
                let is_claimed = self.live.summary(claim).is_some_and(|it| it.uid == *uid && !it.is_terminating());
                (!is_claimed && !uid.is_empty()).then(|| Conflict::WouldBeReclaimed(claim.clone()))
            }
            _ => None,
        }
    }

    /// What a key will hold once the objects that have a verdict so far are back.
    fn after(&self, key: &str) -> Option<&'a Summary> {
        let coming = self.items.get(key).filter(|item| item.verdict == Verdict::PutBack);
        coming.map(|item| &item.object.summary).or(self.live.summary(key))
    }
}
