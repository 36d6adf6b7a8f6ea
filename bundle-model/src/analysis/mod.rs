//! Analysis: what to measure next, and what the measurements add up to. An analysis never succeeds without evidence.

mod arguments;
mod check;
mod expression;
mod hosts;
mod json_path;
mod provider;
mod run;
mod template;

pub use arguments::Arguments;
pub use check::Check;
pub use expression::{Datum, Expression, ExpressionError};
pub use hosts::HostPattern;
pub use provider::{Probe, ProbeError, Query, Reading, SecretEntries, SecretName, job_outcome};
pub use run::{Due, assess, checks_of};
pub use template::{Analysis, AnalysisFault, analyses_of, run_spec, templates_of};
