//! Parses and expands the policy attributes of an impl or an action: guards, middleware, CORS, limits and
//! `on_disconnect`.

use std::time::Duration;

use bytesize::ByteSize;
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Expr, ExprPath, Ident, LitStr, Token, Type};

use super::attributes::Mark;
use crate::errors::{Errors, suggest};
use crate::tokens::{local, location, without_self};

#[derive(Default)]
pub(super) struct Policies {
    guards: Vec<Expr>,
    skipped_guards: Vec<Type>,
    middleware: Vec<Expr>,
    cors: Option<Expr>,
    timeout: Option<Duration>,
    body_limit: Option<u64>,
    on_disconnect: Option<Ident>,
}

impl Policies {
    pub(super) fn parse(marks: Vec<Mark>, errors: &mut Errors) -> Self {
        let mut policies = Self::default();
        let mut seen = Vec::new();
        for (name, attribute) in marks {
            match name {
                "guard" => add_listed(name, &attribute, &mut policies.guards, errors),
                "middleware" => add_listed(name, &attribute, &mut policies.middleware, errors),
                "skip_guard" => policies
                    .skipped_guards
                    .extend(errors.keep(skipped(&attribute)).into_iter().flatten()),
                _ if seen.contains(&name) => {
                    errors.add(
                        &attribute,
                        format!("`#[{name}]` stands twice here, and only one can hold; remove one"),
                    );
                }
                "cors" => {
                    policies.cors = errors
                        .keep(arguments(&attribute, "#[cors(Cors::new().allow_origins([..]))]"))
                }
                "timeout" => policies.timeout = errors.keep(timeout(&attribute)),
                "body_limit" => policies.body_limit = errors.keep(body_limit(&attribute)),
                _ => policies.on_disconnect = errors.keep(on_disconnect(&attribute)),
            }
            seen.push(name);
        }
        policies
    }

    /// The types of the guards and middleware that Lily constructs.
    pub(super) fn injected(&self, self_ty: &Type) -> impl Iterator<Item = TokenStream> {
        self.guards.iter().chain(&self.middleware).filter_map(|mut policy| {
            while let Expr::Group(group) = policy {
                policy = &group.expr;
            }
            matches!(policy, Expr::Path(_)).then(|| without_self(policy, self_ty))
        })
    }

    pub(super) fn expand(&self, self_ty: &Type) -> TokenStream {
        let guards = self.guards.iter().map(|guard| use_of("Guard", guard, self_ty));
        let middleware =
            self.middleware.iter().map(|middleware| use_of("Middleware", middleware, self_ty));
        let skipped_guards = self.skipped_guards.iter().map(|guard| {
            let (here, guard) = (location(guard.span()), without_self(guard, self_ty));
            quote!((__lily::Key::of::<#guard>(), #here))
        });
        let timeout = optional(self.timeout.map(|timeout| {
            let (seconds, nanos) = (timeout.as_secs(), timeout.subsec_nanos());
            quote!(__lily::Duration::new(#seconds, #nanos))
        }));
        let cors = optional(self.cors.as_ref().map(|cors| {
            let (name, cors) = (local("cors"), without_self(cors, self_ty));
            let ty = quote_spanned!(cors.span()=> __lily::Cors);
            quote!({ let #name: #ty = #cors; #name })
        }));
        let body_limit = optional(self.body_limit);
        let on_disconnect = optional(
            self.on_disconnect.as_ref().map(|choice| quote!(__lily::OnDisconnect::#choice)),
        );
        quote! {
            __lily::Policies {
                guards: __lily::vec![#(#guards),*],
                skipped_guards: __lily::vec![#(#skipped_guards),*],
                middleware: __lily::vec![#(#middleware),*],
                cors: #cors,
                timeout: #timeout,
                body_limit: #body_limit,
                on_disconnect: #on_disconnect,
            }
        }
    }
}

pub(super) fn optional(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or_else(|| quote!(__lily::None), |value| quote!(__lily::Some(#value)))
}

/// Expands one guard or middleware of a list. A path names a type to inject, and any other expression gives a value.
fn use_of(kind: &str, policy: &Expr, self_ty: &Type) -> TokenStream {
    let (here, tokens) = (location(policy.span()), without_self(policy, self_ty));
    let (injected, value) =
        (format_ident!("Injected{kind}"), format_ident!("{kind}Value", span = policy.span()));
    match policy {
        Expr::Group(group) => use_of(kind, &group.expr, self_ty),
        Expr::Path(ExprPath { qself: None, path, .. }) => {
            let ty = without_self(path, self_ty);
            quote!(<#ty as __lily::#injected>::policy(#here))
        }
        Expr::Path(_) => quote!(<#tokens as __lily::#injected>::policy(#here)),
        _ => {
            // The closure does not get the user's span, or clippy would ask the user to simplify code they never wrote.
            let make = quote!(|| #tokens);
            quote_spanned!(policy.span()=> __lily::#value::policy(#here, #make))
        }
    }
}

fn arguments<T: Parse>(attribute: &Attribute, usage: &str) -> syn::Result<T> {
    attribute
        .parse_args()
        .map_err(|_| syn::Error::new_spanned(attribute, format!("write this as `{usage}`")))
}

struct List(Punctuated<Expr, Token![,]>);

impl Parse for List {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let list = Punctuated::parse_terminated_with(input, type_or_value)?;
        let is_wrong = list.is_empty()
            || list.iter().any(|item| matches!(item, Expr::Assign(_) | Expr::Lit(_)));
        if is_wrong { Err(input.error("not a list of policies")) } else { Ok(Self(list)) }
    }
}

/// Parses a type path or an expression. Accepts `Jwt<User>`, which as an expression would need `Jwt::<User>`.
fn type_or_value(input: ParseStream<'_>) -> syn::Result<Expr> {
    let ahead = input.fork();
    if ahead.parse::<syn::Path>().is_ok() && (ahead.is_empty() || ahead.peek(Token![,])) {
        return Ok(Expr::Path(ExprPath { attrs: Vec::new(), qself: None, path: input.parse()? }));
    }
    input.parse()
}

fn skipped(attribute: &Attribute) -> syn::Result<Vec<Type>> {
    let types = attribute.parse_args_with(Punctuated::<Type, Token![,]>::parse_terminated);
    types.ok().filter(|types| !types.is_empty()).map(Vec::from_iter).ok_or_else(|| {
        syn::Error::new_spanned(attribute, "name each guard by its type: `#[skip_guard(SignedIn)]`")
    })
}

fn add_listed(name: &str, attribute: &Attribute, list: &mut Vec<Expr>, errors: &mut Errors) {
    let usage = format!("#[{name}(Type)]` or `#[{name}(Type::new(..))]");
    let Some(List(items)) = errors.keep(arguments(attribute, &usage)) else { return };
    let text = |expr: &Expr| expr.to_token_stream().to_string();
    for item in items {
        if list.iter().any(|earlier| text(earlier) == text(&item)) {
            errors.add(
                item,
                format!("this {name} is listed twice, so it would run twice; remove one"),
            );
        } else {
            list.push(item);
        }
    }
}

fn timeout(attribute: &Attribute) -> syn::Result<Duration> {
    let text: LitStr = arguments(attribute, "#[timeout(\"30s\")]")?;
    let written = text.value();
    // humantime panics if the sum of the parts overflows by less than a second.
    let message = match std::panic::catch_unwind(|| humantime::parse_duration(written.trim()).ok())
        .ok()
        .flatten()
    {
        Some(timeout) if !timeout.is_zero() => return Ok(timeout),
        Some(_) => {
            "a timeout of zero would cancel every request; for a long stream write a long time, such as \"24h\""
        }
        None => {
            "this is not a duration; write a number and a unit, such as \"500ms\", \"30s\" or \"5min\""
        }
    };
    Err(syn::Error::new(text.span(), message))
}

fn body_limit(attribute: &Attribute) -> syn::Result<u64> {
    let text: LitStr = arguments(attribute, "#[body_limit(\"8MiB\")]")?;
    let message = "this is not a size; write a number and a unit, such as \"512KiB\" or \"8MiB\"";
    text.value()
        .trim()
        .parse()
        .map(|ByteSize(bytes)| bytes)
        .map_err(|_| syn::Error::new(text.span(), message))
}

fn on_disconnect(attribute: &Attribute) -> syn::Result<Ident> {
    let choice: Ident =
        arguments(attribute, "#[on_disconnect(cancel)]` or `#[on_disconnect(finish)]")?;
    match choice.to_string().as_str() {
        "cancel" => Ok(format_ident!("Cancel")),
        "finish" => Ok(format_ident!("Finish")),
        other => {
            let message = format!(
                "`#[on_disconnect]` has no choice `{other}`; {}",
                suggest(other, &["cancel", "finish"])
            );
            Err(syn::Error::new(choice.span(), message))
        }
    }
}
