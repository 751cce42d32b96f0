//! Small helpers that depend on no other module of Lily, so that every layer may use them.

pub(crate) mod address;
pub(crate) mod probe;
pub(crate) mod sync;
pub(crate) mod syntax;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

/// Longer than any process runs, and short enough to add to an instant without overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// Gives `text` the life of the process. Each text is kept once, so building one app again and again takes no more.
pub(crate) fn intern(text: &str) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut texts = sync::lock(&TEXTS);
    let text = texts.get(text).copied().unwrap_or_else(|| text.to_owned().leak());
    texts.insert(text);
    text
}

/// Implements `Debug` with only the type's name.
macro_rules! opaque_debug {
    ($($name:ty),*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let name = stringify!($name);
                f.debug_struct(name.split('<').next().unwrap_or(name)).finish_non_exhaustive()
            }
        }
    )*};
}

pub(crate) use opaque_debug;
