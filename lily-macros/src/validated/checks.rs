//! Generates the `Validate` and `Rules` impls, which call garde's rules and report each field under its serde name.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Attribute, Data, DeriveInput, Expr, ExprLit, Field, Fields, Ident, Lit, Token, Type,
    parenthesized,
};

use super::names::Serde;
use super::rules::{self, Bounds, Kind, Rule};
use crate::errors::{Errors, suggest};

/// `#[garde(..)]` on the type itself.
struct Container {
    context: TokenStream,
    context_name: Ident,
    custom: Vec<Expr>,
    is_transparent: bool,
}

impl Container {
    fn of(attributes: &[Attribute], errors: &mut Errors) -> Self {
        let mut container = Self {
            context: quote!(()),
            context_name: format_ident!("__context"),
            custom: Vec::new(),
            is_transparent: false,
        };
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("garde")) {
            errors.keep(attribute.parse_nested_meta(|option| {
                let (word, inside);
                word = option.path.to_token_stream().to_string();
                match word.as_str() {
                    "allow_unvalidated" => {}
                    "transparent" => container.is_transparent = true,
                    "custom" => {
                        parenthesized!(inside in option.input);
                        container.custom.push(inside.parse()?);
                    }
                    "context" => {
                        parenthesized!(inside in option.input);
                        container.context = inside.parse::<Type>()?.into_token_stream();
                        if inside.parse::<Option<Token![as]>>()?.is_some() {
                            container.context_name = inside.parse()?;
                        }
                    }
                    word => {
                        let fix = suggest(word, &["context", "custom", "transparent"]);
                        return Err(option.error(format!("a type takes no `{word}`; {fix}")));
                    }
                }
                Ok(())
            }));
        }
        container
    }
}

pub(super) fn expand(item: &DeriveInput, errors: &mut Errors) -> TokenStream {
    let (container, serde) = (Container::of(&item.attrs, errors), Serde::of(&item.attrs));
    if let Data::Enum(data) = &item.data {
        let rules =
            data.variants.iter().flat_map(|variant| rules::of_field(&variant.attrs, errors));
        for rule in rules.filter(|rule| !matches!(rule.kind, Kind::Skip)).collect::<Vec<_>>() {
            errors.add(rule.name, "a rule stands on a field; move it inside the variant");
        }
    }
    let (mut aliases, mut optional) = (Vec::new(), Vec::new());
    let is_inline = serde.is_inline || container.is_transparent;
    let mut arm =
        |path: TokenStream, fields: &Fields, variant: Option<&Serde>, key: Option<String>| {
            let shape = Shape::new(fields, &serde, variant, is_inline, &container.context_name);
            optional.extend(shape.fields.iter().filter_map(|member| match &member.source {
                Source::ParserIfSent(name) => Some((name.clone(), member.field.ty.clone())),
                _ => None,
            }));
            aliases.extend(shape.aliases());
            let (pattern, checks) = (shape.pattern(), shape.checks(errors));
            let checks = below(key.map(|key| quote!(#key)), checks);
            quote!(#path #pattern => #checks)
        };
    let arms: Vec<_> = match &item.data {
        Data::Struct(data) => {
            vec![arm(quote!(Self), &data.fields, None, None)]
        }
        Data::Enum(data) => (data.variants.iter())
            .map(|variant| {
                let (name, own) = (&variant.ident, Serde::of(&variant.attrs));
                let key = match serde.hides_variants || own.hides_variants {
                    true => serde.content.clone().filter(|_| !own.hides_variants),
                    false => Some(own.key(name, serde.rename_all.as_deref(), true)),
                };
                arm(quote!(Self::#name), &variant.fields, Some(&own), key)
            })
            .collect(),
        Data::Union(_) => Vec::new(),
    };
    let Container { context, context_name, custom, .. } = &container;
    let (name, (parameters, arguments, bounds)) = (&item.ident, item.generics.split_for_impl());
    let (optional, optional_types): (Vec<_>, Vec<_>) = optional.into_iter().unzip();
    quote! {
        impl #parameters __lily::CheckedByParser for #name #arguments #bounds {}

        #[automatically_derived]
        impl #parameters __lily::garde::Validate for #name #arguments #bounds {
            type Context = #context;

            fn validate_into(
                &self,
                context: &Self::Context,
                path: &mut dyn FnMut() -> __lily::garde::Path,
                report: &mut __lily::garde::Report,
            ) {
                __lily::Rules::check(self, context, __lily::None, path, report);
            }
        }

        #[automatically_derived]
        impl #parameters __lily::Rules for #name #arguments #bounds {
            #[allow(unused, clippy::all, clippy::pedantic)]
            const KEYS: &'static [(&'static str, &'static str)] = {
                use __lily::NotCheckedByParser as _;
                if false #(|| __lily::Probe::<#optional_types>::IS_CHECKED_BY_PARSER)* {
                    &[#(#aliases,)* #((#optional, #optional)),*]
                } else {
                    &[#(#aliases),*]
                }
            };

            #[allow(unused, unused_qualifications, clippy::all, clippy::pedantic)]
            fn check(
                &self,
                #context_name: &Self::Context,
                __seen: __lily::Option<&__lily::Seen>,
                mut __path: &mut dyn FnMut() -> __lily::garde::Path,
                __report: &mut __lily::garde::Report,
            ) {
                use __lily::{InChars as _, InItems as _, NotCheckedByParser as _, NotValidated as _};
                match *self { #(#arms)* }
                #(__lily::apply(|| (#custom)(self, #context_name), &mut __path, __report);)*
            }
        }
    }
}

/// Wraps `checks` in a block in which `key`, if any, is appended to the path that faults are reported at.
fn below(key: Option<TokenStream>, checks: TokenStream) -> TokenStream {
    let step = key.map(|key| quote!(let mut __path = || __path().join(#key);));
    quote!({ #step #checks })
}

/// The fields of a struct, or of one variant.
struct Shape<'a> {
    fields: Vec<Member<'a>>,
    context: &'a Ident,
}

struct Member<'a> {
    field: &'a Field,
    member: syn::Member,
    binding: Ident,
    serde: Serde,
    /// `None` for a field that has no name.
    name: Option<String>,
    /// The field's segment in a fault's path. `None` if it is flattened, transparent, or a tuple's only field.
    key: Option<TokenStream>,
    source: Source,
}

/// Where a field's value comes from. A nested `#[validated]` value has checked itself only if it was deserialized.
enum Source {
    Parser,
    /// Deserialized if this key was sent, and otherwise a default value.
    ParserIfSent(String),
    Unknown,
}

impl<'a> Shape<'a> {
    fn new(
        fields: &'a Fields,
        outer: &Serde,
        variant: Option<&Serde>,
        is_inline: bool,
        context: &'a Ident,
    ) -> Self {
        let rename_all = match variant {
            Some(variant) => variant.rename_all.as_deref().or(outer.rename_all_fields.as_deref()),
            None => outer.rename_all.as_deref(),
        };
        let is_built = outer.has_own_parser || variant.is_some_and(|own| own.has_own_parser);
        let member = |(index, (field, member)): (usize, (&'a Field, syn::Member))| {
            let serde = Serde::of(&field.attrs);
            let name = field.ident.as_ref().map(|name| serde.key(name, rename_all, false));
            let key = match &name {
                _ if is_inline || serde.is_inline => None,
                Some(name) => Some(quote!(#name)),
                None => (fields.len() > 1).then(|| quote!(#index)),
            };
            let binding = field.ident.clone().unwrap_or_else(|| format_ident!("_{index}"));
            let source = match &name {
                _ if is_built || serde.has_own_parser || serde.is_skipped => Source::Unknown,
                _ if !(serde.is_optional || outer.is_optional) => Source::Parser,
                // `Spy` does not see the keys inside a variant, so only a struct's fields can be tracked.
                Some(name) if variant.is_none() && key.is_some() => {
                    Source::ParserIfSent(name.clone())
                }
                _ => Source::Unknown,
            };
            Member { field, member, binding, serde, name, key, source }
        };
        Self {
            fields: fields.iter().zip(fields.members()).enumerate().map(member).collect(),
            context,
        }
    }

    fn aliases(&self) -> impl Iterator<Item = TokenStream> {
        self.fields.iter().flat_map(|Member { serde, name, .. }| {
            serde.aliases.iter().map(move |alias| quote!((#alias, #name)))
        })
    }

    /// A pattern that binds each field by its name, as garde does, so that `if` conditions can use the fields.
    fn pattern(&self) -> TokenStream {
        let fields = self.fields.iter().map(|Member { member, binding, .. }| match member {
            syn::Member::Named(_) => quote!(ref #binding),
            syn::Member::Unnamed(_) => quote!(#member: ref #binding),
        });
        quote!({ #(#fields),* })
    }

    fn checks(&self, errors: &mut Errors) -> TokenStream {
        let check = |Member { field, binding, serde, key, source, .. }: &Member<'_>| {
            let rules = rules::of_field(&field.attrs, errors);
            let module = rules.iter().find_map(|rule| match &rule.kind {
                Kind::Adapt(module) => Some(module.to_token_stream()),
                _ => None,
            });
            let checks = self.rules(&rules, module.as_ref(), errors);
            let explicit =
                rules.iter().find(|rule| matches!(rule.kind, Kind::Skip | Kind::Dive(_)));
            let nested = match explicit.map(|rule| &rule.kind) {
                Some(Kind::Dive(context)) => Some(self.dive(&field.ty, context.as_ref())),
                None if !serde.is_skipped => Some(dive_if_it_has_rules(&field.ty)),
                _ => None,
            };
            let is_parsed = match source {
                Source::Parser => quote!(__seen.is_some()),
                Source::ParserIfSent(name) => quote!(__seen.is_some_and(|seen| seen.has(#name))),
                Source::Unknown => quote!(false),
            };
            let ty = &field.ty;
            let nested = nested.map(|nested| {
                quote!(if !(__lily::Probe::<#ty>::IS_CHECKED_BY_PARSER && #is_parsed) { #nested })
            });
            below(key.clone(), quote!(let __value = #binding; #nested #checks))
        };
        self.fields.iter().map(check).collect()
    }

    fn dive(&self, ty: &Type, context: Option<&Expr>) -> TokenStream {
        let context =
            context.map_or_else(|| self.context.to_token_stream(), |context| quote!(&#context));
        quote_spanned! {ty.span()=>
            __lily::garde::Validate::validate_into(__value, #context, &mut __path, __report);
        }
    }

    fn rules(
        &self,
        rules: &[Rule],
        module: Option<&TokenStream>,
        errors: &mut Errors,
    ) -> TokenStream {
        rules.iter().map(|rule| self.rule(rule, module, errors)).collect()
    }

    fn rule(
        &self,
        Rule { name, kind }: &Rule,
        adapter: Option<&TokenStream>,
        errors: &mut Errors,
    ) -> TokenStream {
        let span = name.span();
        let module =
            adapter.cloned().unwrap_or_else(|| quote_spanned!(span=> __lily::garde::rules));
        let call = |rule: TokenStream, arguments| quote_spanned!(span=> #module::#rule::apply(__value, #arguments));
        let result = match kind {
            Kind::Skip | Kind::Adapt(_) | Kind::Dive(_) => return TokenStream::new(),
            Kind::Inner(rules) => {
                let checks = below(Some(quote!(__key)), self.rules(rules, adapter, errors));
                return quote_spanned!(span=> #module::inner::apply(__value, |__value, __key| #checks););
            }
            Kind::If(condition, rules) => {
                let checks = self.rules(rules, adapter, errors);
                return quote!(if #condition { #checks });
            }
            Kind::Custom(function) => {
                let context = self.context;
                quote!((#function)(__value, #context))
            }
            Kind::Plain => match name.to_string().as_str() {
                "ip" => call(quote!(ip), quote!((#module::ip::IpKind::Any,))),
                "ipv4" => call(quote!(ip), quote!((#module::ip::IpKind::V4,))),
                "ipv6" => call(quote!(ip), quote!((#module::ip::IpKind::V6,))),
                _ => call(quote!(#name), quote!(())),
            },
            Kind::With(Expr::Lit(ExprLit { lit: Lit::Str(pattern), .. })) if name == "pattern" => {
                let regex = quote_spanned!(span=> #module::pattern::regex);
                let pattern = quote!({ static PATTERN: #regex::StaticPattern = #regex::init_pattern!(#pattern); (&PATTERN,) });
                call(quote!(#name), pattern)
            }
            Kind::With(argument) => call(quote!(#name), quote!((&#argument,))),
            Kind::Matches(other) => {
                let Some(Member { binding, name: key, .. }) =
                    self.fields.iter().find(|field| field.binding == *other)
                else {
                    errors.add(other, format!("there is no field `{other}` to match"));
                    return TokenStream::new();
                };
                let key = key.clone().unwrap_or_else(|| other.to_string());
                call(quote!(#name), quote!((#key, #binding)))
            }
            Kind::Range(Bounds { min, max }) => {
                let [min, max] = [min, max].map(|bound| match bound {
                    Some(bound) => quote_spanned!(span=> __lily::Some(#bound)),
                    None => quote_spanned!(span=> __lily::None),
                });
                call(quote!(#name), quote_spanned!(span=> (#min, #max)))
            }
            Kind::Length(unit, Bounds { min, max }) => {
                let min = min.as_ref().map_or(quote!(0), ToTokens::to_token_stream);
                let max = max.as_ref().map_or(quote!(usize::MAX), ToTokens::to_token_stream);
                match unit {
                    Some(unit) => call(quote!(#name::#unit), quote!((#min, #max))),
                    None if adapter.is_some() => call(quote!(#name::simple), quote!((#min, #max))),
                    None => {
                        quote_spanned!(span=> __lily::HasLength::check_length((&__lily::Length(__value)).measured(), (#min, #max)))
                    }
                }
            }
        };
        quote!(__lily::apply(|| #result, &mut __path, __report);)
    }
}

/// Validates a field whose type implements `Validate`, so that the user need not write `dive`.
fn dive_if_it_has_rules(ty: &Type) -> TokenStream {
    quote_spanned! {ty.span()=>
        if let __lily::Some(__nested) = __lily::Probe::<#ty>::with_rules(__value) {
            __lily::dive(__nested, &mut __path, __report);
        }
    }
}
