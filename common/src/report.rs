//! What an agent says about its node.

use std::{collections::BTreeSet, net::IpAddr, str::FromStr};

use crate::{
    names::MemberName,
    text::{Invalid, tidy},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Report {
    pub role: Role,
    pub member: Option<Claim>,
    pub addresses: BTreeSet<IpAddr>,
    /// Why `member` is `None` although a member may run on the node. This is never stored in etcd.
    pub unseen: Option<String>,
}

/// The etcd member that a node says is its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub name: MemberName,
    pub address: IpAddr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Unknown,
    ControlPlane,
    EtcdOnly,
    Worker,
}

impl Report {
    /// Whether it claims a member or a role that muster acts on. A plain worker's does not.
    pub fn claims_anything(&self) -> bool {
        self.member.is_some() || self.unseen.is_some() || matches!(self.role, Role::ControlPlane | Role::EtcdOnly)
    }
}

impl FromStr for Role {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        match tidy(typed).to_ascii_lowercase().as_str() {
            "control-plane" => Ok(Self::ControlPlane),
            "etcd-only" => Ok(Self::EtcdOnly),
            "worker" => Ok(Self::Worker),
            _ => Err(Invalid::new("role", typed, "use control-plane, etcd-only or worker")),
        }
    }
}
