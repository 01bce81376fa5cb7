//! `check`, for a removal or for a stop.

use muster_plan::{Remedy, Subject};
use muster_proto::v1::{self, CheckRemovalRequest, CheckStopRequest, Removability};

use crate::{
    connect,
    failure::{Exit, Result},
    flags::Global,
    print::{self, prose},
    render::{self, label},
};

pub async fn removal(global: &Global, subjects: Vec<Subject>) -> Result<Exit> {
    let mut client = connect::client(global, connect::READ).await?;
    let check = client.check_removal(request(subjects.clone())).await?.into_inner();
    if global.wants_json() {
        print::message(&check)?;
    } else {
        // A removal lowers the majority needed and a stop does not. Warn, or people would read SAFE as safe to stop.
        let warning = check.stop_holds.first().filter(|_| check.removability() != Removability::NoQuorum);
        let warning =
            warning.map(|hold| prose(&format!("WARNING: switching off is NOT safe now: {}.", hold.message), ""));
        let scope = prose(&Remedy::for_reboot(subjects).to_string(), "");
        print::raw(&format!("{}\n{}{scope}", render::check(&check), warning.unwrap_or_default()));
    }
    Ok(check.removability().into())
}

pub async fn stop(global: &Global, subjects: Vec<Subject>) -> Result<Exit> {
    let CheckRemovalRequest { nodes, member_ids } = request(subjects);
    let mut client = connect::client(global, connect::READ).await?;
    let check = client.check_stop(CheckStopRequest { nodes, member_ids }).await?.into_inner();
    if global.wants_json() {
        print::message(&check)?;
    } else {
        print::raw(&(print::verdict(&headline(&check), check.safety().into()) + &reasons(&check)));
    }
    Ok(check.safety().into())
}

pub fn request(subjects: impl IntoIterator<Item = Subject>) -> CheckRemovalRequest {
    let mut request = CheckRemovalRequest::default();
    for subject in subjects {
        match subject {
            Subject::Node(name) => request.nodes.push(name.to_string()),
            Subject::Member(id) => request.member_ids.push(id.to_string()),
        }
    }
    request
}

fn headline(check: &v1::CheckStopResponse) -> String {
    let left = check.meanwhile.unwrap_or_default();
    let meanwhile = format!(
        "{} of {} voters would be healthy meanwhile, and etcd needs {}",
        left.healthy, left.voters, left.needed
    );
    match check.safety() {
        Removability::Safe => format!("SAFE TO STOP: {meanwhile}"),
        Removability::NoQuorum => "NO QUORUM: stop nothing more".to_owned(),
        Removability::Unspecified => {
            "UNKNOWN: muster has no current view of the Nodes; see `kubectl muster status`".to_owned()
        }
        _ => "HELD: it is not safe to stop".to_owned(),
    }
}

pub fn reasons(check: &v1::CheckStopResponse) -> String {
    let held = check.machines.iter().filter(|machine| !machine.holds.is_empty());
    held.map(|one| {
        format!(
            "\n{}{}",
            prose(&format!("{}:", label(&one.node, &one.member_name, &one.member_id)), ""),
            render::holds(&one.holds)
        )
    })
    .collect()
}
