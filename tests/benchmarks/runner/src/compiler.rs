//! Generated programs, built as their authors would while developing.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;

use crate::table::{Table, number, sampled};
use crate::tools;

const LILY: &str = concat!("lily = { path = '", env!("CARGO_MANIFEST_DIR"), "/../../../lily' }\n");
const AXUM: &str = "axum = { version = '0.8', features = ['http2'] }
tokio = { version = '1', features = ['macros', 'rt-multi-thread', 'signal'] }
tokio-rustls = '0.26'
tower-http = { version = '0.7', features = ['catch-panic', 'cors', 'timeout', 'trace'] }
tracing-subscriber = '0.3'\n";
const SERDE: &str = "serde = { version = '1', features = ['derive'] }\n";
const ITEM: &str =
    "#[derive(serde::Deserialize, serde::Serialize)] pub struct Item { id: u64, name: String }";

/// Writes an app with so many modules, as it stands after so many edits.
type Source = fn(usize, usize) -> String;

struct Project(PathBuf);

impl Project {
    fn new(name: &str, dependencies: &str) -> Result<Self> {
        let project = Self(tools::folder(&format!("projects/{name}"))?);
        fs::create_dir_all(project.0.join("src"))?;
        let manifest = format!(
            "[package]\nname = 'app'\nedition = '2024'\n[workspace]\n[dependencies]\n{dependencies}"
        );
        fs::write(project.0.join("Cargo.toml"), manifest)?;
        Ok(project)
    }

    fn cargo(&self, source: &str, arguments: &[&str]) -> Result<String> {
        fs::write(self.0.join("src/main.rs"), source)?;
        tools::output(
            Command::new("cargo")
                .args(arguments)
                .current_dir(&self.0)
                .env_remove("CARGO_TARGET_DIR"),
        )
    }

    fn seconds_to_build(&self, source: &str) -> Result<f64> {
        let began = Instant::now();
        self.cargo(source, &["build", "--offline"])?;
        Ok(began.elapsed().as_secs_f64())
    }
}

pub fn compile_times() -> Result<Table> {
    let mut table = Table::new(
        "Debug builds",
        &["Side", "Smallest app, cold, s", "300 actions, after one edit, s"],
    );
    let sides: [(_, _, Source); 2] = [("lily", LILY, lily_app), ("axum", AXUM, axum_app)];
    for (name, dependencies, app) in sides {
        eprintln!("compiling {name}");
        let project = Project::new(name, dependencies)?;
        project.cargo(&app(0, 0), &["clean"])?;
        project.cargo(&app(0, 0), &["fetch"])?;
        let cold = project.seconds_to_build(&app(0, 0))?;
        let project = Project::new(name, &[dependencies, SERDE].concat())?;
        project.cargo(&app(30, 0), &["build"])?;
        let edits = (1..=5).map(|edit| project.seconds_to_build(&app(30, edit)));
        table.add(name, [number(cold), sampled(&edits.collect::<Result<Vec<_>>>()?)]);
    }
    Ok(table)
}

/// The body of an action. Only the first of all changes with `edit`.
fn body(module: usize, action: usize, edit: usize) -> String {
    format!(
        "{{ Json(Item {{ id: id + {}, ..item }}) }}",
        if module + action == 0 { edit } else { 0 }
    )
}

/// Ten actions in each module.
fn lily_app(modules: usize, edit: usize) -> String {
    let module = |m| {
        let action = |a| {
            format!(
                "#[post(\"/a{a}/{{id}}\")] async fn a{a}(&self, id: u64, Json(item): Json<Item>) -> Json<Item> {}\n",
                body(m, a, edit)
            )
        };
        let actions: String = (0..10).map(action).collect();
        format!(
            "mod m{m} {{ use lily::prelude::*; {ITEM}\n#[controller] struct C; #[controller(\"/m{m}\")] impl C {{\n{actions}}} }}\n"
        )
    };
    (0..modules).map(module).collect::<String>()
        + "use lily::prelude::*; #[controller] struct Hello;
        #[controller] impl Hello { #[get(\"/{name}\")] async fn greet(&self, name: String) -> String { name } }
        #[lily::main] async fn main() -> Result<()> {
            Ok(AppBuilder::from_config().tls_disabled().build().await?.start().await?)
        }"
}

fn axum_app(modules: usize, edit: usize) -> String {
    let module = |m| {
        let action = |a| {
            format!(
                "async fn a{a}(Path(id): Path<u64>, Json(item): Json<Item>) -> Json<Item> {}\n",
                body(m, a, edit)
            )
        };
        let actions: String = (0..10).map(action).collect();
        let routes: String =
            (0..10).map(|a| format!(".route(\"/a{a}/{{id}}\", post(a{a}))")).collect();
        format!(
            "mod m{m} {{ use axum::{{*, extract::Path, routing::post}}; {ITEM}\n{actions}pub fn routes() -> Router {{ Router::new(){routes} }} }}\n"
        )
    };
    let nested: String =
        (0..modules).map(|m| format!(".nest(\"/m{m}\", m{m}::routes())")).collect();
    (0..modules).map(module).collect::<String>()
        + &format!(
            "use axum::{{*, extract::Path, routing::get}}; use tower_http::*;
            #[tokio::main] async fn main() -> std::io::Result<()> {{
                tracing_subscriber::fmt().init();
                let timeout = timeout::TimeoutLayer::with_status_code(http::StatusCode::GATEWAY_TIMEOUT, std::time::Duration::from_secs(30));
                let app = Router::new().route(\"/{{name}}\", get(async |Path(name): Path<String>| name)){nested}
                    .layer((trace::TraceLayer::new_for_http(), catch_panic::CatchPanicLayer::new(), timeout));
                serve(tokio::net::TcpListener::bind(\"127.0.0.1:8080\").await?, app).await
            }}"
        )
}

pub fn startup() -> Result<Table> {
    let mut table = Table::new("`build()`, unoptimised", &["Routes and services", "ms"]);
    let project = Project::new("lily", &[LILY, SERDE].concat())?;
    for services in [500, 5000] {
        eprintln!("compiling {services} services");
        let times = project.cargo(&wired_app(services), &["run", "--offline"])?;
        let times = times.lines().map(str::parse).collect::<Result<Vec<_>, _>>()?;
        table.add(&format!("{} and {services}", 2 * services), [sampled(&times)]);
    }
    Ok(table)
}

/// Each service has two earlier ones, and each controller has twenty routes and one of the services.
fn wired_app(services: usize) -> String {
    let service = |n| format!("#[service] struct S{n}(Arc<S{}>, Arc<S{}>);\n", n / 2, n / 3);
    let actions: String =
        (0..20).map(|a| format!("#[get(\"/a{a}\")] async fn a{a}(&self) {{}}\n")).collect();
    let controller = |n| {
        format!(
            "#[controller] struct C{n}(Arc<S{n}>); #[controller(\"/c{n}\")] impl C{n} {{\n{actions}}}\n"
        )
    };
    let items: String =
        (1..services).map(service).chain((0..services).step_by(10).map(controller)).collect();
    format!(
        "#![allow(dead_code)] use lily::prelude::*; #[service] struct S0;\n{items}
        #[lily::main] async fn main() -> Result<()> {{
            for _ in 0..5 {{
                let began = std::time::Instant::now();
                let app = AppBuilder::from_config().tls_disabled().build().await?;
                println!(\"{{}}\", began.elapsed().as_secs_f64() * 1000.0);
                app.close().await?;
            }}
            Ok(())
        }}"
    )
}
