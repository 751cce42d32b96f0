//! Generates the code for an impl with routes. Each trait bound has the span of the user's own tokens, so that the
//! compiler's message points at them.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Ident, ReturnType, Type};

use super::action::{Action, Argument, Route, Source};
use super::path_to;
use super::policies::{Policies, optional};
use super::uniqueness::claim;
use crate::garde_version;
use crate::options::Options;
use crate::tokens::{local, location, mention, mentions, without_self};

pub(super) fn routes(
    self_ty: &Type,
    options: &Options,
    policies: &Policies,
    actions: &[Action],
) -> TokenStream {
    let each_route =
        || actions.iter().flat_map(|action| action.routes.iter().map(move |route| (action, route)));
    let claims =
        each_route().map(|(action, route)| claim(route, options.group.as_ref(), &action.cfgs));
    let body_checks = each_route().map(|(action, route)| one_body(self_ty, action, route));
    let declarations = each_route().map(|(action, route)| declare(self_ty, action, route));
    let mentions = mentions_of(self_ty, policies, actions);
    let templates = actions.iter().filter_map(|action| path_to::template(self_ty, action));
    let (group, policies) = (optional(options.group.as_ref()), policies.expand(self_ty));
    let only_one =
        quote_spanned!(self_ty.span()=> impl __lily::OneRoutedImplPerController for #self_ty {});
    let (actions, version) = (local("actions"), garde_version::check());
    quote! {
        #version
        #(#claims)*
        #(#body_checks)*
        #only_one
        #mentions
        impl #self_ty { #(#templates)* }
        #[allow(unused_imports)]
        use __lily::{NotAnExtractor as _, NotAResponse as _, NotAWrapper as _, NotValidated as _};
        __lily::submit! {
            __lily::Routes(|| {
                #[allow(unused_mut)]
                let mut #actions = __lily::vec![];
                #(#declarations)*
                __lily::Controller { component: <#self_ty as __lily::Injectable>::component(), group: #group, policies: #policies, actions: #actions }
            })
        }
    }
}

/// Registers the types that the actions and the attributes name, among which may be generic services.
fn mentions_of(self_ty: &Type, shared: &Policies, actions: &[Action]) -> Option<TokenStream> {
    let mut mentions: Vec<_> = shared.injected(self_ty).map(|ty| mention(&ty)).collect();
    for action in actions {
        let arguments = action.routes.iter().take(1).flat_map(|route| extractors(self_ty, route));
        let arguments = arguments.map(|(argument, ty)| (argument.cfgs.clone(), ty));
        let policies = action.policies.injected(self_ty).map(|ty| (TokenStream::new(), ty));
        mentions.extend(arguments.chain(policies).map(|(own, ty)| {
            let (cfgs, mention) = (&action.cfgs, mention(&ty));
            quote!(#cfgs #own #mention)
        }));
    }
    (!mentions.is_empty()).then(|| {
        quote! {
            #[allow(unused_imports)]
            use __lily::NotGeneric as _;
            __lily::submit! { __lily::Mentions(&[#(#mentions),*]) }
        }
    })
}

fn extractors<'a>(
    self_ty: &'a Type,
    route: &'a Route,
) -> impl Iterator<Item = (&'a Argument, TokenStream)> {
    let extractors =
        route.arguments.iter().filter(|argument| matches!(argument.source, Source::Extractor));
    extractors.map(|argument| (argument, without_self(&argument.ty, self_ty)))
}

fn declare(self_ty: &Type, action: &Action, route: &Route) -> TokenStream {
    let (actions, declared) = (local("actions"), local("action"));
    let (cfgs, name) = (&action.cfgs, action.name.unraw().to_string());
    let (method, path, here) = (&route.method, route.path.to_string(), location(route.span));
    let (policies, call) = (action.policies.expand(self_ty), call(self_ty, action, route));
    let is_file = match &action.output {
        ReturnType::Type(_, ty) if !mentions(ty, "impl") => {
            let ty = without_self(ty, self_ty);
            Some(quote!(#declared.returns_file(__lily::Probe::<#ty>::IS_FILE);))
        }
        _ => None,
    };
    let description = describe(self_ty, action, route);
    let needs = extractors(self_ty, route).map(|(Argument { cfgs, ty: written, .. }, ty)| {
        let here = location(written.span());
        quote!(#cfgs #declared.extracts(#here, <#ty as __lily::FromRequest>::declare);)
    });
    quote! {
        #cfgs
        {
            #[allow(unused_mut)]
            let mut #declared = __lily::Action::new(#name, #method, #path, #here, #policies, #call);
            #(#needs)*
            #is_file
            __lily::describe!(#declared, #description);
            #actions.push(#declared);
        }
    }
}

/// The closure that describes the route for OpenAPI. Without the `openapi` feature, `describe!` discards it.
fn describe(self_ty: &Type, action: &Action, route: &Route) -> TokenStream {
    let (operation, docs) = (local("operation"), &action.docs);
    let arguments = route.arguments.iter().filter_map(|Argument { cfgs, ty, source }| {
        let (here, ty) = (location(ty.span()), without_self(ty, self_ty));
        match source {
            Source::Path(index) => {
                let name = route.path.0[*index].parameter();
                Some(quote!(#cfgs __lily::Probe::<#ty>::describe_parameter(#operation, #name);))
            }
            Source::Extractor => {
                Some(quote!(#cfgs __lily::Probe::<#ty>::describe_input(#operation, #here, __lily::Probe::<#ty>::CONTENT_CHECK);))
            }
            Source::Borrowed => None,
        }
    });
    let output = match &action.output {
        ReturnType::Type(_, ty) if mentions(ty, "impl") => quote!(__lily::Response),
        ReturnType::Type(_, ty) => without_self(ty, self_ty),
        ReturnType::Default => quote!(()),
    };
    let here = location(action.name.span());
    quote!(|#operation| {
        #operation.document(&[#(#docs),*]);
        #(#arguments)*
        __lily::Probe::<#output>::describe_output(#operation, #here);
    })
}

fn call(self_ty: &Type, action: &Action, route: &Route) -> TokenStream {
    let (controller, request) = (local("controller"), local("request"));
    let names: Vec<_> = (0..route.arguments.len())
        .map(|n| format_ident!("argument{n}", span = Span::mixed_site()))
        .collect();
    let mut steps: Vec<_> = route.arguments.iter().zip(&names).collect();
    steps.sort_by_key(|(argument, _)| match argument.source {
        Source::Path(_) => 0,
        Source::Extractor => 1,
        Source::Borrowed => 2,
    });
    let steps = steps.into_iter().map(|(Argument { cfgs, ty, source }, name)| {
        let ty = without_self(ty, self_ty);
        let value = match source {
            Source::Path(index) => {
                let parameter = route.path.0[*index].parameter();
                let earlier =
                    route.path.parameters().take_while(|(other, _)| other < index).count();
                quote!(<#ty as __lily::PathParameter>::from_path(#request, #parameter, #earlier)?)
            }
            Source::Extractor => {
                quote!(match __lily::Probe::<#ty>::MAY_PARSE {
                    true => __lily::Probe::<#ty>::extract_validated(#request).await?,
                    false => __lily::Probe::<#ty>::extract(#request).await?,
                })
            }
            Source::Borrowed => quote!(<#ty as __lily::Borrowed<'_>>::borrow(#request)),
        };
        let checked = Ident::new("checked", ty.span());
        let check = quote_spanned!(ty.span()=> __lily::validate(#checked));
        let check = quote!(#check.map_err(|refusal| __lily::named_as_sent(refusal, #request)));
        let checks = quote! {
            #cfgs if let __lily::Option::Some(#checked) = __lily::Probe::<#ty>::with_rules(&#name) { #check?; }
            #cfgs if !__lily::Probe::<#ty>::IS_CONTENT_CHECKED {
                if let __lily::Option::Some(#checked) = __lily::Probe::<#ty>::content_with_rules(&#name) { #check?; }
            }
        };
        let checks = (!matches!(source, Source::Borrowed)).then_some(checks);
        quote!(#cfgs let #name = #value; #checks)
    });
    let (method, cfgs) = (&action.name, route.arguments.iter().map(|argument| &argument.cfgs));
    let (output, span) = match &action.output {
        ReturnType::Type(_, ty) if !mentions(ty, "impl") => (without_self(ty, self_ty), ty.span()),
        other => (quote!(_), other.span()),
    };
    let returned = Ident::new("returned", Span::mixed_site().located_at(span));
    let body = quote! {
        #(#steps)*
        let #returned = __lily::downcast::<#self_ty>(#controller).#method(#(#cfgs #names),*).await;
        <#output as __lily::IntoResponse>::into_response(#returned)
    };
    // The compiler reports a future that is not `Send` at this span, so use the span of the action's name.
    let future = quote_spanned!(Span::call_site().located_at(method.span())=> __lily::Box::pin(async move { #body }));
    quote!(|#controller, #request| #future)
}

/// A constant that fails to compile if two extractors take the request's body. A macro cannot tell which types do.
fn one_body(self_ty: &Type, action: &Action, route: &Route) -> Option<TokenStream> {
    extractors(self_ty, route).nth(1)?;
    let checks = extractors(self_ty, route).map(|(Argument { cfgs, ty: written, .. }, ty)| {
        let refusal = quote_spanned! {written.span()=>
            ::core::panic!("a request has one body, and an earlier argument takes it; keep one of the two")
        };
        quote! {
            #cfgs
            if __lily::Probe::<#ty>::TAKES_BODY {
                if is_taken { #refusal }
                is_taken = true;
            }
        }
    });
    let cfgs = &action.cfgs;
    Some(quote! {
        #cfgs
        const _: bool = {
            let mut is_taken = false;
            #(#checks)*
            is_taken
        };
    })
}
