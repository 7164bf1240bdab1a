//! A batch's list: one input a line, with an optional output name after it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::cache_name::cache_name;
use crate::analysis::workload::Workflow;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::formats::oci::digest::Digest;
use crate::input::name::output_stem;
use crate::model::output::OutputFormat;

/// How much of a digest of the input tells two outputs of one name apart.
const SUFFIX_DIGITS: usize = 12;
const ZERO_WIDTH_SPACE: char = '\u{200b}';
const BYTE_ORDER_MARK: char = '\u{feff}';

/// One input of a batch, and the name of its output in the output folder.
#[derive(Debug, PartialEq)]
pub struct BatchItem {
    pub input: String,
    /// A file name with its extension, different from every other item's.
    pub output: String,
}

/// A line that names an input, and perhaps its output.
struct Line {
    number: usize,
    input: String,
    output: Option<String>,
}

/// Only the inputs, each once, for a caller that writes nothing.
pub fn inputs(text: &str) -> Result<Vec<String>> {
    let lines = input_lines(text)?;
    let inputs: IndexSet<String> = lines.into_iter().map(|line| line.input).collect();
    Ok(inputs.into_iter().collect())
}

/// `made_from` gives the input that an output already belongs to, so that a longer list renames nothing. With an
/// `engine`, SIFs get the names that its cache expects.
pub fn parse(
    text: &str,
    format: OutputFormat,
    engine: Option<Workflow>,
    made_from: impl Fn(&str) -> Option<String>,
) -> Result<Vec<BatchItem>> {
    let engine = engine.filter(|_| format == OutputFormat::Sif);
    let mut lines = Vec::new();
    let mut seen = HashSet::new();
    for mut line in input_lines(text)? {
        line.output =
            stated_name(&line, format, engine).with_context(|| format!("line {}", line.number))?;
        if seen.insert((line.input.clone(), line.output.clone())) {
            lines.push(line);
        }
    }
    name_outputs(lines, format, made_from)
}

/// The items for images that were found in a folder. `made_from` is as for `parse`.
pub fn of_paths(
    images: &[PathBuf],
    format: OutputFormat,
    made_from: impl Fn(&str) -> Option<String>,
) -> Result<Vec<BatchItem>> {
    let line = |(number, image): (usize, &PathBuf)| Line {
        number,
        input: image.to_string_lossy().into_owned(),
        output: None,
    };
    name_outputs((1..).zip(images).map(line).collect(), format, made_from)
}

/// Gives each line an output of its own.
fn name_outputs(
    lines: Vec<Line>,
    format: OutputFormat,
    made_from: impl Fn(&str) -> Option<String>,
) -> Result<Vec<BatchItem>> {
    // Stated names go first, then those of earlier runs, and then the rest in the list's order.
    let mut owners = NameOwners::default();
    for line in &lines {
        if let Some(output) = &line.output {
            owners.claim(output, line.number)?;
        }
    }
    for line in lines.iter().filter(|line| line.output.is_none()) {
        let plain = plain_name(&line.input, format);
        if made_from(&plain).as_ref() == Some(&line.input) {
            owners.try_claim(&plain, line.number);
        }
    }
    let mut items = Vec::new();
    for line in lines {
        let output = match line.output {
            Some(stated) => stated,
            None => claim_default_name(&mut owners, &line, format)?,
        };
        items.push(BatchItem {
            input: line.input,
            output,
        });
    }
    Ok(items)
}

/// The number of the line that each output name belongs to.
#[derive(Default)]
struct NameOwners(HashMap<String, usize>);

impl NameOwners {
    /// Gives a free name to `line`, and returns the line that has the name now.
    fn try_claim(&mut self, name: &str, line: usize) -> usize {
        // Compared in lower case, as a Mac's file system does.
        *self.0.entry(name.to_lowercase()).or_insert(line)
    }

    fn claim(&mut self, name: &str, line: usize) -> Result<()> {
        let owner = self.try_claim(name, line);
        if owner != line {
            bail!("lines {owner} and {line} both name the output {name}");
        }
        Ok(())
    }
}

fn plain_name(input: &str, format: OutputFormat) -> String {
    format!("{}.{}", output_stem(input), format.extension())
}

/// The plain name or, where another line has that, one with a digest of the input in it.
fn claim_default_name(
    owners: &mut NameOwners,
    line: &Line,
    format: OutputFormat,
) -> Result<String> {
    let plain = plain_name(&line.input, format);
    if owners.try_claim(&plain, line.number) == line.number {
        return Ok(plain);
    }
    let digest = Digest::of(line.input.as_bytes());
    let suffix = &digest.hex[..SUFFIX_DIGITS];
    let name = format!(
        "{}-{suffix}.{}",
        output_stem(&line.input),
        format.extension()
    );
    owners.claim(&name, line.number)?;
    Ok(name)
}

/// The lines that name an input, with the outputs as they were typed.
fn input_lines(text: &str) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(text.lines()) {
        lines.extend(parse_line(number, text).with_context(|| format!("line {number}"))?);
    }
    if lines.is_empty() {
        bail!("it lists no input");
    }
    Ok(lines)
}

/// The name that the line or the engine prescribes. In place of a name, a line may give the pipeline's address.
fn stated_name(
    line: &Line,
    format: OutputFormat,
    engine: Option<Workflow>,
) -> Result<Option<String>> {
    let stated = line.output.as_deref();
    let address = match stated {
        // Nextflow's own spelling of a Docker image.
        Some(name) if !name.contains("://") && name.contains([':', '/']) => {
            &format!("docker://{name}")
        }
        Some(name) => name,
        None => &line.input,
    };
    if let Some(engine) = engine
        && address.contains("://")
    {
        let name = cache_name(engine, address);
        ensure_plain(&name)?;
        return Ok(Some(name));
    }
    match stated {
        Some(name) if engine.is_some() && (name.ends_with(".img") || name.ends_with(".simg")) => {
            ensure_plain(name)?;
            Ok(Some(name.to_owned()))
        }
        Some(name) if name.contains("://") => {
            bail!("`{name}` is an address, which names an output only with --workflow")
        }
        Some(name) => output_name(name, format).map(Some),
        None => Ok(None),
    }
}

fn ensure_plain(name: &str) -> Result<()> {
    if name.contains('/') || name.starts_with('.') || name.contains(char::is_control) {
        bail!("`{name}` is not a plain file name for the output");
    }
    Ok(())
}

/// `None` for an empty line or a comment.
fn parse_line(number: usize, text: &str) -> Result<Option<Line>> {
    let text = text.trim_matches(is_invisible);
    // A path with spaces needs no quotes when it stands alone.
    let fields = if !text.starts_with('#') && Path::new(text).exists() {
        vec![text]
    } else {
        split_fields(text)?
    };
    let Some((&input, others)) = fields.split_first() else {
        return Ok(None);
    };
    if input == "-" {
        bail!("standard input cannot be an input of a batch");
    }
    let output = match others {
        [] => None,
        [name] => Some(name.to_string()),
        _ => {
            bail!("it has more than an input and an output name; put a path with spaces in quotes")
        }
    };
    Ok(Some(Line {
        number,
        input: input.to_owned(),
        output,
    }))
}

fn is_invisible(character: char) -> bool {
    character.is_whitespace() || matches!(character, ZERO_WIDTH_SPACE | BYTE_ORDER_MARK)
}

/// Fields end at white space, or at the commas and semicolons of a spreadsheet's export.
fn is_separator(character: char) -> bool {
    character.is_whitespace() || matches!(character, ',' | ';')
}

/// The fields that are not empty, up to a comment.
fn split_fields(line: &str) -> Result<Vec<&str>> {
    let line_has_tabs = line.contains('\t');
    let mut fields = Vec::new();
    let mut rest = line.trim_start_matches(is_separator);
    while !rest.is_empty() && !rest.starts_with('#') {
        let (field, after) = split_first_field(rest, line_has_tabs)?;
        if !field.is_empty() {
            fields.push(field);
        }
        rest = after.trim_start_matches(is_separator);
    }
    Ok(fields)
}

/// The field without its quotes, and what follows it.
fn split_first_field(text: &str, line_has_tabs: bool) -> Result<(&str, &str)> {
    for (open, close) in [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')] {
        if let Some(quoted) = text.strip_prefix(open) {
            let split = quoted.split_once(close);
            return split.ok_or_else(|| Error::new("a quote is never closed"));
        }
    }
    // Between tabs, a space is part of the field.
    let (up_to_tab, after_tab) = text.split_once('\t').unwrap_or((text, ""));
    if line_has_tabs && Path::new(up_to_tab).exists() {
        return Ok((up_to_tab, after_tab));
    }
    Ok(text.split_once(is_separator).unwrap_or((text, "")))
}

/// A stated name, with the format's extension added where it has none.
fn output_name(name: &str, format: OutputFormat) -> Result<String> {
    ensure_plain(name)?;
    let extension = format.extension();
    match OutputFormat::from_extension(Path::new(name)) {
        Some(named) if named.extension() != extension => {
            bail!(
                "`{name}` ends in .{}, and the batch writes {}; see --to",
                named.extension(),
                format.name()
            )
        }
        Some(_) => Ok(name.to_owned()),
        None if name.ends_with(&format!(".{extension}")) => Ok(name.to_owned()),
        None => Ok(format!("{name}.{extension}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `INPUT>OUTPUT` for each item, or the error. An earlier run made `made.sif` from `y/made.tar`.
    fn outputs(text: &str) -> String {
        let made_from = |output: &str| (output == "made.sif").then(|| "y/made.tar".into());
        let items = match parse(text, OutputFormat::Sif, None, made_from) {
            Ok(items) => items,
            Err(error) => return error.to_string(),
        };
        let pairs: Vec<String> = items
            .iter()
            .map(|item| format!("{}>{}", item.input, item.output))
            .collect();
        pairs.join(" ")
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
