//! `recover` and `rejoin`: one loop that asks `muster_host` for the next step, says what it is, and takes it.

use muster_backup::{At, Place};
use muster_host::{
    machine::{self, Purpose},
    plan::{self, Program, Request, Run, Step},
};

use crate::{
    failure::{Exit, Failure, Result},
    flags::{Global, Key, OnHost},
    print,
};

mod address;
mod coordinator;
mod corrupt;
mod keys;
mod nodes;
mod recovery;
mod rejoining;
mod report;
mod session;
mod source;

use recovery::Recovery;
use rejoining::Rejoining;
use session::{Session, Work};
use source::Stored;

pub async fn recover(
    global: &Global,
    snapshot: Option<&Place>,
    at: Option<At>,
    key: &Key,
    flags: &OnHost,
) -> Result<Exit> {
    let mut machine = session::find(flags, Purpose::Recover);
    let mut stored: Option<Stored> = None;
    if let Some(place) = snapshot.filter(|_| machine.is_ok() || machine::is_blank(&flags.host_root)) {
        // A host that has no control plane may be of another distribution, whose own steps are then what matters.
        let with_own_steps = |failure: Failure| match &machine {
            Err(steps) => steps.clone().and(&failure.message),
            Ok(_) => failure,
        };
        let found = stored.insert(Stored::find(global, place, at, key).await.map_err(with_own_steps)?);
        if let Some(keys) = found.keys().await? {
            if !keys::put_back(global, flags, &keys, machine.as_mut().ok()).await? {
                return Ok(Exit::Done);
            }
            // Release the host's lock before taking it again.
            drop(machine);
            machine = session::find(flags, Purpose::Recover);
        }
    }
    let machine = machine?;
    let request = stored.as_ref().map_or(Request::Recover, |stored| stored.request(&machine.folders));
    let recovery = Recovery::of(stored);
    let mut session = Session::open(global, flags, machine, Run::new(request)).await?;
    let failure = match drive(&mut session, recovery).await {
        Ok(Some(exit)) => return Ok(exit),
        Ok(None) => {
            put_back(&mut session).await?;
            let words = "This host's member has quorum, so there is nothing to recover.";
            session.report.end(serde_json::json!({ "done": true }), words);
            return Ok(Exit::Done);
        }
        Err(failure) => failure,
    };
    Err(match put_back(&mut session).await {
        Ok(state) => failure.and(state),
        Err(other) => failure.and(&format!("Putting this host back failed too: {}. Run this again.", other.message)),
    })
}

pub async fn rejoin(global: &Global, abandons_recovery: bool, flags: &OnHost) -> Result<Exit> {
    let (machine, mut run) = (session::find(flags, Purpose::Rejoin)?, Run::new(Request::Rejoin));
    run.abandons_recovery = abandons_recovery;
    let mut session = Session::open(global, flags, machine, run).await?;
    match drive(&mut session, Rejoining::default()).await {
        Ok(exit) => Ok(exit.unwrap_or(Exit::Done)),
        Err(failure) if session.run.has_begun() => {
            Err(failure.and("This host's control plane may be stopped. Run this again to carry on."))
        }
        Err(failure) => Err(failure),
    }
}

/// Takes steps until the run ends. Returns `None` if there was nothing to do.
async fn drive(session: &mut Session<'_>, mut work: impl Work) -> Result<Option<Exit>> {
    loop {
        let step = session.next().await?;
        match step {
            Step::Leave => return Ok(None),
            Step::Stop | Step::UndoSwap if session.flags.dry_run => {
                let words = "An earlier run was cut short while it swapped the data. A real run first puts the old \
                             data back, and then shows its plan. This was a dry run, and nothing was changed.";
                session.report.end(serde_json::json!({ "done": false }), words);
                return Ok(Some(Exit::Done));
            }
            Step::Begin | Step::Resume => {
                let limit = session.limit();
                let question = limit.on(work.prepare(session, step == Step::Resume)).await?;
                if !session.agree(question).await? {
                    return Ok(Some(Exit::Done));
                }
            }
            _ => {}
        }
        let limit = session.limit();
        if let Some(exit) = limit.on(work.take(session, step)).await? {
            return Ok(Some(exit));
        }
        session.took(step).await?;
    }
}

/// Undoes what it can of a run that failed or was killed. Such a run may have left the control plane stopped, and the
/// cluster may need this member. Returns a sentence on the host's state afterwards.
async fn put_back(session: &mut Session<'_>) -> Result<&'static str> {
    while session.machine.journal.is_some() && !session.flags.dry_run {
        session.machine.forget_files();
        session.survey.files = session.machine.files(true).await?;
        let Some(step) = plan::retreat(&session.run, session.machine.journal.as_ref(), &session.survey.files) else {
            break;
        };
        if step == Step::StartTheRest && !session.run.has_begun() {
            print::note("What an earlier run had stopped has been started again.");
        }
        let limit = session.limit_afresh();
        limit.on(session.take_on_host(step)).await?;
        session.run.took(step);
    }
    let (journal, files) = (session.machine.journal.as_ref(), &session.survey.files);
    Ok(if session.run.has_begun() && journal.is_some_and(|journal| journal.is_swapped(files)) {
        "The restored data is in place. Once the cause is mended, run this again to carry on."
    } else if files.parked.contains(&Program::Etcd) {
        "This host's control plane is stopped, and its manifests are in /etc/kubernetes/muster/parked."
    } else {
        "This host is as it was."
    })
}
