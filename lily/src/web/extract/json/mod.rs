//! The `Json` extractor: parses a body, runs its validation rules, and names the wrong field in an error.

mod adapter;
mod fractions;
mod walk;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::de::{Read, SliceRead, StrRead};

use self::adapter::Adapter;
use self::fractions::without_zero_fractions;
pub(super) use self::walk::keys;
use super::parsing::{as_text, unsupported};
use super::{FromRequest, OptionalFromRequest, wrapper};
use crate::error::{Error, Result};
use crate::parse::validation;
use crate::parse::validation::collector::{self, Fault};
use crate::support::syntax::{content_type_equals, media_type, shorten};
use crate::web::request::Request;

/// A JSON body, of a request or of a response.
///
/// A request whose `Content-Type` is not JSON gets 415. Broken syntax is a 400 with line and column, and a wrong type
/// is a 422 that names the field. An integer may be written as `4.0`.
///
/// ```
/// use lily::prelude::*;
///
/// async fn double(Json(numbers): Json<Vec<u32>>) -> Json<Vec<u64>> {
///     Json(numbers.into_iter().map(|number| 2 * u64::from(number)).collect())
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Send> FromRequest for Json<T> {
    const TAKES_BODY: bool = true;
    const RUNS_RULES: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        check_content_type(request)?;
        let body = request.bytes().await?;
        parse(as_text(&body, request)?).map(Self)
    }
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for Json<T> {
    fn is_present(request: &Request) -> bool {
        request.has_body()
    }
}

fn check_content_type(request: &Request) -> Result<()> {
    let is_json = || {
        let media_type = media_type(request.headers()).to_ascii_lowercase();
        media_type
            .strip_prefix("application/")
            .is_some_and(|kind| kind == "json" || kind.ends_with("+json"))
    };
    let is_plainly_json = content_type_equals(request.headers(), "application/json");
    if is_plainly_json || is_json() { Ok(()) } else { Err(unsupported("JSON", "application/json")) }
}

/// Parses a body and runs its validation rules. On any fault it parses again, more slowly, to find the fault's
/// position.
#[inline]
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    match attempt::<T, false>(StrRead::new(text)) {
        (Ok(value), faults) if faults.capacity() == 0 => {
            Ok(collector::without_faults(value, faults))
        }
        _ => parse_again(text),
    }
}

#[inline]
fn attempt<'de, T: DeserializeOwned, const MARKS: bool>(
    text: impl Read<'de>,
) -> (serde_json::Result<T>, Vec<Fault>) {
    collector::collect_with::<true, _>(|| {
        let mut json = serde_json::Deserializer::new(text);
        let value = T::deserialize(Adapter::<_, MARKS>(&mut json))?;
        json.end().map(|()| value)
    })
}

#[cold]
fn parse_again<T: DeserializeOwned>(text: &str) -> Result<T> {
    // Use `SliceRead`, so that this parse shares no instantiation with the first, which can then be inlined completely.
    let attempt = |text: &str| attempt::<T, true>(SliceRead::new(text.as_bytes()));
    let (error, faults) = match attempt(text) {
        (Ok(value), faults) if faults.iter().all(|fault| fault.is_failure) => return Ok(value),
        (parsed, faults) => (parsed.err(), faults),
    };
    let parses = |text: &str| attempt(text).0.is_ok();
    let is_float = |error: &serde_json::Error| {
        let message = error.to_string();
        message.starts_with("invalid type: floating point")
            || message.contains("untagged enum")
            || stops_inside_number(text, error)
    };
    let blanked = error.as_ref().filter(|error| is_float(error));
    match blanked.and_then(|_| without_zero_fractions(text, parses)) {
        Some(text) => parse(&text),
        None => Err(refusal(text, error, faults)),
    }
}

/// Whether `error` is a syntax error at a number's fraction or exponent. serde_json reads only the digits of a 128-bit
/// integer, and reports what follows them as broken syntax.
fn stops_inside_number(text: &str, error: &serde_json::Error) -> bool {
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let last = line.as_bytes().get(error.column().saturating_sub(2)..error.column());
    error.is_syntax() && matches!(last, Some([b'0'..=b'9', b'.' | b'e' | b'E']))
}

fn refusal(text: &str, error: Option<serde_json::Error>, mut faults: Vec<Fault>) -> Error {
    let Some(error) = error.filter(|_| !collector::is_full(&faults)) else {
        faults.retain(|fault| !fault.is_failure);
        let places = walk::places(text, &faults);
        let named = |(fault, place): (Fault, String)| (join(&place, &fault.field), fault.message);
        let mut violations: Vec<_> = faults.into_iter().zip(places).map(named).collect();
        validation::respell(&mut violations, |each| walk::keys(text, each));
        return validation::refusal(violations);
    };
    // A wrong type may have stopped the parser before it came to broken syntax.
    let is_fraction = stops_inside_number(text, &error);
    let is_data = error.is_data() || is_fraction;
    let broken = if is_data { serde_json::from_str::<IgnoredAny>(text).err() } else { None };
    if let Some(error) = broken.as_ref().or((!is_data).then_some(&error)) {
        let cause = shorten(&error.to_string());
        return Error::bad_request(format!("The request's body is not valid JSON: {cause}."));
    }
    faults.retain(|fault| fault.is_failure);
    if is_fraction {
        // serde_json failed while it looked for the next entry, so only the position of the parent is reliable.
        faults
            .iter_mut()
            .for_each(|fault| fault.trail = fault.trail.iter().skip(1).copied().collect());
    }
    let place = walk::places(text, &faults).pop().unwrap_or_default();
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = message.strip_suffix(&position).unwrap_or(&message);
    // serde reports a missing field at its parent, and names it only in the text.
    let (field, detail) = match message.strip_prefix("missing field `") {
        Some(name) => (join(&place, name.trim_end_matches('`')), "is missing"),
        None if is_fraction => {
            (place, "has a fraction or an exponent where an integer is expected")
        }
        None => (place, message),
    };
    Error::unprocessable("The request's body has the wrong shape.")
        .with_field(shorten(&field), shorten(detail))
}

fn join(place: &str, field: &str) -> String {
    let has_dot = !(place.is_empty() || field.is_empty() || field.starts_with('['));
    [place, if has_dot { "." } else { "" }, field].concat()
}

wrapper!(Json, parsed);
