//! Finds secrets in an image's metadata, and masks them in text.

pub mod credential;
mod masking;
mod names;
mod place;
mod recognise;
mod secret;
pub mod spellings;
mod table;
pub mod texts;
mod values;

pub use masking::{Mask, mask};
pub use place::SecretPlace;
pub use recognise::{Match, has_a_known_shape, logins_in_url, without_url_logins};
pub use secret::Secret;

/// The text that replaces a secret in an output.
pub const REMOVED: &str = "[removed]";
