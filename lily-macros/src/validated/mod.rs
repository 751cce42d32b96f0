//! `#[validated]`: garde's rules, run from inside the type's own `Deserialize`.
//!
//! The attribute only swaps the `Deserialize` derive for one of Lily's, which then sees the type with its
//! `#[cfg]`s resolved. That has serde derive the parser for a private copy of the type, and wraps it.

mod checks;
mod names;
mod rules;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Data, DeriveInput, GenericParam, Meta, Path, Token, Visibility, WherePredicate,
    parse_quote,
};

use self::names::Serde;
use crate::errors::Errors;
use crate::garde_version;
use crate::options::{Macro, Options};
use crate::tokens::{hidden, mentions, without_self};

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
    let lily = options.lily();
    // First, so that it declares the helper attributes before they are used.
    item.attrs.insert(0, parse_quote!(#[derive(#lily::__private::Validated)]));
    item.attrs.extend(deserialize.map(|derive| parse_quote!(#[lily_validated(#lily, #derive)])));
    let version = garde_version::check();
    quote!(#item #version #errors)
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
    // The attribute has said what is missing.
    let Some([lily, deserialize]) =
        paths.and_then(|paths| <[Path; 2]>::try_from(Vec::from_iter(paths)).ok())
    else {
        return quote!(#errors);
    };
    let (rules, parser) = (checks::expand(&item, &mut errors), parser(&item, &deserialize));
    let implementation =
        hidden(&Options { krate: Some(lily), ..Options::default() }, quote!(#rules #parser));
    quote!(#implementation #errors)
}

fn parser(item: &DeriveInput, deserialize: &Path) -> TokenStream {
    let (name, serde) = (&item.ident, Serde::of(&item.attrs));
    let (_, arguments, _) = item.generics.split_for_impl();
    let mut copy = item.clone();
    (copy.vis, copy.ident) = (Visibility::Inherited, parse_quote!(__Unchecked));
    keep_only_serde(&mut copy);
    copy.attrs.iter_mut().for_each(spell_out_default);
    let copy = without_self(&copy, &parse_quote!(#name #arguments));
    let remote = name.to_string();
    let rename = serde.rename.is_none().then(|| quote!(rename = #remote));
    // The derive's own attributes must follow it.
    let copy = quote!(#[derive(#deserialize)] #[serde(remote = #remote, #rename)] #[allow(dead_code)] #copy);

    let mut generics = item.generics.clone();
    let bounds = serde.bound.unwrap_or_else(|| inferred_bounds(item, serde.has_default));
    generics.make_where_clause().predicates.extend(bounds);
    let lifetimes = item.generics.lifetimes().map(|parameter| &parameter.lifetime);
    generics.params.insert(0, GenericParam::Lifetime(parse_quote!('de: #(#lifetimes)+*)));
    let (parameters, _, bounds) = generics.split_for_impl();
    quote! {
        #copy

        #[automatically_derived]
        impl #parameters __lily::serde::Deserialize<'de> for #name #arguments #bounds {
            fn deserialize<__D: __lily::serde::Deserializer<'de>>(
                deserializer: __D,
            ) -> __lily::Result<Self, __D::Error> {
                __lily::deserialize_checked(deserializer, |spy| __Unchecked::deserialize(spy))
            }
        }
    }
}

/// The bounds that serde's derive gives the copy.
fn inferred_bounds(item: &DeriveInput, has_default: bool) -> Vec<WherePredicate> {
    let fields: Vec<_> = match &item.data {
        Data::Struct(data) => data.fields.iter().collect(),
        Data::Enum(data) => data.variants.iter().flat_map(|variant| &variant.fields).collect(),
        Data::Union(_) => Vec::new(),
    };
    let mut bounds =
        Vec::from_iter(has_default.then(|| parse_quote!(Self: ::core::default::Default)));
    for field in fields.into_iter().filter(|field| !mentions(&field.ty, "PhantomData")) {
        let serde = Serde::of(&field.attrs);
        let is_parsed = !(serde.is_skipped || serde.has_own_parser || serde.bound.is_some());
        let names = item.generics.type_params().map(|parameter| &parameter.ident);
        for name in names.filter(|name| mentions(&field.ty, &name.to_string())) {
            bounds.extend(is_parsed.then(|| parse_quote!(#name: __lily::serde::Deserialize<'de>)));
            let needs_default = serde.has_default || (serde.is_skipped && !has_default);
            bounds.extend(needs_default.then(|| parse_quote!(#name: ::core::default::Default)));
        }
        bounds.extend(serde.bound.into_iter().flatten());
    }
    bounds
}

/// For a bare `#[serde(default)]`, serde would ask that the copy implement `Default`.
fn spell_out_default(attribute: &mut Attribute) {
    let Ok(mut options) =
        attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
    else {
        return;
    };
    for option in options
        .iter_mut()
        .filter(|option| matches!(option, Meta::Path(path) if path.is_ident("default")))
    {
        *option = parse_quote!(default = "::core::default::Default::default");
    }
    *attribute = parse_quote!(#[serde(#options)]);
}

fn keep_only_serde(item: &mut DeriveInput) {
    let keep = |attributes: &mut Vec<Attribute>| {
        attributes.retain(|attribute| attribute.path().is_ident("serde"))
    };
    keep(&mut item.attrs);
    match &mut item.data {
        Data::Struct(data) => data.fields.iter_mut().for_each(|field| keep(&mut field.attrs)),
        Data::Enum(data) => {
            for variant in &mut data.variants {
                keep(&mut variant.attrs);
                variant.discriminant = None;
                variant.fields.iter_mut().for_each(|field| keep(&mut field.attrs));
            }
        }
        Data::Union(_) => {}
    }
}
