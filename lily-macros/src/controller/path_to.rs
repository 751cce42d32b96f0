//! `path_to!`, and the constant that it reads: an action's template, typed by its parameters.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, Ident, Token, Type};

use super::action::{Action, Source};
use crate::tokens::without_self;

fn constant_of(action: &Ident) -> Ident {
    format_ident!("__path_of_{}", action.unraw(), span = action.span())
}

/// The constant for the action's first route. The types are a nested list, such as `(String, (u64, ()))`.
pub(super) fn template(self_ty: &Type, action: &Action) -> Option<TokenStream> {
    let route = action.routes.first()?;
    let type_of = |index| {
        let argument = route.arguments.iter().find(|argument| {
            matches!(argument.source, Source::Path(own) if own == index) && argument.cfgs.is_empty()
        });
        argument.map_or(quote!(__lily::String), |argument| without_self(&argument.ty, self_ty))
    };
    let types: Vec<_> = route.path.parameters().map(|(index, _)| type_of(index)).collect();
    let types = types.iter().rfold(quote!(()), |rest, ty| quote!((#ty, #rest)));
    let (cfgs, name, path) = (&action.cfgs, constant_of(&action.name), route.path.to_string());
    Some(quote! {
        #cfgs
        #[doc(hidden)]
        #[allow(non_upper_case_globals, dead_code, private_interfaces, unreachable_pub, clippy::type_complexity)]
        pub const #name: __lily::Template<#types> = __lily::Template::new::<Self>(#path);
    })
}

pub(crate) fn expand(tokens: TokenStream) -> TokenStream {
    let parse = |input: ParseStream<'_>| {
        let app: Expr = input.parse()?;
        input.parse::<Token![,]>()?;
        let call: ExprCall = input.parse()?;
        input.parse::<Option<Token![,]>>()?;
        match *call.func {
            Expr::Path(action) if action.path.segments.len() > 1 => Ok((app, action, call.args)),
            _ => Err(input.error("no action")),
        }
    };
    let Ok((app, mut action, arguments)) = parse.parse2(tokens.clone()) else {
        let usage = "write this as `path_to!(request, Orders::find(id))`, with the path's parameters in their order";
        return syn::Error::new_spanned(tokens, usage).into_compile_error();
    };
    action
        .path
        .segments
        .last_mut()
        .into_iter()
        .for_each(|last| last.ident = constant_of(&last.ident));
    let arguments =
        arguments.iter().rfold(quote!(()), |rest, argument| quote!((&(#argument), #rest)));
    quote_spanned!(action.span()=> #action.fill(#app.path_prefix(), #arguments))
}
