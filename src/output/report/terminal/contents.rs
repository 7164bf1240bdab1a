//! What an image holds, and what makes it large, in a terminal.

use super::page::{BOLD, PLAIN, Page};
use crate::common::limits::MIB;
use crate::common::text::{count, list, size};
use crate::model::inventory::{Inventory, PackageInfo, SizeInfo};

// How much is shown without `--verbose`.
const PACKAGES_SHOWN: usize = 4;
const LIST_ITEMS_SHOWN: usize = 4;
const LARGE_PARTS_SHOWN: usize = 1;
const SMALLEST_SIZE_SHOWN: u64 = MIB;

/// Even `--verbose` cuts a package's lists somewhere.
const LIST_ITEMS_SHOWN_IF_VERBOSE: usize = 99;

pub fn print(page: &mut Page, inventory: &Inventory) {
    print_software(page, inventory);
    if let Some(sizes) = &inventory.size {
        print_sizes(page, sizes);
    }
}

fn print_software(page: &mut Page, inventory: &Inventory) {
    let packages = &inventory.packages;
    let mut overview = inventory.overview();
    if !packages.is_empty() {
        overview.push(count(packages.len(), "compiled package"));
    }
    if overview.is_empty() {
        return;
    }
    page.short_line(BOLD, "contains:", &format!(" {}", overview.join(", ")));

    let mut shown: Vec<&PackageInfo> = packages.iter().collect();
    if !page.verbose && shown.len() > PACKAGES_SHOWN {
        shown.retain(|package| is_notable(package));
        shown.truncate(PACKAGES_SHOWN);
    }
    for package in shown {
        print_package(page, package);
    }
}

/// Whether a package is worth a line even where there are too many to show.
fn is_notable(package: &PackageInfo) -> bool {
    package.name.starts_with("jax") || !package.gpu_targets.is_empty()
}

fn print_package(page: &mut Page, package: &PackageInfo) {
    let (most, versions) = if page.verbose {
        (LIST_ITEMS_SHOWN_IF_VERBOSE, package.library_versions())
    } else {
        (LIST_ITEMS_SHOWN, Vec::new())
    };
    let mut clauses = Vec::new();
    if let Some(glibc) = package.oldest_glibc() {
        clauses.push(format!(" needs glibc {glibc} or later"));
    }
    let lists = [
        ("uses", &package.outside_libraries),
        ("has GPU code for", &package.gpu_targets),
        ("asks its libraries for the versions", &versions),
    ];
    for (verb, items) in lists {
        if !items.is_empty() {
            clauses.push(format!(" {verb} {}", list(items, most)));
        }
    }
    let lead = format!("  {} {}", package.name, package.version);
    page.short_line(PLAIN, &lead, &clauses.join(";"));
}

fn print_sizes(page: &mut Page, sizes: &SizeInfo) {
    if sizes.bytes < SMALLEST_SIZE_SHOWN && !page.verbose {
        return;
    }
    let total = format!(" {} before compression", size(sizes.bytes));
    page.line(BOLD, "size:", &total);
    let (shown, _) = page.fold(&sizes.largest, LARGE_PARTS_SHOWN);
    for part in shown {
        let lead = format!("  {:>10}  ", size(part.bytes));
        page.short_line(PLAIN, &lead, &part.title());
    }
}
