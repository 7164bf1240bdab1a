//! RECORD, the list of the files that an installed package consists of.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::formats::oci::digest::Digest;

/// The first field of each line. A path is relative to the folder of packages, unless it is absolute.
pub fn paths(record: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for line in record.lines() {
        // Neither the hash nor the size holds a comma.
        let field = line.rsplitn(3, ',').last().unwrap_or_default();
        let quoted = field
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        match quoted {
            Some(path) => paths.push(path.replace("\"\"", "\"")),
            None if field.is_empty() => {}
            None => paths.push(field.to_owned()),
        }
    }
    paths
}

pub fn line(path: &str, digest: &Digest, size: u64) -> String {
    let pairs = digest.hex.as_bytes().chunks(2);
    let bytes: Vec<u8> = pairs
        .filter_map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok())
        .collect();
    let hash = URL_SAFE_NO_PAD.encode(bytes);
    format!("{},{}={hash},{size}\n", csv_field(path), digest.algorithm)
}

/// RECORD cannot hold its own hash.
pub fn own_line(path: &str) -> String {
    format!("{},,\n", csv_field(path))
}

fn csv_field(text: &str) -> String {
    if !text.contains([',', '"']) {
        return text.to_owned();
    }
    format!("\"{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_writes() {
        let record = line("a,\"b\"", &Digest::of(b""), 0) + &own_line("x/RECORD");
        assert!(record.contains(",sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU,0\n"));
        assert_eq!(paths(&record), ["a,\"b\"", "x/RECORD"]);
    }
}
