//! Holds the imports of `lily` to the layers that the architecture page lists.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// These only give names to what is defined elsewhere.
const RE_EXPORTS: [&str; 3] = ["lib", "prelude", "shortcuts"];

/// The place of a top-level module among the layers, from the top.
fn layer(module: &str) -> Option<usize> {
    let page = include_str!("../../docs/architecture.md");
    let list = page.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    list.lines()
        .position(|line| line.split("  ").next().unwrap().split(", ").any(|it| it == module))
}

/// The first name of each path in `tokens` that starts at the crate's root, from a module `depth` below it. It
/// reads tokens and not syntax, so it also sees into macros and attributes.
fn names_at_root(tokens: TokenStream, depth: usize, found: &mut Vec<String>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is_word =
        |at: usize, word: &str| matches!(tokens.get(at), Some(TokenTree::Ident(it)) if it == word);
    for (at, token) in tokens.iter().enumerate() {
        let before = |back: usize, word| at >= back && is_word(at - back, word);
        match token {
            // `pub(crate)` and `pub(super)` import nothing.
            TokenTree::Group(_) if before(1, "pub") => {}
            TokenTree::Group(group) => {
                let is_module = before(2, "mod") && group.delimiter() == Delimiter::Brace;
                names_at_root(group.stream(), depth + usize::from(is_module), found);
            }
            TokenTree::Ident(word) if word == "crate" => follow(&tokens[at + 1..], 0, found),
            TokenTree::Ident(word) if word == "super" && !before(3, "super") => {
                follow(&tokens[at + 1..], depth - 1, found);
            }
            TokenTree::Ident(word) if word == "lily" || word == "__private" => {
                found.push(word.to_string())
            }
            TokenTree::Ident(word) if word == "include" || word == "path" && at == 0 => {
                let sign = if word == "path" { '=' } else { '!' };
                let takes_file = matches!(
                    tokens[at + 1..],
                    [TokenTree::Punct(ref it), TokenTree::Literal(_) | TokenTree::Group(_), ..] if it.as_char() == sign
                );
                found.extend(takes_file.then(|| "another file".to_owned()));
            }
            _ => {}
        }
    }
}

/// Follows the `rest` of a path that has reached a module `depth` below the root.
fn follow(rest: &[TokenTree], depth: usize, found: &mut Vec<String>) {
    match rest {
        [TokenTree::Punct(colon), TokenTree::Punct(_), rest @ ..] if colon.as_char() == ':' => {
            follow_segment(rest, depth, found);
        }
        [TokenTree::Ident(word), ..] if word == "as" && depth == 0 => {
            found.push("the root".to_owned())
        }
        _ => {}
    }
}

fn follow_segment(path: &[TokenTree], depth: usize, found: &mut Vec<String>) {
    match path {
        [TokenTree::Group(list), ..] => {
            let list: Vec<_> = list.stream().into_iter().collect();
            let is_comma =
                |it: &TokenTree| matches!(it, TokenTree::Punct(it) if it.as_char() == ',');
            list.split(is_comma).for_each(|path| follow_segment(path, depth, found));
        }
        [TokenTree::Ident(word), rest @ ..] if word == "super" => follow(rest, depth - 1, found),
        [name, ..] if depth == 0 => found.push(name.to_string()),
        _ => {}
    }
}

/// What `code` uses and may not, if it is the file at `path` below `src`.
fn violations(path: &str, code: &str) -> Vec<String> {
    let modules: Vec<_> =
        path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    let own = modules[0];
    let own_layer = layer(own).unwrap_or_else(|| panic!("the architecture page lacks `{own}`"));
    let mut found = Vec::new();
    names_at_root(code.parse().unwrap(), modules.len(), &mut found);
    found.retain(|name| match (own, name.as_str()) {
        _ if name == own => false,
        ("integrations", name) => !matches!(name, "lily" | "support"),
        // Its macros are expanded in other crates, and call it by its public name.
        ("private" | "integration", "__private") => false,
        // A name that is no layer is one of the root's re-exports.
        (_, name) => layer(name).is_none_or(|other| other <= own_layer),
    });
    found
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn each_module_imports_only_from_the_layers_below_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lily/src");
    let mut all = Vec::new();
    for file in files(source.clone()) {
        let path = file.strip_prefix(&source).unwrap().to_str().unwrap().replace('\\', "/");
        if path.strip_suffix(".rs").is_some_and(|module| !RE_EXPORTS.contains(&module)) {
            let names = violations(&path, &fs::read_to_string(&file).unwrap());
            all.extend(names.iter().map(|name| format!("{path} uses {name}")));
        }
    }
    assert!(all.is_empty(), "{}", all.join("\n"));
}

#[test]
fn no_spelling_of_an_import_gets_past_that_test() {
    for (path, code) in [
        ("container/scope.rs", "use crate::app::App;"),
        ("container/scope.rs", "use crate::{error::Error, app::App};"),
        ("container/scope.rs", "use crate::{{app::App}};"),
        ("container/scope.rs", "use crate::App;"),
        ("container/scope.rs", "use crate::{App, Error};"),
        ("container/scope.rs", "use crate::prelude::App;"),
        ("container/scope.rs", "use crate::*;"),
        ("container/scope.rs", "use crate as root;"),
        ("container/scope.rs", "use crate::{self as root};"),
        ("container/scope.rs", "use lily::App;"),
        ("container/scope.rs", "use super::super::app::App;"),
        ("container/scope.rs", "use super::{super::app::App};"),
        ("container/scope.rs", "mod inner { use super::super::super::App; }"),
        ("container/scope.rs", "fn f() { debug_assert!(crate :: app::is_so()); }"),
        ("container/scope.rs", "#[path = \"../app/mod.rs\"] mod app;"),
        ("container/scope.rs", "include!(\"../app/mod.rs\");"),
        ("container/mod.rs", "use super::App;"),
        ("container/mod.rs", "pub(crate) use crate::app::App;"),
        ("openapi/mod.rs", "use crate::telemetry::Observer;"),
        ("app/mod.rs", "use crate::integrations::jwt::Jwt;"),
        ("app/mod.rs", "use crate::jwt::Jwt;"),
        ("integrations/jwt/mod.rs", "use crate::container::Key;"),
        ("integrations/jwt/mod.rs", "use lily::__private::Key;"),
    ] {
        assert!(!violations(path, code).is_empty(), "{path}: {code}");
    }
    let allowed =
        "use super::{Graph, graph::Link}; use crate::{error::Error, runtime::time::Stage};
        pub(crate) mod inner { use super::super::Key; }";
    assert_eq!(violations("container/scope.rs", allowed), [""; 0]);
}
