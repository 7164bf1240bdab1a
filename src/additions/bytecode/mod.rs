//! Compiles a Python's modules into the image, so that no job has to.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use crate::additions::layer::{FileBody, public_mode};
use crate::additions::python::uv;
use crate::additions::python::wheel_file::read_small;
use crate::additions::transaction::Transaction;
use crate::analysis::python::bytecode::{for_each_module, optimisation_level};
use crate::analysis::python::interpreters::Python;
use crate::common::blob::Blob;
use crate::common::child;
use crate::common::error::{Result, bail};
use crate::common::text::count;
use crate::image::contents::read_files;
use crate::running::runtime::{Network, ensure_same_processor};

const COMPILER: &str = include_str!("compile.py");
/// Where the image's own Python finds the work folder.
const FOLDER_IN_THE_IMAGE: &str = "/.singularity.d/sifready-compile";
/// Fewer modules than this are not worth another process.
const MODULES_PER_PROCESS: usize = 200;

/// Which Pythons get bytecode.
#[derive(Clone, Copy, PartialEq)]
pub enum Compiling {
    None,
    /// Those that get a package.
    Changed,
    All,
}

/// A CPython that can compile for the image's.
enum Compiler {
    OnThisMachine(PathBuf),
    /// The image's own, which `--run` allows.
    InTheImage,
}

/// What came of compiling for one Python, in words for the report.
pub enum Compiled {
    Done(String),
    NoCompiler(String),
}

/// Compiles what lacks valid bytecode in the Python that this command starts. Returns `None` if nothing does.
pub fn compile(transaction: &mut Transaction, command: &Path) -> Result<Option<Compiled>> {
    let context = transaction.context();
    let position = Python::position_of(&context, command);
    let Some(python) = position
        .and_then(|position| Python::all(&context).get(position))
        .cloned()
    else {
        return Ok(None);
    };
    // Each source file without valid bytecode, and the path that its bytecode would have.
    let mut uncompiled: Vec<(PathBuf, PathBuf)> = Vec::new();
    for_each_module(&context, &python, |module| {
        if let Some(compiled) = module.missing_bytecode {
            uncompiled.push((module.source.into(), compiled));
        }
    });
    let level = optimisation_level(&context);
    drop(context);
    if uncompiled.is_empty() {
        return Ok(None);
    }

    let version = python.version_text().unwrap_or_default();
    let modules = |number| {
        format!(
            "{} of {}",
            count(number, "module"),
            python.command.display()
        )
    };
    let Some(compiler) = find_compiler(transaction, &version) else {
        return Ok(Some(Compiled::NoCompiler(format!(
            "no bytecode for {}, so each start imports them two to three times as slowly; \
             put a python{version} on PATH, let uv download one, or pass --run",
            modules(uncompiled.len())
        ))));
    };
    transaction.resources.progress.begin_stage("compiling", 0);
    let folder = transaction.resources.scratch_folder()?;
    let parts = write_sources(transaction, &uncompiled, folder.path())?;
    run_compiler(transaction, &compiler, &python, folder.path(), parts, level)?;
    let compiled = add_results(transaction, &uncompiled, folder.path(), parts)?;
    Ok(
        (compiled > 0)
            .then(|| Compiled::Done(format!("compile {} to bytecode", modules(compiled)))),
    )
}

/// Takes a CPython that this machine has, else the image's own if it may run, and else one that uv downloads.
fn find_compiler(transaction: &mut Transaction, version: &str) -> Option<Compiler> {
    let settings = transaction.network;
    let probe = |program: PathBuf| interpreter_if_it_fits(&program, version, &settings.environment);
    let on_path = |name: &str| child::find_program(name, &settings.environment).and_then(probe);
    let installed = on_path(&format!("python{version}"))
        .or_else(|| on_path("python3"))
        .or_else(|| uv::find_python(version, settings).and_then(probe));
    if let Some(program) = installed {
        return Some(Compiler::OnThisMachine(program));
    }
    if transaction.permission.runner().is_ok() && ensure_same_processor(transaction.image).is_ok() {
        return Some(Compiler::InTheImage);
    }
    uv::download_python(version, settings)
        .and_then(probe)
        .map(Compiler::OnThisMachine)
}

/// The interpreter that a program starts, if that is a final release of this CPython. The program may be a pyenv shim.
fn interpreter_if_it_fits(
    program: &Path,
    version: &str,
    environment: &BTreeMap<String, String>,
) -> Option<PathBuf> {
    let code = "import sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2], sys.version_info[3], sys.executable)";
    let mut command = Command::new(program);
    command
        .args(["-S", "-I", "-c", code])
        .env_clear()
        .envs(environment);
    let printed = String::from_utf8(child::output(&mut command).ok()?.stdout).ok()?;
    printed
        .trim_end()
        .strip_prefix(&format!("cpython {version} final "))
        .map(PathBuf::from)
}

/// Deals the sources out to one file for each process, and returns how many those are.
fn write_sources(
    transaction: &Transaction,
    modules: &[(PathBuf, PathBuf)],
    folder: &Path,
) -> Result<usize> {
    let parts = transaction
        .resources
        .jobs
        .min(modules.len().div_ceil(MODULES_PER_PROCESS));
    let create = |part| File::create(folder.join(format!("{part}.sources"))).map(BufWriter::new);
    let mut files: Vec<BufWriter<File>> = (0..parts).map(create).collect::<io::Result<_>>()?;
    fs::write(folder.join("compile.py"), COMPILER)?;

    let rootfs = &transaction.image.rootfs;
    let paths: Vec<PathBuf> = modules.iter().map(|(source, _)| source.clone()).collect();
    // A file with several names is read once, and each name gets its own bytecode.
    let mut names_of_file: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, path) in paths.iter().enumerate() {
        names_of_file
            .entry(rootfs.find(path))
            .or_default()
            .push(index);
    }
    read_files(
        transaction.image,
        &paths,
        transaction.resources,
        &mut |first, body| {
            // A module that is too large to be held gets no bytecode.
            let Ok(source) = read_small(body) else {
                return Ok(());
            };
            let mtime = rootfs.get(&paths[first]).map_or(0, |file| file.meta.mtime);
            for index in names_of_file
                .remove(&rootfs.find(&paths[first]))
                .unwrap_or_default()
            {
                let name = paths[index].as_os_str().as_encoded_bytes();
                let header = [index as u32, mtime, name.len() as u32, source.len() as u32]
                    .map(u32::to_le_bytes);
                files[index % parts].write_all(&[header.as_flattened(), name, &source].concat())?;
            }
            Ok(())
        },
    )?;
    files.iter_mut().try_for_each(Write::flush)?;
    Ok(parts)
}

/// Runs `compile.py` on the sources in this folder. `level` is that of the optimisation.
fn run_compiler(
    transaction: &mut Transaction,
    compiler: &Compiler,
    python: &Python,
    folder: &Path,
    parts: usize,
    level: u8,
) -> Result<()> {
    let (mut command, folder_there) = match compiler {
        Compiler::OnThisMachine(program) => {
            let mut command = Command::new(program);
            let libraries = transaction
                .network
                .environment
                .get_key_value("LD_LIBRARY_PATH");
            command
                .env_clear()
                .envs(libraries)
                .env("PYTHONHASHSEED", "0");
            (command, folder)
        }
        Compiler::InTheImage => {
            let runner = transaction.permission.runner()?;
            runner.unpack(
                transaction.image,
                &[(format!("{FOLDER_IN_THE_IMAGE}/mount-point"), String::new())],
            )?;
            let mut command = runner.command(
                Network::None,
                &[(folder, FOLDER_IN_THE_IMAGE)],
                &[("PYTHONHASHSEED", "0")],
            );
            command.arg(&python.command);
            (command, Path::new(FOLDER_IN_THE_IMAGE))
        }
    };
    command
        .args(["-S", "-s", "-B", "-W", "ignore"])
        .arg(folder_there.join("compile.py"))
        .arg(folder_there)
        .args([parts.to_string(), level.to_string()]);
    let output = child::output(command.stdin(Stdio::null()))?;
    if !output.status.success() {
        let last_line = String::from_utf8_lossy(&output.stderr)
            .trim()
            .lines()
            .last()
            .map(String::from)
            .unwrap_or_default();
        bail!("cannot compile the bytecode (see --no-bytecode): {last_line}");
    }
    Ok(())
}

/// Adds the bytecode as one layer, in the order of the modules. A module that does not compile gets none.
fn add_results(
    transaction: &mut Transaction,
    modules: &[(PathBuf, PathBuf)],
    folder: &Path,
    parts: usize,
) -> Result<usize> {
    let mut results = BTreeMap::new();
    for part in 0..parts {
        let blob = Blob::open(&folder.join(format!("{part}.bytecode")))?;
        let mut offset = 0;
        while let Ok(header) = blob.bytes_at(offset, 8)
            && let ([index, length], _) = header.as_chunks::<4>()
        {
            let length = u64::from(u32::from_le_bytes(*length));
            results.extend(
                blob.slice(offset + 8, length)
                    .map(|code| (u32::from_le_bytes(*index) as usize, code)),
            );
            offset += 8 + length;
        }
    }
    if results.is_empty() {
        return Ok(0);
    }
    transaction.add_layer("COPY bytecode # sifready", |layer| {
        for (code, (_, path)) in results
            .iter()
            .filter_map(|(index, code)| Some((code, modules.get(*index)?)))
        {
            layer.file(
                path,
                FileBody {
                    size: code.size,
                    mode: public_mode(false),
                    bytes: &mut code.reader(),
                },
            )?;
        }
        Ok(())
    })?;
    Ok(results.len())
}
