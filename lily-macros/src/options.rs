//! Parses the options in an attribute macro's parentheses.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Ident, LitStr, Path, Token, Type, bracketed, token};

use crate::errors::{Errors, suggest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Macro {
    Controller,
    Service,
    Middleware,
    Guard,
    Config,
    Validated,
    Main,
    Test,
}

impl Macro {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Service => "service",
            Self::Middleware => "middleware",
            Self::Guard => "guard",
            Self::Config => "config",
            Self::Validated => "validated",
            Self::Main => "lily::main",
            Self::Test => "lily::test",
        }
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Controller => &["group", "crate"],
            Self::Service => &[
                "scoped",
                "transient",
                "background",
                "provides",
                "on_demand",
                "library",
                "dispose",
                "check",
                "table",
                "group",
                "crate",
            ],
            Self::Middleware | Self::Guard => &["sets", "library", "group", "crate"],
            Self::Test => &["real_time", "crate"],
            Self::Config => &["library", "crate"],
            Self::Validated | Self::Main => &["crate"],
        }
    }
}

#[derive(Default)]
pub(crate) struct Options {
    /// The leading string literals: a controller's path prefixes, or the table name of a `#[config]`.
    pub(crate) texts: Vec<LitStr>,
    pub(crate) table: Option<LitStr>,
    pub(crate) dispose: Option<Path>,
    pub(crate) check: Option<Path>,
    pub(crate) group: Option<LitStr>,
    /// `scoped`, `transient` or `background`.
    pub(crate) kind: Option<Ident>,
    pub(crate) on_demand: Option<Ident>,
    pub(crate) library: Option<Ident>,
    pub(crate) real_time: Option<Ident>,
    pub(crate) provides: Vec<Type>,
    pub(crate) sets: Vec<Type>,
    pub(crate) krate: Option<Path>,
}

impl Options {
    pub(crate) fn parse(owner: Macro, tokens: TokenStream, errors: &mut Errors) -> Self {
        let mut options = Self::default();
        let parser = |input: ParseStream<'_>| {
            while input.peek(LitStr)
                && (owner == Macro::Controller
                    || owner == Macro::Config && options.texts.is_empty())
            {
                options.texts.push(input.parse()?);
                comma(input)?;
            }
            while !input.is_empty() {
                if errors
                    .keep(options.parse_one(owner, input).and_then(|()| comma(input)))
                    .is_none()
                {
                    while !input.is_empty() && input.parse::<Token![,]>().is_err() {
                        input.parse::<TokenTree>()?;
                    }
                }
            }
            Ok(())
        };
        let parsed = parser.parse2(tokens);
        errors.keep(parsed);
        options
    }

    fn parse_one(&mut self, owner: Macro, input: ParseStream<'_>) -> syn::Result<()> {
        let (attribute, known) = (owner.name(), owner.options());
        let name = input.call(Ident::parse_any).map_err(|error| {
            let message =
                format!("expected an option of `#[{attribute}]`: `{}`", known.join("`, `"));
            syn::Error::new(error.span(), message)
        })?;
        let word = name.to_string();
        let fail = |message: String| Err(syn::Error::new(name.span(), message));
        let equals = |example: &str| match input.parse::<Token![=]>() {
            Ok(_) => Ok(()),
            Err(_) => fail(format!("`{word}` needs a value: write `{word} = {example}`")),
        };
        let was_set = match word.as_str() {
            _ if !known.contains(&word.as_str()) => {
                return fail(format!(
                    "`#[{attribute}]` has no option `{word}`; {}",
                    suggest(&word, known)
                ));
            }
            "group" => equals("\"name\"")
                .and_then(|()| Ok(self.group.replace(input.parse()?).is_some()))?,
            "crate" => {
                equals("path").and_then(|()| Ok(self.krate.replace(input.parse()?).is_some()))?
            }
            "table" => equals("\"name\"")
                .and_then(|()| Ok(self.table.replace(input.parse()?).is_some()))?,
            "dispose" => equals("function")
                .and_then(|()| Ok(self.dispose.replace(input.parse()?).is_some()))?,
            "check" => equals("function")
                .and_then(|()| Ok(self.check.replace(input.parse()?).is_some()))?,
            "provides" => equals("dyn Trait").and_then(|()| types(input, &mut self.provides))?,
            "sets" => equals("Type").and_then(|()| types(input, &mut self.sets))?,
            "real_time" => self.real_time.replace(name.clone()).is_some(),
            "library" => self.library.replace(name.clone()).is_some(),
            "on_demand" => self.on_demand.replace(name.clone()).is_some(),
            _ => match self.kind.get_or_insert_with(|| name.clone()) {
                first if *first == name => false,
                first => {
                    return fail(format!(
                        "a service cannot be both `{first}` and `{word}`; keep one"
                    ));
                }
            },
        };
        if was_set { fail(format!("`{word}` is given twice; keep one")) } else { Ok(()) }
    }

    /// The path of the runtime crate.
    pub(crate) fn lily(&self) -> TokenStream {
        self.krate.as_ref().map_or_else(|| quote!(::lily), ToTokens::to_token_stream)
    }
}

fn comma(input: ParseStream<'_>) -> syn::Result<()> {
    if input.is_empty() { Ok(()) } else { input.parse::<Token![,]>().map(drop) }
}

/// Adds one type or a bracketed list to `list`. Always returns `false` ("not given twice"), because these options may
/// be repeated.
fn types(input: ParseStream<'_>, list: &mut Vec<Type>) -> syn::Result<bool> {
    if input.peek(token::Bracket) {
        let content;
        bracketed!(content in input);
        list.extend(Punctuated::<Type, Token![,]>::parse_terminated(&content)?);
    } else {
        list.push(input.parse()?);
    }
    Ok(false)
}
