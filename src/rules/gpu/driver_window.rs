use crate::analysis::context::Context;
use crate::analysis::gpu::software::vendor_in_use;
use crate::analysis::gpu::toolkit::Toolkit;
use crate::analysis::index::Index;
use crate::cluster::driver::{Support, drivers_for};
use crate::cluster::vendor::Vendor;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-driver-window",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "The image's ROCm or CUDA does not suit the site's driver",
    docs: "\
The kernel driver is the host's. AMD supports a window of ROCm releases on each driver; outside it is
unsupported, not certain to fail. Each CUDA major version needs a minimum driver, and without it nothing runs on
the GPU unless the image's forward-compatibility libraries are used. Where the site's driver is unknown, a note
says which one the image needs.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let Some(driver) = &context.site.driver else {
        return Vec::from_iter(needed_driver(context));
    };
    let Some(Toolkit { version, evidence }) = Toolkit::of(context, driver.vendor) else {
        return Vec::new();
    };
    let name = driver.vendor.toolkit();
    let fault = match driver.support(version) {
        Support::Inside => return Vec::new(),
        Support::Unknown => {
            let message =
                format!("it is unknown whether the driver {driver} supports {name} {version}");
            Fault::new(name, message).severity(Severity::Note)
        }
        Support::Outside(window) => {
            let site = context.site.title();
            let is_certain = driver.vendor == Vendor::Nvidia && !has_forward_compatibility(context);
            Fault::new(
                name,
                format!("{name} {version} does not suit {site}'s driver {driver}: {window}"),
            )
            .effect("the GPUs may not be found, or kernels may fail")
            .severity_if(Severity::Error, is_certain)
            .advice(format!(
                "use an image with a {name} release that the driver supports"
            ))
        }
    };
    vec![fault.details([format!("the release is read from {evidence}")])]
}

fn needed_driver(context: &Context) -> Option<Fault> {
    let vendor = vendor_in_use(context)?;
    let name = vendor.toolkit();
    let Toolkit { version, evidence } = Toolkit::of(context, vendor)?;
    let drivers = drivers_for(vendor, version)?;
    let message = format!(
        "{name} {version} needs {drivers}, and the cluster's is not known; pass --driver to check it"
    );
    let fault = Fault::new(name, message).severity(Severity::Note);
    Some(fault.detail(format!("the release is read from {evidence}")))
}

fn has_forward_compatibility(context: &Context) -> bool {
    let drivers = Index::of(context).copies_of("libcuda.so.1");
    drivers
        .iter()
        .any(|path| path.iter().any(|part| part == "compat"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn compares_the_release_with_the_window() {
        let rocm = |version| {
            Case::new()
                .files(Tar::new().file("opt/rocm/.info/version", version))
                .site("driver = 'amdgpu-6.3'")
        };
        rocm("7.1.0-20\n").hits(&RULE, Warning, "ROCm 6.1 to 7.0");
        rocm("7.0.2\n").spares(&RULE);
        let cuda = |version| {
            Case::new()
                .env(&[version])
                .site("driver = 'nvidia-535.274.02'")
        };
        cuda("CUDA_VERSION=13.0.1").hits(&RULE, Error, "580");
        cuda("CUDA_VERSION=12.9.0").spares(&RULE);
        cuda("CUDA_VERSION=13.0.1")
            .site("")
            .hits(&RULE, Note, "driver 580 or later");
        rocm("7.1.0")
            .site("")
            .hits(&RULE, Note, "from 6.4 to 31.50");
        assert_snapshot(&RULE);
    }
}
