#![deny(warnings)]

use lily::prelude::*;

#[guard]
struct Open;

impl Guard for Open {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}

macro_rules! resource {
    ($name:ident, $prefix:literal, $id:ty, $request:ty, $guard:path, $timeout:expr) => {
        #[controller]
        struct $name;

        #[controller($prefix)]
        #[guard($guard)]
        #[timeout($timeout)]
        impl $name {
            #[get("/{id}")]
            async fn find(&self, id: $id, request: $request) -> Json<($id, String)> {
                Json((id, request.method().to_string()))
            }
        }
    };
}

resource!(Books, "/books", u64, &Request, Open, "1s");
resource!(Pens, "/pens", String, &Request, self::Open, "2s");

#[lily::main]
async fn main() -> lily::Result<()> {
    let app = lily::AppBuilder::from_config().tls_disabled().build().await?;
    let routes: Vec<_> = app.routes().iter().map(ToString::to_string).collect();
    assert_eq!(routes, ["GET /books/{id} -> Books::find", "GET /pens/{id} -> Pens::find"]);
    app.close().await?;
    Ok(())
}
