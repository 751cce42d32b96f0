//! Expands `#[config]`, which registers a type to be read from a table of the configuration.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{DeriveInput, LitStr};

use crate::constructor::refuse_generics;
use crate::errors::Errors;
use crate::options::{Macro, Options};
use crate::tokens::{hidden, location};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let registration =
        errors.unless_any(|errors| register(options, item.clone(), errors)).flatten();
    quote!(#item #registration #errors)
}

fn register(options: TokenStream, item: TokenStream, errors: &mut Errors) -> Option<TokenStream> {
    let mistake = |message| syn::Error::new(Span::call_site(), message);
    let options = errors.unless_any(|errors| Options::parse(Macro::Config, options, errors))?;
    let table = errors.keep(
        options
            .texts
            .first()
            .ok_or_else(|| mistake("name the table to read: `#[config(\"mail\")]`")),
    )?;
    let item = errors.keep(
        syn::parse2::<DeriveInput>(item)
            .map_err(|_| mistake("`#[config]` goes on a struct or an enum")),
    )?;
    refuse_generics(Macro::Config, &item.generics, errors);

    check_table_name(table, errors);
    let (name, here) = (&item.ident, location(item.ident.span()));
    let is_library = options.library.is_some();
    let registration = quote!(
        __lily::submit! { __lily::Registration(|| <#name as __lily::ConfigTable>::component(#table, #here, #is_library)) }
    );
    Some(hidden(&options, registration))
}

pub(crate) fn check_table_name(table: &LitStr, errors: &mut Errors) {
    let is_word = |part: &str| {
        !part.is_empty() && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
    };
    if !table.value().split('.').all(is_word) || table.value().contains("__") {
        let message = "write a table's name in snake case, as in `mail` or `mail.outgoing_relay`, \
                       so that an environment variable can name it too";
        errors.add(table, message);
    }
}
