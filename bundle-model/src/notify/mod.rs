//! Notifications: which transition to send next, and how to put it to each sort of receiver.
//!
//! A source records its transitions with numbers. An [`Outbox`] keeps, in the Notifier's status, the number that it has
//! reached for each source. So nothing is queued in memory, and no deployment waits for a receiver.

mod azure_devops;
mod bitbucket;
mod commit_status;
mod gitea;
mod github;
mod gitlab;
mod notification;
mod outbox;
mod receiver;
mod sink;
mod slack;
mod teams;
mod webhook;

pub use notification::Notification;
pub use outbox::{Next, Outbox};
pub use receiver::{Receiver, ReceiverError};
pub use sink::{Answer, Sink, Verdict};

use crate::api::NotifierType;

pub fn sink_of(kind: NotifierType) -> &'static dyn Sink {
    match kind {
        NotifierType::Webhook => &webhook::Webhook,
        NotifierType::Slack => &slack::Slack,
        NotifierType::Teams => &teams::Teams,
        NotifierType::GitHub => &github::GitHub,
        NotifierType::GitLab => &gitlab::GitLab,
        NotifierType::Gitea => &gitea::Gitea,
        NotifierType::Bitbucket => &bitbucket::Bitbucket,
        NotifierType::AzureDevOps => &azure_devops::AzureDevOps,
    }
}
