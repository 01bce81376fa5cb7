//! Asking the API what a watch cannot say: that nothing has happened since its last event.

use futures::future::try_join_all;
use kube::{Api, Client};
use muster_common::names::Program;
use muster_kube::{
    DEADLINE, call,
    node::{Keys, Slim},
};
use muster_plan::{Expected, Fault, Outcome};

/// `Done` if the API has every one of these Nodes as expected.
pub async fn confirm(client: Client, program: &Program, expected: &[Expected]) -> Outcome {
    let (nodes, keys) = (Api::<Slim>::all(client), Keys::new(program));
    let gets = expected.iter().map(|one| call("get_node", DEADLINE, nodes.get_opt(one.node.name.as_str())));
    let live = match try_join_all(gets).await {
        Ok(live) => live.into_iter().flatten().filter_map(|slim| keys.read(slim)),
        Err(error) => return Outcome::Unknown(Fault::Outside(error.to_string())),
    };
    let live: Vec<Expected> = live.map(|node| Expected::from(&node)).collect();
    if live == expected { Outcome::Done } else { Outcome::OVERTAKEN }
}
