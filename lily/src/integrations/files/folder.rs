//! Serves a folder of static files under a path prefix.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, ALLOW, CACHE_CONTROL};
use http::{HeaderValue, Method, StatusCode, Uri};
use lily::integration::{Handler, MountKind};
use lily::{Error, IntoResponse, Redirect, Request, Response, Result};
use percent_encoding::percent_decode_str;

use super::memory::{Memory, Seen};
use super::send::{FileRequest, io_error, no_such_file, run_blocking};
use crate::support::syntax::{items, media_type};

const INDEX: &str = "index.html";

/// A folder of static files, for [`AppBuilder::files`](lily::AppBuilder::files), with ranges and conditional requests.
///
/// Nothing outside it is served, and nothing whose name starts with a dot, through a symlink either.
/// A subfolder gives its `index.html`, and is never listed.
///
/// ```no_run
/// use lily::prelude::*;
///
/// let builder = AppBuilder::from_config().files("/", Folder::new("dist").fallback("index.html"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Folder {
    root: PathBuf,
    fallback: Option<PathBuf>,
    max_age: Option<Duration>,
    is_public: bool,
}

impl Folder {
    /// The files under `root`. By default browsers may cache them, but must revalidate on each use.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), fallback: None, max_age: None, is_public: false }
    }

    /// Sends this file of the folder when a browser navigates to a path that has none, as a single-page app
    /// needs. A missing script or API call still gets 404.
    pub fn fallback(mut self, file: impl Into<PathBuf>) -> Self {
        self.fallback = Some(file.into());
        self
    }

    /// Lets browsers use cached files for this long without revalidating. HTML is still revalidated each time. Shared
    /// caches may not store the files, since a guard may protect the folder.
    pub fn max_age(mut self, max_age: Duration) -> Self {
        self.max_age = Some(max_age);
        self
    }

    /// Serves the files to anyone: the app's guards do not run.
    pub fn public(mut self) -> Self {
        self.is_public = true;
        self
    }

    fn check(&self) -> Result<(), String> {
        if !self.root.is_dir() {
            return Err(format!("`{}` is not a folder", self.root.display()));
        }
        match &self.fallback {
            Some(file) if !self.locate(file).is_ok_and(|path| path.is_file()) => Err(format!(
                "the fallback `{}` is not a file in `{}`",
                file.display(),
                self.root.display()
            )),
            _ => Ok(()),
        }
    }

    /// The canonical path of `relative`. 404 if it is missing, outside the root, or has a part that starts with a dot.
    fn locate(&self, relative: &Path) -> Result<PathBuf> {
        let is_visible = |path: &Path| {
            path.components().all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")))
        };
        if !is_visible(relative) {
            return Err(no_such_file());
        }
        // Resolve the root on every request too, since a deployment may swap it through a symlink.
        let root = self.root.canonicalize()?;
        let real = root.join(relative).canonicalize().map_err(io_error)?;
        if real.strip_prefix(&root).is_ok_and(is_visible) { Ok(real) } else { Err(no_such_file()) }
    }

    fn answer(
        &self,
        asked: &FileRequest,
        below: &str,
        uri: &Uri,
        memory: &Memory,
    ) -> Result<Response> {
        let mut relative = decode(below)?;
        let mut found = self.locate(&relative);
        if found.as_ref().is_ok_and(|path| path.is_dir()) {
            relative.push(INDEX);
            found = self.locate(&relative);
            if found.is_ok() && !uri.path().ends_with('/') {
                // The page's relative links need the slash. The target is relative too, so it names no host.
                let (name, query) =
                    (uri.path().rsplit('/').next().unwrap_or_default(), uri.query());
                return Redirect::temporary(format!(
                    "./{name}/{}",
                    query.map(|query| format!("?{query}")).unwrap_or_default()
                ))
                .into_response();
            }
        }
        let wants_page = || items(&asked.headers, ACCEPT).any(|kind| kind.contains("text/html"));
        let is_missing = found.as_ref().is_err_and(|error| error.status() == StatusCode::NOT_FOUND);
        let seen = found.is_ok().then(|| Seen::of(&self.root, &relative)).flatten();
        if seen.is_some() {
            // Again, so that what is read is no older than what was seen.
            found = self.locate(&relative);
        }
        if let Some(fallback) = self.fallback.as_ref().filter(|_| is_missing && wants_page()) {
            (found, relative) = (self.locate(fallback), fallback.clone());
        }
        let mut response = asked.send(&found?, &relative)?;
        let is_page = media_type(response.headers()).contains("html");
        let caching = match self.max_age.filter(|_| !is_page) {
            Some(max_age) => format!("private, max-age={}", max_age.as_secs()).try_into()?,
            None => HeaderValue::from_static("no-cache"),
        };
        response.headers_mut().insert(CACHE_CONTROL, caching);
        seen.into_iter().for_each(|seen| memory.keep(below, seen, &response));
        Ok(response)
    }
}

/// Splits the path before percent-decoding it, as the router does, so that a policy and the folder see the same path.
fn decode(below: &str) -> Result<PathBuf> {
    let segments = below.strip_prefix('/').unwrap_or(below).split_terminator('/');
    segments
        .map(|segment| percent_decode_str(segment).decode_utf8().ok())
        .map(|name| name.filter(|name| !matches!(&**name, "" | ".") && !name.contains(['/', '\\'])))
        .map(|name| name.map(String::from).ok_or_else(no_such_file))
        .collect()
}

/// A folder as a handler. It is shared with the threads that read it.
pub(crate) struct Files(Arc<Folder>, Arc<Memory>);

impl Files {
    pub(crate) fn new(folder: Folder) -> Self {
        Self(Arc::new(folder), Arc::new(Memory::new()))
    }
}

impl Handler for Files {
    fn name(&self) -> String {
        format!("the folder {}", self.0.root.display())
    }

    fn kind(&self) -> MountKind {
        MountKind::Folder { has_fallback: self.0.fallback.is_some(), is_public: self.0.is_public }
    }

    fn check(&self) -> Result<()> {
        self.0.check().map_err(Error::internal)
    }

    async fn handle(&self, request: &mut Request) -> Result<Response> {
        if let Some(response) = self.1.answer(request) {
            return Ok(response);
        }
        let memory = Arc::clone(&self.1);
        let (folder, below) = (Arc::clone(&self.0), request.path_below_mount().to_owned());
        let (uri, is_read) =
            (request.uri().clone(), matches!(*request.method(), Method::GET | Method::HEAD));
        let response =
            run_blocking(request, move |asked| folder.answer(asked, &below, &uri, &memory)).await?;
        let refusal = || {
            Error::new(StatusCode::METHOD_NOT_ALLOWED, "A file can only be read.")
                .with_header(ALLOW, HeaderValue::from_static("GET, HEAD"))
        };
        if is_read { Ok(response) } else { Err(refusal()) }
    }
}
