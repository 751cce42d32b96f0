//! Renders the Swagger UI page as one self-contained HTML document.

use std::io::{Cursor, read_to_string};

use utoipa_swagger_ui_vendored::SWAGGER_UI_VENDORED;
use zip::ZipArchive;

use super::OpenApi;
use crate::error::Result;

/// The script that starts Swagger UI. A proxy may serve the app under a path prefix that only the browser knows: the
/// part of the URL before the page's own path. The script fetches the document, and sends requests, under that prefix.
const START: &str = "
const here = location.pathname.replace(/\\/$/, ''), own = page.replace(/\\/$/, '');
const base = location.origin + (here.endsWith(own) ? here.slice(0, here.length - own.length) : '');
fetch(base + source)
  .then(response => response.ok ? response.json() : Promise.reject('status ' + response.status))
  .then(spec => SwaggerUIBundle({spec: {...spec, servers: [{url: base}]}, dom_id: '#api', validatorUrl: null}))
  .catch(cause => document.getElementById('api').textContent = 'The document did not load: ' + cause);
";

impl OpenApi {
    /// The page's path and its HTML, with the script and the style sheet inlined. `None` if no page was asked for.
    pub(crate) fn render_page(&self) -> Option<(&'static str, Result<String>)> {
        let render = || {
            let (style, script) = (vendored("swagger-ui.css")?, vendored("swagger-ui-bundle.js")?);
            let title = self.title.replace('&', "&amp;").replace('<', "&lt;");
            let paths =
                serde_json::to_string(&[self.page, Some(self.path)])?.replace('<', "\\u003c");
            // `</script` would end the script element early, and `<!--` could keep it from ending.
            let script = script.replace("</script", "<\\/script").replace("<!--", "\\x3c!--");
            Ok(format!(
                "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title>\
                 <meta name=\"viewport\" content=\"width=device-width\"><link rel=\"icon\" href=\"data:,\">\
                 <style>{style}</style><div id=\"api\"></div><script>{script}</script>\
                 <script>const [page, source] = {paths};{START}</script></html>"
            ))
        };
        self.page.map(|path| (path, render()))
    }
}

fn vendored(name: &str) -> Result<String> {
    let mut archive = ZipArchive::new(Cursor::new(SWAGGER_UI_VENDORED))?;
    let root = archive.by_index(0)?.name()?.into_owned();
    Ok(read_to_string(archive.by_name(&format!("{root}dist/{name}"))?)?)
}
