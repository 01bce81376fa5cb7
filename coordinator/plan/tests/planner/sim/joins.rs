//! The simulated cluster's learners, and its members that move.

use std::{collections::BTreeMap, net::SocketAddr};

use muster_common::{
    address::{Endpoint, Host},
    names::MemberId,
    report::Role,
};
use muster_plan::{Contact, Kind, Learning, Member, NEWCOMER, Order, Outcome, Request, Subject, Time, Wanted};

use super::Sim;
use crate::fixtures::{self, id, ip};

#[derive(Clone, Default)]
pub struct Joins {
    /// The learners that get no entries: since when, and how far behind they are.
    stuck: BTreeMap<MemberId, (Time, u64)>,
    /// Where members listen, if not on their own machines.
    homes: BTreeMap<MemberId, String>,
}

impl Joins {
    /// Call once the member's contact is up to date.
    pub fn probe(&self, member: &mut Member, at: Time) {
        let answers = matches!(member.contact, Contact::Healthy { .. } | Contact::Answering { .. });
        let home = ip(self.homes.get(&member.id).unwrap_or(&member.id.to_string()));
        member.found_at = answers.then(|| (Endpoint::https(SocketAddr::new(home, 2379)), at)).into_iter().collect();
        let before = member.learning;
        member.learning = match (member.contact, self.stuck.get(&member.id)) {
            _ if !member.learner => Learning::default(),
            (Contact::Silent { since, .. }, _) => Learning { stalled_since: Some(since), ..Learning::default() },
            (Contact::OutOfReach { .. }, _) => Learning::default(),
            (_, Some(&(since, behind))) => {
                Learning { current_at: Some(since), behind, keeping_up_since: None, stalled_since: Some(since) }
            }
            _ => Learning {
                current_at: Some(at),
                keeping_up_since: before.keeping_up_since.or(Some(at)),
                ..Learning::default()
            },
        };
    }
}

impl Sim {
    /// Nothing if the line is about something else.
    pub(super) fn joins_event(&mut self, words: &[&str]) -> Option<()> {
        let now = self.time;
        match *words {
            ["unstarted-learner", machine] => {
                self.members()
                    .insert(id(machine), Member { name: String::new(), learner: true, ..fixtures::member(machine) });
                self.down.insert(id(machine), now);
            }
            ["start", machine] => {
                self.edit(machine, |member| member.name = fixtures::member(machine).name);
                self.down.remove(&id(machine));
            }
            ["stick", machine, behind, "behind"] => {
                self.joins.stuck.insert(id(machine), (now, behind.parse().unwrap()));
            }
            ["unstick", machine] => drop(self.joins.stuck.remove(&id(machine))),
            ["promote-by-hand", machine] => self.edit(machine, |member| member.learner = false),
            ["demote", machine] => self.edit(machine, |member| member.learner = true),
            ["name", machine, "is", ref name @ ..] => self.edit(machine, |member| member.name = name.concat()),
            ["listen", machine, "at", home] => drop(self.joins.homes.insert(id(machine), home.to_owned())),
            ["peer-urls", machine, "are", ref urls @ ..] => self.set_peer_urls(id(machine), urls),
            ["readdress", machine, "to", home] => {
                let mut report = fixtures::claim(machine, Role::Unknown);
                report.member.as_mut().unwrap().address = ip(home);
                self.world.reports.insert(machine.parse().unwrap(), report);
                self.node(machine).into_iter().for_each(|node| node.addresses = [ip(home)].into());
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn ask_for_learner(&mut self, machine: &str) -> String {
        self.probe();
        let wanted = Wanted::Learner { peer_url: fixtures::member(machine).peer_urls[0].parse().unwrap() };
        let order = Order { wanted, subject: Subject::Member(NEWCOMER), requester: "tess".into(), is_dry_run: false };
        self.answer(Request::Order(order).decide(&self.world, &self.policy, self.now()))
    }

    pub(super) fn commit(&mut self, kind: &Kind, member: MemberId) -> Outcome {
        match kind {
            Kind::Defragmentation => return self.defragment(member),
            Kind::Removal | Kind::LearnerRemoval => drop(self.members().remove(&member)),
            Kind::LearnerAddition { peer_url } => {
                let machine =
                    ["a", "b", "c", "d", "e", "f"].into_iter().find(|it| fixtures::member(it).has_peer_url(peer_url));
                self.joins_event(&["unstarted-learner", machine.unwrap()]);
            }
            Kind::Promotion => self.edit(&member.to_string(), |member| member.learner = false),
            Kind::AddressUpdate { peer_url } => self.set_peer_urls(member, &[&peer_url.to_string()]),
        }
        Outcome::Done
    }

    fn set_peer_urls(&mut self, member: MemberId, urls: &[&str]) {
        let address = |url: &&str| match url.parse::<Endpoint>().unwrap().host {
            Host::Ip(ip) => ip,
            Host::Name(_) => [127, 0, 0, 1].into(),
        };
        self.edit(&member.to_string(), |member| {
            member.peer_urls = urls.iter().map(ToString::to_string).collect();
            member.addresses = urls.iter().map(address).collect();
        });
    }

    fn edit(&mut self, machine: &str, edit: impl FnOnce(&mut Member)) {
        self.members().get_mut(&id(machine)).map(edit);
    }
}
