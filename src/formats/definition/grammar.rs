//! Refuses what Apptainer cannot parse, as its parser does in `pkg/build/types/parser/deffile.go`.

use std::mem;

use super::Definition;
use crate::common::error::{Result, bail};

const SECTIONS: [&str; 11] = [
    "arguments",
    "environment",
    "files",
    "help",
    "labels",
    "post",
    "pre",
    "runscript",
    "setup",
    "startscript",
    "test",
];
const APP_SECTIONS: [&str; 8] = [
    "appenv",
    "appfiles",
    "apphelp",
    "appinstall",
    "applabels",
    "apprun",
    "appstart",
    "apptest",
];
/// `otherurl` takes a number at its end.
const HEADER_KEYS: [&str; 21] = [
    "bootstrap",
    "confurl",
    "fingerprints",
    "from",
    "include",
    "includecmd",
    "library",
    "mirrorurl",
    "modules",
    "namespace",
    "osversion",
    "otherurl",
    "product",
    "productpgp",
    "regcode",
    "registerurl",
    "registry",
    "setopt",
    "stage",
    "updateurl",
    "user",
];

impl Definition {
    pub(super) fn ensure_known_sections(&self) -> Result<()> {
        for section in self.sections() {
            let (number, heading) = (section.number, section.heading.text().trim());
            // Only a space ends the name.
            let name = heading
                .trim_start_matches('%')
                .split(' ')
                .next()
                .unwrap_or_default()
                .to_lowercase();
            if APP_SECTIONS.contains(&&*name) && section.arguments().is_empty() {
                bail!("line {number}: `{heading}` lacks the name of its app");
            }
            if !APP_SECTIONS.contains(&&*name) && !SECTIONS.contains(&&*name) {
                bail!(
                    "line {number}: `%{name}` is not a section, so no runtime can build the file. Each line that begins with `%` opens one"
                );
            }
        }
        Ok(())
    }

    pub(super) fn ensure_known_header(&self) -> Result<()> {
        let mut is_continued = false;
        for (number, line) in (1..).zip(&self.lines[..self.header_end()]) {
            let text = line.text().split('#').next().unwrap_or_default().trim();
            if !mem::replace(&mut is_continued, text.ends_with('\\')) && !text.is_empty() {
                let Some((key, _)) = text.split_once(':') else {
                    bail!(
                        "line {number}: `{text}` stands before the first section, and is not `Key: value`"
                    )
                };
                let key = key.trim();
                if !HEADER_KEYS.contains(
                    &key.to_lowercase()
                        .trim_end_matches(|next: char| next.is_ascii_digit()),
                ) {
                    bail!(
                        "line {number}: `{key}` is not a key of the header, so no runtime can build the file"
                    );
                }
            }
        }
        Ok(())
    }
}
