//! What Python, Perl and the libraries of MPI, NCCL and rocBLAS say about themselves in their strings.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use memchr::memmem;
use object::ReadRef;
use regex::bytes::Regex;

use super::bytes::ElfBytes;
use super::window::{HEAD_BYTES, TAIL_BYTES};

/// The libraries that are read, by the start of their SONAME.
const MPI: [&str; 4] = [
    "libmpi.so.",
    "libmpich.so.",
    "libmpi_abi.so.",
    "libmpi_cray.so.",
];
const COLLECTIVES: [&str; 4] = ["libnccl.so", "librccl.so", "libnccl-net", "librccl-net"];
const PYTHON: [&str; 3] = ["python3", "libpython3.", "platform-python3"];
const PERL: [&str; 2] = ["perl5", "libperl.so"];
const ROCBLAS: &str = "librocblas.so";
const LONGEST_DEVICE: usize = 32;

/// The few facts that are kept of those strings.
#[derive(Debug, Default)]
pub struct Banner {
    /// An MPI's release.
    pub version: Option<String>,
    /// MPICH's device with its network modules, such as `ch4:ucx,ofi`.
    pub device: Option<String>,
    pub is_intel_mpi: bool,
    pub is_open_mpi: bool,
    /// The versions of NCCL's interface for network plugins that it takes or, for a plugin, offers.
    pub plugin_interfaces: BTreeSet<u8>,
    /// It is a rocBLAS that was built to read its kernels from side files.
    pub reads_tensile_files: bool,
    /// The minor and patch versions in a CPython's strings that look like its own release, the likeliest first.
    pub python_releases: Vec<(u32, u32)>,
    /// The strings of a Perl that look like the folders of its `@INC`.
    pub perl_folders: Vec<String>,
}

impl Banner {
    /// Reads the facts from the strings of a file with this SONAME or, for a program, this name.
    /// Returns `None` unless the name is that of Python, Perl or one of the listed libraries.
    pub fn read(bytes: &ElfBytes, soname: &str) -> Option<Box<Self>> {
        let is_one_of = |names: &[&str]| names.iter().any(|name| soname.starts_with(name));
        let add: fn(&mut Self, &[u8]) = if is_one_of(&MPI) {
            Self::add_mpi
        } else if is_one_of(&COLLECTIVES) {
            Self::add_plugin_interfaces
        } else if is_one_of(&[ROCBLAS]) {
            |banner, part| banner.reads_tensile_files |= holds(part, "TensileLibrary")
        } else if is_one_of(&PYTHON) {
            Self::add_python_releases
        } else if soname == "perl" || is_one_of(&PERL) {
            Self::add_perl_folders
        } else {
            return None;
        };
        let mut banner = Self::default();
        let head = bytes.size().min(HEAD_BYTES);
        let tail = (bytes.size() - head).min(TAIL_BYTES);
        let parts = if head + tail == bytes.size() {
            vec![(0, bytes.size())]
        } else {
            vec![(0, head), (bytes.size() - tail, tail)]
        };
        for (offset, length) in parts {
            add(
                &mut banner,
                bytes.read_bytes_at(offset, length).unwrap_or_default(),
            );
        }
        Some(Box::new(banner))
    }

    /// Records an MPI's kind, device and release.
    /// MPICH holds its configure line, and Open MPI a format string for its name. The release lies near either.
    fn add_mpi(&mut self, part: &[u8]) {
        const DEVICE: &[u8] = b"--with-device=";
        self.is_intel_mpi |= holds(part, "I_MPI_Check_image_status");
        if let Some(position) = memmem::find(part, DEVICE) {
            let value = part[position + DEVICE.len()..].iter().take(LONGEST_DEVICE);
            let device =
                value.take_while(|byte| byte.is_ascii_alphanumeric() || b":,".contains(byte));
            self.device = Some(device.map(|&byte| char::from(byte)).collect());
            self.version = if self.is_intel_mpi {
                intel_release(part)
            } else {
                release_near(part, position)
            };
        } else if let Some(position) = memmem::find(part, b"Open MPI v%d") {
            self.is_open_mpi = true;
            self.version = release_near(part, position);
        }
    }

    /// Records the strings that end in a Python release, whole strings first.
    /// The linker may store the release as the end of a longer string, such as the folder that Python is installed in.
    fn add_python_releases(&mut self, part: &[u8]) {
        const MOST_RELEASES: usize = 16;
        static RELEASE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)3\.(\d{1,2})\.(\d{1,2})(?:(?:a|b|rc)\d)?\+?\x00").expect("valid")
        });
        let number = |digits: &[u8]| String::from_utf8_lossy(digits).parse().unwrap_or_default();
        for found in RELEASE.captures_iter(part).take(MOST_RELEASES) {
            let is_whole_string = part[..found.get_match().start()].ends_with(b"\0");
            let position = if is_whole_string {
                0
            } else {
                self.python_releases.len()
            };
            self.python_releases
                .insert(position, (number(&found[1]), number(&found[2])));
        }
    }

    /// Records the paths that have `perl` in them. One string may list several, with colons between them.
    fn add_perl_folders(&mut self, part: &[u8]) {
        const MOST_FOLDERS: usize = 64;
        static PATHS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\x00((?:\.\.\.)?/[\w./:+@-]{0,512}[Pp]erl[\w./:+@-]{0,512})")
                .expect("valid")
        });
        for found in PATHS.captures_iter(part) {
            let paths = String::from_utf8_lossy(&found[1]);
            self.perl_folders.extend(paths.split(':').map(String::from));
            self.perl_folders.truncate(MOST_FOLDERS);
        }
    }

    /// Records the version in each `ncclNetPlugin_v` symbol name.
    fn add_plugin_interfaces(&mut self, part: &[u8]) {
        const SYMBOL: &[u8] = b"ncclNetPlugin_v";
        for position in memmem::find_iter(part, SYMBOL) {
            let rest = &part[position + SYMBOL.len()..];
            let length = rest
                .iter()
                .take(3)
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            let number = String::from_utf8_lossy(&rest[..length]).parse::<u8>();
            self.plugin_interfaces.extend(number);
        }
    }
}

fn holds(part: &[u8], text: &str) -> bool {
    memmem::find(part, text.as_bytes()).is_some()
}

/// Finds Intel MPI's own release, which begins with a year.
/// The string beside its configure line is the release of the MPICH that it derives from.
fn intel_release(part: &[u8]) -> Option<String> {
    static RELEASE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\x00(20\d\d\.\d{1,2}(?:\.\d)?)\x00").expect("valid"));
    Some(String::from_utf8_lossy(&RELEASE.captures(part)?[1]).into_owned())
}

/// Returns the string nearest to `position` that looks like a release number.
fn release_near(part: &[u8], position: usize) -> Option<String> {
    static RELEASE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\x00([1-9]\.\d{1,2}(?:\.\d{1,2}(?:rc\d|[ab]\d)?|rc\d|[ab]\d))\x00")
            .expect("valid")
    });
    let releases = RELEASE.captures_iter(part).filter_map(|found| found.get(1));
    let nearest = releases.min_by_key(|release| release.start().abs_diff(position))?;
    Some(String::from_utf8_lossy(nearest.as_bytes()).into_owned())
}
