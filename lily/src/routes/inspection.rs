//! An app's routes and services as text, for a reviewer.

use std::fmt;

use bytesize::ByteSize;

use super::RouteTable;
use super::table::PolicyEntry;
use crate::container::Graph;
use crate::pipeline::RouteInfo;
use crate::settings::Settings;

/// What an app would be if it were built. See [`AppBuilder::inspect`](crate::AppBuilder::inspect).
///
/// It displays as a Markdown table of the routes, which suits a file that is kept under review.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// Every route, in the order of the source.
    pub routes: Vec<InspectedRoute>,
    /// A Mermaid flowchart of the controllers, guards, middleware and services, with an arrow to each dependency.
    pub mermaid: String,
}

/// One route, with all that it inherits from its controller and the app.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InspectedRoute {
    /// Its method, path, action and timeout.
    pub route: RouteInfo,
    /// Whether the admin listener serves it.
    pub is_admin: bool,
    /// The guards in their order, such as `Jwt<User> (optional)` or `RequireRole (clerk)`.
    pub guards: Vec<String>,
    /// The middleware, outermost first.
    pub middleware: Vec<String>,
    /// Whether it has a CORS policy.
    pub has_cors: bool,
    /// The most bytes of a body that is read whole.
    pub body_limit: u64,
    /// The most bytes of a body that is streamed.
    pub upload_limit: u64,
}

impl RouteTable {
    /// `services` are the nodes that would be constructed.
    pub(crate) fn inspect(
        &self,
        graph: &Graph,
        services: &[usize],
        settings: &Settings,
    ) -> Inspection {
        let routes = self.routes.iter().map(|entry| {
            let names = |are_guards| {
                let policies =
                    entry.chain.policies.iter().filter(|it| it.guard.is_some() == are_guards);
                policies.map(|policy| policy.name()).collect()
            };
            InspectedRoute {
                route: entry.info.clone(),
                is_admin: entry.is_admin,
                guards: names(true),
                middleware: names(false),
                has_cors: entry.chain.cors.is_some(),
                body_limit: entry.body_limit.unwrap_or(settings.request.body_limit as u64),
                upload_limit: entry.body_limit.unwrap_or(settings.request.upload_limit),
            }
        });
        Inspection { routes: routes.collect(), mermaid: graph.mermaid(services, &self.consumers()) }
    }
}

impl PolicyEntry {
    fn name(&self) -> String {
        match self.guard_value().and_then(|guard| guard.summarize()) {
            Some(summary) => format!("{} ({summary})", self.key),
            None => self.key.to_string(),
        }
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code =
            |text: &str| format!("`{}`", text.replace('|', "\\|").replace(['`', '\n', '\r'], " "));
        writeln!(f, "| Route | Action | Guards | Middleware | Timeout | Body | Upload |")?;
        writeln!(f, "|---|---|---|---|---|---|---|")?;
        for inspected in &self.routes {
            let RouteInfo { method, path, action, timeout, .. } = &inspected.route;
            let guards: Vec<_> = inspected.guards.iter().map(|guard| code(guard)).collect();
            let cors = inspected.has_cors.then(|| "CORS".to_owned());
            let middleware = cors.into_iter().chain(inspected.middleware.iter().map(|it| code(it)));
            writeln!(
                f,
                "| `{method} {path}`{} | {} | {} | {} | {} | {} | {} |",
                if inspected.is_admin { " (admin)" } else { "" },
                code(action),
                if guards.is_empty() { "**none**".to_owned() } else { guards.join(", ") },
                middleware.collect::<Vec<_>>().join(", "),
                humantime::format_duration(*timeout),
                ByteSize(inspected.body_limit),
                ByteSize(inspected.upload_limit),
            )?;
        }
        Ok(())
    }
}
