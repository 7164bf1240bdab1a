//! What `fix` refuses to write, since the output would lose something or the target could not read it.

use crate::cluster::site::Site;
use crate::common::error::{Result, bail};
use crate::formats::sif::SifObject;
use crate::image::Image;
use crate::image::launcher::paths::SECTION_FILES;
use crate::input::source::{Opened, Source};
use crate::model::output::{OutputFormat, SifCompression};

/// Refuses a compression that the site's runtime is known not to read.
pub fn ensure_target_reads(compression: SifCompression, site: &Site) -> Result<()> {
    if compression == SifCompression::Zstd
        && let Some(runtime) = &site.runtime
        && !runtime.reads_zstd_sif()
    {
        bail!(
            "--compression zstd needs Apptainer 1.4 or later, and the target's runtime is {runtime}"
        );
    }
    Ok(())
}

/// Refuses an input that this kind of output cannot hold whole.
pub fn ensure_convertible(opened: &Opened, format: OutputFormat) -> Result<()> {
    if opened.definition.is_some() && !matches!(format, OutputFormat::Def | OutputFormat::Sif) {
        bail!(
            "a definition file or a --post is fixed into a .sif or .def: an archive cannot hold its sections"
        );
    }
    match &opened.source {
        Source::Wheels(_) => bail!("wheels can be checked, but not fixed"),
        Source::Built(_) if !matches!(format, OutputFormat::Sif | OutputFormat::Def) => {
            bail!(
                "a SIF or sandbox is fixed into a .sif or .def: a build from an archive would replace its scripts"
            )
        }
        Source::Built(built) if built.objects.iter().any(SifObject::is_overlay) => {
            bail!(
                "it has an overlay partition, whose files sifready cannot read; remove it with `apptainer sif del` first"
            )
        }
        _ => Ok(()),
    }
}

/// Refuses an added script that a build from this kind of output would replace with its own.
pub fn ensure_output_keeps_additions(image: &Image, format: OutputFormat) -> Result<()> {
    match SECTION_FILES.iter().find(|(_, file)| image.is_added(file)) {
        Some((_, file)) if format != OutputFormat::Sif => {
            bail!("a runtime's build would replace {file}; write a .sif to add it")
        }
        _ => Ok(()),
    }
}
