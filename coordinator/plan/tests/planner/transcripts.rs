//! Files of events, each followed by what comes of it on indented lines. `REWRITE=1` updates those, for review.

use std::{env, fs, path::Path};

/// `run` gets each line that is not a comment, and returns what comes of it. Each file has a `State` of its own.
pub fn check<State: Default>(folder: &str, run: impl Fn(&mut State, &str) -> Vec<String>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(folder);
    let files: Vec<_> = fs::read_dir(folder).unwrap().flatten().map(|file| file.path()).collect();
    assert!(!files.is_empty());
    for path in files {
        let expected = fs::read_to_string(&path).unwrap();
        let (mut state, mut actual) = (State::default(), String::new());
        for line in expected.lines().filter(|line| !line.starts_with(' ')) {
            actual += &format!("{line}\n");
            if !line.is_empty() && !line.starts_with('#') {
                actual.extend(run(&mut state, line).iter().map(|line| format!("    {line}\n")));
            }
        }
        if env::var_os("REWRITE").is_some() {
            fs::write(&path, &actual).unwrap();
            continue;
        }
        for (at, (expected, actual)) in expected.lines().zip(actual.lines()).enumerate() {
            assert_eq!(actual, expected, "{}:{}", path.display(), at + 1);
        }
        assert_eq!(actual, expected, "{}", path.display());
    }
}
