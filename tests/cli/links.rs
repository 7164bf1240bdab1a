//! The manual's links lead to a page and a heading that exist.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// The anchor that a heading gets.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words.replace(' ', "-").replace(
        |next: char| !next.is_alphanumeric() && next != '-' && next != '_',
        "",
    )
}

fn has_heading(page: &Path, wanted: &str) -> bool {
    let text = fs::read_to_string(page).unwrap_or_default();
    text.lines()
        .any(|line| line.starts_with('#') && anchor(line) == wanted)
}

#[test]
fn every_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut pages: Vec<PathBuf> = fs::read_dir("docs")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    pages.extend(["./README.md", "./CHANGELOG.md"].map(PathBuf::from));
    let mut broken = Vec::new();
    for page in pages
        .iter()
        .filter(|page| page.extension().is_some_and(|ending| ending == "md"))
    {
        for found in link.captures_iter(&fs::read_to_string(page).unwrap()) {
            let target = if found[1].is_empty() {
                page.clone()
            } else {
                page.with_file_name("").join(&found[1])
            };
            if !target.exists()
                || found
                    .get(2)
                    .is_some_and(|wanted| !has_heading(&target, wanted.as_str()))
            {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
