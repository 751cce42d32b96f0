//! `OpenApi`: the document's title and version, and where and to whom it is served.

use crate::error::Location;

/// The settings of the OpenAPI document as a whole. See [`AppBuilder::openapi`](crate::AppBuilder::openapi).
///
/// ```
/// use lily::openapi::OpenApi;
///
/// let api = OpenApi::new("Orders", "1.0").description("Takes orders.");
/// let builder = lily::AppBuilder::from_config().openapi(api);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct OpenApi {
    pub(super) title: String,
    pub(super) version: String,
    pub(super) description: Option<String>,
    pub(crate) path: &'static str,
    #[cfg(feature = "openapi-ui")]
    pub(super) page: Option<&'static str>,
    pub(crate) is_public: bool,
    pub(crate) location: Location,
}

impl OpenApi {
    /// Describes an API with this title. `version` is the version of your API, not of OpenAPI.
    #[track_caller]
    pub fn new(title: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            version: version.into(),
            description: None,
            path: "/openapi.json",
            #[cfg(feature = "openapi-ui")]
            page: None,
            is_public: false,
            location: Location::here(),
        }
    }

    /// Adds an introduction, in Markdown.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.description = Some(text.into());
        self
    }

    /// Serves the document at `path` instead of `/openapi.json`.
    pub fn at(mut self, path: &'static str) -> Self {
        self.path = path;
        self
    }

    /// Serves the document and its Swagger UI page to anyone. By default the app's guards apply to both.
    pub fn public(mut self) -> Self {
        self.is_public = true;
        self
    }

    /// Also serves Swagger UI at `path`. The page loads nothing from other hosts. Needs the `openapi-ui` feature.
    #[cfg(feature = "openapi-ui")]
    pub fn page(mut self, path: &'static str) -> Self {
        self.page = Some(path);
        self
    }
}
