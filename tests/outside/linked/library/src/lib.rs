//! Nothing here is public, so only its registration can keep it in the program.

mod shelf {
    use web::prelude::*;

    #[service(crate = web)]
    pub(crate) struct Shelf;

    impl ServiceTrait for Shelf {}
}

mod books {
    use web::prelude::*;

    #[controller(crate = web)]
    struct Books;

    #[controller("/books", crate = web)]
    impl Books {
        #[get("/{id}")]
        async fn find(&self, _id: u64) {}
    }

    #[controller(crate = web)]
    struct Stock;

    #[controller("/stock", group = "clash", crate = web)]
    impl Stock {
        #[get("/{id}")]
        async fn find(&self, _id: u64) {}
    }
}
