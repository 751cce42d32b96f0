#![forbid(unsafe_code)]
#![deny(warnings, missing_docs)]
//! Names that the generated code uses too, all taken by the user.

mod shadowed {
    #![no_implicit_prelude]
    #![allow(dead_code)]

    type Result = ();
    struct Error;
    struct Option;
    struct Vec;
    struct Box;
    struct Arc;
    struct Ok;
    struct Some;
    struct None;
    struct Default;
    mod lily {}
    mod std {}
    mod core {}

    fn component() -> u8 {
        1
    }

    fn action() -> Level {
        Level
    }

    fn actions() -> Level {
        Level
    }

    struct Level;

    impl ::lily::Guard for Level {
        async fn can_activate(&self, _: &mut ::lily::Request, _: ::lily::ExecutionCancellation) -> ::lily::Result<()> {
            ::std::result::Result::Ok(())
        }
    }

    #[::lily::service(scoped)]
    struct Basket {
        #[init]
        lines: u8,
        #[init(component())]
        arguments: u8,
    }

    #[::lily::controller]
    struct Shop;

    #[::lily::controller("/")]
    #[guard(actions())]
    impl Shop {
        #[post("/{request}")]
        #[guard(action())]
        async fn add(&self, request: u8, controller: ::lily::Service<Basket>, _body: ::lily::Bytes) -> ::lily::Json<u8> {
            ::lily::Json(request + controller.lines)
        }
    }
}

#[lily::main]
async fn main() -> lily::Result<()> {
    let app = lily::AppBuilder::from_config().tls_disabled().build().await?;
    let routes: Vec<_> = app.routes().iter().map(ToString::to_string).collect();
    assert_eq!(routes, ["POST /{request} -> Shop::add"]);
    app.close().await?;
    Ok(())
}
