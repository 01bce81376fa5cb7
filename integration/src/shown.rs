//! What muster shows an operator, for the tests of what it believes.

use muster_proto::v1;
use serde_json::Value;

use crate::{Lab, Output, eventually, runbook_command};

impl Lab {
    /// `kubectl muster status`, with its lines joined: they are wrapped wherever they get too long.
    pub async fn printed(&self) -> String {
        joined(&self.cli(&["status"]).await)
    }

    /// Waits until status prints a command of muster's that begins so, and runs all of it, as a person would paste it.
    pub async fn paste(&self, start: &str, more: &[&str]) -> Output {
        let find = async || printed_command(&self.cli(&["status"]).await, start);
        let command = eventually(&format!("status offers `{start}`"), find).await;
        self.cli(&command.split(' ').skip(2).chain(more.iter().copied()).collect::<Vec<_>>()).await
    }

    /// The same for `status --direct`, whose commands have to bring their own flags.
    pub async fn paste_direct(&self, node: &str, start: &str) -> Output {
        let find = async || printed_command(&self.direct(node, &[]).await, start);
        let command = eventually(&format!("status offers `{start}`"), find).await;
        assert!(command.contains(" --direct "), "{command}");
        self.cli(&command.split(' ').skip(2).chain(["--yes"]).collect::<Vec<_>>()).await
    }

    /// Runs the command of muster's in `docs/runbooks.md` that begins so, with its blanks filled in, and agrees to it.
    pub async fn follow_runbook(&self, start: &str, blanks: &[(&str, &str)]) -> Output {
        let command = runbook_command(start);
        let fill =
            |word: &'_ str| blanks.iter().find(|(blank, _)| *blank == word).map_or(word, |(_, value)| value).to_owned();
        let words = command.split('#').next().unwrap().split_whitespace().skip(2).map(fill).chain(["--yes".to_owned()]);
        let words: Vec<String> = words.collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        match words.contains(&"--direct") {
            true => self.directly("a", &Vec::from_iter(words.into_iter().filter(|word| *word != "--direct"))).await,
            false => self.cli(&words).await,
        }
    }

    /// `kubectl muster status --direct`, starting from a node's member.
    pub async fn direct(&self, node: &str, flags: &[&str]) -> Output {
        self.directly(node, &[&["status"], flags].concat()).await
    }

    /// Any command, with `--direct`.
    pub async fn directly(&self, node: &str, args: &[&str]) -> Output {
        let [ca, cert, key] = self.cluster_ca.issue("direct", &[]).flags("etcd");
        let endpoints = format!("--etcd-endpoints={}", self.client_url(node));
        self.cli(&[args, &["--direct", &endpoints, &ca, &cert, &key]].concat()).await
    }

    /// Waits until `status -o json` gives a node's member this health and life, and returns the member.
    pub async fn shown_as(&self, node: &str, health: &str, life: &str) -> Value {
        eventually(&format!("{node} is shown as {health} and {life}"), async || {
            let status: Value = serde_json::from_str(&self.cli(&["status", "-o=json"]).await.stdout).ok()?;
            let member = status["members"].as_array()?.iter().find(|member| member["id"] == self.hex(node))?;
            (member["health"] == health && member["life"] == life).then(|| member.clone())
        })
        .await
    }

    /// Waits until muster has found a node's member healthy, or has found that it is not.
    pub async fn seen_healthy(&self, node: &str, is_healthy: bool) -> v1::Status {
        let fits = |member: &v1::Member| {
            member.id == self.hex(node)
                && member.health != i32::from(v1::Health::Unspecified)
                && (member.health() == v1::Health::Healthy) == is_healthy
        };
        let what = format!("{node} is seen to be {}", if is_healthy { "healthy" } else { "unwell" });
        self.status_when(&what, |status| status.members.iter().any(fits)).await
    }

    /// As [`Self::held`], but fails at once if the member is removed instead.
    pub async fn spared(&self, node: &str, reason: &str) -> v1::Hold {
        let id = self.hex(node);
        // The API may have gone with the member, and then muster never settles.
        let is_removed =
            |status: &v1::Status| !status.members.is_empty() && status.members.iter().all(|member| member.id != id);
        let is_held = |status: &v1::Status| {
            status.stale.is_empty() && status.planned.is_empty() && hold(status, &id, reason).is_some()
        };
        let what = format!("{node} is held by {reason}");
        let status = self.status_when(&what, |status| is_removed(status) || is_held(status)).await;
        assert!(!is_removed(&status), "{node}'s member was removed, and not held by {reason}");
        hold(&status, &id, reason).unwrap().clone()
    }

    /// Cancels a Node's held deletion, and registers it again.
    pub async fn take_back(&mut self, node: &str) {
        self.cli(&["keep", node]).await.ok();
        self.gone(node).await;
        self.register(node).await;
    }

    /// Gives a member that is already in etcd a Node and an agent, and waits until it is bound.
    pub async fn register(&mut self, node: &str) {
        self.create_node(node).await;
        self.start_agent(node, &["--role=control-plane"]).await;
        self.bound(node).await;
    }

    /// The lines of the running coordinators' logs that have a word, in any case.
    pub fn logged(&self, word: &str) -> Vec<String> {
        let logs: String = self.coordinators.values().map(|process| process.log()).collect();
        logs.lines().filter(|line| line.to_lowercase().contains(word)).map(str::to_owned).collect()
    }
}

/// A hold on the removal of the member with this hex ID.
pub fn hold<'a>(status: &'a v1::Status, member: &str, reason: &str) -> Option<&'a v1::Hold> {
    let removal = status.removals.iter().find(|removal| removal.member_id == member)?;
    removal.holds.iter().find(|hold| hold.reason == reason)
}

/// The first finding of a kind.
pub fn finding<'a>(status: &'a v1::Status, kind: &str) -> Option<&'a v1::Finding> {
    status.findings.iter().find(|finding| finding.kind == kind)
}

/// The first line of a command's output that begins so.
pub fn printed_command(output: &Output, start: &str) -> Option<String> {
    output.stdout.lines().map(str::trim).find(|line| line.starts_with(start)).map(str::to_owned)
}

/// What a command printed, with its lines joined.
pub fn joined(output: &Output) -> String {
    assert!(!output.stdout.is_empty(), "it printed nothing: {output:?}");
    output.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}
