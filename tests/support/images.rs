//! Builds layers and image archives in memory.

use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

#[derive(Clone, Debug)]
struct Member {
    kind: EntryType,
    path: Vec<u8>,
    mode: u32,
    owner: u64,
    /// A file's content, or a link's target.
    data: Vec<u8>,
}

/// Names are written as given, without the checks of a careful writer.
#[derive(Clone, Debug, Default)]
pub struct Tar(Vec<Member>);

pub fn pax_record(key: &str, value: &[u8]) -> Vec<u8> {
    let rest = key.len() + value.len() + 3;
    let length = (rest..)
        .find(|length| rest + length.to_string().len() == *length)
        .unwrap();
    [format!("{length} {key}=").as_bytes(), value, b"\n"].concat()
}

impl Tar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(mut self, kind: EntryType, path: &[u8], mode: u32, data: &[u8]) -> Self {
        self.0.push(Member {
            kind,
            path: path.into(),
            mode,
            owner: 0,
            data: data.into(),
        });
        self
    }

    pub fn file(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.add(EntryType::Regular, path.as_bytes(), 0o644, data.as_ref())
    }

    pub fn program(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.file(path, data).mode(0o755)
    }

    pub fn folder(self, path: &str) -> Self {
        self.add(EntryType::Directory, path.as_bytes(), 0o755, &[])
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.add(
            EntryType::Symlink,
            path.as_bytes(),
            0o777,
            target.as_bytes(),
        )
    }

    pub fn hardlink(self, path: &str, target: &str) -> Self {
        self.add(EntryType::Link, path.as_bytes(), 0o644, target.as_bytes())
    }

    /// Extended records for the member that follows.
    pub fn pax(self, records: &[u8]) -> Self {
        self.add(EntryType::XHeader, b"pax", 0o644, records)
    }

    /// Changes the member added last.
    pub fn mode(mut self, mode: u32) -> Self {
        self.0.last_mut().unwrap().mode = mode;
        self
    }

    pub fn owner(mut self, id: u64) -> Self {
        self.0.last_mut().unwrap().owner = id;
        self
    }

    pub fn then(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for member in &self.0 {
            let is_link = matches!(member.kind, EntryType::Symlink | EntryType::Link);
            let (target, body) = if is_link {
                (&member.data[..], &[][..])
            } else {
                (&[][..], &member.data[..])
            };
            for (kind, name) in [
                (EntryType::GNULongName, &member.path[..]),
                (EntryType::GNULongLink, target),
            ] {
                if name.len() > 100 {
                    out.extend(header(kind, b"././@LongLink", name.len() as u64, |_| {}));
                    append_padded(&mut out, name);
                }
            }
            out.extend(header(
                member.kind,
                &member.path,
                body.len() as u64,
                |header| {
                    header.set_mode(member.mode);
                    header.set_uid(member.owner);
                    header.set_gid(member.owner);
                    copy_start(target, &mut header.as_old_mut().linkname);
                },
            ));
            append_padded(&mut out, body);
        }
        out.extend([0; 1024]);
        out
    }
}

pub fn header(
    kind: EntryType,
    path: &[u8],
    size: u64,
    adjust: impl FnOnce(&mut Header),
) -> [u8; 512] {
    let mut header = if kind == EntryType::XHeader {
        Header::new_ustar()
    } else {
        Header::new_gnu()
    };
    copy_start(path, &mut header.as_old_mut().name);
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(1_700_000_000);
    if matches!(kind, EntryType::Char | EntryType::Block) {
        header
            .set_device_major(1)
            .and_then(|()| header.set_device_minor(300))
            .unwrap();
    }
    adjust(&mut header);
    header.set_cksum();
    *header.as_bytes()
}

fn copy_start(from: &[u8], to: &mut [u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

fn append_padded(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(bytes);
    out.resize(out.len().next_multiple_of(512), 0);
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// An archive after someone has changed one word in it, and kept every name and size.
pub fn edited_by_hand(mut archive: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    let at = memchr::memmem::find(&archive, old.as_bytes()).unwrap();
    archive[at..at + old.len()].copy_from_slice(new.as_bytes());
    archive
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(Sha256::new_with_prefix(bytes))
}

pub fn hex(hasher: Sha256) -> String {
    hasher
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Incompressible, and the same for the same seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let words = std::iter::repeat_with(|| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.wrapping_mul(0x2545_f491_4f6c_dd1d).to_le_bytes()
    });
    words.flatten().take(length).collect()
}

#[derive(Clone)]
pub struct Image {
    pub layers: Vec<Vec<u8>>,
    pub config: Value,
    pub name: String,
}

/// Blobs by their hex digest.
#[derive(Default)]
pub struct Blobs(pub std::collections::BTreeMap<String, Vec<u8>>);

pub const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";

impl Blobs {
    /// Returns its descriptor.
    pub fn add(&mut self, media_type: &str, bytes: impl Into<Vec<u8>>) -> Value {
        let bytes = bytes.into();
        let descriptor = json!({"mediaType": media_type, "digest": format!("sha256:{}", sha256(&bytes)), "size": bytes.len()});
        self.0.insert(sha256(&bytes), bytes);
        descriptor
    }

    pub fn add_index(&mut self, manifests: &[Value]) -> Value {
        self.add(
            INDEX_TYPE,
            json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests})
                .to_string(),
        )
    }

    pub fn layout(&self, top_level: &[Value]) -> Tar {
        let index = json!({"schemaVersion": 2, "manifests": top_level}).to_string();
        let start = Tar::new()
            .folder("blobs/")
            .folder("blobs/sha256/")
            .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
        self.0
            .iter()
            .fold(start, |tar, (hex, bytes)| {
                tar.file(&format!("blobs/sha256/{hex}"), bytes)
            })
            .file("index.json", index)
    }
}

impl Image {
    pub fn new(layers: &[Tar], runtime_config: Value) -> Self {
        let config = json!({"architecture": "amd64", "os": "linux", "created": "2024-07-01T00:00:00Z", "config": runtime_config});
        Self {
            layers: layers.iter().map(Tar::bytes).collect(),
            config,
            name: "case:1".into(),
        }
    }

    pub fn with_layer(mut self, layer: Tar) -> Self {
        self.layers.push(layer.bytes());
        self
    }

    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.config["config"][key] = value;
        self
    }

    pub fn with_env(mut self, entries: &[&str]) -> Self {
        self.config["config"]["Env"]
            .as_array_mut()
            .unwrap()
            .extend(entries.iter().map(|entry| json!(entry)));
        self
    }

    pub fn config_bytes(&self) -> Vec<u8> {
        let mut config = self.config.clone();
        let ids: Vec<String> = self
            .layers
            .iter()
            .map(|layer| format!("sha256:{}", sha256(layer)))
            .collect();
        config["rootfs"] = json!({"type": "layers", "diff_ids": ids});
        config.to_string().into()
    }

    pub fn docker_archive(&self) -> Vec<u8> {
        docker_save(&[self]).bytes()
    }

    /// Adds layers, config and manifest, and returns the manifest's descriptor.
    pub fn add_to(
        &self,
        blobs: &mut Blobs,
        compress: fn(&[u8]) -> Vec<u8>,
        layer_type: Option<&str>,
    ) -> Value {
        let layer = |plain: &Vec<u8>| {
            let stored = compress(plain);
            let ending = [(0x1f, "+gzip"), (0x28, "+zstd")]
                .iter()
                .find(|(first, _)| stored.first() == Some(first))
                .map_or("", |known| known.1);
            blobs.add(
                layer_type.unwrap_or(&format!("application/vnd.oci.image.layer.v1.tar{ending}")),
                stored,
            )
        };
        let layers: Vec<Value> = self.layers.iter().map(layer).collect();
        let config = blobs.add(
            "application/vnd.oci.image.config.v1+json",
            self.config_bytes(),
        );
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        let mut descriptor = blobs.add(MANIFEST_TYPE, manifest.to_string());
        descriptor["platform"] =
            json!({"os": "linux", "architecture": self.config["architecture"]});
        descriptor
    }

    pub fn oci_files_as(&self, compress: fn(&[u8]) -> Vec<u8>, layer_type: Option<&str>) -> Tar {
        let mut blobs = Blobs::default();
        let mut descriptor = self.add_to(&mut blobs, compress, layer_type);
        descriptor["annotations"] = json!({"org.opencontainers.image.ref.name": "latest"});
        blobs.layout(&[descriptor])
    }

    /// Both an OCI layout and a Docker archive, with this many entries in its index.
    pub fn docker_25_archive(&self, index_entries: usize) -> Tar {
        let mut blobs = Blobs::default();
        let descriptor = self.add_to(&mut blobs, <[u8]>::to_vec, None);
        let name = |bytes: &Vec<u8>| format!("blobs/sha256/{}", sha256(bytes));
        let layers: Vec<String> = self.layers.iter().map(name).collect();
        let manifest = json!([{"Config": name(&self.config_bytes()), "RepoTags": [self.name], "Layers": layers}]);
        blobs
            .layout(&vec![descriptor; index_entries])
            .file("manifest.json", manifest.to_string())
    }

    pub fn oci_archive(&self, compress: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        self.oci_files_as(compress, None).bytes()
    }
}

/// As Docker wrote it before version 25.
pub fn docker_save(images: &[&Image]) -> Tar {
    let (mut tar, mut manifest) = (Tar::new(), Vec::new());
    for image in images {
        let config = format!("{}.json", sha256(&image.config_bytes()));
        let names: Vec<String> = image
            .layers
            .iter()
            .map(|layer| format!("{}/layer.tar", sha256(layer)))
            .collect();
        tar = names
            .iter()
            .zip(&image.layers)
            .fold(tar, |tar, (name, layer)| tar.file(name, layer))
            .file(&config, image.config_bytes());
        manifest.push(json!({"Config": config, "RepoTags": [image.name], "Layers": names}));
    }
    tar.file("manifest.json", json!(manifest).to_string())
}

/// Platforms of one image, with or without an attestation, at the top level or in an index of their own.
pub fn oci_index(images: &[&Image], attested: bool, nested: bool) -> Tar {
    let mut blobs = Blobs::default();
    let mut manifests: Vec<Value> = images
        .iter()
        .map(|image| image.add_to(&mut blobs, gzip, None))
        .collect();
    if attested {
        let mut attestation = Image::new(&[Tar::new()], json!({})).add_to(
            &mut blobs,
            <[u8]>::to_vec,
            Some("application/vnd.in-toto+json"),
        );
        attestation["platform"] = json!({"os": "unknown", "architecture": "unknown"});
        manifests.push(attestation);
    }
    let top_level = if nested {
        vec![blobs.add_index(&manifests)]
    } else {
        manifests
    };
    blobs.layout(&top_level)
}
