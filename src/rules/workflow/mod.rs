//! An image as Nextflow or Snakemake starts it.

pub mod entrypoint;
pub mod missing_program;
