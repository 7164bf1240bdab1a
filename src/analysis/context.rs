//! What every rule and analysis is given.

use std::any::Any;
use std::cell::OnceCell;

use super::workload::Workload;
use crate::cluster::site::Site;
use crate::common::globs::Globs;
use crate::formats::definition::Definition;
use crate::image::Image;
use crate::image::rootfs::tree::Rootfs;
use crate::model::finding::Severity;
use crate::model::output::OutputFormat;

/// What the user asked for that bears on a rule's verdict.
#[derive(Default)]
pub struct RepairSettings {
    pub keep_env: Globs,
    pub unsafe_fixes: bool,
    pub apply: Vec<String>,
}

impl RepairSettings {
    pub fn opts_into(&self, rule: &str) -> bool {
        self.unsafe_fixes || self.apply.iter().any(|id| id == rule)
    }
}

/// What the output's format does by itself, so that no rule reports or repairs what it mends anyway.
#[derive(Clone, Copy)]
pub struct Capabilities {
    /// The layers stay as they are, with whatever was deleted from them.
    pub keeps_layers: bool,
    /// It gets sifready's runscript, which never evaluates arguments.
    pub writes_runscript: bool,
}

impl Capabilities {
    fn of(image: &Image, format: Option<OutputFormat>) -> Self {
        let is_layered = !image.source.is_built();
        let is_sif = format == Some(OutputFormat::Sif);
        Self {
            keeps_layers: is_layered && !is_sif,
            writes_runscript: is_layered && is_sif,
        }
    }
}

/// The site and the job that an image is judged for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub site: &'a Site,
    pub workload: &'a Workload,
    pub repairs: &'a RepairSettings,
    /// How many threads an analysis may use.
    pub threads: usize,
}

/// One image at one site, with the answers that have been worked out about it. A repair needs a new one.
pub struct Context<'a> {
    pub image: &'a Image,
    pub rootfs: &'a Rootfs,
    pub site: &'a Site,
    pub workload: &'a Workload,
    pub repairs: &'a RepairSettings,
    pub output: Capabilities,
    pub threads: usize,
    answers: OnceCell<Box<Answer>>,
}

/// A list that only grows, so that a reference to an answer stays good while others are added.
struct Answer {
    value: Box<dyn Any>,
    next: OnceCell<Box<Answer>>,
}

impl<'a> Context<'a> {
    /// `format` is the output's, or `None` for an input that is judged as it stands.
    pub fn new(image: &'a Image, target: Target<'a>, format: Option<OutputFormat>) -> Self {
        let Target {
            site,
            workload,
            repairs,
            threads,
        } = target;
        let output = Capabilities::of(image, format);
        Self {
            image,
            rootfs: &image.rootfs,
            site,
            workload,
            repairs,
            output,
            threads,
            answers: OnceCell::new(),
        }
    }

    /// Stores an answer that comes from outside, such as the results of a run. It must come before any that needs it.
    pub fn provide<T: Any>(&self, value: T) {
        let mut slot = &self.answers;
        while let Some(answer) = slot.get() {
            slot = &answer.next;
        }
        slot.get_or_init(|| {
            Box::new(Answer {
                value: Box::new(value),
                next: OnceCell::new(),
            })
        });
    }

    /// The answer of this type, if there is one.
    pub fn provided<T: Any>(&self) -> Option<&T> {
        let mut answers = std::iter::successors(self.answers.get(), |answer| answer.next.get());
        answers.find_map(|answer| answer.value.downcast_ref())
    }

    /// The answer of this type, worked out now if nobody has asked before.
    pub fn remember<T: Any>(&self, work_out: fn(&Context) -> T) -> &T {
        loop {
            match self.provided() {
                Some(value) => return value,
                None => self.provide(work_out(self)),
            }
        }
    }

    /// Whether a build will run commands that may install anything.
    pub fn is_built_further(&self) -> bool {
        self.image
            .definition
            .as_ref()
            .is_some_and(Definition::runs_commands)
    }

    /// The severity of something that the image lacks. It is only a note where a `%post` may install it.
    pub fn unless_built_further(&self, severity: Severity) -> Severity {
        if self.is_built_further() {
            Severity::Note
        } else {
            severity
        }
    }

    /// Whether `run` goes through sifready's runscript.
    pub fn has_exact_runscript(&self) -> bool {
        self.image.has_exact_runscript || self.output.writes_runscript
    }
}
