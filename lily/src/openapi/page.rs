use std::io::{Cursor, read_to_string};

use utoipa_swagger_ui_vendored::SWAGGER_UI_VENDORED;
use zip::ZipArchive;

use super::OpenApi;
use crate::error::Result;

impl OpenApi {
    /// The path and the HTML of the page, which holds its script and its style.
    pub(crate) fn render_page(&self) -> Option<(&'static str, Result<String>)> {
        let render = || {
            let (style, script) = (vendored("swagger-ui.css")?, vendored("swagger-ui-bundle.js")?);
            let title = self.title.replace('&', "&amp;").replace('<', "&lt;");
            let path = serde_json::to_string(self.path)?.replace('<', "\\u003c");
            // Either would end the element early, or keep it from ending.
            let script = script.replace("</script", "<\\/script").replace("<!--", "\\x3c!--");
            Ok(format!(
                "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title>\
                 <meta name=\"viewport\" content=\"width=device-width\"><link rel=\"icon\" href=\"data:,\">\
                 <style>{style}</style><div id=\"api\"></div><script>{script}</script>\
                 <script>SwaggerUIBundle({{url:{path},dom_id:'#api',validatorUrl:null}})</script></html>"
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
