//! One requirement: a package's name, and what it must satisfy.

use std::sync::LazyLock;

use pep508_rs::pep440_rs::Version;
use pep508_rs::{Requirement, VersionOrUrl};
use regex::Regex;

use crate::common::error::{Result, bail};

/// Longer lines are not requirements that a person wrote, and nesting in them could exhaust the parser's stack.
const LONGEST_REQUIREMENT: usize = 1024;
pub const SOURCE_ENDINGS: [&str; 5] = [".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip"];

/// `[NAME[EXTRAS] @ ]LOCATION[EXTRAS][ ; MARKER]`.
static WITH_LOCATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^(?:([\w.-]+)\s*(\[[^\]]*\])?\s*@\s*)?(.+?)(\[[^\]]*\])?(?:(?:\s*;\s+|\s+;)(.*))?$",
    )
    .expect("valid")
});

/// A requirement as it was typed.
pub enum TypedRequirement {
    /// A package that an index is asked for.
    Named(Box<Requirement>),
    /// One particular wheel, or a source from which one is built.
    Located {
        /// The package's name, where it stands before an `@` or after `#egg=`.
        name: Option<String>,
        /// A path or URL.
        location: String,
        /// With their brackets, or empty.
        extras: String,
        marker: Option<String>,
    },
}

impl TypedRequirement {
    pub fn parse(text: &str) -> Result<Self> {
        let before_marker = text.split(';').next().unwrap_or_default().trim();
        let is_source = SOURCE_ENDINGS
            .iter()
            .any(|ending| before_marker.ends_with(ending));
        let has_location = before_marker.contains(['/', '@'])
            || before_marker.contains(".whl")
            || before_marker.starts_with('.');
        if !has_location && !is_source {
            return Ok(Self::Named(Box::new(parse_pep508(text)?)));
        }
        let Some(parts) = WITH_LOCATION.captures(text) else {
            bail!("`{text}` is not one requirement, path or URL")
        };
        let part = |number| parts.get(number).map(|found| found.as_str().to_owned());
        let location = parts[3].to_owned();
        let egg = fragment_value(&location, "egg").map(String::from);
        Ok(Self::Located {
            name: part(1).or(egg),
            extras: part(2).or(part(4)).unwrap_or_default(),
            marker: part(5),
            location,
        })
    }
}

/// A package's name in the one spelling of PEP 503.
pub fn normalise_name(name: &str) -> String {
    let lowercase = name.to_lowercase();
    let words: Vec<&str> = lowercase
        .split(['-', '_', '.'])
        .filter(|word| !word.is_empty())
        .collect();
    words.join("-")
}

/// A value in a URL's fragment, as in `#subdirectory=python`.
pub fn fragment_value<'a>(url: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = url
        .split_once('#')?
        .1
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    pairs.find(|(own, _)| *own == key).map(|(_, value)| value)
}

/// A URL up to its query or fragment.
pub fn without_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}

/// The only way to the crate's parser, which must be kept from some texts.
pub fn parse_pep508(text: &str) -> Result<Requirement> {
    if text.len() > LONGEST_REQUIREMENT {
        bail!("a requirement is longer than the limit of {LONGEST_REQUIREMENT} bytes");
    }
    let cause = match fault_that_would_panic(text) {
        Some(fault) => fault,
        None => match text.parse::<Requirement>() {
            Ok(requirement) => return Ok(requirement),
            Err(error) => error.message.to_string(),
        },
    };
    bail!("`{text}` is not one requirement, such as `name>=1.2`: {cause}")
}

/// What pep508_rs panics on, where it should return an error.
fn fault_that_would_panic(text: &str) -> Option<String> {
    const PUNCTUATION: [char; 3] = ['-', '_', '.'];
    let name_and_extras = text
        .split([';', '@', '(', '<', '>', '=', '!', '~'])
        .next()?;
    let is_in_a_name =
        |letter: char| letter.is_ascii_alphanumeric() || PUNCTUATION.contains(&letter);
    let mut names = name_and_extras.split(|letter| !is_in_a_name(letter));
    if let Some(name) = names.find(|name| name.ends_with(PUNCTUATION)) {
        return Some(format!("the name `{name}` must end in a letter or digit"));
    }
    let (_, marker) = text.split_once(';')?;
    if let Some(letter) = marker
        .chars()
        .find(|letter| !letter.is_ascii() && !letter.is_whitespace())
    {
        return Some(format!("its marker has `{letter}`, which is not ASCII"));
    }
    let mut before_tildes = marker
        .match_indices("~=")
        .map(|(start, _)| marker[..start].trim_end());
    if before_tildes.any(|before| before.ends_with(['"', '\''])) {
        return Some("in a marker, the quoted value belongs after `~=`".into());
    }
    None
}

/// Whether an installed version satisfies it. Any does where it names a URL, since the version says nothing about that.
pub fn is_met_by(requirement: &Requirement, version: &Version) -> bool {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(specifiers)) => specifiers.contains(version),
        Some(VersionOrUrl::Url(_)) | None => true,
    }
}

/// The URL that it names in place of a version.
pub fn url_of(requirement: &Requirement) -> Option<&str> {
    match &requirement.version_or_url {
        Some(VersionOrUrl::Url(url)) => Some(url.as_str()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(text: &str) -> String {
        match TypedRequirement::parse(text) {
            Ok(TypedRequirement::Named(requirement)) => format!("name {}", requirement.name),
            Ok(TypedRequirement::Located {
                location, extras, ..
            }) => format!("at {location} {extras}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn names_wheels_and_what_must_be_built() {
        assert_eq!(
            kind("Ml_Dtypes[x] >= 1 ; os_name == 'posix'"),
            "name ml-dtypes"
        );
        assert_eq!(
            kind("./a b/a-1-py3-none-any.whl[x]"),
            "at ./a b/a-1-py3-none-any.whl [x]"
        );
        assert_eq!(
            kind("a[x] @ https://u:p@h/a-1-py3-none-any.whl#sha256=0 ; os_name == 'posix'"),
            "at https://u:p@h/a-1-py3-none-any.whl#sha256=0 [x]"
        );
        for source in [
            ".",
            "a-1.tar.gz",
            "git+https://h/a.git",
            "a @ git+https://h/a@main",
        ] {
            assert!(kind(source).starts_with("at "), "{source}");
        }
        assert!(kind("jaxopt diffrax").contains("not one requirement"));
    }

    #[test]
    fn a_typing_slip_is_an_error_with_its_cause() {
        for slip in [
            "scikit- learn",
            "a.>=1",
            "a_é",
            "a[b-]",
            "a[b, c.",
            "a[b_ ,c]==1",
        ] {
            assert!(kind(slip).contains("must end in a letter"), "{slip}");
        }
        assert!(kind("a ; 'x' ~= os_name").contains("belongs after"));
        for pasted in ["a ; os_name == 'x' é", "a ; os_name == “posix”"] {
            assert!(kind(pasted).contains("not ASCII"), "{pasted}");
        }
        for valid in [
            "a[b-c]==1.*",
            "a~=1.0",
            "a ;\u{a0}os_name == 'posix'",
            "a ; python_version ~= '3.9'",
            "a ; extra == 'b-'",
        ] {
            assert_eq!(kind(valid), "name a", "{valid}");
        }
    }
}
