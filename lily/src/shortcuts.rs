//! The builder's methods that stand for an integration. Only the crate that defines a type can give it methods, so
//! they are here, and each is one call that any crate could make.

#[cfg(feature = "files")]
impl crate::AppBuilder {
    /// Serves a folder under `prefix`, behind the app's middleware and guards, with `request.file_timeout` as
    /// its deadline. A path that has an action is left to it. Needs the `files` feature.
    #[track_caller]
    pub fn files(self, prefix: &'static str, folder: crate::Folder) -> Self {
        self.handler(prefix, crate::integrations::files::Files::new(folder))
    }
}

#[cfg(feature = "tower")]
impl crate::AppBuilder {
    /// Wraps the app in a tower layer, which takes its place among the app's middleware.
    ///
    /// The route is found before it runs, so changing the target has no effect. It may call the app once for each
    /// request, so it cannot retry. Needs the `tower` feature.
    #[track_caller]
    pub fn layer<L: tower_layer::Layer<crate::Inner, Service: crate::HttpService>>(
        self,
        layer: L,
    ) -> Self {
        self.middleware_value(crate::integrations::tower::Layered(layer.layer(crate::Inner)))
    }

    /// Gives every request under `prefix` that no action takes to a tower service, such as an axum `Router`,
    /// with the prefix taken off its path. At `"/"`, routes can move over to Lily one by one.
    ///
    /// It runs behind the app's middleware and guards, within the deadline and `request.upload_limit`, and finds
    /// the request's `ExecutionCancellation`, its `Locals` and the peer's `SocketAddr` among the extensions. It may
    /// upgrade the connection and send trailers, so it may be a gRPC server, under its full name or at `"/"`.
    /// [`Mounted`](crate::Mounted) has more options. Needs the `tower` feature.
    #[track_caller]
    pub fn mount<S: crate::HttpService>(self, prefix: &'static str, service: S) -> Self {
        self.handler(prefix, crate::Mounted::new(service))
    }
}

#[cfg(feature = "schedule")]
macro_rules! schedule_on {
    ($($builder:ty),*) => {$(
        impl $builder {
            /// Runs the service `J` on a [schedule](crate::schedule), while the app serves. Needs the `schedule` feature.
            #[track_caller]
            pub fn schedule<J: crate::schedule::ScheduledJob>(
                self,
                schedule: crate::schedule::Schedule<impl crate::schedule::Coordinator>,
            ) -> Self {
                #[track_caller]
                fn add<J: crate::schedule::ScheduledJob, C: crate::schedule::Coordinator>(
                    builder: $builder,
                    schedule: crate::schedule::Schedule<C>,
                ) -> $builder {
                    use crate::integrations::schedule::runner::{Names, Plan, Scheduler};

                    let names = Names::with(builder.supplied(), &schedule);
                    let plan = Plan::<J>::new(schedule, builder.supplied());
                    builder.instance(names).instance(plan).service::<Scheduler<J, C>>()
                }
                add::<J, _>(self, schedule)
            }
        }
    )*};
}

#[cfg(feature = "schedule")]
schedule_on!(crate::AppBuilder, crate::ContainerBuilder);

#[cfg(all(feature = "sqlx", feature = "testing"))]
impl crate::AppBuilder {
    /// Gives this app a new database of its own in place of the one in `[sqlx]`. It is migrated at `build()`, and removed
    /// when the app is dropped. See [`SqlxConfig::for_test`](crate::sqlx::SqlxConfig::for_test).
    ///
    /// # Errors
    /// If `[sqlx]` is missing or wrong, if the database cannot be created, or if tokio's clock is paused.
    ///
    /// # Cancel safety
    /// Dropping the future may leave the database behind.
    pub async fn test_database<DB: crate::sqlx::Database>(self) -> crate::Result<Self> {
        let mut config = self.config::<crate::sqlx::SqlxConfig>()?.for_test::<DB>().await?;
        config.migrate = Some(true);
        Ok(self.instance(std::sync::Arc::new(config)))
    }
}
