//! `top`.

use std::cmp::Reverse;

use bytesize::ByteSize;
use muster_backup::format_time;
use muster_history::{Share, Usage};
use serde_json::{Value, json};

use super::{site::Site, words, worker::OfBackup};
use crate::{
    failure::{Exit, Result},
    flags::{Global, Output, Top},
    print,
};

/// Each table has this many of the largest, and then as many of the busiest.
const MOST_ROWS: usize = 8;

pub async fn run(global: &Global, flags: &Top) -> Result<Exit> {
    let request = OfBackup::Usage { since: flags.since, namespace: global.namespace.as_ref().map(ToString::to_string) };
    let mut site = Site::new(global, &flags.reach)?;
    super::echo("--since", flags.since);
    let usage: Usage = super::working(global, "Reading the backup", site.ask_backup(request)).await?;
    let minutes = usage.coverage.last.time.saturating_sub(usage.writes_since) as f64 / 60_000.0;
    let rate = |count: u64| (minutes > 0.0).then(|| count as f64 / minutes);
    let sum = |part: fn(&Share) -> u64| usage.types.iter().map(part).sum::<u64>();
    let (keys, bytes) = (sum(|share| share.keys), sum(|share| share.bytes));
    if global.wants_json() {
        let share = |it: &Share| {
            json!({
                "name": it.name, "keys": it.keys, "bytes": it.bytes, "writes": it.writes,
                "writesPerMinute": rate(it.writes), "bytesPerMinute": rate(it.bytes_written),
            })
        };
        let [types, namespaces, writers] =
            [&usage.types, &usage.namespaces, &usage.writers].map(|shares| Value::from_iter(shares.iter().map(share)));
        print::json(&json!({
            "backup": words::coverage_to_json(&usage.coverage), "writesSince": format_time(usage.writes_since),
            "keys": keys, "bytes": bytes, "types": types, "namespaces": namespaces, "writers": writers,
        }));
        return Ok(Exit::Done);
    }
    let row = |share: &Share| {
        let writes = rate(share.writes).map(|rate| format!("{rate:.1}")).unwrap_or_default();
        let written = rate(share.bytes_written).map(|rate| ByteSize(rate as u64).to_string()).unwrap_or_default();
        vec![share.name.clone(), share.keys.to_string(), ByteSize(share.bytes).to_string(), writes, written]
    };
    let most = if global.output == Some(Output::Wide) { usize::MAX } else { MOST_ROWS };
    let tables =
        [("TYPE", &usage.types), ("NAMESPACE", &usage.namespaces), ("WRITER", &usage.writers)].map(|(by, shares)| {
            print::table(
                &[by, "KEYS", "SIZE", "WRITES/MIN", "WRITTEN/MIN"],
                shown(shares, most).iter().map(row).collect(),
            )
        });
    let writes = match rate(sum(|share| share.writes)) {
        Some(rate) => format!("Since {} it has had {rate:.0} writes a minute.", words::time(usage.writes_since)),
        None => "The backup has no log of writes in that period.".to_owned(),
    };
    let whole = global.namespace.as_ref().map_or("etcd".to_owned(), |namespace| format!("the namespace {namespace}"));
    let mut summary = format!(
        "At {} {whole} had {keys} live keys, of {}. {writes}",
        words::time(usage.coverage.last.time),
        ByteSize(bytes)
    );
    summary.extend(usage.coverage.damage.iter().map(|why| format!("\nThe backup should go further, but {why}.")));
    print::raw(&format!("{}\n{}", print::prose(&summary, ""), tables.join("\n")));
    Ok(Exit::Done)
}

/// The largest, the busiest, and one row for all the rest.
fn shown(shares: &[Share], most: usize) -> Vec<Share> {
    let (largest, others) = shares.split_at(most.min(shares.len()));
    let mut others = others.to_vec();
    others.sort_by_key(|share| Reverse(share.writes));
    let rest = others.split_off(others.iter().take(most).take_while(|share| share.writes > 0).count());
    let together =
        rest.iter().fold(Share { name: format!("({} more)", rest.len()), ..Share::default() }, |sum, it| Share {
            keys: sum.keys + it.keys,
            bytes: sum.bytes + it.bytes,
            writes: sum.writes + it.writes,
            bytes_written: sum.bytes_written + it.bytes_written,
            ..sum
        });
    largest.iter().cloned().chain(others).chain((!rest.is_empty()).then_some(together)).collect()
}
