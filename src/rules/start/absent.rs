//! The words for a program that a command or a script asks for, and that the image lacks.

use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::mounts::{Mounts, is_the_users};
use crate::analysis::startup::invocation::AbsentProgram;
use crate::analysis::startup::lookup::find_program;
use crate::formats::shell::quote::quote_if_needed;

/// Whether the host may have it: it is in the caller's folder, or in one that the site or the user mounts.
pub fn may_be_on_the_host(context: &Context, name: &str) -> bool {
    let path = Path::new(name);
    if !path.is_absolute() {
        return name.contains('/');
    }
    let top: std::path::PathBuf = path.iter().take(2).collect();
    is_the_users(path) || Mounts::of(context).is_mounted_over(path) || !context.rootfs.exists(top)
}

/// What follows the script's name in a message.
pub fn lack(absent: &AbsentProgram) -> String {
    if absent.name.ends_with('\r') {
        return "has Windows line endings".into();
    }
    format!("needs {}, which is not in the image", absent.name)
}

pub fn advice(context: &Context, absent: &AbsentProgram, script: &Path) -> String {
    if absent.name.ends_with('\r') {
        return format!(
            "`sed -i 's/\\r$//' {}`",
            quote_if_needed(&script.to_string_lossy())
        );
    }
    let name = absent.name.rsplit('/').next().unwrap_or_default();
    let beside = script.with_file_name(name);
    let other = if context.rootfs.is_file(&beside) {
        Some(beside)
    } else {
        find_program(context, name).or_else(|| find_program(context, &format!("{name}3")))
    };
    match other {
        Some(other) => format!(
            "make the script use {}, which the image has",
            other.display()
        ),
        None => format!("install {name} in the image"),
    }
}
