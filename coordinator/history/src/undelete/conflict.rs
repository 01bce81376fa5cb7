//! Why an object cannot be put back, and what would let it.

use std::fmt;

use muster_common::text::excerpt;

use crate::key::Key;

/// Each `String` is a key, unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conflict {
    NameTaken,
    /// What its deletion waits for, in words.
    Terminating(Vec<String>),
    /// Its Namespace or its definition.
    NoContainer(String),
    ContainerTerminating(String),
    /// The API could not read it, and would then fail every list of its type.
    NotDefined {
        definition: String,
        version: String,
    },
    /// The garbage collector would delete it again.
    NoOwner(String),
    AddressTaken {
        address: String,
        service: String,
    },
    NoVolume(String),
    VolumeTaken(String),
    /// A volume whose claim is gone is wiped, unless its policy is Retain.
    WouldBeReclaimed(String),
    /// The API may no longer have this key, and would then fail every list of the type. Empty means no encryption.
    UnknownEncryption(String),
}

impl Conflict {
    /// One word, for JSON.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NameTaken => "NameTaken",
            Self::Terminating(_) | Self::ContainerTerminating(_) => "Terminating",
            Self::NoContainer(_) => "NoContainer",
            Self::NotDefined { .. } => "NotDefined",
            Self::NoOwner(_) => "NoOwner",
            Self::AddressTaken { .. } => "AddressTaken",
            Self::NoVolume(_) => "NoVolume",
            Self::VolumeTaken(_) => "VolumeTaken",
            Self::WouldBeReclaimed(_) => "WouldBeReclaimed",
            Self::UnknownEncryption(_) => "UnknownEncryption",
        }
    }

    /// The key of the object to undelete first, if that is the way out.
    pub fn needs_first(&self) -> Option<&str> {
        match self {
            Self::NoContainer(key) | Self::NoOwner(key) => Some(key),
            _ => None,
        }
    }
}

/// Whole sentences, to follow the object's name.
impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |key: &String| Key::of(key).arguments();
        match self {
            Self::NameTaken => write!(f, "Another object has its name now, and is left as it is."),
            Self::Terminating(waits_for) => {
                let reasons = Vec::from_iter(waits_for.iter().take(10).map(|reason| excerpt(reason, 300))).join("; ");
                let colon = if reasons.is_empty() { "" } else { ": " };
                write!(
                    f,
                    "It is still terminating{colon}{reasons}. A deletion cannot be stopped, so wait until it has gone."
                )
            }
            Self::NoContainer(container) => write!(f, "It needs {}, which has gone.", shown(container)),
            Self::ContainerTerminating(container) => {
                write!(f, "It needs {}, which is still terminating. Wait until that has gone.", shown(container))
            }
            Self::NotDefined { definition, version } => write!(
                f,
                "It is stored as version {}, and {} no longer has that version, or has another scope.",
                excerpt(version, 63),
                shown(definition)
            ),
            Self::NoOwner(owner) => {
                write!(f, "Its owner, {}, is not there, so the garbage collector would delete it.", shown(owner))
            }
            Self::AddressTaken { address, service } => write!(
                f,
                "{} has {} now. Create one of the two anew, so that it gets another.",
                shown(service),
                excerpt(address, 80)
            ),
            Self::NoVolume(volume) => write!(
                f,
                "{} has gone, and muster cannot bring a volume's data back. A StatefulSet will make a new, empty claim. If \
                 the disk was retained, undelete the volume before all else.",
                shown(volume)
            ),
            Self::VolumeTaken(volume) => write!(f, "{} belongs to another claim now.", shown(volume)),
            Self::WouldBeReclaimed(claim) => write!(
                f,
                "Its claim, {}, has gone and its reclaim policy is not Retain. If its disk still exists, Kubernetes would \
                 wipe it. Create a volume for that disk by hand.",
                shown(claim)
            ),
            Self::UnknownEncryption(encryption) => {
                let provider = if encryption.is_empty() { "identity".to_owned() } else { excerpt(encryption, 100) };
                write!(
                    f,
                    "It was stored with the provider {provider}, which no object of its type uses now. If the API cannot read \
                     it, every list of that type fails. Put that provider first in the API's encryption configuration, and \
                     create any object of the type."
                )
            }
        }
    }
}
