//! What a watch of a few objects has shown.

use std::collections::BTreeMap;

use kube::{ResourceExt, runtime::watcher::Event};

use super::currency::Currency;
use crate::kubernetes::Update;

/// `T` is what is kept of each object.
#[derive(Default)]
pub(super) struct Watched<T> {
    /// By name.
    pub objects: BTreeMap<String, T>,
    pub currency: Currency,
    relisting: BTreeMap<String, T>,
}

impl<T> Watched<T> {
    pub fn take<K: ResourceExt>(&mut self, update: Update<K>, read: impl Fn(&K) -> T) {
        match update {
            Update::Lost(why) => self.currency.lose(why),
            Update::Event(Event::Init) => self.relisting.clear(),
            Update::Event(Event::InitApply(object)) => drop(self.relisting.insert(object.name_any(), read(&object))),
            Update::Event(Event::InitDone) => {
                self.objects = std::mem::take(&mut self.relisting);
                self.currency.regain();
            }
            Update::Event(Event::Apply(object)) => drop(self.objects.insert(object.name_any(), read(&object))),
            Update::Event(Event::Delete(object)) => drop(self.objects.remove(&object.name_any())),
        }
    }
}
