//! Stores the sections of SCIF apps that need nothing to be run or copied, in the layout that the runtimes read.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use crate::common::error::Result;
use crate::formats::definition::{Definition, Section};
use crate::image::launcher::paths::{APPS, ENV_FOLDER};
use crate::image::rootfs::tree::Rootfs;

pub const STORED_SECTIONS: [&str; 6] = [
    "appenv",
    "apphelp",
    "applabels",
    "apprun",
    "appstart",
    "apptest",
];
const DATA: &str = "/scif/data";

/// Each section that is a script, with its file in the app's `scif` folder.
const SCRIPTS: [(&str, &str); 3] = [
    ("apprun", "runscript"),
    ("appstart", "startscript"),
    ("apptest", "test"),
];
/// The variables that name a file of an app, if it has that file.
const FILE_VARIABLES: [(&str, &str); 4] = [
    ("APPENV", "env/90-environment.sh"),
    ("APPLABELS", "labels.json"),
    ("APPRUN", "runscript"),
    ("APPSTART", "startscript"),
];

/// The runtimes leave it to this script to set up the app that `--app` names.
const CHOOSE_APP: &str = r#"#!/bin/sh
if [ -n "${SINGULARITY_APPNAME:-}" ]; then
    export SINGULARITY_APPNAME SCIF_APPS=/scif/apps SCIF_APPROOT="/scif/apps/$SINGULARITY_APPNAME"
    if [ ! -d "$SCIF_APPROOT" ]; then
        echo "This container has no app named $SINGULARITY_APPNAME" >&2
        exit 1
    fi
    export PATH="$SCIF_APPROOT/bin:$SCIF_APPROOT:$PATH"
    export LD_LIBRARY_PATH="$SCIF_APPROOT/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    . "$SCIF_APPROOT/scif/env/01-base.sh"
    if [ -f "$SCIF_APPROOT/scif/env/90-environment.sh" ]; then
        . "$SCIF_APPROOT/scif/env/90-environment.sh"
    fi
fi
"#;

/// Whether a name can stand in a path and in a script as it is.
pub fn is_plain_name(name: &str) -> bool {
    !name.starts_with(['.', '-'])
        && name
            .chars()
            .all(|next| next.is_ascii_alphanumeric() || "_-.".contains(next))
}

/// Writes the apps' files, and takes their sections out of the definition.
pub fn install(rootfs: &mut Rootfs, definition: &mut Definition) -> Result<()> {
    let mut by_app: IndexMap<&str, Vec<Section>> = IndexMap::new();
    for section in definition.sections() {
        if let Some(name) = section
            .arguments()
            .first()
            .filter(|_| STORED_SECTIONS.contains(&&*section.name))
        {
            by_app.entry(name).or_default().push(section);
        }
    }
    if by_app.is_empty() {
        return Ok(());
    }

    let mut variables = String::new();
    for (name, sections) in &by_app {
        install_app(rootfs, name, sections)?;
        variables += &variables_of(rootfs, name);
    }
    rootfs.put_file(format!("{ENV_FOLDER}/94-appsbase.sh"), 0o755, variables)?;
    rootfs.put_file(format!("{ENV_FOLDER}/95-apps.sh"), 0o755, CHOOSE_APP)?;
    for name in STORED_SECTIONS {
        definition.clear_sections(name);
    }
    Ok(())
}

fn install_app(rootfs: &mut Rootfs, name: &str, sections: &[Section]) -> Result<()> {
    let (root, data) = (format!("{APPS}/{name}"), format!("{DATA}/{name}"));
    for folder in [
        format!("{root}/bin"),
        format!("{root}/lib"),
        format!("{data}/input"),
        format!("{data}/output"),
    ] {
        rootfs.put_directory(folder, 0o755)?;
    }
    let base = format!(
        "#!/bin/sh\nexport SCIF_APPNAME={name} SCIF_APPROOT={root} SCIF_APPMETA={root}/scif\n\
         export SCIF_DATA={DATA} SCIF_APPDATA={data} SCIF_APPINPUT={data}/input SCIF_APPOUTPUT={data}/output\n"
    );
    rootfs.put_file(format!("{root}/scif/env/01-base.sh"), 0o755, base)?;

    let named = |wanted: &'static str| {
        sections
            .iter()
            .filter(move |section| section.name == wanted)
    };
    let mut store = |section, file: &str, mode, start: &str| {
        let body = super::scripts::body(named(section));
        if body.is_empty() {
            Ok(false)
        } else {
            rootfs.put_file(
                format!("{root}/scif/{file}"),
                mode,
                [start.as_bytes(), &body].concat(),
            )
        }
    };
    for (section, file) in SCRIPTS {
        store(section, file, 0o755, "#!/bin/sh\n\n")?;
    }
    store("appenv", "env/90-environment.sh", 0o755, "")?;
    store("apphelp", "runscript.help", 0o644, "")?;

    let labels: BTreeMap<&str, &str> = [("SCIF_APP_NAME", name)]
        .into_iter()
        .chain(named("applabels").flat_map(Section::labels))
        .collect();
    rootfs.put_file(
        format!("{root}/scif/labels.json"),
        0o644,
        format!("{:#}", serde_json::json!(labels)),
    )?;
    Ok(())
}

/// The lines that tell every process where this app is. As Apptainer does, they spell its name as a variable's.
fn variables_of(rootfs: &Rootfs, name: &str) -> String {
    let spelt = name.replace(['-', '.'], "_");
    let mut lines = format!("export SCIF_APPDATA_{spelt}={DATA}/{spelt}\n");
    for (kind, below) in [
        ("APPMETA", "/scif"),
        ("APPROOT", ""),
        ("APPBIN", "/bin"),
        ("APPLIB", "/lib"),
    ] {
        lines += &format!("export SCIF_{kind}_{spelt}={APPS}/{spelt}{below}\n");
    }
    for (kind, file) in FILE_VARIABLES {
        if rootfs.is_file(format!("{APPS}/{name}/scif/{file}")) {
            lines += &format!("export SCIF_{kind}_{spelt}={APPS}/{spelt}/scif/{file}\n");
        }
    }
    lines
}
