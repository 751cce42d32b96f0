//! Serves the OpenAPI document, or writes it to a file.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};

use super::AppBuilder;
use crate::container::check_group;
use crate::error::{BuildError, Error, Mistakes, Result};
use crate::openapi::OpenApi;
use crate::pipeline::{Handler, MountKind};
use crate::routes::{AppDeclaration, Mount, RouteTable, Side};
use crate::settings::{Settings, Sources};
use crate::web::request::Request;
use crate::web::response::Response;

const OFFLINE: &str = "default-src 'self' data: blob:; script-src 'unsafe-inline'; \
                       style-src 'unsafe-inline'; frame-ancestors 'none'";

/// A handler with a fixed body. The body is set late, since the document can only be written once all routes are known.
struct Page {
    name: &'static str,
    media_type: &'static str,
    is_public: bool,
    text: Text,
}

type Text = Arc<OnceLock<Result<Bytes>>>;

/// The OpenAPI route of an app that is being built: mounted first, and given its text later by `write`.
pub(super) struct Served(OpenApi, Text);

impl AppBuilder {
    /// Serves the app's OpenAPI document, behind the app's guards unless it is [public](OpenApi::public). The build
    /// fails if a type cannot be described, or has a validation rule that nothing checks. Needs the `openapi` feature.
    pub fn openapi(mut self, api: OpenApi) -> Self {
        self.openapi = Some(api);
        self
    }

    /// Like [`map_errors`](Self::map_errors), for an error body that is always a `T` in JSON. The status and the headers
    /// stay, and the OpenAPI document states `T` for every error. Needs the `openapi` feature.
    ///
    /// An error's `Display` holds its private cause, so send only its `message` and `fields`.
    pub fn map_errors_to<T: serde::Serialize + schemars::JsonSchema>(
        self,
        shape: impl Fn(&Error, &Request) -> T + Send + Sync + 'static,
    ) -> Self {
        let mut builder = self.map_errors(move |error, request, problem| {
            // A panic here is logged, and the problem is sent.
            let body = serde_json::to_vec(&shape(error, request))
                .expect("the error's body cannot be written as JSON");
            let mut response = problem.map(|_| body.into());
            response
                .headers_mut()
                .insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
            response
        });
        builder.routes.error_schema = Some(|operation| operation.output_schema::<T>());
        builder
    }

    /// Writes the OpenAPI document to `file`, in place of building the app. It reads no configuration and
    /// constructs no service. Needs the `openapi` feature.
    ///
    /// # Errors
    /// Fails if the routes have mistakes, if the document cannot be generated, or if the file cannot be written.
    ///
    /// # Panics
    /// Panics outside a tokio runtime.
    ///
    /// # Cancel safety
    /// Cancel safe. All the work, including the blocking write, happens in the first poll.
    pub async fn write_openapi(
        self,
        api: OpenApi,
        file: impl AsRef<Path>,
    ) -> Result<(), BuildError> {
        let (mut mistakes, mut settings) = (Mistakes::default(), Settings::default());
        // The admin listener's routes are not in the document, so its address does not matter.
        settings.server.admin_address = "unused".to_owned();
        let group = self.services.group.clone();
        check_group(group.as_deref(), &mut mistakes);
        let container = self.services.assemble(Sources::default(), &settings, &mut mistakes);
        let graph = &container.instances().graph;
        let table =
            RouteTable::collect(graph, group.as_deref(), self.routes, &settings, &mut mistakes);
        mistakes.check()?;
        let (text, file) = (table.describe(&api)?, file.as_ref());
        if let Err(error) = std::fs::write(file, text) {
            mistakes.add(format!("cannot write {}: {error}", file.display()));
        }
        mistakes.check()
    }
}

impl Served {
    pub(super) fn mount(api: OpenApi, routes: &mut AppDeclaration) -> Self {
        let mut mount = |path, name, media_type, text| {
            let page = Page { name, media_type, is_public: api.is_public, text };
            routes.mounts.push(Mount::new(path, api.location, page).on(Side::AdminIfAny));
        };
        let document = Arc::default();
        mount(api.path, "the OpenAPI document", "application/json", Arc::clone(&document));
        #[cfg(feature = "openapi-ui")]
        if let Some((path, html)) = api.render_page() {
            let text = Arc::new(html.map(Bytes::from).into());
            mount(path, "the OpenAPI page", "text/html; charset=utf-8", text);
        }
        Self(api, document)
    }

    pub(super) fn write(self, table: &RouteTable) -> Result<(), BuildError> {
        let text = table.describe(&self.0)?;
        self.1.get_or_init(|| Ok(text.into()));
        Ok(())
    }
}

impl Handler for Page {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn kind(&self) -> MountKind {
        MountKind::Page { is_public: self.is_public }
    }

    fn check(&self) -> Result<()> {
        self.text
            .get()
            .and_then(|text| text.as_ref().err())
            .map_or(Ok(()), |error| Err(error.to_string().into()))
    }

    async fn handle(&self, _: &mut Request) -> Result<Response> {
        let text = self.text.get().and_then(|text| text.as_ref().ok()).cloned().unwrap_or_default();
        let response = http::Response::builder().header(CONTENT_TYPE, self.media_type);
        Ok(response.header(CONTENT_SECURITY_POLICY, OFFLINE).body(text.into())?)
    }
}
