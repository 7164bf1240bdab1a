//! Builds small ELF files, GPU bundles and loader caches, so that tests need no compiler.

const BASE: usize = 0x40_0000;

fn le(fields: &[(usize, usize)]) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|&(value, width)| (value as u64).to_le_bytes().into_iter().take(width))
        .collect()
}

#[derive(Clone, Default)]
pub struct ElfFile {
    machine: u16,
    interpreter: Option<String>,
    /// Dynamic entries whose value is a string.
    named: Vec<(usize, String)>,
    needs: Vec<[String; 3]>,
    definitions: Vec<String>,
    exports: Vec<String>,
    /// Each with whether it is a function that may be bound at its first call.
    imports: Vec<(String, bool)>,
    has_executable_stack: bool,
    has_gnu_hash: bool,
    payload: Vec<u8>,
    padding: (usize, usize),
}

impl ElfFile {
    pub fn program() -> Self {
        Self {
            machine: 62,
            ..Self::default()
        }
    }

    pub fn library(soname: &str) -> Self {
        Self::program().entry(14, soname)
    }

    /// A Python extension module.
    pub fn module() -> Self {
        Self::program().extension()
    }

    pub fn extension(self) -> Self {
        self.exports("PyInit_module")
    }

    /// Makes an extension module answer to the name of its file.
    pub fn installed_as(self, path: &str) -> Self {
        if !self.exports.iter().any(|name| name == "PyInit_module") {
            return self;
        }
        let mut stems = path.rsplit('/').filter_map(|name| name.split('.').next());
        let module = stems.find(|stem| *stem != "__init__").unwrap();
        self.exports(&format!("PyInit_{module}"))
    }

    pub fn exports(mut self, symbol: &str) -> Self {
        self.exports.push(symbol.into());
        self
    }

    /// A function, which is bound at its first call.
    pub fn calls(mut self, symbol: &str) -> Self {
        self.imports.push((symbol.into(), true));
        self
    }

    /// A variable, which is bound as the file loads.
    pub fn reads(mut self, symbol: &str) -> Self {
        self.imports.push((symbol.into(), false));
        self
    }

    /// In place of the older kind of hash table.
    pub fn gnu_hash(self) -> Self {
        Self {
            has_gnu_hash: true,
            ..self
        }
    }

    pub fn executable_stack(self) -> Self {
        Self {
            has_executable_stack: true,
            ..self
        }
    }

    pub fn machine(self, machine: u16) -> Self {
        Self { machine, ..self }
    }

    pub fn interpreter(self, path: &str) -> Self {
        Self {
            interpreter: Some(path.into()),
            ..self
        }
    }

    pub fn dynamic(self) -> Self {
        self.interpreter("/lib64/ld-linux-x86-64.so.2")
            .needs("libc.so.6")
    }

    fn entry(mut self, tag: usize, text: &str) -> Self {
        if !self.named.contains(&(tag, text.into())) {
            self.named.push((tag, text.into()));
        }
        self
    }

    pub fn needs(self, library: &str) -> Self {
        self.entry(1, library)
    }

    pub fn rpath(self, path: &str) -> Self {
        self.entry(15, path)
    }

    pub fn runpath(self, path: &str) -> Self {
        self.entry(29, path)
    }

    pub fn needs_version(mut self, library: &str, version: &str, symbol: &str) -> Self {
        self.needs
            .push([library, version, symbol].map(str::to_owned));
        self.needs(library)
    }

    /// Versions, separated by spaces.
    pub fn defines(mut self, versions: &str) -> Self {
        self.definitions
            .extend(versions.split(' ').map(str::to_owned));
        self
    }

    /// Placed on the second page, which is also the entry point.
    pub fn payload(self, payload: &[u8]) -> Self {
        Self {
            payload: payload.into(),
            ..self
        }
    }

    /// Zeros before and after the dynamic tables.
    pub fn padded(self, before: usize, after: usize) -> Self {
        Self {
            padding: (before, after),
            ..self
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut file = vec![0; 64 + 4 * 56];
        let interpreter = self.interpreter.as_ref().map_or((0, 0), |path| {
            (
                place(&mut file, format!("{path}\0").as_bytes()),
                path.len() + 1,
            )
        });
        if !self.payload.is_empty() {
            file.resize(4096, 0);
            file.extend(&self.payload);
        }
        file.resize(file.len() + self.padding.0, 0);
        let is_static = self.named.is_empty() && self.exports.is_empty();
        let dynamic = if is_static {
            Vec::new()
        } else {
            self.tables(&mut file)
        };
        file.resize(file.len() + self.padding.1, 0);
        let dynamic = (place(&mut file, &dynamic), dynamic.len());
        let segment = |kind, (offset, size): (usize, usize)| {
            le(&[
                (if size > 0 { kind } else { 0 }, 4),
                (5, 4),
                (offset, 8),
                (BASE + offset, 8),
                (0, 8),
                (size, 8),
                (size, 8),
                (4096, 8),
            ])
        };
        let header = le(&[
            (if is_static { 2 } else { 3 }, 2),
            (self.machine.into(), 2),
            (1, 4),
            (BASE + 4096, 8),
            (64, 8),
            (0, 8),
            (0, 4),
            (64, 2),
            (56, 2),
            (4, 2),
            (0, 6),
        ]);
        let start = [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
            header,
            segment(3, interpreter),
            segment(1, (0, file.len())),
            segment(2, dynamic),
            le(&[
                (0x6474_e551, 4),
                (6 + usize::from(self.has_executable_stack), 4),
            ]),
        ]
        .concat();
        file[..start.len()].copy_from_slice(&start);
        file
    }

    /// With its tag. The exports are the last of the symbols. A GNU table has a bucket for each, so no two may share one.
    fn hash_table(&self, symbols: usize) -> (usize, Vec<u8>) {
        if !self.has_gnu_hash {
            return (4, le(&[(0, 4), (symbols, 4)]));
        }
        let base = symbols - self.exports.len();
        let (mut buckets, mut chains) = ([(0, 4); 61], Vec::new());
        for (index, name) in self.exports.iter().enumerate() {
            let hash = name.bytes().fold(5381u32, |hash, byte| {
                hash.wrapping_mul(33).wrapping_add(byte.into())
            }) as usize;
            assert_eq!(buckets[hash % 61].0, 0, "{name} shares a bucket");
            buckets[hash % 61].0 = base + index;
            chains.push((hash | 1, 4));
        }
        let header = [(61, 4), (base, 4), (1, 4), (0, 4), (usize::MAX, 8)];
        (0x6fff_fef5, le(&[&header[..], &buckets, &chains].concat()))
    }

    /// Appends the tables, and returns the dynamic section that points to them.
    fn tables(&self, file: &mut Vec<u8>) -> Vec<u8> {
        let mut strings = vec![0];
        let mut string = |text: &str| place(&mut strings, format!("{text}\0").as_bytes());
        let mut entries: Vec<(usize, usize)> = self
            .named
            .iter()
            .map(|(tag, text)| (*tag, string(text)))
            .collect();
        let (mut calls, mut addresses) = (Vec::new(), Vec::new());
        let (mut symbols, mut versions, mut needs, mut definitions) =
            (vec![0; 24], vec![0; 2], Vec::new(), Vec::new());
        for (index, [library, version, symbol]) in self.needs.iter().enumerate() {
            let next = if index + 1 < self.needs.len() { 32 } else { 0 };
            needs.extend(le(&[
                (1, 2),
                (1, 2),
                (string(library), 4),
                (16, 4),
                (next, 4),
                (0, 6),
                (index + 2, 2),
                (string(version), 4),
                (0, 4),
            ]));
            calls.extend(relocation(symbols.len() / 24, 7));
            symbols.extend(symbol_entry(string(symbol), 0));
            versions.extend(le(&[(index + 2, 2)]));
        }
        for (name, is_function) in &self.imports {
            if *is_function {
                calls.extend(relocation(symbols.len() / 24, 7));
            } else {
                addresses.extend(relocation(symbols.len() / 24, 6));
            }
            symbols.extend(symbol_entry(string(name), 0));
            versions.extend(le(&[(1, 2)]));
        }
        for name in &self.exports {
            symbols.extend(symbol_entry(string(name), 1));
            versions.extend(le(&[(1, 2)]));
        }
        for (index, version) in self.definitions.iter().enumerate() {
            let next = if index + 1 < self.definitions.len() {
                28
            } else {
                0
            };
            definitions.extend(le(&[
                (1, 2),
                (0, 2),
                (index + 2, 2),
                (1, 2),
                (0, 4),
                (20, 4),
                (next, 4),
                (string(version), 4),
                (0, 4),
            ]));
        }
        entries.extend([(10, strings.len()), (2, calls.len()), (8, addresses.len())]);
        let hash = self.hash_table(symbols.len() / 24);
        let tables = [
            (5, strings),
            (6, symbols),
            hash,
            (23, calls),
            (7, addresses),
            (0x6fff_fff0, versions),
            (0x6fff_fffe, needs),
            (0x6fff_fffc, definitions),
        ];
        entries.extend(
            tables
                .iter()
                .filter(|(_, table)| !table.is_empty())
                .map(|(tag, table)| (*tag, BASE + place(file, table))),
        );
        entries
            .iter()
            .chain(&[(0, 0)])
            .flat_map(|&(tag, value)| le(&[(tag, 8), (value, 8)]))
            .collect()
    }
}

/// A global symbol. Section 0 means that it is undefined.
fn symbol_entry(name: usize, section: usize) -> Vec<u8> {
    le(&[(name, 4), (0x10, 2), (section, 2), (0, 8), (0, 8)])
}

fn relocation(symbol: usize, kind: usize) -> Vec<u8> {
    le(&[(0, 8), (kind, 4), (symbol, 4), (0, 8)])
}

fn place(file: &mut Vec<u8>, bytes: &[u8]) -> usize {
    file.extend(bytes);
    file.len() - bytes.len()
}

pub fn hip_bundle(targets: &[&str]) -> Vec<u8> {
    let ids = ["host-x86_64-unknown-linux--".to_owned()]
        .into_iter()
        .chain(
            targets
                .iter()
                .map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}")),
        );
    let entries =
        ids.flat_map(|id| [le(&[(4096, 8), (0, 8), (id.len(), 8)]), id.into_bytes()].concat());
    [
        b"__CLANG_OFFLOAD_BUNDLE__".to_vec(),
        le(&[(targets.len() + 1, 8)]),
        entries.collect(),
    ]
    .concat()
}

pub fn compressed_bundle(version: usize, plain: &[u8]) -> Vec<u8> {
    let payload = zstd::encode_all(plain, 1).unwrap();
    let sizes = match version {
        1 => le(&[(plain.len(), 4)]),
        2 => le(&[(24 + payload.len(), 4), (plain.len(), 4)]),
        _ => le(&[(32 + payload.len(), 8), (plain.len(), 8)]),
    };
    [
        b"CCOB".to_vec(),
        le(&[(version, 2), (1, 2)]),
        sizes,
        vec![0; 8],
        payload,
    ]
    .concat()
}

/// Each entry is a kind (1 PTX, 2 machine code) and an architecture. The PTX is of version 8.4.
pub fn fatbin(entries: &[(usize, usize)]) -> Vec<u8> {
    let entry = |&(kind, architecture): &(usize, usize)| {
        [
            le(&[
                (kind, 2),
                (0x0101, 2),
                (64, 4),
                (16, 8),
                (0, 8),
                (4, 2),
                (8, 2),
                (architecture, 4),
            ]),
            vec![0; 48],
        ]
        .concat()
    };
    let body: Vec<u8> = entries.iter().flat_map(entry).collect();
    [
        le(&[(0xba55_ed50, 4), (1, 2), (16, 2), (body.len(), 8)]),
        body,
    ]
    .concat()
}

pub fn loader_cache(paths: &[&str]) -> Vec<u8> {
    let (mut rows, mut strings, start) = (Vec::new(), Vec::new(), 48 + 24 * paths.len());
    for path in paths {
        let at = start + place(&mut strings, format!("{path}\0").as_bytes());
        rows.extend(le(&[
            (0x0303, 4),
            (at + path.rfind('/').unwrap() + 1, 4),
            (at, 4),
            (0, 4),
            (0, 8),
        ]));
    }
    [
        b"glibc-ld.so.cache1.1".to_vec(),
        le(&[(paths.len(), 4)]),
        vec![0; 24],
        rows,
        strings,
    ]
    .concat()
}
