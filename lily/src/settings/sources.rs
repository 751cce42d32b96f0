//! Reads the configuration file and the `LILY__` environment variables, which override the file.

use std::io::ErrorKind;
use std::path::Path;
use std::{env, fs};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::redact::without_values;
use crate::error::{BoxError, BuildError, Mistakes};
use crate::parse::text::{self, Id, Kinds, Mismatch, ROOT, Refusal, Tree, is_same_key};

const DEFAULT_FILE: &str = "lily.toml";
const PREFIX: &str = "LILY__";

#[derive(Default)]
pub(crate) struct Sources {
    /// What the file holds.
    values: serde_json::Map<String, Value>,
    /// The file's name, for messages.
    file: String,
    /// Each environment variable's key, such as `request.timeout`, with its value. Sorted, so a table precedes its
    /// keys.
    variables: Vec<(String, String)>,
    /// The tables of every `#[config]` type.
    pub(crate) claimed: Vec<&'static str>,
}

impl Sources {
    /// Reads `file`, which must exist, or else `lily.toml` if there is one. A failure ends the build at once, since the
    /// later checks would run without the file's settings.
    pub(crate) fn read(file: Option<&Path>) -> Result<Self, BuildError> {
        let mut mistakes = Mistakes::default();
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let variables = read_variables(&mut mistakes);
        let values = read_file(path, file.is_some()).unwrap_or_else(|error| {
            // The TOML error quotes the source line after a `|`. Drop such lines, since they may hold a secret.
            let text = error.to_string();
            let is_quote = |line: &&str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
            };
            let cause: Vec<_> = text.trim().lines().filter(|line| !is_quote(line)).collect();
            mistakes.add(format!("cannot read {}: {}", path.display(), cause.join(": ")));
            serde_json::Map::new()
        });
        mistakes.check()?;
        let file = match env::current_dir() {
            Ok(folder) if !path.exists() => {
                format!("{} (there is none in {})", path.display(), folder.display())
            }
            _ => path.display().to_string(),
        };
        Ok(Self { values, file, variables, claimed: Vec::new() })
    }

    fn file_alone(&self) -> Tree<'_> {
        Tree::of_file(&Value::Object(self.values.clone()))
    }

    /// All settings, as one tree.
    fn merged(&self) -> Tree<'_> {
        let mut tree = self.file_alone();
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
        let is_in_file = find(&self.file_alone(), key).is_some();
        match whole.or_else(|| set.next_back().filter(|_| !is_in_file)) {
            Some((name, _)) => format!("`{key}` (from {})", variable(name)),
            None => format!("`{key}` (from {})", self.file),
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
        let mut tree = self.merged();
        let table = descend(&mut tree, name);
        tree.unblank(table);
        let read = text::read(&mut tree, table);
        self.warn_of_unread_keys(name, &tree, table);
        read.map_err(|refusal| match refusal {
            Refusal::Mismatch(Mismatch { field, detail: None, .. }) => {
                format!("`{field}` is missing: set it in {}, or as {}", self.file, variable(&field))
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
fn dotted(key: &str) -> String {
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

fn read_file(path: &Path, must_exist: bool) -> Result<serde_json::Map<String, Value>, BoxError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !must_exist => String::new(),
        text => text?,
    };
    Ok(as_json_object(text.parse()?))
}

fn as_json_object(table: toml::Table) -> serde_json::Map<String, Value> {
    table.into_iter().map(|(key, value)| (key, as_json(value))).collect()
}

fn as_json(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(number) => number.to_string().into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(as_json).collect(),
        toml::Value::Table(table) => as_json_object(table).into(),
    }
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
        name.starts_with("LILY_") && !name.starts_with(PREFIX) && !name.starts_with("LILY_TEST_")
    }) {
        tracing::warn!("nothing reads {name}; a setting is written as LILY__TABLE__KEY");
    }
}

fn variable(key: &str) -> String {
    let key = key.replace(['.', '['], "__").replace(']', "").replace('-', "_");
    format!("{PREFIX}{}", key.to_uppercase())
}
