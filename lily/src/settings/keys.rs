//! Reads and checks each key of Lily's own tables.

use std::time::Duration;

use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use tracing_subscriber::filter::Targets;

use super::{KIB, LogFormat, MIB, Settings, Sources, Tls, TlsChoice};
use crate::error::Mistakes;
use crate::parse::text::{is_same_key, parse_duration};
use crate::support::FOREVER;
use crate::support::address::parse_network;

pub(crate) const OWN_TABLES: [&str; 6] = ["request", "server", "shutdown", "log", "otlp", "tls"];

/// A sentinel that distinguishes an unset `shutdown.delay` from one that was set to zero.
const UNSET: Duration = Duration::from_nanos(1);
const BALANCER_DELAY: Duration = Duration::from_secs(5);

/// A reference to a field of [`Settings`], tagged with how its value is parsed and checked.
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

fn slots(settings: &mut Settings) -> [(&'static str, Slot<'_>); 33] {
    let Settings { request, server, shutdown, log, otlp, tls: _ } = settings;
    [
        ("request.timeout", Slot::Timeout(&mut request.timeout)),
        ("request.file_timeout", Slot::Timeout(&mut request.file_timeout)),
        ("request.accept_deadline", Slot::Switch(&mut request.accept_deadline)),
        ("request.cooperation", Slot::Pause(&mut request.cooperation)),
        ("request.cleanup", Slot::Timeout(&mut request.cleanup)),
        ("request.body_limit", Slot::Size(&mut request.body_limit)),
        ("request.upload_limit", Slot::LargeSize(&mut request.upload_limit)),
        ("request.max_fields", Slot::Count(&mut request.max_fields)),
        ("request.message_limit", Slot::Size(&mut request.message_limit)),
        ("server.address", Slot::Text(&mut server.address)),
        ("server.admin_address", Slot::Text(&mut server.admin_address)),
        ("server.buffered_bodies", Slot::Size(&mut server.buffered_bodies)),
        ("server.stall_timeout", Slot::Timeout(&mut server.stall_timeout)),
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
        ("otlp.extra_traces", Slot::Count(&mut otlp.extra_traces)),
        ("otlp.filter", Slot::Filter(&mut otlp.filter)),
        ("otlp.interval", Slot::Timeout(&mut otlp.interval)),
        ("otlp.ca_file", Slot::Text(&mut otlp.ca_file)),
    ]
}

pub(super) fn is_own_key(key: &str) -> bool {
    slots(&mut Settings::default()).iter().any(|(own, _)| *own == key)
        || ["tls.certificate", "tls.key"].contains(&key)
}

impl Slot<'_> {
    fn read(&mut self, key: &str, sources: &Sources) -> Result<(), String> {
        fn set<T: DeserializeOwned>(
            slot: &mut T,
            key: &str,
            sources: &Sources,
        ) -> Result<(), String> {
            sources.value(key).map(|value| value.into_iter().for_each(|value| *slot = value))
        }
        match self {
            Self::Count(slot) => set(*slot, key, sources),
            Self::Switch(slot) => set(*slot, key, sources),
            Self::Share(slot) => set(*slot, key, sources),
            Self::Networks(slot) => {
                set(*slot, key, sources)?;
                **slot = slot
                    .iter()
                    .flat_map(|entry| entry.split_whitespace())
                    .map(str::to_owned)
                    .collect();
                Ok(())
            }
            // An empty variable clears a text setting, except `server.address`, where empty has no meaning.
            Self::Text(slot) if sources.is_blanked(key) && key != "server.address" => {
                slot.clear();
                Ok(())
            }
            _ => sources.value::<String>(key)?.map_or(Ok(()), |text| self.parse(text.trim())),
        }
    }

    fn parse(&mut self, text: &str) -> Result<(), String> {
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
            Self::Format(slot) => {
                **slot = match text.to_lowercase().as_str() {
                    "text" => LogFormat::Text,
                    "json" => LogFormat::Json,
                    _ => return Err(expected("\"text\" or \"json\"")),
                }
            }
            Self::Text(slot) | Self::Filter(slot) => text.clone_into(slot),
            Self::Count(_) | Self::Switch(_) | Self::Share(_) | Self::Networks(_) => {}
        }
        Ok(())
    }

    /// Rejects an invalid value, and caps a very long duration at `FOREVER`.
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

/// Lily's defaults, overridden by the caller's `defaults`, then by `sources`, and then by `code`.
pub(crate) fn load(
    defaults: impl FnOnce(&mut Settings),
    sources: &Sources,
    code: impl FnOnce(&mut Settings),
    mistakes: &mut Mistakes,
) -> Settings {
    let mut settings = Settings::default();
    let (budget, memory) = (&mut settings.server.buffered_bodies, super::cgroup::memory_limit());
    *budget = (*budget).min(memory.unwrap_or(usize::MAX) / 4);
    settings.shutdown.delay = UNSET;
    defaults(&mut settings);
    for name in OWN_TABLES.into_iter().filter(|name| sources.has(name)) {
        if name == "tls" {
            settings.tls = read_tls(sources, mistakes);
        } else {
            read_table(name, &mut settings, sources, mistakes);
        }
    }
    code(&mut settings);
    for (key, mut slot) in slots(&mut settings) {
        if let Err(why) = slot.check() {
            mistakes.add(format!("`{key}` (from code) is wrong: {why}"));
        }
    }
    let shutdown = &mut settings.shutdown;
    shutdown.delay_if_polled = shutdown.delay;
    if shutdown.delay == UNSET {
        let is_in_kubernetes =
            std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
        shutdown.delay_if_polled = BALANCER_DELAY.min(shutdown.timeout / 5);
        shutdown.delay = if is_in_kubernetes { shutdown.delay_if_polled } else { Duration::ZERO };
    }
    if shutdown.delay >= shutdown.timeout {
        mistakes.add(format!(
            "`shutdown.delay` ({:?}) must be shorter than `shutdown.timeout` ({:?}), which includes it",
            shutdown.delay, shutdown.timeout
        ));
    }
    settings
}

fn read_table(name: &str, settings: &mut Settings, sources: &Sources, mistakes: &mut Mistakes) {
    let Some(keys) = sources.keys(name) else {
        return mistakes.add(format!("{} is wrong: expected a table", sources.describe(name)));
    };
    for key in keys {
        let key = format!("{name}.{key}");
        // A wrong value stays out of the settings, so that it is reported once.
        let mut changed = settings.clone();
        match read_key(&key, sources, &mut changed) {
            Ok(()) => *settings = changed,
            Err(why) => mistakes.add(format!("{} {why}", sources.describe(&key))),
        }
    }
}

fn read_key(key: &str, sources: &Sources, settings: &mut Settings) -> Result<(), String> {
    let mut slots = slots(settings);
    let Some((name, slot)) = slots.iter_mut().find(|(name, _)| is_same_key(name, key)) else {
        let table = &key[..=key.find('.').unwrap_or_default()];
        let known: Vec<_> = slots.iter().filter_map(|(name, _)| name.strip_prefix(table)).collect();
        return Err(format!("is not a setting; its table has {}", known.join(", ")));
    };
    slot.read(name, sources).and_then(|()| slot.check()).map_err(|why| format!("is wrong: {why}"))
}

fn read_tls(sources: &Sources, mistakes: &mut Mistakes) -> TlsChoice {
    match sources.value("tls") {
        Ok(Some(true) | None) => return TlsChoice::Undecided,
        Ok(Some(false)) => return TlsChoice::Disabled,
        Err(_) => {}
    }
    let keys = sources.keys("tls").unwrap_or_default();
    for key in keys.iter().filter(|key| !["certificate", "key"].contains(&key.as_str())) {
        let key = sources.describe(&format!("tls.{key}"));
        mistakes.add(format!("{key} is not a setting; its table has certificate, key"));
    }
    let path = |key| sources.value::<String>(key).ok().flatten();
    let Some((certificate, key)) = path("tls.certificate").zip(path("tls.key")) else {
        let key = sources.describe("tls");
        mistakes.add(format!("{key} is wrong: expected `false`, or both `certificate` and `key`"));
        // The mistake is already recorded, and `Undecided` would cause a second report of it.
        return TlsChoice::Disabled;
    };
    TlsChoice::Enabled(Tls::from_pem_files(certificate, key))
}
