//! Runs the files in `tests/belief`, which give muster one reading at a time.
//!
//! ```text
//! seeds a b               starts afresh, with these as --etcd-endpoints
//! 2.5 a healthy           a probe of machine a's endpoint began and ended at 2.5 s
//! 2.5-3.5 b silent        or took a second
//! 4 wrote KEY 12          one of this replica's own writes was acknowledged at this revision
//! 4 lease 12              the API showed the Lease at this version
//! 4 nodes d               Nodes with muster's finalizer say that a member may be on machine d; `new-nodes` have none
//! 4 nodes c@d             Node c is at machine d's address
//! 4 a hears b=7 c=9       etcd's leader, a, has received so many bytes from each; `a is-mute` if it cannot be asked
//! 4 leads                 this replica takes the Lease, so agents begin to report to it
//! 4 agent c               c's agent connects; `no-agent` if it goes
//! 4 agent b=c             b's agent reports the name of member c
//! 4 bound b               muster has recorded that Node b has member b
//! ```
//!
//! An endpoint is `healthy` or `answering` (without quorum), or it gives no answer and is `silent`, `overdue` or `tls`.
//! Unless words such as `revision=9` say otherwise, it answers as its own machine's member of cluster 1, whose members
//! are a, b and c, at revision 10, with muster's keys and no Lease. After each line comes whatever muster now believes
//! that it did not before.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use muster_common::{address::Endpoint, names::ClusterId, report::Role};
use muster_plan::{
    Contact, Details, Member, Time,
    belief::{Answer, Belief, Content, Entry, Failure, Handshake, Hints, Keys, NodeAddresses, Reading, TrafficSample},
    store::{CLUSTER_KEY, LEADER_KEY, RECORDS_PREFIX},
};
use serde_json::json;

use crate::{
    fixtures::{self, id, ip},
    transcripts,
};

#[derive(Default)]
struct Scenario {
    belief: Option<Belief>,
    said: BTreeMap<String, String>,
}

#[test]
fn belief_follows_each_reading_as_its_scenarios_say() {
    transcripts::check("belief", |scenario: &mut Scenario, line| {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let ["seeds", ref seeds @ ..] = words[..] {
            let belief = Belief::new(
                &"k3s".parse().unwrap(),
                seeds.iter().map(|seed| endpoint(seed)).collect(),
                Duration::from_secs(10),
            );
            *scenario = Scenario { said: beliefs(&belief), belief: Some(belief) };
            return Vec::new();
        }
        let belief = scenario.belief.as_mut().unwrap();
        let (started, finished) = words[0].split_once('-').unwrap_or((words[0], words[0]));
        let (started, finished) = (time(started), time(finished));
        let mut lines: Vec<String> = Vec::new();
        match words[1..] {
            ["wrote", key, revision] => {
                belief.wrote([(key.to_owned(), Some(String::new()))].into(), revision.parse().unwrap(), finished);
            }
            ["leads"] => belief.await_agents(finished),
            ["lease", version] => _ = belief.saw_lease(version.parse().ok(), finished),
            [kind @ ("nodes" | "new-nodes"), ref machines @ ..] => {
                let nodes = machines.iter().map(|word| {
                    let (node, machine) = word.split_once('@').unwrap_or((word, word));
                    (node.parse().unwrap(), NodeAddresses { marked: None, own: vec![ip(machine)] })
                });
                belief.hint(Hints { nodes: nodes.collect(), is_first_install: kind == "new-nodes" });
            }
            [kind @ ("agent" | "no-agent"), word] => {
                let (node, member) = word.split_once('=').unwrap_or((word, word));
                let claim = fixtures::claim(member, Role::Unknown).member;
                belief.agent(&node.parse().unwrap(), claim.filter(|_| kind == "agent"));
            }
            ["bound", node] => {
                let binding =
                    json!({"clusterId": "1", "memberId": node, "name": node, "peerUrls": [], "address": ip(node)});
                let record =
                    json!({"version": 1, "node": node, "binding": binding, "keep": false, "annotationVoid": false});
                let write = (format!("{RECORDS_PREFIX}nodes/{node}"), Some(record.to_string()));
                belief.wrote([write].into(), belief.keys().revision + 1, finished);
            }
            [leader, kind @ ("hears" | "is-mute"), ref counts @ ..] => {
                assert_eq!(
                    belief.traffic_source().map(|(asked, _)| asked),
                    Some(id(leader)),
                    "nobody is asking it: {line}"
                );
                let counts = counts.iter().map(|count| count.split_once('=').unwrap());
                let received =
                    (kind == "hears").then(|| counts.map(|(of, bytes)| (id(of), bytes.parse().unwrap())).collect());
                belief.take_peer_traffic(TrafficSample { leader: id(leader), started, finished, received });
            }
            [machine, state, ref settings @ ..] => {
                assert!(belief.readings().any(|(at, _)| *at == endpoint(machine)), "nobody is probing there: {line}");
                let reading = Reading { started, finished, answer: answer(machine, state, settings) };
                lines.extend(belief.take(&endpoint(machine), reading).map(|news| format!("news: {news:?}")));
            }
            _ => panic!("no such event: {line}"),
        }
        let (before, now) = (&scenario.said, beliefs(belief));
        let changed = now.iter().filter(|(topic, value)| before.get(*topic) != Some(value));
        lines.extend(changed.map(|(topic, value)| format!("{topic}: {value}")));
        scenario.said = now;
        lines
    });
}

fn time(seconds: &str) -> Time {
    Duration::from_millis((seconds.parse::<f64>().unwrap() * 1000.0).round() as u64)
}

fn endpoint(machine: &str) -> Endpoint {
    Endpoint::https(SocketAddr::new(ip(machine), 2379))
}

fn machine(at: &Endpoint) -> String {
    ('a'..='z').map(String::from).find(|machine| endpoint(machine) == *at).unwrap()
}

fn answer(machine: &str, state: &str, settings: &[&str]) -> Result<Answer, Failure> {
    let mut settings: BTreeMap<&str, &str> = settings.iter().map(|word| word.split_once('=').unwrap()).collect();
    let mut setting = |name: &str, usual: &str| settings.remove(name).unwrap_or(usual).to_owned();
    let fails = |handshake| Err(Failure { handshake, words: String::new() });
    let healthy = match state {
        "healthy" | "answering" => state == "healthy",
        "silent" => return fails(Handshake::Failed),
        "overdue" => return fails(Handshake::Pending),
        "tls" => return fails(Handshake::SpeaksTls),
        _ => panic!("no such state: {state}"),
    };
    let (learner, unstarted) = (setting("learner", ""), setting("unstarted", ""));
    let member = |name: char| {
        let name = name.to_string();
        let member = Member {
            client_urls: vec![endpoint(&name).to_string()],
            learner: name == learner,
            ..fixtures::member(&name)
        };
        let nameless = Member { name: String::new(), client_urls: Vec::new(), learner: true, ..member.clone() };
        (id(&name), if name == unstarted { nameless } else { member })
    };
    let record = setting("record", "").parse().ok();
    let mut keys = Keys {
        revision: setting("revision", "10").parse().unwrap(),
        entries: record
            .map(|revision| (CLUSTER_KEY.to_owned(), Entry { value: Vec::new(), revision }))
            .into_iter()
            .collect(),
    };
    if setting("keys", "ours") == "ours" {
        keys.entries.insert(LEADER_KEY.to_owned(), Entry { value: Vec::new(), revision: 1 });
    }
    let answer = Answer {
        revision: keys.revision,
        lease: setting("lease", "0").parse().ok(),
        cluster: ClusterId(setting("cluster", "1").parse().unwrap()),
        member: id(&setting("as", machine)),
        leader: id(&setting("leader", "a")),
        healthy,
        details: Details { raft_index: setting("index", "0").parse().unwrap(), ..Details::default() },
        content: Some(Content { members: setting("members", "abc").chars().map(member).collect(), keys: Ok(keys) }),
        ..Answer::default()
    };
    assert!(settings.is_empty(), "no such setting: {settings:?}");
    Ok(answer)
}

/// By topic.
fn beliefs(belief: &Belief) -> BTreeMap<String, String> {
    let list = |items: Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join(" ") };
    let (world, keys) = (belief.world(), belief.keys());
    let written = keys
        .entries
        .iter()
        .filter(|(key, _)| *key != LEADER_KEY)
        .map(|(key, entry)| format!("{}@{}", key.rsplit('/').next().unwrap(), entry.revision));
    let mut topics = BTreeMap::from([
        ("probing".to_owned(), list(belief.readings().map(|(at, _)| machine(at)).collect())),
        ("writing through".to_owned(), list(belief.writer().map(machine).into_iter().collect())),
        ("keys".to_owned(), format!("{}, at revision {}", list(written.collect()), keys.revision)),
        ("rewound".to_owned(), world.rewound.to_string()),
        ("strangers".to_owned(), list(Vec::new())),
    ]);
    let Some(cluster) = world.cluster else { return topics };
    let members = list(cluster.members.keys().map(ToString::to_string).collect());
    let source = if cluster.listed_at.is_some() { "" } else { ", by one member's own copy" };
    topics.insert("following".to_owned(), format!("cluster {} of {members}{source}", cluster.id));
    let strangers = cluster.strangers.iter().map(|(at, stranger)| format!("{} is {stranger};", machine(at)));
    topics.insert("strangers".to_owned(), list(strangers.collect()));
    for member in cluster.members.values().filter(|member| member.contact != Contact::Unknown) {
        let contact = match member.contact {
            Contact::Healthy { .. } if !member.steady_at.is_zero() => {
                format!("healthy, and steady from {:?}", member.steady_at)
            }
            Contact::OutOfReach { sign, .. } => format!("out of reach, but {sign}"),
            Contact::Unanswered { .. } => "unanswered".to_owned(),
            Contact::Healthy { .. } => "healthy".to_owned(),
            Contact::Silent { since, .. } => format!("silent since {since:?}"),
            _ => "answering".to_owned(),
        };
        topics.insert(format!("member {}", member.id), contact);
    }
    for Member { id, learning, .. } in cluster.members.values().filter(|member| member.learner) {
        let progress = match (learning.keeping_up_since, learning.stalled_since) {
            (Some(since), _) => format!("keeping up since {since:?}"),
            (_, Some(since)) => format!("stalled since {since:?}"),
            _ => "neither keeping up nor stalled".to_owned(),
        };
        topics.insert(format!("learner {id}"), format!("{progress}, {} behind", learning.behind));
    }
    topics
}
