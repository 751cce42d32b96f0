//! `#[derive(Problem)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Data, DeriveInput, Fields, Ident, LitInt, Variant};

use crate::errors::{Errors, suggest};
use crate::options::Options;
use crate::tokens::{hidden, local};

pub(crate) fn expand(item: TokenStream) -> TokenStream {
    let (mut errors, mut options) = (Errors::default(), Options::default());
    let Some(item) = errors.keep(syn::parse2::<DeriveInput>(item)) else { return quote!(#errors) };
    if !item.generics.params.is_empty() {
        errors.add(
            &item.generics,
            "a `Problem` cannot be generic, since `?` finds its status by its exact type",
        );
        return quote!(#errors);
    }
    let mut status_of = |attributes| errors.keep(status(attributes, &mut options)).flatten();
    let usual = status_of(&item.attrs);
    let arms: Vec<_> = match &item.data {
        Data::Enum(data) => (data.variants.iter())
            .filter_map(|Variant { attrs, ident, fields, .. }| match status_of(attrs) {
                Some(status) => Some(quote!(Self::#ident { .. } => #status,)),
                None => passed_on(&quote!(Self::#ident), attrs, fields),
            })
            .collect(),
        Data::Struct(data) if usual.is_none() => {
            passed_on(&quote!(Self), &item.attrs, &data.fields).into_iter().collect()
        }
        Data::Struct(_) | Data::Union(_) => Vec::new(),
    };
    let (name, usual) = (&item.ident, usual.unwrap_or(0));
    let implementation = quote! {
        impl __lily::Problem for #name {
            #[allow(unreachable_patterns, clippy::match_same_arms, clippy::match_single_binding)]
            fn status(&self) -> __lily::Option<__lily::StatusCode> {
                #[allow(unused_imports)]
                use __lily::NotAProblem as _;
                __lily::StatusCode::from_u16(match self { #(#arms)* _ => #usual }).ok()
            }
        }
        __lily::submit! { __lily::ProblemType::of::<#name>() }
    };
    let implementation = hidden(&options, implementation);
    quote!(#implementation #errors)
}

/// thiserror's `#[error(transparent)]` hides the inner error from the chain of sources, so it is asked here.
fn passed_on(path: &TokenStream, attributes: &[Attribute], fields: &Fields) -> Option<TokenStream> {
    let is_transparent = |attribute: &Attribute| {
        attribute.path().is_ident("error")
            && attribute.parse_args::<Ident>().is_ok_and(|word| word == "transparent")
    };
    let (member, field) = fields.members().zip(fields).next()?;
    let (ty, inner) = (&field.ty, local("inner"));
    let status = quote!(__lily::Probe::<#ty>::problem_status(#inner));
    (attributes.iter().any(is_transparent))
        .then(|| quote!(#path { #member: #inner } if #status.is_some() => return #status,))
}

fn status(attributes: &[Attribute], options: &mut Options) -> syn::Result<Option<u16>> {
    let mut status = None;
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("problem")) {
        attribute.parse_nested_meta(|option| {
            if option.path.is_ident("crate") {
                options.krate = Some(option.value()?.parse()?);
                return Ok(());
            }
            if !option.path.is_ident("status") {
                let word = option.path.get_ident().map(ToString::to_string).unwrap_or_default();
                return Err(option.error(format!(
                    "`#[problem]` has no such option; {}",
                    suggest(&word, &["status", "crate"])
                )));
            }
            let number: LitInt = option.value()?.parse()?;
            match number.base10_parse() {
                Ok(code @ 400..=599) if status.replace(code).is_none() => Ok(()),
                Ok(400..=599) => Err(option.error("`status` is given twice; keep one")),
                _ => Err(syn::Error::new(number.span(), "an error's status is from 400 to 599")),
            }
        })?;
    }
    Ok(status)
}
