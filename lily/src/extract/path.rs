use std::fmt::Display;
use std::str::FromStr;

use super::parsing::shorten;
use crate::error::{Error, Result};
use crate::request::Request;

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
impl<T: FromStr<Err: Display>> PathParameter for T {
    fn from_path(request: &Request, name: &str, index: usize) -> Result<Self> {
        request.parameter(index).parse().map_err(|why: T::Err| {
            Error::bad_request("A parameter in the path is wrong.")
                .with_field(name, shorten(&why.to_string()))
        })
    }
}
