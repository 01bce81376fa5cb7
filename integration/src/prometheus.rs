//! A real Prometheus that scrapes the coordinators, and the shipped alerts.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use serde_json::{Value, json};

use crate::{Process, flag, muster, process::tool, repository, until, wait::within, write};

pub struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

pub fn alerts() -> Vec<Value> {
    let text = fs::read_to_string(repository().join("deploy/chart/files/alerts.yaml")).unwrap();
    let rules: Value = serde_saphyr::from_str(&text).unwrap();
    rules["groups"][0]["rules"].as_array().unwrap().clone()
}

impl Prometheus {
    /// Returns once it has scraped every target. `folder` must be new.
    pub async fn start(address: SocketAddr, folder: &Path, targets: &[SocketAddr]) -> Self {
        let job = json!({"job_name": "muster", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
        let config = write(folder.join("prometheus.yaml"), json!({"scrape_configs": [job]}).to_string());
        let mut command = tool("prometheus");
        command.args([flag("config.file", config), flag("storage.tsdb.path", folder.join("tsdb"))]);
        command.arg(format!("--web.listen-address={address}"));
        let started = Self { address, _process: Process::spawn(&mut command, folder.join("prometheus.log")) };
        until("every replica is scraped", async || started.series("up == 1").await == Some(targets.len())).await;
        started
    }

    /// How many series a query gives.
    pub async fn series(&self, query: &str) -> Option<usize> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (_, body) = muster::get(self.address, &format!("/api/v1/query?query={encoded}")).await?;
        Some(serde_json::from_str::<Value>(&body).ok()?["data"]["result"].as_array()?.len())
    }

    /// Waits until no alert's condition holds. That is stricter than none firing, since most wait some minutes first.
    pub async fn is_quiet(&self) {
        for alert in alerts() {
            let query = alert["expr"].as_str().unwrap();
            let is_quiet = async || (self.series(query).await == Some(0)).then_some(());
            // A busy machine looks like a slow disk, and that finding lasts for two minutes.
            within(Duration::from_mins(4), &format!("{} is quiet", alert["alert"]), is_quiet).await;
        }
    }
}
