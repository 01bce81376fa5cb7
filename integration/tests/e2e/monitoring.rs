//! The alerts and the dashboard, against promtool and a real Prometheus.

use std::fs;

use muster_lab::{
    process::tool,
    prometheus::{Prometheus, alerts},
    *,
};
use serde_json::Value;

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

#[tokio::test]
async fn every_alert_has_a_passing_case_and_a_runbook() {
    Output::of(tool("promtool").args(["test", "rules"]).arg(repository().join("deploy/alerts.test.yaml"))).await.ok();
    let runbooks = read("docs/runbooks.md").to_lowercase().replace(' ', "-");
    for alert in alerts() {
        assert!(read("deploy/alerts.test.yaml").contains(&format!("'{{alertname={}", alert["alert"])), "{alert}");
        let section = alert["annotations"]["runbook"].as_str().unwrap().strip_prefix("docs/runbooks.md#").unwrap();
        assert!(runbooks.contains(&format!("#-{section}\n")), "{alert}");
    }
}

#[tokio::test]
async fn every_query_finds_data_in_the_demo_cluster_and_the_reference_lists_every_metric() {
    let lab = Lab::demo().await;
    let data = flag("etcd-data-dir", &lab.members["cp-1"].data);
    let _recorder = lab.record_and_report("cp-1", &lab.path("backup"), &[&data, "--schedule=@every 5s"]);
    let targets = ["one", "two"].map(|name| lab.address(name, muster::HTTP_PORT));
    let prometheus = Prometheus::start(lab.address("prometheus", 29_090), &lab.path("prometheus"), &targets).await;
    let series = async |query: &str| prometheus.series(&query.replace("$__rate_interval", "1m")).await;

    let rendered =
        api::render_chart(&["--set=monitoring.dashboard=true", "--show-only=templates/monitoring.yaml"]).await;
    let map: Value = serde_saphyr::from_str(&rendered.ok()).unwrap();
    assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    let dashboard: Value = serde_json::from_str(map["data"]["muster.json"].as_str().unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for query in panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .map(|target| target["expr"].as_str().unwrap())
    {
        until(query, async || series(query).await > Some(0)).await;
    }
    for alert in alerts() {
        let query = alert["expr"].as_str().unwrap();
        for name in
            query.split(|c: char| c != '_' && !c.is_ascii_lowercase()).filter(|word| word.starts_with("muster_"))
        {
            assert!(series(name).await > Some(0), "{name} does not exist");
        }
    }
    prometheus.is_quiet().await;

    let (_, scrape) = lab.http(&lab.leader().await, "/metrics").await.unwrap();
    let names: Vec<&str> = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let reference = read("docs/reference.md");
    let listed = reference.lines().filter_map(|line| line.strip_prefix("| `muster_")?.split(['`', '{']).next());
    let listed: std::collections::BTreeSet<String> =
        listed.map(|name| format!("muster_{}", name.trim_end_matches("_total"))).collect();
    assert_eq!(listed, names.into_iter().map(str::to_owned).collect());
}
