//! Who is calling, as the URI SAN of a certificate says.

use std::{fmt, str::FromStr};

use crate::{
    names::{NodeName, Principal},
    text::Invalid,
};

pub const PREFIX: &str = "spiffe://muster/";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Node(NodeName),
    Operator(Principal),
    Viewer(Principal),
    Backup(Principal),
    Coordinator(Principal),
}

impl Identity {
    pub fn uri(&self) -> String {
        format!("{PREFIX}{self}")
    }
}

impl FromStr for Identity {
    type Err = Invalid;

    fn from_str(uri: &str) -> Result<Self, Invalid> {
        let identity = match uri.strip_prefix(PREFIX).and_then(|path| path.split_once('/')) {
            Some(("node", name)) => Some(Self::Node(name.parse()?)),
            Some(("operator", name)) => Some(Self::Operator(name.parse()?)),
            Some(("viewer", name)) => Some(Self::Viewer(name.parse()?)),
            Some(("backup", name)) => Some(Self::Backup(name.parse()?)),
            Some(("coordinator", name)) => Some(Self::Coordinator(name.parse()?)),
            _ => None,
        };
        // Name parsing accepts quotes and padding, but an identity must be exactly what the CA signed.
        identity.filter(|identity| identity.uri() == uri).ok_or_else(|| {
            Invalid::new(
                "identity",
                uri,
                "use spiffe://muster/ and then node, operator, viewer, backup or coordinator, and a name",
            )
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node/{name}"),
            Self::Operator(name) => write!(f, "operator/{name}"),
            Self::Viewer(name) => write!(f, "viewer/{name}"),
            Self::Backup(name) => write!(f, "backup/{name}"),
            Self::Coordinator(name) => write!(f, "coordinator/{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_uris_are_identities() {
        assert_eq!("spiffe://muster/node/a".parse(), Ok(Identity::Node("a".parse().unwrap())));
        for bad in ["node/a/b", "node/'a'", "node/a ", "node/", "admin/a", "operator"] {
            assert!(format!("{PREFIX}{bad}").parse::<Identity>().is_err(), "{bad:?}");
        }
        assert!("spiffe://other/node/a".parse::<Identity>().is_err());
    }
}
