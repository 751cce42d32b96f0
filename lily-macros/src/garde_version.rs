//! Reports a compile error if the application depends on a different garde version than Lily. That version has its own
//! `Validate` trait, so Lily would run none of the rules. Generated code cannot name that trait to test for it, so this
//! reads `Cargo.lock`.

use std::path::Path;
use std::{env, fs};

use proc_macro2::{Span, TokenStream};

pub(crate) fn check() -> Option<TokenStream> {
    let folder = env::var_os("CARGO_MANIFEST_DIR")?;
    let lock = Path::new(&folder)
        .ancestors()
        .find_map(|folder| fs::read_to_string(folder.join("Cargo.lock")).ok())?;
    let message = mismatch(&lock, &env::var("CARGO_PKG_NAME").ok()?)?;
    Some(syn::Error::new(Span::call_site(), message).to_compile_error())
}

struct Package<'a> {
    name: &'a str,
    /// Whether this is a workspace or path package, and therefore part of the application.
    is_local: bool,
    /// Each dependency's name, and its version if the lock file has several packages of that name.
    dependencies: Vec<(&'a str, Option<&'a str>)>,
}

impl<'a> Package<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let name = text.lines().find_map(|line| line.strip_prefix("name = "))?.trim_matches('"');
        let listed = text.lines().filter_map(|line| line.strip_prefix(" \"")?.strip_suffix("\","));
        let dependencies = listed
            .map(|line| line.split(' '))
            .filter_map(|mut words| Some((words.next()?, words.next())));
        Some(Self {
            name,
            is_local: !text.contains("\nsource = "),
            dependencies: dependencies.collect(),
        })
    }

    fn gardes(&self) -> impl Iterator<Item = &'a str> {
        self.dependencies.iter().filter_map(|(name, version)| version.filter(|_| *name == "garde"))
    }
}

/// The error message, if `root` or a local package that it depends on uses a different garde than Lily.
fn mismatch(lock: &str, root: &str) -> Option<String> {
    if !lock.contains("\"garde ") {
        return None;
    }
    let packages: Vec<_> = lock.split("[[package]]").filter_map(Package::parse).collect();
    let ours = packages
        .iter()
        .filter(|package| package.name == "lily")
        .find_map(|lily| lily.gardes().next())?;
    let (mut reached, mut done) = (vec![root], 0);
    while let Some(&name) = reached.get(done) {
        done += 1;
        let Some(package) =
            packages.iter().find(|package| package.is_local && package.name == name)
        else {
            continue;
        };
        if let Some(theirs) = package.gardes().find(|version| *version != ours) {
            return Some(format!(
                "`{name}` depends on garde {theirs} and Lily on garde {ours}, so Lily would run none of its rules; \
                 use `cargo add garde@{ours} --package {name}`"
            ));
        }
        for (name, _) in &package.dependencies {
            if !reached.contains(name) {
                reached.push(name);
            }
        }
    }
    None
}
