//! Reads a key's value from a file: `LILY__POSTGRES__URL_FILE` names the file that holds `postgres.url`.
//!
//! A key that is really named `…_file` comes first. serde does not list a type's keys, so for an application's table
//! Lily tries to read it, and takes a variable as naming a file only once the type has shown that it has no such key.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};

use super::keys::is_own_key;
use super::sources::{Sources, dotted, variable};
use crate::error::Mistakes;
use crate::parse::text::{Mismatch, is_same_key};

const SUFFIX: &str = "_file";
const MOST_BYTES: u64 = 1024 * 1024;

/// How a type took the keys of its table.
pub(super) struct Attempt {
    pub(super) mismatch: Option<Mismatch>,
    pub(super) ignored: Vec<String>,
}

impl Attempt {
    fn ignores(&self, key: &str) -> bool {
        self.ignored.iter().any(|ignored| is_same_key(&dotted(ignored), key))
    }

    /// Whether it has shown that the type has no key `key`, or that it wants `key` without its suffix.
    fn rejects(&self, key: &str) -> bool {
        let Some(Mismatch { field, detail, .. }) = &self.mismatch else { return self.ignores(key) };
        let (field, name) = (dotted(field), key.rsplit('.').next().unwrap_or(key));
        self.ignores(key)
            || match detail {
                None => is_same_key(&(field + SUFFIX), key),
                Some(detail) => detail.contains(&format!("unknown field `{name}`")),
            }
    }
}

impl Sources {
    /// The `…_file` keys that variables set.
    fn file_keys(&self) -> Vec<String> {
        let set =
            self.variables.iter().filter(|(key, path)| key.ends_with(SUFFIX) && !path.is_empty());
        set.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn read_own_keys_from_files(&mut self, mistakes: &mut Mistakes) {
        for key in self.file_keys().iter().filter(|key| !is_own_key(key) && is_own_key(stem(key))) {
            self.read_from_file(key).unwrap_or_else(|why| mistakes.add(why));
        }
    }

    /// These sources, with the files read that stand for keys of `table`.
    pub(super) fn with_keys_from_files(
        &self,
        table: &str,
        attempt: &dyn Fn(&Self) -> Attempt,
    ) -> Result<Cow<'_, Self>, String> {
        let (mut sources, mut pending) = (Cow::Borrowed(self), self.file_keys());
        pending.retain(|key| key.strip_prefix(table).is_some_and(|rest| rest.starts_with('.')));
        while !pending.is_empty() {
            let before = attempt(&sources);
            let rejected = pending.iter().position(|key| before.rejects(key));
            if rejected.is_none() && before.mismatch.is_none() {
                break;
            }
            // An untagged enum does not say which key it lacks, so after any mismatch each key is tried.
            let (key, mut changed) = (pending.remove(rejected.unwrap_or(0)), Self::clone(&sources));
            let read = changed.read_from_file(&key);
            let after = attempt(&changed);
            let is_unknown = after.ignores(stem(&key))
                || after.mismatch.as_ref().is_some_and(|it| it.detail.is_some())
                    && after.rejects(stem(&key));
            if !is_unknown && (rejected.is_some() || after.mismatch.is_none()) {
                read?;
                sources = Cow::Owned(changed);
            }
        }
        Ok(sources)
    }

    /// Replaces the variable for `key` by one without the suffix. If that fails, the new one has a placeholder value.
    fn read_from_file(&mut self, key: &str) -> Result<(), String> {
        let mut take = |key: &str| {
            let removed = self.variables.extract_if(.., |(other, _)| other == key);
            removed.last().map(|(_, value)| value).filter(|value| !value.is_empty())
        };
        let (path, direct) = (take(key).unwrap_or_default(), take(stem(key)));
        let value = match direct {
            // These are paths already.
            None if key.starts_with("tls.") => Ok(path),
            Some(_) => {
                Err(format!("{} and {} are both set; keep one", variable(stem(key)), variable(key)))
            }
            // The message leaves the path out, in case someone has put the secret itself there.
            None => read_value(&path)
                .map_err(|why| format!("cannot read the file that {} names: {why}", variable(key))),
        };
        self.variables.push((stem(key).to_owned(), value.as_deref().unwrap_or("0").to_owned()));
        self.variables.sort();
        self.from_files.push(stem(key).to_owned());
        value.map(drop)
    }
}

fn stem(key: &str) -> &str {
    key.strip_suffix(SUFFIX).unwrap_or(key)
}

/// The file's text, without a byte-order mark or its last line end.
fn read_value(path: &str) -> io::Result<String> {
    // Opening a pipe could wait without end.
    if !std::fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let text = io::read_to_string(File::open(path)?.take(MOST_BYTES + 1))?;
    if text.len() as u64 > MOST_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    match text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text) {
        // An empty variable counts as unset, so a secret that failed to mount would otherwise give way to a default.
        "" => Err(io::Error::other("it is empty")),
        text => Ok(text.to_owned()),
    }
}
