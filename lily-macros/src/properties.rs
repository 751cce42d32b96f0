//! Seeded property tests: the macros never panic, and the router accepts every path that the macros accept.

use proc_macro2::TokenStream;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use quote::quote;

use crate::controller::path::{Path, Segment};
use crate::controller::uniqueness::claim_name;
use crate::options::Macro;
use crate::{component, config, controller, entry, problem};

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// Mostly well-formed paths, with the pieces that make them wrong mixed in.
fn paths() -> impl Strategy<Value = String> {
    let right = select(
        &[
            "/a", "/b", "/a-b", "/a_b", "/aB", "/é", "/{a}", "/{b}", "/{_c}", "/{*r}", "/v1:x",
            "/.x", "/²",
        ][..],
    );
    let wrong =
        select(&["/", "{", "}", "*", ":", "<", ">", ".", "?", "%", " ", "a", "#", "{{", "\0"][..]);
    let piece = prop_oneof![12 => right.prop_map(str::to_owned), 2 => wrong.prop_map(str::to_owned), 1 => ".{1,3}"];
    let many = (20..30_usize).prop_map(|count| (0..count).map(|n| format!("/{{p{n}}}")).collect());
    prop_oneof![20 => prop::collection::vec(piece, 0..5).prop_map(|pieces| pieces.concat()), 1 => many]
}

fn pieces(
    choices: &'static [&'static str],
    separator: &'static str,
) -> impl Strategy<Value = String> {
    prop::collection::vec(select(choices), 0..4).prop_map(move |pieces| pieces.join(separator))
}

fn options() -> impl Strategy<Value = String> {
    const OPTIONS: &[&str] = &[
        "\"/a\"",
        "\"\"",
        "scoped",
        "transient",
        "background",
        "on_demand",
        "group = \"g\"",
        "group = \"é -\"",
        "group = 1",
        "group",
        "provides = dyn A",
        "provides = [dyn A, B]",
        "provides = [,]",
        "sets = T",
        "sets =",
        "crate = a::b",
        "crate = <",
        "A::new()",
        "r#type",
        "= =",
        "5",
        "()",
    ];
    pieces(OPTIONS, ", ")
}

fn items() -> impl Strategy<Value = String> {
    const ATTRIBUTES: &[&str] = &[
        "#[get(PATH)]",
        "#[post(PATH,)]",
        "#[route(\"M-X\", PATH)]",
        "#[route(\"é\", PATH)]",
        "#[route(PATH)]",
        "#[get]",
        "#[get = 1]",
        "#[guard(A, b::C::new(1))]",
        "#[guard]",
        "#[middleware(Self, |x| x)]",
        "#[timeout(\"1s\")]",
        "#[timeout(\"99999999999999999999y\")]",
        "#[timeout(\"18446744073709551615s 1000ms\")]",
        "#[body_limit(\"1e400 EiB\")]",
        "#[body_limit(\"-1\")]",
        "#[on_disconnect(r#fn)]",
        "#[cfg(a)]",
        "#[cfg_attr(a, cfg_attr(true, timeout(1)))]",
        "#[cfg_attr]",
        "#[cfg_attr()]",
        "#[init]",
        "#[cors(a())]",
        "#[problem(status = 99999)]",
        "#[problem(status = 404, a::b)]",
        "#[init(1 +)]",
        "#[init = 1]",
        "#[lily::put(PATH)]",
    ];
    const ARGUMENTS: &[&str] = &[
        "a: u8",
        "_b: &str",
        "r#c: Self",
        "_: &mut R",
        "Json(x): Json<impl A>",
        "r: (T)",
        "#[cfg(a)] _c: [Self; 2]",
        "aa: String",
    ];
    const RECEIVERS: &[&str] =
        &["&self,", "&self,", "&self,", "", "self,", "&mut self,", "self: Box<Self>,"];
    const STARTS: &[&str] = &[
        "async fn f",
        "async fn r#match",
        "fn new",
        "async fn new",
        "fn g<T>",
        "const unsafe fn h",
    ];
    const OUTPUTS: &[&str] = &["", "-> Self", "-> impl A", "-> !", "-> Result<Self, &'static str>"];
    let function = (
        pieces(ATTRIBUTES, " "),
        select(STARTS),
        select(RECEIVERS),
        pieces(ARGUMENTS, ", "),
        select(OUTPUTS),
        paths(),
    )
        .prop_map(|(attributes, start, receiver, arguments, output, path)| {
            format!(
                "{} {start}({receiver} {arguments}) {output} {{}}",
                attributes.replace("PATH", &format!("{path:?}"))
            )
        })
        .boxed();
    let functions =
        prop::collection::vec(function.clone(), 0..3).prop_map(|functions| functions.concat());
    let header =
        select(&["impl A", "impl A", "impl<T> A<T>", "impl B for A", "impl (A, b::C)"][..]);
    prop_oneof![
        6 => (pieces(ATTRIBUTES, " "), header, functions).prop_map(|(above, header, body)| format!("{above} {header} {{ {body} }}")),
        2 => (pieces(ATTRIBUTES, " "), pieces(ATTRIBUTES, " ")).prop_map(|(above, on)| format!("{above} struct A {{ {on} a: B }}")),
        1 => function,
        1 => select(&["struct A<T>(#[init] T);", "struct A;", "enum A {}", "mod a {}", "impl", ""][..]).prop_map(str::to_owned),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_macro_panics_and_each_expands_an_item_to_items(options in options(), item in items()) {
        let (options, item): (TokenStream, TokenStream) = (options.parse().unwrap(), item.parse().unwrap());
        let is_item = syn::parse2::<syn::Item>(item.clone()).is_ok();
        let expansions = [
            controller::expand(options.clone(), item.clone()),
            controller::expand(quote!("/{a}"), item.clone()),
            component::expand(Macro::Service, options.clone(), item.clone()),
            component::expand(Macro::Guard, options.clone(), item.clone()),
            problem::expand(item.clone()),
            config::expand(options.clone(), item.clone()),
            entry::expand(Macro::Main, options, item),
        ];
        for expansion in expansions {
            prop_assert!(!is_item || syn::parse2::<syn::File>(expansion.clone()).is_ok(), "{expansion}");
        }
    }

    #[test]
    fn the_router_takes_each_accepted_path_and_binds_its_parameters_in_order(prefix in paths(), own in paths()) {
        let Ok(path) = Path::default().join_text(&prefix, true).unwrap_or_default().join_text(&own, false) else { return Ok(()) };
        let mut router = matchit::Router::new();
        router.insert(path.to_string(), ()).unwrap();
        let sent = path.0.iter().map(|segment| match segment {
            Segment::Literal(text) => format!("/{text}"),
            Segment::Parameter(name, suffix) => format!("/for-{name}{suffix}"),
            Segment::Rest(name) => format!("/for-{name}"),
        });
        let sent = if path.0.is_empty() { "/".to_owned() } else { sent.collect() };
        let bound: Vec<_> = router.at(&sent).unwrap().params.iter().map(|(_, value)| value.to_owned()).collect();
        prop_assert_eq!(bound, path.parameters().map(|(_, name)| format!("for-{name}")).collect::<Vec<_>>());
    }

    #[test]
    fn two_paths_clash_exactly_when_they_have_the_same_shape(first in paths(), second in paths()) {
        let parse = |text: &str| Path::default().join_text(text, false);
        let (Ok(Path(first)), Ok(Path(second))) = (parse(&first), parse(&second)) else { return Ok(()) };
        let is_alike = |pair: (&Segment, &Segment)| match pair {
            (Segment::Parameter(_, one), Segment::Parameter(_, other)) => one == other,
            (Segment::Rest(_), Segment::Rest(_)) => true,
            (first, second) => first == second,
        };
        let has_same_shape = first.len() == second.len() && first.iter().zip(&second).all(is_alike);
        prop_assert_eq!(claim_name("GET", &first, None) == claim_name("GET", &second, None), has_same_shape);
    }
}
