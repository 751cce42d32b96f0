//! Rewrites a field's attributes where schemars' derive would otherwise describe its rules wrongly.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use syn::{Field, Meta, parse_quote};

use super::names::Serde;

/// A prefix for the name of a bound, as in `unstated_min`, that hides the bound from schemars. Lily still enforces it.
pub(super) const UNSTATED: &str = "unstated_";

pub(super) fn prepare(field: &mut Field) {
    let mut has_rules = false;
    for attribute in &mut field.attrs {
        if let Meta::List(list) = &mut attribute.meta
            && list.path.is_ident("garde")
        {
            (has_rules, list.tokens) = (true, hide_bounds(list.tokens.clone()));
        }
    }
    // `build()` tests each rule with an invalid input. A custom deserializer may repair that input, so mark the field
    // as checked to skip the test.
    if has_rules && Serde::of(&field.attrs).has_own_parser {
        field.attrs.push(parse_quote!(#[schemars(extend("x-lily-checked" = true))]));
    }
}

/// Hides the `length` bounds that would be untrue in JSON Schema, which counts characters. A text may have fewer
/// characters than bytes or UTF-16 units, and more characters than graphemes.
fn hide_bounds(rules: TokenStream) -> TokenStream {
    let mut rule = String::new();
    let rewrite = |token| match token {
        TokenTree::Group(group) if rule == "inner" || rule == "length" => {
            let inside = if rule == "inner" { hide_bounds } else { hide_in_length };
            let mut rewritten = Group::new(group.delimiter(), inside(group.stream()));
            rewritten.set_span(group.span());
            rewritten.into()
        }
        token => {
            rule = token.to_string();
            token
        }
    };
    rules.into_iter().map(rewrite).collect()
}

fn hide_in_length(arguments: TokenStream) -> TokenStream {
    let mut tokens: Vec<_> = arguments.into_iter().collect();
    let is_comma =
        |token: &TokenTree| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ',');
    let untrue =
        tokens.split(is_comma).find_map(|argument| match &*argument.first()?.to_string() {
            "bytes" | "utf16" => Some("min"),
            "graphemes" => Some("max"),
            _ => None,
        });
    for argument in tokens.split_mut(is_comma) {
        if let Some(TokenTree::Ident(bound)) = argument.first_mut()
            && untrue.is_some_and(|untrue| bound == untrue || bound == "equal")
        {
            *bound = Ident::new(&format!("{UNSTATED}{bound}"), bound.span());
        }
    }
    tokens.into_iter().collect()
}
