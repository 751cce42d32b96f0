//! Makes the compiler refuse two routes of one crate that have the same group, method and path, ignoring the names of
//! parameters.
//!
//! A macro sees one impl at a time and keeps no state. But every exported `macro_rules!` is defined in the crate's
//! root. So each route exports an empty macro named after the route, and a duplicate is an error that shows both
//! routes.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Ident, LitStr};

use super::action::Route;
use super::path::Segment;

pub(super) fn claim(route: &Route, group: Option<&LitStr>, cfgs: &TokenStream) -> TokenStream {
    let name =
        Ident::new(&claim_name(&route.method, &route.path.0, group.map(LitStr::value)), route.span);
    let definition = quote_spanned!(route.span=> macro_rules! #name { () => {}; });
    quote! {
        #cfgs
        #[doc(hidden)]
        #[allow(non_local_definitions)]
        #[macro_export]
        #definition
    }
}

/// The name of the route's macro. It appears in the compiler's error, so it states the rule:
/// `only_one_route_may_be_GET__orders__PARAM`.
pub(crate) fn claim_name(method: &str, segments: &[Segment], group: Option<String>) -> String {
    let group = group.map(|group| format!("_in_group_{}", spell(&group))).unwrap_or_default();
    let method = method.replace('-', "dash").replace('_', "lowline");
    let mut name = format!("only_one_route{group}_may_be_{method}");
    for segment in segments {
        name += "__";
        name += &match segment {
            Segment::Literal(text) => spell(text),
            Segment::Parameter(_, suffix) => format!("PARAM{}", spell(suffix)),
            Segment::Rest(_) => "REST".to_owned(),
        };
    }
    name
}

/// Encodes `text` for use in an identifier. Lower-case ASCII letters and digits are kept, and any other character
/// becomes an upper-case word. No word is a prefix of another, so different texts get different encodings.
fn spell(text: &str) -> String {
    let word = |c: char| match c {
        'a'..='z' | '0'..='9' => c.to_string(),
        'A'..='Z' => format!("CAPITAL{}", c.to_ascii_lowercase()),
        '-' => "DASH".to_owned(),
        '.' => "DOT".to_owned(),
        '_' => "LOWLINE".to_owned(),
        _ => format!("U{:06x}", u32::from(c)),
    };
    text.chars().map(word).collect()
}
