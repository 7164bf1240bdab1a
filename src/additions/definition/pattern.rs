//! Expands `*` and `?` in a path as a shell does, on this machine or in the image.

use std::path::{Path, PathBuf};

use globset::Glob;

/// The paths that match, in order. `names_in` lists a folder. A pattern that matches nothing stands for itself.
pub fn expand(pattern: &str, names_in: impl Fn(&Path) -> Vec<String>) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    let mut has_branched = false;
    for part in Path::new(pattern) {
        let part = part.to_string_lossy();
        let glob = Glob::new(&part)
            .ok()
            .filter(|_| part.contains(['*', '?', '[']));
        let matcher = glob.map(|glob| glob.compile_matcher());
        let mut longer = Vec::new();
        for path in &paths {
            let mut names = match &matcher {
                Some(matcher) => {
                    let mut names = names_in(path);
                    names.retain(|name| {
                        matcher.is_match(name) && name.starts_with('.') == part.starts_with('.')
                    });
                    names
                }
                None if has_branched && !names_in(path).contains(&part.to_string()) => Vec::new(),
                None => vec![part.to_string()],
            };
            names.sort();
            longer.extend(names.iter().map(|name| path.join(name)));
        }
        has_branched |= matcher.is_some();
        paths = longer;
    }
    if paths.is_empty() || !has_branched {
        return vec![pattern.into()];
    }
    paths
}
