//! Pictures that are drawn for a model to look at: contact sheets, numbered objects, heat maps and
//! plots of cameras. They take plain pixels and numbers, and come out the same on every machine.

mod heat_map;
mod overlay;
mod plot;
mod sheet;

pub use heat_map::{Palette, heat_map};
pub use overlay::{Region, overlay};
pub use plot::{CameraPlace, camera_plot};
pub use sheet::SheetLayout;
