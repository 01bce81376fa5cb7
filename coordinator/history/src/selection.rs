//! Which objects a person means, from a type as kubectl takes it, a name and a namespace.

use std::{collections::BTreeSet, str::FromStr};

use muster_backup::{Error, Result, Write};
use muster_common::{Invalid, text::tidy};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::{
    key::{Key, escaped},
    stored::{self, Definition},
    types::{self, BUILT_IN},
};

const LONGEST_TARGET: usize = 2000;
const MOST_HINTS: usize = 100;

/// `TYPE[/NAME]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    resource: String,
    /// Empty if none was typed.
    group: String,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub target: Option<Target>,
    /// `None` is every namespace.
    pub namespace: Option<String>,
}

/// Works out a target's type while a backup is read. Short names come from the backup's own definitions, so they work
/// with the API down, and for a definition that has been deleted.
pub(crate) struct Matcher<'a> {
    selection: &'a Selection,
    built_in: Option<&'static str>,
    /// The other folders that the type could mean.
    found: BTreeSet<String>,
    /// Keys that have the name, in another namespace.
    elsewhere: BTreeSet<String>,
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(typed: &str) -> std::result::Result<Self, Invalid> {
        let text = tidy(typed);
        let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
        let is_type = !kind.is_empty() && kind.bytes().all(|c| c.is_ascii_alphanumeric() || b"-.".contains(&c));
        if !is_type || text.len() > LONGEST_TARGET || name.is_some_and(|name| name.is_empty() || name.contains('/')) {
            return Err(Invalid::new(
                "object",
                typed,
                "write one TYPE/NAME, such as deploy/web, with its namespace in -n",
            ));
        }
        let kind = kind.to_ascii_lowercase();
        let (resource, rest) = kind.split_once('.').unwrap_or((&kind, ""));
        // kubectl also takes RESOURCE.VERSION.GROUP.
        let (first, after) = rest.split_once('.').unwrap_or((rest, ""));
        let is_version = first.strip_prefix('v').is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()));
        Ok(Self {
            resource: resource.to_owned(),
            group: if is_version { after } else { rest }.to_owned(),
            name: name.map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned()),
        })
    }
}

impl Target {
    fn fits_group(&self, group: &str) -> bool {
        self.group.is_empty()
            || group.strip_prefix(&self.group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    fn fits(&self, plural: &str, group: &str) -> bool {
        let ending = plural.strip_prefix(&self.resource);
        let ends_in_y = self.resource.strip_suffix('y').is_some_and(|stem| plural.strip_prefix(stem) == Some("ies"));
        (matches!(ending, Some("" | "s" | "es")) || ends_in_y) && self.fits_group(group)
    }

    fn built_in(&self) -> Option<&'static str> {
        let is_meant = |known: &&types::BuiltIn| {
            let is_named = [known.singular, known.short].contains(&self.resource.as_str());
            // Events are served under two groups, and stored once.
            let group = if known.folder == types::EVENTS { "events.k8s.io" } else { known.group };
            (is_named && self.fits_group(group)) || self.fits(known.plural, group)
        };
        BUILT_IN.iter().find(is_meant).map(|known| known.folder)
    }
}

impl Selection {
    pub fn name(&self) -> Option<&str> {
        self.target.as_ref()?.name.as_deref()
    }
}

impl<'a> Matcher<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let built_in = selection.target.as_ref().and_then(Target::built_in);
        Self { selection, built_in, found: BTreeSet::new(), elsewhere: BTreeSet::new() }
    }

    /// Whether the type can only be learnt from the backup.
    pub fn is_learning(&self) -> bool {
        self.selection.target.is_some() && self.built_in.is_none()
    }

    /// Call for each write. Returns whether its object may be meant. The type is certain only in [`Self::folder`].
    pub fn see(&mut self, key: Key, write: &Write) -> Result<bool> {
        if let Some(target) = self.selection.target.as_ref().filter(|_| self.is_learning()) {
            let learnt = match key.folder {
                types::DEFINITIONS => defined_folder(target, key, &write.decode()?.value),
                _ => {
                    let (group, plural) = key.folder.split_once('/').unwrap_or(("", key.folder));
                    (target.fits(plural, group) && !self.found.contains(key.folder)).then(|| key.folder.to_owned())
                }
            };
            self.found.extend(learnt.filter(|_| self.found.len() < MOST_HINTS));
        }
        let is_of_type = self.built_in.map_or(!types::is_chatter(key.folder), |folder| folder == key.folder);
        if !is_of_type || self.selection.name().is_some_and(|name| name != key.name) {
            return Ok(false);
        }
        let is_in_namespace = self.is_in_namespace(key);
        if !is_in_namespace && self.selection.name().is_some() && self.elsewhere.len() < MOST_HINTS {
            self.elsewhere.insert(key.in_etcd());
        }
        Ok(is_in_namespace)
    }

    /// Whether an object is meant. `folder` is what [`Self::folder`] gave.
    pub fn means(&self, key: Key, folder: Option<&str>) -> bool {
        let is_named = self.selection.name().is_none_or(|name| name == key.name);
        folder.is_none_or(|folder| folder == key.folder) && is_named && self.is_in_namespace(key)
    }

    /// Whether an object could have taken one that is meant along when it was deleted.
    pub fn is_related(&self, key: Key) -> bool {
        let is_near = self.selection.namespace.as_ref().is_none_or(|own| [own.as_str(), ""].contains(&key.namespace));
        is_near && (!types::is_chatter(key.folder) || self.built_in == Some(key.folder))
    }

    fn is_in_namespace(&self, key: Key) -> bool {
        match &self.selection.namespace {
            None => true,
            // As in kubectl, `-n` means nothing for a type that has no namespaces.
            Some(_) if key.namespace.is_empty() && self.selection.target.is_some() => true,
            Some(own) => key.namespace == own || (key.folder, key.name) == (types::NAMESPACES, own),
        }
    }

    /// The folder of the type that was typed, if one was.
    pub fn folder(&self) -> Result<Option<String>> {
        let Some(target) = self.selection.target.as_ref().filter(|_| self.is_learning()) else {
            return Ok(self.built_in.map(str::to_owned));
        };
        let names = Vec::from_iter(self.found.iter().map(|folder| escaped(&types::full_name(folder))));
        let typed = [target.resource.as_str(), &target.group].join(".");
        let typed = typed.trim_end_matches('.');
        match names.len() {
            1 => Ok(self.found.first().cloned()),
            0 => {
                Err(Error::Usage(format!("the backup has no type called {typed}; `kubectl api-resources` lists them")))
            }
            _ => Err(Error::Usage(format!("{typed} could mean {}; give one of those", names.join(" or ")))),
        }
    }

    /// The error for an object that the backup does not have.
    pub fn not_found(&self, folder: &str) -> Error {
        let key = Key { folder, namespace: "", name: self.selection.name().unwrap_or_default() };
        let others = self.elsewhere.iter().map(|key| Key::of(key)).filter(|other| other.folder == folder);
        let others = Vec::from_iter(others.take(10).map(|other| format!("-n {}", escaped(other.namespace))));
        let own = escaped(self.selection.namespace.as_deref().unwrap_or_default());
        Error::Usage(match others.is_empty() {
            true => format!("the backup has no {key} in any namespace. `history --deleted` lists what was deleted"),
            false => format!("the backup has no {key} in the namespace {own}. Give {}", others.join(" or ")),
        })
    }
}

/// The folder of a definition's resources, if the target names them.
fn defined_folder(target: &Target, key: Key, value: &[u8]) -> Option<String> {
    let ((plural, group), names) = (key.name.split_once('.')?, stored::json::<Definition>(value)?.spec.names);
    let is_named = names
        .short_names
        .iter()
        .chain([&names.singular, &names.kind])
        .any(|name| name.eq_ignore_ascii_case(&target.resource));
    ((is_named && target.fits_group(group)) || target.fits(plural, group)).then(|| format!("{group}/{plural}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_typed_as_in_kubectl() {
        let folder = |typed: &str| typed.parse::<Target>().unwrap().built_in();
        for typed in
            ["deploy", "Deployment", "deployments.apps/web", "deployment.apps", "deployments.v1.apps", " 'deploy'\r\n"]
        {
            assert_eq!(folder(typed), Some("deployments"), "{typed}");
        }
        for typed in ["crd", "crds", "CustomResourceDefinition", "customresourcedefinition.apiextensions.k8s.io"] {
            assert_eq!(folder(typed), Some(types::DEFINITIONS), "{typed}");
        }
        assert_eq!([folder("services.serving.knative.dev"), folder("events.events.k8s.io")], [None, Some("events")]);
        assert_eq!("role/a%20b:c".parse::<Target>().unwrap().name.unwrap(), "a b:c");
        for typed in ["", "/web", "deploy/", "shop/deploy/web", "deploy,svc", "deploy web"] {
            assert!(typed.parse::<Target>().is_err(), "{typed}");
        }
    }
}
