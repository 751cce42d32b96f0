//! Checks the names of an app's metrics. The SDK would silently drop one with a wrong name, or merge two.

use std::collections::HashMap;
use std::sync::Mutex;

use lily::{Error, Result};

use crate::support::sync::lock;

/// How the names of Lily's own metrics begin, in Prometheus's form.
const LILYS: [&str; 6] =
    ["db_client_", "http_server_", "lily_", "process_", "target_info", "tokio_"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
    Duration,
}

/// Each name that Prometheus sees, with the metric that it belongs to.
#[derive(Default)]
pub(super) struct Names(Mutex<HashMap<String, (&'static str, Kind)>>);

impl Names {
    /// The same metric may be made again.
    pub(super) fn claim(&self, name: &'static str, kind: Kind, description: &str) -> Result<()> {
        let refuse = |why: &str| Err(Error::internal(format!("the metric `{name}` {why}")));
        let is_name = name.len() <= 255
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-/".contains(c));
        if !is_name {
            return refuse("needs a name such as `shop.sales`");
        }
        if description.is_empty() {
            return refuse("needs a description");
        }
        let stem = name.to_ascii_lowercase().replace(['.', '-', '/'], "_");
        if LILYS.iter().any(|own| stem.starts_with(own)) {
            return refuse("begins as Lily's own do; begin it with the app's name");
        }
        let (suffix, parts): (_, &[_]) = match kind {
            Kind::Counter => ("_total", &[""]),
            Kind::Gauge => ("", &[""]),
            Kind::Histogram => ("", &["", "_bucket", "_count", "_sum"]),
            Kind::Duration => ("_seconds", &["", "_bucket", "_count", "_sum"]),
        };
        if !suffix.is_empty() && stem.ends_with(suffix) {
            return refuse(&format!("gets `{suffix}` added for Prometheus; leave it out"));
        }
        let (mut taken, seen) =
            (lock(&self.0), parts.iter().map(|part| format!("{stem}{suffix}{part}")));
        match seen
            .clone()
            .find_map(|seen| taken.get(&seen).filter(|it| **it != (name, kind)).copied())
        {
            Some((other, _)) => refuse(&format!("would be mixed up with `{other}`")),
            None => {
                taken.extend(seen.map(|seen| (seen, (name, kind))));
                Ok(())
            }
        }
    }
}
