//! What the web view shows, as data. The agent's `ui` module turns it into HTML.
//!
//! - [`Address`] is the URL of each page, and [`Filter`] the part of it that narrows and pages a list.
//! - [`Assessment`] sorts the nodes of the status tree by how much attention they need.
//! - [`Row`] is a line of the overview, [`Matrix`] is the fleet, and [`Stage`] a partition of a release.
//! - [`Branch`] takes a bundle's objects down to their pods, and [`RecentEvent`] is what has happened to them.
//! - [`Revision`], [`Step`] and [`Plot`] picture a Rollout.
//! - [`Offers`] are the actions that a page has a use for.
//! - [`User`] is whom a login may act as.

mod address;
mod assessment;
mod events;
mod filter;
mod matrix;
mod offers;
mod overview;
mod plot;
mod pods;
mod release;
mod revisions;
mod steps;
mod user;

pub use address::{Address, Name, Page, Site, SiteError, Tab, is_loopback};
pub use assessment::{Assessment, Health};
pub use events::RecentEvent;
pub use filter::{Filter, FilterError, Paged};
pub use matrix::{Matrix, MatrixRow};
pub use offers::{Offers, Since, revision_of};
pub use overview::{Listing, Row, bundles_of};
pub use plot::{Plot, Point};
pub use pods::{Branch, PodSummary};
pub use release::Stage;
pub use revisions::{ReplicaSetSummary, Revision, Role};
pub use steps::{Progress, Step};
pub use user::{ClaimError, ClaimRules, User};
