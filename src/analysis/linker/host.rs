//! The libraries that the host brings into a container.

use crate::analysis::context::Context;
use crate::analysis::gpu::host_libraries::{is_bound_from_host, is_nvidia_driver};
use crate::analysis::gpu::software::flag_in_use;
use crate::cluster::vendor::Vendor;

/// The vendor whose flag the printed command has.
struct GpuFlag(Option<Vendor>);

/// Whether a library that the image lacks will be there at run time.
pub fn is_supplied_by_host(context: &Context, library: &str) -> bool {
    let GpuFlag(flag) = context.remember(|context| GpuFlag(flag_in_use(context)));
    is_nvidia_driver(library) || flag.is_some_and(|vendor| is_bound_from_host(vendor, library))
}
