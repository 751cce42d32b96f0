//! Who is posting. A real service would check a password here.

use lily::CookieKey;
use lily::prelude::*;

#[validated]
#[derive(serde::Deserialize)]
pub(crate) struct Author {
    #[garde(length(min = 1, max = 40))]
    pub(crate) name: String,
}

#[guard(sets = Author)]
pub(crate) struct SignedIn {
    key: Arc<CookieKey>,
}

impl Guard for SignedIn {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        let name = request.cookies()?.signed(&self.key).get("author");
        let name = name.ok_or_else(|| Error::unauthorized("Sign in first."))?;
        request.local_mut().insert(Author { name });
        Ok(())
    }
}

#[controller]
struct Session;

#[controller("/session")]
impl Session {
    #[post("/")]
    async fn sign_in(&self, cookies: SignedCookies, Form(author): Form<Author>) {
        cookies.set(("author", author.name));
    }

    #[delete("/")]
    async fn sign_out(&self, cookies: SignedCookies) {
        cookies.remove("author");
    }
}
