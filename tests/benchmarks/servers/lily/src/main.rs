//! Each app on Lily.

mod api;
mod bodies;
mod calls;
mod database;
mod features;
mod json;
mod serve;
mod service;
mod with_sqlx;

use lily::prelude::*;
use workload::launch::App;

#[lily::main]
async fn main() -> Result<()> {
    serve::serve(|builder, options| match options.app {
        App::Json => json::configure(builder),
        App::Api => api::configure(builder),
        App::Bodies => builder.group("bodies").files("/files", Folder::new(options.folder)),
        App::Middleware => features::middleware(builder),
        App::Scoped => builder.group("scoped"),
        App::Routes => panic!("lily-routes-server has this app"),
        App::Compression => builder.group("compression").middleware_value(Compression::new()),
        App::Jwt | App::Rs256 | App::Es256 => features::tokens(builder, &options).group("jwt"),
        App::ServiceSqlx => {
            service::configure(with_sqlx::configure(builder, options.backend.clone()), &options)
                .group("service-sqlx")
        }
        App::ServiceDeadpool => {
            service::configure(database::configure(builder, options.backend.clone()), &options)
                .group("service-postgres")
        }
        App::Scripts => json::configure(builder)
            .files("/files", Folder::new(options.folder))
            .middleware_value(Compression::new()),
        App::Database => database::configure(builder, options.backend),
        App::Sqlx => with_sqlx::configure(builder, options.backend),
        App::Upstream => calls::through_lily(builder, options.backend),
        App::Reqwest => calls::through_reqwest(builder, options.backend),
        App::Computing | App::Limited => builder.group("computing").health(),
        App::Logged => json::configure(builder).settings(|settings| settings.log.access = true),
        App::Traced => {
            json::configure(builder).settings(|settings| settings.otlp.endpoint = options.backend)
        }
    })
    .await
}
