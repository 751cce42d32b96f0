//! The reader's error, which keeps what serde has said in a form that `inference` can use.

use std::cell::RefCell;
use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::{Id, Kinds};

/// The code point of node 0's probe. Any node's probe is this plus the node's id.
const FIRST_PROBE: u32 = 0x10000;

thread_local! {
    /// Every error of the current attempt, from the moment it first buffers a value. An untagged enum and a flattened
    /// `Option` swallow errors, so the error that the attempt returns is not enough.
    static LOG: RefCell<Option<Vec<Cause>>> = const { RefCell::new(None) };
}

pub(super) fn start_log() {
    LOG.set(Some(Vec::new()));
}

pub(super) fn take_log() -> Vec<Cause> {
    LOG.take().unwrap_or_default()
}

/// The character that is presented in place of a node whose type is unknown. Nearly every type rejects it, with an
/// error that contains both the character, and so the node's id, and the expected type.
pub(super) fn probe(node: Id) -> Option<char> {
    char::from_u32(FIRST_PROBE.checked_add(node)?)
}

#[derive(Debug)]
pub(super) struct Failure(Box<(Option<Id>, Cause)>);

#[derive(Clone, Debug)]
pub(super) enum Cause {
    /// The probe for this node was rejected by a type that expects these kinds.
    Probed(Id, Kinds),
    /// `None` was presented to a type that is not an `Option`.
    NoOption,
    /// The named field is missing. An empty name means that the node's own value is missing.
    Missing(&'static str),
    Expected {
        what: String,
        found: Option<String>,
    },
    Other(String),
}

impl Failure {
    #[cold]
    pub(super) fn new(cause: Cause) -> Self {
        LOG.with_borrow_mut(|log| log.as_mut().map(|log| log.push(cause.clone())));
        Self(Box::new((None, cause)))
    }

    #[cold]
    pub(super) fn expected(what: impl Display) -> Self {
        Self::new(Cause::Expected { what: what.to_string(), found: None })
    }

    /// Attributes the failure to `node`, unless it is already attributed to a deeper node.
    pub(super) fn inside(mut self, node: Id) -> Self {
        self.0.0.get_or_insert(node);
        self
    }

    pub(super) fn moved_to(mut self, node: Id) -> Self {
        self.0.0 = Some(node);
        self
    }

    pub(super) fn at(&self) -> Option<Id> {
        self.0.0
    }

    pub(super) fn cause(&self) -> &Cause {
        &self.0.1
    }

    pub(super) fn into_cause(self) -> Cause {
        self.0.1
    }

    fn unexpected(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Option => return Self::new(Cause::NoOption),
            Unexpected::Char(found) => Some(found.to_string()),
            Unexpected::Str(found) => Some(found.to_owned()),
            Unexpected::Unsigned(found) => Some(found.to_string()),
            Unexpected::Signed(found) => Some(found.to_string()),
            Unexpected::Float(found) => Some(found.to_string()),
            Unexpected::Bool(found) => Some(found.to_string()),
            _ => None,
        };
        let what = expected.to_string();
        let character = found.as_ref().and_then(|found| found.parse::<char>().ok());
        Self::new(match character.and_then(|found| u32::from(found).checked_sub(FIRST_PROBE)) {
            Some(node) => Cause::Probed(node, Kinds::expected_by(&what)),
            None => Cause::Expected { what, found },
        })
    }
}

impl de::Error for Failure {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(Cause::Other(message.to_string()))
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::unexpected(found, expected)
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::unexpected(found, expected)
    }

    fn unknown_variant(found: &str, variants: &'static [&'static str]) -> Self {
        let what = format!("one of `{}`", variants.join("`, `"));
        Self::unexpected(Unexpected::Str(found), &what.as_str())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(Cause::Missing(field))
    }
}

impl Cause {
    /// If a type that wants text rejected a value, such as a number or a `bool`, returns that value.
    pub(super) fn in_place_of_text(&self) -> Option<&str> {
        match self {
            Self::Expected { what, found } if Kinds::expected_by(what) == Kinds::TEXT => {
                found.as_deref()
            }
            _ => None,
        }
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Probed(_, kinds) => write!(f, "expected {}", kinds.describe()),
            Self::NoOption | Self::Missing(_) => f.write_str("is missing"),
            Self::Expected { what, .. } => write!(f, "expected {what}"),
            Self::Other(message) => f.write_str(message),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause().fmt(f)
    }
}

impl std::error::Error for Failure {}
