//! The joins that do not finish and the peer URLs that are wrong, which muster has to mend among the faults.

use std::time::Instant;

use muster_lab::{Lab, until};

use crate::{
    history,
    schedule::{Episode, Event},
};

pub const JOINER: &str = "f";

pub async fn fail(lab: &mut Lab, history: &history::Shared) {
    let began = Instant::now();
    lab.add_learner(JOINER).await;
    let mut history = history.lock();
    history.joiner = Some((lab.members[JOINER].id, began));
    history.went_down(lab.members[JOINER].id);
}

pub async fn abandon(lab: &mut Lab, history: &history::Shared) {
    let began = Instant::now();
    lab.join_as_learner(JOINER).await;
    history.lock().joiner = Some((lab.members[JOINER].id, began));
}

pub async fn misaddress(lab: &Lab, node: &str, history: &history::Shared) {
    history.lock().misaddressed = Some(lab.members[node].id);
    // muster mends only the host.
    let astray = lab.members[node].peer_url.replace(&lab.ip(node).to_string(), &lab.ip("astray").to_string());
    lab.set_peer_url_by_hand(node, &astray).await;
}

/// Waits until muster has mended what the episode began with, and takes the sixth member away again.
pub async fn finish(lab: &mut Lab, episode: &Episode, history: &history::Shared) {
    for event in episode.events() {
        match event {
            Event::FailJoin | Event::AbandonJoin => {
                until("the join ends", async || lab.listed().await.iter().all(|member| !member.is_learner())).await;
                let is_meant_to_vote = event == Event::AbandonJoin && !episode.has(Event::KillJoiner);
                assert!(!is_meant_to_vote || lab.votes(JOINER).await, "a sound learner was removed");
                lab.remove_by_hand(JOINER).await;
                lab.kill_node(JOINER);
                until("its Node goes", async || {
                    let _ = lab.nodes().delete(JOINER, &Default::default()).await;
                    matches!(lab.nodes().get_opt(JOINER).await, Ok(None))
                })
                .await;
            }
            Event::AskForLearner => {
                until("the learner is added", async || history.lock().has_got_learner).await;
                until("it is cleared away", async || lab.listed().await.iter().all(|member| !member.is_learner()))
                    .await;
            }
            Event::Misaddress(node) => {
                until("the peer URL is mended", async || lab.peer_url(node).await == lab.members[node].peer_url).await;
            }
            _ => {}
        }
    }
}
