//! `undelete`: gather, show the plan, ask, and write.

use std::{collections::BTreeSet, time::Duration};

use bytesize::ByteSize;
use muster_backup::{At, Place};
use muster_common::clock::unix_millis;
use muster_history::{
    Extent, Key, Selection,
    undelete::{Found, Live, Needs, Plan},
};
use tokio::time::{Instant, sleep};

use super::{
    etcd::Survey,
    event,
    paste::Paste,
    plan,
    site::Site,
    words,
    worker::{OfBackup, OfEtcd},
    working,
};
use crate::{
    confirm::confirm,
    failure::{Exit, Failure, Result},
    flags::{Global, Output, Undelete},
    print,
};

/// How far a running recorder's folder and bucket may be behind etcd.
const FOLDER_LAG: Duration = Duration::from_secs(5);
const BUCKET_LAG: Duration = Duration::from_secs(10);
/// A backup that ends this long ago has no recorder that is about to catch up.
const STOPPED_AFTER: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Long enough for the controllers to hear of a wave. Nothing shows when they have.
const SETTLES_IN: Duration = Duration::from_millis(500);
/// A round ends early when a key is taken meanwhile, or a member fails.
const MOST_FAILED_ROUNDS: usize = 5;
const RUN_AGAIN: &str = "Run the same command again to finish.";

struct Run<'a> {
    global: &'a Global,
    site: Site<'a>,
    paste: Paste,
    found: Found,
    live: Live,
    /// The keys that this run has put back.
    written: BTreeSet<String>,
}

pub async fn run(global: &Global, flags: &Undelete) -> Result<Exit> {
    let selection = super::selection(global, Some(&flags.target), flags.name.as_ref()).await?;
    if selection.name().is_none() {
        return Err(Failure::new(
            Exit::Usage,
            "name the object, as TYPE/NAME. `kubectl muster history --deleted` lists them",
        ));
    }
    super::echo("--at", flags.at);
    let (site, paste) = (Site::new(global, &flags.reach)?, Paste::new(global, &flags.reach));
    let mut run = Run { global, site, paste, found: Found::default(), live: Live::default(), written: BTreeSet::new() };
    let survey = working(global, "Reading the backup", run.gather(&selection, flags)).await?;
    let approved = run.show_plan(flags.at)?;
    if approved.is_empty() {
        return Ok(run.finish(&approved));
    }
    run.check_room(&survey)?;
    if flags.dry_run {
        return Ok(run.finish(&BTreeSet::new()));
    }
    if !flags.yes {
        confirm(&format!("Put back {}?", words::objects(approved.len() as u64))).await?;
    }
    let write = async {
        event::leave(global, &mut run.site, &survey, &run.found, approved.len()).await?;
        run.put_back(&approved).await.map_err(|failure| failure.and(RUN_AGAIN))
    };
    working(global, "Putting objects back", write).await?;
    Ok(run.finish(&approved))
}

impl Run<'_> {
    async fn gather(&mut self, selection: &Selection, flags: &Undelete) -> Result<Survey> {
        let survey: Survey = self.site.ask_etcd(OfEtcd::Survey).await?;
        let lag = if matches!(flags.reach.from, Some(Place::Bucket { .. })) { BUCKET_LAG } else { FOLDER_LAG };
        self.wait_for_recorder(survey.revision, lag).await?;
        self.read(selection, flags.at).await?;
        // The backup's last deletion was not the last one, so the version to take is the backup's latest.
        if self.found.is_in_use_again && flags.at.is_none() && !self.live.objects.contains_key(&self.found.root) {
            self.read(selection, self.found.end.map(|end| At::Revision(end.revision))).await?;
        }
        // A recovery changes etcd's cluster ID, and two clusters can share one, so the UID decides where it is known.
        let is_same_cluster = match (&self.found.kubernetes_uid, &survey.kubernetes_uid) {
            (Some(backed_up), Some(live)) => backed_up == live,
            _ => self.found.cluster == Some(survey.cluster),
        };
        match is_same_cluster {
            true => Ok(survey),
            false => Err(Failure::new(
                Exit::Refused,
                "the backup is not known to be this cluster's, so nothing is put back. Check --from and the kubeconfig's context",
            )),
        }
    }

    /// A script can run this within a moment of the deletion. A backup that has stopped is not waited for.
    async fn wait_for_recorder(&mut self, revision: i64, lag: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let Extent { last, .. } = self.site.ask_backup(OfBackup::Extent).await?;
            let age = Duration::from_millis(unix_millis().saturating_sub(last.time));
            if last.revision >= revision || age > STOPPED_AFTER || began.elapsed() > lag {
                return Ok(());
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn read(&mut self, selection: &Selection, at: Option<At>) -> Result<()> {
        self.found = self.site.ask_backup(OfBackup::Gather { selection: selection.clone(), at }).await?;
        self.look().await
    }

    async fn look(&mut self) -> Result<()> {
        self.live = self.site.ask_etcd(OfEtcd::Look(Needs::of(&self.found))).await?;
        Ok(())
    }

    /// Returns the keys that the person is asked about.
    fn show_plan(&self, at: Option<At>) -> Result<BTreeSet<String>> {
        let (found, plan) = (&self.found, Plan::new(&self.found, &self.live));
        if let Some(conflict) = plan.refusal() {
            self.print_json(&plan);
            return Err(Failure::new(Exit::Refused, plan::refusal(found, conflict, &self.paste)));
        }
        let approved = BTreeSet::from_iter(plan.to_put_back().into_keys().map(str::to_owned));
        let has_always_been_there =
            self.live.objects.get(&found.root).is_some_and(|root| root.created <= found.revision);
        if has_always_been_there && approved.is_empty() && at.is_none() {
            let root = Key::of(&found.root).arguments();
            let list = self.paste.command("history --deleted");
            return Err(Failure::new(Exit::Refused, format!("{root} has not been deleted. To see what has:\n{list}")));
        }
        let text = plan::text(found, &plan, &self.paste, self.global.output == Some(Output::Wide));
        if self.global.wants_json() {
            print::note(&text);
        } else {
            print::raw(&text);
        }
        Ok(approved)
    }

    /// Going over the quota would stop every write in the cluster.
    fn check_room(&self, survey: &Survey) -> Result<()> {
        let bytes: usize = Plan::new(&self.found, &self.live).to_put_back().values().map(|it| it.value.len()).sum();
        // etcd's pages can be half empty.
        let needed = 2 * bytes as u64;
        let why = match survey.room {
            _ if survey.is_corrupt => "etcd has raised CORRUPT".to_owned(),
            _ if survey.is_full => "etcd has raised NOSPACE".to_owned(),
            Some(room) if room < needed => {
                format!("this needs {}, and etcd has {} of its quota left", ByteSize(needed), ByteSize(room))
            }
            _ => return Ok(()),
        };
        Err(Failure::new(
            Exit::Held,
            format!("{why}, so nothing is put back. `kubectl muster status` says what to do first"),
        ))
    }

    /// Each wave is planned afresh, because a person may have taken long to answer, and controllers act meanwhile.
    async fn put_back(&mut self, approved: &BTreeSet<String>) -> Result<()> {
        let mut failed_rounds: usize = 0;
        loop {
            match self.write_next_wave(approved).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(failure) if failure.may_pass && failed_rounds < MOST_FAILED_ROUNDS => failed_rounds += 1,
                Err(failure) => return Err(failure),
            }
            sleep(SETTLES_IN).await;
        }
    }

    /// Returns true if nothing was left to write.
    async fn write_next_wave(&mut self, approved: &BTreeSet<String>) -> Result<bool> {
        self.look().await?;
        let plan = Plan::new(&self.found, &self.live);
        // What has been deleted again since this run wrote it is not fought over.
        let wave = plan.first_wave(|key| approved.contains(key) && !self.written.contains(key));
        for batch in &wave {
            let objects = batch.iter().map(|&key| (key.to_owned(), plan.items[key].object.clone())).collect();
            if !self.site.ask_etcd(OfEtcd::Create(objects)).await? {
                return Err(Failure::passing("others keep creating objects with the same names."));
            }
            self.written.extend(batch.iter().map(|&key| key.to_owned()));
        }
        Ok(wave.is_empty())
    }

    /// Reports by what etcd has at the end, and not by what was sent to it.
    fn finish(&self, approved: &BTreeSet<String>) -> Exit {
        let plan = Plan::new(&self.found, &self.live);
        let lost = Vec::from_iter(approved.iter().filter_map(|key| Some((key, plan.why_absent(key)?))));
        let mut lines = Vec::from_iter(lost.iter().map(|(key, why)| format!("{}: {why}", Key::of(key).arguments())));
        let conflicts = plan.conflicts().count();
        let exit = if conflicts + lost.len() > 0 { Exit::Held } else { Exit::Done };
        lines.push(match (approved.len() - lost.len(), plan.to_put_back().len(), exit) {
            (0, 0, Exit::Done) => "Nothing is missing.".to_owned(),
            (0, _, _) => "Nothing was changed.".to_owned(),
            (count, _, Exit::Done) => format!("Put back {}.", words::objects(count as u64)),
            (count, _, _) => format!(
                "Put back {}, and not those above. Run this again once a cause has gone.",
                words::objects(count as u64)
            ),
        });
        if !self.print_json(&plan) {
            print::raw(&format!("\n{}", print::verdict(&lines.join("\n"), exit)));
        }
        exit
    }

    /// Returns whether JSON was asked for.
    fn print_json(&self, plan: &Plan) -> bool {
        if self.global.wants_json() {
            print::json(&plan::to_json(&self.found, plan, &self.paste, &self.written));
        }
        self.global.wants_json()
    }
}
