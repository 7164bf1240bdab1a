//! What is remembered of a file once its bytes have passed.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::common::stash::Stashed;
use crate::formats::elf::file::Elf;

/// Something that an analysis has read from a file.
pub trait Fact: Any + Send + Sync + fmt::Debug {
    /// Returns the memory that the fact holds, which counts toward the limit on an image's metadata.
    fn retained_bytes(&self) -> usize;
}

/// The facts of one file, at most one of each type. Most files have none.
#[derive(Clone, Debug, Default)]
pub struct Facts(Box<[Arc<dyn Fact>]>);

impl Facts {
    pub fn new(facts: Vec<Arc<dyn Fact>>) -> Self {
        Self(facts.into())
    }

    pub fn one(fact: impl Fact) -> Self {
        Self::new(vec![Arc::new(fact)])
    }

    pub fn get<T: Fact>(&self) -> Option<&T> {
        self.0
            .iter()
            .find_map(|fact| (&**fact as &dyn Any).downcast_ref())
    }

    /// Returns the fact of this type as an `Arc`, which can outlive a borrow of the tree.
    pub fn shared<T: Fact>(&self) -> Option<Arc<T>> {
        self.0
            .iter()
            .find_map(|fact| (fact.clone() as Arc<dyn Any + Send + Sync>).downcast().ok())
    }

    pub fn retained_bytes(&self) -> usize {
        self.0.iter().map(|fact| fact.retained_bytes()).sum()
    }
}

/// The lines of a text file that matter.
#[derive(Debug)]
pub struct Excerpt(pub String);

impl Fact for Excerpt {
    fn retained_bytes(&self) -> usize {
        self.0.len()
    }
}

/// Why a file that is of interest could not be analysed.
#[derive(Debug)]
pub struct Unreadable(pub String);

impl Fact for Unreadable {
    fn retained_bytes(&self) -> usize {
        self.0.len()
    }
}

impl Fact for Stashed {
    fn retained_bytes(&self) -> usize {
        0
    }
}

impl Fact for Elf {
    fn retained_bytes(&self) -> usize {
        self.name_bytes
    }
}
