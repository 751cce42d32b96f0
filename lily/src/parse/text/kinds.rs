use std::ops::BitOr;

/// A set of the kinds of value that a type can ask for, and of what else was learned about a place.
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
    /// Whatever the input holds.
    pub(super) const ANY: Self = Self(1 << 11);
    /// All of the above.
    pub(super) const VALUES: Self = Self((1 << 12) - 1);

    /// The type read it without saying what it wants, as serde does for what it buffers.
    pub(super) const BUFFERED: Self = Self(1 << 12);
    /// The type has no such field.
    pub(super) const IGNORED: Self = Self(1 << 13);
    /// The type refuses empty text, which therefore counts as absent.
    pub(super) const NOT_EMPTY: Self = Self(1 << 14);
    /// It is buffered, and an `Option`.
    pub(super) const OPTION: Self = Self(1 << 15);
    /// It is buffered, and no `Option`.
    pub(super) const NO_OPTION: Self = Self(1 << 16);
    /// Its `TAG` is the whole value of an enum, which mostly says nothing about the keys beside it.
    pub(super) const ENUM: Self = Self(1 << 17);
    /// It is a table inside an untagged enum, so its keys decide its type.
    pub(super) const UNTAGGED: Self = Self(1 << 18);
    /// It is an entry of a flattened map.
    pub(super) const ENTRY: Self = Self(1 << 19);
    /// It is shown as a probe, whatever is known of it.
    pub(super) const PROBED: Self = Self(1 << 20);

    /// Whether any of `kinds` is in the set.
    #[inline]
    pub(super) fn has(self, kinds: Self) -> bool {
        self.0 & kinds.0 != 0
    }

    /// The kind behind the text with which one of serde's visitors says what it expects.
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

    /// What a value of one of these kinds is, for a message.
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
