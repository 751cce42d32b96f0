//! Expands `#[service]`, and `#[middleware]` and `#[guard]` where they define a type.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Item, LitStr, Type};

use crate::config::check_table_name;
use crate::constructor::{Constructor, refuse_impl};
use crate::errors::Errors;
use crate::options::{Macro, Options};
use crate::tokens::{hidden, local};
use crate::{factory, misplaced};

pub(crate) fn expand(owner: Macro, options: TokenStream, tokens: TokenStream) -> TokenStream {
    // The compiler reports a syntax error better than a macro can.
    let Ok(mut item) = syn::parse2::<Item>(tokens.clone()) else { return tokens };
    if owner != Macro::Service && is_used_as_policy(&options, &item) {
        return misplaced::expand(owner.name(), tokens);
    }
    let mut errors = Errors::default();
    let options = Options::parse(owner, options, &mut errors);
    let constructor = match &mut item {
        Item::Struct(item) => Constructor::of_struct(owner, item, &mut errors),
        Item::Impl(item) if refuse_impl(owner, item, &mut errors) => None,
        Item::Impl(item) => Constructor::of_impl(item, &mut errors).or_else(|| {
            let name = owner.name();
            let message = format!("`#[{name}]` on an impl needs a `fn new`; add one, or move `#[{name}]` to the struct");
            errors.add(&item.self_ty, message);
            Some(Constructor::stub(item))
        }),
        Item::Fn(function) if owner == Macro::Service => errors
            .keep(factory::product(&function.sig))
            .map(|product| Constructor::of_factory(function, product, &mut errors)),
        _ => {
            errors.keep::<()>(Err(wrong_item(owner)));
            None
        }
    };
    if !matches!(item, Item::Fn(_)) {
        factory::refuse_options(&options, &mut errors);
    }
    let second = options.table.as_ref().and_then(|table| second_service(table, &item, &mut errors));
    let generated = constructor.map(|constructor| match owner {
        Macro::Service => service(&constructor, &options, &mut errors),
        _ => policy(owner, &constructor, &options),
    });
    let generated = generated.map(|items| hidden(&options, quote!(#items #second)));
    quote!(#item #generated #errors)
}

/// For `table = ".."`: checks that the item wraps one service, and lets it dereference to that.
fn second_service(table: &LitStr, item: &Item, errors: &mut Errors) -> Option<TokenStream> {
    check_table_name(table, errors);
    if let Item::Struct(item) = item
        && let (1, Some((field, member))) =
            (item.fields.len(), item.fields.iter().zip(item.fields.members()).next())
        && let Some(inner) = factory::argument_of(&field.ty, "Arc")
        && item.generics.params.is_empty()
    {
        let name = &item.ident;
        return Some(quote! {
            impl ::core::ops::Deref for #name {
                type Target = #inner;
                fn deref(&self) -> &#inner { &self.#member }
            }
            impl ::core::convert::AsRef<#inner> for #name {
                fn as_ref(&self) -> &#inner { &self.#member }
            }
        });
    }
    errors.add(table, "`table` names a second service of one kind; write it as `struct Reporting(Arc<Postgres>);`");
    None
}

pub(crate) fn wrong_item(owner: Macro) -> syn::Error {
    syn::Error::new(
        Span::call_site(),
        format!("`#[{}]` goes on a struct, or on its impl", owner.name()),
    )
}

/// Whether this is a misplaced use of a guard or a middleware, such as `#[guard(SignedIn)]`, and not a definition.
fn is_used_as_policy(options: &TokenStream, item: &Item) -> bool {
    let mut tokens = options.clone().into_iter();
    let names_a_policy = match (tokens.next(), tokens.next()) {
        (Some(TokenTree::Ident(_)), Some(TokenTree::Punct(next))) if next.as_char() == ':' => true,
        (Some(TokenTree::Ident(first)), _) => first.to_string().starts_with(char::is_uppercase),
        _ => false,
    };
    names_a_policy || matches!(item, Item::Fn(_))
}

fn service(constructor: &Constructor, options: &Options, errors: &mut Errors) -> TokenStream {
    let kind = options.kind.as_ref().map(ToString::to_string);
    let lifetime = match kind.as_deref() {
        Some("scoped") => quote!(Scoped),
        Some("transient") => quote!(Transient),
        _ => quote!(Singleton),
    };
    let self_ty = &constructor.self_ty;
    let is_background = kind.as_deref() == Some("background");
    if let Some(on_demand) =
        options.on_demand.as_ref().or(options.library.as_ref()).filter(|_| is_background)
    {
        errors.add(
            on_demand,
            format!("a background service always runs, so it cannot be `{on_demand}`; keep one"),
        );
    }
    let component = local("component");
    let background =
        is_background.then(|| quote!(#component.background(<#self_ty as __lily::Runnable>::RUN);));
    let on_demand = options.on_demand.as_ref().map(|_| quote!(#component.on_demand();));
    let library = options.library.as_ref().map(|_| quote!(#component.library();));
    let recover = quote!(<#self_ty as __lily::ThreadSafe>::recover);
    let provides = options.provides.iter().map(|interface| {
        let cast = quote_spanned!(interface.span()=> |instance| { let service = #recover(instance); service });
        quote!(#[allow(clippy::let_and_return)] #component.provides::<#interface>(#cast);)
    });
    let never_runs = (!is_background).then(|| {
        let message = "this service implements `BackgroundService`, but would never run; mark it `#[service(background)]`";
        panic_when(self_ty, &quote!(RUN.is_some()), message)
    });
    let (inner_check, outer_check) = place_check(constructor, never_runs.unwrap_or_default());
    let (table, factory_hooks) = (options.table.iter(), factory::hooks(self_ty, options));
    if let Some(group) = options.group.as_ref().filter(|_| constructor.is_generic()) {
        errors.add(
            group,
            "a generic service is built for whatever asks for it, so it has no group; remove this",
        );
    }
    let details = quote! {
        #[allow(unused_imports)]
        use __lily::NotImplemented as _;
        #component.provides(#recover).hooks(__lily::Probe::<#self_ty>::HOOKS);
        #(#component.wraps_table(#table);)*
        #(#provides)* #background #on_demand #library #factory_hooks #inner_check
    };
    let registration = constructor.expand(
        options,
        &quote!(__lily::Role::Service(__lily::Lifetime::#lifetime)),
        &details,
    );
    quote!(#registration #outer_check)
}

/// Makes `check` a constant inside the type's impl, or else outside it. Only inside are a generic type's parameters in
/// scope, and only outside does `cargo check` evaluate it.
fn place_check(constructor: &Constructor, check: TokenStream) -> (TokenStream, TokenStream) {
    match constructor.is_generic() {
        true => (quote!(const { #check };), TokenStream::new()),
        false => (TokenStream::new(), quote!(const _: () = { #check };)),
    }
}

fn policy(owner: Macro, constructor: &Constructor, options: &Options) -> TokenStream {
    let (self_ty, sets, component) = (&constructor.self_ty, &options.sets, local("component"));
    let check = match owner {
        Macro::Guard => quote!(<#self_ty as __lily::GuardValue>::IS_IMPLEMENTED),
        _ => quote!(<#self_ty as __lily::MiddlewareValue>::IS_IMPLEMENTED),
    };
    let library = options.library.as_ref().map(|_| quote!(#component.library();));
    let (inner_check, outer_check) = place_check(constructor, hooks_check(self_ty));
    let details = quote!(#check; #inner_check #library #(#component.sets::<#sets>();)*);
    let registration = constructor.expand(options, &quote!(__lily::Role::Policy), &details);
    quote!(#registration #outer_check)
}

pub(crate) fn refuse_hooks(self_ty: &Type) -> TokenStream {
    let check = hooks_check(self_ty);
    quote!(const _: () = { #check };)
}

/// Rejects `ServiceTrait` on a type that is not a service, where its hooks, such as `dispose`, would never run.
fn hooks_check(self_ty: &Type) -> TokenStream {
    let message = "only a service is initialized and disposed, so this `ServiceTrait` would never run; \
                   move what needs cleanup into a `#[service]`, and inject that";
    panic_when(self_ty, &quote!(HOOKS.is_some()), message)
}

/// The body of a constant that fails to compile with `message` if `Probe::<self_ty>::answer` is true.
fn panic_when(self_ty: &Type, answer: &TokenStream, message: &str) -> TokenStream {
    let refusal = quote_spanned!(self_ty.span()=> ::core::panic!(#message));
    quote! {
        #[allow(unused_imports)]
        use __lily::NotImplemented as _;
        if __lily::Probe::<#self_ty>::#answer { #refusal }
    }
}
