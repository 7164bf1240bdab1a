//! Installs Python packages as pip would, without running the image's Python.
//!
//! A `Selection` gathers wheels from files, locks and uv's resolutions. They are then installed together.

mod download;
mod gpu_stack;
mod hashes;
pub mod image_lock;
mod indexes;
mod install;
pub mod lock;
mod logins;
pub mod pip_settings;
pub mod place;
mod project;
mod projects;
pub mod reader;
pub mod releases;
pub mod request;
pub mod resolve;
pub mod selection;
pub mod source;
mod stubs;
mod uninstall;
pub mod uv;
mod uv_lock;
mod uv_settings;
pub mod wheel_file;
pub mod wheelhouse;
