//! The table of members.

use bytesize::ByteSize;
use muster_common::address::Endpoint;
use muster_proto::v1::{self, Health, Removability, Verdict};

use crate::print;

/// A heading, and what a member has under it.
type Column = (&'static str, fn(&v1::Member) -> String);

pub fn table(status: &v1::Status, wide: bool) -> String {
    let has_quorum = status.verdict() != Verdict::NoQuorum;
    let mut columns: Vec<Column> = vec![
        ("NODE", |member| member.node.clone()),
        ("MEMBER", |member| member.name.clone()),
        ("ID", |member| member.id.clone()),
        ("PEER", if wide { peer_urls } else { peer_host }),
        ("ROLE", |member| role(member).to_owned()),
        ("HEALTH", |member| health(member).to_owned()),
    ];
    if has_quorum {
        columns.push(("REMOVABLE", |member| removable(member.removability()).to_owned()));
    }
    // Without quorum, the raft index shows which survivor to recover from.
    if wide || !has_quorum {
        columns.push(("RAFT INDEX", raft_index));
    }
    if wide {
        columns.extend::<[Column; 4]>([
            ("VERSION", |member| member.version.clone()),
            ("DB SIZE", |member| size(member.db_size_bytes)),
            ("IN USE", |member| size(member.db_in_use_bytes)),
            ("QUOTA", |member| size(member.db_quota_bytes)),
        ]);
    }
    let header: Vec<&str> = columns.iter().map(|&(heading, _)| heading).collect();
    let rows = status.members.iter().map(|member| columns.iter().map(|(_, cell)| cell(member)).collect());
    print::table(&header, rows.collect())
}

/// Zero stands for a size that is not known.
pub fn size(bytes: u64) -> String {
    if bytes == 0 { String::new() } else { ByteSize(bytes).to_string() }
}

pub fn removable(removability: Removability) -> &'static str {
    match removability {
        Removability::Safe => "yes",
        Removability::NeedsApproval => "if approved",
        Removability::Held | Removability::Refused | Removability::NoQuorum => "no",
        Removability::NoMember => "no member",
        Removability::Unspecified => "unknown",
    }
}

fn peer_urls(member: &v1::Member) -> String {
    member.peer_urls.join(",")
}

fn peer_host(member: &v1::Member) -> String {
    let host = |url: &String| url.parse::<Endpoint>().map_or(url.clone(), |peer| peer.host.to_string());
    member.peer_urls.first().map(host).unwrap_or_default()
}

fn role(member: &v1::Member) -> &'static str {
    match member {
        v1::Member { learner: true, .. } => "learner",
        v1::Member { leader: true, .. } => "leader",
        _ => "voter",
    }
}

fn health(member: &v1::Member) -> &'static str {
    match member.health() {
        Health::Healthy => "healthy",
        Health::Unhealthy => "unhealthy",
        Health::Silent => "silent",
        Health::OutOfReach => "out of reach",
        Health::Unstarted => "unstarted",
        Health::Unspecified => "unknown",
    }
}

fn raft_index(member: &v1::Member) -> String {
    let has_answered = !member.version.is_empty();
    if has_answered { member.raft_index.to_string() } else { String::new() }
}
