//! A report to and from its gRPC message.

use muster_proto::v1;

use crate::{
    address::parse_ip,
    limits,
    names::{NodeName, VERSION},
    report::{Claim, Report, Role},
    text::{Invalid, excerpt},
};

impl Report {
    pub fn to_request(&self, node: &NodeName) -> v1::ReportRequest {
        let role = match self.role {
            Role::Unknown => v1::Role::Unspecified,
            Role::ControlPlane => v1::Role::ControlPlane,
            Role::EtcdOnly => v1::Role::EtcdOnly,
            Role::Worker => v1::Role::Worker,
        };
        let (etcd_name, etcd_address) =
            self.member.as_ref().map(|claim| (claim.name.to_string(), claim.address.to_string())).unwrap_or_default();
        v1::ReportRequest {
            node_name: node.to_string(),
            role: role.into(),
            etcd_name,
            etcd_address,
            addresses: self.addresses.iter().map(ToString::to_string).collect(),
            version: VERSION.to_owned(),
            unseen: self.unseen.clone().unwrap_or_default(),
        }
    }
}

impl TryFrom<&v1::ReportRequest> for Report {
    type Error = Invalid;

    fn try_from(request: &v1::ReportRequest) -> Result<Self, Invalid> {
        let count = request.addresses.len();
        if count > limits::ADDRESSES {
            return Err(Invalid::new("address count", &count.to_string(), "report at most 64, chosen with --address"));
        }
        let member = if request.etcd_name.is_empty() && request.etcd_address.is_empty() {
            None
        } else {
            Some(Claim { name: request.etcd_name.parse()?, address: parse_ip(&request.etcd_address)? })
        };
        // A role from a newer agent reads as unknown, which changes no label.
        let role = match request.role() {
            v1::Role::Unspecified => Role::Unknown,
            v1::Role::ControlPlane => Role::ControlPlane,
            v1::Role::EtcdOnly => Role::EtcdOnly,
            v1::Role::Worker => Role::Worker,
        };
        let addresses = request.addresses.iter().map(|text| parse_ip(text)).collect::<Result<_, _>>()?;
        let unseen = Some(excerpt(&request.unseen, limits::REASON)).filter(|why| !why.is_empty());
        Ok(Self { role, member, addresses, unseen })
    }
}
