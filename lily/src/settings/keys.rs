//! Reads and checks each key of Lily's own tables.

use std::net::IpAddr;
use std::time::Duration;

use bytesize::ByteSize;
use config::Value;
use ipnet::IpNet;
use tracing_subscriber::filter::Targets;

use super::sources::sorted;
use super::{KIB, LogFormat, MIB, Settings, Sources, Tls, TlsChoice};
use crate::error::Mistakes;
use crate::time::FOREVER;

pub(crate) const OWN_TABLES: [&str; 6] = ["request", "server", "shutdown", "log", "otlp", "tls"];

/// A setting's place in [`Settings`], by the kind of value that it takes.
enum Slot<'a> {
    Timeout(&'a mut Duration),
    Pause(&'a mut Duration),
    Size(&'a mut usize),
    HeadSize(&'a mut usize),
    LargeSize(&'a mut u64),
    Count(&'a mut usize),
    Text(&'a mut String),
    Filter(&'a mut String),
    Networks(&'a mut Vec<String>),
    Switch(&'a mut bool),
    Share(&'a mut f64),
    Format(&'a mut LogFormat),
}

fn slots(settings: &mut Settings) -> [(&'static str, Slot<'_>); 29] {
    let Settings { request, server, shutdown, log, otlp, tls: _ } = settings;
    [
        ("request.timeout", Slot::Timeout(&mut request.timeout)),
        ("request.file_timeout", Slot::Timeout(&mut request.file_timeout)),
        ("request.cooperation", Slot::Pause(&mut request.cooperation)),
        ("request.cleanup", Slot::Timeout(&mut request.cleanup)),
        ("request.body_limit", Slot::Size(&mut request.body_limit)),
        ("request.upload_limit", Slot::LargeSize(&mut request.upload_limit)),
        ("request.max_fields", Slot::Count(&mut request.max_fields)),
        ("request.message_limit", Slot::Size(&mut request.message_limit)),
        ("server.address", Slot::Text(&mut server.address)),
        ("server.buffered_bodies", Slot::Size(&mut server.buffered_bodies)),
        ("server.max_in_flight", Slot::Count(&mut server.max_in_flight)),
        ("server.max_connections", Slot::Count(&mut server.max_connections)),
        ("server.head_limit", Slot::HeadSize(&mut server.head_limit)),
        ("server.head_timeout", Slot::Timeout(&mut server.head_timeout)),
        ("server.idle_timeout", Slot::Timeout(&mut server.idle_timeout)),
        ("server.trusted_proxies", Slot::Networks(&mut server.trusted_proxies)),
        ("server.tls_reload", Slot::Timeout(&mut server.tls_reload)),
        ("shutdown.timeout", Slot::Timeout(&mut shutdown.timeout)),
        ("shutdown.delay", Slot::Pause(&mut shutdown.delay)),
        ("log.filter", Slot::Filter(&mut log.filter)),
        ("log.format", Slot::Format(&mut log.format)),
        ("log.access", Slot::Switch(&mut log.access)),
        ("log.request_id", Slot::Switch(&mut log.request_id)),
        ("otlp.endpoint", Slot::Text(&mut otlp.endpoint)),
        ("otlp.service_name", Slot::Text(&mut otlp.service_name)),
        ("otlp.sample_ratio", Slot::Share(&mut otlp.sample_ratio)),
        ("otlp.filter", Slot::Filter(&mut otlp.filter)),
        ("otlp.interval", Slot::Timeout(&mut otlp.interval)),
        ("otlp.ca_file", Slot::Text(&mut otlp.ca_file)),
    ]
}

impl Slot<'_> {
    fn set(&mut self, text: &str) -> Result<(), String> {
        let expected = |what: &str| format!("expected {what}, found {text:?}");
        let size = || {
            let size = text.parse::<ByteSize>();
            size.map(|size| size.as_u64()).map_err(|_| expected("a size such as \"8MiB\""))
        };
        match self {
            Self::Timeout(slot) | Self::Pause(slot) => {
                **slot = parse_duration(text)
                    .ok_or_else(|| expected("a duration such as \"30s\" or \"500ms\""))?;
            }
            Self::Size(slot) | Self::HeadSize(slot) => {
                **slot = size()?.try_into().unwrap_or(usize::MAX);
            }
            Self::LargeSize(slot) => **slot = size()?,
            Self::Count(slot) => **slot = text.parse().map_err(|_| expected("a whole number"))?,
            Self::Switch(slot) => {
                **slot = text.to_lowercase().parse().map_err(|_| expected("`true` or `false`"))?;
            }
            Self::Share(slot) => **slot = text.parse().map_err(|_| expected("a number"))?,
            Self::Format(slot) => {
                **slot = match text.to_lowercase().as_str() {
                    "text" => LogFormat::Text,
                    "json" => LogFormat::Json,
                    _ => return Err(expected("\"text\" or \"json\"")),
                }
            }
            Self::Text(slot) | Self::Filter(slot) => text.clone_into(slot),
            Self::Networks(slot) => {
                **slot = text
                    .split([',', ' '])
                    .filter(|entry| !entry.is_empty())
                    .map(str::to_owned)
                    .collect()
            }
        }
        Ok(())
    }

    /// Refuses a value that no app could run with, and caps one that only means "no limit".
    fn check(&mut self) -> Result<(), String> {
        match self {
            Self::Timeout(slot) if slot.is_zero() => Err("it must be longer than zero".into()),
            Self::Timeout(slot) | Self::Pause(slot) => {
                **slot = FOREVER.min(**slot);
                Ok(())
            }
            Self::Share(slot) if !(0.0..=1.0).contains(*slot) => {
                Err("it must be from 0 to 1".into())
            }
            Self::Count(0) => Err("it must be at least 1".into()),
            Self::HeadSize(slot) if !(KIB..=16 * MIB).contains(*slot) => {
                Err("it must be between 1KiB and 16MiB".into())
            }
            Self::Networks(slot) => {
                match slot.iter().find(|entry| parse_network(entry).is_none()) {
                    Some(entry) => Err(format!(
                        "expected an address or a network such as \"10.0.0.0/8\", found {entry:?}"
                    )),
                    None => Ok(()),
                }
            }
            Self::Filter(slot) => match slot.parse::<Targets>() {
                Ok(_) => Ok(()),
                Err(error) => Err(error.to_string()),
            },
            _ => Ok(()),
        }
    }
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    // The parser panics at a sum that overflows by less than a second.
    std::panic::catch_unwind(|| humantime::parse_duration(text).ok()).ok().flatten()
}

pub(crate) fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// The defaults, overridden by `sources` and then by `code`.
pub(crate) fn load(
    sources: &Sources,
    code: impl FnOnce(&mut Settings),
    mistakes: &mut Mistakes,
) -> Settings {
    let mut settings = Settings::default();
    for (name, value) in sources.tables() {
        if name == "tls" {
            settings.tls = read_tls(value, sources, mistakes);
        } else if OWN_TABLES.contains(&name.as_str()) {
            read_table(&name, value, &mut settings, sources, mistakes);
        }
    }
    code(&mut settings);
    for (key, mut slot) in slots(&mut settings) {
        if let Err(why) = slot.check() {
            mistakes.add(format!("`{key}` (from code) is wrong: {why}"));
        }
    }
    let shutdown = &settings.shutdown;
    if shutdown.delay >= shutdown.timeout {
        mistakes.add(format!(
            "`shutdown.delay` ({:?}) must be shorter than `shutdown.timeout` ({:?}), which includes it",
            shutdown.delay, shutdown.timeout
        ));
    }
    settings
}

fn read_table(
    name: &str,
    table: Value,
    settings: &mut Settings,
    sources: &Sources,
    mistakes: &mut Mistakes,
) {
    let Ok(table) = table.into_table() else {
        return mistakes.add(format!("{} is wrong: expected a table", sources.describe(name)));
    };
    for (key, value) in sorted(table) {
        let key = format!("{name}.{key}");
        // A wrong value stays out of the settings, so that it is reported once.
        let mut changed = settings.clone();
        match read_key(&key, value, &mut changed) {
            Ok(()) => *settings = changed,
            Err(why) => mistakes.add(format!("{} {why}", sources.describe(&key))),
        }
    }
}

fn read_key(key: &str, value: Value, settings: &mut Settings) -> Result<(), String> {
    let mut slots = slots(settings);
    let Some((_, slot)) = slots.iter_mut().find(|(name, _)| *name == key) else {
        let table = &key[..=key.find('.').unwrap_or_default()];
        let known: Vec<_> = slots.iter().filter_map(|(name, _)| name.strip_prefix(table)).collect();
        return Err(format!("is not a setting; its table has {}", known.join(", ")));
    };
    let text = match (&slot, value.clone().into_array()) {
        (Slot::Networks(_), Ok(list)) => list.iter().map(|entry| format!("{entry},")).collect(),
        _ => value.into_string().map_err(|_| "is wrong: expected a single value")?,
    };
    slot.set(text.trim()).and_then(|()| slot.check()).map_err(|why| format!("is wrong: {why}"))
}

fn read_tls(value: Value, sources: &Sources, mistakes: &mut Mistakes) -> TlsChoice {
    match value.clone().into_bool() {
        Ok(true) => return TlsChoice::Undecided,
        Ok(false) => return TlsChoice::Disabled,
        Err(_) => {}
    }
    let mut table = value.into_table().unwrap_or_default();
    let mut path = |key| table.remove(key).and_then(|value| value.into_string().ok());
    let paths = path("certificate").zip(path("key"));
    for (key, _) in sorted(table) {
        let key = sources.describe(&format!("tls.{key}"));
        mistakes.add(format!("{key} is not a setting; its table has certificate, key"));
    }
    let Some((certificate, key)) = paths else {
        let key = sources.describe("tls");
        mistakes.add(format!("{key} is wrong: expected `false`, or both `certificate` and `key`"));
        // The build fails already; `Undecided` would report the same mistake again.
        return TlsChoice::Disabled;
    };
    TlsChoice::Enabled(Tls::from_pem_files(certificate, key))
}
