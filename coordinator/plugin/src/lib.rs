//! `kubectl muster`. Internal: not a stable API.
#![doc(hidden)]

use std::process::ExitCode;

use muster_kube::ca;
use muster_plan::{Kind, Subject};

mod alarms;
mod alone;
mod change;
mod check;
mod complete;
mod confirm;
mod connect;
mod credentials;
mod defrag;
mod direct;
mod failure;
mod fence;
mod flags;
mod guard;
mod history;
mod inspect;
mod keep;
mod login;
mod operation;
mod print;
mod release;
mod removal;
mod render;
mod rescue;
mod route;
mod snapshot;
mod wait;
mod watch;

use alarms::{Compaction, Disarming};
use alone::Alone;
use change::Change;
use defrag::Defragmentation;
use failure::{Exit, Failure, Result, TIMEOUT, within};
use flags::{Command, Flags};
use removal::Removal;

pub async fn main() -> ExitCode {
    if complete::for_kubectl() {
        return ExitCode::SUCCESS;
    }
    let exit = run(muster_common::flags::parse()).await.unwrap_or_else(|failure| {
        print::note(&format!("error: {}", failure.message));
        failure.exit
    });
    ExitCode::from(exit as u8)
}

async fn run(Flags { global, command }: Flags) -> Result<Exit> {
    let limit = global.timeout.unwrap_or(TIMEOUT);
    match command {
        Command::Status { watch: true, direct, .. } => inspect::watch(&global, &direct).await,
        Command::Status { direct, .. } => within(limit, inspect::status(&global, &direct)).await,
        Command::Check { nodes, id, stop: true } => {
            within(limit, check::stop(&global, flags::subjects(nodes, id))).await
        }
        Command::Check { nodes, id, .. } => within(limit, check::removal(&global, flags::subjects(nodes, id))).await,
        Command::Guard { state } => within(limit, guard::switch(&global, state)).await,
        Command::Remove { target, yes, direct } if direct.direct => {
            operation::run(&global, yes, Alone::new(&global, &direct, target.subject(), Kind::Removal)).await
        }
        Command::Remove { target, yes, .. } => {
            operation::run(&global, yes, Removal::new(&global, target.subject())).await
        }
        Command::Promote { target, yes, direct } if direct.direct => {
            operation::run(&global, yes, Alone::new(&global, &direct, target.subject(), Kind::Promotion)).await
        }
        Command::Promote { target, yes, .. } => {
            operation::run(&global, yes, change::Request::new(&global, Change::Promotion(target.subject()))).await
        }
        Command::UpdateAddress { node: Some(node), peer_url: None, yes, .. } => {
            operation::run(&global, yes, change::Request::new(&global, Change::AddressUpdate(node))).await
        }
        Command::UpdateAddress { node, id, peer_url, yes, direct } => {
            let wanted = node.map(Subject::Node).or(id.map(Subject::Member)).zip(peer_url);
            let (subject, peer_url) =
                wanted.ok_or_else(|| Failure::new(Exit::Usage, "give --direct and --peer-url too"))?;
            operation::run(&global, yes, Alone::new(&global, &direct, subject, Kind::AddressUpdate { peer_url })).await
        }
        Command::Disarm { yes, direct } => operation::run(&global, yes, Disarming::new(&global, &direct)).await,
        Command::Compact { yes, direct } => operation::run(&global, yes, Compaction::new(&global, &direct)).await,
        Command::Defrag { node, id, yes, direct } => {
            let subject = node.map(Subject::Node).or(id.map(Subject::Member));
            operation::run(&global, yes, Defragmentation::new(&global, &direct, subject)).await
        }
        Command::Keep { nodes, id, all } => keep::run(&global, (!all).then(|| flags::subjects(nodes, id)), limit).await,
        Command::Wait { healthy_voters, removed, can_stop } => {
            wait::run(&global, healthy_voters, removed, can_stop).await
        }
        Command::Snapshot { command } => snapshot::run(&global, command).await,
        Command::History(flags) => history::list(&global, &flags).await,
        Command::Undelete(flags) => history::undelete(&global, &flags).await,
        Command::Top(flags) => history::top(&global, &flags).await,
        Command::Relay { protocol } => history::relay(protocol).await,
        Command::Recover { snapshot, at, key, host } => {
            rescue::recover(&global, snapshot.as_ref(), at, &key, &host).await
        }
        Command::Rejoin { abandon_recovery, host } => rescue::rejoin(&global, abandon_recovery, &host).await,
        Command::Fence { yes } => fence::set(&global, true, yes).await,
        Command::Unfence { yes, direct } if direct.direct => fence::lift_directly(&global, &direct, yes).await,
        Command::Unfence { yes, .. } => fence::set(&global, false, yes).await,
        Command::Credentials { out, viewer, backup, ttl } => {
            let account = if viewer {
                ca::VIEWER
            } else if backup {
                ca::BACKUP
            } else {
                ca::OPERATOR
            };
            within(limit, credentials::write(&global, &out, account, ttl)).await
        }
        Command::Release { dry_run } => release::run(&global, dry_run, limit).await,
        Command::Version { client } => within(limit, inspect::version(&global, client)).await,
        Command::Completion { shell } => Ok(complete::script(shell)),
    }
}
