//! Parses `#[garde(..)]` on a field. garde's own derive cannot be used: its output names `::garde`, which the
//! application would have to depend on, and it supports neither serde's renames nor a limit on faults.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, Path, Token, parenthesized, token};

use super::schema::UNSTATED;
use crate::errors::{Errors, suggest};

const NAMES: [&str; 23] = [
    "adapt",
    "alphanumeric",
    "ascii",
    "contains",
    "credit_card",
    "custom",
    "dive",
    "email",
    "if",
    "inner",
    "ip",
    "ipv4",
    "ipv6",
    "length",
    "matches",
    "pattern",
    "phone_number",
    "prefix",
    "range",
    "required",
    "skip",
    "suffix",
    "url",
];
const UNITS: [&str; 5] = ["simple", "bytes", "chars", "graphemes", "utf16"];

pub(super) struct Rule {
    pub(super) name: Ident,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Skip,
    /// A module that stands in for `garde::rules`.
    Adapt(Path),
    /// `dive`, with the context for the nested type if one is given.
    Dive(Option<Expr>),
    /// A rule with no arguments, such as `email`.
    Plain,
    /// A rule with a single argument, such as `prefix`.
    With(Expr),
    Custom(Expr),
    Matches(Ident),
    Length(Option<Ident>, Bounds),
    Range(Bounds),
    Inner(Vec<Rule>),
    If(Expr, Vec<Rule>),
}

#[derive(Default)]
pub(super) struct Bounds {
    pub(super) min: Option<Box<Expr>>,
    pub(super) max: Option<Box<Expr>>,
}

pub(super) fn of_field(attributes: &[Attribute], errors: &mut Errors) -> Vec<Rule> {
    let garde = attributes.iter().filter(|attribute| attribute.path().is_ident("garde"));
    garde.filter_map(|attribute| errors.keep(attribute.parse_args_with(list))).flatten().collect()
}

fn list(input: ParseStream<'_>) -> syn::Result<Vec<Rule>> {
    Ok(Punctuated::<Rule, Token![,]>::parse_terminated(input)?.into_iter().collect())
}

impl Parse for Rule {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let name = input.call(Ident::parse_any)?;
        let word = name.to_string();
        let kind = match word.as_str() {
            word if !NAMES.contains(&word) => {
                let message = format!("there is no rule `{word}`; {}", suggest(word, &NAMES));
                return Err(syn::Error::new(name.span(), message));
            }
            "skip" => Kind::Skip,
            "dive" if !input.peek(token::Paren) => Kind::Dive(None),
            "alphanumeric" | "ascii" | "credit_card" | "email" | "ip" | "ipv4" | "ipv6"
            | "phone_number" | "required" | "url" => Kind::Plain,
            word => {
                let inside;
                parenthesized!(inside in input);
                let kind = with_arguments(word, name.span(), &inside)?;
                inside.parse::<Option<Token![,]>>()?;
                kind
            }
        };
        Ok(Self { name, kind })
    }
}

fn with_arguments(name: &str, span: Span, input: ParseStream<'_>) -> syn::Result<Kind> {
    Ok(match name {
        "adapt" => Kind::Adapt(input.parse()?),
        "dive" => Kind::Dive((!input.is_empty()).then(|| input.parse()).transpose()?),
        "custom" => Kind::Custom(input.parse()?),
        "matches" => Kind::Matches(input.parse()?),
        "inner" => Kind::Inner(list(input)?),
        "length" => bounds(span, input, &UNITS).map(|(unit, bounds)| Kind::Length(unit, bounds))?,
        "range" => Kind::Range(bounds(span, input, &[])?.1),
        "if" => conditional(span, input)?,
        _ => Kind::With(input.parse()?),
    })
}

fn bounds(
    span: Span,
    input: ParseStream<'_>,
    units: &[&str],
) -> syn::Result<(Option<Ident>, Bounds)> {
    let (mut unit, mut bounds) = (None, Bounds::default());
    while !input.is_empty() {
        let name: Ident = input.parse()?;
        let word = name.to_string().trim_start_matches(UNSTATED).to_owned();
        let value = || input.parse::<Token![=]>().and_then(|_| input.parse::<Box<Expr>>());
        let was_set = match word.as_str() {
            "min" => bounds.min.replace(value()?).is_some(),
            "max" => bounds.max.replace(value()?).is_some(),
            "equal" => {
                let value = value()?;
                bounds.min.replace(value.clone()).is_some() | bounds.max.replace(value).is_some()
            }
            word if units.contains(&word) => unit.replace(name.clone()).is_some(),
            word => {
                let known = [&["min", "max", "equal"], units].concat();
                return Err(syn::Error::new(
                    name.span(),
                    format!("there is no `{word}` here; {}", suggest(word, &known)),
                ));
            }
        };
        if was_set {
            return Err(syn::Error::new(
                name.span(),
                format!("`{word}` repeats what is given already; keep one"),
            ));
        }
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    match bounds {
        Bounds { min: None, max: None } => {
            Err(syn::Error::new(span, "this rule needs `min`, `max` or `equal`"))
        }
        bounds => Ok((unit, bounds)),
    }
}

fn conditional(span: Span, input: ParseStream<'_>) -> syn::Result<Kind> {
    let (mut condition, mut rules) = (None, Vec::new());
    while !input.is_empty() {
        if input.peek2(Token![=]) && input.fork().parse::<Ident>().is_ok_and(|name| name == "cond")
        {
            (_, _, condition) =
                (input.parse::<Ident>()?, input.parse::<Token![=]>()?, Some(input.parse()?));
        } else {
            rules.push(input.parse()?);
        }
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    let usage = || syn::Error::new(span, "write this as `if(cond = self.is_company, required)`");
    Ok(Kind::If(condition.filter(|_| !rules.is_empty()).ok_or_else(usage)?, rules))
}
