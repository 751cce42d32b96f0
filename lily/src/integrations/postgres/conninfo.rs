//! Reads a connection string in either of libpq's forms. The driver's parser refuses keys that it has no use
//! for, and takes an `@` in a URL's query for the end of a password.

use std::collections::BTreeMap;

use lily::{Error, Result, Secret, database};
use percent_encoding::percent_decode_str;

/// The keys of a connection string, each with its last value. An empty value counts as absent.
pub(super) struct ConnInfo(BTreeMap<String, String>);

impl ConnInfo {
    pub(super) fn parse(secret: &Secret) -> Result<Self> {
        let text = secret.expose().trim();
        let is_url = |scheme: &&str| !scheme.contains('=');
        let pairs = match text.split("://").next().filter(|_| text.contains("://")).filter(is_url) {
            Some("postgres" | "postgresql") => url(database::unambiguous("postgres.url", secret)?)?,
            Some(_) => return Err(wrong("it must begin with postgres:// or postgresql://")),
            None => keywords(text)?,
        };
        Ok(Self(pairs.into_iter().collect()))
    }

    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    pub(super) fn list(&mut self, key: &str) -> Vec<String> {
        let items = |list: String| list.split(',').map(|item| item.trim().to_owned()).collect();
        self.take(key).map(items).unwrap_or_default()
    }

    /// Takes `key` as a number. Zero or a negative number gives `None`, which stands for the default.
    pub(super) fn number(&mut self, key: &str) -> Result<Option<u32>> {
        let number = self.take(key).map(|text| text.parse::<i32>()).transpose();
        let number = number.map_err(|_| wrong(format!("`{key}` must be a whole number")))?;
        Ok(number.and_then(|number| number.try_into().ok()).filter(|number| *number > 0))
    }

    pub(super) fn choice<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value));
        chosen.map(|(_, choice)| Some(*choice)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            wrong(format!("`{key}` must be one of: {}", names.join(", ")))
        })
    }

    /// Fails if any key was not taken, since an unsupported key may ask for a protection that Lily does not give.
    pub(super) fn finish(self) -> Result<()> {
        match self.0.keys().next() {
            Some(key) => Err(wrong(format!("Lily does not support its key `{key}`"))),
            None => Ok(()),
        }
    }
}

pub(super) fn wrong(why: impl std::fmt::Display) -> Error {
    Error::internal(format!("`postgres.url` is wrong: {why}"))
}

/// `postgres://user:password@host:port,host:port/database?key=value`, where each part may be missing.
fn url(url: &str) -> Result<Vec<(String, String)>> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, addresses) = authority.split_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(database::split_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        pairs.push(match parameter.split_once('=') {
            // JDBC's spelling, which libpq takes too.
            Some(("ssl", "true")) => ("sslmode", "require"),
            Some(pair) => pair,
            None => return Err(wrong("a parameter has no `=`")),
        });
    }
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(wrong("a `%` escape is not UTF-8. Write `%` itself as %25")),
    };
    pairs.into_iter().map(|(key, value)| Ok((decode(key)?, decode(value)?))).collect()
}

/// `host=db user=me password='two words'`, where a backslash escapes the next character.
fn keywords(mut text: &str) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while !text.is_empty() {
        let is_key = |key: &str| key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let Some((key, rest)) = text.split_once('=').filter(|(key, _)| is_key(key.trim_end()))
        else {
            return Err(wrong(
                "it is neither a URL nor `key=value` pairs. Put a value with spaces in single quotes",
            ));
        };
        let (has_gap, rest) = (rest.starts_with(char::is_whitespace), rest.trim_start());
        let is_quoted = rest.starts_with('\'');
        let (mut value, mut characters) = (String::new(), rest[usize::from(is_quoted)..].chars());
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                None if is_quoted => return Err(wrong("a quote is not closed")),
                _ => break,
            }
        }
        // Otherwise `user= password=…` would make the password part of the user name, which servers quote in errors.
        if has_gap && !is_quoted && value.split_once('=').is_some_and(|(next, _)| is_key(next)) {
            return Err(wrong(format!("`{}` has no value", key.trim_end())));
        }
        pairs.push((key.trim_end().to_owned(), value));
        text = characters.as_str().trim_start();
    }
    if pairs.is_empty() { Err(wrong("it is empty")) } else { Ok(pairs) }
}
