//! Writes the controllers of the `routes` app.

use std::path::Path;
use std::{env, fs};

fn main() {
    let action = |n| {
        format!(
            "#[get(\"/things{n}/{{id}}\")] async fn find{n}(&self, id: u64) -> Json<u64> {{ Json(id) }}\n"
        )
    };
    let actions: String = (0..20).map(action).collect();
    let controller = |n| {
        format!(
            "#[controller] struct Area{n};\n#[controller(\"/area{n}\")] impl Area{n} {{\n{actions}}}\n"
        )
    };
    let file = Path::new(&env::var("OUT_DIR").unwrap()).join("routes.rs");
    fs::write(file, (0..50).map(controller).collect::<String>()).unwrap();
    println!("cargo::rerun-if-changed=build.rs");
}
