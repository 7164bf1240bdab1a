//! The id table, which lets an inode name its owner and group in 16 bits each.

use std::collections::HashMap;

use zerocopy::little_endian::U32;

use crate::common::error::{Result, bail};

/// Each owner and group once, in the order of first use.
#[derive(Default)]
pub struct IdTable {
    pub ids: Vec<U32>,
    indexes: HashMap<u32, u16>,
}

impl IdTable {
    /// Returns the index of an owner or group, and adds it to the table if it is new.
    pub fn index_of(&mut self, id: u32) -> Result<u16> {
        if let Some(&index) = self.indexes.get(&id) {
            return Ok(index);
        }
        if self.ids.len() == usize::from(u16::MAX) {
            bail!(
                "the image has more owners and groups than the {} that SquashFS can hold",
                u16::MAX
            );
        }
        let index = self.ids.len() as u16;
        self.ids.push(id.into());
        self.indexes.insert(id, index);
        Ok(index)
    }
}
