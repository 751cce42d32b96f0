use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use config::{Config, Environment, File, FileFormat, Map, Value, ValueKind};
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use super::keys::parse_duration;
use crate::error::{BoxError, BuildError, Mistakes};

const A_DURATION: &str = "expected a duration such as \"30s\"";
const DEFAULT_FILE: &str = "lily.toml";

/// The configuration file with the environment laid over it.
#[derive(Default)]
pub(crate) struct Sources {
    merged: Config,
    environment: Config,
    /// The file's name, for messages.
    file: String,
    /// The tables of every `#[config]` type.
    pub(crate) claimed: Vec<&'static str>,
}

impl Sources {
    /// Reads `file`, which must exist, or else `lily.toml` if there is one. A failure ends the build at
    /// once, since the other checks would miss what the file holds.
    pub(crate) fn read(file: Option<&Path>) -> Result<Self, BuildError> {
        let mut mistakes = Mistakes::default();
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let variables = Environment::with_prefix("LILY").separator("__");
        let environment = Config::builder().add_source(variables).build().unwrap_or_else(|error| {
            mistakes.add(format!("cannot read the environment: {error}"));
            Config::default()
        });
        let merge = || -> Result<Config, BoxError> {
            let text = match fs::read_to_string(path) {
                Err(error) if error.kind() == ErrorKind::NotFound && file.is_none() => {
                    String::new()
                }
                text => text?,
            };
            let toml = File::from_str(&text, FileFormat::Toml);
            Ok(Config::builder().add_source(toml).add_source(environment.clone()).build()?)
        };
        let merged = merge().unwrap_or_else(|error| {
            // The parser quotes the line, behind a gutter, and it may hold a secret.
            let text = error.to_string();
            let is_quote = |line: &&str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
            };
            let cause: Vec<_> = text.trim().lines().filter(|line| !is_quote(line)).collect();
            mistakes.add(format!("cannot read {}: {}", path.display(), cause.join(": ")));
            Config::default()
        });
        mistakes.check()?;
        let file = match std::env::current_dir() {
            Ok(folder) if !path.exists() => {
                format!("{} (there is none in {})", path.display(), folder.display())
            }
            _ => path.display().to_string(),
        };
        Ok(Self { merged, environment, file, claimed: Vec::new() })
    }

    /// The entries at the top of the configuration, by name.
    pub(crate) fn tables(&self) -> Vec<(String, Value)> {
        sorted(self.merged.cache.clone().into_table().unwrap_or_default())
    }

    /// Names `key` and where its value came from.
    pub(crate) fn describe(&self, key: &str) -> String {
        if self.environment.get::<Value>(key).is_ok() {
            format!("`{key}` (from {})", variable(key))
        } else {
            format!("`{key}` (from {})", self.file)
        }
    }

    /// Reads an application's own table. One that is absent is empty, so that defaults apply.
    pub(crate) fn table<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        let mut table =
            self.merged.get(name).unwrap_or_else(|_| Value::from(Map::<_, Value>::new()));
        let (read, mut unread) = loop {
            let mut unread = Vec::new();
            let mut note = |key: serde_ignored::Path<'_>| unread.push(format!("{name}.{key}"));
            let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
                table.clone(),
                &mut note,
            ));
            // Only serde knows which fields are durations, so each is put right when it complains.
            match &read {
                Err(error)
                    if plain(error.inner()) == A_DURATION
                        && spell_out(&mut table, error.path()).is_some() => {}
                _ => break (read, unread),
            }
        };
        unread.sort();
        // Another type may read what this one leaves.
        if self.claimed.iter().filter(|other| other.starts_with(name)).count() <= 1 {
            unread.iter().for_each(|key| tracing::warn!("nothing reads {}", self.describe(key)));
        }
        read.map_err(|error| match error.inner() {
            config::ConfigError::NotFound(field) => {
                let key = format!("{name}.{field}");
                let (file, variable) = (&self.file, variable(&key));
                format!("`{key}` is missing: set it in {file}, or as {variable}")
            }
            cause => {
                let key = match error.path().iter().next() {
                    Some(_) => format!("{name}.{}", error.path()),
                    None => name.to_owned(),
                };
                format!("{} is wrong: {}", self.describe(&key), plain(cause))
            }
        })
    }
}

/// Turns a text such as `"30s"` into the struct that serde takes for a `Duration`.
fn spell_out(table: &mut Value, path: &serde_path_to_error::Path) -> Option<()> {
    let value = path.iter().try_fold(table, |value, segment| match (&mut value.kind, segment) {
        (ValueKind::Table(table), Segment::Map { key }) => table.get_mut(key),
        (ValueKind::Array(list), Segment::Seq { index }) => list.get_mut(*index),
        _ => None,
    })?;
    let duration = parse_duration(value.clone().into_string().ok()?.trim())?;
    *value = vec![duration.as_secs(), duration.subsec_nanos().into()].into();
    Some(())
}

/// Warns of variables that were surely meant for Lily, and lack an underscore.
pub(crate) fn warn_of_near_misses() {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| {
        name.starts_with("LILY_") && !name.starts_with("LILY__") && !name.starts_with("LILY_TEST_")
    }) {
        tracing::warn!("nothing reads {name}; a setting is written as LILY__TABLE__KEY");
    }
}

pub(super) fn sorted(table: Map<String, Value>) -> Vec<(String, Value)> {
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by(|(a, _), (b, _)| a.cmp(b));
    entries
}

fn variable(key: &str) -> String {
    format!("LILY__{}", key.replace('.', "__").to_uppercase())
}

/// The error without its key and origin, and without the value, which may be a secret.
fn plain(error: &config::ConfigError) -> String {
    match error {
        config::ConfigError::Type { expected, .. } => format!("expected {expected}"),
        config::ConfigError::At { error, .. } => plain(error),
        config::ConfigError::Message(text) if text.ends_with("struct Duration") => {
            A_DURATION.to_owned()
        }
        config::ConfigError::Message(text) if !text.starts_with("unknown field") => {
            text.rfind("expected ").map_or(&text[..], |start| &text[start..]).to_owned()
        }
        other => other.to_string(),
    }
}
