//! The flags that record which kinds of value a type has asked of a node, and what else is known about the node.

use std::ops::BitOr;

/// A bit set of the kinds of value that a type can ask for, and of other facts learned about a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Kinds(u32);

impl Kinds {
    pub(crate) const NONE: Self = Self(0);
    pub(super) const TEXT: Self = Self(1);
    pub(super) const BOOL: Self = Self(1 << 1);
    pub(super) const INTEGER: Self = Self(1 << 2);
    pub(super) const F64: Self = Self(1 << 3);
    pub(super) const F32: Self = Self(1 << 4);
    pub(super) const DURATION: Self = Self(1 << 5);
    pub(super) const LIST: Self = Self(1 << 6);
    pub(super) const TUPLE: Self = Self(1 << 7);
    pub(super) const MAP: Self = Self(1 << 8);
    pub(super) const STRUCT: Self = Self(1 << 9);
    /// The text that names the variant of a tagged enum.
    pub(super) const TAG: Self = Self(1 << 10);
    /// The type accepts whatever the input holds.
    pub(super) const ANY: Self = Self(1 << 11);
    /// All of the above.
    pub(super) const VALUES: Self = Self((1 << 12) - 1);

    /// The node was read through `deserialize_any`, as serde does for the values that it buffers.
    pub(super) const BUFFERED: Self = Self(1 << 12);
    /// The type has no such field.
    pub(super) const IGNORED: Self = Self(1 << 13);
    /// The type rejects empty text, so an empty value is treated as not sent.
    pub(super) const NOT_EMPTY: Self = Self(1 << 14);
    /// The node's type is an `Option`. Recorded only for an empty or absent value.
    pub(super) const OPTION: Self = Self(1 << 15);
    /// The node is buffered, and its type is not an `Option`.
    pub(super) const NO_OPTION: Self = Self(1 << 16);
    /// The node's `TAG` was read by `deserialize_enum`. It is then usually a plain enum value, which does not determine
    /// the types of its sibling keys.
    pub(super) const ENUM: Self = Self(1 << 17);
    /// The node is a table inside an untagged enum, so the keys that it has determine its type.
    pub(super) const UNTAGGED: Self = Self(1 << 18);
    /// The node is an entry of a flattened map.
    pub(super) const ENTRY: Self = Self(1 << 19);
    /// The node is presented as a probe even if its kind is known.
    pub(super) const PROBED: Self = Self(1 << 20);

    /// Whether any of `kinds` is in the set.
    #[inline]
    pub(super) fn has(self, kinds: Self) -> bool {
        self.0 & kinds.0 != 0
    }

    /// The kind that a serde visitor wants, judged by its `expecting` text. `ANY` if the text is not recognized.
    pub(super) fn expected_by(expecting: &str) -> Self {
        let starts = |starts: &[&str]| starts.iter().any(|start| expecting.starts_with(start));
        let last_word = expecting.rsplit(' ').next().unwrap_or_default();
        let is_integer = last_word
            .strip_prefix(['u', 'i'])
            .is_some_and(|bits| matches!(bits, "8" | "16" | "32" | "64" | "128" | "size"));
        match expecting {
            "a string" | "a character" | "path string" => Self::TEXT,
            "a boolean" => Self::BOOL,
            "f64" => Self::F64,
            "f32" => Self::F32,
            "struct Duration" => Self::DURATION,
            "a sequence" => Self::LIST,
            "a map" => Self::MAP,
            "variant identifier" => Self::TAG,
            _ if is_integer => Self::INTEGER,
            _ if starts(&["a tuple", "an array", "tuple "]) => Self::TUPLE,
            _ if starts(&["struct ", "internally tagged", "adjacently tagged"]) => Self::STRUCT,
            _ => Self::ANY,
        }
    }

    /// Describes a value of one of these kinds, for an error message.
    pub(super) fn describe(self) -> &'static str {
        let names = [
            (Self::INTEGER, "a whole number"),
            (Self::F64 | Self::F32, "a number"),
            (Self::BOOL, "`true` or `false`"),
            (Self::DURATION, "a duration such as \"30s\""),
            (Self::LIST | Self::TUPLE, "a list"),
            (Self::MAP | Self::STRUCT, "a table of named values"),
        ];
        names.iter().find(|(kinds, _)| self.has(*kinds)).map_or("a single value", |(_, name)| name)
    }
}

impl BitOr for Kinds {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
