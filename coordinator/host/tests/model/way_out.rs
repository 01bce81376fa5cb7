//! A tired person, who types `recover` on a host and from then on only does what is printed.

use muster_common::address::Endpoint;
use muster_host::plan::{Refusal, Request};

use crate::{
    steps::Outcome,
    world::{HOSTS, World, endpoint, snapshot},
};

const MOST_COMMANDS: usize = 8;

/// Whether that gets an API serving on each host that muster has left with something parked or a journal.
pub fn exists(world: &World) -> bool {
    let is_touched =
        |host: &usize| world.hosts[*host].has_power && (world.hosts[*host].journal.is_some() || !world.serves(*host));
    HOSTS.into_iter().filter(is_touched).all(|host| leads_out(world.clone(), host))
}

fn leads_out(mut world: World, goal: usize) -> bool {
    let host_at = |at: &Endpoint| HOSTS.into_iter().find(|&host| endpoint(host) == *at).unwrap();
    // "Run this again" comes first.
    let again = world.hosts[goal].journal.as_ref().and_then(|journal| journal.request.clone());
    let mut next = (goal, again.unwrap_or(Request::Recover), false);
    for _ in 0..MOST_COMMANDS {
        let (host, request, abandons) = next;
        let refusal = run(&mut world, host, request.clone(), abandons);
        if world.serves(goal) {
            return true;
        }
        next = match refusal {
            Some(Refusal::HasQuorum(_)) => (host, Request::Rejoin, false),
            Some(Refusal::OldClusterHasQuorum(_) | Refusal::Replaced(_) | Refusal::Unrelated(_)) => {
                (host, Request::Rejoin, true)
            }
            Some(Refusal::FurtherAhead { survivor: at, .. } | Refusal::NewerHasNoQuorum { newer: at, .. }) => {
                (host_at(&at), Request::Recover, false)
            }
            Some(Refusal::NoData | Refusal::RestoreIsUnfinished { .. }) => (host, snapshot(), false),
            Some(Refusal::IsFenced(_) | Refusal::OwnIsFenced) => {
                world.clusters.values_mut().for_each(|cluster| cluster.is_fenced = false);
                (host, Request::Rejoin, false)
            }
            Some(Refusal::HealthyLearner(_)) => {
                let cluster = world.etcd(host).unwrap().cluster;
                world.clusters.get_mut(&cluster).unwrap().members.get_mut(&host).unwrap().1 = false;
                (goal, Request::Recover, false)
            }
            Some(Refusal::TwoClusters(_, unwanted)) => {
                world.switch_power(host_at(&unwanted));
                (host, request, abandons)
            }
            // It has timed out on a coordinator, whose own host is in the middle of a run. Status names that host.
            None if let Some(other) =
                HOSTS.into_iter().find(|&it| it != host && world.works(it) && !world.serves(it)) =>
            {
                let again = world.hosts[other].journal.as_ref().and_then(|journal| journal.request.clone());
                (other, again.unwrap_or(Request::Recover), false)
            }
            _ => (goal, Request::Recover, false),
        };
    }
    false
}

fn run(world: &mut World, host: usize, request: Request, abandons: bool) -> Option<Refusal> {
    world.type_command(host, request);
    world.running.as_mut().unwrap().run.abandons_recovery = abandons;
    let mut refusal: Option<Refusal> = None;
    for _ in 0..100 {
        match world.running.is_some().then(|| world.step()) {
            Some(Outcome::GoesOn) => {}
            Some(Outcome::Refused(why)) => refusal = Some(why),
            Some(Outcome::Waits | Outcome::Ended) | None => {
                world.running = None;
                return refusal;
            }
        }
    }
    panic!("the run never ends: {world:?}");
}
