//! Parses one action: its routes, its signature, and where each argument comes from.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{
    Attribute, Expr, FnArg, Ident, ImplItemFn, LitStr, Pat, PatType, ReceiverKind, ReturnType,
    Signature, Token, Type, parse_quote,
};

use super::attributes::Marks;
use super::path::{Path, Segment};
use super::policies::Policies;
use crate::errors::{Errors, nearest};
use crate::factory::argument_of;
use crate::tokens::{bare, cfgs, docs, mentions};

pub(super) struct Action {
    pub(super) name: Ident,
    pub(super) cfgs: TokenStream,
    pub(super) docs: Vec<Expr>,
    pub(super) output: ReturnType,
    pub(super) policies: Policies,
    pub(super) routes: Vec<Route>,
}

pub(super) struct Route {
    pub(super) method: String,
    /// The full path, including the controller's prefix.
    pub(super) path: Path,
    pub(super) span: Span,
    pub(super) arguments: Vec<Argument>,
}

pub(super) struct Argument {
    pub(super) cfgs: TokenStream,
    pub(super) ty: Type,
    pub(super) source: Source,
}

pub(super) enum Source {
    /// The path's segment at this index.
    Path(usize),
    Extractor,
    /// A reference such as `&Request`. It is borrowed last, after the extractors have finished with the request.
    Borrowed,
}

impl Action {
    /// Returns `None` after a mistake that would make the generated code cause a second error. `prefixes` is `None` if
    /// one of them is invalid; the action is then only checked for its own mistakes.
    pub(super) fn parse(
        method: &mut ImplItemFn,
        marks: Marks,
        prefixes: Option<&[Path]>,
        errors: &mut Errors,
    ) -> Option<Self> {
        // Lily dictates an action's signature, so the user cannot act on these lints.
        method.attrs.push(parse_quote! {
            #[allow(clippy::unused_async, clippy::unused_async_trait_impl, clippy::unused_self, clippy::needless_pass_by_value, clippy::too_many_arguments)]
        });
        let signature = &method.sig;
        let is_callable = errors.unless_any(|errors| check_signature(signature, errors)).is_some();
        let policies = Policies::parse(marks.policies, errors);
        let route = |(name, attribute): (&str, Attribute)| {
            let (method, literal) = errors.keep(route_attribute(name, &attribute))?;
            // Stops at the first prefix that gives a mistake, since the others would repeat it.
            let under = |prefix: &Path| {
                let path = errors.keep(prefix.join(&literal, false))?;
                let arguments =
                    errors.unless_any(|errors| bind(signature, &path, prefix, &literal, errors))?;
                Some(Route { method: method.clone(), path, span: literal.span(), arguments })
            };
            prefixes.unwrap_or(&[Path::default()]).iter().map(under).collect::<Option<Vec<_>>>()
        };
        let routes: Vec<_> = marks.routes.into_iter().filter_map(route).flatten().collect();
        (is_callable && prefixes.is_some()).then(|| Self {
            name: signature.ident.clone(),
            cfgs: cfgs(&method.attrs),
            docs: docs(&method.attrs),
            output: signature.output.clone(),
            policies,
            routes,
        })
    }
}

fn route_attribute(name: &str, attribute: &Attribute) -> syn::Result<(String, LitStr)> {
    let parsed = attribute.parse_args_with(|input: ParseStream<'_>| {
        let method = if name == "route" {
            Some((input.parse::<LitStr>()?, input.parse::<Token![,]>()?).0)
        } else {
            None
        };
        Ok((method, (input.parse::<LitStr>()?, input.parse::<Option<Token![,]>>()?).0))
    });
    let (method, path) = parsed.map_err(|_| {
        let usage = if name == "route" { "\"PURGE\", \"/path\"" } else { "\"/path\"" };
        syn::Error::new_spanned(
            attribute,
            format!("write this as `#[{name}({usage})]`; \"/\" is the prefix itself"),
        )
    })?;
    let Some(method) = method else { return Ok((name.to_uppercase(), path)) };
    let text = method.value();
    let message = if text.is_empty()
        || !text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
    {
        "this is not an HTTP method; write one such as \"PURGE\", and then the path".to_owned()
    } else if text != text.to_uppercase() {
        format!(
            "methods are case-sensitive, and clients send capitals; write {:?}",
            text.to_uppercase()
        )
    } else {
        return Ok((text, path));
    };
    Err(syn::Error::new(method.span(), message))
}

fn check_signature(signature: &Signature, errors: &mut Errors) {
    if signature.asyncness.is_none() {
        errors.add(signature.fn_token, "an action must be async; write `async fn`");
    }
    if !signature.generics.params.is_empty() {
        errors.add(&signature.generics, "an action cannot be generic, since Lily must know what to extract; name concrete types");
    }
    match signature.receiver() {
        Some(receiver) if matches!(receiver.kind, ReceiverKind::Reference(_, _, None)) => {}
        Some(receiver) => errors.add(
            receiver,
            "an action takes `&self`, since all requests share one controller; keep what changes in a `Mutex` or a service",
        ),
        None => errors.add(&signature.ident, "an action is a method; add `&self` as its first argument"),
    }
    for argument in typed(signature).filter(|argument| mentions(&argument.ty, "impl")) {
        errors.add(&argument.ty, "an action cannot be generic, since Lily must know what to extract; name a concrete type");
    }
}

fn typed(signature: &Signature) -> impl Iterator<Item = &PatType> {
    signature.inputs.iter().filter_map(|argument| match argument {
        FnArg::Typed(argument) => Some(argument),
        FnArg::Receiver(_) => None,
    })
}

fn name_of(argument: &PatType) -> Option<String> {
    match &*argument.pat {
        Pat::Ident(pattern) => Some(pattern.ident.unraw().to_string()),
        _ => None,
    }
}

/// Binds each path parameter to the argument of the same name. Other arguments are extractors, or borrow the request.
fn bind(
    signature: &Signature,
    path: &Path,
    prefix: &Path,
    literal: &LitStr,
    errors: &mut Errors,
) -> Vec<Argument> {
    let segment_of = |argument: &PatType| {
        let name = name_of(argument)?;
        let named = |name: &str| path.parameters().find(|(_, parameter)| *parameter == name);
        named(&name).or_else(|| named(name.strip_prefix('_')?)).map(|(index, _)| index)
    };
    let is_bound = |index| typed(signature).any(|argument| segment_of(argument) == Some(index));
    let mut strays: Vec<_> =
        typed(signature).filter(|argument| segment_of(argument).is_none()).collect();
    for (index, parameter) in path.parameters().filter(|(index, _)| !is_bound(*index)) {
        let is_own = index >= prefix.0.len();
        let is_misspelt = |argument: &&PatType| {
            (is_own || is_plain(&argument.ty))
                && name_of(argument).is_some_and(|name| nearest(&name, [parameter]).is_some())
        };
        if let Some(position) =
            strays.iter().position(|stray| argument_of(&stray.ty, "Path").is_some())
        {
            let stray = strays.remove(position);
            let ty = argument_of(&stray.ty, "Path").filter(|ty| is_plain(ty));
            let ty = ty.map_or("T".to_owned(), |ty| ty.to_token_stream().to_string());
            let message = format!(
                "Lily has no `Path` extractor, as axum and actix-web have; take each parameter by its name: `{parameter}: {ty}`"
            );
            errors.add(stray, message);
            break;
        } else if let Some(stray) =
            strays.iter().position(is_misspelt).map(|position| strays.remove(position))
        {
            let name = name_of(stray).unwrap_or_default();
            errors.add(
                &stray.pat,
                format!("the path has no parameter `{name}`; did you mean `{parameter}`?"),
            );
        } else if is_own {
            let star = if matches!(path.0[index], Segment::Rest(_)) { "*" } else { "" };
            let fix = match strays
                .iter()
                .find(|stray| is_plain(&stray.ty))
                .and_then(|stray| name_of(stray))
            {
                Some(name) => {
                    format!("parameters bind by name, so rename `{name}` to `{parameter}`")
                }
                None => format!(
                    "add `{parameter}: String`, or `_{parameter}: String` if it is not needed"
                ),
            };
            errors.add(literal, format!("`{{{star}{parameter}}}` has no argument; {fix}"));
        }
    }
    let argument = |argument: &PatType| {
        let source = match (segment_of(argument), bare(&argument.ty)) {
            (Some(_), Type::Reference(_)) => {
                errors.add(
                    &argument.ty,
                    "a path parameter is parsed into a value of its own; take `String` for text",
                );
                Source::Extractor
            }
            (Some(index), _) => Source::Path(index),
            (None, Type::Reference(reference)) if reference.mutability.is_some() => {
                errors.add(&argument.ty, "an action cannot change the request; take `&Request`, and change it in a guard or middleware");
                Source::Borrowed
            }
            (None, Type::Reference(_)) => Source::Borrowed,
            (None, _) => Source::Extractor,
        };
        Argument { cfgs: cfgs(&argument.attrs), ty: (*argument.ty).clone(), source }
    };
    typed(signature).map(argument).collect()
}

/// Whether the type is a primitive or `String`. Those are not extractors, so the argument was meant for the path.
fn is_plain(ty: &Type) -> bool {
    let name = bare(ty).to_token_stream().to_string();
    let is_integer = name
        .strip_prefix(['u', 'i'])
        .is_some_and(|bits| bits == "size" || bits.parse::<u8>().is_ok());
    is_integer || matches!(name.as_str(), "String" | "bool" | "f32" | "f64" | "char")
}
