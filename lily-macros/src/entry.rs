//! Expands `#[lily::main]` and `#[lily::test]`.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::ItemFn;

use crate::errors::Errors;
use crate::options::{Macro, Options};

pub(crate) fn expand(owner: Macro, options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let options = Options::parse(owner, options, &mut errors);
    let (lily, attribute) = (options.lily(), owner.name());
    let Ok(ItemFn { attrs, vis, mut sig, block, .. }) = syn::parse2(item.clone()) else {
        errors.keep::<()>(Err(syn::Error::new(
            Span::call_site(),
            format!("`#[{attribute}]` goes on an `async fn`"),
        )));
        return quote!(#item #errors);
    };
    if sig.asyncness.replace(Default::default()).is_none() {
        errors.add(sig.fn_token, format!("`#[{attribute}]` needs an `async fn`; add `async`"));
    }
    let name = &sig.ident;
    let run = if sig.inputs.is_empty() && sig.generics.params.is_empty() {
        quote!(#name())
    } else {
        errors.add(
            &sig,
            format!("a function under `#[{attribute}]` takes no arguments and is not generic"),
        );
        quote!(async { ::core::unreachable!() as () })
    };
    let (test, output, runner) = if owner == Macro::Test {
        let output = &sig.output;
        let runner = if options.real_time.is_some() {
            quote!(run_test_in_real_time)
        } else {
            quote!(run_test)
        };
        (Some(quote!(#[::core::prelude::v1::test])), quote!(#output), runner)
    } else {
        (None, quote!(-> #lily::__private::ExitCode), quote!(run_main))
    };
    quote! {
        #test
        #(#attrs)*
        #vis fn #name() #output {
            #[allow(clippy::unused_async)]
            #sig #block
            #lily::__private::#runner(#run)
        }
        #errors
    }
}
