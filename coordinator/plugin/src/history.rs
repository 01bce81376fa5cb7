//! `history`, `undelete` and `top`.
//!
//! The backup and etcd's keys are on the control-plane hosts. From anywhere else, these commands run a relay in a
//! recorder's Pod, as `kubectl exec` would. Whoever may do that has both already, so no role gains anything.

use muster_backup::At;
use muster_history::{Selection, Target};
use tokio::time::timeout;

use crate::{
    failure::{Exit, Failure, LONG_TIMEOUT, Result},
    flags::Global,
    print, route,
};

mod etcd;
mod event;
mod list;
mod paste;
mod plan;
mod pod;
mod relay;
mod site;
mod top;
mod undelete;
mod words;
mod worker;

pub use list::run as list;
pub use relay::run as relay;
pub use top::run as top;
pub use undelete::run as undelete;

/// As in kubectl, a named object is in the context's namespace unless `-n` gives another.
async fn selection(global: &Global, target: Option<&Target>, name: Option<&String>) -> Result<Selection> {
    let mut target = target.cloned();
    if let Some((target, name)) = target.as_mut().zip(name)
        && target.name.replace(name.clone()).is_some()
    {
        return Err(Failure::new(Exit::Usage, "name one object at a time, as TYPE/NAME"));
    }
    let namespace = match (&global.namespace, target.as_ref().and_then(|target| target.name.as_ref())) {
        (Some(namespace), _) => Some(namespace.to_string()),
        (None, Some(_)) => Some(route::config(global).await.map_or("default".to_owned(), |it| it.default_namespace)),
        (None, None) => None,
    };
    Ok(Selection { target, namespace })
}

/// Says how a time was understood, since it may have been typed as an age, or with no zone.
fn echo(flag: &str, at: Option<At>) {
    if let Some(time @ At::Time(_)) = at {
        print::note(&format!("{flag} is {time}."));
    }
}

/// Shows that work is going on, and ends it at `--timeout`.
async fn working<T>(global: &Global, doing: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (limit, _spinner) = (global.timeout.unwrap_or(LONG_TIMEOUT), print::spinner(doing));
    let late = format!("not finished in {}; run it again with a longer --timeout", humantime::format_duration(limit));
    timeout(limit, work).await.map_err(|_| Failure::new(Exit::TimedOut, late))?
}
