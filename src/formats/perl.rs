//! What a Perl file loads as it is compiled.
//!
//! Only Perl can parse Perl. This reads lines, and stops at the first one after which it cannot tell code from a string.

use std::sync::LazyLock;

use regex::Regex;

/// One thing that happens as a file is compiled.
#[derive(Debug, PartialEq)]
pub enum PerlStep {
    /// A module such as `Bio::Seq` is loaded.
    Load { module: String, line: usize },
    /// Folders are added to `@INC`. They may hold variables, such as `$FindBin::Bin/../lib`.
    AddFolders(Vec<String>),
    /// `@INC` or `%INC` changes in a way that is not understood.
    ChangeSearch,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A `require` runs only when it is reached, so it counts only without indentation and without a condition.
static LOAD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)^\s*use\s+([A-Za-z_]\w*(?:::\w+)*)(?:\s|;|\(|$)|^require\s+([A-Z]\w*(?:::\w+)*)\s*;",
    )
});
static ADDS_FOLDERS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:\buse\s+lib\b|\b(?:unshift|push)\s*\(?\s*@INC\s*,)([^;}]*(?:\}[^;}\s][^;}]*)*)")
});
static CHANGES_SEARCH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\buse\s+(?:lib\b|local::lib|blib|FindBin::libs|rlib)|\blib->import|import\s+lib\b|(?:unshift|push|splice)\W+@INC|@INC\s*=[^=~]|\$INC\{[^}]*\}\s*(?:\|\||//)?=[^=~]",
    )
});
static HERE_DOCUMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"<<~?(?:\s*"([^"]*)"|\s*'([^']*)'|([A-Za-z_]\w*))"#));
/// A string that ends on its line, an escaped character, a variable whose name is a quote, or a comment.
static CLOSED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\\.|\$[#'"]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\bq[qw]?\s*(?:\([^)]*\)|\{[^}]*\}|\[[^\]]*\]|/[^/]*/|\|[^|]*\||<[^>]*>)|#.*"#,
    )
});
static OPENS_A_STRING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"["'`]|(?:^|[^$@%\w-])q[qx]?\s*[^\w\s,;=)}]"#));

/// Returns the steps of a file, in their order.
pub fn steps(source: &str) -> Vec<PerlStep> {
    let mut steps = Vec::new();
    let mut is_readable = true;
    let mut lines = (1..).zip(source.lines());
    while let Some((number, line)) = lines.next() {
        if line.starts_with("__END__") || line.starts_with("__DATA__") {
            break;
        }
        if line
            .strip_prefix('=')
            .is_some_and(|rest| rest.starts_with(char::is_alphabetic))
        {
            if !line.starts_with("=cut") {
                lines.find(|(_, line)| line.starts_with("=cut"));
            }
            continue;
        }
        if line.trim_start().starts_with('#') {
            continue;
        }
        if is_readable {
            read_line(line, number, &mut steps);
            is_readable = !OPENS_A_STRING.is_match(&CLOSED.replace_all(line, " "));
        } else if CHANGES_SEARCH.is_match(line) {
            steps.push(PerlStep::ChangeSearch);
        }
        if let Some(found) = HERE_DOCUMENT.captures(line) {
            let end = found
                .iter()
                .skip(1)
                .flatten()
                .next()
                .map_or("", |word| word.as_str());
            lines.find(|(_, line)| line.trim() == end);
        }
    }
    steps
}

/// Adds the steps of one line of code, which may hold several statements.
fn read_line(line: &str, number: usize, steps: &mut Vec<PerlStep>) {
    let mut rest = line;
    while let Some(found) = LOAD.captures(rest) {
        let Some(name) = found.get(1).or(found.get(2)) else {
            break;
        };
        let (statement, after) = rest.split_once(';').unwrap_or((rest, ""));
        let arguments = statement.get(name.end()..).unwrap_or_default();
        let mut modules = vec![name.as_str().to_owned()];
        match name.as_str() {
            "lib" if statement == rest => steps.push(PerlStep::ChangeSearch),
            "parent" if !arguments.contains("-norequire") => {
                modules.extend(strings_in(arguments).unwrap_or_default())
            }
            _ => steps.extend(search_change_in(statement)),
        }
        let is_a_version = |name: &String| {
            name.strip_prefix('v')
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        modules.retain(|name| !is_a_version(name) && !name.contains('$'));
        steps.extend(modules.into_iter().map(|module| PerlStep::Load {
            module,
            line: number,
        }));
        rest = after.trim_start();
        // What follows another statement is not at the start of a line.
        if rest.starts_with("require") {
            break;
        }
    }
    steps.extend(rest.split(';').filter_map(search_change_in));
}

fn search_change_in(statement: &str) -> Option<PerlStep> {
    if !CHANGES_SEARCH.is_match(statement) {
        return None;
    }
    let folders = ADDS_FOLDERS
        .captures(statement)
        .and_then(|found| strings_in(&found[1]));
    Some(folders.map_or(PerlStep::ChangeSearch, PerlStep::AddFolders))
}

/// Evaluates a list of strings and variables, which dots may join. Variables stay as they are typed.
/// `None` for any other expression.
fn strings_in(list: &str) -> Option<Vec<String>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"^[\s()]*(?:"([^"\\]*)"|'([^'\\]*)'|(\$[\w:]+)|qw\s*(\([^)]*\)|/[^/]*/|\[[^\]]*\]|\{[^}]*\})|([.,]))"#,
        )
    });
    let mut strings: Vec<String> = Vec::new();
    let mut is_joined = false;
    let mut rest = list;
    while !rest.trim_matches([' ', '\t', ')']).is_empty() {
        let token = TOKEN.captures(rest)?;
        rest = &rest[token.get_match().end()..];
        if let Some(words) = token.get(4).map(|list| list.as_str()) {
            strings.extend(
                words[1..words.len() - 1]
                    .split_whitespace()
                    .map(String::from),
            );
        } else if let Some(text) = token.get(1).or(token.get(2)).or(token.get(3)) {
            let start = if is_joined {
                strings.pop()?
            } else {
                String::new()
            };
            strings.push(start + text.as_str());
        }
        is_joined = token
            .get(5)
            .is_some_and(|operator| operator.as_str() == ".");
    }
    (!strings.is_empty()).then_some(strings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(source: &str) -> String {
        let words = steps(source).into_iter().map(|step| match step {
            PerlStep::Load { module, .. } => module,
            PerlStep::AddFolders(folders) => format!("+{}", folders.join(",")),
            PerlStep::ChangeSearch => "?".into(),
        });
        Vec::from_iter(words).join(" ")
    }

    #[test]
    fn only_what_is_certainly_code_counts() {
        for (source, expected) in [
            (
                "use v5.10; use 5.010;\nuse A::B qw(x); use C 1.2 (); # it's\n  use D;",
                "A::B C D",
            ),
            (
                "require A;\n  require B;\nrequire C if $x;\neval \"use D\";\n# use E;",
                "A",
            ),
            (
                "use parent qw(A B);\nuse parent -norequire, 'C';",
                "parent A B parent",
            ),
            ("=head1 X\n\nuse A;\n\n=cut\nuse B;\n__END__\nuse C;", "B"),
            ("print <<'E';\nuse A;\nE\nuse B;", "B"),
            ("print \"Usage:\nuse this tool;\n\";\npush @INC, $x;", "?"),
            ("my $t = q{\nuse A;\n};", ""),
            ("our @E = qw(\n a b\n);\nuse A;", "A"),
            (
                "use lib \"${FindBin::Bin}/..\", '/a';",
                "+${FindBin::Bin}/..,/a lib",
            ),
            (
                "use lib $RealBin . '/lib';\nuse lib qw(/a /b);",
                "+$RealBin/lib lib +/a,/b lib",
            ),
            ("BEGIN { unshift(@INC, '/a') }", "+/a"),
            (
                "use lib dirname(__FILE__);\nuse lib\n'/a';\n$INC{'A.pm'} = 1;",
                "? lib ? lib ?",
            ),
        ] {
            assert_eq!(summary(source), expected, "{source}");
        }
    }
}
