//! Expands `#[derive(Problem)]`, which maps an error type's variants to HTTP statuses.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Data, DeriveInput, Fields, Ident, LitInt, Variant};

use crate::errors::{Errors, suggest};
use crate::options::Options;
use crate::tokens::{docs, hidden, local};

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
    let mut cases: Vec<_> = match &item.data {
        Data::Enum(data) => (data.variants.iter())
            .filter_map(|Variant { attrs, ident, fields, .. }| match status_of(attrs) {
                Some(status) => Some(Case::of(&quote!(Self::#ident { .. }), status, ident, attrs)),
                None => Case::passed_on(&quote!(Self::#ident), attrs, fields),
            })
            .collect(),
        Data::Struct(data) if usual.is_none() => {
            Case::passed_on(&quote!(Self), &item.attrs, &data.fields).into_iter().collect()
        }
        Data::Struct(_) | Data::Union(_) => Vec::new(),
    };
    cases.extend(usual.map(|status| Case::of(&quote!(_), status, &item.ident, &item.attrs)));
    let (arms, listed): (Vec<_>, Vec<_>) =
        cases.into_iter().map(|case| (case.arm, case.listed)).unzip();
    let (name, inner) = (&item.ident, local("inner"));
    let wrappers: Vec<_> = match &item.data {
        Data::Enum(data) => (data.variants.iter())
            .map(|Variant { ident, fields, .. }| (quote!(Self::#ident), fields))
            .collect(),
        Data::Struct(data) => vec![(quote!(Self), &data.fields)],
        Data::Union(_) => Vec::new(),
    };
    let wrappers =
        wrappers.into_iter().filter(|(_, fields)| fields.len() == 1).map(|(path, fields)| {
            let member = fields.members();
            quote!(#path { #(#member)*: #inner } => (&&&__lily::Inside(#inner)).as_error(),)
        });
    let implementation = quote! {
        impl __lily::Problem for #name {
            #[allow(unreachable_patterns, clippy::match_same_arms, clippy::match_single_binding)]
            fn status(&self) -> __lily::Option<__lily::StatusCode> {
                #[allow(unused_imports)]
                use __lily::NotAProblem as _;
                __lily::StatusCode::from_u16(match self { #(#arms)* _ => 0 }).ok()
            }

            #[allow(unreachable_patterns, clippy::match_same_arms, clippy::match_single_binding, clippy::needless_borrow)]
            fn inside(&self) -> __lily::Option<&(dyn ::core::error::Error + 'static)> {
                #[allow(unused_imports)]
                use __lily::{AsError as _, NoError as _};
                match self { #(#wrappers)* _ => __lily::None }
            }
        }
        __lily::submit! { __lily::ProblemType::of::<#name>(|| __lily::vec![#(#listed),*]) }
    };
    let implementation = hidden(&options, implementation);
    quote!(#implementation #errors)
}

/// One arm of the generated `status` method.
struct Case {
    arm: TokenStream,
    /// An expression that lists the statuses which the arm can return, each with its description, for OpenAPI.
    listed: TokenStream,
}

impl Case {
    fn of(pattern: &TokenStream, status: u16, name: &Ident, attributes: &[Attribute]) -> Self {
        let description = match docs(attributes).as_slice() {
            [] => name.to_string().into_token_stream(),
            lines => quote!(::core::concat!(#(#lines),*).trim()),
        };
        Self {
            arm: quote!(#pattern => #status,),
            listed: quote!(__lily::vec![(#status, #description)]),
        }
    }

    /// The case that forwards the inner error's status for thiserror's `#[error(transparent)]`, which hides that error
    /// from the `source` chain. `None` without that attribute.
    fn passed_on(path: &TokenStream, attributes: &[Attribute], fields: &Fields) -> Option<Self> {
        let is_transparent = |attribute: &Attribute| {
            attribute.path().is_ident("error")
                && attribute.parse_args::<Ident>().is_ok_and(|word| word == "transparent")
        };
        let (member, field) = fields.members().zip(fields).next()?;
        let (ty, inner) = (&field.ty, local("inner"));
        let status = quote!(__lily::Probe::<#ty>::problem_status(#inner));
        attributes.iter().any(is_transparent).then(|| Self {
            arm: quote!(#path { #member: #inner } if #status.is_some() => return #status,),
            listed: quote!(__lily::ProblemType::statuses_of::<#ty>()),
        })
    }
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
