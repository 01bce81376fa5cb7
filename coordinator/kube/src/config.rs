//! Which cluster to use, and as whom.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

/// The coordinator's config. It uses the cluster that its Pod runs in, unless it is given a kubeconfig.
pub async fn config(path: Option<&Path>) -> anyhow::Result<Config> {
    if path.is_none() && is_in_pod() && env::var_os("KUBECONFIG").is_none() {
        return of_pod();
    }
    config_as_kubectl(path, &KubeConfigOptions::default()).await
}

/// Finds the config as kubectl does. A Pod's service account comes last: the person may mean another cluster.
pub async fn config_as_kubectl(path: Option<&Path>, options: &KubeConfigOptions) -> anyhow::Result<Config> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let (source, file) = match (path, listed) {
        (Some(path), _) => (format!("--kubeconfig {}", path.display()), read(path)),
        (None, Some(list)) => ("KUBECONFIG".to_owned(), merge(env::split_paths(&list).collect())),
        (None, None) => {
            let own = env::home_dir().unwrap_or_default().join(".kube/config");
            let file = if own.try_exists().is_ok_and(|is| !is) { Ok(Kubeconfig::default()) } else { read(&own) };
            let is_blank = file.as_ref().is_ok_and(|file| file.clusters.is_empty());
            if is_blank && is_in_pod() && options.context.is_none() && options.cluster.is_none() {
                return of_pod();
            } else if is_blank {
                bail!("there is no cluster in {}; set KUBECONFIG or give --kubeconfig", own.display());
            }
            (own.display().to_string(), file)
        }
    };
    let load = async { anyhow::Ok(Config::from_custom_kubeconfig(file?, options).await?) };
    Ok(without_retries(load.await.with_context(|| format!("cannot use {source}"))?))
}

/// Merges the `KUBECONFIG` files, skipping missing ones. Fails if all are missing, rather than try another cluster.
fn merge(paths: Vec<PathBuf>) -> anyhow::Result<Kubeconfig> {
    let mut files = paths
        .iter()
        .filter(|path| path.try_exists().unwrap_or(true))
        .map(|path| read(path).with_context(|| path.display().to_string()));
    let first = files.next().context("none of its files is there")??;
    files.try_fold(first, |merged, next| Ok(merged.merge(next?)?))
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::read_from(path).map_err(|error| match error {
        // Drop the parser's message, because it quotes the file, which holds keys.
        KubeconfigError::Parse(_) => anyhow!("it is not a valid kubeconfig"),
        other => other.into(),
    })
}

fn is_in_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

fn of_pod() -> anyhow::Result<Config> {
    let config =
        Config::incluster().context("cannot use the Pod's service account; mount its token or give --kubeconfig");
    config.map(without_retries)
}

/// Turns off kube's retries, which could repeat a write for minutes after this replica has stopped leading.
fn without_retries(mut config: Config) -> Config {
    config.default_retry = false;
    config
}
