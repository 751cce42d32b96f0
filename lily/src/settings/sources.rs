use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use config::{Config, Environment, File, FileFormat, Map, Value};
use serde::de::DeserializeOwned;

use crate::error::{BoxError, BuildError, Mistakes};

const DEFAULT_FILE: &str = "lily.toml";

/// The configuration file with the environment laid over it.
#[derive(Default)]
pub(crate) struct Sources {
    merged: Config,
    environment: Config,
    file: PathBuf,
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
        Ok(Self { merged, environment, file: path.to_owned() })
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
            format!("`{key}` (from {})", self.file.display())
        }
    }

    /// Reads an application's own table. One that is absent is empty, so that defaults apply.
    pub(crate) fn table<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        let table = self.merged.get(name).unwrap_or_else(|_| Value::from(Map::<_, Value>::new()));
        serde_path_to_error::deserialize(table).map_err(|error| match error.inner() {
            config::ConfigError::NotFound(field) => {
                let key = format!("{name}.{field}");
                let (file, variable) = (self.file.display(), variable(&key));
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
        config::ConfigError::Message(text) if !text.starts_with("unknown field") => {
            text.rfind("expected ").map_or(&text[..], |start| &text[start..]).to_owned()
        }
        other => other.to_string(),
    }
}
