//! Writes one wheel's files into a layer, with its scripts and RECORD.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::{Component, Path, PathBuf};

use super::wheel_file::{WheelArchive, WheelFile, member_text, read_small};
use crate::additions::layer::{FileBody, NewLayer, public_mode};
use crate::analysis::python::interpreters::Python;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::pip::entry_points::{self, ConsoleScript};
use crate::formats::pip::record;
use crate::formats::wheel::open_zip;

const ANY_EXECUTE: u32 = 0o111;
/// A script in a wheel that begins so gets the path of the Python that it is installed for.
const PYTHON_PLACEHOLDER: &[u8] = b"#!python";

/// Returns the folder of packages that the wheel went into.
pub fn install(layer: &mut NewLayer, wheel: &WheelFile, python: &Python) -> Result<PathBuf> {
    let scheme = &python.scheme;
    let site = if wheel.root_is_purelib {
        &scheme.purelib
    } else {
        &scheme.platlib
    };
    let mut installer = Unpacking {
        layer,
        wheel,
        python,
        site,
        shebang: entry_points::shebang(&python.command.to_string_lossy())?,
        record: BTreeMap::new(),
    };
    let mut archive = open_zip(&wheel.blob)?;
    installer.unpack(&mut archive)?;
    installer.write_entry_points(&mut archive)?;
    installer.write_records()?;
    Ok(site.clone())
}

/// One wheel while it is written.
struct Unpacking<'a, 'l> {
    layer: &'a mut NewLayer<'l>,
    wheel: &'a WheelFile,
    python: &'a Python,
    /// Where the wheel's root goes, and where the paths in RECORD start.
    site: &'a Path,
    shebang: String,
    /// Each line by its path.
    record: BTreeMap<String, String>,
}

/// A folder of the scheme, and a name that must stay inside it.
struct Destination<'a> {
    folder: PathBuf,
    name: &'a str,
}

impl Unpacking<'_, '_> {
    fn unpack(&mut self, archive: &mut WheelArchive) -> Result<()> {
        let own_record = format!("{}/RECORD", self.wheel.dist_info);
        for index in 0..archive.len() {
            let mut member = archive
                .by_index(index)
                .with_context(|| "a member cannot be read")?;
            let name = member
                .name()
                .with_context(|| "a name cannot be read")?
                .into_owned();
            if name.ends_with('/') || name == own_record {
                continue;
            }
            // pip writes a link as a file that holds its target, and so does this.
            let body = FileBody {
                size: member.size(),
                mode: public_mode(
                    member
                        .unix_mode()
                        .is_some_and(|mode| mode & ANY_EXECUTE != 0),
                ),
                bytes: &mut member,
            };
            self.write_member(&name, body).with_context(|| &name)?;
        }
        Ok(())
    }

    fn write_member(&mut self, member: &str, body: FileBody) -> Result<()> {
        let scheme = &self.python.scheme;
        let in_data = match member.split_once('/') {
            Some((top, rest)) if top.ends_with(".data") => rest,
            _ => return self.write(self.in_site(member), body),
        };
        let (part, name) = in_data.split_once('/').unwrap_or(("", in_data));
        let folder = match part {
            "purelib" => scheme.purelib.clone(),
            "platlib" => scheme.platlib.clone(),
            "data" => scheme.data.clone(),
            "headers" => scheme.headers.join(&self.wheel.name),
            "scripts" => return self.write_script(name, body),
            _ => bail!("a .data folder holds only purelib, platlib, scripts, headers and data"),
        };
        self.write(Destination { folder, name }, body)
    }

    fn write_script(&mut self, name: &str, body: FileBody) -> Result<()> {
        let mut head = Vec::new();
        let head_length = PYTHON_PLACEHOLDER.len() as u64;
        (&mut *body.bytes)
            .take(head_length)
            .read_to_end(&mut head)?;
        if head != PYTHON_PLACEHOLDER {
            // It may be a large program.
            let whole = FileBody {
                size: body.size,
                mode: public_mode(true),
                bytes: &mut Cursor::new(head).chain(body.bytes),
            };
            return self.write(self.in_scripts(name), whole);
        }
        let rest = read_small(body.bytes)?;
        let line_end = memchr::memchr(b'\n', &rest).unwrap_or(rest.len());
        let script = [self.shebang.as_bytes(), &rest[line_end..]].concat();
        self.write_bytes(self.in_scripts(name), &script, true)
    }

    fn write_entry_points(&mut self, archive: &mut WheelArchive) -> Result<()> {
        let member = format!("{}/entry_points.txt", self.wheel.dist_info);
        let declared = member_text(archive, &member)?.unwrap_or_default();
        let mut scripts = entry_points::scripts(&declared)?;
        self.name_pip_after_this_python(&mut scripts);
        for entry_point in &scripts {
            let script = entry_point.script(&self.shebang);
            self.write_bytes(self.in_scripts(&entry_point.name), script.as_bytes(), true)
                .with_context(|| format!("its command {}", entry_point.name))?;
        }
        Ok(())
    }

    /// pip's wheel is for every Python, so installers add the command that has this one's version.
    fn name_pip_after_this_python(&self, scripts: &mut Vec<ConsoleScript>) {
        let Some(mut versioned) = scripts.iter().find(|script| script.name == "pip").cloned()
        else {
            return;
        };
        versioned.name += &self.python.version_text().unwrap_or_default();
        scripts.retain(|script| !script.name.starts_with("pip3."));
        scripts.push(versioned);
    }

    fn write_records(&mut self) -> Result<()> {
        let dist_info = &self.wheel.dist_info;
        for (name, content) in [("INSTALLER", "sifready\n"), ("REQUESTED", "")] {
            let name = format!("{dist_info}/{name}");
            self.write_bytes(self.in_site(&name), content.as_bytes(), false)?;
        }
        let name = format!("{dist_info}/RECORD");
        self.record.insert(name.clone(), record::own_line(&name));
        let text: String = self.record.values().map(String::as_str).collect();
        self.write_bytes(self.in_site(&name), text.as_bytes(), false)
    }

    fn in_site<'n>(&self, name: &'n str) -> Destination<'n> {
        let folder = self.site.to_owned();
        Destination { folder, name }
    }

    fn in_scripts<'n>(&self, name: &'n str) -> Destination<'n> {
        let folder = self.python.scheme.scripts.clone();
        Destination { folder, name }
    }

    fn write_bytes(
        &mut self,
        to: Destination,
        mut bytes: &[u8],
        is_executable: bool,
    ) -> Result<()> {
        let body = FileBody {
            size: bytes.len() as u64,
            mode: public_mode(is_executable),
            bytes: &mut bytes,
        };
        self.write(to, body)
    }

    fn write(&mut self, to: Destination, body: FileBody) -> Result<()> {
        let path = self.path_inside(&to)?;
        let size = body.size;
        let digest = self.layer.file(&path, body)?;
        let recorded = relative_to(self.site, &path).to_string_lossy().into_owned();
        let line = record::line(&recorded, &digest, size);
        self.record.insert(recorded, line);
        Ok(())
    }

    /// Refuses a name that would leave its folder, by itself or through a link of the image.
    fn path_inside(&self, to: &Destination) -> Result<PathBuf> {
        let shown = to.folder.display();
        if to.name.contains(char::is_control) {
            bail!("its name holds a control character");
        }
        let mut path = to.folder.clone();
        for part in Path::new(to.name).components() {
            match part {
                Component::Normal(name) => path.push(name),
                Component::CurDir => {}
                _ => bail!("it leads outside {shown}"),
            }
        }
        let real_parent = self.layer.real_path(path.parent().unwrap_or(&path))?;
        if !real_parent.starts_with(self.layer.real_path(&to.folder)?) {
            bail!("it leads outside {shown}, to {}", real_parent.display());
        }
        Ok(path)
    }
}

/// The way from a folder to a path, both absolute.
fn relative_to(folder: &Path, path: &Path) -> PathBuf {
    let mut way = PathBuf::new();
    for ancestor in folder.ancestors() {
        if let Ok(rest) = path.strip_prefix(ancestor) {
            return way.join(rest);
        }
        way.push("..");
    }
    path.to_owned()
}
