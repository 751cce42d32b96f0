//! Compiles each file in `fail` and `pass`. `TRYBUILD=overwrite` writes the messages anew.

use std::fs;
use std::path::Path;

#[test]
fn mistakes_are_refused_and_awkward_forms_run() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("fail/*/*.rs");
    drop(cases);
    // Apart, since a case that must run makes trybuild build the others, and `cargo check` must be enough.
    trybuild::TestCases::new().pass("pass/*.rs");
}

#[test]
fn one_mistake_is_one_error_on_the_users_own_code() {
    let several = [
        ("independent_mistakes", 4),
        ("cancelling_the_view", 2),
        ("taking_the_token", 2),
        ("path_to_with_wrong_arguments", 4),
        ("factory_without_a_product", 3),
    ];
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fail")).unwrap();
    let files = folders.flat_map(|folder| fs::read_dir(folder.unwrap().path()).unwrap());
    let cases: Vec<_> = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().unwrap() == "rs")
        .collect();
    assert!(cases.len() > 80);
    for case in cases {
        let (name, text) =
            (case.file_stem().unwrap(), fs::read_to_string(case.with_extension("stderr")).unwrap());
        let lines: Vec<_> = text.lines().collect();
        let errors: Vec<_> = lines.windows(2).filter(|pair| pair[0].starts_with("error")).collect();
        let mistakes =
            several.iter().find(|(case, _)| name == *case).map_or(1, |(_, count)| *count);
        assert_eq!(errors.len(), mistakes, "{name:?}");
        assert!(errors.iter().all(|pair| pair[1].contains("--> fail/")), "{name:?}");
        assert!(!text.contains("warning"), "{name:?}");
        assert!(!text.contains("__lily") && !text.contains("__private"), "{name:?}");
    }
}
