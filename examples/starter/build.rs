//! Covers two blind spots of `sqlx::migrate!`: a file that is added, and one that is named `.SQL`.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=migrations");
    for entry in std::fs::read_dir("migrations")? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it != "sql" && it.eq_ignore_ascii_case("sql")) {
            println!("cargo::error={} would not run; end its name with `.sql`", path.display());
        }
    }
    Ok(())
}
