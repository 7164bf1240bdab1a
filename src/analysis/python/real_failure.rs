//! Reads the exception of a real import as the cause that the walk would have given it.

use std::sync::LazyLock;

use regex::Regex;

use super::failure::{Cause, Traceback};
use crate::analysis::tried::{Attempt, RaisedError, missing_libraries};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("valid")
}

static NO_MODULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^No module named '([\w.]+)'"));
static NO_IMPORTED_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^cannot import name '(\w+)' from '([\w.]+)'"));
static NO_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^module '?([\w.]+)'? has no attribute '?(\w+)"#));
static REMOVED_FROM_NUMPY: LazyLock<Regex> = LazyLock::new(|| pattern(r"^`np\.(\w+)` was removed"));
static NO_DISTRIBUTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^No package metadata was found for (\S+)"));
static NUMPY_ABI: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"numpy\.dtype size changed|_ARRAY_API not found|numpy\.core\.\w+ failed to import|compiled using NumPy 1",
    )
});

/// The failure of an attempt to import this module. `None` where it did not fail.
pub fn traceback(attempt: &Attempt, module: &str) -> Option<Traceback> {
    let (cause, frame) = match attempt {
        Attempt::Works | Attempt::Timeout => return None,
        Attempt::Raised(raised) => {
            let cause = cause_of(raised);
            // A module's own `__getattr__` raises for the code that asked it.
            let is_the_provider = |name: &str| matches!(&cause, Cause::NoName { module, .. } if name.starts_with(module.as_str()) || name.ends_with(".deprecations"));
            let frame = raised
                .frames
                .iter()
                .rfind(|frame| !is_the_provider(&frame.module))
                .or(raised.frames.last());
            (cause, frame)
        }
        Attempt::Ended { status, printed } => (
            Cause::Crashed {
                status: *status,
                last_line: printed.trim().lines().last().unwrap_or_default().into(),
            },
            None,
        ),
    };
    Some(Traceback {
        cause,
        module: frame.map_or(module, |frame| &frame.module).into(),
        place: frame
            .filter(|frame| frame.file.is_absolute())
            .map(|frame| (frame.file.clone(), frame.line)),
    })
}

fn cause_of(
    RaisedError {
        class,
        message,
        frames,
        ..
    }: &RaisedError,
) -> Cause {
    if let Some(found) = NO_MODULE.captures(message) {
        Cause::NoModule(found[1].into())
    } else if let Some(found) = NO_IMPORTED_NAME.captures(message) {
        Cause::NoImportedName {
            module: found[2].into(),
            name: found[1].into(),
        }
    } else if let Some(found) = NO_NAME.captures(message) {
        Cause::NoName {
            module: found[1].into(),
            name: found[2].into(),
        }
    } else if let Some(found) = REMOVED_FROM_NUMPY.captures(message) {
        Cause::NoName {
            module: "numpy".into(),
            name: found[1].into(),
        }
    } else if let Some(found) = NO_DISTRIBUTION.captures(message) {
        Cause::NoDistribution(found[1].into())
    } else if let Some(library) = missing_libraries(message).next() {
        Cause::NoLibrary(library.into())
    } else if message.starts_with("Descriptors cannot") {
        Cause::OldProtobufCode
    } else {
        let modules = frames.iter().map(|frame| frame.module.clone()).collect();
        Cause::Observed {
            class: class.clone(),
            message: message.clone(),
            modules,
            is_numpy_abi: NUMPY_ABI.is_match(message),
        }
    }
}
