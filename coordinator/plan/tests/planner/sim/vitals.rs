//! What the simulated members' metrics, hashes and certificates show, and the requests that have no ledger entry.

use std::time::Duration;

use muster_plan::{
    Action, CertificateUse, Comparison, Expiry, Fingerprint, Issuer, Kind, Now, Outcome, Slowness, Unrecorded, Vitals,
};

use super::Sim;
use crate::fixtures::id;

impl Sim {
    /// Nothing if the line is about something else.
    pub(super) fn vitals_event(&mut self, words: &[&str]) -> Option<()> {
        let now = self.now();
        match *words {
            ["unlink", one, other] => {
                self.vitals(one)?.unlinked.insert(id(other), now.time);
                self.vitals(other)?.unlinked.insert(id(one), now.time);
            }
            ["only-dials-out", machine] => self.vitals(machine)?.only_dials_out = true,
            ["slow-disk", machine] => self.vitals(machine)?.disk.slowness = Slowness::RisksElections,
            ["free-disk", mebibytes, "on", machine] => {
                self.vitals(machine)?.free_disk = Some(mebibytes.parse::<u64>().ok()? << 20)
            }
            ["process-starts", machine] => self.vitals(machine)?.started_at = Some(now.unix),
            ["clock-of", machine, "is-slow-by", seconds] => {
                self.vitals(machine)?.clock =
                    Some(Now { unix: now.unix - seconds.trim_end_matches('s').parse::<u64>().ok()?, ..now });
            }
            ["forget-ages"] => {
                let store = self.world.store.as_mut()?;
                store.ages = Default::default();
                store.replace_records(store.records.clone(), now.time);
            }
            ["certificate", issuer, subject, "on", machine, "lasts", days] => {
                let left = Duration::from_hours(24 * days.trim_end_matches('d').parse::<u64>().ok()? + 1);
                let (of, at) = (CertificateUse::ClientPort, now.unix + left.as_secs());
                self.vitals(machine)?.certificates = vec![Expiry { of, at, issuer: Issuer::of(issuer, subject) }];
            }
            // Each word is the machines that share a hash.
            ["hashes", ref sides @ ..] => {
                let mut comparison = Comparison { is_under_alarm: true, ..Comparison::default() };
                let voters = self.cluster().voters().count();
                let has_majority = sides.iter().any(|side| side.len() * 2 > voters);
                for (hash, side) in (0..).zip(sides) {
                    for machine in side.chars().map(String::from) {
                        comparison.fingerprints.insert(id(&machine), Fingerprint { hash, compacted_to: 0 });
                        let vitals = self.vitals(&machine)?;
                        vitals.is_vetted = side.len() * 2 > voters;
                        vitals.has_diverged = has_majority && !vitals.is_vetted;
                    }
                }
                self.world.cluster.as_mut()?.comparison = Some(comparison);
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn ask_alone(&mut self, verb: &str, member: &[&str]) -> String {
        self.probe();
        let (world, policy, now) = (&self.world, &self.policy, self.now());
        let answer = match (verb, member) {
            ("spare", _) => Ok(format!("{:?}", muster_plan::spare_voters(world, policy, now).unwrap())),
            (_, [machine]) => self.remove_unrecorded(machine),
            _ => muster_plan::disarming(world, policy, now).map(|alarms| format!("disarm {alarms:?}")),
        };
        answer.unwrap_or_else(|refusal| format!("refused: {refusal}"))
    }

    pub fn remove_unrecorded(&mut self, machine: &str) -> Result<String, muster_plan::Refusal> {
        let (mut change, mut calls) = (Unrecorded::new(id(machine), Kind::Removal, self.time), Vec::<String>::new());
        for _ in 0..10 {
            self.probe();
            let Some(action) = change.next(self.world.clone(), &self.policy, self.now())? else {
                return Ok(calls.join(", "));
            };
            match &action {
                Action::Send { kind, member, .. } => drop(self.commit(kind, *member)),
                Action::MoveLeader { to, .. } => self.world.cluster.as_mut().unwrap().leader = Some(*to),
                _ => continue,
            }
            change.finish(&action, &Outcome::Done, self.time);
            calls.push(action.to_string());
        }
        Ok("still waiting".to_owned())
    }

    fn vitals(&mut self, machine: &str) -> Option<&mut Vitals> {
        Some(&mut self.members().get_mut(&id(machine))?.vitals)
    }
}
