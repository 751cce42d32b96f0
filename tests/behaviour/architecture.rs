use std::fs;
use std::path::{Path, PathBuf};

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn imports_point_the_way_that_the_architecture_page_draws_them() {
    let page = include_str!("../../docs/architecture.md");
    let drawing = page.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let layer = |module: &str| {
        drawing.lines().position(|line| {
            line.split("  ").next().unwrap().split(", ").any(|name| name == module)
        })
    };
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../lily/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["lib", "prelude"].contains(&module.as_str()) {
            continue;
        }
        let own = layer(&module).unwrap_or_else(|| panic!("the page lacks `{module}`"));
        for file in files(path) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                let used = used.trim_start_matches('_');
                let is_below = layer(used).is_none_or(|other| other > own);
                assert!(is_below || used == module, "{} uses `{used}`", file.display());
            }
        }
    }
}
