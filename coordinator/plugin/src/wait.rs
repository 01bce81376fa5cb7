//! `wait`.

use std::time::Duration;

use muster_common::names::NodeName;
use muster_proto::v1::Removability;
use tokio::time::{sleep, timeout};

use crate::{
    check,
    failure::{Exit, Failure, Result},
    flags::Global,
    print,
    watch::{PATIENCE, Updates, is_current},
};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub async fn run(
    global: &Global,
    voters: Option<u32>,
    node: Option<NodeName>,
    to_stop: Option<NodeName>,
) -> Result<Exit> {
    let mut obstacles = String::new();
    let mut updates = Updates::new(global, None);
    let until_met = async {
        loop {
            let status = updates.next().await?;
            let is_removed = match &node {
                Some(node) if status.removals.iter().any(|removal| removal.node == node.as_str()) => false,
                Some(node) => is_current(&status) && updates.is_removed(node).await?,
                None => true,
            };
            if !is_removed || status.quorum.unwrap_or_default().healthy < voters.unwrap_or(0) {
                continue;
            }
            let Some(node) = &to_stop else { return Ok::<_, Failure>(status) };
            match updates.check_stop(node).await? {
                Some(stop) if stop.safety() == Removability::Safe => return Ok(status),
                stop => obstacles = stop.as_ref().map(check::reasons).unwrap_or_default(),
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    };
    let Ok(status) = timeout(global.timeout.unwrap_or(PATIENCE), until_met).await else {
        let Some(last) = &updates.last else { return Err(Failure::new(Exit::Unknown, updates.state())) };
        let request = node.map(|node| match last.removals.iter().find(|removal| removal.node == node.as_str()) {
            Some(removal) => format!("\nThe request to remove {node} still stands: {}.", removal.step),
            None => format!("\nNo removal of {node} is pending."),
        });
        return Err(Failure::new(
            Exit::TimedOut,
            format!("timed out. {}{}{obstacles}", updates.state(), request.unwrap_or_default()),
        ));
    };
    let status = status?;
    if global.wants_json() {
        print::message(&status)?;
    } else {
        print::raw(&print::verdict(&status.summary, status.verdict().into()));
    }
    Ok(Exit::Done)
}
