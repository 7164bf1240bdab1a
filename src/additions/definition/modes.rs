//! The modes that `chmod` reads.

use crate::formats::entry::PERMISSION_BITS;

const ALL_EXECUTE: u16 = 0o111;
/// Setuid, setgid and sticky.
const SPECIAL_BITS: u16 = 0o7000;
/// What a change that names nobody may touch, under a build's umask.
const UNMASKED_BITS: u16 = 0o755;

/// The mode after a change, which is octal or has clauses such as `u+x,go=rX`. `None` where that is not certain.
pub fn changed_mode(mut mode: u16, change: &str, is_folder: bool) -> Option<u16> {
    // Programs differ on whether a new mode clears these.
    if mode & SPECIAL_BITS != 0
        && (change.contains('=') || is_folder && !change.contains(['+', '-']))
    {
        return None;
    }
    if change.starts_with(|first: char| first.is_ascii_digit()) {
        return u16::from_str_radix(change, 8)
            .ok()
            .filter(|&mode| mode <= PERMISSION_BITS);
    }
    for clause in change.split(',') {
        let (who, rest) = clause.split_at(clause.find(['+', '-', '='])?);
        let (operator, permissions) = rest.split_at(1);
        let may_be_run = is_folder || mode & ALL_EXECUTE != 0;
        let classes = bits_of_classes(who)?;
        let mut bits = bits_of_permissions(permissions, may_be_run)? & classes;
        if who.is_empty() {
            bits &= UNMASKED_BITS;
        }
        mode = match operator {
            "+" => mode | bits,
            "-" => mode & !bits,
            _ => mode & !classes | bits,
        };
    }
    Some(mode)
}

fn bits_of_classes(who: &str) -> Option<u16> {
    let mut bits = if who.is_empty() { 0o777 } else { 0 };
    for class in who.chars() {
        bits |= match class {
            'u' => 0o700,
            'g' => 0o070,
            'o' => 0o007,
            'a' => 0o777,
            _ => return None,
        };
    }
    Some(bits)
}

fn bits_of_permissions(permissions: &str, may_be_run: bool) -> Option<u16> {
    let mut bits = 0;
    for permission in permissions.chars() {
        bits |= match permission {
            'r' => 0o444,
            'w' => 0o222,
            'X' if !may_be_run => 0,
            'x' | 'X' => ALL_EXECUTE,
            _ => return None,
        };
    }
    Some(bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_change_as_for_chmod() {
        for (mode, change, is_folder, changed) in [
            (0o644, "+x", false, Some(0o755)),
            (0o444, "+w", false, Some(0o644)),
            (0o600, "a+rX", false, Some(0o644)),
            (0o700, "a+rX", true, Some(0o755)),
            (0o777, "g-w,o=", false, Some(0o750)),
            (0o644, "1777", true, Some(0o1777)),
            (0o644, "u+s", false, None),
            (0o644, "99", false, None),
        ] {
            assert_eq!(changed_mode(mode, change, is_folder), changed, "{change}");
        }
    }
}
