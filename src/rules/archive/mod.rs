//! How the input is packed.

pub mod compressed;
pub mod digest;
pub mod layer_compression;
pub mod media_type;
pub mod multiple_images;
pub mod no_config;
pub mod packing;
