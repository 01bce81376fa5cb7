//! What `recover` and `rejoin` share: the survey, the deadline, and the steps that both take.

use std::{net::IpAddr, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, api::ListParams};
use muster_common::{address::Endpoint, tls};
use muster_etcd::Sight;
use muster_host::{
    machine::{Discovery, Machine, Programs, Purpose},
    plan::{self, Journal, Program, Request, Run, Step, Survey},
};
use muster_kube::call;
use muster_plan::CONTROL_PLANE_LABEL;
use serde_json::json;
use tokio::time::Instant;

use super::{
    nodes::internal_addresses,
    report::{Limit, Report, poll},
};
use crate::{
    direct,
    failure::{Exit, Failure, LONG_TIMEOUT, Result},
    flags::{Global, OnHost},
    print, route,
};

/// How long a survey stays fresh. Members can come back while a person thinks, or while the control plane stops.
const SURVEY_LASTS: Duration = Duration::from_secs(2);
/// How long to wait for the API to list the Nodes. The API is usually down and must not delay a recovery, so this is no
/// longer than it takes to probe a member without quorum.
const API_LISTS_IN: Duration = Duration::from_secs(3);

/// The part of a run that differs between `recover` and `rejoin`.
pub trait Work {
    /// Checks all that the run will need, and fills in the report's plan. Returns the question to ask.
    async fn prepare(&mut self, session: &mut Session<'_>, is_resuming: bool) -> Result<&'static str>;

    /// Takes one step. Returns the exit code if it was the last.
    async fn take(&mut self, session: &mut Session<'_>, step: Step) -> Result<Option<Exit>>;
}

pub struct Session<'a> {
    pub global: &'a Global,
    pub flags: &'a OnHost,
    pub report: Report<'a>,
    pub machine: Machine,
    pub discovery: Discovery,
    pub credentials: Option<tls::Source>,
    pub run: Run,
    pub survey: Survey,
    surveyed_at: Instant,
    /// When `--timeout` counts from. It is reset after the confirmation, so the person's time to answer does not count.
    timed_from: Instant,
    /// The run is past the point of no return, so later surveys need not read the database's keys.
    is_past_return: bool,
}

pub fn find(flags: &OnHost, purpose: Purpose) -> Result<Machine> {
    let machine = Machine::find(&flags.host_root, purpose)?;
    machine.check_certificates()?;
    Ok(machine)
}

impl<'a> Session<'a> {
    pub async fn open(global: &'a Global, flags: &'a OnHost, mut machine: Machine, mut run: Run) -> Result<Self> {
        let found = flags.tls.etcd_ca.is_none().then(|| direct::etcd_files(&machine.root)).flatten();
        let credentials = found.as_ref().unwrap_or(&flags.tls).watch(std::slice::from_ref(&machine.etcd.client_url));
        let credentials = credentials.map_err(|error| {
            let hint = "kubeadm's are in /etc/kubernetes/pki/etcd, which no snapshot holds. `kubeadm certs renew all` renews them";
            Failure::new(Exit::Usage, format!("{error:#}. {hint}"))
        })?;
        let files = machine.files(true).await?;
        let mut discovery = Discovery::new(&machine, &files, credentials.clone());
        run.named = flags.etcd_endpoints.iter().filter(|named| **named != machine.etcd.client_url).cloned().collect();
        discovery.add(run.named.iter().cloned());
        let admin = as_admin(global, &machine);
        let ((own, others), addresses) = tokio::join!(discovery.survey(), control_plane_addresses(&admin));
        let (survey, now) = (Survey { files, own, others, listed: None }, Instant::now());
        let report = Report::new(global);
        let mut session = Self {
            global,
            flags,
            report,
            machine,
            discovery,
            credentials,
            run,
            survey,
            surveyed_at: now,
            timed_from: now,
            is_past_return: false,
        };
        session.widen(|discovery| discovery.add_addresses(addresses.unwrap_or_default())).await;
        Ok(session)
    }

    /// Adds members to `Discovery`, and surveys again if any is new.
    pub async fn widen(&mut self, add: impl FnOnce(&mut Discovery)) {
        let known = self.discovery.others().len();
        add(&mut self.discovery);
        if self.discovery.others().len() > known {
            self.look().await;
        }
    }

    /// The next step. `recover` checks a step that stops the cluster or starts a new one against a fresh survey of the
    /// members.
    pub async fn next(&mut self) -> Result<Step> {
        let step = plan::next(&self.run, self.machine.journal.as_ref(), &self.survey)?;
        let is_weighty = matches!(step, Step::Stop | Step::SetAside | Step::Start(Program::Etcd));
        if is_weighty && self.run.request != Request::Rejoin && self.surveyed_at.elapsed() > SURVEY_LASTS {
            self.look().await;
            self.survey.files = self.machine.files(!self.is_past_return).await?;
        }
        Ok(plan::next(&self.run, self.machine.journal.as_ref(), &self.survey)?)
    }

    pub async fn took(&mut self, step: Step) -> Result<()> {
        self.run.took(step);
        self.is_past_return |= matches!(step, Step::SetAside | Step::Resume) || self.run.request == Request::Rejoin;
        if !matches!(step, Step::AskCoordinator(_)) {
            self.survey.listed = None;
            self.survey.files = self.machine.files(!self.is_past_return).await?;
        }
        Ok(())
    }

    /// Shows the plan. Returns whether to go on.
    pub async fn agree(&mut self, question: &str) -> Result<bool> {
        self.report.show_plan();
        if self.flags.dry_run {
            self.report.end(json!({ "done": false }), "This was a dry run, and nothing was changed.");
            return Ok(false);
        }
        self.report.confirm(self.flags, question).await?;
        self.timed_from = Instant::now();
        Ok(true)
    }

    pub fn limit(&self) -> Limit {
        self.report.limit(self.timed_from + self.global.timeout.unwrap_or(LONG_TIMEOUT))
    }

    pub fn limit_afresh(&mut self) -> Limit {
        self.timed_from = Instant::now();
        self.limit()
    }

    /// Takes a step that is the same in both commands.
    pub async fn take_on_host(&mut self, step: Step) -> Result<()> {
        let (machine, report) = (&mut self.machine, &self.report);
        match step {
            Step::Begin => {
                let journal = Journal::begin(&self.run, machine.journal.as_ref(), &self.survey, Machine::new_stamp());
                machine.write_journal(journal)?;
            }
            Step::Resume => {
                Programs::remove_leftovers(machine);
                let journal = Journal::resume(&self.run, machine.journal.as_ref(), &self.survey);
                machine.write_journal(journal.context("there is no run to finish")?)?;
            }
            Step::Stop => {
                report.step("stopping the control plane");
                if !machine.stop().await? {
                    print::note("warning: `systemctl restart kubelet` failed. If etcd does not start below, restart the kubelet yourself");
                }
                self.survey.own = Sight::Shut;
            }
            Step::UndoSwap => {
                report.step("putting back the data that an earlier run had moved aside");
                machine.folders.undo_swap(machine.stamp())?;
                machine.update_journal(|journal| journal.is_restored = false)?;
            }
            Step::SetAside => {
                report.step("moving the old data aside");
                machine.folders.set_aside(machine.stamp())?;
            }
            Step::Start(program) => {
                report.step(&format!("starting {}", program.name()));
                machine.start(program)?;
            }
            Step::AwaitApi => drop(poll(&self.report, async || self.own_api().await).await?),
            Step::StartTheRest => {
                report.step("starting the rest of the control plane");
                machine.start_the_rest()?;
            }
            // The run has done its work by now, so once the journal is gone, a failure here is only a warning.
            Step::Close => match machine.close() {
                Ok(left) => left.iter().for_each(|folder| {
                    let folder = folder.display();
                    print::note(&format!("warning: /var/lib/muster has no room for {folder}, which `kubeadm upgrade` will copy; delete it once all is well"));
                }),
                Err(error) if machine.journal.is_none() => print::note(&format!("warning: {error:#}")),
                Err(error) => return Err(error.into()),
            },
            other => return Err(Failure::new(Exit::Unknown, format!("{other:?} is not a step of this command"))),
        }
        Ok(())
    }

    /// Takes [`Step::Close`]. Returns where this run's old data is then.
    pub async fn close(&mut self) -> Result<std::path::PathBuf> {
        let (folders, stamp) = (self.machine.folders.clone(), self.machine.stamp().to_owned());
        self.take_on_host(Step::Close).await?;
        Ok(Some(folders.kept(&stamp)).filter(|kept| kept.exists()).unwrap_or(folders.archived(&stamp)))
    }

    /// What [`Step::Stop`] does, as a line of a plan.
    pub fn stopping(&self) -> String {
        let programs = "this host's etcd, kube-apiserver, controller manager and scheduler";
        match self.machine.may_signal() {
            true => format!("Stop {programs}, and restart its kubelet."),
            false => format!("Have the kubelet stop {programs}."),
        }
    }

    /// The flags for reaching the API through one kube-apiserver. A kubeconfig that was named is used as it is.
    pub fn through(&self, api: Endpoint) -> Global {
        Global {
            server: Some(api).filter(|_| self.global.kubeconfig.is_none()),
            ..as_admin(self.global, &self.machine)
        }
    }

    /// A client of this host's kube-apiserver, if that is ready.
    pub async fn own_api(&self) -> Result<Client> {
        ready_api(&self.through(self.machine.own_api())).await
    }

    async fn look(&mut self) {
        (self.survey.own, self.survey.others) = self.discovery.survey().await;
        self.surveyed_at = Instant::now();
    }
}

pub async fn ready_api(global: &Global) -> Result<Client> {
    let client = route::api_client(global).await?;
    let request = http::Request::get("/readyz").body(Vec::new()).context("cannot ask for /readyz")?;
    let ready = call("ready", global.deadline(), client.request_text(request)).await;
    ready.map_err(|error| Failure::passing(error.to_string()))?;
    Ok(client)
}

/// The flags as given, but with kubeadm's `admin.conf` unless another kubeconfig was named. root's own kubeconfig may
/// be for any cluster.
fn as_admin(global: &Global, machine: &Machine) -> Global {
    let kubeconfig = global.kubeconfig.clone().unwrap_or(machine.root.join("etc/kubernetes/admin.conf"));
    Global { kubeconfig: Some(kubeconfig), ..global.clone() }
}

/// Asks the API for the control-plane addresses. A wiped first node has no other way to find the members.
async fn control_plane_addresses(global: &Global) -> Option<Vec<IpAddr>> {
    let (nodes, labelled) =
        (Api::<Node>::all(route::api_client(global).await.ok()?), ListParams::default().labels(CONTROL_PLANE_LABEL));
    let deadline = global.request_timeout.map_or(API_LISTS_IN, |_| global.deadline());
    let listed = call("list_nodes", deadline, nodes.list(&labelled)).await.ok()?;
    Some(listed.iter().filter_map(|node| internal_addresses(node).next()).collect())
}
