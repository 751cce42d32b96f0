//! Expands `#[controller]`: a constructor for a struct, and the routes and any `new` constructor for an impl.

mod action;
mod attributes;
mod expand;
pub(crate) mod path;
pub(crate) mod path_to;
mod policies;
pub(crate) mod uniqueness;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{ImplItem, Item, ItemImpl, ItemStruct};

use self::action::Action;
use self::attributes::Marks;
pub(crate) use self::attributes::is_route;
use self::path::Path;
use self::policies::Policies;
use crate::component::{refuse_hooks, wrong_item};
use crate::constructor::{Constructor, refuse_impl};
use crate::errors::Errors;
use crate::options::{Macro, Options};
use crate::tokens::hidden;

pub(crate) fn expand(options: TokenStream, tokens: TokenStream) -> TokenStream {
    // The compiler reports a syntax error better than a macro can.
    let Ok(mut item) = syn::parse2::<Item>(tokens.clone()) else { return tokens };
    let mut errors = Errors::default();
    let options = Options::parse(Macro::Controller, options, &mut errors);
    let generated = match &mut item {
        Item::Struct(item) => Some(on_struct(&options, item, &mut errors)),
        Item::Impl(item) => on_impl(&options, item, &mut errors),
        _ => errors.keep(Err(wrong_item(Macro::Controller))),
    };
    let generated = generated.map(|items| hidden(&options, items));
    quote!(#item #generated #errors)
}

fn on_struct(options: &Options, item: &mut ItemStruct, errors: &mut Errors) -> TokenStream {
    if let Some(prefix) = options.texts.first() {
        let (path, name) = (prefix.value(), &item.ident);
        let message = format!(
            "the prefix goes on the impl: leave `#[controller]` here, and write `#[controller({path:?})] impl {name}`"
        );
        errors.add(prefix, message);
    }
    Marks::take(&mut item.attrs, options, errors).refuse_all(errors);
    register(Constructor::of_struct(Macro::Controller, item, errors), options)
}

fn on_impl(options: &Options, item: &mut ItemImpl, errors: &mut Errors) -> Option<TokenStream> {
    let is_refused = refuse_impl(Macro::Controller, item, errors);
    let prefixes = errors.unless_any(|errors| match &options.texts[..] {
        [] => vec![Path::default()],
        texts => {
            texts.iter().filter_map(|text| errors.keep(Path::default().join(text, true))).collect()
        }
    });
    let mut shared = Marks::take(&mut item.attrs, options, errors);
    shared.refuse_routes(errors);

    let (mut actions, mut has_routes) = (Vec::new(), false);
    for member in &mut item.items {
        let ImplItem::Fn(method) = member else { continue };
        let marks = Marks::take(&mut method.attrs, options, errors);
        has_routes |= marks.is_action;
        if marks.is_action {
            actions.extend(Action::parse(method, marks, prefixes.as_deref(), errors));
        } else {
            marks.refuse_policies(
                "this method has no route; add one such as `#[get(\"/\")]`",
                errors,
            );
        }
    }
    let constructor = Constructor::of_impl(item, errors);
    if is_refused {
        return None;
    }
    let routes = if has_routes {
        let policies = Policies::parse(shared.policies, errors);
        Some(expand::routes(&item.self_ty, options, &policies, &actions))
    } else {
        shared.refuse_policies("this impl has no action; put it on the impl that has them", errors);
        None
    };
    let registration = register(constructor, options);
    Some(quote!(#registration #routes))
}

fn register(constructor: Option<Constructor>, options: &Options) -> TokenStream {
    let Some(constructor) = constructor else { return TokenStream::new() };
    let registration =
        constructor.expand(options, &quote!(__lily::Role::Controller), &TokenStream::new());
    let no_hooks = refuse_hooks(&constructor.self_ty);
    quote!(#registration #no_hooks)
}
