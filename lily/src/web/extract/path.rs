//! Parses a path parameter into the type of an action's argument.

use std::any::Any;
use std::fmt::Display;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::support::syntax::shorten;
use crate::web::request::Request;

/// A type that a path parameter can be parsed into.
#[diagnostic::on_unimplemented(
    message = "a path parameter cannot be parsed into `{Self}`",
    label = "this argument has the name of a path parameter",
    note = "use `String`, a number, or any type that implements `FromStr` with an error that implements `Display`"
)]
pub trait PathParameter: Sized {
    /// Parses the parameter `name`, which is at `index` among those of the route's path.
    #[doc(hidden)]
    fn from_path(request: &Request, name: &str, index: usize) -> Result<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: FromStr<Err: Display> + 'static> PathParameter for T {
    fn from_path(request: &Request, name: &str, index: usize) -> Result<Self> {
        let refusal = |why: &dyn Display| {
            Error::bad_request("A parameter in the path is wrong.")
                .with_field(name, shorten(&why.to_string()))
        };
        let value: T = request.parameter(index).parse().map_err(|why| refusal(&why))?;
        if is_finite(&value) { Ok(value) } else { Err(refusal(&"expected a number")) }
    }
}

/// False for a float that is NaN or infinite. The standard parsers accept `NaN`, which slips through range checks, and
/// turn an `f32` such as `1e39` into infinity.
#[inline]
fn is_finite(value: &dyn Any) -> bool {
    value.downcast_ref::<f32>().is_none_or(|number| number.is_finite())
        && value.downcast_ref::<f64>().is_none_or(|number| number.is_finite())
}
