//! `#[validated]`: garde's rules, run from inside the type's own `Deserialize`.
//!
//! The attribute replaces the `Deserialize` derive with Lily's `Validated` derive, because a derive sees the type with
//! its `#[cfg]`s resolved. `Validated` has serde derive `Deserialize` for a private copy of the type, and wraps that.

mod checks;
mod names;
mod parser;
mod rules;
mod schema;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::punctuated::Punctuated;
use syn::{Attribute, Data, DeriveInput, Field, Path, Token, parse_quote};

use crate::errors::Errors;
use crate::garde_version;
use crate::options::{Macro, Options};
use crate::tokens::hidden;

const HELPER: &str = "lily_validated";

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let options = Options::parse(Macro::Validated, options, &mut errors);
    let mistake = |message| syn::Error::new(Span::call_site(), message);
    let parsed = syn::parse2::<DeriveInput>(item.clone()).ok();
    let parsed = parsed.filter(|item| !matches!(item.data, Data::Union(_)));
    let Some(mut item) =
        errors.keep(parsed.ok_or_else(|| mistake("`#[validated]` goes on a struct or an enum")))
    else {
        return quote!(#item #errors);
    };
    if let Some(validate) = take_derive(&mut item.attrs, "Validate") {
        errors.add(validate, "`#[validated]` implements `Validate` itself; remove this derive");
    }
    let deserialize = take_derive(&mut item.attrs, "Deserialize");
    if deserialize.is_none() {
        let message = "`#[validated]` runs its rules inside `Deserialize`; put `#[derive(Deserialize)]` below it";
        errors.keep::<()>(Err(mistake(message)));
    }
    if take_derive(&mut item.attrs.clone(), "JsonSchema").is_some() {
        fields_mut(&mut item.data).into_iter().for_each(schema::prepare);
    }
    let lily = options.lily();
    // Inserted first, because a derive must come before the helper attributes that it declares.
    item.attrs.insert(0, parse_quote!(#[derive(#lily::__private::Validated)]));
    item.attrs.extend(deserialize.map(|derive| parse_quote!(#[lily_validated(#lily, #derive)])));
    let version = garde_version::check();
    quote!(#item #version #errors)
}

fn fields_mut(data: &mut Data) -> Vec<&mut Field> {
    match data {
        Data::Struct(data) => data.fields.iter_mut().collect(),
        Data::Enum(data) => {
            data.variants.iter_mut().flat_map(|variant| &mut variant.fields).collect()
        }
        Data::Union(_) => Vec::new(),
    }
}

/// Removes the derive with that name, and returns its path.
fn take_derive(attributes: &mut [Attribute], name: &str) -> Option<Path> {
    attributes.iter_mut().filter(|attribute| attribute.path().is_ident("derive")).find_map(
        |attribute| {
            let paths =
                attribute.parse_args_with(Punctuated::<Path, Token![,]>::parse_terminated).ok()?;
            let (taken, kept): (Vec<_>, Vec<_>) = paths
                .into_iter()
                .partition(|path| path.segments.last().is_some_and(|last| last.ident == name));
            let taken = taken.into_iter().next()?;
            *attribute = parse_quote!(#[derive(#(#kept),*)]);
            Some(taken)
        },
    )
}

pub(crate) fn derive(item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let Some(item) = errors.keep(syn::parse2::<DeriveInput>(item)) else { return quote!(#errors) };
    let helper = item.attrs.iter().find(|attribute| attribute.path().is_ident(HELPER));
    let paths = helper.and_then(|helper| {
        helper.parse_args_with(Punctuated::<Path, Token![,]>::parse_terminated).ok()
    });
    // Without the helper attribute, `#[validated]` has already reported the missing `Deserialize`.
    let Some([lily, deserialize]) =
        paths.and_then(|paths| <[Path; 2]>::try_from(Vec::from_iter(paths)).ok())
    else {
        return quote!(#errors);
    };
    let (rules, parser) = (checks::expand(&item, &mut errors), parser::expand(&item, &deserialize));
    let implementation =
        hidden(&Options { krate: Some(lily), ..Options::default() }, quote!(#rules #parser));
    quote!(#implementation #errors)
}
