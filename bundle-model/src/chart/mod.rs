//! Charts: where one comes from, what it depends on, and how a packed one is opened.

mod archive;
mod dependency;
mod ignore;
mod schema;
mod source;

pub(crate) use archive::unpack_dependencies;
pub use archive::{ArchiveError, unpack};
pub(crate) use dependency::{Dependency, Origin, missing_dependencies};
pub(crate) use ignore::{HelmIgnore, IGNORE_FILE};
pub(crate) use schema::outward_schema;
pub use source::{ChartSource, RemoteChart, SourceError};

pub(crate) const MANIFEST: &str = "Chart.yaml";
