//! Keeps the source to the shape that `docs/architecture.md` describes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use muster_lab::repository;
use syn::{ItemMod, ItemUse, UseTree, visit::Visit};

const CRATES: [&str; 12] = [
    "agent",
    "common",
    "coordinator",
    "coordinator/api",
    "coordinator/backup",
    "coordinator/etcd",
    "coordinator/history",
    "coordinator/host",
    "coordinator/kube",
    "coordinator/plan",
    "coordinator/plugin",
    "coordinator/recorder",
];

/// The planner's layers, and what each may use besides `model`.
const LAYERS: [(&str, &[&str]); 9] = [
    ("model", &[]),
    ("belief", &[]),
    ("safety", &[]),
    ("gate", &["belief", "safety"]),
    ("nodes", &["gate"]),
    ("features", &["safety", "gate", "nodes"]),
    ("report", &["nodes", "features"]),
    ("plan", &["gate", "nodes", "features", "report"]),
    ("request", &["belief", "gate", "nodes", "features"]),
];

/// What a crate must not depend on.
const FORBIDDEN: [(&str, &[&str]); 6] = [
    ("coordinator/history", &["kube", "indicatif", "etcd-client", "muster-plan"]),
    ("coordinator/plan", &["tokio", "kube", "tonic", "etcd-client"]),
    ("coordinator/backup", &["kube", "indicatif", "muster-plan"]),
    ("coordinator/plugin", &["muster-coordinator"]),
    ("coordinator/recorder", &["kube", "muster-kube", "muster-proto"]),
    ("agent", &["kube", "etcd-client"]),
];

/// A path from the crate's root.
type Module = Vec<String>;

/// Every path that one file names, as it is written there.
#[derive(Default)]
struct Mentions {
    paths: Vec<Vec<String>>,
    children: Vec<String>,
}

impl Mentions {
    fn add(&mut self, mut path: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                self.add(path, &next.tree);
            }
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add(path.clone(), item)),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.paths.push([path, vec![ident.to_string()]].concat());
            }
            UseTree::Glob(_) => self.paths.push(path),
        }
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.children.extend((item.ident != "tests" && item.content.is_none()).then(|| item.ident.to_string()));
    }
}

fn read(source: &Path, module: Module, all: &mut BTreeMap<Module, Mentions>) {
    let file = if module.is_empty() { "lib".to_owned() } else { module.join("/") };
    let text = fs::read_to_string(source.join(format!("{file}.rs")))
        .or_else(|_| fs::read_to_string(source.join(file).join("mod.rs")));
    let mut mentions = Mentions::default();
    mentions.visit_file(&syn::parse_file(&text.unwrap()).unwrap());
    mentions.children.iter().for_each(|child| read(source, [&module[..], std::slice::from_ref(child)].concat(), all));
    all.insert(module, mentions);
}

/// Each path in a crate that names one of its own items: the module that has it, and the path from the crate's root.
fn imports(name: &str) -> (BTreeSet<Module>, Vec<(Module, Module)>) {
    let mut modules = BTreeMap::new();
    read(&repository().join(name).join("src"), Module::new(), &mut modules);
    let mut imports = Vec::new();
    for (from, mentions) in &modules {
        for path in &mentions.paths {
            let ups = path.iter().take_while(|part| *part == "super").count();
            match path[0].as_str() {
                "crate" => imports.push((from.clone(), path[1..].to_vec())),
                "super" => imports.push((from.clone(), [&from[..from.len() - ups], &path[ups..]].concat())),
                _ => {}
            }
        }
    }
    (modules.into_keys().collect(), imports)
}

#[test]
fn the_planner_keeps_to_its_layers() {
    let (modules, imports) = imports("coordinator/plan");
    let roots: BTreeSet<&str> = modules.iter().filter_map(|module| Some(module.first()?.as_str())).collect();
    assert_eq!(roots, LAYERS.iter().map(|(layer, _)| *layer).collect(), "a new module belongs in one of the layers");
    let mut used = BTreeSet::new();
    for (from, to) in imports.iter().filter(|(from, to)| from[0] != to[0] && to[0] != "model") {
        // The records contain the ledger. Its type is declared in the gate, so that only the gate can edit it.
        if from[0] != "model" || to != &["gate", "Ledger"] {
            used.insert((from[0].as_str(), to[0].as_str()));
        }
    }
    let allowed = LAYERS.iter().flat_map(|(layer, below)| below.iter().map(move |below| (*layer, *below)));
    assert_eq!(used, allowed.collect());
}

#[test]
fn only_the_gate_can_edit_the_ledger() {
    let source = fs::read_to_string(repository().join("coordinator/plan/src/gate/ledger.rs")).unwrap();
    let editors: Vec<&str> = source.lines().filter(|line| line.contains("(&mut self")).map(str::trim).collect();
    assert!(editors.len() > 5, "{editors:?}");
    for editor in editors {
        assert!(editor.starts_with("pub(super) fn") || editor.starts_with("fn"), "{editor}");
    }
}

#[test]
fn no_crate_depends_on_what_it_must_do_without() {
    for (name, forbidden) in FORBIDDEN {
        let manifest = fs::read_to_string(repository().join(name).join("Cargo.toml")).unwrap();
        let used: Vec<&str> = manifest.lines().filter_map(|line| line.split([' ', '.']).next()).collect();
        assert!(used.contains(&"muster-common"), "{name}: {used:?}");
        assert!(forbidden.iter().all(|it| !used.contains(it)), "{name} depends on one of {forbidden:?}");
    }
}

/// A module may use its parent's items. Two modules side by side, such as two features, may not use each other's.
#[test]
fn no_modules_import_each_other() {
    let mut found = 0;
    for name in CRATES {
        let (modules, imports) = imports(name);
        let mut edges: BTreeSet<(Module, Module)> = BTreeSet::new();
        for (from, mut to) in imports.into_iter().filter(|(_, to)| to != &["gate", "Ledger"]) {
            while !modules.contains(&to) {
                to.pop();
            }
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            if shared < from.len() && shared < to.len() {
                edges.insert((from[..=shared].to_vec(), to[..=shared].to_vec()));
            }
        }
        found += edges.len();
        // Peel off the modules that import nothing, again and again. Whatever is left is a cycle.
        while let Some(leaf) = edges.iter().map(|(_, to)| to).find(|to| edges.iter().all(|(from, _)| from != *to)) {
            let leaf = leaf.clone();
            edges.retain(|(_, to)| *to != leaf);
        }
        assert!(edges.is_empty(), "{name} has a cycle among {edges:?}");
    }
    assert!(found > 100, "only {found} imports were read");
}
