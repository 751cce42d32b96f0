//! Reads values from the configuration files and the `LILY__` environment variables, which override the files.

use std::env;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::files::{Layer, PROFILE, merge, read_layers};
use super::key_files::Attempt;
use super::redact::without_values;
use crate::error::{BuildError, Mistakes};
use crate::parse::text::{self, Id, Kinds, Mismatch, ROOT, Refusal, Tree, is_same_key};

const PREFIX: &str = "LILY__";

#[derive(Clone, Default)]
pub(crate) struct Sources {
    layers: Vec<Layer>,
    /// Each environment variable's key, such as `request.timeout`, with its value. Sorted, so a table precedes its
    /// keys.
    pub(super) variables: Vec<(String, String)>,
    /// The keys among them whose values were read from the file that a `…_FILE` variable names.
    pub(super) from_files: Vec<String>,
    /// The tables of every `#[config]` type.
    pub(crate) claimed: Vec<&'static str>,
}

impl Sources {
    /// Reads the files and the environment. A failure ends the build at once, since the later checks would run without
    /// those settings.
    pub(crate) fn read(files: &[PathBuf]) -> Result<Self, BuildError> {
        let mut mistakes = Mistakes::default();
        let variables = read_variables(&mut mistakes);
        let layers = read_layers(files, &mut mistakes);
        let mut sources = Self { layers, variables, ..Self::default() };
        sources.read_own_keys_from_files(&mut mistakes);
        mistakes.check().map(|()| sources)
    }

    fn files_alone(&self) -> Tree<'_> {
        let mut values = serde_json::Map::new();
        self.layers.iter().for_each(|layer| merge(&mut values, &layer.values));
        Tree::of_file(&Value::Object(values))
    }

    /// The last file that sets `key`, or else the first file.
    fn file_of(&self, key: &str) -> &str {
        let has_key = |layer: &&Layer| {
            find(&Tree::of_file(&Value::Object(layer.values.clone())), key).is_some()
        };
        let layer = self.layers.iter().rfind(has_key).or(self.layers.first());
        layer.map_or("", |layer| &layer.name)
    }

    /// All settings, as one tree.
    fn merged(&self) -> Tree<'_> {
        let mut tree = self.files_alone();
        for (key, value) in &self.variables {
            let mut tables = path(&tree, key).into_iter().take(key.matches('.').count());
            let is_below_value = tables.any(|id| tree.text(id).is_some());
            match value.as_str() {
                // An empty variable for a nested key must not turn a value such as `tls = false` into a table.
                "" if is_below_value => {}
                "" => {
                    let id = descend(&mut tree, key);
                    tree.blank(id);
                }
                _ => {
                    let id = descend(&mut tree, key);
                    tree.set(id, Some(value.into()), Kinds::NONE);
                }
            }
        }
        tree
    }

    /// The sorted keys of `table`, or the top-level keys for `""`. `None` if it is missing or is a single value.
    pub(crate) fn keys(&self, table: &str) -> Option<Vec<String>> {
        let mut tree = self.merged();
        let table = table.split_terminator('.').try_fold(ROOT, |id, key| tree.find(id, key))?;
        tree.unblank(table);
        let set = tree.children(table).filter(|&id| !tree.is_unset(id));
        let mut keys: Vec<_> = set.filter_map(|id| tree.key(id).map(str::to_owned)).collect();
        keys.sort();
        tree.text(table).is_none().then_some(keys)
    }

    /// Whether anything is set in the table of that name.
    pub(super) fn has(&self, table: &str) -> bool {
        self.keys("").is_some_and(|tables| tables.iter().any(|other| is_same_key(other, table)))
    }

    /// Names `key` and where its value came from.
    pub(crate) fn describe(&self, key: &str) -> String {
        self.describe_value(key, false)
    }

    /// Like `describe`. With `is_blank`, an empty variable also counts as the value's source.
    fn describe_value(&self, key: &str, is_blank: bool) -> String {
        let dotted = dotted(key);
        let is_about = |variable: &str| {
            variable.split('.').zip(dotted.split('.')).all(|(one, other)| is_same_key(one, other))
        };
        let mut set = (self.variables.iter())
            .filter(|(name, value)| (is_blank || !value.is_empty()) && is_about(name));
        let depth = dotted.split('.').count();
        // A variable for a key nested in `key` counts as the source only if no variable or file sets `key` itself.
        let whole = set.clone().rfind(|(name, _)| name.split('.').count() <= depth);
        let is_in_file = find(&self.files_alone(), key).is_some();
        match whole.or_else(|| set.next_back().filter(|_| !is_in_file)) {
            Some((name, _)) if self.from_files.contains(name) => {
                format!("`{key}` (from the file that {}_FILE names)", variable(name))
            }
            Some((name, _)) => format!("`{key}` (from {})", variable(name)),
            None => format!("`{key}` (from {})", self.file_of(key)),
        }
    }

    /// Reads one of Lily's own keys. An empty variable leaves it at the file's value, or `None`.
    pub(super) fn value<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let mut tree = self.merged();
        let id = descend(&mut tree, key);
        if tree.is_unset(id) {
            return Ok(None);
        }
        tree.unblank(id);
        text::read(&mut tree, id).map(Some).map_err(|refusal| match refusal {
            Refusal::Mismatch(Mismatch { detail: Some(detail), .. }) => detail,
            _ => "expected another kind of value".to_owned(),
        })
    }

    /// Whether an empty variable is set for the key.
    pub(super) fn is_blanked(&self, key: &str) -> bool {
        self.variables.iter().any(|(name, value)| name == key && value.is_empty())
    }

    /// Reads an application's own table. A missing table reads as empty, so that the type's defaults apply.
    pub(crate) fn table<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        self.with_keys_from_files(name, &|sources| sources.attempt::<T>(name))?.read_table(name)
    }

    /// Reads the table only to learn how `T` takes its keys.
    fn attempt<T: DeserializeOwned>(&self, name: &str) -> Attempt {
        let mut tree = self.merged();
        let table = descend(&mut tree, name);
        tree.unblank(table);
        let mismatch = match text::read::<T>(&mut tree, table) {
            Err(Refusal::Mismatch(mismatch)) => Some(mismatch),
            _ => None,
        };
        Attempt { mismatch, ignored: tree.ignored(table) }
    }

    fn read_table<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        let mut tree = self.merged();
        let table = descend(&mut tree, name);
        tree.unblank(table);
        let read = text::read(&mut tree, table);
        self.warn_of_unread_keys(name, &tree, table);
        read.map_err(|refusal| match refusal {
            Refusal::Mismatch(Mismatch { field, detail: None, .. }) => {
                format!(
                    "`{field}` is missing: set it in {}, or as {}",
                    self.file_of(&field),
                    variable(&field)
                )
            }
            Refusal::Mismatch(Mismatch { at, field, detail: Some(detail), may_quote }) => {
                let values = if may_quote { tree.texts(at) } else { Vec::new() };
                let detail = without_values(&detail, &values, &[]);
                format!("{} is wrong: {detail}", self.describe_value(&field, tree.is_blank(at)))
            }
            Refusal::Violations(violations) => {
                let others = tree.texts(table);
                let lines = violations.iter().map(|(field, detail)| {
                    let at = path(&tree, field).pop().unwrap_or(table);
                    let detail = without_values(detail, &tree.texts(at), &others);
                    format!("{} is wrong: {detail}", self.describe_value(field, tree.is_blank(at)))
                });
                lines.collect::<Vec<_>>().join("\n")
            }
        })
    }

    fn warn_of_unread_keys(&self, name: &str, tree: &Tree<'_>, table: Id) {
        let is_within = |key: &str, table: &str| {
            key.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let mut others = self.claimed.clone();
        others.iter().position(|other| *other == name).map(|own| others.swap_remove(own));
        let mut unread = tree.ignored(table);
        // Another `#[config]` type may read the keys that this type ignores.
        unread.retain(|key| {
            !others.iter().any(|other| {
                is_within(key, other) && is_within(other, name) || is_within(other, key)
            })
        });
        unread.sort();
        unread.iter().for_each(|key| tracing::warn!("nothing reads {}", self.describe(key)));
    }
}

/// `servers[0].host` as `servers.0.host`.
pub(super) fn dotted(key: &str) -> String {
    key.replace('[', ".").replace(']', "")
}

/// The nodes on the way to `key`, as far as they exist.
fn path(tree: &Tree<'_>, key: &str) -> Vec<Id> {
    let step = |id: &mut Id, key| tree.find(*id, key).inspect(|found| *id = *found);
    dotted(key).split('.').scan(ROOT, step).collect()
}

fn find(tree: &Tree<'_>, key: &str) -> Option<Id> {
    dotted(key).split('.').try_fold(ROOT, |id, key| tree.find(id, key))
}

fn descend(tree: &mut Tree<'_>, key: &str) -> Id {
    key.split('.').fold(ROOT, |table, key| tree.descend(table, key))
}

fn read_variables(mistakes: &mut Mistakes) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        let Some((_, key)) = name
            .split_at_checked(PREFIX.len())
            .filter(|(prefix, _)| prefix.eq_ignore_ascii_case(PREFIX))
        else {
            continue;
        };
        match value.into_string() {
            // An env file that was saved on Windows leaves a carriage return.
            Ok(value) => variables.push((
                key.to_lowercase().replace("__", "."),
                value.strip_suffix('\r').unwrap_or(&value).to_owned(),
            )),
            Err(_) => mistakes.add(format!("cannot read the environment: {name} is not UTF-8")),
        }
    }
    variables.sort();
    variables
}

/// Warns of variables that start with `LILY_` and not `LILY__`, which is most likely a typo.
pub(crate) fn warn_of_near_misses() {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| {
        name.starts_with("LILY_")
            && !name.starts_with(PREFIX)
            && !name.starts_with("LILY_TEST_")
            && name != PROFILE
    }) {
        tracing::warn!("nothing reads {name}; a setting is written as LILY__TABLE__KEY");
    }
}

pub(super) fn variable(key: &str) -> String {
    let key = key.replace(['.', '['], "__").replace(']', "").replace('-', "_");
    format!("{PREFIX}{}", key.to_uppercase())
}
