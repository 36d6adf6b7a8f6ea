//! Why a credential cannot be had. No message quotes what a plugin or a provider replied, which may be one.

use std::{io, path::PathBuf, process::ExitStatus};

use bundle_model::http::HttpError;

#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error("the exec plugin {program} {fault}")]
    Plugin { program: String, fault: PluginFault },
    #[error("the OIDC token has expired, and the kubeconfig has no {0} to renew it with; sign in again")]
    NoSetting(&'static str),
    #[error("cannot renew the OIDC token: {0}; sign in again")]
    Provider(#[from] HttpError),
    #[error("cannot renew the OIDC token: the provider's reply has no {0}")]
    NoField(&'static str),
    #[error("cannot renew the OIDC token: {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("the token has characters that a header cannot hold")]
    Malformed,
}

#[derive(Debug, thiserror::Error)]
pub enum PluginFault {
    /// With the kubeconfig's `installHint`.
    #[error("is not installed{}{}", if .0.is_empty() { "" } else { ". " }, .0)]
    NotInstalled(String),
    #[error("cannot be run: {0}")]
    Io(#[from] io::Error),
    #[error("did not finish in time")]
    Timeout,
    #[error("failed ({0})")]
    Failed(ExitStatus),
    #[error("printed no ExecCredential with a token or a certificate")]
    NoCredential,
}
