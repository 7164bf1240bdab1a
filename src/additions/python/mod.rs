//! Installs Python packages as pip would, without running the image's Python.
//!
//! A `Selection` gathers wheels from files, locks and uv's resolutions. They are then installed together.

mod download;
mod index_settings;
mod install;
pub mod lock;
pub mod place;
pub mod request;
pub mod resolve;
mod scheme;
pub mod selection;
mod stubs;
pub mod target;
mod uninstall;
mod uv;
pub mod wheel_file;
pub mod wheelhouse;
