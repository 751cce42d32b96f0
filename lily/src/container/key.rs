//! `Key`, the identity by which the container looks a type up.

use std::any::{TypeId, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};

/// A `TypeId`, with the type's name for error messages.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    id: TypeId,
    pub(super) path: &'static str,
    /// For a second service of one type, the table that configures it.
    pub(super) table: Option<&'static str>,
}

impl Key {
    /// The key of `T`.
    pub fn of<T: ?Sized + 'static>() -> Self {
        Self { id: TypeId::of::<T>(), path: type_name::<T>(), table: None }
    }

    pub(super) fn with_table(self, table: Option<&'static str>) -> Self {
        Self { table, ..self }
    }

    /// A type's name as its user writes it: without module paths.
    pub(crate) fn shortened(path: &str) -> String {
        let path = path.replace("{{closure}}::", "");
        let parts = path.split_inclusive([' ', '<', '(', '[', '&']);
        parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.table == other.table
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Self::shortened(self.path))?;
        self.table.map_or(Ok(()), |table| write!(f, "[{table}]"))
    }
}
