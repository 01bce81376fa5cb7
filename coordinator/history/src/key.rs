//! An object's key in etcd, and how the object is named to a person.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::types::{self, BuiltIn};
pub use crate::types::{EVENTS, NAMESPACES, SERVICES};

const PREFIX: &str = "/registry/";
/// kube-apiserver keeps its own bookkeeping in these. They hold no objects.
const INTERNAL: [&str; 3] = ["masterleases", "peerserverleases", "ranges"];
/// What is escaped in a printed name. The rest is safe in any shell, and on any terminal.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'@');

/// `/registry/FOLDER/NAMESPACE/NAME`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key<'a> {
    /// Such as `deployments`, `services/specs` or `example.com/widgets`.
    pub folder: &'a str,
    /// Empty for an object that has none.
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Key<'a> {
    /// `None` unless it is the key of a Kubernetes object.
    pub fn parse(key: &'a [u8]) -> Option<Self> {
        let path = str::from_utf8(key).ok()?.strip_prefix(PREFIX)?;
        let (first, rest) = path.split_once('/')?;
        // A custom resource's group must have a dot, and no built-in type's name has one.
        let has_two_parts = first.contains('.') || first == "services";
        let length = if has_two_parts { first.len() + 1 + rest.find('/')? } else { first.len() };
        let (folder, rest) = (&path[..length], &path[length + 1..]);
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        let is_object =
            !INTERNAL.contains(&folder) && !name.is_empty() && !name.contains('/') && !rest.starts_with('/');
        is_object.then_some(Self { folder, namespace, name })
    }

    /// For a key that [`Self::parse`] has accepted before.
    pub fn of(key: &'a str) -> Self {
        Self::parse(key.as_bytes()).unwrap_or_default()
    }

    pub fn in_etcd(self) -> String {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        format!("{}{}{slash}{}", prefix_of(self.folder), self.namespace, self.name)
    }

    /// Such as `deployments.apps`.
    pub fn type_name(self) -> String {
        types::full_name(self.folder)
    }

    /// `TYPE/NAME -n NAMESPACE`, safe to paste into a shell.
    pub fn arguments(self) -> String {
        if self.namespace.is_empty() { self.to_string() } else { format!("{self} -n {}", escaped(self.namespace)) }
    }

    /// The keys of its Namespace and of its CustomResourceDefinition, if it has those. Deleting either deletes it.
    pub fn containers(self) -> impl Iterator<Item = String> {
        let of = |folder: &str, name: &str| Key { folder, namespace: "", name }.in_etcd();
        let namespace = (!self.namespace.is_empty()).then(|| of(NAMESPACES, self.namespace));
        namespace.into_iter().chain(types::is_custom(self.folder).then(|| of(types::DEFINITIONS, &self.type_name())))
    }

    pub fn is_container(self) -> bool {
        matches!(self.folder, NAMESPACES | types::DEFINITIONS)
    }

    pub(crate) fn contains(self, other: Key) -> bool {
        match self.folder {
            NAMESPACES => other.namespace == self.name,
            types::DEFINITIONS => {
                self.name.split_once('.').map(|(plural, group)| (group, plural)) == other.folder.split_once('/')
            }
            _ => false,
        }
    }
}

/// `TYPE/NAME`, as the commands take it.
impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = BuiltIn::of(self.folder).map_or_else(|| self.type_name(), |known| known.singular.to_owned());
        write!(f, "{}/{}", escaped(&kind), escaped(self.name))
    }
}

/// What every key in a folder begins with.
pub fn prefix_of(folder: &str) -> String {
    format!("{PREFIX}{folder}/")
}

/// A Role's name may hold spaces, quotes and control characters. No name may hold `%`, so the escapes are unambiguous.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_gives_the_name_that_kubectl_uses() {
        for (key, arguments, type_name) in [
            ("deployments/shop/web", "deployment/web -n shop", "deployments.apps"),
            ("services/specs/shop/web", "service/web -n shop", "services"),
            ("minions/n1.example.com", "node/n1.example.com", "nodes"),
            ("example.com/widgets/shop/w", "widgets.example.com/w -n shop", "widgets.example.com"),
            ("example.com/gadgets/g", "gadgets.example.com/g", "gadgets.example.com"),
            ("novelties/shop/n", "novelties/n -n shop", "novelties"),
            ("clusterroles/a:b $(x)\x1b", "clusterrole/a:b%20%24%28x%29%1B", "clusterroles.rbac.authorization.k8s.io"),
        ] {
            let key = format!("{PREFIX}{key}");
            let parsed = Key::of(&key);
            assert_eq!([parsed.arguments(), parsed.type_name(), parsed.in_etcd()], [arguments, type_name, &key]);
        }
        for key in
            ["/registry/health", "/registry/masterleases/10.0.0.1", "/registry/pods//a", "/registry/a.b/c", "a/b/c"]
        {
            assert_eq!(Key::parse(key.as_bytes()), None, "{key}");
        }
    }
}
