//! Names and IDs, each its own type so that one cannot stand in for another.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::text::{Invalid, tidy};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Lets serde and `TryFrom` go through `FromStr` and `Display`, so that stored values are validated too.
macro_rules! stored_as_text {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }
    };
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(typed: &str) -> Result<Self, Invalid> {
                let text = tidy(typed);
                if $valid(text) { Ok(Self(text.into())) } else { Err(Invalid::new($what, typed, $rule)) }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        stored_as_text!($name);
    };
}

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(pub u64);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(typed: &str) -> Result<Self, Invalid> {
                let text = tidy(typed);
                let digits = text.strip_prefix("0x").unwrap_or(text);
                u64::from_str_radix(digits, 16)
                    .ok()
                    .filter(|_| !digits.starts_with('+'))
                    .map(Self)
                    .ok_or_else(|| Invalid::new($what, typed, "use up to 16 hex digits, as etcdctl prints them"))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:x}", self.0)
            }
        }

        stored_as_text!($name);
    };
}

name!(
    /// A Kubernetes Node's name.
    NodeName,
    "node name",
    "use up to 253 lower-case letters, digits, '-' and '.', as in `kubectl get nodes`",
    |text: &str| text.len() <= 253 && text.split('.').all(is_label)
);
name!(
    /// Tells a Node from a later one of the same name.
    NodeUid,
    "Node UID",
    "use up to 128 letters, digits and '-'",
    |text: &str| is_made_of(text, 128, |c| c.is_ascii_alphanumeric() || c == b'-')
);
name!(
    /// An etcd member's name. etcd does not keep these unique.
    MemberName,
    "etcd name",
    "use 1 to 300 ASCII characters on one line, without spaces, quotes, commas or '='",
    |text: &str| is_made_of(text, 300, |c| c.is_ascii_graphic() && !b"\"'\\,=".contains(&c))
);
name!(
    /// The distribution's name in annotations and keys, such as `k3s`.
    Program,
    "program",
    "use a DNS label such as k3s or rke2",
    |text: &str| text.len() <= 63 && is_label(text)
);

impl Default for Program {
    fn default() -> Self {
        Self("k3s".into())
    }
}

name!(
    /// A Kubernetes namespace.
    Namespace,
    "namespace",
    "use up to 63 lower-case letters, digits and '-'",
    |text: &str| text.len() <= 63 && is_label(text)
);
name!(
    /// The name of an operator, a viewer, a backup identity or a coordinator.
    Principal,
    "name",
    "use 1 to 253 letters, digits and any of -_.@:",
    |text: &str| is_made_of(text, 253, |c| c.is_ascii_alphanumeric() || b"-_.@:".contains(&c))
);
hex_id!(
    /// An etcd member's ID: the only thing that muster removes by.
    MemberId,
    "member ID"
);
hex_id!(
    /// An etcd cluster's ID.
    ClusterId,
    "cluster ID"
);
hex_id!(
    /// One unbroken recording of etcd's changes, by one recorder. A gap in the changes begins another.
    Timeline,
    "timeline"
);

fn is_made_of(text: &str, most: usize, allowed: impl Fn(u8) -> bool) -> bool {
    (1..=most).contains(&text.len()) && text.bytes().all(allowed)
}

fn is_label(text: &str) -> bool {
    is_made_of(text, 253, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_names_are_refused_with_the_rule() {
        for bad in ["", "A", "a b", "a..b", "-a", "a/b", &"a".repeat(254)] {
            assert!(bad.parse::<NodeName>().unwrap_err().to_string().contains("lower-case"), "{bad:?}");
        }
        for bad in ["", " \n", "a\nb", "a b", "a\0", "é", &"a".repeat(301)] {
            assert!(bad.parse::<MemberName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn member_ids_read_and_print_as_etcdctl_prints_them() {
        assert_eq!("0x00AB".parse::<MemberId>().unwrap().to_string(), "ab");
        for bad in ["", "+1", "-1", "g", "12345678901234567"] {
            assert!(bad.parse::<MemberId>().is_err(), "{bad:?}");
        }
    }
}
