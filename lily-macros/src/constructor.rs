//! Parses and expands the constructor of a `#[service]`, `#[controller]`, `#[middleware]` or `#[guard]`: the
//! struct's fields, or the arguments of `new` or of a factory function.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Attribute, Field, FnArg, Generics, Ident, ImplItem, ItemFn, ItemImpl, ItemStruct, Member, Meta,
    ReturnType, Signature, Type, parse_quote,
};

use crate::errors::Errors;
use crate::options::{Macro, Options};
use crate::tokens::{cfgs, local, location, mention, mentions};

pub(crate) struct Constructor {
    pub(crate) self_ty: Type,
    generics: Generics,
    /// `None` after an error. A stub is then generated, so that code which uses the type reports no further errors.
    form: Option<Form>,
    /// The function that makes `self_ty`, which may then be another crate's type.
    factory: Option<Ident>,
}

enum Form {
    Fields(Vec<(Member, Input)>),
    New { inputs: Vec<Input>, is_async: bool, output: TokenStream },
}

/// A field, or an argument of `new`.
struct Input {
    cfgs: TokenStream,
    ty: Type,
    /// The expression from `#[init]`. If `None`, the input is injected.
    value: Option<TokenStream>,
}

/// Reports a generic type, which cannot be registered, and returns whether it did. A service, a guard or a middleware
/// may be generic except over lifetimes: each use names its arguments, so it needs no registration.
pub(crate) fn refuse_generics(owner: Macro, generics: &Generics, errors: &mut Errors) -> bool {
    if matches!(owner, Macro::Service | Macro::Guard | Macro::Middleware)
        && generics.lifetimes().next().is_none()
    {
        return false;
    }
    if !generics.params.is_empty() {
        let fault = match generics.lifetimes().next() {
            Some(_) => "a type with a lifetime; let it own its data, or share that as `Arc<T>`",
            None => "a generic type; make it concrete, and take what varies as `Arc<dyn Trait>`",
        };
        let message = format!("`#[{}]` cannot be put on {fault}", owner.name());
        errors.add(generics, message);
    }
    !generics.params.is_empty()
}

/// Reports a trait impl or an unsupported generic impl, and returns whether it did.
pub(crate) fn refuse_impl(owner: Macro, item: &ItemImpl, errors: &mut Errors) -> bool {
    if let Some((name, _)) = &item.trait_ {
        let message = format!(
            "`#[{}]` does not go on a trait impl; put it on the struct, or on its own impl",
            owner.name()
        );
        errors.add(name, message);
        return true;
    }
    refuse_generics(owner, &item.generics, errors)
}

impl Constructor {
    /// A constructor that injects the fields. Removes their `#[init]` attributes. `None` if the generics are refused.
    pub(crate) fn of_struct(
        owner: Macro,
        item: &mut ItemStruct,
        errors: &mut Errors,
    ) -> Option<Self> {
        let members: Vec<_> = item.fields.members().collect();
        let form = errors.unless_any(|errors| {
            let inputs = item.fields.iter_mut().map(|field| Input::of_field(field, errors));
            Form::Fields(members.into_iter().zip(inputs).collect())
        });
        let (name, generics) = (&item.ident, item.generics.clone());
        let arguments = item.generics.split_for_impl().1;
        (!refuse_generics(owner, &item.generics, errors)).then(|| Self {
            self_ty: parse_quote!(#name #arguments),
            generics,
            form,
            factory: None,
        })
    }

    /// A constructor that injects the arguments of `new`. `None` if the impl has no `new`.
    pub(crate) fn of_impl(item: &mut ItemImpl, errors: &mut Errors) -> Option<Self> {
        let new = item.items.iter_mut().find_map(|item| match item {
            ImplItem::Fn(function) if function.sig.ident == "new" => Some(function),
            _ => None,
        })?;
        // Lily calls `new` with owned, injected arguments, so the user cannot act on these lints.
        new.attrs.push(
            parse_quote!(#[allow(clippy::needless_pass_by_value, clippy::too_many_arguments)]),
        );
        let form = errors.unless_any(|errors| Form::of_new(&new.sig, errors));
        Some(Self { form, ..Self::stub(item) })
    }

    pub(crate) fn stub(item: &ItemImpl) -> Self {
        Self {
            self_ty: (*item.self_ty).clone(),
            generics: item.generics.clone(),
            form: None,
            factory: None,
        }
    }

    /// A constructor that injects the arguments of `function`, which makes a `product`.
    pub(crate) fn of_factory(function: &mut ItemFn, product: Type, errors: &mut Errors) -> Self {
        function.attrs.push(parse_quote!(#[allow(clippy::needless_pass_by_value, clippy::too_many_arguments, clippy::unused_async, clippy::unused_async_trait_impl)]));
        let form = errors.unless_any(|errors| Form::of_new(&function.sig, errors));
        let factory = Some(function.sig.ident.clone());
        Self { self_ty: product, generics: Generics::default(), form, factory }
    }

    pub(crate) fn is_generic(&self) -> bool {
        !self.generics.params.is_empty()
    }

    /// Generates the type's registration in `role`. `details` are statements that can use the local `component`.
    pub(crate) fn expand(
        &self,
        options: &Options,
        role: &TokenStream,
        details: &TokenStream,
    ) -> TokenStream {
        let (self_ty, component) = (&self.self_ty, local("component"));
        let body = match &self.form {
            Some(form) => {
                let new =
                    self.factory.as_ref().map_or(quote!(Self::new), ToTokens::to_token_stream);
                let (here, construct, needs) =
                    (location(self_ty.span()), form.construct(self_ty, &new), form.needs());
                let group = options.group.iter();
                quote! {
                    let mut #component = __lily::Component::new(__lily::Key::of::<#self_ty>(), #role, #here, #construct);
                    #needs
                    #(#component.group(#group);)*
                    #details
                    #component
                }
            }
            None => quote!(::core::unreachable!()),
        };
        if self.factory.is_some() {
            return quote!(__lily::submit! { __lily::Registration(|| { #body }) });
        }
        let describe = quote! {
            #[allow(unused_mut, unused_variables)]
            fn describe() -> __lily::Component { #body }
        };
        if self.is_generic() {
            let mut generics = self.generics.clone();
            let bounds = self.generics.type_params().map(|parameter| -> syn::WherePredicate {
                let name = &parameter.ident;
                parse_quote!(#name: 'static)
            });
            generics.make_where_clause().predicates.extend(bounds);
            let (parameters, _, bounds) = generics.split_for_impl();
            return quote! {
                impl #parameters __lily::OneConstructorPerType for #self_ty #bounds { #describe }
                impl #parameters __lily::Generic for #self_ty #bounds {
                    type Target = Self;
                    fn instantiate() -> __lily::Component { <Self as __lily::OneConstructorPerType>::describe() }
                }
            };
        }
        let constructor = quote_spanned!(self_ty.span()=> impl __lily::OneConstructorPerType for #self_ty { #describe });
        quote! {
            #constructor
            __lily::submit! { __lily::Registration(<#self_ty as __lily::OneConstructorPerType>::describe) }
        }
    }
}

impl Form {
    fn of_new(signature: &Signature, errors: &mut Errors) -> Self {
        let name = &signature.ident;
        if !signature.generics.params.is_empty() {
            errors.add(
                &signature.generics,
                format!(
                    "`{name}` cannot be generic, since Lily must know each type that it injects"
                ),
            );
        }
        let mut inputs = Vec::new();
        for argument in &signature.inputs {
            match argument {
                FnArg::Receiver(receiver) => errors.add(
                    receiver,
                    format!("`{name}` is the constructor, so it cannot take `self`"),
                ),
                FnArg::Typed(argument) if mentions(&argument.ty, "impl") => {
                    errors.add(
                        &argument.ty,
                        format!("`{name}` cannot be generic; take `Arc<dyn Trait>` in place of `impl Trait`"),
                    );
                }
                FnArg::Typed(argument) => {
                    inputs.push(Input {
                        cfgs: cfgs(&argument.attrs),
                        ty: (*argument.ty).clone(),
                        value: None,
                    });
                }
            }
        }
        let output = match &signature.output {
            ReturnType::Type(_, ty) => ty.to_token_stream(),
            ReturnType::Default => quote_spanned!(signature.ident.span()=> ()),
        };
        Self::New { inputs, is_async: signature.asyncness.is_some(), output }
    }

    fn needs(&self) -> TokenStream {
        let component = local("component");
        let (inputs, is_async): (Vec<_>, _) = match self {
            Self::Fields(fields) => (fields.iter().map(|(_, input)| input).collect(), false),
            Self::New { inputs, is_async, .. } => (inputs.iter().collect(), *is_async),
        };
        let needs = inputs.into_iter().filter(|input| input.value.is_none()).map(
            |Input { cfgs, ty, .. }| {
                let (here, mention) = (location(ty.span()), mention(ty));
                quote!(#cfgs #component.needs(<#ty as __lily::Inject>::dependency(#here), #mention);)
            },
        );
        let is_async = is_async.then(|| quote!(#component.is_async();));
        quote!(#[allow(unused_imports)] use __lily::NotGeneric as _; #(#needs)* #is_async)
    }

    fn construct(&self, self_ty: &Type, new: &TokenStream) -> TokenStream {
        let arguments = local("arguments");
        let take = |Input { ty, value, .. }: &Input| {
            value.clone().unwrap_or_else(|| quote!(<#ty as __lily::Inject>::take(#arguments)?))
        };
        let body = match self {
            Self::Fields(fields) => {
                let fields = fields.iter().map(|(member, input)| {
                    let (cfgs, value) = (&input.cfgs, take(input));
                    quote!(#cfgs #member: #value)
                });
                quote!(__lily::Ok(__lily::Built::Now(<#self_ty as __lily::ThreadSafe>::share(Self { #(#fields),* }))))
            }
            Self::New { inputs, is_async, output } => {
                let names: Vec<_> = (0..inputs.len())
                    .map(|n| format_ident!("input{n}", span = Span::mixed_site()))
                    .collect();
                let (cfgs, values): (Vec<_>, Vec<_>) =
                    inputs.iter().map(|input| (&input.cfgs, take(input))).unzip();
                let wait = is_async.then(|| quote!(.await));
                let made = local("made");
                let instance = quote! {{
                    let #made = #new(#(#cfgs #names),*) #wait;
                    <#output as __lily::Constructed<#self_ty>>::into_result(#made).map(<#self_ty as __lily::ThreadSafe>::share)
                }};
                let built = if *is_async {
                    quote!(__lily::Built::Later(__lily::Box::pin(async move #instance)))
                } else {
                    quote!(__lily::Built::Now(#instance?))
                };
                quote!(#(#cfgs let #names = #values;)* __lily::Ok(#built))
            }
        };
        quote!(|#arguments| { #body })
    }
}

impl Input {
    fn of_field(field: &mut Field, errors: &mut Errors) -> Self {
        let ty = field.ty.clone();
        let inits: Vec<Attribute> =
            field.attrs.extract_if(.., |attribute| attribute.path().is_ident("init")).collect();
        if let Some(second) = inits.get(1) {
            errors.add(second, "a field takes one `#[init]`; remove this one");
        }
        let value = inits.first().and_then(|init| match &init.meta {
            Meta::Path(_) => Some(quote!(<#ty as ::core::default::Default>::default())),
            Meta::List(list) => {
                errors.keep(list.parse_args::<syn::Expr>()).map(ToTokens::into_token_stream)
            }
            Meta::NameValue(_) => {
                errors.add(init, "write `#[init]` for the default value, or `#[init(value)]`");
                None
            }
        });
        Self { cfgs: cfgs(&field.attrs), ty, value }
    }
}
