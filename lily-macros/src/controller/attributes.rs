//! Separates Lily's route and policy attributes, here called marks, from an item's other attributes.

use syn::punctuated::Punctuated;
use syn::{Attribute, Meta, Token};

use crate::errors::Errors;
use crate::misplaced;
use crate::options::Options;

const ROUTES: [&str; 8] = ["get", "post", "put", "patch", "delete", "head", "options", "route"];
const POLICIES: [&str; 7] =
    ["guard", "skip_guard", "middleware", "cors", "timeout", "body_limit", "on_disconnect"];

pub(crate) fn is_route(name: &str) -> bool {
    ROUTES.contains(&name)
}

/// One of Lily's attributes, with its name.
pub(super) type Mark = (&'static str, Attribute);

#[derive(Default)]
pub(super) struct Marks {
    pub(super) routes: Vec<Mark>,
    pub(super) policies: Vec<Mark>,
    /// Whether the item has a route attribute, even one that was refused for being inside `cfg_attr`.
    pub(super) is_action: bool,
}

impl Marks {
    /// Removes Lily's attributes from `attributes`, so that the compiler does not expand them as macros of their own.
    pub(super) fn take(
        attributes: &mut Vec<Attribute>,
        options: &Options,
        errors: &mut Errors,
    ) -> Self {
        let mut marks = Self::default();
        for attribute in std::mem::take(attributes) {
            let name = if let Some(name) = conditional(&attribute.meta, options) {
                let message = format!(
                    "`#[{name}]` cannot be inside `cfg_attr`, where a build could silently go without it; \
                     put `#[cfg]` on the whole action"
                );
                errors.add(&attribute, message);
                name
            } else if let Some(name) = own_name(attribute.path(), options) {
                if is_route(name) { &mut marks.routes } else { &mut marks.policies }
                    .push((name, attribute));
                name
            } else {
                attributes.push(attribute);
                continue;
            };
            marks.is_action |= is_route(name);
        }
        marks
    }

    pub(super) fn refuse_routes(&mut self, errors: &mut Errors) {
        for (name, attribute) in self.routes.drain(..) {
            errors.add(attribute, misplaced::message(name));
        }
    }

    pub(super) fn refuse_all(mut self, errors: &mut Errors) {
        self.routes.append(&mut self.policies);
        self.refuse_routes(errors);
    }

    pub(super) fn refuse_policies(self, because: &str, errors: &mut Errors) {
        for (name, attribute) in self.policies {
            errors.add(attribute, format!("`#[{name}]` would do nothing, because {because}"));
        }
    }
}

/// The name of a route or policy attribute, if `path` is one, written either bare or through Lily's crate path.
fn own_name(path: &syn::Path, options: &Options) -> Option<&'static str> {
    let (first, last) = (&path.segments.first()?.ident, &path.segments.last()?.ident);
    let renamed = options.krate.as_ref().and_then(|path| path.segments.first());
    let is_lilys = path.segments.len() == 1
        || first == "lily"
        || renamed.is_some_and(|name| name.ident == *first);
    ROUTES.into_iter().chain(POLICIES).find(|name| is_lilys && last == name)
}

/// The name of a route or policy attribute inside a `cfg_attr`, at any depth.
fn conditional(meta: &Meta, options: &Options) -> Option<&'static str> {
    let list = meta.require_list().ok().filter(|list| list.path.is_ident("cfg_attr"))?;
    let inside = list.parse_args_with(|input: syn::parse::ParseStream<'_>| {
        // Skip the condition token by token: it may be a bare `true`, which does not parse as a `Meta`.
        while input.parse::<Token![,]>().is_err() {
            input.parse::<proc_macro2::TokenTree>()?;
        }
        Punctuated::<Meta, Token![,]>::parse_terminated(input)
    });
    inside
        .ok()?
        .iter()
        .find_map(|meta| own_name(meta.path(), options).or_else(|| conditional(meta, options)))
}
