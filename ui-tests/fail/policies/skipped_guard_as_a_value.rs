use lily::prelude::*;

#[controller]
struct Notes;

#[controller("/notes")]
impl Notes {
    #[get("/")]
    #[skip_guard(RequireRole::new("clerk"))]
    async fn list(&self) {}
}

fn main() {}
