//! Gathers what flags and `%post` ask pip for, so that as much as possible is resolved and installed together.

use super::python::request::PipRequest;
use super::python::resolve;
use super::python::selection::Selection;
use super::python::target::TargetPython;
use super::python::wheel_file::WheelFile;
use super::workbench::Workbench;
use crate::common::error::{Result, ResultExt};

/// The packages that have been asked for. They are in the image only after `install`.
#[derive(Default)]
pub struct PendingPackages {
    selection: Option<Selection>,
    /// Not resolved yet, since the next request may join it. With what a message calls it.
    request: Option<(PipRequest, String)>,
    /// All that have been installed so far.
    pub installed: Vec<WheelFile>,
}

impl PendingPackages {
    /// What was chosen for another Python is installed first.
    pub fn selection_for(
        &mut self,
        bench: &mut Workbench,
        python: TargetPython,
    ) -> Result<&mut Selection> {
        if let Some(selection) = &self.selection
            && selection.python.scheme.purelib != python.scheme.purelib
        {
            self.install(bench)?;
        }
        Ok(self.selection.get_or_insert_with(|| Selection::new(python)))
    }

    pub fn ask(
        &mut self,
        bench: &mut Workbench,
        python: TargetPython,
        request: PipRequest,
        label: &str,
    ) -> Result<()> {
        self.selection_for(bench, python)?;
        if let Some((earlier, labels)) = &mut self.request
            && earlier.can_join(&request)
        {
            earlier.wanted.extend(request.wanted);
            *labels += &format!(" and {label}");
            return Ok(());
        }
        self.resolve(bench)?;
        self.request = Some((request, label.to_owned()));
        Ok(())
    }

    fn resolve(&mut self, bench: &Workbench) -> Result<()> {
        let (Some((request, label)), Some(selection)) = (self.request.take(), &mut self.selection)
        else {
            return Ok(());
        };
        resolve::choose(&request, selection, bench.network, bench.resources).with_context(|| label)
    }

    pub fn install(&mut self, bench: &mut Workbench) -> Result<()> {
        self.resolve(bench)?;
        if let Some(selection) = self.selection.take() {
            self.installed.extend(selection.install(bench)?);
        }
        Ok(())
    }
}
