//! Which cluster to use, and as whom.

use std::{env, path::PathBuf};

use anyhow::{Context, anyhow};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

pub async fn config(path: Option<PathBuf>, context: Option<String>) -> anyhow::Result<Config> {
    let in_cluster = env::var_os("KUBERNETES_SERVICE_HOST").is_some() && env::var_os("KUBECONFIG").is_none();
    if path.is_none() && context.is_none() && in_cluster {
        return Config::incluster()
            .context("cannot use the Pod's service account; mount its token or give --kubeconfig");
    }
    let load = async {
        let file = path.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, ..KubeConfigOptions::default() }).await
    };
    let loaded = load.await.map_err(|error| match error {
        // The parser quotes the file, which holds keys.
        KubeconfigError::Parse(_) => anyhow!("it is not a valid kubeconfig"),
        other => other.into(),
    });
    let mut config = loaded.with_context(|| match &path {
        Some(path) => format!("cannot use --kubeconfig {}", path.display()),
        None => "cannot use the default kubeconfig; set KUBECONFIG or give --kubeconfig".to_owned(),
    })?;
    // kube would otherwise repeat a write for minutes, long past the end of a leader's term.
    config.default_retry = false;
    Ok(config)
}
