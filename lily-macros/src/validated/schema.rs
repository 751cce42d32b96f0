//! Corrects what schemars' derive would make of a field's rules.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use syn::{Field, Meta, parse_quote};

use super::names::Serde;

/// Before the name of a bound, this hides it from schemars. The rule still has it.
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
    // Such a parser may repair the input that `build()` sends to see whether a rule runs.
    if has_rules && Serde::of(&field.attrs).has_own_parser {
        field.attrs.push(parse_quote!(#[schemars(extend("x-lily-checked" = true))]));
    }
}

/// JSON Schema counts characters. A text may have fewer of them than bytes, and more than graphemes.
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
