//! The compile error for a route or policy attribute in a place where it would have no effect.

use proc_macro2::{Span, TokenStream};
use quote::quote;

use crate::controller::is_route;

pub(crate) fn message(name: &str) -> String {
    if is_route(name) {
        format!(
            "`#[{name}]` makes no route here; put it on a method, in an impl that is marked `#[controller(\"/prefix\")]`"
        )
    } else {
        format!(
            "`#[{name}]` would do nothing here; put it on an action, or on the controller's impl \
             below `#[controller(\"/prefix\")]`"
        )
    }
}

pub(crate) fn expand(name: &str, item: TokenStream) -> TokenStream {
    let error = syn::Error::new(Span::call_site(), message(name)).into_compile_error();
    quote!(#error #item)
}
