//! The header of a definition file, which names the image to build from.

use super::arguments::{BuildArguments, first_argument};
use super::file::{Definition, Line};
use crate::common::blob::Blob;
use crate::common::error::{Error, Result, bail};
use crate::common::limits;

/// Begins the comment that keeps a header line which `set_image` has replaced.
pub const REPLACED_LINE: &str = "# was: ";
/// How far into a file `is_in` looks for the `Bootstrap:` line.
const SNIFFED_BYTES: usize = 64 << 10;

/// One `Key: value` line of the header.
struct Field<'a> {
    line_index: usize,
    value: &'a str,
}

impl Definition {
    /// Whether a file looks like a definition file.
    pub fn is_in(blob: &Blob) -> bool {
        if blob.size > limits::TEXT_FILE_BYTES {
            return false;
        }
        let Ok(bytes) = blob.head(SNIFFED_BYTES) else {
            return false;
        };
        // Bytes that are not text do not matter here.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        text.lines()
            .take_while(|line| !line.contains('\0'))
            .any(|line| field_value(line, "bootstrap").is_some())
    }

    /// The image that it builds from, as an INPUT.
    pub fn image(&self) -> Result<String> {
        let Some(bootstrap) = self.expanded_field("bootstrap")? else {
            bail!("it has no Bootstrap: line before its first section")
        };
        let prefix = match bootstrap.to_lowercase().as_str() {
            "docker" => "docker://".to_owned(),
            "localimage" => "sif:".to_owned(),
            local @ ("docker-archive" | "oci-archive" | "oci") => format!("{local}:"),
            remote @ ("oras" | "https" | "http") => format!("{remote}://"),
            _ => {
                return Err(Error::needs_running(format!(
                    "only a runtime can fetch the image of `Bootstrap: {bootstrap}`"
                )));
            }
        };
        let Some(from) = self.expanded_field("from")? else {
            bail!("it has no From: line before its first section")
        };
        let mut parts = Vec::new();
        parts.extend(self.expanded_field("registry")?);
        parts.extend(self.expanded_field("namespace")?);
        parts.push(from);
        let reference = parts.join("/");
        let is_an_address = ["docker://", "oras://", "https://", "http://"]
            .iter()
            .any(|scheme| reference.starts_with(scheme));
        Ok(if is_an_address {
            reference
        } else {
            prefix + &reference
        })
    }

    /// The numbers of the header's lines that are not comments, and have none of these keys.
    pub fn header_lines_other_than(&self, keys: &[&str]) -> Vec<usize> {
        let mut numbers = Vec::new();
        for (number, line) in (1..).zip(&self.lines[..self.header_end()]) {
            let text = line.text().trim();
            let is_known = keys.iter().any(|key| field_value(text, key).is_some());
            if !is_known && !text.is_empty() && !text.starts_with('#') {
                numbers.push(number);
            }
        }
        numbers
    }

    /// Whether the header asks the runtime to verify the base's signatures.
    pub fn has_fingerprints(&self) -> bool {
        self.field("fingerprints").is_some()
    }

    /// The header's fields that name the image, by their keys in lower case.
    pub fn origin(&self) -> Vec<(&'static str, String)> {
        ["bootstrap", "from", "registry", "namespace"]
            .into_iter()
            .filter_map(|key| Some((key, self.field(key)?.value.to_owned())))
            .collect()
    }

    /// A build argument that `From:` depends on.
    pub fn argument_in_from(&self) -> Option<&str> {
        first_argument(self.field("from")?.value)
    }

    /// Points the header at another image. What it said before stays as a comment.
    pub fn set_image(&mut self, bootstrap: &str, from: &str) {
        self.replace_field("Bootstrap", bootstrap);
        self.replace_field("From", from);
        self.replace_field("Registry", "");
        self.replace_field("Namespace", "");
    }

    /// Changes only a field that is there. An empty value, which is the same as none, leaves just the comment.
    fn replace_field(&mut self, key: &str, value: &str) {
        let Some(field) = self.field(&key.to_lowercase()) else {
            return;
        };
        if field.value == value {
            return;
        }
        let index = field.line_index;
        let comment = format!("{REPLACED_LINE}{}", self.lines[index].text().trim());
        self.lines[index] = Line::new(comment);
        if !value.is_empty() {
            self.lines
                .insert(index, Line::new(format!("{key}: {value}")));
        }
    }

    /// The last line of the header that has this key, which is given in lower case.
    fn field(&self, key: &str) -> Option<Field<'_>> {
        for line_index in (0..self.header_end()).rev() {
            if let Some(value) = field_value(self.lines[line_index].text(), key) {
                return Some(Field { line_index, value });
            }
        }
        None
    }

    /// A field's value, with build arguments replaced by their defaults. `None` where it is missing or empty.
    fn expanded_field(&self, key: &str) -> Result<Option<String>> {
        let Some(field) = self.field(key) else {
            return Ok(None);
        };
        let number = field.line_index + 1;
        let value = BuildArguments::of(self).replace_in_line(field.value, number)?;
        if value.ends_with('\\') || value.starts_with(['"', '\'', '“', '~']) {
            bail!(
                "line {number}: write the value on one line, with no quotes and no `~`; the runtimes take it literally"
            );
        }
        if value.is_empty() {
            return Ok(None);
        }
        Ok(Some(value))
    }
}

/// The value in `Key: value # comment`, if the line has this key, which is given in lower case.
fn field_value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let before_comment = line.split('#').next()?;
    let (found_key, value) = before_comment.split_once(':')?;
    if found_key.trim().to_lowercase() != key {
        return None;
    }
    Some(value.trim())
}
