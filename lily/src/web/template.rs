//! Fills an action's path template, for `path_to!`.

use std::fmt::{Display, Write};
use std::marker::PhantomData;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::container::Key;
use crate::error::{Error, Result};
use crate::support::syntax::{has_dot_segment, split_parameter};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_BUT_SLASH: &AsciiSet = &RESERVED.remove(b'/');

/// What `AppBuilder::prefix` puts before the paths of an app's actions.
#[derive(Default)]
pub struct Prefix {
    /// It is empty, or starts with a slash and ends without one.
    pub(crate) path: &'static str,
    /// The admin listener's controllers, which do not get it.
    pub(crate) exempt: Vec<Key>,
}

impl Prefix {
    pub(crate) fn of(&self, controller: Key) -> &'static str {
        if self.exempt.contains(&controller) { "" } else { self.path }
    }
}

/// An action's path, as `path_to!` fills it. `P` lists the types of its parameters, as `(A, (B, ()))`.
pub struct Template<P>(&'static str, fn() -> Key, PhantomData<fn(P)>);

impl<P> Template<P> {
    #[doc(hidden)]
    pub const fn new<C: 'static>(path: &'static str) -> Self {
        Self(path, Key::of::<C>, PhantomData)
    }

    #[doc(hidden)]
    pub fn fill(self, prefix: &Prefix, arguments: impl PathArguments<P>) -> Result<String> {
        let (mut path, mut values) = (prefix.of(self.1()).to_owned(), Vec::new());
        arguments.write(&mut values);
        let mut values = values.iter();
        for segment in self.0.split_terminator('/').skip(1) {
            path.push('/');
            let mut literal = segment;
            if let Some(((name, suffix), value)) =
                split_parameter(segment).and_then(|it| Some((it, values.next()?)))
            {
                if value.is_empty()
                    || value.starts_with(['/', '\\'])
                    || has_dot_segment(value)
                    || has_dot_segment(&format!("{value}{suffix}"))
                {
                    return Err(Error::internal(format!(
                        "no request can carry this `{{{name}}}` of {}: it is empty, starts with a slash, or has a `.` or `..` segment",
                        self.0
                    )));
                }
                let reserved = if name.starts_with('*') { RESERVED_BUT_SLASH } else { RESERVED };
                write!(path, "{}", utf8_percent_encode(value, reserved))?;
                literal = suffix;
            }
            write!(path, "{}", utf8_percent_encode(literal, CONTROLS))?;
        }
        Ok(if path.is_empty() { "/".to_owned() } else { path })
    }
}

/// The arguments of `path_to!`, one for each parameter of the action's path.
#[diagnostic::on_unimplemented(
    message = "these are not the parameters of the action's path",
    note = "give one value for each parameter, from left to right, with those of the controller's prefix"
)]
pub trait PathArguments<P> {
    #[doc(hidden)]
    fn write(self, values: &mut Vec<String>);
}

#[diagnostic::do_not_recommend]
impl PathArguments<()> for () {
    fn write(self, _: &mut Vec<String>) {}
}

#[diagnostic::do_not_recommend]
impl<T, P, A: PathArgument<T>, R: PathArguments<P>> PathArguments<(T, P)> for (&A, R) {
    fn write(self, values: &mut Vec<String>) {
        values.push(self.0.to_string());
        self.1.write(values);
    }
}

/// A value for a path parameter of the type `T`.
pub trait PathArgument<T>: Display {}

impl<T: Display> PathArgument<T> for T {}
impl<T: Display> PathArgument<T> for &T {}
impl PathArgument<String> for &str {}
