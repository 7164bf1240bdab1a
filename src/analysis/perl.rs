//! Follows the modules that a Perl script loads as it is compiled, through that Perl's own search path.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::context::Context;
use super::index::{Binary, Index, is_in_a_cache};
use super::python::source::{has_interpreter, source_of};
use super::startup::invocation::Invocation;
use crate::formats::perl::{PerlStep, steps};
use crate::image::rootfs::tree::{Id, Rootfs};
use crate::input::inspect::interest::{Interest, Keep};

pub const PERL_SOURCE: Interest = Interest {
    wants: |file| {
        let is_script = file.name.ends_with(".pl") && !file.path.contains("/unicore/");
        is_script || file.name.ends_with(".pm") || has_interpreter(file.head, "perl")
    },
    keep: Keep::Stashed,
};

/// How many files are read for one script.
const MOST_FILES: usize = 1000;
/// How deep modules are followed into one another.
const MOST_DEPTH: usize = 64;

/// A module at which a script stops.
pub struct MissingModule {
    /// Such as `Bio::Seq`.
    pub name: String,
    /// The file and line that load it. `None` for code on the command line.
    pub place: Option<(PathBuf, usize)>,
    pub perl: PathBuf,
    /// False where the search path has a part that is not known.
    pub is_certain: bool,
}

impl MissingModule {
    /// Its file below a folder of the search path: `Bio/Seq.pm`.
    pub fn file(&self) -> String {
        file_of(&self.name)
    }

    /// The folders of the image that have it, although they are not searched.
    pub fn folders_that_have_it(&self, context: &Context) -> Vec<PathBuf> {
        let file = self.file();
        let depth = file.split('/').count();
        let copies = Index::of(context)
            .perl_modules
            .iter()
            .filter(|path| path.ends_with(&file) && !is_in_a_cache(context.rootfs, path));
        // `JSON/XS.pm` is no copy of the module `XS`.
        let declares_it = |path: &&PathBuf| {
            context
                .rootfs
                .get(path)
                .and_then(source_of)
                .is_none_or(|source| declares(&source, &self.name))
        };
        copies
            .filter(declares_it)
            .filter_map(|path| path.ancestors().nth(depth))
            .map(Path::to_owned)
            .collect()
    }
}

/// Returns the first module that this start of Perl does not find. `None` for any other program.
pub fn missing_module(context: &Context, start: &Invocation) -> Option<MissingModule> {
    let name = start.program.file_name()?.to_str()?;
    if name != "perl" && !name.starts_with("perl5") {
        return None;
    }
    let rootfs = context.rootfs;
    let run = PerlRun::of(start)?;
    let built_in = built_in_folders(context, &start.program)?;
    let mut compilation = Compilation {
        context,
        rootfs,
        start,
        script: run.script.clone(),
        folders: built_in.clone(),
        built_in: &built_in,
        is_path_known: start.is_environment_known && start.variable("PERL5OPT").likely().is_none(),
        seen: HashSet::new(),
        sources: Vec::new(),
    };
    for variable in ["PERL5LIB", "PERLLIB"] {
        let path = start.variable(variable).as_search_path();
        compilation.is_path_known &= path.is_complete;
        path.iter()
            .for_each(|folder| compilation.add_folder(folder));
    }
    run.folders
        .iter()
        .for_each(|folder| compilation.add_folder(folder));
    // A Perl before 5.26 also searches the current folder.
    compilation.folders.extend(
        start
            .folder
            .clone()
            .filter(|_| built_in.iter().any(|folder| is_of_an_old_perl(folder))),
    );

    let (name, place) = compilation
        .read(None, &PerlFile::of_text(run.code), 0)
        .or_else(|| {
            let script = run.script?;
            let file = PerlFile::at(context, rootfs.find(&script)?)?;
            compilation.read(Some(&script), &file, 0)
        })?;
    let missing = MissingModule {
        name,
        place,
        perl: start.program.clone(),
        is_certain: compilation.is_path_known,
    };
    let is_inline = compilation
        .sources
        .iter()
        .any(|file| declares(&file.source, &missing.name));
    let may_be_found =
        is_inline || (!missing.is_certain && !missing.folders_that_have_it(context).is_empty());
    (!may_be_found).then_some(missing)
}

/// A file's text, with what compiling it does.
struct PerlFile {
    source: String,
    steps: Vec<PerlStep>,
}

/// The files that have been read. The scripts of one image load mostly the same modules.
#[derive(Default)]
struct ReadFiles(RefCell<HashMap<Id, Option<Rc<PerlFile>>>>);

impl PerlFile {
    fn of_text(source: String) -> Rc<Self> {
        Rc::new(Self {
            steps: steps(&source),
            source,
        })
    }

    /// `None` for a file whose text was not kept.
    fn at(context: &Context, id: Id) -> Option<Rc<Self>> {
        let mut read = context.remember(|_| ReadFiles::default()).0.borrow_mut();
        read.entry(id)
            .or_insert_with(|| source_of(&context.rootfs[id]).map(Self::of_text))
            .clone()
    }
}

/// What the arguments of `perl` ask for.
#[derive(Default)]
struct PerlRun<'a> {
    /// From `-I`.
    folders: Vec<&'a str>,
    /// From `-M` and `-e`.
    code: String,
    script: Option<PathBuf>,
}

impl<'a> PerlRun<'a> {
    /// `None` where a word before the script is not known, or Perl is to search for the script.
    fn of(start: &'a Invocation) -> Option<Self> {
        let mut run = Self::default();
        let mut has_program = false;
        let mut words = start.arguments.values.iter().map(|value| value.known());
        while let Some(word) = words.next() {
            let Some(flags) = word.and_then(|word| word.strip_prefix('-')) else {
                run.script = if has_program {
                    None
                } else {
                    Some(start.path_of(word?)?)
                };
                break;
            };
            let rest = flags.trim_start_matches(['w', 'W', 'T', 't', 'l', 'n', 'p', 'a', 'c', 's']);
            let Some((letter, attached)) = rest.split_at_checked(1) else {
                continue;
            };
            let mut value = || {
                if attached.is_empty() {
                    words.next()?
                } else {
                    Some(attached)
                }
            };
            match letter {
                "I" => run.folders.push(value()?),
                "M" | "m" => {
                    let (module, list) = attached.split_once('=').unwrap_or((attached, ""));
                    run.code += &format!("use {module} qw({});\n", list.replace(',', " "));
                }
                "e" | "E" => {
                    run.code += &format!("{}\n", value()?);
                    has_program = true;
                }
                "S" | "x" | "v" | "V" | "h" => return None,
                _ => {}
            }
        }
        Some(run)
    }
}

/// The state of one Perl while it compiles a script.
struct Compilation<'a> {
    context: &'a Context<'a>,
    rootfs: &'a Rootfs,
    start: &'a Invocation,
    /// As `$0` has it, links and all.
    script: Option<PathBuf>,
    /// `@INC`, with the folders that are added first.
    folders: Vec<PathBuf>,
    built_in: &'a [PathBuf],
    is_path_known: bool,
    seen: HashSet<Id>,
    sources: Vec<Rc<PerlFile>>,
}

impl Compilation<'_> {
    /// Follows one file, and returns the first module that is missing, with the place that loads it.
    fn read(
        &mut self,
        file: Option<&Path>,
        source: &Rc<PerlFile>,
        depth: usize,
    ) -> Option<(String, Option<(PathBuf, usize)>)> {
        self.sources.push(source.clone());
        // Installed modules touch `@INC` only to take the current folder out, or within functions of their own.
        let is_installed = file.is_some_and(|file| {
            depth > 0 && self.built_in.iter().any(|folder| file.starts_with(folder))
        });
        for step in &source.steps {
            match step {
                PerlStep::ChangeSearch => self.is_path_known &= is_installed,
                PerlStep::AddFolders(folders) => folders
                    .iter()
                    .for_each(|folder| self.add_typed_folder(folder)),
                PerlStep::Load { module, line } => {
                    let Some(path) = self.find(module) else {
                        return Some((module.clone(), file.map(|file| (file.to_owned(), *line))));
                    };
                    if let Some(source) = self.unread_source(module, &path, depth)
                        && let Some(missing) = self.read(Some(&path), &source, depth + 1)
                    {
                        return Some(missing);
                    }
                }
            }
        }
        None
    }

    fn find(&self, module: &str) -> Option<PathBuf> {
        let file = file_of(module);
        self.folders
            .iter()
            .map(|folder| folder.join(&file))
            .find(|path| self.rootfs.is_file(path))
    }

    /// The text of a module that is still to be followed. Pragmas such as `lib` are not, since they are understood.
    fn unread_source(&mut self, module: &str, path: &Path, depth: usize) -> Option<Rc<PerlFile>> {
        let id = self.rootfs.find(path)?;
        let is_pragma = module.starts_with(char::is_lowercase)
            && self.rootfs.exists(path.with_file_name("strict.pm"));
        if is_pragma || ["lib", "parent", "base"].contains(&module) || !self.seen.insert(id) {
            return None;
        }
        let source = PerlFile::at(self.context, id)
            .filter(|_| depth < MOST_DEPTH && self.seen.len() < MOST_FILES);
        self.is_path_known &= source.is_some();
        source
    }

    /// Adds a folder as a script spells it, which may be with the variables of FindBin.
    fn add_typed_folder(&mut self, typed: &str) {
        static FIND_BIN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\{?(?:FindBin::)?(Real)?(?:Bin|Dir)\b\}?").expect("valid")
        });
        let folder = FIND_BIN.replace_all(typed, |found: &Captures| {
            let folder = self.folder_of_script(found.get(1).is_some());
            folder.map_or("$".into(), |folder| folder.display().to_string())
        });
        if folder.contains(['$', '@']) {
            self.is_path_known = false;
        } else {
            self.add_folder(&folder);
        }
    }

    /// FindBin's `$Bin` is the folder of the link by which the script was started, and `$RealBin` that of its file.
    fn folder_of_script(&self, follows_links: bool) -> Option<PathBuf> {
        let script = self.script.as_ref()?;
        let script = if follows_links {
            &self.rootfs.canonical(script)?
        } else {
            script
        };
        self.rootfs.canonical(script.parent()?)
    }

    /// Puts a folder first, with the folders in it that are named after a version or an architecture.
    fn add_folder(&mut self, name: &str) {
        let is_the_images = name.starts_with('/')
            && self
                .rootfs
                .exists(Path::new(name).iter().take(2).collect::<PathBuf>());
        self.is_path_known &= is_the_images;
        let mut added = Vec::from_iter(self.start.path_of(name));
        for _ in 0..2 {
            for folder in added.clone() {
                let inner = self
                    .rootfs
                    .names_in(&folder)
                    .filter(|name| name.starts_with("5.") || name.contains("-linux"));
                added.extend(inner.map(|name| folder.join(&*name)));
            }
        }
        self.folders.splice(..0, added);
    }
}

/// The folders that a Perl searches by itself, from the strings of its program or library.
/// `None` where those do not lead to its standard modules.
fn built_in_folders(context: &Context, perl: &Path) -> Option<Vec<PathBuf>> {
    let rootfs = context.rootfs;
    let program = Binary::at(rootfs, &rootfs.canonical(perl)?)?;
    let bin = program.path.parent()?;
    let mut files = vec![program.clone()];
    for name in program
        .elf
        .needed
        .iter()
        .filter(|name| name.starts_with("libperl"))
    {
        let copies = Index::of(context)
            .copies_of(name)
            .iter()
            .filter(|path| bin.parent().is_some_and(|prefix| path.starts_with(prefix)));
        files.extend(copies.filter_map(|path| Binary::at(rootfs, path)));
    }
    let typed = files
        .iter()
        .filter_map(|file| file.elf.banner.as_ref())
        .flat_map(|banner| &banner.perl_folders);
    // A Perl that can be moved spells the folder of its program as `...`.
    let folders: Vec<PathBuf> = typed
        .map(|folder| bin.join(folder.strip_prefix(".../").unwrap_or(folder)))
        .collect();
    folders
        .iter()
        .any(|folder| rootfs.is_file(folder.join("strict.pm")))
        .then_some(folders)
}

/// Whether a built-in folder shows a Perl before 5.26. Red Hat's have no version in their names, so they may be one.
fn is_of_an_old_perl(folder: &Path) -> bool {
    let minor = |name: &str| {
        name.strip_prefix("5.")?
            .split('.')
            .next()?
            .parse::<u32>()
            .ok()
    };
    folder.ends_with("lib64/perl5")
        || folder
            .iter()
            .filter_map(|name| minor(name.to_str()?))
            .any(|minor| minor < 26)
}

fn file_of(module: &str) -> String {
    format!("{}.pm", module.replace("::", "/"))
}

/// Whether the text has a `package` statement for this module.
fn declares(source: &str, module: &str) -> bool {
    source.split("package").skip(1).any(|after| {
        let rest = after.trim_start().strip_prefix(module);
        rest.is_some_and(|rest| rest.starts_with([';', ' ', '{', '\n', '\r']))
    })
}
