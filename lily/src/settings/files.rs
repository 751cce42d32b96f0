//! Reads the configuration files, and merges them key by key.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Map, Value};

use crate::error::{BoxError, Mistakes};
use crate::parse::text::is_same_key;

const DEFAULT_FILE: &str = "lily.toml";
pub(super) const PROFILE: &str = "LILY_PROFILE";

/// One file, which overrides those before it.
#[derive(Clone)]
pub(super) struct Layer {
    /// For messages.
    pub(super) name: String,
    pub(super) values: Map<String, Value>,
}

/// Reads `files`, which must exist, or else `lily.toml` if there is one. Then reads their profile's variants.
pub(super) fn read_layers(files: &[PathBuf], mistakes: &mut Mistakes) -> Vec<Layer> {
    let default = [PathBuf::from(DEFAULT_FILE)];
    let bases = if files.is_empty() { &default } else { files };
    let variants = profile_variants(bases, mistakes);
    let read = |path: &PathBuf| match env::current_dir() {
        Ok(folder) if files.is_empty() && matches!(path.try_exists(), Ok(false)) => {
            let name = format!("{} (there is none in {})", path.display(), folder.display());
            Layer { name, values: Map::new() }
        }
        _ => Layer { name: path.display().to_string(), values: read_file(path, mistakes) },
    };
    bases.iter().chain(&variants).map(read).collect()
}

/// For the profile `production`, `lily.production.toml` beside `lily.toml`, and likewise for each file that has one.
fn profile_variants(bases: &[PathBuf], mistakes: &mut Mistakes) -> Vec<PathBuf> {
    let profile = env::var_os(PROFILE).unwrap_or_default();
    let profile = profile.to_string_lossy();
    let profile = profile.trim();
    if profile.is_empty() {
        return Vec::new();
    }
    if !profile.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        mistakes.add(format!(
            "{PROFILE} is {profile:?}, which is no profile's name\nwrite one name, of letters, digits, `-` and `_`"
        ));
        return Vec::new();
    }
    let variant = |base: &PathBuf| {
        let mut extension = std::ffi::OsString::from(profile);
        extension.extend(base.extension().into_iter().flat_map(|own| [".".as_ref(), own]));
        base.with_extension(extension)
    };
    // A file that cannot be looked at counts as found, so that reading it reports the cause.
    let (missing, found): (Vec<_>, Vec<_>) =
        bases.iter().map(variant).partition(|path| matches!(path.try_exists(), Ok(false)));
    if found.is_empty() {
        let names: Vec<_> = missing.iter().map(|path| path.display().to_string()).collect();
        mistakes.add(format!("{PROFILE} is \"{profile}\", but there is no {}", names.join(" or ")));
    }
    found
}

fn read_file(path: &Path, mistakes: &mut Mistakes) -> Map<String, Value> {
    let read = || Ok::<_, BoxError>(as_json_object(fs::read_to_string(path)?.parse()?));
    read().unwrap_or_else(|error| {
        // The TOML error quotes the source line after a `|`. Drop such lines, since they may hold a secret.
        let text = error.to_string();
        let is_quote = |line: &&str| {
            line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
        };
        let cause: Vec<_> = text.trim().lines().filter(|line| !is_quote(line)).collect();
        mistakes.add(format!("cannot read {}: {}", path.display(), cause.join(": ")));
        Map::new()
    })
}

/// Merges tables key by key. Any other value, a list included, replaces the earlier one.
pub(super) fn merge(earlier: &mut Map<String, Value>, later: &Map<String, Value>) {
    for (key, value) in later {
        // Two spellings in one file are two keys, as they are when that file is alone.
        let is_respelled = |other: &&String| is_same_key(other, key) && !later.contains_key(*other);
        let known = earlier
            .keys()
            .find(|other| *other == key)
            .or_else(|| earlier.keys().find(is_respelled));
        let slot = earlier.entry(known.unwrap_or(key).clone()).or_insert(Value::Null);
        match (slot, value) {
            (Value::Object(earlier), Value::Object(later)) => merge(earlier, later),
            (slot, value) => value.clone_into(slot),
        }
    }
}

fn as_json_object(table: toml::Table) -> Map<String, Value> {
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
