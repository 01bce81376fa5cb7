//! The host's own addresses.

use std::{collections::BTreeSet, fs, net::IpAddr};

use if_addrs::IfOperStatus;
use muster_common::limits;

/// Interfaces that carry container or Service addresses.
const NOT_THE_HOSTS: [&str; 21] = [
    "antrea-",
    "cali",
    "cbr",
    "cilium",
    "cni",
    "docker",
    "flannel",
    "kube-",
    "lxc",
    "lxdbr",
    "nerdctl",
    "nodelocaldns",
    "ovn-k8s",
    "podman",
    "tunl",
    "veth",
    "virbr",
    "vxlan-v6.calico",
    "vxlan.calico",
    "weave",
    "wireguard.cali",
];

pub struct Network {
    /// Each routable address with its interface, in the kernel's order, which puts the primary first.
    addresses: Vec<(String, IpAddr)>,
    default_v4: Option<String>,
    default_v6: Option<String>,
}

impl Network {
    pub fn read() -> Self {
        let table = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let addresses = if_addrs::get_if_addrs()
            .unwrap_or_default()
            .into_iter()
            .filter(|interface| interface.oper_status != IfOperStatus::Down)
            .map(|interface| (interface.name.clone(), interface.ip()));
        Self::new(addresses, &table("/proc/net/route"), &table("/proc/net/ipv6_route"))
    }

    pub(super) fn new(addresses: impl Iterator<Item = (String, IpAddr)>, routes_v4: &str, routes_v6: &str) -> Self {
        let is_routable = |ip: &IpAddr| match ip {
            IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
            IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
        };
        Self {
            addresses: addresses.filter(|(_, ip)| is_routable(ip)).collect(),
            default_v4: default_interface(routes_v4, |fields| match *fields {
                [name, "00000000", _, _, _, _, metric, "00000000", ..] => Some((metric.parse().ok()?, name)),
                _ => None,
            }),
            default_v6: default_interface(routes_v6, |fields| match *fields {
                [_, "00", _, _, _, metric, _, _, _, name] if name != "lo" => {
                    Some((u32::from_str_radix(metric, 16).ok()?, name))
                }
                _ => None,
            }),
        }
    }

    /// The address that k3s would choose: the first on the default route's interface, IPv4 before IPv6.
    pub fn default_address(&self) -> Option<IpAddr> {
        let on = |interface: &Option<String>, v4: bool| {
            self.addresses
                .iter()
                .find(|(name, ip)| Some(name) == interface.as_ref() && ip.is_ipv4() == v4)
                .map(|(_, ip)| *ip)
        };
        on(&self.default_v4, true).or_else(|| on(&self.default_v6, false))
    }

    pub fn own(&self) -> BTreeSet<IpAddr> {
        let is_default = |name: &String| [&self.default_v4, &self.default_v6].iter().any(|d| d.as_ref() == Some(name));
        // Docker names its bridges `br-` and 12 hex digits. `br-ex` and the like are the host's.
        let is_docker = |name: &str| {
            name.strip_prefix("br-").is_some_and(|id| id.len() == 12 && u64::from_str_radix(id, 16).is_ok())
        };
        let is_foreign = |name: &str| is_docker(name) || NOT_THE_HOSTS.iter().any(|prefix| name.starts_with(prefix));
        let own = self.addresses.iter().filter(|(name, _)| is_default(name) || !is_foreign(name));
        own.map(|(_, ip)| *ip).take(limits::ADDRESSES).collect()
    }
}

/// The interface of the lowest-metric default route. `default` parses a row, if that row is a default route.
fn default_interface(table: &str, default: impl for<'a> Fn(&[&'a str]) -> Option<(u32, &'a str)>) -> Option<String> {
    let routes = table.lines().filter_map(|row| default(&row.split_whitespace().collect::<Vec<_>>()));
    routes.min_by_key(|(metric, _)| *metric).map(|(_, name)| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const V4: &str = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
        wlan0 00000000 0101A8C0 0003 0 0 600 00000000 0 0 0
        tun0 00000000 0101A8C0 0003 0 0 0 00000080 0 0 0
        eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0";
    const V6: &str = "00000000000000000000000000000000 00 0 00 0 00000400 1 0 3 eth0
        00000000000000000000000000000000 00 0 00 0 00000001 1 0 3 lo";

    fn network(v4: &str, v6: &str) -> Network {
        let addresses = [
            "lo 127.0.0.1",
            "wlan0 192.168.1.5",
            "eth0 fe80::1",
            "eth0 fd00::5",
            "eth0 10.0.0.5",
            "eth0 169.254.0.1",
            "cni0 10.42.0.1",
            "kube-ipvs0 10.96.0.1",
            "br-0123456789ab 172.18.0.1",
            "br-ex 10.1.0.5",
        ];
        let addresses = addresses.iter().map(|row| row.split_once(' ').unwrap());
        Network::new(addresses.map(|(name, ip)| (name.to_owned(), ip.parse().unwrap())), v4, v6)
    }

    #[test]
    fn the_default_address_is_on_the_cheapest_default_route() {
        assert_eq!(network(V4, V6).default_address(), "10.0.0.5".parse().ok());
        assert_eq!(network("", V6).default_address(), "fd00::5".parse().ok());
        assert_eq!(network("", "").default_address(), None);
    }

    #[test]
    fn own_addresses_leave_out_loopback_link_local_containers_and_services() {
        assert_eq!(format!("{:?}", network(V4, V6).own()), "{10.0.0.5, 10.1.0.5, 192.168.1.5, fd00::5}");
    }
}
