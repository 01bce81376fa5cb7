//! Keeps the manual true to the programs. `REWRITE=1` regenerates `docs/flags.md`.

use std::fs;

use muster_lab::{process::built, *};

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

#[tokio::test]
async fn the_page_of_flags_is_what_help_prints() {
    let mut page = "# Flags\n\nThis page is the programs' own `--help`, and a test keeps it so. Each flag is also an environment\n\
        variable: `--min-voters` is `MUSTER_MIN_VOTERS`. Durations read `500ms`, `2s` or `10m`.\n"
        .to_owned();
    let subcommands = [
        "status",
        "check",
        "remove",
        "promote",
        "update-address",
        "defrag",
        "snapshot save",
        "snapshot record",
        "snapshot export",
        "snapshot list",
        "snapshot verify",
        "history",
        "undelete",
        "top",
        "recover",
        "rejoin",
        "fence",
        "unfence",
        "keep",
        "wait",
        "guard",
        "credentials",
        "release",
        "version",
    ]
    .map(|name| format!("kubectl-muster {name}"));
    for line in ["muster-coordinator", "muster-agent", "kubectl-muster"]
        .into_iter()
        .chain(subcommands.iter().map(String::as_str))
    {
        let (program, subcommand) = line.split_once(' ').map_or((line, None), |(program, rest)| (program, Some(rest)));
        let help = Output::of(
            built(program)
                .env("COLUMNS", "400")
                .args(subcommand.iter().flat_map(|words| words.split(' ')))
                .arg("--help"),
        )
        .await
        .ok();
        let help = subcommand.and(help.split_once("\nGlobal options:")).map_or(help.as_str(), |(own, _)| own);
        let without_variable = |line: &str| match line.split_once(" [env: ") {
            Some((before, after)) => format!("{before}{}\n", after.split_once(']').unwrap().1),
            None => format!("{}\n", line.trim_end()),
        };
        page += &format!("\n## {line}\n\n```\n{}```\n", help.lines().map(without_variable).collect::<String>());
    }
    if std::env::var_os("REWRITE").is_some() {
        write(repository().join("docs/flags.md"), &page);
    }
    assert_eq!(read("docs/flags.md"), page);
}

#[test]
fn the_manual_names_every_call_hold_finding_mark_and_key() {
    let (reference, runbooks) = (read("docs/reference.md"), read("docs/runbooks.md"));
    let holds = ["removal", "joins", "space"].map(|page| read(&format!("docs/{page}.md"))).concat();
    let protos = ["agent", "cluster", "enrolment", "snapshot"]
        .map(|name| read(&format!("proto/muster/v1/{name}.proto")))
        .concat();
    let calls = protos.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next());
    let names = [
        FINALIZER,
        KEEP,
        ETCD_LABEL,
        CONTROL_PLANE,
        MASTER,
        NODE_NAME,
        NODE_ADDRESS,
        REMOVE,
        REMOVED,
        API_ADDRESSES,
        ENDPOINTS,
    ];
    for name in calls.chain(names).map(|name| name.replace("k3s", "P")) {
        assert!(reference.contains(&format!("{name}`")), "docs/reference.md lacks {name}");
    }
    for reason in <muster_plan::RefusalKind as strum::VariantNames>::VARIANTS {
        assert!(reference.contains(&format!("`{reason}`")), "docs/reference.md lacks {reason}");
    }
    for reason in muster_plan::Hold::reasons() {
        assert!(holds.contains(&format!("`{reason}`")), "docs/removal.md, joins.md and space.md lack {reason}");
    }
    for kind in <muster_plan::FindingKind as strum::VariantNames>::VARIANTS {
        assert!(runbooks.contains(&format!("`{kind}`")), "docs/runbooks.md lacks {kind}");
    }
}
