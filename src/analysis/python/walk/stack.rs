//! Room on the stack for recursion whose depth the image decides.

/// More than any stretch of the walk takes between two calls of `with_room`.
const RED_ZONE_BYTES: usize = 256 << 10;
const SEGMENT_BYTES: usize = 4 << 20;

/// Runs `work`, on a new stretch of stack if the present one is nearly full.
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(RED_ZONE_BYTES, SEGMENT_BYTES, work)
}
