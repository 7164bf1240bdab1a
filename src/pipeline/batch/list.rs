//! A batch's list: one input a line, with an optional output name after it.

use std::collections::HashMap;
use std::path::Path;

use crate::common::error::{Error, Result, ResultExt, bail};
use crate::formats::oci::digest::Digest;
use crate::input::name::base_name;
use crate::model::output::OutputFormat;

#[derive(Debug, PartialEq)]
pub struct Item {
    pub input: String,
    /// A file name with its ending, different from every other item's.
    pub output: String,
}

/// `made_from` gives the input that an output already belongs to, so that a longer list renames nothing.
pub fn parse(
    text: &str,
    format: OutputFormat,
    made_from: impl Fn(&str) -> Option<String>,
) -> Result<Vec<Item>> {
    let mut lines: Vec<(usize, String, Option<String>)> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let Some((input, name)) = fields(line, format).with_context(|| format!("line {number}"))?
        else {
            continue;
        };
        if !lines
            .iter()
            .any(|(_, known, known_name)| (known, known_name) == (&input, &name))
        {
            lines.push((number, input, name));
        }
    }
    // Compared in lower case, as a Mac's file system does.
    let mut taken: HashMap<String, usize> = HashMap::new();
    for (number, _, name) in &lines {
        if let Some((name, first)) = name
            .as_ref()
            .and_then(|name| Some((name, taken.insert(name.to_lowercase(), *number)?)))
        {
            bail!("lines {first} and {number} both name the output {name}");
        }
    }
    for (number, input, _) in lines.iter().filter(|(.., name)| name.is_none()) {
        let plain = format!("{}.{}", base_name(input), format.ending());
        if made_from(&plain).as_ref() == Some(input) {
            taken.entry(plain.to_lowercase()).or_insert(*number);
        }
    }
    let item = |(number, input, name): (usize, String, Option<String>)| {
        let (stem, ending) = (base_name(&input), format.ending());
        let output = name.unwrap_or_else(|| match format!("{stem}.{ending}") {
            plain
                if taken
                    .get(&plain.to_lowercase())
                    .is_none_or(|&first| first == number) =>
            {
                plain
            }
            _ => format!(
                "{stem}-{}.{ending}",
                &Digest::of(input.as_bytes()).hex[..12]
            ),
        });
        match *taken.entry(output.to_lowercase()).or_insert(number) {
            first if first != number => {
                bail!("lines {first} and {number} both name the output {output}")
            }
            _ => Ok(Item { input, output }),
        }
    };
    let items: Vec<Item> = lines.into_iter().map(item).collect::<Result<_>>()?;
    if items.is_empty() {
        bail!("it lists no input");
    }
    Ok(items)
}

fn fields(line: &str, format: OutputFormat) -> Result<Option<(String, Option<String>)>> {
    let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}' || c == '\u{feff}');
    // A path with spaces needs no quotes when it stands alone.
    let words = if !line.starts_with('#') && Path::new(line).exists() {
        vec![line.to_owned()]
    } else {
        words(line)?
    };
    match &words[..] {
        [] => Ok(None),
        [input, ..] if input == "-" => bail!("standard input cannot be an input of a batch"),
        [input] => Ok(Some((input.clone(), None))),
        [input, name] => Ok(Some((input.clone(), Some(output_name(name, format)?)))),
        _ => {
            bail!("it has more than an input and an output name; put a path with spaces in quotes")
        }
    }
}

/// Fields end at white space, or at the commas and semicolons of a spreadsheet's export.
fn words(line: &str) -> Result<Vec<String>> {
    let is_separator = |c: char| c.is_whitespace() || c == ',' || c == ';';
    let (mut words, mut rest) = (Vec::new(), line);
    loop {
        rest = rest.trim_start_matches(is_separator);
        let word;
        (word, rest) = match rest.chars().next() {
            None | Some('#') => return Ok(words),
            Some(open @ ('"' | '\'' | '“' | '‘')) => {
                let close = [('“', '”'), ('‘', '’')]
                    .iter()
                    .find(|pair| pair.0 == open)
                    .map_or(open, |pair| pair.1);
                rest[open.len_utf8()..]
                    .split_once(close)
                    .ok_or_else(|| Error::new("a quote is never closed"))?
            }
            // Between tabs, a space is part of the field.
            Some(_)
                if line.contains('\t')
                    && Path::new(rest.split('\t').next().unwrap_or(rest)).exists() =>
            {
                rest.split_once('\t').unwrap_or((rest, ""))
            }
            Some(_) => rest.split_once(is_separator).unwrap_or((rest, "")),
        };
        words.extend((!word.is_empty()).then(|| word.to_owned()));
    }
}

fn output_name(name: &str, format: OutputFormat) -> Result<String> {
    if name.contains('/') || name.starts_with('.') || name.contains(char::is_control) {
        bail!("`{name}` is not a plain file name for the output");
    }
    match OutputFormat::of_path(Path::new(name)) {
        Some(named) if named.ending() != format.ending() => {
            bail!(
                "`{name}` ends in .{}, and the batch writes {}; see --to",
                named.ending(),
                format.name()
            )
        }
        Some(_) => Ok(name.to_owned()),
        None if name.ends_with(&format!(".{}", format.ending())) => Ok(name.to_owned()),
        None => Ok(format!("{name}.{}", format.ending())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outputs(text: &str) -> String {
        let describe = |items: Vec<Item>| {
            items
                .iter()
                .map(|item| format!("{}>{}", item.input, item.output))
                .collect::<Vec<_>>()
                .join(" ")
        };
        parse(text, OutputFormat::Sif, |output| {
            (output == "made.sif").then(|| "y/made.tar".into())
        })
        .map_or_else(|error| error.to_string(), describe)
    }

    #[test]
    fn reads_lines_as_people_type_them() {
        for text in [
            "a.tar x",
            "# c\n\n  a.tar\tx.sif  # why\n",
            "\"a.tar\",\"x\"\n,\n",
            "a.tar;x\na.tar\u{a0}x",
            "“a.tar” x",
        ] {
            assert_eq!(outputs(text), "a.tar>x.sif", "{text:?}");
        }
        assert_eq!(
            outputs("docker://rocm/jax:0.4\n'my images/b.tar.gz'"),
            "docker://rocm/jax:0.4>jax_0.4.sif my images/b.tar.gz>b.sif"
        );
    }

    #[test]
    fn no_two_inputs_share_an_output() {
        assert!(outputs("x/a.tar\ny/A.tar").starts_with("x/a.tar>a.sif y/A.tar>A-"));
        assert!(outputs("x/made.tar\ny/made.tar").ends_with(" y/made.tar>made.sif"));
        assert!(outputs("a.tar\nb.tar a").starts_with("a.tar>a-"));
        assert_eq!(
            outputs("a.tar x\nb.tar x.sif"),
            "lines 1 and 2 both name the output x.sif"
        );
    }

    #[test]
    fn mistakes_name_their_line() {
        assert!(outputs("\na.tar ../x").starts_with("line 2: `../x`"));
        assert!(outputs("a.tar b.tar").contains("see --to"));
        assert!(outputs("my old image.tar").contains("quotes"));
    }
}
