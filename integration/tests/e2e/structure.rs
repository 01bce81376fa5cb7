//! Keeps the source to the shape that `docs/architecture.md` describes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use muster_lab::repository;
use syn::{ItemMod, ItemUse, UseTree, visit::Visit};

const CRATES: [&str; 10] = [
    "agent",
    "common",
    "coordinator",
    "coordinator/backup",
    "coordinator/etcd",
    "coordinator/host",
    "coordinator/kube",
    "coordinator/plan",
    "coordinator/plugin",
    "coordinator/api",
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
        self.children.extend((item.ident != "tests").then(|| item.ident.to_string()));
    }
}

fn read(source: &Path, module: Module, all: &mut BTreeMap<Module, Mentions>) {
    let file = if module.is_empty() { "lib".to_owned() } else { module.join("/") };
    let mut mentions = Mentions::default();
    mentions.visit_file(&syn::parse_file(&fs::read_to_string(source.join(file + ".rs")).unwrap()).unwrap());
    mentions.children.iter().for_each(|child| read(source, [&module[..], std::slice::from_ref(child)].concat(), all));
    all.insert(module, mentions);
}

#[test]
fn no_modules_import_each_other() {
    let mut found = 0;
    for name in CRATES {
        let mut modules = BTreeMap::new();
        read(&repository().join(name).join("src"), Module::new(), &mut modules);
        let mut imports: BTreeSet<(Module, Module)> = BTreeSet::new();
        for (from, mentions) in &modules {
            for path in &mentions.paths {
                let ups = path.iter().take_while(|part| *part == "super").count();
                let mut to = match path[0].as_str() {
                    "crate" => path[1..].to_vec(),
                    "super" => [&from[..from.len() - ups], &path[ups..]].concat(),
                    _ => continue,
                };
                while !modules.contains_key(&to) {
                    to.pop();
                }
                // A parent depends on its children, so this would be a cycle.
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                assert!(shared < to.len(), "in {name}, {from:?} takes {path:?} from a module that contains it");
                if shared < from.len() {
                    imports.insert((from[..=shared].to_vec(), to[..=shared].to_vec()));
                }
            }
        }
        found += imports.len();
        // What is left once the modules that import nothing have been peeled off, again and again, is a cycle.
        while let Some(leaf) = imports.iter().map(|(_, to)| to).find(|to| imports.iter().all(|(from, _)| from != *to)) {
            let leaf = leaf.clone();
            imports.retain(|(_, to)| *to != leaf);
        }
        assert!(imports.is_empty(), "{name} has a cycle among {imports:?}");
    }
    assert!(found > 100, "only {found} imports were read");
}
