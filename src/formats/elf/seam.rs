//! Lets a search see across the boundary between two blocks of a file that streams past.

/// The end of the last block, where a match may have begun.
#[derive(Default)]
pub struct Seam(Vec<u8>);

impl Seam {
    /// Returns the bytes around the start of this block: up to `reach` on each side.
    pub fn before(&mut self, block: &[u8], reach: usize) -> Vec<u8> {
        let overlap = block.len().min(reach);
        let end_of_block = block[block.len() - overlap..].to_vec();
        let mut around = std::mem::replace(&mut self.0, end_of_block);
        around.extend_from_slice(&block[..overlap]);
        around
    }
}
