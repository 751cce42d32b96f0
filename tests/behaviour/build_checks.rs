use lily::prelude::*;
use lily_tests::{Journal, app, journaled, logged};

/// Items that exist to be checked, and are never constructed.
#[expect(dead_code)]
mod mistakes {
    use super::*;

    pub(super) struct Unregistered;
    pub(super) struct User;
    pub(super) trait Store: Send + Sync {}

    struct Canary;

    #[service(group = "mistakes")]
    impl Canary {
        fn new(journal: Arc<Journal>) -> Self {
            journal.record("constructed");
            Self
        }
    }

    #[service]
    struct Repository {
        database: Arc<Unregistered>, // missing
    }

    #[service(group = "mistakes")]
    struct Chicken(Arc<Egg>); // cycle

    #[service(group = "mistakes")]
    struct Egg(Arc<Chicken>);

    #[service(provides = dyn Store, group = "mistakes")]
    struct Disk;
    impl Store for Disk {}

    #[service(provides = dyn Store, group = "mistakes")]
    struct Cloud;
    impl Store for Cloud {}

    #[service(scoped)]
    pub(super) struct Session {
        user: Local<User>, // unset
    }

    #[service(transient)]
    struct Helper(Arc<Session>);

    #[service(group = "mistakes")]
    struct Cache {
        helper: Arc<Helper>,           // captive
        signal: ExecutionCancellation, // contextual
    }

    #[service(group = "mistakes elsewhere")]
    struct Foreign;

    #[controller]
    struct Shop {
        repository: Arc<Repository>,
        store: Arc<dyn Store>, // ambiguous
        foreign: Arc<Foreign>, // other group
    }

    #[controller("/shop", group = "mistakes")]
    impl Shop {
        #[get("/me")]
        async fn me(&self, _: Service<Session>) {}

        #[get("/{id}")]
        async fn find(&self, _id: u64) {}

        #[get("/{*rest}")] // overlap
        async fn rest(&self, _rest: String) {}
    }
}

/// The place of the line in this file that ends in `// comment`.
fn place(comment: &str) -> String {
    let line = include_str!("build_checks.rs")
        .lines()
        .position(|line| line.ends_with(&format!("// {comment}")));
    format!("--> {}:{}", file!(), line.unwrap() + 1)
}

#[tokio::test]
async fn one_error_lists_every_mistake_with_its_place_before_any_constructor_runs() {
    let (builder, journal) = journaled("mistakes");
    let error = builder.build().await.unwrap_err();
    let text = error.to_string();
    let expected = [
        ("needed by Shop -> Repository -> Unregistered", "missing"),
        ("depend on each other: Chicken -> Egg -> Chicken", "cycle"),
        ("`Shop` asks for one `dyn Store`, but several services provide it: `Disk`", "ambiguous"),
        ("belongs to one request: Cache -> Helper -> Session", "captive"),
        ("belongs to one request: Cache -> ExecutionCancellation", "contextual"),
        ("`GET /shop/me -> Shop::me` needs a `Local<User>`", "unset"),
        ("it is in the group \"mistakes elsewhere\"", "other group"),
        ("cannot be told apart from `GET /shop/{id} -> Shop::find`", "overlap"),
    ];
    for (message, comment) in expected {
        let (_, after) =
            text.split_once(message).unwrap_or_else(|| panic!("no {message:?} in {text}"));
        let first_place = after.lines().map(str::trim).find(|line| line.starts_with("-->"));
        assert_eq!(first_place.unwrap(), place(comment), "{message}");
    }
    assert_eq!(text.matches("-->").count(), expected.len(), "{text}");
    assert_eq!(format!("{error:?}"), text);
    assert!(journal.events().is_empty());
}

async fn failure(builder: AppBuilder) -> String {
    builder.build().await.unwrap_err().to_string()
}

#[tokio::test]
async fn an_instance_that_feeds_nothing_fails_the_build() {
    let error = failure(app("routing").instance(Arc::new(mistakes::Unregistered))).await;
    assert!(error.contains("nothing needs this instance of `Unregistered`"), "{error}");
    assert!(error.contains(&format!("--> {}:", file!())), "{error}");
    let error = failure(app("routing").replace(|| Arc::new(mistakes::Unregistered))).await;
    assert!(error.contains("none can be replaced"), "{error}");
}

#[service(scoped)]
struct PerRequest;

#[tokio::test]
async fn an_instance_cannot_stand_for_a_scoped_service() {
    let error = failure(app("routing").instance(Arc::new(PerRequest))).await;
    assert!(error.contains("`PerRequest` is scoped"), "{error}");
}

#[tokio::test]
async fn an_unknown_group_fails_the_build() {
    let error = failure(app("routnig")).await;
    assert!(
        error.contains("nothing is in the group \"routnig\"") && error.contains("\"routing\""),
        "{error}"
    );
    assert!(Container::builder().group("routnig").build().await.is_err());
}

#[tokio::test]
async fn an_app_with_nothing_to_serve_explains_linking() {
    let error = failure(app("mistakes elsewhere")).await;
    assert!(
        error.contains("nothing to serve") && error.contains("use that_crate as _;"),
        "{error}"
    );
}

trait Unasked: Send + Sync {}

#[service(provides = dyn Unasked, group = "two providers")]
struct First;
impl Unasked for First {}

#[service(provides = dyn Unasked, group = "two providers")]
struct Second;
impl Unasked for Second {}

#[guard(group = "two providers")]
struct Forgotten;

impl Guard for Forgotten {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn two_providers_need_someone_who_asks_for_all() {
    let error = failure(app("two providers")).await;
    assert!(error.contains("nothing asks for every `dyn Unasked`"), "{error}");
}

#[tokio::test]
async fn a_guard_that_is_on_no_route_is_pointed_out() {
    failure(app("two providers")).await;
    assert!(logged("`Forgotten`")[0].contains("is on no route"));
}
