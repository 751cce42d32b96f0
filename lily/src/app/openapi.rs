//! Serves the OpenAPI document, or writes it to a file.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};

use super::AppBuilder;
use crate::container::{Instance, check_group};
use crate::error::{BuildError, Mistakes, Result};
use crate::openapi::OpenApi;
use crate::pipeline::{AppPolicies, Blueprint, Mount, MountKind};
use crate::settings::{Settings, Sources};
use crate::support::sync::BoxFuture;
use crate::web::request::Request;
use crate::web::response::Response;

const OFFLINE: &str = "default-src 'self' data: blob:; script-src 'unsafe-inline'; \
                       style-src 'unsafe-inline'; frame-ancestors 'none'";

/// A response that never changes. The document's text is known only after its route is planned.
pub(super) struct Page {
    media_type: &'static str,
    text: OnceLock<Bytes>,
}

/// The document of an app that is being built.
pub(super) struct Served(OpenApi, Arc<Page>);

impl AppBuilder {
    /// Serves the app's OpenAPI document, behind the app's guards unless it is [public](OpenApi::public). The
    /// build fails if a type cannot be described, or has a rule that nothing checks. Needs the `openapi` feature.
    pub fn openapi(mut self, api: OpenApi) -> Self {
        self.openapi = Some(api);
        self
    }

    /// Writes the OpenAPI document to `file`, in place of building the app. It reads no configuration and
    /// constructs no service. Needs the `openapi` feature.
    pub async fn write_openapi(
        self,
        api: OpenApi,
        file: impl AsRef<Path>,
    ) -> Result<(), BuildError> {
        let (mut mistakes, settings) = (Mistakes::default(), Settings::default());
        let group = self.services.group.clone();
        check_group(group.as_deref(), &mut mistakes);
        let container = self.services.assemble(Sources::default(), &settings, &mut mistakes);
        let mut blueprint = Blueprint::new(
            container.store(),
            group.as_deref(),
            self.policies,
            &settings,
            &mut mistakes,
        );
        mistakes.check()?;
        let (text, file) = (blueprint.describe(&api)?, file.as_ref());
        if let Err(error) = std::fs::write(file, text) {
            mistakes.add(format!("cannot write {}: {error}", file.display()));
        }
        mistakes.check()
    }
}

impl Served {
    pub(super) fn mount(api: OpenApi, policies: &mut AppPolicies) -> Self {
        let mut mount = |prefix, name: &str, page: Result<Arc<Page>>| {
            let target =
                page.map(|page| (page as Instance, serve as _)).map_err(|error| error.to_string());
            let (name, location) = (name.to_owned(), api.location);
            let kind = MountKind::Page { is_public: api.is_public };
            policies.mounts.push(Mount { prefix, name, location, kind, target });
        };
        let document = Arc::new(Page { media_type: "application/json", text: OnceLock::new() });
        mount(api.path, "the OpenAPI document", Ok(Arc::clone(&document)));
        #[cfg(feature = "openapi-ui")]
        if let Some((path, html)) = api.render_page() {
            let media_type = "text/html; charset=utf-8";
            let page =
                html.map(|html| Arc::new(Page { media_type, text: Bytes::from(html).into() }));
            mount(path, "the OpenAPI page", page);
        }
        Self(api, document)
    }

    pub(super) fn write(self, blueprint: &mut Blueprint) -> Result<(), BuildError> {
        let text = blueprint.describe(&self.0)?;
        self.1.text.get_or_init(|| text.into());
        Ok(())
    }
}

fn serve<'a>(page: &'a Instance, _: &'a mut Request) -> BoxFuture<'a, Result<Response>> {
    let Page { media_type, text } = page.downcast_ref().expect("it was mounted with one");
    let response = http::Response::builder()
        .header(CONTENT_TYPE, *media_type)
        .header(CONTENT_SECURITY_POLICY, OFFLINE)
        .body(text.get().cloned().unwrap_or_default().into());
    Box::pin(async { Ok(response?) })
}
