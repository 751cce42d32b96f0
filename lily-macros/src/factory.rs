//! The parts of `#[service]` on a function: the type that it makes, and its `dispose` and `check` functions.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{GenericArgument, PathArguments, PathSegment, ReturnType, Signature, Type};

use crate::errors::Errors;
use crate::options::Options;
use crate::tokens::{bare, local, mentions};

/// The return type, without any `Result` around it.
pub(crate) fn product(signature: &Signature) -> syn::Result<Type> {
    let refuse =
        |tokens: &dyn quote::ToTokens, message| Err(syn::Error::new_spanned(tokens, message));
    if let Some(receiver) = signature.receiver() {
        return refuse(
            receiver,
            "a factory is a free function; for a type of your own, put `#[service]` on its impl",
        );
    }
    let ReturnType::Type(_, output) = &signature.output else {
        return refuse(
            &signature.ident,
            "a factory returns the service that it makes; add a return type",
        );
    };
    let product = argument_of(output, "Result").unwrap_or(output);
    if mentions(product, "Self") {
        refuse(
            product,
            "a factory is a free function; for a type of your own, put `#[service]` on its impl",
        )
    } else if mentions(product, "impl") {
        refuse(
            product,
            "a service is injected by its type, so name that; add `provides = dyn Trait` for an interface",
        )
    } else if argument_of(product, "Arc").is_some() {
        refuse(
            product,
            "return the value itself, and Lily shares it as an `Arc`; add `provides = dyn Trait` for an interface",
        )
    } else {
        Ok(product.clone())
    }
}

/// The first type argument of `ty`, if its name ends in `wrapper`.
pub(crate) fn argument_of<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let Type::Path(path) = bare(ty) else { return None };
    let PathSegment { ident, arguments: PathArguments::AngleBracketed(list) } =
        path.path.segments.last()?
    else {
        return None;
    };
    match list.args.first()? {
        GenericArgument::Type(argument) if ident.to_string().ends_with(wrapper) => Some(argument),
        _ => None,
    }
}

/// Statements that give the local `component` the factory's hooks.
pub(crate) fn hooks(product: &Type, options: &Options) -> TokenStream {
    let (component, instance, signal) = (local("component"), local("instance"), local("signal"));
    let named = [(quote!(checks_with), &options.check), (quote!(disposes_with), &options.dispose)];
    let hooks = named.into_iter().filter_map(|(setter, function)| {
        let function = function.as_ref()?;
        let call = quote_spanned!(function.span()=> #function(__lily::downcast::<#product>(&#instance), #signal).await);
        Some(quote! {
            #[allow(clippy::needless_borrow)]
            #component.#setter(|#instance, #signal| __lily::Box::pin(async move { #call }));
        })
    });
    hooks.collect()
}

/// Reports the options that only a factory can have.
pub(crate) fn refuse_options(options: &Options, errors: &mut Errors) {
    for (name, function) in [("check", &options.check), ("dispose", &options.dispose)] {
        if let Some(function) = function {
            let message = format!(
                "`{name}` is for a factory function; for your own type, write `{name}` in an `impl ServiceTrait`"
            );
            errors.add(function, message);
        }
    }
}
