//! The faults, drawn from a seed before anything runs, so that a seed always gives the same ones.

use std::time::Duration;

use fastrand::Rng;
use muster_lab::path::{API, Cut};

/// kube-apiserver uses the first one's member, so that one is never wiped or meant to go.
pub const NODES: [&str; 5] = ["a", "b", "c", "d", "e"];
/// In episodes. These cost the most CPU, and are spaced evenly so that no long run lacks them.
const WIPE_EVERY: u64 = 15;
const RESTORE_EVERY: u64 = 22;
/// Chance alone seldom hides a live member from muster for long, deletes its Node, and leaves muster able to act.
const HIDE_EVERY: u64 = 4;
/// Of so many episodes, each begins in another way: with a full etcd, a defragmentation, a failed join, an
/// abandoned one, a wrong peer URL, a request for a learner, or a CORRUPT alarm.
const OPENINGS: u64 = 7;
const UNDELETE_EVERY: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Kill(&'static str),
    Pause(&'static str),
    Partition(&'static str),
    Flap(&'static str),
    Wipe(&'static str),
    Cut(&'static str, Cut),
    Delay(&'static str, Duration),
    RestartAgent(&'static str),
    /// Only this one is ever killed, so that the other lives long enough to show a leak.
    KillCoordinatorOne,
    PauseCoordinator(&'static str),
    RestartApi,
    Compact,
    RotateCertificates,
    /// Once the episode has converged, every member goes back to a snapshot from before it.
    Restore,
    /// A sixth member is added as a learner, and never starts.
    FailJoin,
    /// It starts and gets a Node, and nobody promotes it.
    AbandonJoin,
    KillJoiner,
    /// The operator starts asking muster for a learner, which then never starts.
    AskForLearner,
    /// Its peer URL is set to an address where nothing listens.
    Misaddress(&'static str),
    /// The operator starts asking for that to be mended.
    UpdateAddress(&'static str),
    /// History fills the quota, until etcd raises NOSPACE.
    Fill,
    /// The operator asks for every voter to be defragmented.
    Defragment,
    /// CORRUPT is raised for a member whose data is sound.
    FalseAlarm(&'static str),
    SlowDisk(&'static str, Duration),
    /// A snapshot is begun, and nobody reads it until the faults are healed.
    StallSnapshot(&'static str),
    /// An object is deleted, and the operator starts trying to undelete it.
    Undelete,
    Delete(&'static str),
    /// The operator starts approving now, and not only once the faults are healed.
    Approve,
}

/// Events, each followed by a wait. Then every fault is healed, and the cluster must converge.
pub struct Episode(pub Vec<(Event, Duration)>);

impl Event {
    /// What the summary counts it as, if it is a fault.
    pub fn fault(self) -> Option<&'static str> {
        Some(match self {
            Self::Kill(_) => "member killed",
            Self::Pause(_) => "member paused",
            Self::Partition(_) => "member partitioned",
            Self::Flap(_) => "member flapping",
            Self::Wipe(_) => "member wiped",
            Self::Cut(API, Cut::Refuse) => "path to the API refusing",
            Self::Cut(API, Cut::BlackHole) => "path to the API a black hole",
            Self::Delay(API, _) => "path to the API delayed",
            Self::Cut(_, Cut::Refuse) => "path to a member refusing",
            Self::Cut(_, Cut::BlackHole) => "path to a member a black hole",
            Self::Delay(..) => "path to a member delayed",
            Self::RestartAgent(_) => "agent restarted",
            Self::KillCoordinatorOne => "coordinator killed",
            Self::PauseCoordinator(_) => "coordinator paused",
            Self::RestartApi => "kube-apiserver restarted",
            Self::Compact => "compaction",
            Self::RotateCertificates => "certificates rotated",
            Self::Restore => "restore",
            Self::FailJoin => "join failed",
            Self::AbandonJoin => "join abandoned",
            Self::KillJoiner => "joining member killed",
            Self::Misaddress(_) => "peer URL made wrong",
            Self::Fill => "etcd filled",
            Self::FalseAlarm(_) => "CORRUPT raised",
            Self::SlowDisk(..) => "disk slowed",
            Self::StallSnapshot(_) => "snapshot stalled",
            Self::Undelete => "object deleted",
            Self::Delete(_) | Self::Approve | Self::UpdateAddress(_) | Self::Defragment | Self::AskForLearner => {
                return None;
            }
        })
    }
}

impl Episode {
    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.0.iter().map(|&(event, _)| event)
    }

    pub fn has(&self, event: Event) -> bool {
        self.events().any(|other| other == event)
    }

    /// The nodes that end it with a new member and a new Node.
    pub fn replaced(&self) -> Vec<&'static str> {
        NODES.into_iter().filter(|node| self.has(Event::Delete(node)) || self.has(Event::Wipe(node))).collect()
    }
}

/// Episodes with at least this many faults and deletions in all.
pub fn draw(seed: u64, faults: usize, removals: usize) -> Vec<Episode> {
    let mut rng = Rng::with_seed(seed);
    let mut episodes: Vec<Episode> = Vec::new();
    loop {
        let events = || episodes.iter().flat_map(Episode::events);
        let struck = events().filter_map(Event::fault).count();
        let deleted = events().filter(|event| matches!(event, Event::Delete(_))).count();
        if struck >= faults && deleted >= removals {
            return episodes;
        }
        // Aims at where the faults will be after this episode.
        let due = ((struck + 11) * removals).div_ceil(faults.max(1)).saturating_sub(deleted);
        episodes.push(episode(&mut rng, seed.wrapping_add(episodes.len() as u64), due.min(2)));
    }
}

fn episode(rng: &mut Rng, turn: u64, deletions: usize) -> Episode {
    let (wipes, restores) = (turn % WIPE_EVERY == 5, turn % RESTORE_EVERY == 6);
    let mut victims = NODES[usize::from(wipes || rng.u8(..6) > 0)..].to_vec();
    rng.shuffle(&mut victims);
    // Two is where a careless removal costs quorum, and three has lost it already.
    let hides = turn % HIDE_EVERY == 1 && deletions > 0 && !restores;
    victims.truncate(if hides { 1 } else { rng.choice([1, 1, 2, 2, 2, 2, 3]).unwrap() });
    // A snapshot must have today's members, so nobody is replaced between it and its restore.
    let wiped = victims.pop_if(|_| wipes && !restores);
    let mut events: Vec<Event> = Vec::new();
    for &node in &victims {
        events.extend(rng.choice([Event::Kill(node), Event::Pause(node), Event::Partition(node), Event::Flap(node)]));
    }
    let faults = rng.usize(10..=12);
    while events.len() < faults {
        let event = lesser_fault(rng);
        events.extend((!events.contains(&event)).then_some(event));
    }
    let mut hidden: Option<Event> = None;
    if !restores {
        // A member that is down, or only looks it, is the likeliest to be deleted.
        let mut doomed = NODES[1..].to_vec();
        rng.shuffle(&mut doomed);
        if hides {
            doomed.sort_by_key(|node| victims.contains(node) || wiped == Some(node));
            hidden = Some(Event::Cut(doomed[0], any_cut(rng)));
        } else if rng.bool() {
            let is_cut = |node: &str| events.iter().any(|event| matches!(event, Event::Cut(host, _) if *host == node));
            doomed.sort_by_key(|node| !victims.contains(node) && !is_cut(node));
        }
        events.extend(doomed[..deletions].iter().copied().map(Event::Delete));
        events.extend((deletions > 0 && rng.bool()).then_some(Event::Approve));
    }
    let opening = (!wipes && !restores).then(|| opening(rng, turn, &mut events)).flatten();
    rng.shuffle(&mut events);
    events.splice(..0, hidden);
    // A coordinator that starts after a wipe has to choose between the clusters.
    events.splice(..0, wiped.into_iter().flat_map(|node| [Event::Wipe(node), Event::KillCoordinatorOne]));
    events.splice(..0, opening);
    events.splice(..0, (turn.is_multiple_of(UNDELETE_EVERY) && !restores).then_some(Event::Undelete));
    events.extend(restores.then_some(Event::Restore));
    let mut timed: Vec<(Event, Duration)> =
        events.into_iter().map(|event| (event, Duration::from_millis(rng.u64(..300)))).collect();
    // Mostly long enough for a silent member to be taken for dead, and sometimes for the Lease to change hands.
    timed.last_mut().unwrap().1 += Duration::from_millis(rng.choice([1000, 2500, 2500, 2500, 3500, 7000]).unwrap());
    Episode(timed)
}

/// Returns what must come before any fault, and adds what may come among them.
fn opening(rng: &mut Rng, turn: u64, events: &mut Vec<Event>) -> Option<Event> {
    if turn % OPENINGS <= 1 {
        events.extend(rng.choice(NODES).map(Event::StallSnapshot));
    }
    match turn % OPENINGS {
        0 => Some(Event::Fill),
        1 => Some(Event::Defragment),
        2 => Some(Event::FailJoin),
        3 => {
            events.extend(rng.bool().then_some(Event::KillJoiner));
            Some(Event::AbandonJoin)
        }
        5 => {
            events.push(Event::AskForLearner);
            None
        }
        6 => rng.choice(NODES).map(Event::FalseAlarm),
        _ => {
            let staying: Vec<&str> = NODES.into_iter().filter(|node| !events.contains(&Event::Delete(node))).collect();
            let node = rng.choice(staying)?;
            events.push(Event::UpdateAddress(node));
            Some(Event::Misaddress(node))
        }
    }
}

fn any_cut(rng: &mut Rng) -> Cut {
    rng.choice([Cut::Refuse, Cut::BlackHole]).unwrap()
}

/// One that leaves every member serving. Those that stop muster altogether are rarer, or it would seldom act
/// under the others.
fn lesser_fault(rng: &mut Rng) -> Event {
    let (node, cut) = (rng.choice(NODES).unwrap(), any_cut(rng));
    let delay = Duration::from_millis(rng.choice([20, 50, 100, 200, 400]).unwrap());
    match rng.u8(..100) {
        0 => Event::RestartApi,
        1..4 => Event::Cut(API, cut),
        4..10 => Event::Delay(API, delay),
        10..22 => Event::Cut(node, cut),
        22..44 => Event::Delay(node, delay),
        44..50 => Event::KillCoordinatorOne,
        50..55 => Event::PauseCoordinator(rng.choice(["one", "two"]).unwrap()),
        55..70 => Event::Compact,
        70..82 => Event::RotateCertificates,
        82..92 => Event::SlowDisk(node, delay / 4),
        _ => Event::RestartAgent(node),
    }
}
