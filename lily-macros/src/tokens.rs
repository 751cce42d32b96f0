//! Small pieces that every expansion uses.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Attribute, Ident, Type};

use crate::options::Options;

/// Wraps generated items in an anonymous `const`, which hides them from the user's namespace, and imports
/// `lily::__private` there as `__lily`.
pub(crate) fn hidden(options: &Options, items: TokenStream) -> TokenStream {
    let lily = options.lily();
    let group = options.group.iter();
    quote! {
        const _: () = {
            use #lily::__private as __lily;
            #(__lily::submit! { __lily::Group(#group) })*
            #items
        };
    }
}

/// A hygienic variable name for generated code, which the user's own expressions cannot refer to.
pub(crate) fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// An expression for the file and line of `span`, which errors from `build()` point at.
pub(crate) fn location(span: Span) -> TokenStream {
    quote_spanned!(span=> __lily::Location::here())
}

/// The `#[cfg]`s of a field, an argument or an action, to repeat on the code generated from it.
pub(crate) fn cfgs(attributes: &[Attribute]) -> TokenStream {
    let cfgs = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    quote!(#(#cfgs)*)
}

/// The type without the parentheses, visible or not, that `macro_rules!` may have put around it.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        ty => ty,
    }
}

/// Whether the identifier `word` occurs anywhere in the tokens.
pub(crate) fn mentions(tokens: &impl ToTokens, word: &str) -> bool {
    tokens.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == word,
        TokenTree::Group(group) => mentions(&group.stream(), word),
        _ => false,
    })
}

/// The tokens with `Self` replaced by `self_ty`, for use outside the impl.
pub(crate) fn without_self(tokens: &impl ToTokens, self_ty: &Type) -> TokenStream {
    let replace = |token| match token {
        TokenTree::Ident(ident) if ident == "Self" => self_ty.to_token_stream(),
        TokenTree::Group(group) => {
            let mut replaced =
                Group::new(group.delimiter(), without_self(&group.stream(), self_ty));
            replaced.set_span(group.span());
            replaced.into_token_stream()
        }
        token => token.into(),
    };
    tokens.to_token_stream().into_iter().flat_map(replace).collect()
}

/// The lines of a doc comment.
pub(crate) fn docs(attributes: &[Attribute]) -> Vec<syn::Expr> {
    let docs = attributes.iter().filter(|attribute| attribute.path().is_ident("doc"));
    docs.filter_map(|doc| Some(doc.meta.require_name_value().ok()?.value.clone())).collect()
}

/// An expression that tells whether `ty` names a generic component. It needs `NotGeneric` in scope.
pub(crate) fn mention(ty: &impl ToTokens) -> TokenStream {
    quote!(__lily::Mention { generic: __lily::Probe::<#ty>::GENERIC, hooks: __lily::Probe::<#ty>::GENERIC_HOOKS })
}
