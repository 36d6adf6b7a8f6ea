//! Charts: where one comes from, what it depends on, and how a packed one is opened.

mod dependency;
mod ignore;
mod packed;
mod schema;
mod source;

pub use dependency::version_of;
pub(crate) use dependency::{Dependency, Origin, missing_dependencies};
pub(crate) use ignore::{HelmIgnore, IGNORE_FILE};
pub use packed::unpack;
pub(crate) use packed::unpack_dependencies;
pub(crate) use schema::outward_schema;
pub use source::{ChartSource, RemoteChart, SourceError};

pub(crate) const MANIFEST: &str = "Chart.yaml";
