//! Generates the type's `Deserialize`: serde's derive on a private copy of the type, and a wrapper that runs the rules.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Data, DeriveInput, Field, GenericParam, Generics, Ident, Lifetime, Meta, Path,
    Token, Visibility, WherePredicate, parse_quote,
};

use super::fields_mut;
use super::names::Serde;
use crate::tokens::{mentions, without_self};

pub(super) fn expand(item: &DeriveInput, deserialize: &Path) -> TokenStream {
    let (name, serde) = (&item.ident, Serde::of(&item.attrs));
    let (_, arguments, _) = item.generics.split_for_impl();
    let mut copy = item.clone();
    (copy.vis, copy.ident) = (Visibility::Inherited, parse_quote!(__Unchecked));
    keep_only_serde(&mut copy);
    copy.attrs.iter_mut().for_each(spell_out_default);
    for field in fields_mut(&mut copy.data) {
        read_strictly(field, &serde, &item.generics);
    }
    let gaps = add_gaps(&mut copy.data, &serde);
    let mut read = quote!(__Unchecked::deserialize(spy));
    if !gaps.is_empty() {
        read = quote!(__lily::choose_variant(|| #read));
    }
    // The real type lacks the gap variants. serde's generated `Type::Variant(..)` resolves to these trait functions.
    let gaps = (!gaps.is_empty()).then(|| quote! {
        #[allow(non_snake_case)]
        trait __Gaps: ::core::marker::Sized { #(fn #gaps(gap: __lily::Gap) -> Self { gap.never() })* }
        impl<T> __Gaps for T {}
    });
    let copy = without_self(&copy, &parse_quote!(#name #arguments));
    let remote = name.to_string();
    let rename = serde.rename.is_none().then(|| quote!(rename = #remote));
    // `#[serde(..)]` attributes must come after the derive that declares them.
    let copy = quote!(#[derive(#deserialize)] #[serde(remote = #remote, #rename)] #[allow(dead_code)] #copy);

    let mut generics = item.generics.clone();
    let bounds = serde.bound.unwrap_or_else(|| inferred_bounds(item, serde.has_default));
    generics.make_where_clause().predicates.extend(bounds);
    let lifetimes = borrowed_lifetimes(item);
    generics.params.insert(0, GenericParam::Lifetime(parse_quote!('de: #(#lifetimes)+*)));
    let (parameters, _, bounds) = generics.split_for_impl();
    quote! {
        #copy
        #gaps

        #[automatically_derived]
        impl #parameters __lily::serde::Deserialize<'de> for #name #arguments #bounds {
            fn deserialize<__D: __lily::serde::Deserializer<'de>>(
                deserializer: __D,
            ) -> __lily::Result<Self, __D::Error> {
                __lily::deserialize_checked(deserializer, |spy| #read)
            }
        }
    }
}

/// The type as it is written, with no spaces and no paths: `std::option::Option<f32>` gives `Option<f32>`.
fn spelling(field: &Field) -> String {
    let written = field.ty.to_token_stream().to_string().replace(' ', "");
    written.split_inclusive('<').filter_map(|path| path.rsplit("::").next()).collect()
}

/// Adds a stricter `deserialize_with` to a field for which serde would accept wrong input: an `f32` that overflows, or
/// a flattened `Option` with invalid content.
fn read_strictly(field: &mut Field, outer: &Serde, generics: &Generics) {
    let (serde, ty) = (Serde::of(&field.attrs), spelling(field));
    let options = match &*ty {
        _ if serde.has_own_parser || serde.is_skipped => return,
        "f32" | "Vec<f32>" => quote!(deserialize_with = "__lily::finite"),
        "Option<f32>" if field.ident.is_some() && !outer.is_inline && !serde.is_inline => {
            // With `deserialize_with`, serde no longer treats a missing key as `None`.
            let default = (!serde.is_optional && !outer.is_optional).then(|| quote!(default));
            quote!(deserialize_with = "__lily::finite", #default)
        }
        ty if serde.is_inline && ty.starts_with("Option<") => {
            // With `deserialize_with`, serde no longer infers the field's trait bounds.
            let names = generics.type_params().map(|parameter| parameter.ident.to_string());
            let bounds: String = (names.filter(|name| mentions(&field.ty, name)))
                .map(|name| format!("{name}: __lily::serde::Deserialize<'de>,"))
                .collect();
            let bound =
                (serde.bound.is_none() && outer.bound.is_none()).then(|| quote!(bound = #bounds));
            quote!(deserialize_with = "__lily::flattened", #bound)
        }
        _ => return,
    };
    field.attrs.push(parse_quote!(#[serde(#options)]));
}

/// Inserts a `Gap` variant, which never matches, before each untagged variant except the enum's first, and returns
/// their names. When serde tries a gap, the faults of the variant that has just failed are discarded.
fn add_gaps(data: &mut Data, outer: &Serde) -> Vec<Ident> {
    let Data::Enum(data) = data else { return Vec::new() };
    let mut gaps = Vec::new();
    for (index, variant) in std::mem::take(&mut data.variants).into_iter().enumerate() {
        if index > 0 && (outer.is_untagged || Serde::of(&variant.attrs).is_untagged) {
            let gap = format_ident!("LilyGap{index}");
            let untagged = (!outer.is_untagged).then(|| quote!(#[serde(untagged)]));
            data.variants.push(parse_quote!(#untagged #gap(__lily::Gap)));
            gaps.push(gap);
        }
        data.variants.push(variant);
    }
    gaps
}

/// The lifetimes that `'de` must outlive, chosen as serde chooses them. Adding any other lifetime would stop the type
/// from being `DeserializeOwned`.
fn borrowed_lifetimes(item: &DeriveInput) -> Vec<Lifetime> {
    let fields: Vec<_> = match &item.data {
        Data::Struct(data) => data.fields.iter().map(|field| (field, None)).collect(),
        Data::Enum(data) => (data.variants.iter())
            .flat_map(|variant| {
                variant.fields.iter().map(|field| (field, Serde::of(&variant.attrs).borrow))
            })
            .collect(),
        Data::Union(_) => Vec::new(),
    };
    let is_borrowed = |lifetime: &Lifetime| {
        fields.iter().any(|(field, of_variant)| {
            let (serde, ty) = (Serde::of(&field.attrs), spelling(field));
            match serde.borrow.as_deref().or(of_variant.as_deref()) {
                _ if serde.is_skipped => false,
                Some("") => mentions(&field.ty, &lifetime.ident.to_string()),
                Some(listed) => listed.split('+').any(|one| one.trim() == lifetime.to_string()),
                None => ["str", "[u8]"]
                    .iter()
                    .any(|target| ty.contains(&format!("&{lifetime}{target}"))),
            }
        })
    };
    let declared = item.generics.lifetimes().map(|parameter| parameter.lifetime.clone());
    declared.chain([parse_quote!('static)]).filter(is_borrowed).collect()
}

/// Reproduces the trait bounds that serde's derive infers for the private copy.
fn inferred_bounds(item: &DeriveInput, has_default: bool) -> Vec<WherePredicate> {
    let fields: Vec<_> = match &item.data {
        Data::Struct(data) => data.fields.iter().collect(),
        Data::Enum(data) => data.variants.iter().flat_map(|variant| &variant.fields).collect(),
        Data::Union(_) => Vec::new(),
    };
    let mut bounds =
        Vec::from_iter(has_default.then(|| parse_quote!(Self: ::core::default::Default)));
    for field in fields.into_iter().filter(|field| !mentions(&field.ty, "PhantomData")) {
        let serde = Serde::of(&field.attrs);
        let is_parsed = !(serde.is_skipped || serde.has_own_parser || serde.bound.is_some());
        let names = item.generics.type_params().map(|parameter| &parameter.ident);
        for name in names.filter(|name| mentions(&field.ty, &name.to_string())) {
            bounds.extend(is_parsed.then(|| parse_quote!(#name: __lily::serde::Deserialize<'de>)));
            let needs_default = serde.has_default || (serde.is_skipped && !has_default);
            bounds.extend(needs_default.then(|| parse_quote!(#name: ::core::default::Default)));
        }
        bounds.extend(serde.bound.into_iter().flatten());
    }
    bounds
}

/// Rewrites a bare `#[serde(default)]` to name the function, or serde would require the copy to implement `Default`.
fn spell_out_default(attribute: &mut Attribute) {
    let Ok(mut options) =
        attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
    else {
        return;
    };
    for option in options
        .iter_mut()
        .filter(|option| matches!(option, Meta::Path(path) if path.is_ident("default")))
    {
        *option = parse_quote!(default = "::core::default::Default::default");
    }
    *attribute = parse_quote!(#[serde(#options)]);
}

fn keep_only_serde(item: &mut DeriveInput) {
    let keep = |attributes: &mut Vec<Attribute>| {
        attributes.retain(|attribute| attribute.path().is_ident("serde"))
    };
    keep(&mut item.attrs);
    match &mut item.data {
        Data::Struct(data) => data.fields.iter_mut().for_each(|field| keep(&mut field.attrs)),
        Data::Enum(data) => {
            for variant in &mut data.variants {
                keep(&mut variant.attrs);
                variant.discriminant = None;
                variant.fields.iter_mut().for_each(|field| keep(&mut field.attrs));
            }
        }
        Data::Union(_) => {}
    }
}
