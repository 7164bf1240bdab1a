//! Times the release build beside its peers, and on large images. Run it with `.ci/benchmark`.

#[path = "../support/mod.rs"]
mod support;

mod building;
mod converting;
mod growth;
mod images;
mod measure;
mod registry;
mod table;
mod to_the_cluster;

use std::process::ExitCode;

/// The name by which an argument chooses some rows, and what prints them.
const PARTS: [(&str, fn()); 12] = [
    ("check", converting::check),
    ("sif", converting::sif),
    ("zstd", converting::zstd),
    ("post", building::post),
    ("start", building::start),
    ("bytecode", building::bytecode),
    ("pull", to_the_cluster::pull),
    ("edit", to_the_cluster::edit),
    ("slim", to_the_cluster::slim),
    ("scale", converting::scale),
    ("million", converting::million),
    ("growth", growth::print),
];

fn main() -> ExitCode {
    let chosen = Vec::from_iter(
        std::env::args()
            .skip(1)
            .filter(|word| word != measure::ONCE),
    );
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!(
            "no rows are named `{unknown}`; choose from {}",
            names.join(", ")
        );
        return ExitCode::FAILURE;
    }
    table::heading();
    for (name, print) in PARTS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            print();
        }
    }
    ExitCode::SUCCESS
}
